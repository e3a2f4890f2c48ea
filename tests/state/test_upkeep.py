import sqlite3
import stat
import struct
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest

from streamfair._columns.times import DAY
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.engine.upkeep import backup, forget
from streamfair.errors import InputError, RunError
from streamfair.results.history import read_history
from streamfair.state.histograms import THIN_SIZE
from tests.support.servers import wait_for
from tests.support.streams import cells, config_file, lines, loans, naive, run

EVENTS = [event | {"at": event["at"] + 0.123} for event in loans(200)]
PERSON = {"id": "id", "person": "applicant.person"}


def waiting_for_labels(folder, events, fields):
    labels = lines(folder / "labels.jsonl", []) | {"time": "at"}
    return config_file(folder, lines(folder / "loans.jsonl", events), fields, labels=labels)


@contextmanager
def running(config):
    with Service.open(config) as service:
        thread = threading.Thread(target=service.run, args=[stop := threading.Event()])
        thread.start()
        try:
            wait_for(lambda: not service.snapshot.catching_up)
            yield service
        finally:
            stop.set()
            thread.join()


def test_forget_does_not_claim_an_erasure_that_a_reader_holds_up(tmp_path):
    config = load_config(waiting_for_labels(tmp_path, EVENTS, PERSON))

    def is_stored():  # The time of a decision stands in its own row alone.
        mark = struct.pack("<d", EVENTS[18]["at"])
        return any(mark in file.read_bytes() for file in tmp_path.glob("loans.state*"))

    with running(config) as service:
        with closing(sqlite3.connect(config.state_path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM join_blocks").fetchall()
            with pytest.raises(RunError, match="not erased yet"):
                forget(config, "person-9", patience=1)
            saved_at = service.snapshot.saved_at
            wait_for(lambda: service.snapshot.saved_at > saved_at, what="a checkpoint beside the reader")
            assert is_stored()
        wait_for(lambda: not list(tmp_path.glob("*-forget-*")))
        assert not is_stored()


def test_forget_says_so_when_rows_are_older_than_the_person_field(tmp_path):
    run(waiting_for_labels(tmp_path, EVENTS[:1], {"id": "id"}))
    run(path := waiting_for_labels(tmp_path, EVENTS[:4], PERSON))
    with pytest.raises(RunError, match=r"Erased 1 .* but 1 decisions were stored before"):
        forget(load_config(path), "person-0")
    assert forget(load_config(path), "loan-0") == 1
    assert forget(load_config(path), "person-1") == 2
    assert run(path).to_dict()["pending"] == 0


def test_a_person_is_never_taken_for_a_decision_with_the_same_id(tmp_path):
    events = [event | {"id": i, "applicant": {"person": i + 1, "sex": "f"}} for i, event in enumerate(EVENTS)]
    run(path := waiting_for_labels(tmp_path, events, PERSON))
    with pytest.raises(RunError, match="no stored person has this id, but a decision does"):
        forget(load_config(path), "0")
    assert forget(load_config(path), "5") == 1
    lines(tmp_path / "labels.jsonl", [events[0], events[4], events[5]])
    labels = run(path).to_dict()["labels"]
    assert (labels["joined"], labels["skipped"]) == (2, 1)


@pytest.mark.parametrize("first", [None, "someone else"])
def test_a_person_whom_only_a_repeat_names_is_erased(tmp_path, first):
    event = EVENTS[0]
    rows = [
        event | {"applicant": {"person": first, "sex": "f"}},
        event,
        event | {"applicant": {"person": "third"}},
    ]
    run(path := waiting_for_labels(tmp_path, rows, PERSON))
    assert forget(load_config(path), "person-0") == 1


def test_a_backup_of_a_running_service_is_private_and_goes_on_from_where_it_was_taken(tmp_path):
    config = load_config(path := config_file(tmp_path, lines(tmp_path / "loans.jsonl", EVENTS[:100]), PERSON))
    copy = tmp_path / "copy.state"
    with running(config):
        backup(config, copy)
        with pytest.raises(InputError, match="exists"):
            backup(config, config.state_path)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    lines(tmp_path / "loans.jsonl", EVENTS[50:], "a")
    copy.replace(config.state_path)
    result = run(path).to_dict()
    assert (cells(result), result["events"]["duplicate"]) == (naive(EVENTS), 50)


def test_a_state_with_a_damaged_block_is_not_backed_up(tmp_path):
    config = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", EVENTS), PERSON)).config
    with closing(sqlite3.connect(config.state_path)) as db, db:
        db.execute("UPDATE join_blocks SET records = zeroblob(length(records))")
    with pytest.raises(RunError, match="damaged"):
        backup(config, tmp_path / "copy.state")
    assert not (tmp_path / "copy.state").exists()


def test_old_days_keep_a_few_quantiles_of_their_scores_and_recent_ones_keep_all(tmp_path):
    events = list(loans(18_000, step=DAY // 300))  # 60 days
    later = [event | {"at": event["at"] + 500 * DAY} for event in events[:900]]
    path = config_file(tmp_path, lines(tmp_path / "loans.jsonl", events + later), {"score": "score"})
    run(path)
    config = load_config(path)
    days = sorted(read_history(config).days["production", "sex"])
    old, recent = read_history(config, end=days[60]), read_history(config, start=days[61])
    assert (old.scores_are_exact, recent.scores_are_exact) == (False, True)
    for history, own, tolerance in ((old, events, 0.01), (recent, later, 0)):
        scores = np.array([e["score"] for e in own if e["applicant"]["sex"] == "female"])
        kept = history.scores["", "sex"]["female"]
        assert kept["n"].sum() == len(scores)
        assert abs(kept["n"][kept["score"] > 0.5].sum() - (scores > 0.5).sum()) <= tolerance * len(scores)
    with closing(sqlite3.connect(config.state_path)) as db:
        assert db.execute("SELECT max(size), count(*) FROM scores WHERE thinned").fetchone() == (
            THIN_SIZE,
            122,
        )
