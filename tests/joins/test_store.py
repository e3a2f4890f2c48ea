"""The entries' store, against a dict."""

import random
import re
import sqlite3
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from streamfair.joins import index
from streamfair.joins.entries import Entries, Retention
from streamfair.joins.hashing import key_array
from streamfair.joins.store import SqliteJoinStore
from streamfair.state.store import open_store

NOTE = "carried group:note"


def entries(rows):
    """Each row is a key, a time and a text."""
    keys, times, notes = zip(*rows, strict=True)
    columns = {"key": key_array(keys), "seen_at": np.array(times, float), NOTE: pa.array(notes, pa.string())}
    return Entries(columns | {"has_details": np.array([note is not None for note in notes])})


def rows_of(found):
    columns = (found.values("key").tolist(), found.values("seen_at").tolist(), found.text(NOTE).to_pylist())
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize("seed", range(2))
def test_it_holds_what_a_dict_holds_and_no_byte_of_what_is_gone(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(index, "_LONG_RUN", 300)
    rng = random.Random(seed)
    # Many share the bytes that the index knows them by.
    fingerprints = [rng.randbytes(4) for _ in range(1_000)]
    keys = [rng.randbytes(4) + rng.choice(fingerprints) + rng.randbytes(8) for _ in range(2_000)]
    expected = {}
    with open_store(path := tmp_path / "s.state", owner=True) as state:
        store = SqliteJoinStore(state.db, Counter(), {})
        for now in range(50):
            wanted = rng.sample(keys, rng.choice([1, 10, 600]))
            taken = {row[0]: row for row in rows_of(store.take(key_array(wanted)))}
            assert taken == {key: expected[key] for key in {*taken, *wanted} if key in expected}
            for key in wanted:
                time = expected[key][1] if key in expected and rng.random() < 0.5 else now
                padding = "x" * rng.choices([0, 200, 9_000], [200, 20, 1])[0]
                taken[key] = (key, time, f"<{key.hex()} {time}>{padding}")
            store.put(entries(taken.values()))
            expected |= taken
            if rng.random() < 0.3:
                continue
            erased = rng.sample(keys, 5)
            with state.transaction():
                store.save()
                store.expire(now, Retention(labels=10, ids=20))
                store.erase(key_array(erased))
            expected = {
                key: (key, time, note if time >= now - 10 else None)
                for key, time, note in expected.values()
                if time >= now - 20 and key not in erased
            }
            assert state.scrub()
            data = b"".join(file.read_bytes() for file in tmp_path.iterdir())
            assert not any(key in data for key in erased)
            for key, time in re.findall(rb"<([0-9a-f]{32}) (\d+)>", data):
                assert bytes.fromhex(key.decode()) in expected and int(time) >= now - 10
            if rng.random() < 0.3:
                store = SqliteJoinStore(state.db, Counter(), {})
            assert Counter(row for part in store.scan() for row in rows_of(part)) == Counter(
                expected.values()
            )
    assert path.stat().st_size < 2_000_000


def test_ids_that_come_again_and_again_or_one_at_a_time_take_no_more_room(tmp_path):
    rng = random.Random(0)
    hot = rng.randbytes(16)
    with open_store(tmp_path / "s.state", owner=True) as state, state.transaction():
        store = SqliteJoinStore(state.db, Counter(), {})
        for now in range(300):
            store.take(key_array([hot]))
            store.put(entries([(hot, now, None), (rng.randbytes(16), now, None)]))
            store.save()
        assert sum(map(len, store.scan())) == 301
        assert state.db.execute("SELECT count(*) FROM join_blocks").fetchone()[0] < 15


@pytest.mark.parametrize(
    "damage",
    [
        "join_blocks SET records = substr(records, 2)",
        "join_blocks SET records = CAST(replace(records, 'kk', 'jk') AS BLOB)",
        "join_blocks SET texts = x''",
        "join_blocks SET texts = CAST('votenote' AS BLOB)",
        "join_blocks SET texts = NULL",
        "join_blocks SET layout = 9",
        "join_blocks SET number = 7",
        "join_layouts SET fields = replace(fields, '<f8', '<i8')",
        "join_superseded SET bits = zeroblob(16)",
    ],
)
def test_a_broken_block_is_damage(tmp_path, damage):
    with open_store(tmp_path / "s.state", owner=True) as state, state.transaction():
        store = SqliteJoinStore(state.db, Counter(), {})
        store.put(entries([(b"k" * 16, 0, "note"), (b"l" * 16, 0, "note")]))
        store.take(key_array([b"l" * 16]))
        store.save()
        assert sum(map(len, SqliteJoinStore(state.db, Counter(), {}).scan())) == 1
        state.db.execute(f"UPDATE {damage}")
        with pytest.raises(sqlite3.DatabaseError):
            SqliteJoinStore(state.db, Counter(), {})
        if damage.startswith("join_blocks"):  # It is also noticed by a service that is running.
            with pytest.raises(sqlite3.DatabaseError):
                store.take(key_array([b"k" * 16]))
