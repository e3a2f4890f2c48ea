"""Ids are stored only as salted hashes, and a person can be erased for good."""

import time
from collections import Counter
from contextlib import closing, suppress
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair.columns import Array, to_list
from streamfair.engine.cases import delete
from streamfair.engine.config import Config
from streamfair.engine.index import KEY_BYTES
from streamfair.engine.store import InUseError, Store, explained
from streamfair.errors import InputError, RunError

_PATIENCE = 60  # seconds that `forget` waits for a running service


def hashed(ids: Any, salt: bytes, kind: bytes = b"id") -> list[Any]:
    keys: list[bytes | None] = []
    fresh = blake2b(digest_size=KEY_BYTES, salt=salt, person=kind).copy
    for text in to_list(ids.cast(pa.binary())):
        hasher = fresh()
        hasher.update(text or b"")
        keys.append(text and hasher.digest())
    return keys


class Keys:
    """Hashes ids, and knows which of them are forgotten."""

    def __init__(self, store: Store) -> None:
        self._db, self._salt = store.db, store.salt
        self._forgotten = {key for (key,) in self._db.execute("SELECT key FROM forgotten")}
        self._linked: set[bytes] = set()  # the ids of forgotten people's new decisions

    def of_ids(self, ids: Any) -> list[Any]:
        return hashed(ids, self._salt)

    def of_people(self, ids: Any) -> list[Any]:
        return hashed(ids, self._salt, b"person")

    def forgotten(self, events: pa.Table, are_people: bool = False) -> Array:
        """Which of the events belong to a forgotten person."""
        if not self._forgotten:
            return np.zeros(len(events), bool)
        none = [None] * len(events)
        hashes = self.of_people if are_people else self.of_ids
        ids = hashes(events["id"]) if "id" in events.column_names else none
        people = self.of_people(events["person"]) if "person" in events.column_names else none
        found = [not self._forgotten.isdisjoint(pair) for pair in zip(ids, people, strict=True)]
        self._linked |= {key for key, gone in zip(ids, found, strict=True) if gone and key} - self._forgotten
        return np.array(found, bool)

    def erase(self, tally: Counter[str]) -> bool:
        """Carry out the open requests, in a transaction. Returns whether there were any."""
        db = self._db
        asked = [key for (key,) in db.execute("SELECT key FROM forgotten WHERE erased IS NULL")]
        for key in asked:
            cases = db.execute("SELECT key FROM cases WHERE person = ?1 OR key = ?1", [key]).fetchall()
            # Their labels name only the decision, so its id is forgotten as well.
            self._linked.update(case for (case,) in cases)
            n = delete(db, tally, "person = ?1 OR key = ?1", key) if cases else 0
            n += db.execute("DELETE FROM people WHERE key = ?", [key]).rowcount
            db.execute("UPDATE forgotten SET erased = ? WHERE key = ?", [n, key])
        db.executemany("INSERT OR IGNORE INTO forgotten VALUES (?, 0)", ([key] for key in self._linked))
        self._forgotten.update(asked, self._linked)
        self._linked.clear()
        return bool(asked)


def scrub(store: Store) -> None:
    """Empty the write-ahead log, which still holds copies of erased rows."""
    store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def forget(config: Config, person: str) -> int:
    """Erase a person, or a decision when no person is mapped. Returns how many rows went."""
    if not (config.fields.person or config.fields.id) or not person.strip():
        raise InputError("Give an id. Without fields.person or fields.id, nothing is stored about anyone.")
    with explained(config.state_path), closing(Store(config.state_path, owner=False)) as store:
        if "spark" in store.load():
            raise InputError(
                "`forget` cannot erase from a state that runs with --spark. There a decision is erased when "
                "its retention ends, or with the state and Spark's checkpoint folder."
            )
        keys = Keys(store)
        (key,) = (keys.of_people if config.fields.person else keys.of_ids)(pa.array([person.strip()]))
        store.db.execute("REPLACE INTO forgotten VALUES (?, NULL)", [key])
        deadline = time.monotonic() + _PATIENCE
        while (
            erased := store.db.execute("SELECT erased FROM forgotten WHERE key = ?", [key]).fetchone()[0]
        ) is None:
            if time.monotonic() > deadline:
                raise RunError(
                    "The request is stored, but the service has not yet saved a checkpoint to carry it out."
                )
            # A running service does it at its next checkpoint. With none running, do it here.
            with (
                suppress(InUseError),
                closing(Store(config.state_path, owner=True)) as owned,
                owned.transaction(),
            ):
                state = owned.load()
                tally = Counter[str](state.get("joins", {}))
                Keys(owned).erase(tally)
                if state:
                    owned.save(state | {"joins": dict(tally)})
            time.sleep(0.1)
        scrub(store)
        return int(erased)
