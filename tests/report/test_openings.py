"""The first sentence of each page, and the charts' colors and marks."""

import re
from dataclasses import replace

import pytest

import streamfair
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.report import LivePage, report_page
from streamfair.report.charts import COLORS
from streamfair.report.page import Section, Table, Text, render
from streamfair.results.record import make_report
from tests.report.pages import charts, words
from tests.report.shown import EXAMPLES, FAIR, decisions
from tests.support.streams import config_file, lines, run

FAVORABLE = "Where a favorable decision means that outcome.status is approved"


def opening(page):
    """The first thing after the header."""
    first = re.search(r"</header>\s*<section>\s*(<p.*?</p>)", page, re.S)[1]
    return words(f"<main>{first}</main>")


@pytest.mark.parametrize(
    ("women", "men", "tables", "status", "who", "figures"),
    [
        (
            60,
            140,
            {},
            "breach",
            "worse than male on selection rate",
            "30.0% against 70.0%: the ratio is 0.429, and the limit is at least 0.8",
        ),
        (
            90,
            100,
            {},
            "ok",
            "worse than male on selection rate",
            "45.0% against 50.0%: the ratio is 0.900, and the limit is at least 0.8",
        ),
        # With nearly all approved, it is the limit on denials that is near.
        (
            182,
            190,
            {},
            "ok",
            "worse than male on unfavorable rate",
            "9.0% against 5.0%: the ratio is 1.800, and the limit is at most 2",
        ),
        (
            150,
            100,
            {
                "groups": {"sex": {"path": "applicant.sex", "reference": "MALE"}},
                "rules": [{"name": "gap", "difference": 0.1}],
            },
            "ok",
            "no worse than male on selection rate",
            "75.0% against 50.0%: the difference is -0.250, and the limit is at most 0.1",
        ),
    ],
)
def test_the_opening_names_the_outcome_the_group_the_measure_and_the_limit(
    show, women, men, tables, status, who, figures
):
    shown = show(decisions("female", women, 200) + decisions("male", men, 200), **tables)
    sentence = f"{FAVORABLE}, female (sex) fares {who}, at {figures}."
    assert opening(shown.page) == f"{status} {sentence}"
    assert sentence in shown.terminal
    assert opening(shown.live).endswith(sentence.replace(", at ", " in the last 10,000 decisions, at "))


def test_the_opening_is_about_the_slice_in_breach_and_is_not_ok_without_sight(show, tmp_path):
    events = [event | {"version": "old"} for event in FAIR * 10]
    events += decisions("female", 30, 300, 1, version="new") + decisions("male", 180, 300, 1, version="new")
    shown = show(events, {"slice": "version"})
    for page in (shown.page, shown.live):
        assert opening(page).startswith(f"breach {FAVORABLE}, female (sex, slice new) fares worse")
    (tmp_path / "loans.state").unlink()
    shown = show(decisions("female", 5, 10) + decisions("male", 100, 200))
    for page in (shown.page, shown.live):
        assert opening(page).startswith(f"too few {FAVORABLE}, too little was seen to compare")


def test_a_window_too_short_to_show_a_breach_opens_with_the_alerts_own_figures(show):
    shown = show(decisions("female", 100, 1_000) + decisions("male", 600, 1_000), windows=[20])
    assert re.match(
        r"breach .* female .* in the decisions that raised the alert, at 1\d\.\d%", opening(shown.live)
    )


def test_an_evaluation_opens_with_what_is_predicted_and_who_fares_worst(tmp_path):
    out = tmp_path / "page.html"
    result = streamfair.evaluate(
        EXAMPLES / "loans.csv",
        groups="sex",
        label="repaid",
        label_favorable="yes",
        ignore=["application_id", "decided_at", "score", "status"],
        out=out,
    )
    rates = {name: own.after for name, own in result.comparisons["fair-boosting"].groups.items()}
    worst = min(rates, key=rates.get)
    text = opening(out.read_text())
    assert f"Where fair-boosting predicts whether repaid is yes, {worst} (sex) fares worst" in text
    assert f"on selection rate, at {rates[worst]:.1%}" in text
    assert "the limit of 0.9" in text


def test_charts_mark_an_alert_at_its_time_and_a_mortgage_report_has_no_hiring_law(show):
    days = [
        decisions("female", 100 if day < 3 else 20, 200, day) + decisions("male", 100, 200, day)
        for day in range(6)
    ]
    shown = show([event for day in days for event in day])
    change = next(own for own in shown.report.changes if own.transition.alert.kind == "breach")
    for page in (shown.page, shown.live):
        handles = [
            own
            for own in charts(page)[0]["layout"]["annotations"]
            if "Breach firing" in own.get("hovertext", "")
        ]
        assert f"{handles[0]['x'][:16]} UTC" == str(change.transition.at)
    assert "Local Law" not in words(shown.page)
    assert "Local Law 144" in words(report_page(make_report(shown.report.period, "hiring", local_law=True)))


def test_thin_days_are_drawn_by_the_week(show):
    days = [decisions("female", 3, 10, day) + decisions("male", 6, 10, day) for day in range(28)]
    shown = show([event for day in days for event in day])
    for page in (shown.page, shown.live):
        assert "Impact ratio, by week" in words(page)
        assert set(charts(page)[0]["data"][-1]["y"]) <= {0.5, None}


