"""A changed config starts a dated period, and the counts go on."""

import csv
import json
import random
import re
from collections import Counter
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.engine.overlap import CountedTimes, Overlap
from streamfair.engine.periods import Periods
from streamfair.errors import InputError
from streamfair.events import Events
from streamfair.report import LivePage
from streamfair.report.opening import live_opening, report_opening
from streamfair.report.period import report_page
from streamfair.report.spreadsheet import report_csv
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from streamfair.state.store import open_store
from streamfair_connectors.ingest.messages import read_messages
from streamfair_connectors.prometheus import exposition
from tests.report.pages import words
from tests.support.streams import START, cells, config_file, lines, loans, naive, run

DAY = 86_400
SEX = {"path": "applicant.sex"}
CELLS = ("n", "selected", "true_positives", "false_positives", "true_negatives", "false_negatives")


def report_of(path, start=None, end=None):
    return make_report(read_history(load_config(path), start, end), "Loans")


def a_year(rng):
    """Decisions with repeats, and labels that come up to 50 days later, some of them twice."""
    decisions, labels = [], []
    for i in range(3_650):
        at = START + i * DAY // 10
        event = {
            "id": f"loan-{i}",
            "at": at,
            "sex": rng.choice(["female", "F", "male", "male"]),
            "age": rng.randrange(18, 80),
            "region": rng.choice(["north", "south"]),
            "status": rng.choice(["approved", "conditional", "denied", "denied"]),
        }
        decisions.append(event)
        for later in sorted(rng.randrange(1, 50 * DAY) for _ in range(rng.choice([0, 1, 1, 2]))):
            labels.append({"id": event["id"], "at": at + later, "repaid": rng.random() < 0.6})
    return decisions, sorted(labels, key=lambda label: label["at"])


def as_counted(event, era):
    """The decision as the config of its time read it: its outcome, groups, slice and day."""
    if event["status"] == "conditional" and era < 1:
        return None
    edge = 40 if era < 4 else 30
    zone = ZoneInfo("UTC" if era < 5 else "Asia/Tokyo")
    return {
        "approved": event["status"] != "denied",
        "sex": "female" if event["sex"] == "F" and era >= 2 else event["sex"],
        "age": f"under {edge}" if event["age"] < edge else f"{edge} and over",
        "slice": event["region"] if era >= 3 else "(unknown)",
        "day": datetime.fromtimestamp(event["at"], zone).date(),
    }


def oracle(counted, final_labels, attribute):
    counts = Counter()
    for key, own in counted.items():
        counts.update({(own[attribute], "n"): 1, (own[attribute], "selected"): own["approved"]})
        if key in final_labels:
            truth = str(final_labels[key] == own["approved"]).lower()
            counts[own[attribute], f"{truth}_{'positives' if own['approved'] else 'negatives'}"] += 1
    return +counts


def reported(result, attribute):
    groups = result["attributes"][attribute]["groups"]
    return +Counter({(group, name): figures[name] for group, figures in groups.items() for name in CELLS})


