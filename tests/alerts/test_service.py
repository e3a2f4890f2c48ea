"""Slices, persons and blind spots, as a service sees them."""

from pathlib import Path

import numpy as np
import pytest

from streamfair.config import load_config
from streamfair.engine.upkeep import forget
from streamfair.errors import InputError
from streamfair.metrics.counts import DECISION_PAIRS, DECISIONS, LABEL_PAIRS
from streamfair.state.store import open_store
from streamfair_connectors.prometheus import exposition
from tests.support.streams import START, config_file, lines, run

DAY = 86_400
WHOLE = "production", ""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def decisions(rng, n, rate, start=START, **more):
    """Men are approved at 50%, and women at `rate`."""
    for i in range(n):
        sex = "female" if rng.random() < 0.5 else "male"
        status = "approved" if rng.random() < (rate if sex == "female" else 0.5) else "denied"
        yield {"at": start + i, "applicant": {"sex": sex}, "outcome": {"status": status}, **more}


def sliced(tmp_path, events, mode="w"):
    return run(config_file(tmp_path, lines(tmp_path / "d.jsonl", events, mode), {"slice": "version"}))


def test_versions_that_are_each_too_short_breach_together(tmp_path, rng):
    events = [e for v in range(30) for e in decisions(rng, 200, 0.3, START + 200 * v, version=f"v{v}")]
    view = sliced(tmp_path, events)
    assert [key for key, own in view.snapshots.items() if own.breaches] == [WHOLE]
    assert view.to_dict()["attributes"]["sex"]["groups"]["male"]["n"] == sum(
        event["applicant"]["sex"] == "male" for event in events
    )


def test_the_hundredth_slice_is_watched_as_keenly_as_the_first(tmp_path, rng):
    same = list(decisions(rng, 1_500, 0.2))
    fillers = [same[0] | {"version": f"v{v}"} for v in range(2, 100)]
    events = [*(e | {"version": "v1"} for e in same), *fillers, *(e | {"version": "v100"} for e in same)]
    snapshots = sliced(tmp_path, events).snapshots
    assert snapshots["production", "v100"].breaches == snapshots["production", "v1"].breaches != []


def test_a_silent_slice_is_a_blind_spot_then_retires_and_may_return(tmp_path, rng):
    view = sliced(
        tmp_path, [*decisions(rng, 2_000, 0.2, version="v1"), *decisions(rng, 2_000, 0.5, version="v2")]
    )
    assert [(spot.reason, spot.subject) for spot in view.snapshots[WHOLE].blind_spots] == [
        ("silent_slice", "v1")
    ]
    assert view.snapshots["production", "v1"].breaches

    view = sliced(tmp_path, decisions(rng, 500, 0.5, START + 8 * DAY, version="v2"), "a")
    old = view.snapshots["production", "v1"]
    assert (old.retired, old.breaches, view.snapshots[WHOLE].blind_spots) == (True, [], [])
    sizes = {window: counts["sex"].cells[:, DECISIONS].sum() for window, counts in old.counts.items()}
    assert sizes == {"10000": 0, "24h": 0, "30d": 0, "all": 2_000}
    assert b'streamfair_slice_retired{model="production",monitor="loans",slice="v1"} 1.0' in exposition(view)

    view = sliced(tmp_path, decisions(rng, 2_000, 0.2, START + 9 * DAY, version="v1"), "a")
    back = view.snapshots["production", "v1"]
    assert not back.retired and back.breaches


def test_a_slice_that_retires_between_its_batches_keeps_its_evidence(tmp_path, rng):
    for month in range(2):
        start = START + 30 * DAY * month
        view = sliced(tmp_path, decisions(rng, 200, 0.05, start, version="monthly"), "a")
        assert bool(view.snapshots["production", "monthly"].breaches) == (month == 1)
        view = sliced(tmp_path, decisions(rng, 2_000, 0.5, start + 8 * DAY, version="daily"), "a")
        assert view.snapshots["production", "monthly"].retired


def test_persons_are_known_in_decisions_and_late_labels_until_they_are_forgotten(tmp_path, rng):
    events = [e | {"id": f"loan-{i}", "who": f"p{i // 3}"} for i, e in enumerate(decisions(rng, 30, 0.5))]
    labels = [{"id": e["id"], "at": e["at"] + 100, "repaid": True} for e in events]
    sources = lines(tmp_path / "d.jsonl", events), lines(tmp_path / "l.jsonl", labels)
    path = config_file(tmp_path, sources[0], {"id": "id", "person": "who"}, labels=sources[1])
    for counts in run(path).snapshots[WHOLE].counts.values():
        assert counts["sex"].cells[:, [DECISION_PAIRS, LABEL_PAIRS]].sum(0).tolist() == [30, 30]

    config = load_config(path)
    forget(config, "p0")
    with open_store(config.state_path, owner=False) as store:
        for memory in store.load()["monitors"]["trackers"][WHOLE]["persons"].values():
            assert (memory["log"] == 0).tolist() == [True] * 3 + [False] * 27


def test_a_feature_that_goes_missing_is_a_blind_spot(tmp_path, rng):
    events = [*decisions(rng, 1_000, 0.5, income=1, job="cook"), *decisions(rng, 1_000, 0.5, job="cook")]
    learner = {"type": "fair-tree", "group": "sex", "features": ["income", "job"]}
    view = run(config_file(tmp_path, lines(tmp_path / "d.jsonl", events), learner=learner))
    spots = [spot for own in view.snapshots.values() for spot in own.blind_spots]
    assert [(spot.reason, spot.subject) for spot in spots] == [("missing_feature", "income")]


def test_the_alert_agrees_with_the_report_on_the_shipped_example(tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    for name in ("loans.csv", "loans.toml"):
        (tmp_path / name).write_bytes((examples / name).read_bytes())
    view = run(tmp_path / "loans.toml")
    assert view.to_dict()["attributes"]["sex"]["status"] == "breach"
    assert view.snapshots[WHOLE].statuses("sex")["female"]["four_fifths"] == "breach"


@pytest.mark.parametrize("name", ["group", "my team", "__name__"])
def test_a_label_that_prometheus_could_not_take_is_refused(tmp_path, name):
    path = config_file(tmp_path, lines(tmp_path / "d.jsonl", []), prometheus={"labels": {name: "credit"}})
    with pytest.raises(InputError, match=name):
        load_config(path)
