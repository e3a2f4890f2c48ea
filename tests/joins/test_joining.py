import json
import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfair import learners
from streamfair._columns.times import DAY
from streamfair.config import load_config
from streamfair.engine import Service, ordering, service
from streamfair.events import Records
from streamfair.results.history import read_history
from streamfair_connectors.files import FileSource
from tests.support.streams import START, cells, config_file, lines, loans, messy, naive, run

LEARNER = {"type": "fair-boosting", "group": "sex", "features": ["applicant.income", "job"]}


def joined(folder, decisions, labels, fields=(), retention=None, **tables):
    late = lines(folder / "labels.jsonl", labels) | {"time": "at", "retention": retention}
    source = lines(folder / "decisions.jsonl", decisions)
    return config_file(folder, source, {"id": "id", "score": "score"} | dict(fields), labels=late, **tables)


def test_counts_equal_a_naive_join_and_every_record_is_accounted_for(tmp_path):
    decisions, labels = messy(3_000)
    path = joined(tmp_path, decisions, labels)
    view = run(path)
    result = view.to_dict()
    assert cells(result) == naive(decisions, labels) == cells(read_history(load_config(path)).to_dict())
    refer = sum(event["outcome"]["status"] == "refer" for event in decisions)
    assert result["events"]["read"] == len(decisions)
    assert (result["events"]["counted"], result["reasons"]) == (3_000, {"unknown_decision": refer})
    assert 0 < result["conflicts"] < result["events"]["duplicate"]
    labeled = sum(group["labeled"] for group in result["attributes"]["sex"]["groups"].values())
    assert (result["labels"]["read"], result["labels"]["joined"], result["labels"]["waiting"]) == (
        len(labels),
        labeled,
        1,
    )
    assert result["pending"] == 3_000 - labeled
    # Corrections reach the windows too, and these are all long enough to hold everything.
    for window in ("10000", "24h", "30d"):
        assert cells({"attributes": view.snapshots["production", ""].attributes(window)}) == cells(result)


class Jumbled:
    """A source that returns its partitions in runs of random length and order."""

    def __init__(self, events, partitions, rng):
        self.logs = [
            [(e["at"], json.dumps(e).encode()) for e in events[p::partitions]] for p in range(partitions)
        ]
        self.rng, self.memo, self.gaps = rng, {}, []

    def open(self, positions, memo, follow):
        self.positions = dict.fromkeys(range(len(self.logs)), 0) | positions

    def poll(self, paused):
        partition = self.rng.randrange(len(self.logs))
        start = self.positions[partition]
        batch = self.logs[partition][start : start + self.rng.choice([1, 7, 150])]
        if partition in paused or not batch:
            return None
        self.positions = self.positions | {partition: start + len(batch)}
        times, values = zip(*batch, strict=True)
        return Records(
            np.full(len(batch), partition),
            start + np.arange(len(batch)),
            list(values),
            np.array(times, float),
        )

    def unread(self):
        return {p: len(self.logs[p]) - position for p, position in self.positions.items()}

    def commit(self, positions):
        pass

    def close(self):
        pass


class Whim(threading.Event):
    """Stops a run at random."""

    def __init__(self, rng):
        super().__init__()
        self.is_set = lambda: rng.random() < 0.08


@settings(max_examples=4)
@given(st.integers(0, 999))
def test_polling_order_batch_sizes_and_restarts_change_no_result(tmp_path_factory, seed):
    decisions, labels = messy(900, seed)
    decisions[100]["at"] += 2_000  # out of order

    def outcome(rng, stop):
        folder = tmp_path_factory.mktemp("run")
        config = load_config(
            joined(folder, [], [], {"slice": "version"}, "40m", learner=LEARNER, windows=[200, "1h"])
        )
        sources = {"source": Jumbled(decisions, 3, rng), "labels": Jumbled(labels, 2, rng)}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(service, "make_source", lambda table, name, *_: sources[name])
            patch.setattr(ordering, "_MAX_HELD", 50)
            patch.setattr("streamfair.joins.batch._STEP", 40 if stop else 10_000)
            while True:
                with Service.open(config, follow=False) as running:
                    view = running.run(stop)
                if not any(view.lag.values()):
                    break
        windows = {key: [shot.attributes(w) for w in ("200", "1h")] for key, shot in view.snapshots.items()}
        evidence = {key: shot.evidence for key, shot in view.snapshots.items()}
        return view.to_dict(), windows, evidence, [cells(read_history(config).to_dict())]

    unbroken = outcome(random.Random(0), None)
    assert unbroken == outcome(random.Random(seed + 1), Whim(random.Random(seed)))
    assert (
        unbroken[0]["expired"]
        and unbroken[0]["labels"]["orphaned"]
        and set(unbroken[0]["slices"]) == {"1.1", "1.10"}
    )