def test_a_year_across_five_changes_equals_the_oracle(tmp_path):
    rng = random.Random(0)
    decisions, labels = a_year(rng)
    source = lines(tmp_path / "loans.jsonl", [])
    late = lines(tmp_path / "labels.jsonl", []) | {"time": "at"}
    edges = [START + era * 61 * DAY for era in range(6)] + [np.inf]
    counted = {}
    for era in range(6):
        favorable = ["approved", "conditional"] if era >= 1 else ["approved"]
        fields = {
            "id": "id",
            "decision": {"path": "status", "favorable": favorable, "unfavorable": ["denied"]},
            "slice": "region" if era >= 3 else None,
        }
        groups = {
            "sex": {"path": "sex", "aliases": {"female": ["F"]} if era >= 2 else None},
            "age": {"path": "age", "bins": [40 if era < 4 else 30]},
        }
        zone = "UTC" if era < 5 else "Asia/Tokyo"
        path = config_file(tmp_path, source, fields, labels=late, groups=groups, timezone=zone)
        due = [event for event in decisions if edges[era] <= event["at"] < edges[era + 1]]
        repeats = [event for event in decisions if event["id"] in counted][-20:]
        lines(tmp_path / "loans.jsonl", [*due[:5], *repeats, *due[5:]], "a")
        lines(
            tmp_path / "labels.jsonl",
            [own for own in labels if edges[era] <= own["at"] < edges[era + 1]],
            "a",
        )
        counted |= {event["id"]: own for event in due if (own := as_counted(event, era))}
        last = run(path)

    final = {label["id"]: label["repaid"] for label in labels}
    report = report_of(path)
    for result in (report.to_dict(), last.to_dict()):
        for attribute in ("sex", "age"):
            assert reported(result, attribute) == oracle(counted, final, attribute)
        for name in ("north", "south", "(unknown)"):
            own = {key: event for key, event in counted.items() if event["slice"] == name}
            assert reported(result["slices"][name], "sex") == oracle(own, final, "sex")
    for start, end in ((date(2024, 1, 1), date(2024, 6, 30)), (date(2024, 9, 10), date(2024, 9, 14))):
        own = {key: event for key, event in counted.items() if start <= event["day"] <= end}
        assert reported(report_of(path, start, end).to_dict(), "sex") == oracle(own, final, "sex")

    periods = report.to_dict()["periods"]
    assert [period["start"] for period in periods] == edges[1:6]
    assert [period["evidence_restarted"] for period in periods] == [
        ["sex", "age"], ["sex"], ["the slices"], ["age"], []
    ]  # fmt: skip
    change = "groups.age.bins was [40.0] and is now [30.0]"
    day = str(datetime.fromtimestamp(edges[4], UTC).date())
    assert (periods[3]["from"], periods[3]["changes"]) == (day, [change])
    for page in (report_page(report), LivePage(last).html()):
        assert f"{day} {change}" in words(page)
    assert "Config changed" in report_page(report)
    assert any(change in row["value"] for row in csv.DictReader(report_csv(report).splitlines()))
    assert "counted before a change" in report_page(report_of(path, None, date(2024, 2, 1)))
    assert b"streamfair_period_start_timestamp_seconds{" in exposition(last)


def unfair(n, first=0):
    """Women and cooks are approved less often, and their approvals are more often right."""
    rng = random.Random(first)
    for i in range(first, first + n):
        sex = rng.choice(["female", "male"])
        job = rng.choice(["cook", "clerk"])
        score = rng.random() * (0.7 if sex == "female" else 1) * (0.7 if job == "cook" else 1)
        event = {"id": i, "at": START + i, "applicant": {"sex": sex}, "job": job, "score": round(score, 3)}
        yield event | {"repaid": rng.random() < 0.5, "version": "1"}


SCORED = {"decision": None, "id": "id", "score": {"path": "score", "favorable_above": 0.4}}
RULES = [{"name": "rate", "ratio": 0.8}, {"name": "errors", "measure": "true_positive_rate", "ratio": 0.8}]
ALL_FOUR = {(attribute, rule) for attribute in ("sex", "job") for rule in ("rate", "errors")}


