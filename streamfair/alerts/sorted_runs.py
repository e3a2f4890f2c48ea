"""Undo the sorting by outcome within a group's run.

In a batch that is sorted by group and then by outcome, one group's approvals stand beside the next group's
denials, and a look at those shows a gap that the batch does not have. So a run that may be sorted is held
until it ends, and its events are then spread evenly over it. Every group keeps its events and its places.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.run_trends import RunSums, RunTrends
from streamfair.alerts.sorted_batches import SortedBatches
from streamfair.alerts.spreading import BLOCK, HABIT, MAX_HELD, Settled, spread
from streamfair.state import State

_MAX_SWITCHES = 5  # of group, in a block that may be sorted
_MIN_RUN = 20  # events


class SortedRuns:
    """Settles the order of events, which begin with a block: first of whole batches, and then of runs.

    Examples
    --------
    >>> group = np.repeat([0, 1], [150, 50])
    >>> is_hit = np.repeat([False, True, False], [100, 50, 50])
    >>> order, as_came, settled_at = SortedRuns().settle(group, is_hit)
    >>> len(as_came), is_hit[order][:6].astype(int).tolist(), settled_at.tolist()
    (150, [0, 0, 0, 1, 0, 0], [199])
    """

    def __init__(self) -> None:
        self.batches = SortedBatches()
        self._as_came = np.zeros(0, bool)
        self._n_seen = 0  # events in whole blocks. Those that are not settled are one run, which is held.
        self._streak = 0  # of sorted runs whose outcomes rise, or if negative, fall
        self._trends = RunTrends()

    def settle(self, group: Array, outcomes: Array) -> Settled:
        """The events begin with those of the last call, in the order that it gave them."""
        order, as_came, ready_at = self.batches.settle(group, outcomes)
        ready = slice(len(as_came)) if order is None else order[: len(as_came)]
        runs = self._settle_runs(group[ready], outcomes[ready], as_came)
        if runs.order is not None:
            order = np.arange(len(group)) if order is None else order
            order[: len(as_came)] = order[runs.order]
        return Settled(order, runs.as_came, ready_at[runs.settled_at // BLOCK])

    def _settle_runs(self, group: Array, outcomes: Array, as_came: Array) -> Settled:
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
        self._as_came = np.concatenate([self._as_came, as_came[start:stop]])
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
            earlier, later = own[:, :-1], own[:, 1:]
            n_turns = np.minimum((later > earlier).sum(1, np.int8), (later < earlier).sum(1, np.int8))
            # Each run may turn once, since three sorted values can have the favorable one in the middle.
            is_one_way = n_turns <= n_switches[is_grouped] + 1
            is_grouped[is_grouped] = is_one_way | self._trends.find_suspects(group[is_grouped], own)
        return is_grouped

    def _spread(self, order: Array, run: slice, direction: int) -> None:
        order[run] = spread(run)
        self._streak = direction + (self._streak if self._streak * direction > 0 else 0)
        if abs(self._streak) >= HABIT:
            self._as_came[run] = self._as_came[order[run]]

    def drop(self, n: int) -> None:
        """The next call's events will lack so many of the first, which are whole blocks."""
        self._as_came = self._as_came[n:].copy()
        self._n_seen -= n
        self.batches.drop(n)

    def state(self) -> State:
        return {
            "batches": self.batches.state(),
            "as_came": self._as_came,
            "n_seen": self._n_seen,
            "streak": self._streak,
            "trends": self._trends.state(),
        }

    def restore(self, state: State) -> None:
        self.batches.restore(state["batches"])
        self._as_came = state["as_came"].copy()
        self._n_seen = state["n_seen"]
        self._streak = state["streak"]
        self._trends.restore(state["trends"])


def _run_starts(group: Array, in_run: Array) -> Array:
    """Where each run of one group begins, and each stretch of the events that are in none."""
    is_start = (in_run[1:] != in_run[:-1]) | (in_run[1:] & (group[1:] != group[:-1]))
    starts = np.append(0, np.flatnonzero(is_start) + 1)
    stops = np.append(starts[1:], len(group))
    is_long = stops - starts > MAX_HELD
    cuts = (
        np.arange(first, stop, MAX_HELD)[1:]
        for first, stop in zip(starts[is_long], stops[is_long], strict=True)
    )
    return np.sort(np.concatenate([starts, *cuts]))


def _sorted_runs(outcomes: Array, starts: Array, has_ended: Array) -> Array:
    """The start, events and direction of each ended run that has a trend, or its rarer outcome in clumps."""
    n = np.diff(starts, append=len(outcomes))
    is_judged = has_ended & (n >= _MIN_RUN)
    if not is_judged.any():
        return np.zeros((0, 3), int)
    outcomes = outcomes[is_judged.repeat(n)]
    places, n = starts[is_judged], n[is_judged]
    starts = n.cumsum() - n
    is_high = outcomes > (np.add.reduceat(outcomes, starts, dtype=float) / n).repeat(n)
    is_change = np.append(False, is_high[1:] != is_high[:-1])
    is_change[starts] = False
    sums = RunSums.of(is_high, is_change, starts)
    is_clumped = np.minimum(sums.total, n - sums.total) > sums.n_changes
    is_sorted = is_clumped | sums.has_trend
    direction = is_high[starts + n - 1].astype(int) - is_high[starts]
    runs: Array = np.column_stack([places, n, direction])[is_sorted]
    return runs
