import json
import random
import resource
import sqlite3
import stat
import threading
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.upkeep import forget
from streamfair.errors import InputError, RunError
from streamfair.joins.store import SqliteJoinStore
from streamfair.results.history import read_history
from streamfair.state.store import open_store
from streamfair_connectors.files import FileSource
from tests.support.servers import wait_for
from tests.support.streams import cells, config_file, lines, loans, naive, run, streamfair

EVENTS = list(loans(400))
SEX = {"sex": {"path": "applicant.sex"}}


@pytest.fixture
def source(tmp_path):
    return lines(tmp_path / "loans.jsonl", EVENTS[:200])


def test_a_bad_event_and_a_restart_at_each_point_change_no_count(tmp_path):
    path = config_file(tmp_path, lines(tmp_path / "loans.jsonl", []))
    for event in [*EVENTS[:3], "{oops", *EVENTS[3:5]]:
        lines(tmp_path / "loans.jsonl", [event], "a")
        result = run(path).to_dict()
    assert (result["events"]["counted"], result["reasons"]) == (5, {"malformed": 1})


@pytest.mark.parametrize(
    ("owner", "step"), [(Checkpointer, "_state"), (Checkpointer, "_snapshot"), (FileSource, "commit")]
)
def test_a_crash_at_any_step_of_a_checkpoint_loses_and_repeats_nothing(
    tmp_path, source, monkeypatch, owner, step
):
    path = config_file(tmp_path, source, {"id": "id", "score": "score"})
    with pytest.raises(ZeroDivisionError), Service.open(load_config(path), follow=False) as service:
        monkeypatch.setattr(owner, step, lambda *_: 1 / 0)
        service.run()
    monkeypatch.undo()
    result = run(path).to_dict()
    assert cells(result) == naive(EVENTS[:200]) == cells(read_history(load_config(path)).to_dict())
    assert result["events"]["read"] == 200


def test_pages_that_grow_shrink_and_change_come_back_whole(tmp_path):
    rng = random.Random(0)
    with open_store(tmp_path / "s", owner=True) as store:
        for _ in range(60):
            sizes = rng.choices([0, 1, 2_048, 2_049, 4_096, 9_000], k=rng.randint(0, 3))
            arrays = [np.arange(size) * rng.choice([1, 1, 2]) for size in sizes]
            with store.transaction():
                store.save({"arrays": arrays})
            with open_store(tmp_path / "s", owner=False) as reader:
                assert [a.tolist() for a in reader.load()["arrays"]] == [a.tolist() for a in arrays]
        big = np.zeros(1_000_000)
        store.save({"big": big})
        before, big[5] = store.db.total_changes, 1
        store.save({"big": big})
        assert store.db.total_changes - before == 1


def test_a_second_process_is_refused(tmp_path, source):
    path = config_file(tmp_path, source)
    with Service.open(load_config(path)):
        second = streamfair("run", path, "--until-end")
    assert second.returncode == 1 and "Another process is using" in second.stderr


def test_adding_a_rule_a_window_an_attribute_and_a_learner_just_works(tmp_path, source):
    late = lines(tmp_path / "labels.jsonl", []) | {"time": "at"}
    run(config_file(tmp_path, source, {"id": "id"}, labels=late))
    lines(tmp_path / "loans.jsonl", EVENTS[200:], "a")
    lines(tmp_path / "labels.jsonl", [event | {"at": event["at"] + 9_000} for event in EVENTS])
    additions = {
        "groups": {"version": {"path": "version"}} | SEX,
        "intersections": [["sex", "version"]],
        "windows": [50, "24h"],
        "rules": [{"name": "gap", "difference": 0.1}],
        "learner": {"group": "sex & version", "features": ["job"]},
    }
    view = run(config_file(tmp_path, source, {"id": "id"}, labels=late, **additions))
    result = view.to_dict()
    assert cells(result) == naive(EVENTS)
    for figures in (result["attributes"]["version"], result["models"]["fair-boosting"]["attributes"]["sex"]):
        assert [sum(g[key] for g in figures["groups"].values()) for key in ("n", "labeled")] == [200, 200]


def test_what_is_removed_for_a_while_is_not_lost(tmp_path, source):
    full = {"groups": SEX | {"job": {"path": "version"}}, "learner": {"group": "sex", "features": ["job"]}}
    before = run(config_file(tmp_path, source, {"id": "id"}, **full)).to_dict()
    assert "models" not in run(config_file(tmp_path, source, {"id": "id"})).to_dict()
    assert run(path := config_file(tmp_path, source, {"id": "id"}, **full)).to_dict() == before
    lines(tmp_path / "loans.jsonl", EVENTS[200:], "a")
    assert (
        run(path).to_dict() == run(config_file(tmp_path, source, {"id": "id"}, "unbroken", **full)).to_dict()
    )
    with pytest.raises(InputError, match=r"fields\.id was"):
        run(config_file(tmp_path, source))


