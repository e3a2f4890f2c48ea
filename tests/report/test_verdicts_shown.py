"""Every interface tells the same verdict, and none misleads."""

import json
import re
from dataclasses import replace
from datetime import date

import pytest

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.report import LivePage, report_page
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from tests.report.pages import charts, words
from tests.report.shown import EXAMPLES, FAIR, decisions
from tests.support.streams import streamfair


def test_non_answers_are_listed_and_a_rare_one_stays_off_the_live_page(show):
    shown = show(FAIR + decisions("Prefer not to say", 75, 150) + decisions("declined, see Ann Lee", 0, 2))
    assert (shown.report.assessment.status, shown.report.assessment.fails("watch")) == ("ok", False)
    for text in shown.texts:
        assert '"Prefer not to say" (150)' in text
        assert "declare it" in text
    counts = {"Prefer not to say": 150, "declined, see Ann Lee": 2}
    assert shown.report.to_dict()["attributes"]["sex"]["non_answers"] == counts
    assert {row["group"]: int(row["value"]) for row in shown.rows("non_answers")} == counts
    assert shown.values("window_non_answers", '"all"') == [150]
    assert "Ann Lee" not in shown.live + "".join(shown.series)


@pytest.mark.parametrize(
    ("events", "tables", "reason", "text"),
    [
        (FAIR + decisions("NA", 300, 600), {}, "no_group", "have no group"),
        (FAIR + decisions("NA", 0, 150), {}, "no_group", "missing far more often with one decision"),
        (FAIR + decisions("male", 0, 2_000, outcome={"status": "refer"}), {}, "rejected", "were rejected"),
        (
            FAIR,
            {"groups": {"sex": {"path": "applicant.sex", "reference": "mael"}}},
            "missing_reference",
            "'mael' never occurs",
        ),
        (decisions("female", 100, 200), {}, "nothing_compared", "Nothing could be compared"),
    ],
)
def test_no_interface_says_ok_without_sight(show, events, tables, reason, text):
    shown = show(events, **tables)
    assert (shown.report.assessment.status, shown.report.assessment.fails()) == ("too_few", True)
    for told in shown.texts:
        assert text in told
        assert "inside their limits" not in told
        assert "No group that is large enough" not in told
    assert [row["measure"] for row in shown.rows("obstacles")] == [reason]
    assert shown.values("obstacle", reason) == [1]
    assert set(shown.values("parity_status")) == {0}
    assert shown.values("reference_missing") == ([1] if reason == "missing_reference" else [])


def test_rows_left_out_on_purpose_are_no_blindness_and_faulty_fields_are_told(show):
    outcome = {
        "path": "outcome.status",
        "favorable": ["approved"],
        "unfavorable": ["denied"],
        "ignore": ["withdrawn"],
    }
    faulty = [*decisions("male", 2, 4, repaid="perhaps"), FAIR[0] | {"at": None}]
    withdrawn = decisions("male", 0, 2_000, outcome={"status": "withdrawn"})
    shown = show(FAIR + withdrawn + faulty, {"decision": outcome})
    assert (shown.report.assessment.status, shown.report.assessment.fails()) == ("ok", False)
    for text in shown.texts:
        assert "2,000 skipped" in text
        assert "so the decision has no label" in text
    assert "Records with no usable time: 1." in shown.terminal
    assert {row["measure"]: row["value"] for row in shown.rows("set_aside")} == {
        "bad_time": "1",
        "unknown_label": "4",
    }
    assert shown.values("set_aside_total", "unknown_label") == [4]


def test_a_period_is_not_ok_when_most_records_have_no_time(show):
    shown = show(FAIR + [event | {"at": None} for event in FAIR * 2], period=[date(2023, 1, 1)])
    assessment = shown.report.assessment
    assert (assessment.tally.counted, assessment.tally.undated, assessment.status) == (400, 800, "too_few")


def test_a_small_slice_is_no_obstacle_but_one_that_lost_its_groups_is(show, tmp_path):
    events = [event | {"version": "a"} for event in FAIR] + decisions("male", 2, 4, version="b")
    assert show(events, {"slice": "version"}, name="small").report.assessment.conclusive
    lost = show(events + decisions(None, 50, 100, version="c"), {"slice": "version"}).report.assessment
    assert (lost.status, [text[:15] for text in lost.obstacles]) == ("too_few", ["By sex, slice c"])


def test_a_trend_never_compares_a_group_with_itself(show):
    days = [decisions("female", 18, 60, day) + decisions("male", 12, 20, day) for day in range(5)]
    shown = show([event for day in days for event in day])
    drawn = {line["name"]: line["y"] for line in charts(shown.page)[0]["data"] if "name" in line}
    assert drawn == {"female": [0.5] * 5}
    trend = shown.report.to_dict()["trend"]["models"]["production"]["sex"]
    assert {day["groups"]["female"]["impact_ratio"] for day in trend.values()} == {None}
    assert not any(1 in line["y"] for chart in charts(shown.live) for line in chart["data"] if "name" in line)
    assert "1.000 (reference)" in shown.terminal


