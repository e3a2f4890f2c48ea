"""The test that a gap has moved, whether or not it is inside its limit.

Each group is compared with one anchor: the reference, or a large group. The two are weighted alike within
each look (Mantel and Haenszel 1959), so base rates and group shares may drift without moving the gap. After
every period, the gap before each point of a grid is compared with the gap since, and all of those comparisons
share the period's part of the budget.
"""

from statistics import NormalDist
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.betting import Budget
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.records import Drift, Moment, Transition
from streamfair.alerts.series import Evidence
from streamfair.alerts.target import RuleTarget
from streamfair.metrics.counts import widen
from streamfair.state import State

PERIOD = 10_000  # events
_MIN_LOOKS = 8  # in a period
HOLD = 50_000  # events for which a drift stays listed
_ANCHOR_SHARE = 0.25  # of the largest group's size, under which an anchor is replaced
# The columns of the grid. Each pair holds a weighted sum for the group, then one for the anchor.
_WEIGHT = slice(0, 1)
_RATES = slice(1, 3)
_VARIANCES = slice(3, 5)
_TINY = 1e-9


class _Periods(NamedTuple):
    """Consecutive periods, and the looks that they are made of."""

    hits: Array  # (groups, looks)
    n: Array  # (groups, looks)
    dispersion: Array  # of each look
    bounds: Array  # the first look of each period, and then the one after the last
    n_events: Array  # of each period
    event: Array  # the number of each period's last event
    time: Array

    def sums(self, by_look: Array) -> Array:
        """Add up the last axis within each period."""
        sums: Array = np.add.reduceat(by_look[..., : self.bounds[-1]], self.bounds[:-1], axis=-1)
        return sums

    def after(self, n_periods: int) -> "_Periods":
        later = slice(n_periods, None)
        return self._replace(
            bounds=self.bounds[later],
            n_events=self.n_events[later],
            event=self.event[later],
            time=self.time[later],
        )


