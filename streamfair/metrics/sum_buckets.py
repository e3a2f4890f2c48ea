"""How one attribute's tables of sums are held: each cell has a number, and sums are kept by bucket."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.codes import rows_by_code
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.sums import OVERFLOWED, Key, Sums, add_by_code
from streamfair.state import State

MAX_CELLS = 2**20  # of one table, whatever its summer allows


class Summer(Protocol):
    """Says what events add to one table of sums. It has no state."""

    @property
    def name(self) -> str:
        """What the cells mean. The table is stored under it, so another meaning or width needs another."""

    @property
    def windowed(self) -> bool:
        """Whether windows keep the table too, besides the totals and the history."""

    @property
    def max_cells(self) -> int: ...

    def __call__(self, batch: EventBatch, rows: Array, groups: Sequence[str]) -> Sums:
        """`rows` gives each event's place in `groups`, where non-answers are `UNKNOWN`."""


class WholeSummer:
    """Marks a summer whose table is of no use once it has overflowed. From then on it is not called."""


class Entries(NamedTuple):
    """Rows of sums, each under a number."""

    codes: Array
    values: Array

    @classmethod
    def combine(cls, parts: Sequence["Entries"]) -> Self:
        """The sum under each number, in rising order of the numbers."""
        given = np.concatenate([part.codes for part in parts])
        values = np.concatenate([part.values for part in parts], dtype=float)
        codes, firsts, places = np.unique(given, return_index=True, return_inverse=True)
        if len(codes) == len(given):
            return cls(codes, values[firsts])
        return cls(codes, add_by_code(places, values, len(codes)))


class CellIndex:
    """Numbers the cells of each table, for all the windows of an attribute."""

    def __init__(self, summers: Sequence[Summer]) -> None:
        self.summers = {summer.name: summer for summer in summers}
        self.widths: dict[str, int] = {}  # of the tables that are spoiled
        self._keys: dict[str, list[Key]] = {}
        self._numbers: dict[str, dict[Key, int]] = {}

    def number(self, name: str, sums: Sums) -> Entries:
        """Sums under the numbers of their cells, admitting new cells while there is room."""
        numbers = self._numbers.setdefault(name, {})
        codes = [numbers[key] if key in numbers else self._admit(name, key) for key in sums.keys]
        return Entries(np.array(codes, np.int64), sums.values)

    def _admit(self, name: str, key: Key) -> int:
        keys = self._keys.setdefault(name, [])
        if len(keys) >= min(self.summers[name].max_cells, MAX_CELLS - 1):
            key = OVERFLOWED
        if key not in self._numbers[name]:
            self._numbers[name][key] = len(keys)
            keys.append(key)
        return self._numbers[name][key]

    def is_spoiled(self, name: str) -> bool:
        return isinstance(self.summers[name], WholeSummer) and OVERFLOWED in self._numbers.get(name, ())

    def name(self, name: str, entries: Entries) -> Sums:
        """Undo `number`."""
        keys = self._keys.get(name, [])
        return Sums([keys[code] for code in entries.codes.tolist()], entries.values)

    def state(self) -> State:
        return dict(self._keys)

    def restore(self, state: State) -> None:
        self._keys = {name: [tuple(key) for key in keys] for name, keys in state.items()}
        self._numbers = {
            name: {key: number for number, key in enumerate(keys)} for name, keys in self._keys.items()
        }