@pytest.mark.parametrize("damage", ["empty", "cut", "header", "checkpoint"])
def test_a_damaged_state_stops_the_run_and_is_left_alone(tmp_path, source, damage):
    path, state = config_file(tmp_path, source), tmp_path / "loans.state"
    run(path)
    data = state.read_bytes()
    damaged = {
        "empty": b"",
        "cut": data[: len(data) // 2],
        "header": b"not a database" + data[14:],
        "checkpoint": data.replace(b"last_read_at", b"last_read_it"),
    }[damage]
    state.write_bytes(damaged)
    with pytest.raises(RunError, match="damaged"):
        run(path)
    assert state.read_bytes() == damaged


def test_a_newer_format_is_refused(tmp_path, source):
    run(path := config_file(tmp_path, source))
    with closing(sqlite3.connect(tmp_path / "loans.state")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(RunError, match="newer streamfair"):
        run(path)


def test_a_disk_that_takes_no_more_stops_the_run_and_loses_nothing(tmp_path, source):
    run(path := config_file(tmp_path, source, {"id": "id"}))
    events = list(loans(20_000))
    lines(tmp_path / "loans.jsonl", events[200:], "a")
    limit = (tmp_path / "loans.state").stat().st_size + 50_000
    full = streamfair(
        "run",
        path,
        "--until-end",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert full.returncode == 1 and "free space" in full.stderr and "Traceback" not in full.stderr
    assert cells(run(path).to_dict()) == naive(events)


def with_people(folder, source):
    people = [{"key": f"person-{i}", "sex": ["F", "M"][i % 2], "name": "Secret Name"} for i in range(1, 200)]
    table = lines(folder / "people.jsonl", people) | {"id": "key"}
    groups = {"sex": {"path": "sex", "source": "people"}}
    late = lines(folder / "labels.jsonl", []) | {"time": "at"}
    return config_file(
        folder, source, {"id": "id", "person": "applicant.person"}, people=table, groups=groups, labels=late
    )


def stored(folder):
    """The keys of the decisions and people that the state has rows of, each with how many."""
    with closing(sqlite3.connect(folder / "loans.state")) as db:
        parts = SqliteJoinStore(db, Counter(), {}).scan(with_superseded=True)
        decisions = [key for entries in parts for key in entries.values("key").tolist()]
        return Counter([*decisions, *(key for (key,) in db.execute("SELECT key FROM people"))])


def test_people_are_joined_and_no_more_is_stored_than_is_needed(tmp_path, source):
    with Service.open(load_config(with_people(tmp_path, source)), follow=False) as service:
        result = service.run().to_dict()
        files = list(tmp_path.glob("loans.state*"))
        assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600} and len(files) == 4
    sex = result["attributes"]["sex"]
    assert ({name: g["n"] for name, g in sex["groups"].items()}, sex["unknown"]) == ({"F": 98, "M": 100}, 2)
    assert result["people_missing"] == 2
    data = (tmp_path / "loans.state").read_bytes()
    assert not any(secret in data for secret in (b"person-", b"loan-", b"Secret", b"clerk"))


@pytest.mark.parametrize("running", [False, True])
def test_a_forgotten_person_is_gone_and_stays_gone(tmp_path, source, running):
    config = load_config(path := with_people(tmp_path, source))
    run(path)
    before = stored(tmp_path)
    if running:
        with Service.open(config) as service:
            thread = threading.Thread(target=service.run, args=[stop := threading.Event()])
            thread.start()
            erased = forget(config, "person-7")
            wait_for(lambda: service.snapshot.joins["pending"] == 198)
            stop.set()
            thread.join()
    else:
        erased = forget(config, "person-7")
    gone = before - stored(tmp_path)
    assert erased == len(gone) == 3  # two decisions and the attributes
    data = b"".join(file.read_bytes() for file in tmp_path.glob("loans.state*"))
    assert [data.count(key) for key in gone] == [1, 1, 1]  # in the list of those to skip

    people = (tmp_path / "people.jsonl").read_text()
    (tmp_path / "people.jsonl").write_text(json.dumps({"key": "new", "sex": "F"}) + "\n" + people)
    lines(tmp_path / "loans.jsonl", EVENTS[14:16], "a")
    lines(tmp_path / "labels.jsonl", EVENTS[14:16], "a")
    result = run(path).to_dict()
    assert (result["reasons"], result["labels"]["skipped"], result["pending"]) == ({"forgotten": 2}, 2, 198)
    assert not gone & stored(tmp_path)