class DriftTest:
    """Finds the groups of one attribute whose gap has moved."""

    def __init__(self, budget: Budget) -> None:
        self.firing: dict[int, Drift] = {}
        self._budget = budget
        self._anchor: int | None = None
        self._grid = ChangePointGrid(5)
        self.drop_history()

    def drop_history(self) -> None:
        """Measure the next move from here."""
        self._grid.totals[:] = 0
        # The looks of the unfinished period.
        self._counts = np.zeros((2, 0, 0))  # hits and n
        self._arrived = np.zeros(0)
        self._dispersion = np.zeros(0)

    def update(self, target: RuleTarget, evidence: Evidence) -> list[Transition]:
        looks = evidence.looks
        n_waiting = len(self._arrived)
        new_counts = np.array([target.measured(looks.hits, looks.n), looks.n])
        counts = np.concatenate([widen(self._counts, len(looks.n)), new_counts], axis=-1)
        arrived = np.concatenate([self._arrived, looks.arrived])
        dispersion = np.concatenate([self._dispersion, evidence.dispersion])
        n_events = np.concatenate([[0], arrived.cumsum()])
        bounds = _period_bounds(n_events)
        self._counts = counts[..., bounds[-1] :].copy()
        self._arrived = arrived[bounds[-1] :]
        self._dispersion = dispersion[bounds[-1] :]
        hits, n = counts
        last = bounds[1:] - 1 - n_waiting
        sizes = n_events[bounds[1:]] - n_events[bounds[:-1]]
        periods = _Periods(hits, n, dispersion, bounds, sizes, looks.event[last], looks.time[last])
        transitions = []
        while len(periods.event):
            n_weighed, found = self._weigh(target, periods)
            for period in range(n_weighed) if self.firing or found else ():
                at = Moment.at(periods.event[period], periods.time[period])
                transitions += self._replace(found if period == n_weighed - 1 else {}, at)
            periods = periods.after(n_weighed)
        return transitions

    def _replace(self, found: dict[int, Drift], at: Moment) -> list[Transition]:
        ended = [
            group
            for group, drift in self.firing.items()
            if group in found or at.event - drift.raised.event >= HOLD
        ]
        transitions = [Transition("resolved", at, self.firing.pop(group)) for group in ended]
        self.firing |= found
        return transitions + [Transition("firing", at, drift) for drift in found.values()]

    def _weigh(self, target: RuleTarget, periods: _Periods) -> tuple[int, dict[int, Drift]]:
        """Weigh periods until a gap has moved or the anchor must change. Returns how many, and the moves."""
        if not target.comparators.any():
            self._set_anchor(None)
            return len(periods.event), {}
        sizes = np.where(target.comparators[:, None], periods.sums(periods.n), -1)
        may_anchor = sizes >= _ANCHOR_SHARE * sizes.max(0)
        anchor = self._anchor
        if anchor is None or not may_anchor[anchor, 0]:
            anchor = int(sizes[:, 0].argmax())
        self._set_anchor(anchor)
        n_periods = int(np.logical_and.accumulate(may_anchor[anchor]).sum())
        amounts = periods.sums(_terms(periods, anchor))[..., :n_periods]
        self._grid.add(amounts, periods.event[:n_periods], periods.time[:n_periods])
        return self._scan(target, periods.n_events[:n_periods])

    def _set_anchor(self, anchor: int | None) -> None:
        if anchor != self._anchor:
            self._anchor = anchor
            self._grid.totals[:] = 0

    def _scan(self, target: RuleTarget, n_events: Array) -> tuple[int, dict[int, Drift]]:
        """Find the first of the grid's latest periods after which a gap has moved, and end the grid there."""
        grid = self._grid
        n_periods = len(n_events)
        ends = np.arange(len(grid.numbers) - n_periods, len(grid.numbers))
        # A comparison is made for each period, at each of the points that were kept when it ended.
        period, point = grid.are_kept(ends).nonzero()
        before = grid.totals[..., point]
        # The axes of `rate` and `n`: before and since a point; the group and the anchor; groups; comparisons.
        sums = np.array([before, grid.totals[..., ends[period]] - before])
        weight = sums[:, _WEIGHT] + _TINY
        n = weight**2 / (sums[:, _VARIANCES] + _TINY)
        rate = np.minimum(sums[:, _RATES] / weight, 1)
        is_large = (n.min((0, 1)) >= target.min_size) & target.are_groups[:, None]
        chances = self._budget.steady(n_events) / np.maximum(np.bincount(period, is_large.sum(0)), 1)
        z = -np.array(list(map(NormalDist().inv_cdf, (chances / 2).tolist())))
        score = np.where(is_large, _moves(target.scale, rate, n, z[period]), 0)
        first = int(period[(score > 1).any(0)].min(initial=n_periods))
        if first == n_periods:
            return n_periods, {}
        grid.end_at(ends[first])
        score[:, period != first] = 0
        found = {}
        for group in np.flatnonzero(score.max(1) > 1).tolist():
            best = score[group].argmax()
            found[group] = self._describe(
                target, group, point[best], rate[..., group, best], n[..., group, best]
            )
            grid.totals[:, group] = 0  # The next move is measured from here.
        return first + 1, found

    def _describe(self, target: RuleTarget, group: int, point: int, rate: Array, n: Array) -> Drift:
        assert self._anchor is not None
        before, since = map(target.gap, rate * n, n)
        return Drift(
            rule=target.rule.name,
            measure=target.rule.measure,
            scale=target.scale,
            attribute=target.attribute,
            group=target.names[group],
            against=target.names[self._anchor],
            value=since.value,
            interval=(since.low, since.high),
            start=self._grid.moment(point),
            raised=self._grid.moment(-1),
            before=before.value,
        )

    def state(self) -> State:
        return {
            "counts": self._counts,
            "arrived": self._arrived,
            "dispersion": self._dispersion,
            "anchor": self._anchor,
            "grid": self._grid.state(),
            "firing": {group: drift.to_dict() for group, drift in self.firing.items()},
        }

    def restore(self, state: State) -> None:
        self._counts = state["counts"].copy()
        self._arrived = state["arrived"].copy()
        self._dispersion = state["dispersion"].copy()
        self._anchor = state["anchor"]
        self._grid.restore(state["grid"])
        self.firing = msgspec.convert(state["firing"], dict[int, Drift])


def _period_bounds(n_events: Array) -> Array:
    """The first look of each whole period and of the unfinished one, given the events before each look."""
    bounds = [0]
    while True:
        start = bounds[-1]
        end = max(int(n_events.searchsorted(n_events[start] + PERIOD)), start + _MIN_LOOKS)
        if end >= len(n_events):
            return np.array(bounds)
        bounds.append(end)


def _terms(periods: _Periods, anchor: int) -> Array:
    """What each look adds to the columns of the grid."""
    n = periods.n
    size = np.maximum(n, 1)
    rate = periods.hits / size
    weight = n * n[anchor] / (size + size[anchor])
    weight[anchor] = 0
    variance = periods.dispersion * weight**2
    return np.array([weight, weight * rate, weight * rate[anchor], variance / size, variance / size[anchor]])


def _moves(scale: str, rate: Array, n: Array, z: Array) -> Array:
    """How far each gap has moved in each comparison, as a multiple of what chance explains."""
    # The second term covers the skew of rare outcomes, which the normal tail understates.
    radius = z * np.sqrt(rate * (1 - rate) / n) + z**2 / 2 / n
    (own_before, anchor_before), (own_since, anchor_since) = rate
    if scale == "difference":
        move = (own_since - anchor_since) - (own_before - anchor_before)
    else:  # Cross products stay defined at a rate of zero. Each error is scaled by its rate's partner.
        move = own_since * anchor_before - own_before * anchor_since
        radius *= rate[::-1, ::-1]
    score: Array = np.abs(move) / np.sqrt((radius**2).sum((0, 1)) + _TINY**2)
    return score
