"""Undo the sorting by outcome within a group's run.

In a batch that is sorted by group and then by outcome, one group's approvals stand beside the next group's
denials, and a look at those shows a gap that the batch does not have. So a run that may be sorted is held
until it ends, and its hits are then spread evenly over it. Every group keeps its counts and its places.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.state import State

BLOCK = 100  # events whose order is judged together, and which divides the size of every look
_MAX_SWITCHES = 5  # of group, in a block that may be sorted
_MAX_CHANGES = 2  # of outcome in each of its runs, since three sorted values can give two
_MIN_RUN = 20  # events
_MAX_RUN = 100_000  # events, after which a run is taken to end
_HABIT = 10  # runs in a row that are sorted the same way, which repeated decisions are once in 500 times


class SortedRuns:
    """Settles the outcomes of events, which begin with a block.

    Examples
    --------
    >>> group = np.repeat([0, 1], [150, 50])
    >>> is_hit = np.repeat([False, True, False], [100, 50, 50])
    >>> outcomes, settled_at = SortedRuns().settle(group, is_hit)
    >>> len(outcomes), outcomes[:6].astype(int).tolist(), settled_at.tolist()
    (150, [0, 1, 0, 0, 1, 0], [199])
    """

    def __init__(self) -> None:
        self._settled = np.zeros(0, bool)
        self._streak = 0  # of sorted runs that end with their hits, or if negative, that begin with them

    def settle(self, group: Array, is_hit: Array) -> tuple[Array, Array]:
        """The outcomes that later events cannot change, and for each whole block the event that settled it.

        One person's repeats look like a sorted run too, so `is_hit` keeps the order that shows them. Only
        once sorting has proved to be a habit is it spread as well, in place.
        """
        start = len(self._settled)
        blocks = slice(start // BLOCK * BLOCK, len(group) // BLOCK * BLOCK)
        settled_at = np.arange(BLOCK - 1, blocks.stop, BLOCK)
        if blocks.stop <= start:
            return self._settled, settled_at
        self._settled = np.concatenate([self._settled, is_hit[start : blocks.stop]])
        may_be_sorted = _may_be_sorted(group[blocks].reshape(-1, BLOCK), is_hit[blocks].reshape(-1, BLOCK))
        may_be_sorted[0] |= start > blocks.start  # A run that was held begins in it.
        if not may_be_sorted.any():
            return self._settled, settled_at

        in_run = may_be_sorted.repeat(BLOCK)[start - blocks.start :]
        starts = _run_starts(group[start : blocks.stop], in_run)
        n_final = starts[-1] if in_run[-1] else len(in_run)
        runs = _sorted_runs(self._settled[start:], starts, in_run[starts] & (starts < n_final))
        for first, n, hits in runs.tolist():
            run = slice(start + first, start + first + n)
            self._spread(hits, self._settled[run], is_hit[run])
        self._settled = self._settled[: start + n_final]
        # A block waits for the one in which its last run is seen to have ended.
        held = start // BLOCK + np.flatnonzero(may_be_sorted)
        stops = start + np.append(starts, len(in_run))
        settled_at[held] = stops[stops.searchsorted(settled_at[held], "right")] // BLOCK * BLOCK + BLOCK - 1
        return self._settled, settled_at[: len(self._settled) // BLOCK]

    def _spread(self, hits: int, outcomes: Array, as_came: Array) -> None:
        direction = int(as_came[-1]) - int(as_came[0])
        self._streak = direction + (self._streak if self._streak * direction > 0 else 0)
        n = len(outcomes)
        outcomes[:] = np.diff((2 * hits * np.arange(n + 1) + n) // (2 * n))
        if abs(self._streak) >= _HABIT:
            as_came[:] = outcomes

    def drop(self, n: int) -> None:
        """The next call's events will lack so many of the first, which are whole blocks."""
        self._settled = self._settled[n:].copy()

    def state(self) -> State:
        return {"settled": self._settled, "streak": self._streak}

    def restore(self, state: State) -> None:
        self._settled = state["settled"].copy()
        self._streak = state["streak"]


def _may_be_sorted(group: Array, is_hit: Array) -> Array:
    """By block, from events of shape (blocks, events in a block)."""
    n_switches = (group[:, 1:] != group[:, :-1]).sum(1, np.int8)
    is_grouped: Array = n_switches <= _MAX_SWITCHES
    if is_grouped.any():
        own = is_hit[is_grouped]
        n_changes = (own[:, 1:] != own[:, :-1]).sum(1, np.int8)
        is_grouped[is_grouped] = n_changes <= _MAX_CHANGES * (n_switches[is_grouped] + 1)
    return is_grouped


def _run_starts(group: Array, in_run: Array) -> Array:
    """Where each run of one group begins, and each stretch of the events that are in none."""
    is_start = (in_run[1:] != in_run[:-1]) | (in_run[1:] & (group[1:] != group[:-1]))
    starts = np.append(0, np.flatnonzero(is_start) + 1)
    stops = np.append(starts[1:], len(group))
    is_long = stops - starts > _MAX_RUN
    cuts = (
        np.arange(first, stop, _MAX_RUN)[1:]
        for first, stop in zip(starts[is_long], stops[is_long], strict=True)
    )
    return np.sort(np.concatenate([starts, *cuts]))


def _sorted_runs(is_hit: Array, starts: Array, has_ended: Array) -> Array:
    """The start, events and hits of each ended run whose rarer outcome comes in clumps."""
    is_change = np.append(False, is_hit[1:] != is_hit[:-1])
    is_change[starts] = False
    n = np.diff(starts, append=len(is_hit))
    hits, n_changes = (np.add.reduceat(own, starts, dtype=np.int64) for own in (is_hit, is_change))
    is_sorted = has_ended & (n >= _MIN_RUN) & (np.minimum(hits, n - hits) > n_changes)
    runs: Array = np.column_stack([starts, n, hits])[is_sorted]
    return runs
