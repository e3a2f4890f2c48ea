import csv
import json
import statistics
from datetime import date

import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from hypothesis import given
from hypothesis import strategies as st

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.offline.outputs import write_report
from streamfair.report import report_csv, report_page
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from tests.report.pages import HOSTILE, words
from tests.support.streams import START, config_file, lines, loans, run, streamfair

EVENTS = list(loans(3_000, step=600))  # three weeks from 14 November 2023


def monitored(folder, events, fields=(), **tables):
    path = config_file(folder, lines(folder / "loans.jsonl", events), fields, **tables)
    run(path)
    return path


def report_of(path, *period, **settings):
    return make_report(read_history(load_config(path), *period), "loans", local_law=True, **settings)


def reported(path, *period, **settings):
    report = report_of(path, *period, **settings)
    return report.to_dict(), words(report_page(report))


def scored(folder, scores, high=True, **fields):
    events = [{"at": START, "applicant": {"sex": sex}, "score": score, **more} for sex, score, more in scores]
    cut = {"path": "score", "favorable_above" if high else "favorable_below": 3}
    return reported(monitored(folder, events, {"decision": None, "label": None, "score": cut} | fields))


def test_a_period_equals_the_audit_and_fairlearn(tmp_path):
    path, period = monitored(tmp_path, EVENTS), ["--from", "2023-11-20", "--to", "2023-11-27", "--json"]
    frame = pd.json_normalize(EVENTS)
    frame = frame[pd.to_datetime(frame["at"], unit="s").dt.day.between(20, 27)]
    cut = lines(tmp_path / "cut.jsonl", [EVENTS[row] for row in frame.index])["path"]
    report = json.loads(streamfair("report", path, *period).stdout)
    audit = json.loads(streamfair("audit", cut, "--config", path, "--json").stdout)
    assert (report["events"], report["attributes"]) == (audit["events"], audit["attributes"])
    assert report["events"]["counted"] == len(frame) == 8 * 144

    given = frame["repaid"], frame["outcome.status"] == "approved"
    sex, figures = {"sensitive_features": frame["applicant.sex"]}, report["attributes"]["sex"]
    for name in ("selection_rate", "true_positive_rate", "false_positive_rate"):
        expected = fairlearn.MetricFrame(
            metrics=getattr(fairlearn, name), y_true=given[0], y_pred=given[1], **sex
        )
        assert {key: own[name] for key, own in figures["groups"].items()} == pytest.approx(
            dict(expected.by_group)
        )
    for name in ("demographic_parity_ratio", "demographic_parity_difference", "equalized_odds_difference"):
        assert figures[name] == pytest.approx(getattr(fairlearn, name)(*given, **sex))
    days = report["trend"]["models"]["production"]["sex"]
    assert list(days) == [f"2023-11-{day}" for day in range(20, 28)]
    assert (
        sum(day["groups"]["male"]["selected"] for day in days.values())
        == figures["groups"]["male"]["selected"]
    )


@pytest.mark.parametrize(("high", "rates"), [(True, [0, 0.75]), (False, [0.5, 0])])
def test_the_scoring_rate_is_strictly_past_the_median_on_the_favorable_side(tmp_path, high, rates):
    scores = [("A", score, {}) for score in (1, 2, 3, 3)] + [("B", score, {}) for score in (3, 4, 5, 6)]
    record, page = scored(tmp_path, scores, high)
    table = record["local_law_144"]["sex"]
    assert (table["median"], [own["scoring_rate"] for own in table["groups"].values()]) == (3, rates)
    assert f"strictly {'above' if high else 'below'} everyone's median of 3" in page


@given(
    scores=st.lists(
        st.tuples(st.sampled_from(["A", "B", None]), st.integers(-30, 30), st.sampled_from("xy")), min_size=1
    ),
    high=st.booleans(),
)
def test_scoring_rates_equal_a_naive_count_in_each_slice(tmp_path_factory, scores, high):
    scores = [(sex, score / 10, {"job": job}) for sex, score, job in scores]
    record, _ = scored(tmp_path_factory.mktemp("scores"), scores, high, slice="job")
    for part, own in [(None, record), *record["slices"].items()]:
        rows = [(sex, score) for sex, score, more in scores if part in (None, more["job"])]
        median, table = statistics.median(score for _, score in rows), own["local_law_144"]["sex"]
        assert table["median"] == pytest.approx(median)
        assert table["unknown"] == sum(sex is None for sex, _ in rows)
        assert {sex: group["scoring_rate"] for sex, group in table["groups"].items()} == {
            sex: statistics.mean(s > median if high else s < median for other, s in rows if other == sex)
            for sex, _ in rows
            if sex
        }


