"""Find a stored row by its key.

A B-tree on random keys rewrites a page for nearly every insert. So rows go to disk in arrival order, and
this index, at 16 bytes a key, lives in memory and is rebuilt at the start.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.joins.hashing import key_prefixes

_MAX_RUN = 2_000_000  # bounds the time and memory of one merge


class _Run(NamedTuple):
    prefixes: Array  # in rising order
    rows: Array


class KeyIndex:
    """Sorted runs of key prefixes with their row numbers, oldest run first."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []

    def add(self, keys: Sequence[bytes], numbers: Sequence[int]) -> None:
        """Index rows, whose numbers rise."""
        if not keys:
            return
        prefixes = key_prefixes(keys)
        rows = np.array(numbers)
        while self._runs and len(self._runs[-1].rows) <= min(2 * len(rows), _MAX_RUN - len(rows)):
            older = self._runs.pop()
            prefixes = np.concatenate([older.prefixes, prefixes])
            rows = np.concatenate([older.rows, rows])
        order = np.argsort(prefixes, kind="stable")
        self._runs.append(_Run(prefixes[order], rows[order]))

    def find(self, keys: Sequence[bytes]) -> list[int]:
        """The newest row with the prefix of each key. It may have been deleted, or hold another key."""
        wanted = np.unique(key_prefixes(keys))
        found = np.full(len(wanted), -1)
        for prefixes, rows in self._runs:
            places = np.searchsorted(prefixes, wanted, "right") - 1
            hit = prefixes[places] == wanted
            found[hit] = rows[places[hit]]
        numbers: list[int] = np.sort(found[found >= 0]).tolist()
        return numbers

    def drop_before(self, number: int) -> None:
        """Free the runs whose rows have all been deleted."""
        while self._runs and self._runs[0].rows.max() < number:
            del self._runs[0]
