"""The test that a gap has moved, whether or not it is inside its limit.

Each group is compared with one anchor: the reference, or a large group. The two are weighted alike within
each look (Mantel and Haenszel 1959), so base rates and group shares may drift without moving the gap. After
every period, the gap before each point of a grid is compared with the gap since, and all of those comparisons
share the period's part of the budget.
"""

from statistics import NormalDist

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
        transitions = []
        start = 0
        while (end := max(n_events.searchsorted(n_events[start] + PERIOD), start + _MIN_LOOKS)) <= len(
            arrived
        ):
            at = looks.moment(end - 1 - n_waiting)
            self._add_period(target, counts[..., start:end], dispersion[start:end], at)
            transitions += self._replace(self._scan(target, n_events[end] - n_events[start]), at)
            start = end
        self._counts = counts[..., start:].copy()
        self._arrived = arrived[start:]
        self._dispersion = dispersion[start:]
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

    def _choose_anchor(self, target: RuleTarget, sizes: Array) -> int | None:
        sizes = np.where(target.comparators, sizes, -1)
        if sizes.max() < 0:
            return None
        if self._anchor is not None and sizes[self._anchor] >= _ANCHOR_SHARE * sizes.max():
            return self._anchor
        return int(sizes.argmax())

    def _add_period(self, target: RuleTarget, counts: Array, dispersion: Array, at: Moment) -> None:
        hits, n = counts
        anchor = self._choose_anchor(target, n.sum(1))
        if anchor != self._anchor:
            self._anchor = anchor
            self._grid.totals[:] = 0
        if anchor is None:
            return
        size = np.maximum(n, 1)
        rate = hits / size
        weight = n * n[anchor] / (size + size[anchor])
        weight[anchor] = 0
        variance = dispersion * weight**2
        terms = [weight, weight * rate, weight * rate[anchor], variance / size, variance / size[anchor]]
        self._grid.add(np.array(terms).sum(-1, keepdims=True), np.array([at.event]), np.array([at.time or 0]))

    def _scan(self, target: RuleTarget, n_events: float) -> dict[int, Drift]:
        grid = self._grid
        if self._anchor is None:
            return {}
        # The axes of `rate` and `n`: before and since a point; the group and the anchor; groups; points.
        sums = np.array([grid.totals, grid.totals[..., -1:] - grid.totals])
        weight = sums[:, _WEIGHT] + _TINY
        n = weight**2 / (sums[:, _VARIANCES] + _TINY)
        is_large = (n.min((0, 1)) >= target.min_size) & target.are_groups[:, None]
        if not is_large.any():
            return {}
        rate = np.minimum(sums[:, _RATES] / weight, 1)
        chance = float(self._budget.steady(n_events) / np.count_nonzero(is_large))
        score = np.where(is_large, _moves(target.scale, rate, n, -NormalDist().inv_cdf(chance / 2)), 0)
        found = {}
        for group in np.flatnonzero(score.max(1) > 1).tolist():
            point = score[group].argmax()
            found[group] = self._describe(target, group, point, rate[..., group, point], n[..., group, point])
            grid.totals[:, group] = 0  # The next move is measured from here.
        return found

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


def _moves(scale: str, rate: Array, n: Array, z: float) -> Array:
    """How far each gap has moved at each point, as a multiple of what chance explains."""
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
