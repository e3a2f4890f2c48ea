"""Find a stored row by its key.

A B-tree on random keys rewrites a page for nearly every insert. So rows go to disk in arrival order, and
this index, at 16 bytes a key, lives in memory and is rebuilt at the start.
"""

from collections.abc import Sequence

import numpy as np

from streamfair.columns import Array

KEY_BYTES = 16
_MAX_RUN = 2_000_000  # bounds the time and memory of one merge


def _prefixes(keys: Sequence[bytes]) -> Array:
    return np.frombuffer(b"".join(keys), np.int64)[:: KEY_BYTES // 8]


class Index:
    """Sorted runs of key prefixes with their row numbers, oldest run first."""

    def __init__(self) -> None:
        self._runs: list[tuple[Array, Array]] = []

    def add(self, keys: Sequence[bytes], numbers: Sequence[int]) -> None:
        """Index rows, whose numbers rise."""
        if not keys:
            return
        prefixes, rows = _prefixes(keys), np.array(numbers)
        while self._runs and len(self._runs[-1][0]) <= min(2 * len(rows), _MAX_RUN - len(rows)):
            older = self._runs.pop()
            prefixes, rows = np.concatenate([older[0], prefixes]), np.concatenate([older[1], rows])
        order = np.argsort(prefixes, kind="stable")
        self._runs.append((prefixes[order], rows[order]))

    def find(self, keys: Sequence[bytes]) -> list[int]:
        """The newest row of each key that may be stored. The row itself has the last word."""
        wanted = np.unique(_prefixes(keys))
        found = np.full(len(wanted), -1)
        for prefixes, rows in self._runs:
            places = np.searchsorted(prefixes, wanted, "right") - 1
            hit = prefixes[places] == wanted
            found[hit] = rows[places[hit]]
        numbers: list[int] = np.sort(found[found >= 0]).tolist()
        return numbers

    def drop_before(self, number: int) -> None:
        """Free the runs whose rows have all been deleted."""
        while self._runs and self._runs[0][1].max() < number:
            del self._runs[0]
