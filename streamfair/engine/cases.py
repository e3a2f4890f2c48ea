"""What is kept about each id, on disk until its retention ends."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from streamfair.engine.index import Index
from streamfair.engine.store import Store


class Decision(msgspec.Struct, array_like=True, gc=False):
    slice: str | None
    decision: int | None
    score: float | None
    label: int  # the one that it came with
    details: tuple[Any, ...] | None  # what a late label will need: the time, groups and features
    served: int = -1  # by the learner
    served_score: float | None = None
    labeled_at: float | None = None  # the arrival of a late label


class Body(msgspec.Struct, array_like=True, gc=False):
    decisions: list[Decision]  # one for each slice
    first_label: int = -1
    label: int = -1


class Case(msgspec.Struct, gc=False):
    number: int
    key: bytes
    person: bytes | None
    until: float
    body: Body


class Cases:
    """Cases by key. Changes stay in memory until `save`, so the file is locked only for a checkpoint.

    `tally` follows how many cases are `pending` a label, and how many labels are `waiting` for a decision.
    """

    def __init__(self, store: Store, tally: Counter[str], labeled: bool, count: int) -> None:
        self._db, self._tally, self._labeled = store.db, tally, labeled
        self.count = self._indexed = count
        self.open: dict[bytes, Case] = {}
        self._touched: list[Case] = []
        self._index = Index()
        self._encode, self._decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Body).decode
        rows = self._db.execute("SELECT key, number FROM cases ORDER BY number")
        while chunk := rows.fetchmany(250_000):
            self._index.add([row[0] for row in chunk], [row[1] for row in chunk])

    def load(self, keys: Sequence[bytes]) -> None:
        """Put the stored cases with these keys in `open`."""
        rows = self._db.execute(
            "SELECT number, key, person, until, body, pending, waiting FROM cases "
            "WHERE number IN (SELECT value FROM json_each(?))",
            [msgspec.json.encode(self._index.find(keys)).decode()],
        )
        for number, key, person, until, body, pending, waiting in rows:
            if key not in self.open:
                self.open[key] = case = Case(number, key, person, until, self._decode(body))
                self._touched.append(case)
                self._tally["pending"] -= pending  # counted again when it is saved
                self._tally["waiting"] -= waiting

    def create(self, key: bytes, until: float) -> Case:
        self.open[key] = case = Case(self.count, key, None, until, Body([]))
        self.count += 1
        self._touched.append(case)
        return case

    def save(self, now: float) -> None:
        """Write the changes, and delete what had expired by `now`."""
        cases, encode = self._touched, self._encode
        pending = [self._labeled and case.body.label < 0 for case in cases]
        waiting = [not case.body.decisions for case in cases]
        self._db.executemany(
            "REPLACE INTO cases VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                # sqlite3 binds ints and bytearrays directly, but looks for an adapter for bools and bytes.
                (c.number, bytearray(c.key), c.person, c.until, +p, +w, bytearray(encode(c.body)))
                for c, p, w in zip(cases, pending, waiting, strict=True)
            ],
        )
        self._tally.update(pending=sum(pending), waiting=sum(waiting))
        new = [case for case in cases if case.number >= self._indexed]
        self._index.add([case.key for case in new], [case.number for case in new])
        self._indexed, self._touched = self.count, []
        self.open.clear()
        if delete(self._db, self._tally, "until < ?", now):
            (oldest,) = self._db.execute("SELECT min(number) FROM cases").fetchone()
            self._index.drop_before(self.count if oldest is None else oldest)


def delete(db: Any, tally: Counter[str], condition: str, *values: Any) -> int:
    """Delete cases. Those that never met their other half count as expired or orphaned."""
    query = f"SELECT count(*), total(pending), total(waiting) FROM cases WHERE {condition}"
    n, pending, waiting = map(int, db.execute(query, values).fetchone())
    db.execute(f"DELETE FROM cases WHERE {condition}", values)
    tally.update(pending=-pending, expired=pending, waiting=-waiting, orphaned=waiting)
    return n
