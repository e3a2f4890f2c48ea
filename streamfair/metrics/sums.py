"""Sparse tables of sums, for what does not fit a row of the table of counts: strata, histograms and the like.

A `Summer` (in sum_buckets.py) says what a batch of events adds to such a table. Windows, the history and
merging then keep the table beside the counts, in `Counts.sums`, without knowing what its cells mean.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array

Key = tuple[str, ...]  # a group's name or NO_GROUP, and then whatever names the cell
NO_GROUP = ""
OVERFLOWED: Key = (NO_GROUP, "(overflow)")  # holds the cells that came after `Summer.max_cells` others


@dataclass(frozen=True)
class Sums:
    """The cells that are in use: `values` has a row for each of the distinct `keys`.

    >>> sums = Sums.gather([("f", "web"), ("m", "web")], np.array([0, 0, 1]), [np.array([1.0, 2.0, 4.0])])
    >>> Sums.merge([sums, sums]).values.tolist()
    [[6.0], [8.0]]
    """

    keys: Sequence[Key]
    values: Array

    @classmethod
    def gather(cls, keys: Sequence[Key], codes: Array, columns: Sequence[Array]) -> Self:
        """Sum some columns of events by cell. `codes` gives each event's place in `keys`."""
        values = np.stack([np.bincount(codes, own, len(keys)) for own in columns], axis=1, dtype=float)
        used = np.flatnonzero(values.any(1))
        return cls([keys[code] for code in used.tolist()], values[used])

    @classmethod
    def merge(cls, parts: Iterable["Sums"]) -> Self:
        """Add one or more tables of the same summer."""
        parts = list(parts)
        places: dict[Key, int] = {}
        codes = [places.setdefault(key, len(places)) for part in parts for key in part.keys]
        values = np.concatenate([part.values for part in parts])
        return cls(list(places), add_by_code(np.array(codes, np.intp), values, len(places)))

    def respelled(self, spellings: Mapping[str, str]) -> "Sums":
        """The same cells, with other names for some groups."""
        if all(name == spelling for name, spelling in spellings.items()):
            return self
        return Sums([(spellings.get(key[0], key[0]), *key[1:]) for key in self.keys], self.values)


def add_by_code(codes: Array, rows: Array, n_codes: int) -> Array:
    """A row for each code, with the sum of the rows that have that code."""
    width = rows.shape[1]
    places = codes.astype(np.intp)[:, None] * width + np.arange(width)
    sums = np.bincount(places.ravel(), rows.ravel(), n_codes * width)
    return sums.astype(float, copy=False).reshape(n_codes, width)


def merge_tables(parts: Iterable[Mapping[str, Sums]]) -> dict[str, Sums]:
    """Add the tables that have the same name."""
    by_name: dict[str, list[Sums]] = {}
    for part in parts:
        for name, sums in part.items():
            by_name.setdefault(name, []).append(sums)
    return {name: own[0] if len(own) == 1 else Sums.merge(own) for name, own in by_name.items()}
