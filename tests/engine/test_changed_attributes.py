"""Attributes that come, go or are only probable, across changes to the config."""

import random

import pytest

from streamfair.config import load_config
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from streamfair_connectors.prometheus import exposition
from tests.support.streams import START, config_file, lines, run

SEX = {"sex": {"path": "sex"}}
JOB = {"job": {"path": "job"}}
RACE = {"race": {"probabilities": {"a": "a", "b": "b"}}}
FIELDS = {"id": "id", "repeats": "latest", "label": None, "decision": {"path": "ok", "favorable": [True]}}


def applicants(n):
    """Group a is approved at 30%, and b at 80%."""
    rng = random.Random(0)
    for i in range(n):
        share = rng.choice([0.05, 0.95])
        yield {
            "id": f"loan-{i}",
            "at": START + i * 300,
            "sex": rng.choice(["female", "male"]),
            "job": rng.choice("xy"),
            "a": share,
            "b": 1 - share,
            "ok": rng.random() < (0.3 if rng.random() < share else 0.8),
            "version": "1",
        }


def overturned(events):
    return [event | {"ok": True} for event in events if not event["ok"]]


def go_on(folder, events, fields=None, **tables):
    """The results of `run` and of `report` after more events."""
    path = config_file(folder, lines(folder / "loans.jsonl", events, "a"), FIELDS | (fields or {}), **tables)
    view = run(path)
    assert exposition(view)
    return view.to_dict(), make_report(read_history(load_config(path)), "Loans").to_dict()


def totals(attribute):
    groups = attribute["groups"].values()
    return attribute["unknown"], sum(own["n"] for own in groups), sum(own["selected"] for own in groups)


@pytest.mark.parametrize("first", [SEX, SEX | JOB])
def test_an_attribute_takes_no_revision_of_a_decision_that_it_did_not_count(tmp_path, first):
    events = list(applicants(900))
    go_on(tmp_path, events[:300], groups=first)
    go_on(tmp_path, events[300:600], groups=SEX)
    go_on(tmp_path, events[600:], groups=SEX | JOB)
    n_counted = 600 if "job" in first else 300
    for result in go_on(tmp_path, overturned(events), groups=SEX | JOB):
        assert totals(result["attributes"]["sex"]) == (0, 900, 900)
        assert totals(result["attributes"]["job"]) == (0, n_counted, n_counted)


def test_evidence_on_probable_groups_can_start_afresh(tmp_path):
    events = list(applicants(8_000))
    go_on(tmp_path, events[:4_000], groups=RACE)
    result, _ = go_on(tmp_path, events[4_000:], {"controls": ["job"]}, groups=RACE)
    assert result["periods"][0]["evidence_restarted"] == ["race"]
    assert min(breach["raised"]["event"] for breach in result["breaches"]) > 4_000


def test_a_probable_group_stays_in_breach_in_a_slice_whose_window_has_emptied(tmp_path):
    events = list(applicants(4_400))
    events[4_000:] = [event | {"version": "2"} for event in events[4_000:]]
    result, _ = go_on(tmp_path, events, {"slice": "version"}, groups=RACE, windows=["24h"])
    assert ("a", "1") in {(breach["group"], breach.get("slice")) for breach in result["breaches"]}


def test_probable_groups_keep_the_revisions_of_decisions_from_before_the_slices(tmp_path):
    events = list(applicants(600))
    go_on(tmp_path, events[:300], groups=RACE)
    for result in go_on(tmp_path, events[300:] + overturned(events), {"slice": "version"}, groups=RACE):
        assert totals(result["attributes"]["race"]) == pytest.approx((0, 600, 600), abs=1)  # Each is rounded.


def test_the_emptied_window_of_the_unknown_slice_takes_no_revisions(tmp_path):
    events = list(applicants(300))
    tables = {"groups": SEX | RACE, "windows": ["30d"]}
    go_on(tmp_path, events, **tables)
    source = lines(tmp_path / "loans.jsonl", overturned(events), "a")
    view = run(config_file(tmp_path, source, FIELDS | {"slice": "version"}, **tables))
    for counts in view.snapshots["production", "(unknown)"].counts["30d"].values():
        assert not counts.cells.any()
