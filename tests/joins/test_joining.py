import json
import random
import threading
from collections import Counter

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
    result = run(joined(tmp_path, decisions, labels, learner=LEARNER)).to_dict()

    model, made, first = learners.FairBoosting(), {}, {}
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


def test_retention_expires_decisions_and_orphans_labels(tmp_path):
    decisions = list(loans(10, step=DAY))
    labels = [
        {"id": f"loan-{i}", "at": START + day * DAY, "repaid": True}
        for i, day in [(99, 0), (1, 2), (0, 9), (8, 9)]
    ]
    result = run(joined(tmp_path, decisions, labels, retention="3d")).to_dict()
    assert [result["labels"][name] for name in ("joined", "orphaned", "waiting")] == [2, 1, 1]
    assert (result["expired"], result["pending"]) == (3, 5)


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


def test_an_id_is_forgotten_after_a_day_without_labels(tmp_path):
    events = list(loans(30, step=3_600))
    decisions = [*events, events[0] | {"at": events[-1]["at"]}, events[20]]
    result = run(config_file(tmp_path, lines(tmp_path / "d.jsonl", decisions), {"id": "id"})).to_dict()
    assert (result["events"]["counted"], result["events"]["duplicate"]) == (31, 1)


def test_a_file_in_any_order_loses_no_repeat_and_no_label(tmp_path, monkeypatch):
    monkeypatch.setattr("streamfair.engine.service.INTERVAL", 0)
    monkeypatch.setattr("streamfair_connectors.files.formats.BLOCK", 5_000)
    events = list(loans(300, step=DAY))
    labels = [event | {"at": event["at"] + 60} for event in events]
    result = run(joined(tmp_path, events[::2] + events[1::2] + events, labels, retention="5d")).to_dict()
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
