"""Amounts and stages in a running service: late labels, revisions, restarts, series and pages."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamfair import InputError
from streamfair.config import load_config
from streamfair.report.live import LivePage
from streamfair.report.period import report_page
from streamfair.report.spreadsheet import report_csv
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from streamfair_connectors.prometheus import exposition
from tests.support.streams import START, config_file, lines, run

BARE = {"decision": None, "label": None, "id": "id"}
GROUPS = {"sex": {"path": "sex"}}
STAGES = {name: {"path": name, "favorable": "pass"} for name in ("screen", "interview")}


def people(n):
    rng = np.random.default_rng(0)
    sex = rng.choice(["female", "male"], n)
    frame = pd.DataFrame({"id": np.arange(n), "at": START + 100 * np.arange(n), "sex": sex})
    return frame.assign(price=(rng.normal(100, 10, n) + 8 * (sex == "female")).round(2))


def write(path, *frames, mode="w"):
    return lines(path, [row for frame in frames for row in frame.to_dict("records")], mode)


def series(service, name, **labels):
    samples = (
        own
        for family in text_string_to_metric_families(exposition(service).decode())
        for own in family.samples
    )
    chosen = (
        own for own in samples if own.name == f"streamfair_{name}" and labels.items() <= own.labels.items()
    )
    return {own.labels.get("group"): own.value for own in chosen}


def test_late_labels_corrections_and_revisions_outlive_a_restart(tmp_path):
    first = people(3_000)
    first.loc[0, "price"] = 1e12
    revised = first[:100].assign(price=100.0, at=first["at"].max())
    labels = first[::2].assign(cost=np.resize([-1.0, 0, 95], 1_500))[["id", "at", "cost"]]
    corrected = labels[:300].assign(cost=90.0, at=first["at"].max() + 1)
    fields = BARE | {
        "repeats": "latest",
        "amount": {"path": "price", "high_is_favorable": False, "label": "cost"},
    }
    source = write(tmp_path / "in.jsonl", first)
    late = write(tmp_path / "labels.jsonl", labels) | {"time": "at"}
    path = config_file(tmp_path, source, fields, groups=GROUPS, labels=late, windows=[5_000, "30d"])
    run(path)
    write(tmp_path / "in.jsonl", revised, mode="a")
    write(tmp_path / "labels.jsonl", corrected, mode="a")
    service = run(path)

    final = pd.concat([revised, first[100:]]).merge(pd.concat([corrected, labels[300:]]), "left", "id")
    by_sex = final.assign(error=final.price - final.cost).groupby("sex")
    expected = {
        "mean_amount": by_sex.price.mean(),
        "amount_deviation": by_sex.price.std(),
        "n_amount_labels": by_sex.error.count(),
        "amount_bias": by_sex.error.mean(),
    }
    report = make_report(read_history(service.config), "loans")
    for name, values in expected.items():
        assert report.assessment.by_group[name].to_dict() == pytest.approx(values.to_dict(), rel=1e-5)
        for window in ("5000", "30d", "all"):
            assert series(service, name, window=window) == pytest.approx(values.to_dict(), rel=1e-5)
    assert series(service, "parity_breach", rule="amount_gap") == {"female": 1, "male": 0}
    assert not series(service, "selection_rate") and not series(
        service, "window_decisions", decision="favorable"
    )
    for page in (LivePage(service).html(), report_page(report)):
        assert "Errors of the amounts" in page and "fares worse than male on the mean amount" in page
        assert "Selection rate" not in page


def test_a_small_groups_amounts_are_not_shown(tmp_path):
    frame = people(200)
    frame.loc[(frame.sex == "female") & (frame.id > 20), "price"] = None
    source = write(tmp_path / "in.jsonl", frame.astype(object).where(frame.notna(), None))
    service = run(config_file(tmp_path, source, BARE | {"amount": "price"}, groups=GROUPS))
    for name in ("mean_amount", "median_amount", "amount_p90", "n_amounts"):
        assert list(series(service, name)) == ["male"]
    assert series(service, "obstacle", reason="missing_amounts")


def test_stages_that_come_as_revisions_are_counted_once_and_alert(tmp_path):
    rng = np.random.default_rng(1)
    screened = people(3_000).assign(screen=rng.choice(["pass", "fail"], 3_000, p=[0.7, 0.3]))
    passed = screened[screened.screen == "pass"]
    chance = np.where(passed.sex == "female", 0.25, 0.5)
    interviewed = passed.assign(interview=np.where(rng.random(len(passed)) < chance, "pass", "fail"))
    source = write(
        tmp_path / "in.jsonl", screened, interviewed[:500], interviewed[500:].drop(columns="screen")
    )
    service = run(
        config_file(tmp_path, source, BARE | {"repeats": "latest", "stages": STAGES}, groups=GROUPS)
    )

    rates = (interviewed.interview == "pass").groupby(interviewed.sex).mean().to_dict()
    for window in ("10000", "all"):
        shown = series(service, "selection_rate", model="production/interview", window=window)
        assert shown == pytest.approx(rates)
    passed_screen = series(service, "window_decisions", model="production/screen", decision="favorable")
    assert sum(passed_screen.values()) == len(passed)
    assert series(service, "parity_breach", model="production/interview", rule="four_fifths")["female"] == 1
    assert series(service, "parity_breach", model="production/screen", rule="four_fifths")["female"] == 0
    report = make_report(read_history(service.config), "hiring")
    for page in (LivePage(service).html(), report_page(report)):
        assert "female (sex) drops out most at interview" in page and "By sex at screen" in page
    rows = [
        row for row in csv.DictReader(io.StringIO(report_csv(report))) if row["measure"] == "drops_out_at"
    ]
    assert [row["value"] for row in rows] == ["interview", ""]


def test_blanks_that_could_be_failures_are_no_live_ok(tmp_path):
    frame = people(2_000).assign(screen=np.resize(["pass"] * 4 + ["fail"], 2_000))
    frame["interview"] = np.where(frame.screen == "pass", np.resize(["pass", "fail"], 2_000), "")
    frame.loc[(frame.sex == "female") & (frame.id % 3 == 0), "interview"] = ""
    source = write(tmp_path / "in.jsonl", frame)
    rules = [{"name": "half", "ratio": 0.5}]
    service = run(config_file(tmp_path, source, BARE | {"stages": STAGES}, groups=GROUPS, rules=rules))
    assert series(service, "parity_status", model="production/screen") == {"female": 1, "male": 1}
    assert series(service, "parity_status", model="production/interview") == {"female": 0, "male": 0}
    assert series(service, "obstacle", model="production/interview", reason="missing_outcomes")
    assert "they could be its failures" in LivePage(service).html()


@pytest.mark.parametrize("window", [1_000, "24h"])
@pytest.mark.parametrize(("who", "share"), [(["female"], 0.4), (["female", "male"], 0.7)])
def test_blanks_are_judged_by_the_window(tmp_path, window, who, share):
    rng = np.random.default_rng(0)
    frame = people(9_500).assign(screen=rng.choice(["pass", "fail"], 9_500, p=[0.8, 0.2]))
    frame["interview"] = np.where(frame.screen == "pass", rng.choice(["pass", "fail"], 9_500), "")
    is_blank = frame.id.between(6_500, 8_000) & frame.sex.isin(who) & (rng.random(9_500) < share)
    frame.loc[is_blank, "interview"] = ""
    settings = {"groups": GROUPS, "rules": [{"name": "half", "ratio": 0.5}], "windows": [window]}
    for end, status in ((6_500, 1), (8_000, 0), (9_500, 1)):
        source = write(tmp_path / "in.jsonl", frame[:end])
        service = run(config_file(tmp_path, source, BARE | {"stages": STAGES}, **settings))
        assert set(series(service, "parity_status", model="production/interview").values()) == {status}
        assert set(series(service, "parity_status", model="production/screen").values()) == {1}


def test_mixed_units_are_a_live_obstacle_while_the_window_holds_both(tmp_path):
    frame = people(3_000).assign(price=np.repeat(np.resize([4.0, 5.0], 1_500), 2), sex=["f", "m"] * 1_500)
    percents = frame[:1_000].assign(price=lambda own: own.price.astype(str) + "%")
    fractions = frame[1_000:].assign(price=lambda own: own.price / 100)
    source = write(tmp_path / "in.jsonl", percents)
    path = config_file(tmp_path, source, BARE | {"amount": "price"}, groups=GROUPS, windows=[1_000])
    assert run(path).assessment().status == "ok"
    write(tmp_path / "in.jsonl", fractions[:900], mode="a")
    assert series(run(path), "obstacle", reason="mixed_units")
    assert set(series(run(path), "parity_status").values()) == {0}
    write(tmp_path / "in.jsonl", fractions[900:], mode="a")
    service = run(path)
    assert set(series(service, "parity_status").values()) == {1}
    assert service.assessment().status == read_history(service.config).assessment().status == "too_few"


def test_unreadable_amounts_are_a_live_obstacle_while_they_come(tmp_path):
    frame = people(2_000)
    unreadable = frame[:1_000].assign(price=frame.price.where(frame.id % 10 > 0, "1.2k"))
    source = write(tmp_path / "in.jsonl", unreadable)
    path = config_file(tmp_path, source, BARE | {"amount": "price"}, groups=GROUPS)
    run(path)
    assert series(run(path), "obstacle", reason="missing_amounts")
    write(tmp_path / "in.jsonl", frame[1_000:], mode="a")
    assert not series(run(path), "obstacle")


def test_a_stage_that_stops_coming_is_a_blind_spot(tmp_path):
    frame = people(4_000).assign(
        screen="pass", interview=[*np.resize(["pass", "fail"], 2_000), *[""] * 2_000]
    )
    service = run(
        config_file(tmp_path, write(tmp_path / "in.jsonl", frame), BARE | {"stages": STAGES}, groups=GROUPS)
    )
    assert series(service, "blind_spot", reason="missing_outcome", subject="interview")
    assert series(service, "obstacle", model="production/interview", reason="missing_outcomes")


@pytest.mark.parametrize(
    ("fields", "rule", "words"),
    [
        ({}, {"measure": "mean_amount", "difference": 5}, "Set fields.amount"),
        (BARE | {"amount": "price"}, {"ratio": 0.9}, "there are none"),
        ({"amount": "price"}, {"measure": "standardized_amount", "ratio": 0.9}, "as a difference"),
        ({"amount": {"path": "price", "label": "cost"}}, {"ratio": 0.9}, "not both"),
    ],
)
def test_a_rule_or_label_that_cannot_work_is_refused(tmp_path, fields, rule, words):
    source = lines(tmp_path / "in.jsonl", [])
    with pytest.raises(InputError, match=words):
        load_config(config_file(tmp_path, source, fields, rules=[{"name": "own", **rule}]))
