"""Looks: the disjoint runs of events that the tests weigh one after another.

Counts have the shape (looks, groups, 2), holding hits and n. Places have the shape (looks, 2), holding the
event number and the time at the end of each look.
"""

from collections.abc import Iterator

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.state import State

# Events in a look. Longer looks cost less, but pool across sudden changes of base rate and group shares,
# which can open a gap that exists at no moment (Simpson's paradox).
LOOK = 100
# Looks lengthen to keep this many events a group: small groups then still meet, and the cost of an
# event does not grow with the number of groups.
PER_GROUP = 4
_CELLS = 16_384  # looks times groups weighed at once, to stay in the processor's cache


def pad(array: Array, n_groups: int, axis: int = 1) -> Array:
    """Add zeros for groups that are new."""
    shape = list(array.shape)
    shape[axis] = n_groups - shape[axis]
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis) if shape[axis] else array


class Cutter:
    """Cuts events into looks by their number alone, so that batches and outcomes have no say.

    An event comes as its cell: twice its group, plus 1 for a hit. Both methods yield the counts of the looks
    that the events complete, and the index of each look's last event.
    """

    def __init__(self) -> None:
        self.size = LOOK
        self.open = np.zeros((0, 2))
        self.seen = np.zeros(0, bool)

    def cut(self, cells: Array, n_groups: int) -> Iterator[tuple[Array, Array]]:
        self.open, self.seen = pad(self.open, n_groups, 0), pad(self.seen, n_groups, 0)
        start = 0
        while True:
            filled = int(self.open[:, 1].sum())
            looks = min((filled + len(cells) - start) // self.size, _CELLS // n_groups)
            if not looks:
                self.open += _tally(cells[start:], 1, n_groups)[0]
                return
            ends = start - filled + np.arange(1, looks + 1) * self.size
            places = np.repeat(np.arange(looks) * 2 * n_groups, self.size)[filled:]
            places += cells[start : ends[-1]]
            counts = _tally(places, looks, n_groups)
            counts[0] += self.open
            self.open[:] = 0
            seen = np.logical_or.accumulate(counts[..., 1] > 0) | self.seen
            crowded = seen.sum(1) * PER_GROUP > self.size
            if crowded[-1]:
                looks = int(crowded.argmax()) + 1
                self.size *= 2
            self.seen, start = seen[looks - 1].copy(), ends[looks - 1]
            yield counts[:looks], ends[:looks] - 1

    def whole(self, cells: Array, n_groups: int, weights: Array) -> Iterator[tuple[Array, Array]]:
        """Merged counts have no order, so they are never cut: they close one look, or wait for more."""
        self.open = pad(self.open, n_groups, 0) + _tally(cells, 1, n_groups, weights)[0]
        if self.open[:, 1].sum() >= max(LOOK, PER_GROUP * np.count_nonzero(self.open[:, 1])):
            counts, self.open = self.open[None], np.zeros_like(self.open)
            yield counts, np.array([len(cells) - 1])

    def state(self) -> State:
        return dict(vars(self))

    def restore(self, state: State) -> None:
        vars(self).update(state)


def _tally(cells: Array, looks: int, n_groups: int, weights: Array | None = None) -> Array:
    pairs = np.bincount(cells, weights, looks * n_groups * 2).reshape(looks, n_groups, 2)
    counts: Array = pairs @ np.array([[0.0, 1.0], [1.0, 1.0]])  # from misses and hits to hits and n
    return counts


class Marks:
    """Running totals at past moments, where a change may have begun. They thin out with age.

    About four are kept for each doubling of age, and which ones depends only on how many were ever added.
    """

    def __init__(self, width: int) -> None:
        self.numbers = np.zeros(1, np.int64)
        self.totals = np.zeros((1, 0, width))
        self.places = np.zeros((1, 2))

    def add(self, amounts: Array, places: Array) -> None:
        self.thin()
        totals = pad(self.totals, amounts.shape[1])
        self.totals = np.concatenate([totals, totals[-1] + amounts.cumsum(0)])
        self.places = np.concatenate([self.places, places])
        self.numbers = np.concatenate([self.numbers, self.numbers[-1] + 1 + np.arange(len(places))])

    def kept(self, row: int) -> Array:
        """The rows that are, or were, kept when `row` was the newest."""
        age = self.numbers[row] - self.numbers
        return np.flatnonzero((age >= 0) & ((age < 8 * (self.numbers & -self.numbers)) | (self.numbers == 0)))

    def thin(self) -> None:
        kept = self.kept(-1)
        self.numbers, self.totals, self.places = self.numbers[kept], self.totals[kept], self.places[kept]

    def state(self) -> State:
        self.thin()
        return dict(vars(self))

    def restore(self, state: State) -> None:
        vars(self).update(state)
