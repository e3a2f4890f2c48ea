"""Undo the sorting of a whole batch by outcome.

Such a batch is all of its events with one outcome, and then all with the other. No look at it shows the gap
that it has, and if it is also sorted by group, one group's denials stand beside another's approvals. So a
batch that may be sorted is held until the outcome changes a second time, and is then spread evenly.
"""

import math

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.spreading import BLOCK, HABIT, MAX_HELD, Settled, spread
from streamfair.state import State

_SURPRISE = 20  # The chance of a sorted batch in random order is under exp(-20), whatever the rate.
_RUNS_OF_GROUP = 3  # in a batch that is sorted by three values of the decision, and then by group
_LONG = 10_000  # events, of which the default window shows only the last


class SortedBatches:
    """Settles the order of events, which begin with a block.

    Examples
    --------
    >>> group = np.arange(400) % 2
    >>> is_hit = np.repeat([False, True, False], [200, 100, 100])
    >>> order, as_came, settled_at = SortedBatches().settle(group, is_hit)
    >>> is_hit[order][:6].astype(int).tolist(), settled_at.tolist()
    ([0, 0, 0, 1, 0, 0], [399, 399, 399])
    """

    def __init__(self) -> None:
        self._may_lack_start = True  # The first events, and those after a cut, may come from inside a batch.
        self._start: int | None = None  # of the batch that is held
        self._as_came = np.zeros(0, bool)  # of all the events in whole blocks
        self._streak = 0  # of sorted batches, each of which began where the one before it ended
        self._n_calm = 0  # of the last blocks, in each of which the outcome changed at most once
        # Calm blocks in a row that are put down to a rare outcome. Each hold that was needless adds one.
        self._by_chance = 0
        self._set_aside: Array | None = None  # each group's hits and n in the last batch, if that was long

    def settle(self, group: Array, outcomes: Array) -> Settled:
        """The events begin with those of the last call, in the order that it gave them."""
        n_seen = len(self._as_came)
        stop = len(group) // BLOCK * BLOCK
        self._as_came = np.concatenate([self._as_came, outcomes[n_seen:stop]])
        settled_at = np.arange(BLOCK - 1, stop, BLOCK)
        n_calm = self._count_calm(outcomes[n_seen:stop].reshape(-1, BLOCK))
        calm = np.flatnonzero(n_calm)
        openings = zip((n_seen + BLOCK * calm).tolist(), n_calm[calm].tolist(), strict=True)

        def next_start(earliest: int) -> int:
            return next((place for place, n in openings if place >= earliest and n > self._by_chance), stop)

        start = next_start(0) if self._start is None else self._start
        if start == stop:
            return Settled(None, self._as_came, settled_at)
        changes = np.append(np.flatnonzero(self._as_came[1:] != self._as_came[:-1]) + 1, [stop, stop])
        order = None
        while start < stop:
            first = changes.searchsorted(start, "right")
            turn, end = changes[first : first + 2].tolist()
            end = min(end, start + MAX_HELD)
            if end == stop:
                break
            settled_at[start // BLOCK : end // BLOCK] = end // BLOCK * BLOCK + BLOCK - 1
            is_plain = self._is_plain(turn - start, end - turn)
            was_cut = end == start + MAX_HELD
            self._set_aside = None
            if is_plain and (parts := self._parts_to_spread(group, start, turn, end)):
                order = np.arange(len(group)) if order is None else order
                self._spread(order, parts)
                start = end
            else:
                self._streak = 0
                self._by_chance += not is_plain
                start = next_start(end)
            self._may_lack_start = was_cut
        self._start = start if start < stop else None
        return Settled(order, self._as_came[:start], settled_at[: start // BLOCK])

    def _count_calm(self, outcomes: Array) -> Array:
        """How many calm blocks in a row end with each, from outcomes of shape (blocks, events in a block)."""
        is_calm = (outcomes[:, 1:] != outcomes[:, :-1]).sum(1, np.int8) <= 1
        numbers = np.arange(len(outcomes))
        n_calm: Array = numbers - np.maximum.accumulate(np.where(is_calm, -1 - self._n_calm, numbers))
        if len(n_calm):
            self._n_calm = int(n_calm[-1])
        return n_calm

    def _is_plain(self, n_before: int, n_after: int) -> bool:
        """Whether so many events with one outcome, and then so many with another, are no accident."""
        if min(n_before, n_after) <= 0:
            return False
        n = n_before + n_after
        surprise = n_before * math.log(n / n_before) + n_after * math.log(n / n_after)
        return self._streak > 0 or surprise > _SURPRISE

    def _parts_to_spread(self, group: Array, start: int, turn: int, end: int) -> list[slice]:
        """There are none unless this is a batch: it may be one group's sorted run, or persons who repeat."""
        halves = [slice(start, turn), slice(turn, end)]
        n_groups = group[start:end].max() + 1
        counts = np.array([np.bincount(group[half], minlength=n_groups) for half in halves])
        n_present = np.count_nonzero(counts.any(0))
        n_with_both = np.count_nonzero(counts.all(0))
        if end - start < BLOCK or n_present < 2 or not n_with_both:
            return []
        n_switches = sum(np.count_nonzero(np.diff(group[half])) for half in halves)
        if n_switches >= _RUNS_OF_GROUP * n_present:
            n_if_shuffled = end - start - ((counts**2).sum(1) / counts.sum(1)).sum()
            return [slice(start, end)] if n_switches > n_if_shuffled / 2 else []
        if self._may_lack_start:
            # What it lacks may be one group's denials. With its outcomes kept apart, it shows no gap at all.
            if end - start >= _LONG:
                self._set_aside = self._count(group, slice(start, end))
            return halves
        return [slice(start, end)] if self._streak or n_with_both > 1 else []

    def _spread(self, order: Array, parts: list[slice]) -> None:
        self._streak += 1
        self._by_chance = 0
        for part in parts:
            order[part] = spread(part)
            if self._streak >= HABIT:
                self._as_came[part] = self._as_came[order[part]]

    def unweighed_counts(self, group: Array) -> Array | None:
        """Each group's hits and n in a long batch that was just set aside, or is held and plainly sorted."""
        if self._set_aside is not None or self._start is None:
            return self._set_aside
        held = self._as_came[self._start :]
        n_after = int(np.count_nonzero(held != held[0]))
        if len(held) < _LONG or not self._is_plain(len(held) - n_after, n_after):
            return None
        return self._count(group, slice(self._start, len(self._as_came)))

    def _count(self, group: Array, batch: slice) -> Array:
        return np.column_stack([np.bincount(group[batch], self._as_came[batch]), np.bincount(group[batch])])

    def drop(self, n: int) -> None:
        """The next call's events will lack so many of the first, which are settled."""
        self._as_came = self._as_came[n:].copy()
        if self._start is not None:
            self._start -= n

    def state(self) -> State:
        return {
            "may_lack_start": self._may_lack_start,
            "start": self._start,
            "as_came": self._as_came,
            "streak": self._streak,
            "n_calm": self._n_calm,
            "by_chance": self._by_chance,
            "set_aside": self._set_aside,
        }

    def restore(self, state: State) -> None:
        self._may_lack_start = state["may_lack_start"]
        self._start = state["start"]
        self._as_came = state["as_came"].copy()
        self._streak = state["streak"]
        self._n_calm = state["n_calm"]
        self._by_chance = state["by_chance"]
        self._set_aside = state["set_aside"]