@pytest.mark.parametrize(
    ("fields", "tables", "left"),
    [
        ({"score": {"path": "score", "favorable_above": 0.01}}, {}, set()),
        ({"where": {"version": ["1"]}}, {}, set()),
        ({"label": {"path": "repaid", "favorable": [False]}}, {}, {("sex", "rate"), ("job", "rate")}),
        (
            {},
            {"groups": {"sex": SEX | {"aliases": {"female": ["F"]}}, "job": {"path": "job"}}},
            {("job", "rate"), ("job", "errors")},
        ),
        ({"slice": "version"}, {"timezone": "Asia/Tokyo"}, ALL_FOUR),
    ],
)
def test_evidence_restarts_only_where_its_meaning_changed(tmp_path, fields, tables, left):
    source = lines(tmp_path / "loans.jsonl", unfair(6_000))
    settings = {"groups": {"sex": SEX, "job": {"path": "job"}}, "rules": RULES}

    def in_breach(view):
        return {(own.attribute, own.rule) for own in view.snapshots["production", ""].breaches}

    before = run(config_file(tmp_path, source, SCORED, **settings))
    assert in_breach(before) == ALL_FOUR
    path = config_file(tmp_path, source, SCORED | fields, **settings | tables)
    after = run(path)
    assert in_breach(after) == left
    assert cells(after.to_dict()) == cells(before.to_dict())
    ended = [own.transition.alert for own in report_of(path).changes if own.transition.state == "lapsed"]
    assert {(alert.attribute, alert.rule) for alert in ended if alert.kind == "breach"} == ALL_FOUR - left
    assert len(run(path).periods) == 1


def test_labels_of_earlier_decisions_are_counted_and_raise_no_alert_on_the_new_cut_off(tmp_path):
    events = list(unfair(6_000))
    source = lines(tmp_path / "loans.jsonl", events)
    tables = {"labels": lines(tmp_path / "labels.jsonl", []) | {"time": "at"}, "rules": RULES}
    run(config_file(tmp_path, source, SCORED, **tables))
    lines(tmp_path / "labels.jsonl", [event | {"at": event["at"] + 6_000} for event in events])
    lower = SCORED | {"score": {"path": "score", "favorable_above": 0.01}}
    result = run(config_file(tmp_path, source, lower, **tables)).to_dict()
    decided = [
        own | {"outcome": {"status": "approved" if own["score"] > 0.4 else "denied"}} for own in events
    ]
    assert (cells(result), result["breaches"]) == (naive(decided), [])


def test_no_status_rests_on_the_cut_off_before(tmp_path):
    """Above 0.1 the sexes are alike, and above 0.6 they are not."""
    events = list(unfair(3_400))
    source = lines(tmp_path / "loans.jsonl", events[:3_000])
    tables = {"labels": lines(tmp_path / "labels.jsonl", []) | {"time": "at"}, "rules": RULES[:1]}

    def with_cut_off(value, **groups):
        fields = SCORED | {"score": {"path": "score", "favorable_above": value}}
        return run(config_file(tmp_path, source, fields, groups={"sex": SEX, **groups}, **tables))

    assert live_opening(with_cut_off(0.1, again=SEX)).status == "ok"
    opening = live_opening(with_cut_off(0.6))
    assert opening.status == "too_few"
    assert "before the config changed on 2023-11-14" in opening.text
    lines(tmp_path / "loans.jsonl", events[3_000:], "a")
    lines(tmp_path / "labels.jsonl", [own | {"at": own["at"] + 3_400} for own in events])
    view = with_cut_off(0.6, again=SEX)
    assert live_opening(view).status in ("watch", "breach")
    decided = [
        own | {"outcome": {"status": "approved" if own["score"] > 0.6 else "denied"}} for own in events
    ]
    for window in ("10000", "24h"):
        attributes = view.snapshots["production", ""].attributes(window)
        assert cells({"attributes": attributes}) == naive(decided[3_000:])
        assert sum(group["n"] for group in attributes["again"]["groups"].values()) == 400
    assert sum(n for (_, name), n in cells(view.to_dict()).items() if "_" in name) == 3_400
    assert [period["from"] for period in view.to_dict()["periods"]] == ["2023-11-14"] * 2
    assert "since the config changed on 2023-11-14, at 5.0% against" in report_opening(view.assessment()).text


