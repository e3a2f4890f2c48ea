"""Adjusted alerts on whole numbers that are not listed as categories, and may be codes or quantities."""

import numpy as np
import pytest

from streamfair import Monitor
from tests.controls.applicants import applicants, fed


def with_zip_codes(n_codes, lean=0.8, ratio=1.0, n=12_000):
    """The share `lean` of the women live in the strict half of the codes, and of the men in the other."""
    rng = np.random.default_rng(5)
    frame = applicants(n)
    is_strict = rng.random(n) < np.where(frame.female, lean, 1 - lean)
    place = rng.integers(n_codes // 2, size=n) + n_codes // 2 * is_strict
    local = 60_000 + rng.permutation(n_codes)
    anywhere = rng.choice(50_000, n_codes, replace=False)
    return frame.assign(
        even=local[place],
        regional=np.where(rng.random(n_codes) < 0.9, local, anywhere)[place],
        with_placeholder=np.where(rng.random(n) < 0.05, 0, local[place]),
        score=(700 + 60 * frame.score).round(),
        approved=rng.random(n) < np.where(is_strict, 0.2, 0.8) * np.where(frame.female, ratio, 1),
    )


def fired_at(monitor):
    changes = monitor.drain_transitions()
    return [own.at.event for own in changes if own.alert.kind == "breach" and own.state == "firing"]


@pytest.mark.parametrize("controls", [["even"], ["regional", "score"], ["with_placeholder"]])
@pytest.mark.parametrize(("n_codes", "lean"), [(400, 0.98), (4_000, 0.8), (30_000, 0.8)])
def test_a_gap_that_codes_explain_raises_nothing(n_codes, lean, controls):
    frame = with_zip_codes(n_codes, lean)
    if controls == ["with_placeholder"]:  # Where the code is not known, it cannot explain a gap.
        frame["approved"] = np.where(frame.with_placeholder, frame.approved, frame.index % 2)
    assert fired_at(fed(frame, controls)) == []


def test_a_gap_within_codes_is_found_whatever_the_batches_and_restarts(tmp_path):
    frame = with_zip_codes(4_000, ratio=0.3, n=20_000)
    monitor = fed(frame[:150], ["even"])
    for part in (frame[150:1_111], frame[1_111:7_000], frame[7_000:]):
        monitor.save(tmp_path / "saved")
        monitor = Monitor.load(tmp_path / "saved")
        monitor.update_many(decision=part.approved, groups=part, controls=part)
    expected = fired_at(fed(frame, ["even"]))
    assert expected and fired_at(monitor) == expected


@pytest.mark.parametrize("controls", [["income"], ["income", "score", "age"]])
def test_whole_quantities_fire_about_as_soon_as_with_fractions(controls):
    frame = applicants(8_000, ratio=0.6)
    rng = np.random.default_rng(5)
    frame = frame.assign(
        income=rng.lognormal(11, 0.5, len(frame)),
        score=700 + 60 * frame.score,
        age=45 + 10 * frame.age,
    )
    whole = frame.round(dict.fromkeys(controls, 0))
    assert fired_at(fed(whole, controls))[0] <= fired_at(fed(frame, controls))[0] + 800
