"""With `repeats = "latest"`, the counts are those of each id's last row."""

import random
from collections import Counter

import pandas as pd
import pytest

from streamfair.config import load_config
from streamfair.metrics import counts as c
from streamfair.results.history import read_history
from tests.support.streams import cells, config_file, lines, loans, naive, run

DECISION = {"path": "outcome.status", "favorable": "approved", "unfavorable": "denied", "ignore": "withdrawn"}
FIELDS = {"id": "id", "score": "score", "repeats": "latest", "decision": DECISION}


def revised(n, seed):
    """Applications that are decided again, withdrawn, regrouped, labeled later or just sent twice."""
    rng, rows, current = random.Random(seed), [], {}
    for event in loans(n, seed):
        for key in rng.sample(sorted(current), min(len(current), rng.choice([0, 0, 1, 2]))):
            change = rng.choice(
                [
                    {},
                    {"outcome": {"status": rng.choice(["approved", "denied", "withdrawn"])}},
                    {"score": rng.randrange(100) / 100},
                    {"applicant": current[key]["applicant"] | {"sex": rng.choice(["female", "male"])}},
                    {"repaid": rng.random() < 0.5},
                ]
            )
            current[key] = current[key] | change | {"at": event["at"]}
            rows.append(current[key])
        current[event["id"]] = event | rng.choice([{}, {"repaid": None}])
        rows.append(current[event["id"]])
    return rows, [row for row in current.values() if row["outcome"]["status"] != "withdrawn"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("late", [False, True], ids=["labels in the rows", "labels apart"])
def test_every_window_and_the_history_hold_the_last_rows(tmp_path, seed, late):
    rows, last = revised(400, seed)
    labels, tables = (
        None,
        {"learner": {"type": "fair-tree", "group": "sex", "features": ["applicant.income"]}},
    )
    if late:
        labels = [row | {"at": row["at"] + 300} for row in rows]
        tables["labels"] = {"type": "file", "path": str(tmp_path / "labels.jsonl"), "time": "at"}
    for start in range(0, len(rows), 170):
        source = lines(tmp_path / "loans.jsonl", rows[start : start + 170], "a")
        lines(tmp_path / "labels.jsonl", (labels or [])[start : start + 170], "a")
        service = run(path := config_file(tmp_path, source, FIELDS, **tables))

    expected, history = naive(last, labels), read_history(load_config(path))
    snapshot = service.snapshots["production", ""]
    assert cells(history.to_dict()) == expected
    frame = pd.DataFrame({"sex": row["applicant"]["sex"], "score": row["score"]} for row in last)
    for window in snapshot.counts:
        figures = snapshot.attributes(window)
        assert cells({"attributes": figures}) == expected, window
        means = {sex: own["mean_score"] for sex, own in figures["sex"]["groups"].items()}
        assert means == pytest.approx(frame.groupby("sex").score.mean().to_dict())
    scores = history.scores["", "sex"]["female"]
    kept = {round(float(score), 3): n for score, n in scores.tolist()}
    assert kept == Counter(frame.score[frame.sex == "female"])

    shadowed = service.to_dict()["models"]["fair-tree"]["attributes"]["sex"]["groups"]
    assert {sex: own["n"] for sex, own in shadowed.items()} == Counter(frame.sex)
    assert service.events["read"] == len(rows) and service.events["counted"] == 400


def test_first_decisions_and_overturned_ones_are_counted_by_group(tmp_path):
    events = list(loans(300))
    denied = [event for event in events if event["outcome"]["status"] == "denied"]
    won = [
        event | {"outcome": {"status": "approved"}} for event in denied if event["applicant"]["sex"] == "male"
    ]
    stale = [event | {"at": event["at"] - 1} for event in denied]
    service = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events + won + stale), FIELDS))
    counts, first = service.snapshots["production", ""].counts["all"]["sex"], naive(events)
    for sex, n_won in (("female", 0), ("male", len(won))):
        row = counts.cells[counts.find(sex)]
        assert row[list(c.OVERTURNED)].tolist() == [0, n_won]
        assert row[c.FAVORABLE] - n_won == row[c.FAVORABLE] - row[c.REVISIONS[1]] == first[sex, "selected"]


def test_a_decision_that_is_older_than_the_kept_ids_is_called_out(tmp_path):
    events = list(loans(400, step=86_400))
    run(path := config_file(tmp_path, lines(tmp_path / "loans.jsonl", events), {"id": "id"}))
    lines(tmp_path / "loans.jsonl", events[:5] + events[-5:], "a")
    result = run(path).to_dict()
    assert (result["set_aside"], result["events"]["duplicate"]) == ({"too_late": 5}, 5)


@pytest.mark.parametrize("seed", range(3))
def test_revisions_may_come_in_any_order(tmp_path, seed):
    rng = random.Random(seed)
    statuses = ["approved", "denied", "withdrawn"]
    rows = [
        event | {"at": event["at"] + step, "outcome": {"status": rng.choice(statuses)}}
        for event in loans(200, seed)
        for step in range(4)
    ]
    last = [row for row in rows[3::4] if row["outcome"]["status"] != "withdrawn"]
    rng.shuffle(rows)
    for start in range(0, len(rows), 400):
        source = lines(tmp_path / "loans.jsonl", rows[start : start + 400], "a")
        result = run(config_file(tmp_path, source, FIELDS)).to_dict()
    assert cells(result) == naive(last)
