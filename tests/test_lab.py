from collections import Counter

import pytest

from examples import bias_lab
from streamfair import lab
from streamfair.errors import InputError

STREAM = [({"sex": group}, y, {"group": group}) for group in "fm" for y in (True, False, None)] * 4_000


def cells(stream):
    counts = Counter((event[0]["sex"], event[1]) for event in stream)
    return [counts[group, y] / 4_000 for group in "fm" for y in (True, False, None)]


def test_each_bias_hits_one_group_at_its_rate():
    sampled = lab.sample_bias(STREAM, "f", drop_favorable=0.6, drop_unfavorable=0.2, seed=0)
    assert cells(sampled) == pytest.approx([0.4, 0.8, 1, 1, 1, 1], abs=0.02)
    relabeled = lab.label_bias(
        [event[:2] for event in STREAM], "F", demote=0.3, promote=0.1, by="sex", seed=0
    )
    assert cells(relabeled) == pytest.approx([0.8, 1.2, 1, 1, 1, 1], abs=0.02)


def test_chained_biases_with_one_seed_are_independent_and_repeatable():
    def both():
        relabeled = lab.label_bias(STREAM, "f", promote=0.5, seed=1)
        return list(lab.sample_bias(relabeled, "f", drop_favorable=0.5, seed=1))

    assert cells(both())[:2] == pytest.approx([0.75, 0.5], abs=0.03)
    assert both() == both()


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        (STREAM, {"group": "f", "demote": 30}, "demote is 30"),
        (STREAM, {"group": "female"}, "No event was of the group"),
        ([({}, True)], {"group": "f"}, "carry no group"),
        ([({}, "yes", {"group": "f"})], {"group": "f"}, "must be True"),
    ],
)
def test_mistakes_are_named(stream, options, message):
    with pytest.raises(InputError, match=message):
        list(lab.label_bias(stream, **options))


def test_the_example_shows_what_the_docs_say(capsys):
    bias_lab.main()
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert len(rows) == 8
    for rates, bias, *figures in rows:
        ratio, tpr_gap, _, _, calibration, trusted = map(float, figures)
        assert (ratio < 0.8) == (tpr_gap < -0.1) == (rates == "unequal" or bias != "none")
        assert abs(calibration) < 0.05
        assert (trusted < -0.06) == (bias != "none")
