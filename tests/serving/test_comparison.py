"""Every view sets the learner beside production at an equal rate, and claims no more than labels show."""

import html
from statistics import mean

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamfair.cli import tables
from streamfair.config import load_config
from streamfair.engine.export import export
from streamfair.errors import InputError
from streamfair.report import LivePage, report_page
from streamfair.results.history import read_history
from streamfair.results.live import live_comparison
from streamfair.results.record import make_report
from streamfair_connectors.prometheus import exposition
from tests.serving.applications import FEATURES, GROUPS, LEARNER, OUTPUT, applications
from tests.support.streams import config_file, lines, run

EVENTS = list(applications(12_000))


def is_approved(event):
    return event["outcome"]["status"] == "approved"


def service(folder, events=EVENTS, fields=(), **tables):
    tables = {"groups": GROUPS, "learner": LEARNER} | tables
    return config_file(folder, lines(folder / "in.jsonl", events), {"id": "id", **dict(fields)}, **tables)


def late_labels(folder, events):
    """Each comes 500 decisions late."""
    labels = [{"id": own["id"], "at": own["at"] + 5_005, "repaid": own["repaid"]} for own in events]
    return lines(folder / "labels.jsonl", labels) | {"time": "at"}


def series(snapshot, name, **labels):
    families = text_string_to_metric_families(exposition(snapshot).decode())
    return [
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"streamfair_{name}" and labels.items() <= sample.labels.items()
    ]


def pages(snapshot):
    report = make_report(read_history(snapshot.config), "Loans")
    return [html.unescape(page) for page in (LivePage(snapshot).html(window="all"), report_page(report))]


def test_with_late_labels_the_learner_holds_productions_rate_and_every_view_says_who_gains(
    tmp_path, sent, capsys
):
    snapshot = run(service(tmp_path, labels=late_labels(tmp_path, EVENTS), output=OUTPUT))
    comparison = snapshot.to_dict()["comparison"]
    favorable = {record["id"]: record["favorable"] for record in sent}
    assert mean(favorable.values()) == pytest.approx(mean(map(is_approved, EVENTS)), abs=0.01)
    assert comparison["equal_rates"]

    women = [event for event in EVENTS if event["applicant"]["title"] == "Ms"]
    before = mean(map(is_approved, women))
    after = mean(favorable[event["id"]] for event in women)
    assert comparison["groups"]["female"]["before"] == pytest.approx(before)
    assert comparison["groups"]["female"]["after"] == pytest.approx(after)
    assert comparison["accuracy"]["after"] == pytest.approx(
        mean(favorable[e["id"]] == e["repaid"] for e in EVENTS)
    )
    assert series(snapshot, "learner_rate_change", window="all", group="female") == [
        pytest.approx(after - before)
    ]

    conclusion = comparison["conclusion"]
    assert conclusion.startswith("At the same overall selection rate as production")
    assert f"lifts female from {before:.1%} to {after:.1%}" in conclusion
    assert "the limit of 0.9" in conclusion
    tables.show_assessment(snapshot.assessment())
    for view in [*pages(snapshot), capsys.readouterr().out]:
        assert conclusion in view


def test_where_only_approvals_get_labels_the_learner_has_bounds_and_no_precision(tmp_path, sent):
    approved = list(filter(is_approved, EVENTS))
    snapshot = run(service(tmp_path, labels=late_labels(tmp_path, approved), output=OUTPUT))
    result = snapshot.to_dict()
    comparison = result["comparison"]
    assert comparison["equal_rates"]
    chosen = [event for event, record in zip(EVENTS, sent, strict=True) if record["favorable"]]
    unverifiable = mean(not is_approved(event) for event in chosen)
    assert comparison["approvals"]["unverifiable"] == pytest.approx(unverifiable)
    low, high = comparison["approvals"]["precision_bounds"]
    assert low < mean(event["repaid"] for event in chosen) < high
    assert f"{unverifiable:.0%} of its approvals have no label" in comparison["conclusion"]
    assert comparison["accuracy"]["after"] is None

    assert result["models"]["fair-boosting"]["attributes"]["sex"]["groups"]["male"]["precision"] is None
    assert series(snapshot, "precision", model="fair-boosting") == []
    assert series(snapshot, "precision", model="production")
    assert series(snapshot, "learner_precision_bound") == [low, high]


def test_without_decisions_the_learner_holds_the_share_of_favorable_labels(tmp_path):
    snapshot = run(service(tmp_path, fields={"decision": None}, labels=late_labels(tmp_path, EVENTS)))
    comparison = live_comparison(snapshot, "10000")
    assert comparison.change.baseline is None
    assert comparison.change.selection_rate.after == pytest.approx(
        mean(e["repaid"] for e in EVENTS), abs=0.015
    )
    assert "production" not in comparison.conclusion
    assert all("fair-boosting selects" in page for page in pages(snapshot))


def test_another_rate_and_a_missed_limit_are_said(tmp_path):
    learner = {
        "group": "sex",
        "features": ["applicant.income"],
        "selection_rate": 0.6,
        "monotone": {"applicant.income": 1},
    }
    snapshot = run(service(tmp_path, learner=learner))
    conclusion = snapshot.assessment().comparison.conclusion
    assert "not like for like" in conclusion
    assert "the limit of 0.9 is not met. Its best ratio" in conclusion
    assert series(snapshot, "learner_limit_met", window="all") == [0]


def test_a_learner_that_came_later_is_compared_only_on_the_same_events(tmp_path):
    source = lines(tmp_path / "in.jsonl", EVENTS[:1_000])
    run(config_file(tmp_path, source, {"id": "id"}, groups=GROUPS, windows=[500]))
    lines(tmp_path / "in.jsonl", EVENTS[1_000:2_000], "a")
    snapshot = run(config_file(tmp_path, source, {"id": "id"}, groups=GROUPS, windows=[500], learner=LEARNER))
    assert "decided on 1,000 events and production on 2,000" in snapshot.assessment().comparison.conclusion
    assert live_comparison(snapshot, "500").change.baseline == "production"


def test_a_feature_that_restates_the_group_is_flagged_everywhere_and_not_exported(tmp_path):
    path = service(tmp_path, EVENTS[:400], learner=LEARNER | {"features": [*FEATURES, "applicant.title"]})
    run(path)
    snapshot = run(path)  # The finding outlives a restart.
    assert [own["feature"] for own in snapshot.to_dict()["restatements"]] == ["applicant.title"]
    assert series(snapshot, "learner_restating_feature", subject="applicant.title") == [1]
    assert all("'applicant.title' restates 'sex'" in page for page in pages(snapshot))
    with pytest.raises(InputError, match="restates 'sex'"):
        export(load_config(path), tmp_path / "model")
