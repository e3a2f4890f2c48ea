"""Undo the sorting by outcome within a group's run.

In a batch that is sorted by group and then by outcome, one group's approvals stand beside the next group's
denials, and a look at those shows a gap that the batch does not have. So a run that may be sorted is held
until it ends, and its events are then spread evenly over it. Every group keeps its events and its places.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.run_trends import RunSums, RunTrends
from streamfair.state import State

BLOCK = 100  # events whose order is judged together, and which divides the size of every look
_MAX_SWITCHES = 5  # of group, in a block that may be sorted
_MIN_RUN = 20  # events
_MAX_RUN = 100_000  # events, after which a run is taken to end
_HABIT = 10  # runs in a row that are sorted the same way, which repeated decisions are once in 500 times
_GOLDEN = (5**0.5 - 1) / 2  # The fractions of its multiples fill a range evenly.


class Settled(NamedTuple):
    """The first events, whose order later ones cannot change."""

    order: Array | None  # that all the events are to be put in, unless they stay as they are
    # One person's repeats look like a sorted run too, so these outcomes keep the order that shows them. They
    # are spread only once sorting has proved to be a habit.
    as_came: Array
    settled_at: Array  # for each whole block, the place of the event that settled it


class SortedRuns:
    """Settles the order of events, which begin with a block.

    Examples
    --------
    >>> group = np.repeat([0, 1], [150, 50])
    >>> is_hit = np.repeat([False, True, False], [100, 50, 50])
    >>> order, as_came, settled_at = SortedRuns().settle(group, is_hit)
    >>> len(as_came), is_hit[order][:6].astype(int).tolist(), settled_at.tolist()
    (150, [0, 0, 0, 1, 0, 0], [199])
    """

    def __init__(self) -> None:
        self._as_came = np.zeros(0, bool)
        self._n_seen = 0  # events in whole blocks. Those that are not settled are one run, which is held.
        self._streak = 0  # of sorted runs whose outcomes rise, or if negative, fall
        self._trends = RunTrends()

    def settle(self, group: Array, outcomes: Array) -> Settled:
        """The events begin with those of the last call, in the order that it gave them."""
        start = len(self._as_came)
        stop = len(group) // BLOCK * BLOCK
        settled_at = np.arange(BLOCK - 1, stop, BLOCK)
        if stop <= self._n_seen:
            return Settled(None, self._as_came, settled_at[: start // BLOCK])
        new = slice(self._n_seen, stop)
        is_held = np.append(
            np.ones(new.start // BLOCK - start // BLOCK, bool),
            self._may_be_sorted(group[new].reshape(-1, BLOCK), outcomes[new].reshape(-1, BLOCK)),
        )
        self._n_seen = stop
        self._as_came = np.concatenate([self._as_came, outcomes[start:stop]])
        if not is_held.any():
            return Settled(None, self._as_came, settled_at)

        in_run = is_held.repeat(BLOCK)[start % BLOCK :]
        starts = _run_starts(group[start:stop], in_run)
        n_final = starts[-1] if in_run[-1] else len(in_run)
        runs = _sorted_runs(outcomes[start:stop], starts, in_run[starts] & (starts < n_final))
        order = np.arange(len(group))
        for first, n, direction in runs.tolist():
            self._spread(order, slice(start + first, start + first + n), direction)
        self._as_came = self._as_came[: start + n_final]
        # A block waits for the one in which its last run is seen to have ended.
        held = start // BLOCK + np.flatnonzero(is_held)
        stops = start + np.append(starts, len(in_run))
        settled_at[held] = stops[stops.searchsorted(settled_at[held], "right")] // BLOCK * BLOCK + BLOCK - 1
        return Settled(order if len(runs) else None, self._as_came, settled_at[: len(self._as_came) // BLOCK])

    def _may_be_sorted(self, group: Array, outcomes: Array) -> Array:
        """By block, from events of shape (blocks, events in a block)."""
        n_switches = (group[:, 1:] != group[:, :-1]).sum(1, np.int8)
        is_grouped: Array = n_switches <= _MAX_SWITCHES
        if is_grouped.any():
            own = outcomes[is_grouped]
            n_turns = np.minimum((own[:, 1:] > own[:, :-1]).sum(1), (own[:, 1:] < own[:, :-1]).sum(1))
            # Each run may turn once, since three sorted values can have the favorable one in the middle.
            is_one_way = n_turns <= n_switches[is_grouped] + 1
            is_grouped[is_grouped] = is_one_way | self._trends.find_suspects(group[is_grouped], own)
        return is_grouped

    def _spread(self, order: Array, run: slice, direction: int) -> None:
        ranks = (np.arange(run.stop - run.start) * _GOLDEN % 1).argsort().argsort()
        order[run] = run.start + ranks
        self._streak = direction + (self._streak if self._streak * direction > 0 else 0)
        if abs(self._streak) >= _HABIT:
            self._as_came[run] = self._as_came[order[run]]

    def drop(self, n: int) -> None:
        """The next call's events will lack so many of the first, which are whole blocks."""
        self._as_came = self._as_came[n:].copy()
        self._n_seen -= n

    def state(self) -> State:
        return {
            "as_came": self._as_came,
            "n_seen": self._n_seen,
            "streak": self._streak,
            "trends": self._trends.state(),
        }

    def restore(self, state: State) -> None:
        self._as_came = state["as_came"].copy()
        self._n_seen = state["n_seen"]
        self._streak = state["streak"]
        self._trends.restore(state["trends"])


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


def _sorted_runs(outcomes: Array, starts: Array, has_ended: Array) -> Array:
    """The start, events and direction of each ended run that has a trend, or its rarer outcome in clumps."""
    n = np.diff(starts, append=len(outcomes))
    is_high = outcomes > (np.add.reduceat(outcomes, starts, dtype=float) / n).repeat(n)
    is_change = np.append(False, is_high[1:] != is_high[:-1])
    is_change[starts] = False
    sums = RunSums.of(is_high, is_change, starts)
    is_clumped = np.minimum(sums.total, n - sums.total) > sums.n_changes
    is_sorted = has_ended & (n >= _MIN_RUN) & (is_clumped | sums.has_trend)
    direction = is_high[starts + n - 1].astype(int) - is_high[starts]
    runs: Array = np.column_stack([starts, n, direction])[is_sorted]
    return runs