@pytest.mark.parametrize("step", [0.5, 400])
@pytest.mark.parametrize("windows", [[10_000], ["all"]])
def test_fair_decisions_before_a_change_do_not_hide_those_after_it(tmp_path, step, windows):
    """All scores are above 0.1 or at 0, and those of women are less often above 0.6."""
    scores = {"female": [0, 0.3, 0.3, 0.7], "male": [0, 0.7, 0.7, 0.7]}
    events = [
        {"at": START + i * step, "applicant": {"sex": sex}, "score": scores[sex][i // 2 % 4]}
        for i, sex in enumerate(["female", "male"] * 3_400)
    ]

    def with_cut_off(value, n):
        fields = {"decision": None, "score": {"path": "score", "favorable_above": value}}
        source = lines(tmp_path / "loans.jsonl", events[:n])
        return run(config_file(tmp_path, source, fields, windows=windows))

    assert with_cut_off(0.1, 6_000).assessment().status == "ok"
    view = with_cut_off(0.6, 6_800)
    report = report_of(tmp_path / "loans.toml")
    assert report.assessment.attributes["sex"].status == "ok"
    # The history knows only days, so it cannot tell the configs apart on the day of the change.
    assert report.to_dict()["status"] == ("too_few" if step < 1 else "breach")
    assert view.to_dict()["status"] == ("too_few" if windows == ["all"] else "breach")
    assert live_opening(view).status != "ok"
    assert not re.search(rb"streamfair_parity_status\{.*female.*\} 1(\.0)?\n", exposition(view))
    assert "Since the config changed on" in words(report_page(report))
    if step > 1:
        assert "selection rate since the config changed on" in report_opening(report.assessment).text
        (since,) = report.to_dict()["since_change"]
        assert since["attributes"]["sex"]["demographic_parity_ratio"] == pytest.approx(1 / 3, abs=0.01)


def test_a_change_that_leaves_the_decisions_fair_leaves_the_verdict_ok(tmp_path):
    events = list(loans(3_000, step=400))
    run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events[:1_000])))
    source = lines(tmp_path / "loans.jsonl", events)
    path = config_file(tmp_path, source, groups={"sex": SEX | {"aliases": {"female": ["F"]}}})
    assert run(path).to_dict()["status"] == report_of(path).to_dict()["status"] == "ok"


def test_slices_come_change_and_go_while_labels_are_pending(tmp_path):
    events = list(loans(2_000))
    source = lines(tmp_path / "loans.jsonl", [])
    late = lines(tmp_path / "labels.jsonl", []) | {"time": "at"}
    for step, paths in enumerate(([], ["version"], ["job"], [], ["version"])):
        start, end = 400 * step, 400 * (step + 1)
        lines(tmp_path / "loans.jsonl", events[start:end], "a")
        labels = [event | {"at": event["at"] + 8_000} for event in events[: max(start - 400, 0)]]
        lines(tmp_path / "labels.jsonl", labels[-400:], "a")
        path = config_file(tmp_path, source, {"id": "id", "slice": paths, "score": "score"}, labels=late)
        view = run(path)
        assert cells(view.to_dict()) == cells(report_of(path).to_dict()) == naive(events[:end], labels)
        assert ("slices" in view.to_dict()) == bool(paths)
        assert "silent_slice" not in str(view.to_dict()["blind_spots"])
    assert {name for (_, name), own in view.snapshots.items() if not own.retired} == {"", "1.1", "1.10"}
    in_slice = [event for event in events[400:800] + events[1600:] if event["version"] == "1.1"]
    for result in (view.to_dict(), report_of(path).to_dict()):
        assert cells(result["slices"]["1.1"]) == naive(in_slice, labels)


def test_controls_and_an_amount_may_come_and_change(tmp_path):
    events = list(loans(2_400))
    source = lines(tmp_path / "loans.jsonl", [])
    steps = [
        {},
        {"controls": ["job"], "context": ["version"]},
        {"controls": ["version"], "amount": "score"},
        {"controls": ["version"], "amount": {"path": "score", "high_is_favorable": False}},
        {
            "amount": "score",
            "label": {"path": "repaid", "favorable": [True]},
            "id": "id",
            "repeats": "latest",
        },
        {"id": "id"},
    ]
    for step, fields in enumerate(steps):
        lines(tmp_path / "loans.jsonl", events[400 * step : 400 * (step + 1)], "a")
        view = run(path := config_file(tmp_path, source, fields))
        assert cells(view.to_dict()) == cells(report_of(path).to_dict()) == naive(events[: 400 * (step + 1)])
        assert [period.restarted for period in view.periods] == ([("sex",)] * 4 + [()])[:step]
        assert "Changes to the config" in report_page(report_of(path)) or not step


