"""The history's table of sparse sums: one row for each day and table of sums."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.state.history import Days

Cells = tuple[list[tuple[str, ...]], Array]  # the keys of some cells, and a row of sums for each

_BODY = msgspec.msgpack.Decoder(tuple[list[tuple[str, ...]], bytes])
_FASTEST = 1  # zlib's level


class SumsKey(NamedTuple):
    day: int
    model: str
    slice: str
    attribute: str
    name: str


class SumsTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def create(self) -> None:
        self._db.execute(
            "CREATE TABLE IF NOT EXISTS sums (day INTEGER, model TEXT, slice TEXT, attribute TEXT, "
            "name TEXT, body BLOB, PRIMARY KEY (day, model, slice, attribute, name))"
        )

    def write(self, key: SumsKey, keys: Sequence[tuple[str, ...]], values: Array) -> None:
        body = zlib.compress(msgspec.msgpack.encode([keys, values.astype("<f8").tobytes()]), _FASTEST)
        self._db.execute("INSERT OR REPLACE INTO sums VALUES (?, ?, ?, ?, ?, ?)", [*key, body])

    def read_one(self, key: SumsKey) -> Cells | None:
        query = "SELECT body FROM sums WHERE (day, model, slice, attribute, name) = (?, ?, ?, ?, ?)"
        row = self._db.execute(query, key).fetchone()
        return None if row is None else _decode(row[0])

    def read(self, days: Days) -> Iterator[tuple[SumsKey, Cells]]:
        """A state that no service has opened since it was upgraded has no such table, and so no sums."""
        if self._db.execute("SELECT 1 FROM pragma_table_list('sums')").fetchone():
            for *key, body in self._db.execute("SELECT * FROM sums WHERE day BETWEEN ? AND ?", days):
                yield SumsKey(*key), _decode(body)


def _decode(body: bytes) -> Cells:
    keys, values = _BODY.decode(zlib.decompress(body))
    return keys, np.frombuffer(values, "<f8").reshape(len(keys), -1)