def test_the_learner_decides_on_arrival_and_trains_on_the_first_label(tmp_path):
    decisions, labels = messy(2_000)
    result = run(joined(tmp_path, decisions, labels, learner=LEARNER | {"selection_rate": 0.5})).to_dict()

    model, made, first = learners.FairBoosting(selection_rate=0.5), {}, {}
    valid = [e for e in decisions if e["outcome"]["status"] != "refer"] + [
        e for e in labels if e["repaid"] in (True, False)
    ]
    for event in sorted(valid, key=lambda event: event["at"]):
        key = event["id"]
        if key in (first if "repaid" in event else made):
            continue
        if "repaid" in event:
            first[key] = event["repaid"]
        else:
            x, sex = (
                {"applicant.income": event["applicant"]["income"], "job": event["job"]},
                event["applicant"]["sex"],
            )
            made[key] = x, sex, model.predict_one(x)
            if key not in first:
                model.observe_one(x, made[key][2], group=sex)
        if key in made and key in first:
            x, sex, decision = made[key]
            model.learn_one(x, first[key], group=sex, decision=decision if "repaid" in event else None)
    shadowed = [
        {"id": key, "applicant": {"sex": sex}, "outcome": {"status": "approved" if decision else "denied"}}
        for key, (_, sex, decision) in made.items()
    ]
    assert cells(result["models"]["fair-boosting"]) == naive(shadowed, labels)


def labels_after(events, delay):
    return [{"id": e["id"], "at": e["at"] + delay, "repaid": e["repaid"]} for e in events]


def followed(path):
    """The result of a service that follows its sources, and saves a checkpoint after every step."""
    with Service.open(load_config(path)) as running:
        while running.step():
            running.checkpoint()
        running.checkpoint()
        return running.snapshot.to_dict()


@pytest.fixture
def small_batches(monkeypatch):
    poll = FileSource.poll

    def poll_little(self, paused):
        waiting = self.__dict__.setdefault("waiting", [])
        if not waiting and (records := poll(self, paused)):
            waiting += [records[start : start + 150] for start in range(0, len(records), 150)]
        return waiting.pop(0) if waiting and not paused else None

    monkeypatch.setattr(FileSource, "poll", poll_little)