def test_the_headline_is_the_figure_that_broke_the_rule(show):
    # Men are selected less often, but it is women with a good outcome who are passed over.
    events = decisions("female", 100, 200, repaid=True) + decisions("female", 150, 200, repaid=False)
    events += decisions("male", 180, 200, repaid=True) + decisions("male", 40, 200, repaid=False)
    shown = show(events, rules=[{"name": "opportunity", "measure": "true_positive_rate", "difference": 0.1}])
    for text in shown.texts:
        assert (
            "The true positive rate of female is 50.0% against 90.0% for male. The difference is 0.400, and "
            "the rule opportunity asks for at most 0.1 (p-value < 0.001)."
        ) in text
    for text in shown.texts[:2]:
        assert "0.400 True positive rate difference of female against male" in text
        assert "Impact ratio of male" not in text


def test_a_period_tells_an_alert_that_fired_all_through_it(show, tmp_path):
    days = [decisions("female", 60, 600, day) + decisions("male", 300, 600, day) for day in range(8)]
    shown = show([event for day in days for event in day], period=[date(2023, 11, 19), date(2023, 11, 20)])
    for text in (words(shown.page), shown.terminal):
        assert "Breach alert firing throughout in production. four_fifths: sex female against male" in text
        assert "No alert began or ended" not in text
    assert "breach firing at the start" in {row["measure"] for row in shown.rows("alerts")}
    printed = json.loads(streamfair("report", tmp_path / "loans.toml", "--json").stdout)
    assert ("four_fifths", "female") in {(breach["rule"], breach["group"]) for breach in printed["breaches"]}
    before = read_history(shown.report.config, end=date(2023, 11, 1))
    assert before.to_dict()["breaches"] == []


def test_thinned_scores_are_said_to_be_estimates(show):
    shown = show([event | {"score": i} for i, event in enumerate(FAIR)], {"score": "score"})
    thinned = make_report(replace(shown.report.period, scores_are_exact=False), "loans", local_law=True)
    assert "are estimates" in words(report_page(thinned))
    assert "are estimates" not in words(shown.page)
    assert thinned.to_dict()["local_law_144"]["sex"]["scores_are_exact"] is False


@pytest.mark.parametrize("n_rows", [400, 1_500])
def test_the_page_and_the_report_agree_on_the_shipped_example(tmp_path, n_rows):
    rows = (EXAMPLES / "loans.csv").read_text().splitlines(keepends=True)
    (tmp_path / "loans.csv").write_text("".join(rows[: n_rows + 1]))
    (tmp_path / "loans.toml").write_text((EXAMPLES / "loans.toml").read_text().partition("[learner]")[0])
    config = load_config(tmp_path / "loans.toml")
    with Service.open(config, follow=False) as service:
        last = service.run()
    report = make_report(read_history(config), "loans")
    finding = report.assessment.attributes["sex"].findings[0]
    live, page = words(LivePage(last).html()), words(report_page(report))
    assert str(finding) in live
    assert str(finding) in page
    is_firing = bool(last.to_dict()["breaches"])
    assert ("Breach alert firing" in live) == ("Breach alert firing" in page) == is_firing
    must_explain = finding.status == "breach" and not is_firing
    assert ("allows for being checked" in live) == ("allows for being checked" in page) == must_explain


def test_an_accepted_breach_is_listed_everywhere_and_is_not_red_on_the_live_page(show, tmp_path):
    gap = {"attribute": "sex", "group": "female", "ratio": 0.3, "reason": "Case 114", "until": "2999-01-01"}
    events = decisions("female", 750, 3_000) + decisions("male", 1_500, 3_000)
    shown = show(events, accepted=[gap], prometheus={"labels": {"team": "credit"}})
    for text in shown.texts:
        assert "accepted to a ratio of 0.3 until 2999-01-01 (Case 114)" in text
    assert not re.search(r'class="[a-z ]*breach"', shown.live.partition("<main>")[2])
    assert [row["group"] for row in shown.rows("accepted")] == ["female"]
    names = ("parity_breach", "parity_accepted", "parity_breach_step", "alert_value")
    series = [shown.values(name, '"female"', "four_fifths") for name in names]
    assert series == [[0], [1], [1], [pytest.approx(0.5, abs=0.05)]]
    assert all('team="credit"' in line for line in shown.series if not line.startswith("#"))


def test_a_report_marks_accepted_gaps_that_have_expired_or_name_no_group(show):
    gap = {"attribute": "sex", "group": "Female", "ratio": 0.3, "reason": "Case 114", "until": "2999-01-01"}
    shown = show(FAIR, accepted=[gap, gap | {"group": "femal"}, gap | {"until": "2020-01-01"}])
    for text in (words(shown.page), shown.terminal):
        assert "sex Female is accepted to a ratio of 0.3 until 2999-01-01 (Case 114)." in text
        assert "sex femal is accepted to a ratio of 0.3 until 2999-01-01 (Case 114), but the period" in text
        assert "was accepted to a ratio of 0.3 until 2020-01-01 (Case 114). That has expired." in text


def test_a_blind_spot_keeps_every_interface_from_saying_ok(show):
    fair = decisions("female", 1_500, 3_000) + decisions("male", 1_500, 3_000)
    shown = show(fair + decisions(None, 750, 1_500, day=1))
    assert shown.report.assessment.attributes["sex"].conclusive  # Most decisions do have a group.
    assert (shown.report.assessment.status, shown.report.assessment.fails()) == ("too_few", True)
    for text in shown.texts:
        assert "Blindness alert firing" in text
        assert "inside their limits" not in text
    assert shown.values("blind_spot", "unknown_groups") == [1]
    assert set(shown.values("parity_status")) == {0}
    assert [row["measure"] for row in shown.rows("alerts")] == ["blindness firing"]
