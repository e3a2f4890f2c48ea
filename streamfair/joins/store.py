"""A join's entries in the state file."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from streamfair.joins.entries import JoinEntry, Retention, decode_body, encode_body, ended
from streamfair.joins.index import KeyIndex
from streamfair.state import State

_INDEXED_AT_ONCE = 250_000  # rows


class SqliteJoinStore:
    """A `JoinStore` that is written only inside a checkpoint, so the file is locked only then."""

    def __init__(self, db: sqlite3.Connection, tally: Counter[str], saved: State) -> None:
        self._db = db
        self._tally = tally
        self._closed_before: float = saved.get("closed_before", -np.inf)
        # The number of the first entry that was stored while a person was mapped.
        self.people_from: int | None = saved.get("people_from")
        self.deleted_before: float = saved.get("deleted_before", -np.inf)  # ids of earlier times may be gone
        self._index = KeyIndex()
        self._last_indexed = -1
        rows = db.execute("SELECT key, number FROM join_entries ORDER BY number")
        while chunk := rows.fetchmany(_INDEXED_AT_ONCE):
            self._add_to_index([row[0] for row in chunk], [row[1] for row in chunk])
        db.create_function("closed", 1, _closed, deterministic=True)

    def _add_to_index(self, keys: list[bytes], numbers: list[int]) -> None:
        if keys:
            self._index.add(keys, numbers)
            self._last_indexed = numbers[-1]

    def load(self, keys: Sequence[bytes]) -> Iterator[JoinEntry]:
        rows = self._db.execute(
            "SELECT number, key, person, seen_at, body, pending, waiting FROM join_entries "
            "WHERE number IN (SELECT value FROM json_each(?))",
            [msgspec.json.encode(self._index.find(keys)).decode()],
        )
        for number, key, person, seen_at, body, pending, waiting in rows:
            yield JoinEntry(number, key, person, seen_at, decode_body(body), pending, waiting)

    def save(self, entries: Sequence[JoinEntry]) -> None:
        """Write changed and new entries. The new ones stand in the order of their numbers."""
        # sqlite3 binds a bytearray directly, but first looks for an adapter for bytes.
        rows = [
            (
                e.number,
                bytearray(e.key),
                e.person,
                e.seen_at,
                e.pending,
                e.waiting,
                bytearray(encode_body(e.body)),
            )
            for e in entries
        ]
        self._db.executemany("REPLACE INTO join_entries VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        new = [entry for entry in entries if entry.number > self._last_indexed]
        self._add_to_index([entry.key for entry in new], [entry.number for entry in new])

    def expire(self, now: float, retention: Retention) -> None:
        """Delete the entries whose retention has ended, and close those that have waited long enough."""
        if delete_entries(self._db, self._tally, "seen_at < ?", now - retention.ids):
            self.deleted_before = now - retention.ids
            (oldest,) = self._db.execute("SELECT min(number) FROM join_entries").fetchone()
            self._index.drop_before(self._last_indexed + 1 if oldest is None else oldest)
        cut = now - retention.labels
        if retention.labels < retention.ids and cut > self._closed_before:
            self._close("seen_at >= ? AND seen_at < ?", self._closed_before, cut)
            self._closed_before = cut

    def _close(self, condition: str, *values: Any) -> None:
        _tally_ended(self._db, self._tally, condition, *values)
        self._db.execute(
            f"UPDATE join_entries SET pending = 0, waiting = 0, body = closed(body) WHERE {condition}", values
        )

    def state(self) -> State:
        return {
            "closed_before": self._closed_before,
            "deleted_before": self.deleted_before,
            "people_from": self.people_from,
        }


def delete_entries(db: sqlite3.Connection, tally: Counter[str], condition: str, *values: Any) -> int:
    """Returns how many went. Those that never met their other half count as expired or orphaned."""
    _tally_ended(db, tally, condition, *values)
    return db.execute(f"DELETE FROM join_entries WHERE {condition}", values).rowcount


def _tally_ended(db: sqlite3.Connection, tally: Counter[str], condition: str, *values: Any) -> None:
    query = f"SELECT total(pending), total(waiting) FROM join_entries WHERE {condition}"
    pending, waiting = db.execute(query, values).fetchone()
    tally.update(ended(int(pending), int(waiting)))


def _closed(data: bytes) -> bytes:
    body = decode_body(data)
    body.close()
    return encode_body(body)
