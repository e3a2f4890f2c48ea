"""The history's tables: counts, scores, tallies of records and a journal, each by calendar day."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.times import UNDATED
from streamfair.state.histograms import (
    decode_histogram,
    encode_histogram,
    merge_histograms,
    thin_histogram,
)

Days = tuple[int, int]  # the first and the last day number, both included
JournalKind = Literal["alert", "gap"]

_WITHIN = "day BETWEEN ? AND ?"
_OF_GROUP = "(day, slice, attribute, name) = (?, ?, ?, ?)"
_ABSORBED = 8  # A new histogram absorbs the stored ones up to this many times its size.
_MAX_UNMERGED = 200_000  # scores of one group that a reader holds before it merges them
_GOLDEN_RATIO = 0.618_033_988_75  # Its multiples are spread evenly between whole numbers.


class CountsKey(NamedTuple):
    day: int
    model: str
    slice: str
    attribute: str
    group: str


class ScoresKey(NamedTuple):
    day: int
    slice: str
    attribute: str
    group: str


class HistoryTables:
    """Reads and writes the history. `columns` names the columns of the table of counts."""

    def __init__(self, db: sqlite3.Connection, columns: Sequence[str]) -> None:
        self._db = db
        self._columns = columns

    def _stored_columns(self) -> set[str]:
        return {name for (name,) in self._db.execute("SELECT name FROM pragma_table_info('counts')")}

    def add_missing_columns(self) -> None:
        stored = self._stored_columns()
        for name in self._columns:
            if name not in stored:
                self._db.execute(f"ALTER TABLE counts ADD COLUMN {name} REAL DEFAULT 0")

    def add_counts(self, rows: Iterable[tuple[CountsKey, Sequence[float]]], width: int) -> None:
        """Each row has so many of the first columns."""
        columns = self._columns[:width]
        names = ["day", "model", "slice", "attribute", "name", *columns]
        additions = ", ".join(f"{name} = {name} + excluded.{name}" for name in columns)
        self._db.executemany(
            f"INSERT INTO counts ({', '.join(names)}) VALUES ({', '.join('?' for _ in names)}) "
            f"ON CONFLICT DO UPDATE SET {additions}",
            ((*key, *cells) for key, cells in rows),
        )

    def read_counts(self, by: Literal["slice", "day"], days: Days) -> dict[Any, dict[str, Array]]:
        """By model, attribute and either slice or day, the cells of each group."""
        stored = self._stored_columns()
        sums = ", ".join(f"total({name})" if name in stored else "0.0" for name in self._columns)
        keys = f"model, attribute, {by}, name"
        query = f"SELECT {keys}, {sums} FROM counts WHERE {_WITHIN} GROUP BY {keys} ORDER BY {keys}"
        tables: dict[Any, dict[str, Array]] = defaultdict(dict)
        for model, attribute, part, group, *cells in self._db.execute(query, days):
            tables[model, attribute, part][group] = np.array(cells)
        return tables

    def add_scores(self, key: ScoresKey, histogram: Array) -> None:
        """A group's day is stored in pieces of growing size, so that a large one is seldom rewritten."""
        query = f"DELETE FROM scores WHERE {_OF_GROUP} AND NOT thinned AND size <= ? RETURNING data"
        while smaller := self._db.execute(query, [*key, _ABSORBED * len(histogram)]).fetchall():
            histogram = merge_histograms([histogram, *(decode_histogram(data) for (data,) in smaller)])
        self._insert_scores(key, histogram, thinned=False)

    def _insert_scores(self, key: ScoresKey, histogram: Array, thinned: bool) -> None:
        row = [*key, len(histogram), encode_histogram(histogram), thinned]
        self._db.execute("INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def thin_scores(self, days: Days) -> None:
        """Keep at most `THIN_SIZE` scores for each group on each of these days."""
        query = f"SELECT DISTINCT day, slice, attribute, name FROM scores WHERE {_WITHIN} AND thinned = 0"
        for key in map(ScoresKey._make, self._db.execute(query, days).fetchall()):
            pieces = self._db.execute(f"DELETE FROM scores WHERE {_OF_GROUP} RETURNING data", key).fetchall()
            histogram = merge_histograms(decode_histogram(data) for (data,) in pieces)
            histogram = thin_histogram(histogram, phase=key.day * _GOLDEN_RATIO % 1)
            self._insert_scores(key, histogram, thinned=True)

    def read_scores(self, days: Days) -> dict[tuple[str, str], dict[str, Array]]:
        """By slice and attribute, the histogram of each group."""
        pieces: dict[tuple[str, str, str], list[Array]] = defaultdict(list)
        unmerged: dict[tuple[str, str, str], int] = defaultdict(int)
        query = f"SELECT slice, attribute, name, size, data FROM scores WHERE {_WITHIN}"
        for slice_name, attribute, group, size, data in self._db.execute(query, days):
            key = slice_name, attribute, group
            pieces[key].append(decode_histogram(data))
            unmerged[key] += size
            if unmerged[key] > _MAX_UNMERGED + 4 * len(pieces[key][0]):
                pieces[key] = [merge_histograms(pieces[key])]
                unmerged[key] = 0
        scores: dict[tuple[str, str], dict[str, Array]] = defaultdict(dict)
        for (slice_name, attribute, group), own in pieces.items():
            scores[slice_name, attribute][group] = merge_histograms(own)
        return dict(scores)

    def has_thinned_scores(self, days: Days) -> bool:
        query = f"SELECT 1 FROM scores WHERE {_WITHIN} AND thinned"
        return self._db.execute(query, days).fetchone() is not None

    def add_tallies(self, tallies: Mapping[tuple[int, str], int]) -> None:
        """Add to the tally of records under each day and name."""
        self._db.executemany(
            "INSERT INTO tallies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET n = n + excluded.n",
            ((day, name, n) for (day, name), n in tallies.items()),
        )

    def read_tallies(self, days: Days) -> dict[str, int]:
        return dict(self._db.execute(f"SELECT name, sum(n) FROM tallies WHERE {_WITHIN} GROUP BY name", days))

    def read_undated_tallies(self) -> dict[str, int]:
        return self.read_tallies((UNDATED, UNDATED))

    def add_journal_entry(self, day: int, kind: JournalKind, body: Mapping[str, Any]) -> None:
        self._db.execute(
            "INSERT INTO journal VALUES (?, ?, ?)", [day, kind, msgspec.json.encode(body).decode()]
        )

    def read_journal(self, kind: JournalKind, days: Days) -> list[dict[str, Any]]:
        query = f"SELECT body FROM journal WHERE {_WITHIN} AND kind = ? ORDER BY rowid"
        return [msgspec.json.decode(body) for (body,) in self._db.execute(query, [*days, kind])]