def test_people_are_read_again_under_a_new_alias(tmp_path):
    events = list(loans(200))
    people = [{"who": f"person-{i}", "sex": "F"} for i in range(100)]
    tables = {"people": lines(tmp_path / "people.jsonl", people) | {"id": "who"}}
    source = lines(tmp_path / "loans.jsonl", [])
    for part, aliases in ((events[::2], {}), (events[1::2], {"female": ["F"]})):
        lines(tmp_path / "loans.jsonl", part, "a")
        groups = {"sex": {"path": "sex", "source": "people", "aliases": aliases}}
        view = run(config_file(tmp_path, source, {"person": "applicant.person"}, groups=groups, **tables))
    assert (cells(view.to_dict())["F", "n"], cells(view.to_dict())["female", "n"]) == (100, 100)


def test_a_changed_learner_starts_afresh_and_the_old_one_returns(tmp_path):
    events = list(loans(600))
    source = lines(tmp_path / "loans.jsonl", events[:300])

    def learned(**settings):
        learner = {"group": "sex", "features": ["applicant.income"]} | settings
        with Service.open(
            load_config(config_file(tmp_path, source, learner=learner)), follow=False
        ) as service:
            view = service.run()
            score = service._pipeline.shadow.learner.score_one({"applicant.income": 1.0})
        return view, score

    _, trained = learned()
    view, fresh = learned(min_ratio=0.8)
    assert view.periods[-1].changes == ("learner.min_ratio was 0.9 and is now 0.8",)
    assert fresh != trained == learned()[1]
    lines(tmp_path / "loans.jsonl", events[300:], "a")
    view, _ = learned(features=["job"])
    assert view.snapshots["fair-boosting", ""].counted == 600


def test_a_learner_that_is_judged_is_judged_since_it_was_replaced(tmp_path):
    def learned(n, **settings):
        learner = {"group": "sex", "features": ["applicant.income"]} | settings
        source = lines(tmp_path / "loans.jsonl", loans(n))
        return run(config_file(tmp_path, source, {"decision": None}, learner=learner)).to_dict()

    learned(300)
    (since,) = learned(400, min_ratio=0.8)["since_change"]
    assert sum(own["n"] for own in since["attributes"]["sex"]["groups"].values()) == 100


def post(path, events):
    """Run a config with an HTTP source, which stands for any stream, until it has counted these events."""
    with Service.open(load_config(path)) as service:
        body = "\n".join(map(json.dumps, events)).encode()
        service.sources["source"].receive(read_messages(body, {"content-type": "application/x-ndjson"}))
        while service.step():
            pass
        service.checkpoint()
        return service.snapshot


@pytest.mark.parametrize(("step", "begins"), [(10, 0), (10, 600), (10, 601), (0.25, 450), (0.25, 601)])
@pytest.mark.parametrize(("earlier", "later"), [({}, {}), ({"id": "id"}, {"id": "id"}), ({}, {"id": "id"})])
def test_a_stream_takes_over_from_a_history_file(tmp_path, begins, earlier, later, step):
    events = [event | {"at": int(event["at"])} for event in loans(900, step=step)]
    history = events[:601]
    if begins < 601:
        history.append(events[-1] | {"id": "stray", "at": START + 99_999})
    random.Random(0).shuffle(history)
    file = lines(tmp_path / "history.jsonl", history)
    run(config_file(tmp_path, file, earlier))
    path = config_file(tmp_path, {"type": "http"}, later)
    post(path, events[begins:602])
    view = post(path, events[602:])
    assert cells(view.to_dict()) == cells(report_of(path).to_dict()) == naive([*history, *events])
    assert view.events["duplicate"] == 601 - begins
    assert cells(run(config_file(tmp_path, file, later)).to_dict()) == cells(view.to_dict())


