"""Looks: the disjoint stretches of events that the tests weigh one after another."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.events import Stamps
from streamfair.alerts.records import Moment
from streamfair.alerts.sorted_runs import SortedRuns
from streamfair.alerts.spreading import BLOCK
from streamfair.metrics.counts import widen
from streamfair.state import State

# Events in a look. Longer looks cost less, but pool across sudden changes of base rate and group shares,
# which can open a gap that exists at no moment (Simpson's paradox).
LOOK = 100
# Looks lengthen to keep this many events a group: small groups then still meet, and the cost of an
# event does not grow with the number of groups.
PER_GROUP = 4
_CELLS = 16_384  # looks times groups weighed at once, to stay in the processor's cache


@dataclass(frozen=True)
class Looks:
    """Consecutive looks. The last axis of every array runs over them."""

    hits: Array  # (groups, looks)
    n: Array  # (groups, looks)
    arrived: Array  # the events that came during each look, even if they wait for a later one
    event: Array  # the number of each look's last event, or of the one that it waited for
    time: Array  # the time of that event, or 0

    def __len__(self) -> int:
        return len(self.event)

    def moment(self, look: int) -> Moment:
        return Moment.at(self.event[look], self.time[look])


class Outcomes(NamedTuple):
    """The events that a rate counts, in order."""

    group: Array
    is_hit: Array
    stamps: Stamps

    def select(self, which: Array | slice) -> "Outcomes":
        return Outcomes(self.group[which], self.is_hit[which], self.stamps.select(which))

    def where(self, is_kept: Array) -> "Outcomes":
        return self if is_kept.all() else self.select(np.flatnonzero(is_kept))


class Order(NamedTuple):
    """What the order of the events within each look shows."""

    is_unmixed: Array  # whether it holds one group's events, or one group's and then another's
    n_neighbors: Array  # the events that follow one of their own group
    n_changes: Array  # those of them that differ from it in their outcome
    hits: Array | None = None  # of each group as the events came, where those of sorted runs were then spread

    @classmethod
    def of(cls, group: Array, is_hit: Array) -> "Order":
        """From events of shape (looks, events in a look)."""
        is_neighbor = group[:, 1:] == group[:, :-1]
        is_change = is_neighbor & (is_hit[:, 1:] != is_hit[:, :-1])
        n_neighbors = is_neighbor.sum(1, np.int16)
        n_switches = is_neighbor.shape[1] - n_neighbors
        return cls(n_switches <= 1, n_neighbors, is_change.sum(1, np.int16))


class LookBatcher:
    """Cuts events into looks by their number alone, so that batches and outcomes have no say.

    Both `cut` and `merge` yield the looks that the events complete.
    """

    def __init__(self) -> None:
        self._size = LOOK
        self._seen = np.zeros((0, 1), bool)
        self.clear()

    def clear(self) -> None:
        """Drop the events that are in no look yet."""
        self._open_group = np.zeros(0, np.int16)
        self._open_is_hit = np.zeros(0, bool)
        self._sorted_runs = SortedRuns()
        self._open_counts = np.zeros((0, 2))  # hits and n of events that have no order

    def cut(self, outcomes: Outcomes, n_groups: int) -> Iterator[tuple[Looks, Order]]:
        self._seen = widen(self._seen, n_groups)
        n_open = len(self._open_group)
        group = np.concatenate([self._open_group, outcomes.group])
        is_hit = np.concatenate([self._open_is_hit, outcomes.is_hit])
        spread, as_came, settled_at = self._sorted_runs.settle(group, is_hit)
        if spread is not None:
            group, is_hit = group[spread], is_hit[spread]
        start = 0
        while n_looks := min((len(as_came) - start) // self._size, max(_CELLS // n_groups, 1)):
            size = self._size
            span = slice(start, start + n_looks * size)
            groups = group[span].reshape(n_looks, size)
            are_hits = as_came[span].reshape(n_looks, size)
            hits, n = _tally(groups, is_hit[span].reshape(n_looks, size), n_groups)
            n_looks = self._until_crowded(n)
            order = Order.of(groups[:n_looks], are_hits[:n_looks])
            if not np.array_equal(as_came[span], is_hit[span]):
                order = order._replace(hits=_tally(groups[:n_looks], are_hits[:n_looks], n_groups)[0])
            if self._open_counts.any():
                open_hits, open_n = self._take_open_counts(n_groups)
                hits[:, :1] += open_hits
                n[:, :1] += open_n
            n = n[:, :n_looks]
            last_blocks = (start + size * np.arange(1, n_looks + 1)) // BLOCK - 1
            event, time, _ = outcomes.stamps.select(settled_at[last_blocks] - n_open)
            yield Looks(hits[:, :n_looks], n, n.sum(0), event, time), order
            start += n_looks * size
        self._open_group = group[start:].copy()
        self._open_is_hit = is_hit[start:].copy()
        self._sorted_runs.drop(start)

    def unweighed_counts(self) -> Array | None:
        return self._sorted_runs.batches.unweighed_counts(self._open_group)

    def _until_crowded(self, n: Array) -> int:
        """How many of these looks keep the present size. It doubles after one that brings too many groups."""
        seen = np.logical_or.accumulate(n > 0, axis=1) | self._seen
        crowded = seen.sum(0) * PER_GROUP > self._size
        n_looks = len(crowded)
        if crowded[-1]:
            n_looks = int(crowded.argmax()) + 1
            self._size *= 2
        self._seen = seen[:, [n_looks - 1]]
        return n_looks

    def merge(self, outcomes: Outcomes, n_groups: int) -> Iterator[tuple[Looks, Order]]:
        """Merged counts have no order, so they are never cut: they close one look, or wait for more."""
        event, time, weights = outcomes.stamps
        hits = np.bincount(outcomes.group, weights * outcomes.is_hit, n_groups)
        n = np.bincount(outcomes.group, weights, n_groups)
        self._open_counts = widen(self._open_counts, n_groups) + np.column_stack([hits, n])
        n_present = np.count_nonzero(self._open_counts[:, 1])
        if self._open_counts[:, 1].sum() >= max(LOOK, PER_GROUP * n_present):
            hits, n = self._take_open_counts(n_groups)
            order = Order(np.array([n_present == 1]), np.zeros(1), np.zeros(1))
            yield Looks(hits, n, n.sum(0), event[-1:], time[-1:]), order

    def _take_open_counts(self, n_groups: int) -> tuple[Array, Array]:
        counts = widen(self._open_counts, n_groups)
        self._open_counts = np.zeros((0, 2))
        return counts[:, [0]], counts[:, [1]]

    def state(self) -> State:
        return {
            "size": self._size,
            "seen": self._seen[:, 0],
            "open_group": self._open_group,
            "open_is_hit": self._open_is_hit,
            "sorted_runs": self._sorted_runs.state(),
            "open_counts": self._open_counts,
        }

    def restore(self, state: State) -> None:
        self._size = state["size"]
        self._seen = state["seen"][:, None].copy()
        self._open_group = state["open_group"].copy()
        self._open_is_hit = state["open_is_hit"].copy()
        self._sorted_runs.restore(state["sorted_runs"])
        self._open_counts = state["open_counts"].copy()


def _tally(group: Array, is_hit: Array, n_groups: int) -> tuple[Array, Array]:
    """Hits and n, of shape (groups, looks), from events of shape (looks, events in a look)."""
    n_looks = len(group)
    # The flat index into a table of shape (looks, groups, 2), whose last axis holds misses and hits.
    cells = (2 * group + is_hit) + 2 * n_groups * np.arange(n_looks)[:, None]
    table = np.bincount(cells.ravel(), minlength=n_looks * n_groups * 2).reshape(n_looks, n_groups, 2)
    misses, hits = table.T.astype(float, order="C")
    return hits, misses + hits
