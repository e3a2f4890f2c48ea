"""Erase people for good, and skip whatever comes about them later.

Only a state's owner writes to it. So a request is an empty file beside the state, named by the id's keys.
The owner removes that file once the rows are gone from the database and from its log.
"""

import glob
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.events import Events
from streamfair.joins.hashing import IdHasher
from streamfair.joins.store import delete_entries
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

    def __init__(self, store: Store, hasher: IdHasher, tally: Counter[str], maps_people: bool) -> None:
        self._store = store
        self._db = store.db
        self._hasher = hasher
        self._tally = tally
        self._maps_people = maps_people
        self._forgotten = {key for (key,) in self._db.execute("SELECT key FROM forgotten")}
        self._linked: set[bytes] = set()  # forgotten people's decisions, whose labels name only the decision
        self._unscrubbed: set[ErasureRequest] = set()

    def find_forgotten(self, events: Events, are_people: bool = False) -> Array:
        """Which of the events belong to a forgotten person or decision."""
        if not self._forgotten:
            return np.zeros(len(events), bool)
        hash_ids = self._hasher.person_keys if are_people else self._hasher.decision_keys
        found = []
        for key, person in zip(hash_ids(events.id), self._hasher.person_keys(events.person), strict=True):
            if person in self._forgotten and key is not None:
                self._linked.add(key)
            found.append(person in self._forgotten or key in self._forgotten or key in self._linked)
        return np.array(found, bool)

    def erase(self) -> list[bytes]:
        """Carry out the open requests, and return the keys that they erased.

        Call it in a transaction, after the entries and people are saved.
        """
        for request in set(ErasureRequest.open_at(self._store.path)) - self._unscrubbed:
            self._db.execute("REPLACE INTO forgotten VALUES (?, NULL)", [self._meant_key(request)])
            self._unscrubbed.add(request)
        erased = [key for (key,) in self._db.execute("SELECT key FROM forgotten WHERE erased IS NULL")]
        for key in erased:
            self._db.execute("UPDATE forgotten SET erased = ? WHERE key = ?", [self._delete(key), key])
            self._forgotten.add(key)
        if linked := self._linked - self._forgotten:
            self._db.executemany("INSERT OR IGNORE INTO forgotten VALUES (?, 0)", [[key] for key in linked])
            # A label may have come before the decision that showed whose it is.
            delete_entries(self._db, self._tally, "waiting AND key IN (SELECT key FROM forgotten)")
            self._forgotten |= linked
        self._linked.clear()
        return erased

    def _meant_key(self, request: ErasureRequest) -> bytes:
        """With people mapped, an id is a decision's only if no person has it and that decision has none."""
        if not self._maps_people:
            return request.decision
        is_person, is_decision = self._db.execute(
            "SELECT EXISTS (SELECT 1 FROM join_entries WHERE instr(person, ?1)) "
            "OR EXISTS (SELECT 1 FROM people WHERE key = ?1) "
            "OR EXISTS (SELECT 1 FROM forgotten WHERE key = ?1), "
            "EXISTS (SELECT 1 FROM join_entries WHERE key = ?2 AND person IS NULL AND NOT waiting)",
            request,
        ).fetchone()
        return request.decision if is_decision and not is_person else request.person

    def _delete(self, key: bytes) -> int:
        own = "instr(person, ?1) OR key = ?1"
        self._linked.update(
            row[0] for row in self._db.execute(f"SELECT key FROM join_entries WHERE {own}", [key])
        )
        entries = delete_entries(self._db, self._tally, own, key)
        return entries + self._db.execute("DELETE FROM people WHERE key = ?", [key]).rowcount

    def finish(self) -> None:
        """Close the requests once no copy of their rows is left. Call it after the transaction."""
        if self._unscrubbed and self._store.scrub():
            for request in self._unscrubbed:
                request.path(self._store.path).unlink(missing_ok=True)
            self._unscrubbed.clear()