@pytest.mark.parametrize(("step", "begins"), [(10, 0), (10, 450), (10, 601), (0.25, 450)])
def test_a_file_takes_over_from_a_history_file(tmp_path, begins, step):
    events = [event | {"at": int(event["at"])} for event in loans(900, step=step)]
    run(config_file(tmp_path, lines(tmp_path / "history.jsonl", random.Random(0).sample(events[:601], 601))))
    path = config_file(tmp_path, lines(tmp_path / "log.jsonl", events[begins:602]) | {"on_gap": "skip"})
    with Service.open(load_config(path)) as service:  # It is killed before it has saved.
        service.step()
    run(path)
    lines(tmp_path / "log.jsonl", events[602:], "a")
    view = run(path)
    assert cells(view.to_dict()) == cells(report_of(path).to_dict()) == naive(events)
    assert view.events["duplicate"] == 601 - begins


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (1, 2, 0)])
def test_files_of_several_months_count_once_in_any_order(tmp_path, order):
    events = list(loans(900))
    parts = [events[300 * month : 300 * month + 320] for month in order]
    for number, part in enumerate([*parts, events]):
        view = run(
            config_file(tmp_path, lines(tmp_path / f"{'abcd'[number]}.jsonl", part) | {"on_gap": "skip"})
        )
        assert number < 2 or cells(view.to_dict()) == naive(events)


def test_a_new_export_takes_over_while_the_old_one_still_has_unread_rows(tmp_path):
    events = list(loans(900))
    path = config_file(tmp_path, lines(tmp_path / "log.jsonl", events[:300]) | {"on_gap": "skip"})
    run(path)
    lines(tmp_path / "log.jsonl", events[300:600], "a")
    (tmp_path / "log.jsonl").rename(tmp_path / "log.jsonl.1")
    lines(tmp_path / "log.jsonl", events[100:])
    assert cells(run(path).to_dict()) == naive(events)


@pytest.mark.parametrize(("pattern", "step"), [("%Y-%m-%d", 2_000), ("%Y-%m-%dT%H:%M", 25)])
def test_a_history_file_may_have_coarser_times_than_the_stream(tmp_path, pattern, step):
    events = list(loans(900, step=step))
    zone = ZoneInfo("America/New_York")
    history = [
        own | {"at": datetime.fromtimestamp(own["at"], zone).strftime(pattern)} for own in events[:600]
    ]
    run(config_file(tmp_path, lines(tmp_path / "history.jsonl", history), timezone=zone.key))
    path = config_file(tmp_path, {"type": "http"}, timezone=zone.key)
    post(path, events[300:598])
    assert cells(post(path, events[598:]).to_dict()) == naive(events)


@pytest.mark.parametrize("windows", [[100], ["24h", "365d"]])
def test_a_state_of_format_1_ends_at_its_last_decision(tmp_path, windows):
    """Its clock stood at the start of a window's step, or was never set."""
    events = list(loans(900))
    path = config_file(tmp_path, lines(tmp_path / "history.jsonl", events[:600]), windows=windows)
    run(path)
    before = load_config(path)
    with open_store(before.state_path, owner=True) as store:
        saved = store.load()
    del saved["changes"]
    steps = np.array([START + 4_960.0] if "24h" in windows else [])
    saved["monitors"]["clock"] = {"settled": -np.inf, "recent": steps, "unsettled": 0}
    config = load_config(config_file(tmp_path, {"type": "http"}, windows=windows))
    later = Events.of({"time": np.array([float(own["at"]) for own in events])})
    saved["sources"] = {}
    upgraded = saved | {"changes": Periods(before, dict(saved)).state()}
    for state in (saved, upgraded):
        is_counted = Periods(config, dict(state)).counted_before(later, np.inf)
        assert is_counted.tolist() == [True] * 600 + [False] * 300
    if "24h" in windows:
        saved["accounts"]["last_event_time"] = START
        with pytest.raises(InputError, match="not in order"):
            Periods(config, saved)