@dataclass(frozen=True)
class Summands:
    """Events with their groups. Each table's sums are worked out once, however many windows take them."""

    index: CellIndex
    batch: EventBatch
    rows: Array
    groups: Sequence[str]

    def __getitem__(self, chosen: Array) -> Self:
        if chosen.dtype == bool and chosen.all():
            return self
        return replace(self, batch=self.batch[chosen], rows=self.rows[chosen])

    @cached_property
    def _entries(self) -> dict[str, Entries]:
        return {}

    def entries(self, name: str) -> Entries:
        if name not in self._entries:
            summer = self.index.summers[name]
            if self.index.is_spoiled(name):
                if name not in self.index.widths:
                    self.index.widths[name] = summer(self.batch[:0], self.rows[:0], self.groups).values.shape[
                        1
                    ]
                sums = Sums([OVERFLOWED], np.ones((1, self.index.widths[name])))
            else:
                sums = summer(self.batch, self.rows, self.groups)
            self._entries[name] = self.index.number(name, sums)
        return self._entries[name]

    def by_bucket(self, buckets: Array) -> list[tuple[int, Self]]:
        """The events of each bucket, given the bucket of each event."""
        codes, distinct = factorize(buckets)
        if len(distinct) <= 1:
            return [(bucket, self) for bucket in distinct]
        return [(distinct[code], self[rows]) for code, rows in rows_by_code(codes)]


class SumBuckets:
    """Some tables by numbered bucket. An entry's code is its bucket times `MAX_CELLS`, plus its cell.

    A restored table that is not among `names` is kept as it is, in case its summer returns.
    """

    def __init__(self, index: CellIndex, names: Sequence[str]) -> None:
        self._index = index
        self._names = names
        self._tables: dict[str, Entries] = {}

    def add(self, parts: Sequence[tuple[int, Summands]]) -> None:
        """Add events, each part to its bucket."""
        for name in self._names if parts else ():
            self._add(name, [_in_bucket(bucket, part.entries(name)) for bucket, part in parts])

    def _add(self, name: str, parts: Sequence[Entries]) -> None:
        new = Entries.combine(parts)
        if name not in self._tables:
            self._tables[name] = new
            return
        codes, values = self._tables[name]
        places = np.searchsorted(codes, new.codes)
        is_known = np.searchsorted(codes, new.codes, "right") > places
        values[places[is_known]] += new.values[is_known]
        if not is_known.all():
            before = places[~is_known]
            self._tables[name] = Entries(
                np.insert(codes, before, new.codes[~is_known]),
                np.insert(values, before, new.values[~is_known], axis=0),
            )

    def drop_through(self, bucket: float) -> None:
        for name in self._tables:
            self._tables[name] = self._within(name, bucket, np.inf)

    def _within(self, name: str, after: float, last: float) -> Entries:
        codes, values = self._tables[name]
        start, stop = np.searchsorted(codes // MAX_CELLS, [after, last], "right")
        return Entries(codes[start:stop], values[start:stop])

    def buckets(self) -> list[int]:
        return sorted({int(b) for codes, _ in self._tables.values() for b in np.unique(codes // MAX_CELLS)})

    def sums(self, after: float = -np.inf, last: float = np.inf) -> dict[str, Sums]:
        """Each table that has any cells, added over the buckets past `after`, up to `last`."""
        tables = {name: self._within(name, after, last) for name in self._names if name in self._tables}
        return {
            name: self._index.name(name, Entries.combine([Entries(codes % MAX_CELLS, values)]))
            for name, (codes, values) in tables.items()
            if len(codes)
        }

    def merge(self, other: "SumBuckets", spellings: Mapping[str, str], shift: int = 0) -> None:
        """Add another's buckets, `shift` buckets later. `spellings` has the names here of its groups."""
        for bucket in other.buckets():
            for name, sums in other.sums(bucket - 1, bucket).items():
                if name in self._names:
                    entries = self._index.number(name, sums.respelled(spellings))
                    self._add(name, [_in_bucket(bucket + shift, entries)])

    def state(self) -> State:
        return {name: {"codes": codes, "values": values} for name, (codes, values) in self._tables.items()}

    def restore(self, state: State) -> None:
        self._tables = {
            name: Entries(table["codes"].copy(), table["values"].copy()) for name, table in state.items()
        }


def _in_bucket(bucket: int, entries: Entries) -> Entries:
    return Entries(bucket * MAX_CELLS + entries.codes, entries.values)
