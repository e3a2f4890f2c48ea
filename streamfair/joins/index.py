"""Find stored rows by their keys.

A B-tree on random keys rewrites a page for nearly every insert. So rows go to disk in arrival order, and
this index, at 8 bytes a row, lives in memory and is rebuilt at the start.
"""

import mmap
from dataclasses import dataclass

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.joins.hashing import key_prefixes

# An item is 32 bits of a key, which are called its fingerprint, above the 32 bits of its row's address.
_ADDRESS_BITS = np.uint64(2**32 - 1)
_FINGERPRINT_BITS = ~_ADDRESS_BITS
MAX_ADDRESS = 2**32 - 2
_REMOVED = _ADDRESS_BITS  # in place of an address
_LONG_RUN = 2_000_000  # items, up to which runs are merged whatever share of the index they hold
_MAX_SHARE = 1 / 4  # of the index in a longer run, which bounds the memory that a merge takes


@dataclass
class _Run:
    items: Array  # in order of their fingerprints
    n_removed: int = 0

    def places(self, fingerprints: Array) -> Array:
        """Where the items with these sorted fingerprints are."""
        starts = self.items.searchsorted(fingerprints)
        found = np.flatnonzero(self.items.take(starts, mode="clip") & _FINGERPRINT_BITS == fingerprints)
        starts = starts[found]
        following = self.items.take(starts + 1, mode="clip") & _FINGERPRINT_BITS
        has_more = following == fingerprints[found]
        counts = np.ones(len(found), np.int64)
        stops = self.items.searchsorted(following[has_more] | _ADDRESS_BITS, "right")
        counts[has_more] = stops - starts[has_more]
        return ranges(starts, counts)

    def remove(self, places: Array) -> None:
        self.items[places] |= _REMOVED
        self.n_removed += len(places)

    def kept(self) -> Array:
        return self.items[self.items & _ADDRESS_BITS != _REMOVED] if self.n_removed else self.items


class KeyIndex:
    """Sorted runs of fingerprints with their rows' addresses. A key may have several rows."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []

    def add(self, keys: Array, addresses: Array) -> None:
        if not len(keys):
            return
        parts = [np.sort(_fingerprints(keys) | addresses.astype(np.uint64))]
        size = len(keys)
        longest = max(_LONG_RUN, _MAX_SHARE * sum(len(run.items) for run in self._runs))
        while self._runs and len(self._runs[-1].items) <= min(2 * size, longest - size):
            parts.append(self._runs.pop().kept())
            size += len(parts[-1])
        # The allocator would keep the memory of the runs that are merged away, and a mapping gives it back.
        memory = mmap.mmap(-1, sum(part.nbytes for part in parts), access=mmap.ACCESS_COPY)
        items = np.concatenate(parts, out=np.frombuffer(memory, np.uint64))
        del parts
        items.sort(kind="stable")  # It merges the sorted parts.
        self._runs.append(_Run(items))
        self._runs.sort(key=lambda run: -len(run.items))

    def find(self, keys: Array, remove: bool = False) -> Array:
        """In order, the addresses of all rows of these keys, and of any other with one's fingerprint."""
        wanted = _distinct(_fingerprints(keys))
        found = [np.zeros(0, np.uint64)]
        for run in self._runs:
            places = run.places(wanted)
            addresses = run.items[places] & _ADDRESS_BITS
            is_there = addresses != _REMOVED
            found.append(addresses[is_there])
            if remove:
                run.remove(places[is_there])
        self._shrink()
        return np.sort(np.concatenate(found)).astype(np.int64)

    def remove(self, keys: Array, addresses: Array) -> None:
        """Remove just the rows at these addresses."""
        wanted = _distinct(_fingerprints(keys))
        for run in self._runs:
            places = run.places(wanted)
            run.remove(places[np.isin((run.items[places] & _ADDRESS_BITS).astype(np.int64), addresses)])
        self._shrink()

    def _shrink(self) -> None:
        runs = (_Run(run.kept()) if run.n_removed > len(run.items) / 2 else run for run in self._runs)
        self._runs = [run for run in runs if len(run.items)]


def ranges(starts: Array, counts: Array) -> Array:
    """Runs of consecutive numbers, one after another.

    >>> ranges(np.array([10, 3]), np.array([2, 3])).tolist()
    [10, 11, 3, 4, 5]
    """
    numbers: Array = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    return numbers


def _fingerprints(keys: Array) -> Array:
    fingerprints: Array = key_prefixes(keys).view(np.uint64) & _FINGERPRINT_BITS
    return fingerprints


def _distinct(values: Array) -> Array:
    """Like `np.unique`, whose hash table is several times slower on values that are nearly all distinct."""
    values = np.sort(values)
    return np.delete(values, np.flatnonzero(values[1:] == values[:-1]))