def test_topics_take_over_by_id_and_by_time_where_the_ids_are_gone(tmp_path, kafka):
    events = list(loans(1_500, step=DAY // 10))
    missed = events[900:910]  # Their ids tell that the file lacks them.
    history = lines(tmp_path / "history.jsonl", [own for own in events[100:1_000] if own not in missed])
    fields = {"id": "id", "id_retention": "30d"}
    run(config_file(tmp_path, history, fields))
    for held in (events[:1_200], events[1_100:]):
        topic = kafka.topic(3)
        kafka.produce(topic, held, [own["id"] for own in held], timestamps=[own["at"] * 1000 for own in held])
        source = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic}
        view = run(config_file(tmp_path, source, fields))
    assert cells(view.to_dict()) == naive(events)
    assert view.events["duplicate"] == 890 + 100


def test_the_overlap_does_not_depend_on_where_batches_were_cut():
    rng = np.random.default_rng(0)
    for _ in range(50):
        times = np.sort(rng.integers(0, rng.choice([5, 300, 5_000]), 3_000)).astype(float)
        begins, ends = np.sort(rng.integers(0, 3_000, 2))
        ends += 1
        if times[begins] == times[ends - 1]:
            continue
        counted = CountedTimes.empty()
        for part in np.array_split(rng.permutation(times[:ends]), rng.integers(1, 9)):
            counted.add(part)
        counted.begin_span()
        state = Overlap(counted).state()
        found = []
        for part in np.array_split(times[begins:], rng.integers(1, 9)):
            overlap = Overlap.from_state(state)
            found += overlap(part).tolist()
            state = overlap.state()
        assert found == [True] * (ends - begins) + [False] * (3_000 - ends)


def test_a_source_with_unread_records_is_not_left_in_silence(tmp_path):
    source = lines(tmp_path / "loans.jsonl", loans(100))
    run(path := config_file(tmp_path, source))
    lines(tmp_path / "loans.jsonl", list(loans(200))[100:], "a")
    with Service.open(load_config(path)):
        pass
    with pytest.raises(InputError, match="--until-end first"):
        run(config_file(tmp_path, {"type": "http"}))
    run(path := config_file(tmp_path, {"type": "http", "on_gap": "skip"}))
    assert "still unread" in report_of(path).lost[0]


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ({"fields": {"id": "id"}}, {"fields": {"id": "job"}}, 'fields.id was "id" and is now "job"'),
        ({"fields": {"person": "id"}}, {}, "could not be matched or forgotten"),
        ({"fields": {"time": None}}, {"source": {"type": "http"}, "fields": {"id": "id"}}, "counted twice"),
        ({}, {"fields": {"weight": "score"}}, "weighted and unweighted"),
        ({}, {"fields": {"decision": None, "label": None, "amount": "score"}}, "with a decision and without"),
        ({}, {"fields": {"label": None, "amount": {"path": "score", "label": "at"}}}, "yes or no"),
        ({}, {"groups": {"sex": {"probabilities": {"female": "score", "male": "p"}}}}, "a new name"),
    ],
)
def test_what_would_be_counted_twice_or_not_add_up_is_refused(tmp_path, before, after, reason):
    source = {"source": lines(tmp_path / "loans.jsonl", loans(100))}
    run(config_file(tmp_path, **source | before))
    state = (tmp_path / "loans.state").read_bytes()
    with pytest.raises(InputError, match=reason):
        run(config_file(tmp_path, **source | after))
    assert (tmp_path / "loans.state").read_bytes() == state