def test_retention_expires_decisions_and_orphans_labels(tmp_path):
    decisions = list(loans(1_000, step=DAY // 100))  # ten days
    strangers = [
        {"id": "early", "at": START, "repaid": True},
        {"id": "late", "at": START + 9 * DAY, "repaid": 1},
    ]
    labels = [*strangers, *labels_after(decisions[:10], 2 * DAY), *labels_after(decisions[10:15], 9 * DAY)]
    labels.sort(key=lambda label: label["at"])
    result = run(joined(tmp_path, decisions, labels, retention="3d")).to_dict()
    assert [result["labels"][name] for name in ("joined", "orphaned", "waiting")] == [10, 6, 1]
    # The clock is the median of the last whole block of 41 decisions, which is decision 963.
    assert (result["expired"], result["pending"]) == (663 - 10, 1_000 - 663)
    with closing(sqlite3.connect(tmp_path / "loans.state")) as db:
        texts = b"".join(texts for (texts,) in db.execute("SELECT texts FROM join_blocks"))
    assert texts.count(b"male") == 1_000 - 663


def test_a_raised_retention_applies_to_what_is_pending(tmp_path):
    first, second = (
        list(loans(100)),
        [e | {"id": f"b{e['id']}", "at": e["at"] + 100 * DAY} for e in loans(100)],
    )
    assert run(joined(tmp_path, first, [], retention="90d")).to_dict()["pending"] == 100
    run(joined(tmp_path, first + second, [], retention="400d"))
    result = run(joined(tmp_path, first + second, labels_after(first, 120 * DAY), retention="400d")).to_dict()
    assert (result["labels"]["joined"], result["expired"]) == (100, 0)


@pytest.mark.parametrize("stray", ["decisions", "labels"])
@pytest.mark.parametrize("run_length", [1, 20])
def test_stray_times_in_a_replay_lose_no_label_and_move_no_window(tmp_path, small_batches, stray, run_length):
    decisions = list(loans(3_000, step=DAY // 10))
    sources = {"decisions": decisions, "labels": labels_after(decisions, 30 * DAY)}
    for event in sources[stray][30 : 30 + run_length]:
        event["at"] = time.time()
    path = joined(tmp_path, *sources.values())
    assert cells(followed(path)) == naive(decisions)
    window = run(path).snapshots["production", ""].attributes("30d")["sex"]["groups"]
    assert 295 <= sum(group["n"] for group in window.values()) <= 300


def test_a_followed_file_that_is_sorted_by_group_loses_no_label(tmp_path, small_batches):
    decisions = list(loans(3_000, step=DAY // 10))
    by_group = sorted(decisions, key=lambda event: event["applicant"]["sex"])
    assert cells(followed(joined(tmp_path, by_group, labels_after(decisions, 30 * DAY)))) == naive(decisions)


@pytest.mark.parametrize("seed", range(3))
def test_an_audit_keeps_the_earliest_decision_of_an_id_in_any_order(tmp_path, seed):
    decisions, labels = messy(600)
    decisions = [event | {"at": event["at"] + i / 1_000} for i, event in enumerate(decisions)]
    expected = naive(decisions, labels)
    random.Random(seed).shuffle(decisions)
    with Service.open(load_config(joined(tmp_path, decisions, labels[::-1])), audit=True) as audit:
        assert cells(audit.run().to_dict()) == expected


def test_a_decision_without_an_id_or_a_time_is_still_counted(tmp_path):
    events = list(loans(100))
    decisions = [event | {"id": None} for event in events[:10]] + [
        event | {"at": "?"} for event in events[10:]
    ]
    path = joined(tmp_path, decisions, labels_after(events[10:], 5))
    result = run(path).to_dict()
    assert (cells(result), result["set_aside"]) == (
        naive(events, events[10:]),
        {"bad_time": 90, "missing_id": 10},
    )
    assert cells(read_history(load_config(path)).to_dict()) == cells(result)
    dated = read_history(load_config(path), end=date(2030, 1, 1))
    assert (dated.tally["counted"], dated.undated["counted"]) == (10, 90)


def test_a_label_file_with_no_times_joins_decisions_of_any_age(tmp_path):
    decisions = list(loans(1_000, step=DAY // 2))
    labels = lines(tmp_path / "labels.jsonl", [{"id": e["id"], "repaid": e["repaid"]} for e in decisions])
    path = config_file(tmp_path, lines(tmp_path / "d.jsonl", decisions), {"id": "id"}, labels=labels)
    assert cells(run(path).to_dict()) == naive(decisions)


def test_one_id_counts_once_in_each_slice_and_its_label_scores_both(tmp_path):
    (event,) = loans(1)
    decisions = [event | {"version": version} for version in ("a", "b", "A ")]
    result = run(joined(tmp_path, decisions, [event | {"at": START + 5}], {"slice": "version"})).to_dict()
    assert (result["events"]["duplicate"], result["conflicts"], result["labels"]["joined"]) == (1, 0, 1)
    assert [cells(part) for part in result["slices"].values()] == [naive([event])] * 2


def test_an_id_is_kept_for_90_days_after_it_last_came(tmp_path):
    events = list(loans(3_000, step=DAY // 10))
    monthly = [events[0] | {"at": START + day * DAY} for day in range(30, 300, 30)]
    once = [events[1] | {"at": START + 100 * DAY}, events[2] | {"at": START + 80 * DAY}]
    source = lines(tmp_path / "d.jsonl", sorted(events + monthly + once, key=lambda event: event["at"]))
    result = run(config_file(tmp_path, source, {"id": "id"})).to_dict()
    assert (result["events"]["counted"], result["events"]["duplicate"]) == (3_001, 10)
    short = run(config_file(tmp_path, source, {"id": "id", "id_retention": "1d"}, "short")).to_dict()
    assert short["events"]["duplicate"] == 0


def test_a_file_in_any_order_loses_no_repeat_and_no_label(tmp_path, small_batches):
    events = list(loans(300, step=DAY))
    labels = [event | {"at": event["at"] + 60} for event in events]
    result = followed(joined(tmp_path, events[::2] + events[1::2] + events, labels, retention="5d"))
    assert (cells(result), result["events"]["duplicate"]) == (naive(events), 300)


def test_labels_later_than_every_window_still_raise_a_breach(tmp_path):
    rng, decisions, labels = random.Random(0), [], []
    for event in loans(6_000):
        good, sex = rng.random() < 0.5, event["applicant"]["sex"]
        chance = 0.5 if sex == "female" else 0.9 if good else 0.1  # equal selection rates
        decisions.append(event | {"outcome": {"status": "approved" if rng.random() < chance else "denied"}})
        labels.append({"id": event["id"], "at": event["at"] + 60 * DAY, "repaid": good})
    rules = [
        {"name": "four_fifths", "ratio": 0.8},
        {"name": "tpr", "measure": "true_positive_rate", "difference": 0.1},
    ]
    path = joined(tmp_path, decisions, labels, rules=rules)
    view = run(path)
    assert [(b["rule"], b["group"]) for b in view.to_dict()["breaches"]] == [("tpr", "female")]
    assert view.snapshots["production", ""].attributes("24h")["sex"]["equal_opportunity_difference"] > 0.3
    period = read_history(load_config(path))
    assert len(period.days["production", "sex"]) == 2  # under the decisions' days
    assert Counter(alert["state"] for alert in period.alerts if alert["alert"]["kind"] == "breach") == {
        "firing": 1
    }


def test_labels_on_approvals_alone_give_neither_model_error_rates_or_alerts_on_them(tmp_path):
    decisions = list(loans(6_000))
    for event in decisions:  # a proxy that opens a wide gap in the learner's true positive rates
        event["job"] = event["applicant"]["sex"]
        event["repaid"] = random.Random(event["id"]).random() < (0.8 if event["job"] == "male" else 0.2)
    labels = [event for event in decisions if event["outcome"]["status"] == "approved"]
    rules = [{"name": "tpr", "measure": "true_positive_rate", "difference": 0.1}]
    tables = {"learner": LEARNER | {"type": "fair-tree", "fairness_weight": 0}, "rules": rules}
    result = run(joined(tmp_path, decisions, labels, **tables)).to_dict()
    for model in (result, result["models"]["fair-tree"]):
        figures = model["attributes"]["sex"]
        assert figures["error_rates_undefined"] and figures["groups"]["male"]["true_positive_rate"] is None
    assert not result["breaches"]
    complete = run(joined(tmp_path, decisions, decisions, name="complete", **tables)).to_dict()
    assert [(alert["model"], alert["group"]) for alert in complete["breaches"]] == [("fair-tree", "female")]


def test_a_batch_that_alternates_its_partitions_is_merged_by_time(tmp_path, monkeypatch):
    events = list(loans(300))
    source = Jumbled(events, 3, None)

    def poll(paused):
        source.positions = dict.fromkeys(range(3), 100)
        rows = np.arange(300).reshape(-1, 3)[:, ::-1].ravel()
        values = [json.dumps(events[row]).encode() for row in rows]
        return Records(rows % 3, rows // 3, values, START + 10.0 * rows)

    source.poll = poll
    monkeypatch.setattr(service, "make_source", lambda *_: source)
    view = run(config_file(tmp_path, {"type": "file"}, windows=[10]))
    assert cells(view.snapshots["production", ""].to_dict()) == naive(events[-10:])


def test_a_label_with_a_stray_early_time_waits_as_long_as_its_neighbors(tmp_path):
    decisions = list(loans(900, step=20_000))
    labels = [{"id": own["id"], "at": own["at"] + 5 * DAY, "repaid": own.pop("repaid")} for own in decisions]
    for label in labels[300:315] + labels[600:615]:
        label["at"] = 160_000_000
    decisions.sort(key=lambda own: own["applicant"]["sex"])
    assert run(joined(tmp_path, decisions, labels, retention="30d")).labels["joined"] == 900