def test_a_group_under_two_percent_has_its_ratio_unless_asked(tmp_path):
    sizes = {"A": (100, 45), "B": (93, 40), "edge": (4, 1), "tiny": (3, 3)}  # of 200, with 4 exactly 2%
    scores = [(sex, 5 * (i < chosen), {}) for sex, (n, chosen) in sizes.items() for i in range(n)]
    record, page = scored(tmp_path, scores)
    ratios = {name: own["impact_ratio"] for name, own in record["local_law_144"]["sex"]["groups"].items()}
    assert ratios == pytest.approx({name: chosen / n for name, (n, chosen) in sizes.items()})
    assert "1.000 under 2%" in page
    record, page = reported(tmp_path / "loans.toml", exclude_small=True)
    groups = record["local_law_144"]["sex"]["groups"]
    assert (groups["tiny"]["selection_rate"], groups["tiny"]["impact_ratio"]) == (1, None)
    assert (groups["A"]["impact_ratio"], groups["edge"]["impact_ratio"]) == (1, pytest.approx(0.25 / 0.45))
    assert "is left out of the ratios" in page


def test_a_long_period_has_a_coarser_trend_and_a_file_with_no_time_has_none(tmp_path):
    record, page = reported(monitored(tmp_path, loans(2_000, step=15_000)))
    weeks = record["trend"]["models"]["production"]["sex"]
    assert {date.fromisoformat(day).weekday() for day in weeks} == {0}
    assert sum(own["n"] for week in weeks.values() for own in week["groups"].values()) == 2_000
    assert "Impact ratio, by month" in page  # a week has too few women to draw
    record, page = reported(monitored(tmp_path, EVENTS, {"time": None}, name="timeless"))
    assert (record["trend"], record["period"]["from"]) == (None, None)
    assert "All events" in page


def test_the_page_tells_the_alerts_the_learner_and_what_was_left_out(tmp_path):
    denied = {"outcome": {"status": "denied"}}
    events = [event | denied if event["applicant"]["sex"] == "female" else event for event in EVENTS]
    learner = {"type": "fair-tree", "group": "sex", "features": ["applicant.income"]}
    path = monitored(tmp_path, [*events, events[0] | {"outcome": {"status": "refer"}}], learner=learner)
    record, page = reported(path)
    for expected in (
        "Breach, by sex. The selection rate of female is 0.0%",
        "breach firing production four_fifths: sex female against male, selection rate ratio 0 ",
        "Breach alerts firing in the period: ",
        "fair-tree",
        "unknown_decision",
        "Next offsets of source partition 0 at 3,002",
        record["config_hash"],
    ):
        assert expected in page
    assert "complian" not in (page + report_csv(report_of(path)) + json.dumps(record)).lower()
    assert "Breach alert firing at the end in production" in streamfair("report", path).stdout


def test_a_running_monitor_and_an_empty_period_can_be_reported(tmp_path):
    path = config_file(tmp_path, lines(tmp_path / "loans.jsonl", EVENTS), {"score": "score"})
    with Service.open(load_config(path), follow=False) as service:
        assert "nothing to assess" in reported(path)[1]
        service.run()
        assert reported(path)[0]["events"]["counted"] == len(EVENTS)
    record, page = reported(path, date(2020, 1, 1), date(2020, 1, 2))
    assert (record["attributes"]["sex"]["status"], "nothing to assess" in page) == ("too_few", True)
    assert "counted,0" in report_csv(report_of(path, date(2020, 1, 1), date(2020, 1, 2)))


def test_hostile_names_stay_text_in_the_csv_the_json_and_the_terminal(tmp_path):
    names = [*HOSTILE, "@SUM(1)", "-2+3", "!;=1+1", "a\x1b[2Jx"]
    events = [event | {"applicant": {"sex": names[i % len(names)]}} for i, event in enumerate(EVENTS)]
    path = monitored(tmp_path, events)
    shown = streamfair("report", path, "--out", tmp_path / "r.csv").stdout
    assert all(name in shown for name in HOSTILE)
    assert "\x1b" not in shown
    with (tmp_path / "r.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["table"], row["measure"]) == ("attributes", "n")]
    expected = {HOSTILE[0], "'=1+1", *HOSTILE[2:], "'@SUM(1)", "'-2+3", "!;'=1+1", names[-1]}
    assert {row["group"]: row["value"] for row in rows} == dict.fromkeys(expected, "375")
    write_report(report_of(path), tmp_path / "r.JSON")
    assert set(json.loads((tmp_path / "r.JSON").read_text())["attributes"]["sex"]["groups"]) == set(names)


def test_a_report_never_replaces_its_input_and_needs_a_known_suffix(tmp_path):
    source = lines(tmp_path / "loans.json", EVENTS[:100])
    run(path := config_file(tmp_path, source))
    before = (tmp_path / "loans.json").read_bytes()
    for name, message in (("loans.json", "is an input"), ("r.pdf", ".html or"), ("no/r.csv", "Cannot write")):
        done = streamfair("report", path, "--out", tmp_path / name)
        assert (done.returncode, message in done.stderr) == (2, True)
    assert (tmp_path / "loans.json").read_bytes() == before
