"""Erase people for good, and skip whatever comes about them later.

Only a state's owner writes to it. So a request is an empty file beside the state, named by the id's keys.
The owner removes that file once the rows are gone from the database and from its log.
"""

import glob
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.events import Events
from streamfair.joins.entries import OTHER_PEOPLE, Entries
from streamfair.joins.hashing import IdHasher, are_among, has_key, key_array
from streamfair.joins.store import SqliteJoinStore
from streamfair.state.store import Store

_MARK = "-forget-"


class ErasureRequest(NamedTuple):
    """One id, as the key of a person and as the key of a decision."""

    person: bytes
    decision: bytes

    def path(self, state: Path) -> Path:
        return state.with_name(f"{state.name}{_MARK}{self.person.hex()}-{self.decision.hex()}")

    @classmethod
    def open_at(cls, state: Path) -> list["ErasureRequest"]:
        key = "[0-9a-f]" * 32
        files = state.parent.glob(f"{glob.escape(state.name)}{_MARK}{key}-{key}")
        return [cls(*map(bytes.fromhex, file.name.split("-")[-2:])) for file in files]


class ErasureList:
    """The keys of forgotten people and decisions."""

    def __init__(self, store: Store, entries: SqliteJoinStore, maps_people: bool) -> None:
        self._store = store
        self._db = store.db
        self._entries = entries
        self._hasher = IdHasher(store.salt)
        self._maps_people = maps_people
        self._forgotten = key_array(key for (key,) in self._db.execute("SELECT key FROM forgotten"))
        # Forgotten people's decisions, whose labels name only the decision. They are not saved yet.
        self._linked: set[bytes] = set()
        self._unscrubbed: set[ErasureRequest] = set()

    def find_forgotten(self, events: Events, are_people: bool = False) -> Array:
        """Which of the events belong to a forgotten person or decision."""
        if not len(self._forgotten):
            return np.zeros(len(events), bool)
        hash_ids = self._hasher.person_keys if are_people else self._hasher.decision_keys
        keys = hash_ids(events.id)
        found = are_among(keys, np.concatenate([self._forgotten, key_array(self._linked)]))
        if not events.has("person"):
            return found
        is_theirs = are_among(self._hasher.person_keys(events.person), self._forgotten)
        linked: set[bytes] = set()
        # An id is theirs from the row that names them on, and so wherever batches are cut.
        for row in np.flatnonzero(are_among(keys, keys[is_theirs])).tolist():
            if is_theirs[row]:
                linked.add(keys[row].tobytes())
            found[row] |= keys[row].tobytes() in linked
        self._linked |= linked
        either: Array = found | is_theirs
        return either

    def erase(self) -> Array:
        """Carry out the open requests, and return the keys that they erased.

        Call it in a transaction, after the entries and people are saved.
        """
        for request in set(ErasureRequest.open_at(self._store.path)) - self._unscrubbed:
            self._db.execute("REPLACE INTO forgotten VALUES (?, NULL)", [self._meant_key(request)])
            self._unscrubbed.add(request)
        erased = [key for (key,) in self._db.execute("SELECT key FROM forgotten WHERE erased IS NULL")]
        for key in erased:
            self._db.execute("UPDATE forgotten SET erased = ? WHERE key = ?", [self._delete(key), key])
        if erased or self._linked:
            self._save_linked()
        return key_array(erased)

    def _save_linked(self) -> None:
        self._db.executemany("INSERT OR IGNORE INTO forgotten VALUES (?, 0)", [[key] for key in self._linked])
        self._forgotten = key_array(key for (key,) in self._db.execute("SELECT key FROM forgotten"))
        linked = key_array(self._linked)
        self._linked.clear()
        # A label may have come before the decision that showed whose it is.
        stored = self._entries.find(linked)
        if (is_waiting := stored.values("waiting")).any():
            self._entries.erase(stored.values("key")[is_waiting])

    def _meant_key(self, request: ErasureRequest) -> bytes:
        """With people mapped, an id is a decision's only if no person has it and that decision has none."""
        if not self._maps_people:
            return request.decision
        stored = self._entries.find(key_array([request.decision]))
        if not (stored.is_first & ~has_key(stored.values("person")) & ~stored.values("waiting")).any():
            return request.person
        (is_person,) = self._db.execute(
            "SELECT EXISTS (SELECT 1 FROM people WHERE key = ?1) "
            "OR EXISTS (SELECT 1 FROM forgotten WHERE key = ?1)",
            [request.person],
        ).fetchone()
        if is_person or any(_names(entries, request.person).any() for entries in self._entries.scan()):
            return request.person
        return request.decision

    def _delete(self, key: bytes) -> int:
        own = set(self._entries.find(key_array([key])).values("key").tolist())
        for entries in self._entries.scan(with_superseded=True):
            own.update(entries.values("key")[_names(entries, key)].tolist())
        n_entries = int(self._entries.find(key_array(own)).is_first.sum())
        self._entries.erase(key_array([key, *own]))
        self._linked |= own
        return n_entries + self._db.execute("DELETE FROM people WHERE key = ?", [key]).rowcount

    def finish(self) -> None:
        """Close the requests once no copy of their rows is left. Call it after the transaction."""
        if self._unscrubbed and self._store.scrub():
            for request in self._unscrubbed:
                request.path(self._store.path).unlink(missing_ok=True)
            self._unscrubbed.clear()


def _names(entries: Entries, person: bytes) -> Array:
    """Which rows name a person."""
    import pyarrow.compute as pc

    is_other = pc.match_substring(entries.text(OTHER_PEOPLE), person.hex()).fill_null(False)
    is_named: Array = are_among(entries.values("person"), key_array([person])) | np.asarray(is_other)
    return is_named
