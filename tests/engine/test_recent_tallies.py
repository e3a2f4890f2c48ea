"""Rejections and traits are an obstacle while the window holds them, whatever came before."""

from itertools import pairwise

import numpy as np
import pytest

from streamfair import InputError, audit
from streamfair.engine.recent_tallies import RecentTallies
from tests.support.streams import START, config_file, lines, run

SCORED = {"decision": None, "score": {"path": "score", "favorable_above": 0.5}}


def fair(n):
    return [
        {
            "at": START + i,
            "applicant": {"sex": ["female", "male"][i % 2]},
            "outcome": {"status": ["denied", "approved"][i // 2 % 2]},
            "score": i // 2 % 2,
            "price": f"${4 + i // 4 % 3}",
        }
        for i in range(n)
    ]


def obstacles(view):
    return [own.reason for own in view.snapshots["production", ""].results()["sex"].obstacles]


@pytest.mark.parametrize("seed", range(3))
def test_a_look_back_is_whole_and_little_longer_wherever_batches_end(seed):
    rng = np.random.default_rng(seed)
    places = np.sort(rng.integers(5_000, size=400))
    found = []
    for n_cuts in (0, 30):
        recent = RecentTallies({}, 0)
        for start, end in pairwise([0, *np.unique(rng.integers(5_000, size=n_cuts)).tolist(), 5_000]):
            own = places[(places >= start) & (places < end)]
            recent.note("odd", own - start, np.ones(len(own)))
            recent.pass_over(end - start)
            recent.settle(end)
            recent = RecentTallies(recent.state(), end)
        found.append({n: recent.within(n).get("odd", 0) for n in (0, 20, 333, 1_000, 4_000, 9_000)})
    assert found[0] == found[1]
    for n, tally in found[0].items():
        assert (places >= 5_000 - n).sum() <= tally <= (places >= 5_000 - n * 17 / 16).sum()


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({}, {"outcome": {"status": "refer"}}),
        ({}, {"outcome": {"status": {"denied": "income"}}}),
        (SCORED, {"score": None}),
    ],
)
def test_rejections_that_fall_on_one_group_are_judged_by_the_window(tmp_path, fields, fault):
    events = fair(8_000)
    for i in range(5_000, 6_000, 2):
        events[i] |= fault if i // 4 % 5 < 2 else {}
    for end, expected in ((5_000, []), (6_000, ["rejected"]), (8_000, [])):
        source = lines(tmp_path / "loans.jsonl", events[:end])
        assert obstacles(run(config_file(tmp_path, source, fields, windows=[1_000]))) == expected


def test_an_audit_names_the_group_that_lacks_its_scores():
    columns = {"sex": ["f", "m"] * 500, "score": [None, 1, 1, 1, 0, 0, 1, 0, 0, 1] * 100}
    with pytest.raises(InputError, match="100 of the 500 rows of sex 'f' have no usable score"):
        audit(columns, groups="sex", score="score", favorable_above=0.5)


@pytest.mark.parametrize("n_repeats", [0, 6_000])
def test_stray_units_do_not_add_up_over_a_monitors_life(tmp_path, n_repeats):
    events = [event | {"id": i} for i, event in enumerate(fair(12_000))]
    for event in events[::1_900]:
        event["price"] = "€5"
    source = lines(tmp_path / "loans.jsonl", events[1:2] * n_repeats + events)
    path = config_file(tmp_path, source, {"amount": "price", "id": "id"}, windows=[3_000])
    assert obstacles(run(path)) == []
    lines(tmp_path / "loans.jsonl", [event | {"id": -i - 1} for i, event in enumerate(events[:1] * 9)], "a")
    assert obstacles(run(path)) == ["mixed_units"]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_label_must_have_the_unit_of_its_amount(tmp_path, is_late):
    events = [
        event | {"id": i, "price": f"{4 + i // 4 % 3}%", "true": 0.05} for i, event in enumerate(fair(600))
    ]
    source = lines(tmp_path / "loans.jsonl", events)
    fields = {"id": "id", "label": None, "amount": {"path": "price", "label": "true"}}
    view = run(config_file(tmp_path, source, fields, **({"labels": source} if is_late else {})))
    assert obstacles(view) == ["mixed_units"] and view.assessment().status == "too_few"