def stepped(n, **more):
    """Above 0.1 the sexes are alike, and above 0.6 women are approved a third as often as men."""
    scores = {"female": [0, 0.3, 0.3, 0.7], "male": [0, 0.7, 0.7, 0.7]}
    for i, sex in enumerate(["female", "male"] * (n // 2)):
        event = {"at": START + i * 400, "applicant": {"sex": sex}, "job": "ab"[i // 8 % 2]}
        yield event | {"score": scores[sex][i // 2 % 4]} | more


@pytest.mark.parametrize("away", ["sex", "sex & job"])
def test_an_attribute_that_missed_a_change_is_judged_since_its_return(tmp_path, away):
    events = list(stepped(8_800))
    job = {"job": {"path": "job"}}
    whole = {"groups": job | {"sex": SEX}, "intersections": [["sex", "job"]]}
    less = {"groups": job} if away == "sex" else {"groups": whole["groups"]}
    for n, cut_off, tables in ((8_000, 0.1, whole), (8_096, 0.6, less), (8_800, 0.6, whole)):
        fields = {"decision": None, "score": {"path": "score", "favorable_above": cut_off}}
        path = config_file(tmp_path, lines(tmp_path / "loans.jsonl", events[:n]), fields, **tables)
        view = run(path)
    assert away in view.periods[-1].restarted
    for result in (view.to_dict(), report_of(path).to_dict()):
        since = result["since_change"][-1]["attributes"][away]
        assert (result["status"], since["status"]) == ("breach", "breach")
        assert since["demographic_parity_ratio"] == pytest.approx(1 / 3, abs=0.03)
    assert len(run(path).periods) == 2


def test_an_outcome_that_missed_a_change_starts_afresh_on_its_return(tmp_path):
    events = list(stepped(1_200, outcome={"status": "approved"}))
    high = {"outcomes": {"high": {"path": "score", "favorable": [0.7], "unfavorable": [0, 0.3]}}}
    where = {"where": {"job": ["a"]}}
    for n, fields in ((400, high), (800, where), (1_200, high | where)):
        view = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events[:n]), fields))
    assert view.periods[-1].restarted == ("high",)
    (since,) = view.to_dict()["since_change"]
    assert since["attributes"]["sex"]["groups"]["female"]["selection_rate"] == 1
    female = since["outcomes"]["high"]["attributes"]["sex"]["groups"]["female"]
    assert (female["n"], female["selection_rate"]) == (100, 0.25)


def test_an_old_slice_does_not_hide_the_gap_in_a_new_one_of_its_name(tmp_path):
    rng = random.Random(0)
    events = []
    for event in loans(9_000, step=400):
        tier = rng.choice(["1.1", "1.10"])
        rate = 0.85 if (event["applicant"]["sex"] == "female") == (tier == "1.1") else 0.35
        events.append(
            event | {"tier": tier, "outcome": {"status": "approved" if rng.random() < rate else "denied"}}
        )
    for n, by, status in ((8_000, "version", "ok"), (9_000, "tier", "breach")):
        path = config_file(tmp_path, lines(tmp_path / "loans.jsonl", events[:n]), {"slice": by})
        assert run(path).to_dict()["status"] == report_of(path).to_dict()["status"] == status


def test_a_revised_score_from_before_an_attribute_leaves_its_median(tmp_path):
    events = [event | {"score": 0.2} for event in loans(100)]
    events[50]["at"] += 300 * DAY  # With a stray time, it passes for a decision that the attribute counted.
    fields = {"id": "id", "repeats": "latest", "score": "score"}
    run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events), fields))
    source = lines(tmp_path / "loans.jsonl", [event | {"score": 0.7} for event in events], "a")
    run(path := config_file(tmp_path, source, fields, groups={"sex": SEX, "version": {"path": "version"}}))
    tables = report_of(path).to_dict()["local_law_144"]
    assert tables["version"]["median"] == tables["sex"]["median"] == 0.7