def test_a_group_keeps_its_look_when_the_reference_changes_and_new_groups_come(tmp_path):
    def looks(events, mode):
        view = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events, mode)))
        drawn = [line for chart in charts(LivePage(view).html()) for line in chart["data"] if "name" in line]
        return {(line["name"], line["line"]["color"], line["line"]["dash"]) for line in drawn}

    def days(approved, first):
        return [
            event
            for day in (first, first + 1)
            for name, n in approved.items()
            for event in decisions(name, n, 100, day)
        ]

    before = looks(days({"m": 50, "n": 60, "o": 40}, 0), "w")
    after = looks(days({"m": 90, "n": 5, "o": 5} | dict.fromkeys("abcdefghi", 45), 2), "a")
    names = [name for name, *_ in before | after]
    assert len(names) == len(set(names)) == len({tuple(look) for _, *look in before | after})
    assert {"n", "o"} <= {name for name, *_ in before & after}


@pytest.mark.parametrize("card", ["#ffffff", "#1a2029"])
def test_every_color_stands_out_in_light_and_dark(card):
    def luminance(color):  # as WCAG defines it
        channels = [int(color[i : i + 2], 16) / 255 for i in (1, 3, 5)]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.05 + sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    for color in COLORS:
        darker, lighter = sorted(map(luminance, (color, card)))
        assert lighter / darker >= 3, color


def test_backticks_become_code_and_what_they_hold_stays_text():
    page = render("kind", "title", "", [Section("", [Text("Run `check <b>` & see.")])])
    assert "Run <code>check &lt;b&gt;</code> &amp; see." in page


def test_a_stalled_count_is_said(tmp_path):
    view = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", FAIR)))
    assert "stalled" not in words(LivePage(view, lambda: view.saved_at + 31).html())
    assert "Counting may have stalled" in words(LivePage(view, lambda: view.saved_at + 60).html())
    assert opening(LivePage(replace(view, saved_at=view.saved_at + 3_600)).html()).startswith("too few")


def test_after_a_change_of_windows_it_shows_the_totals_and_says_why(tmp_path):
    source = lines(tmp_path / "loans.jsonl", FAIR)
    run(config_file(tmp_path, source, windows=[1_000]))
    with Service.open(load_config(config_file(tmp_path, source, windows=[2_000])), follow=False) as service:
        page = LivePage(service.snapshot).html(window="1000")
    assert "in the whole stream, at 50.0% against 50.0%" in opening(page)
    assert "A window starts empty when it is added to the config" in words(page)
    assert re.search(r"Selection rates by sex, since the start .* female 200 50.0%", words(page))


def test_an_adjusted_breach_that_the_window_dilutes_still_names_the_group_and_the_limit(tmp_path):
    events = []
    for day, approved in enumerate([130] * 14 + [10] * 5):
        both = decisions("female", approved, 200, day, grade="A") + decisions(
            "male", 100, 200, day, grade="A"
        )
        events += sorted(both, key=lambda event: event["at"])
    source = lines(tmp_path / "loans.jsonl", events)
    groups = {"sex": {"path": "applicant.sex", "reference": "male"}}
    view = run(config_file(tmp_path, source, {"controls": ["grade"]}, groups=groups))
    assert re.search(
        r"female \(sex\) fares worse than male on selection rate in the decisions that raised the alert, "
        r"among those who are alike in grade: the ratio is 0\.[0-7]\d+, and the limit is at least 0.8",
        opening(LivePage(view).html()),
    )
    assert "This window shows no breach. The alert goes by" in words(LivePage(view).html())


@pytest.mark.parametrize(
    ("table", "start"),
    [
        ("stages", "Where a favorable decision means that the stage called is passed, female"),
        ("outcomes", "Where called means that call is yes, female"),
    ],
)
def test_a_gap_in_a_stage_or_a_named_outcome_opens_with_what_is_favorable_there(tmp_path, table, start):
    events = [
        event | {"call": "no" if event["applicant"]["sex"] == "female" and i % 3 else "yes"}
        for i, event in enumerate(FAIR)
    ]
    called = {"called": {"path": "call", "favorable": "yes", "unfavorable": "no"}}
    if table == "stages":
        called["approved"] = {"path": "outcome.status", "favorable": "approved", "unfavorable": "denied"}
    view = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events), {table: called}))
    assert start in opening(LivePage(view).html())


def test_a_funnel_draws_each_group_in_its_color_of_the_other_charts(tmp_path):
    events = [
        event
        for day in (0, 1)
        for event in decisions("male", 50, 100, day, call="yes")
        + decisions("female", 50, 100, day, call="yes")
    ]
    stages = {
        "called": {"path": "call", "favorable": "yes", "unfavorable": "no"},
        "approved": {"path": "outcome.status", "favorable": "approved", "unfavorable": "denied"},
    }
    view = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events), {"stages": stages}))
    page = LivePage(view).html()
    drawn = [line for chart in charts(page) for line in chart["data"] if "name" in line]
    assert "Share who pass each stage" in words(page)
    assert {(line["name"], line["line"]["color"]) for line in drawn} == {
        ("male", COLORS[0]),
        ("female", COLORS[1]),
    }


def test_a_section_of_empty_tables_has_no_heading():
    assert "Errors" not in words(render("kind", "title", "", [Section("Errors", [Table("", "", ["a"], [])])]))
