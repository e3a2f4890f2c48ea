"""Counts that are kept in plain Python, for figures that are read after every event.

NumPy's cost for each call is more than such a figure may take. The tests hold these figures to the
registry's. Sums are whole numbers of the smallest float, so taking an event back leaves no rounding behind.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from streamfair.metrics import counts as c
from streamfair.metrics.batch import KINDS, cells_by_kind
from streamfair.metrics.comparison import ROUNDING
from streamfair.metrics.rates import RATES, SELECTIVE

ONE = 2**1074  # in units of the smallest float

# By label and decision, the columns of the counts that an event adds to.
COLUMNS_OF = {
    (label, decision): cells.nonzero()[0].tolist()
    for (late, label, decision), cells in zip(KINDS.tolist(), cells_by_kind(), strict=True)
    if not late
}
# Likewise, the rates whose denominator it is in, each with whether it is a hit.
_RATES = {
    kind: [
        (name, any(column in rate.hits for column in columns))
        for name, rate in RATES.items()
        if any(column in rate.among for column in columns)
    ]
    for kind, columns in COLUMNS_OF.items()
}


class Event(NamedTuple):
    group: int | None  # None for someone whose group is not known
    decision: int
    label: int
    score: float | None
    weight: float


class _Sums:
    """Of one group's values: their number, their weights, and the weighted values and squares."""

    __slots__ = ("events", "squares", "total", "weight")

    def __init__(self) -> None:
        self.events = self.weight = self.total = self.squares = 0


class _Moments(NamedTuple):
    """Of one group's scores."""

    mean: float
    weight: float
    spread: float  # the sum of the squared distances from the mean
    events: int


class RunningCounts:
    """Each group's sums for some rates, and for scores. An undefined figure is NaN."""

    def __init__(self, rates: Iterable[str], min_group_size: int) -> None:
        self._least = max(min_group_size, 1)
        self._rates: dict[str, dict[int, _Sums]] = {name: {} for name in rates}
        self._scores: dict[int, _Sums] = {}
        self._moments: dict[int, _Moments] = {}  # of the groups that have any score
        self._outcomes = [0] * c.WIDTH  # everyone's events, by column

    def add(self, event: Event, sign: int) -> None:
        """Count an event, or with a sign of -1 take it back."""
        if not event.weight:
            return
        for column in COLUMNS_OF[event.label, event.decision]:
            self._outcomes[column] += sign
        if event.group is None:
            return
        weight = sign * exact(event.weight)
        for name, is_hit in _RATES[event.label, event.decision]:
            if name in self._rates:
                sums = _counted(self._rates[name], event.group, sign, weight)
                sums.total += weight if is_hit else 0
        if event.score is not None:
            sums = _counted(self._scores, event.group, sign, weight)
            top, bottom = event.score.as_integer_ratio()
            sums.total += sign * (abs(weight) * top // bottom)
            sums.squares += sign * (abs(weight) * top**2 // bottom**2)
            if sums.events:
                self._moments[event.group] = _moments(sums)
            else:
                del self._moments[event.group]

    def _is_measurable(self, rate: str) -> bool:
        if not RATES[rate].needs_labeled_denials:
            return True
        n = self._outcomes
        return (n[c.TN] + n[c.FN]) * n[c.FAVORABLE] >= SELECTIVE * (n[c.TP] + n[c.FP]) * n[c.UNFAVORABLE]

    def rate(self, rate: str, group: int) -> float:
        sums = self._rates[rate].get(group)
        return sums.total / sums.weight if sums and self._is_measurable(rate) else math.nan

    def extremes(self, rate: str) -> tuple[float, float]:
        """The lowest and the highest rate among the groups that are large enough to compare."""
        rates = [own.total / own.weight for own in self._rates[rate].values() if own.events >= self._least]
        if len(rates) < 2 or not self._is_measurable(rate):
            return math.nan, math.nan
        return min(rates), max(rates)

    def widest_score_distance(self) -> float:
        """The largest Cohen's d between two groups."""
        least = max(self._least, 2)
        groups = sorted(own for own in self._moments.values() if own.events >= least)
        # No pair's pooled variance is less, so pairs whose means are close need no look.
        lowest = min((spread / (n - 1) for _, n, spread, _ in groups if n > 1), default=0)
        widest = -1.0  # squared
        for place, (mean, n, spread, _) in enumerate(groups):
            for other_mean, other_n, other_spread, _ in groups[:place:-1]:
                square = (other_mean - mean) ** 2
                if square < widest * lowest:
                    break
                if spread + other_spread > 0 and n + other_n > 2:
                    widest = max(widest, square * (n + other_n - 2) / (spread + other_spread))
        return math.sqrt(widest) if widest >= 0 else math.nan


def exact(weight: float) -> int:
    top, bottom = weight.as_integer_ratio()
    return top * (ONE // bottom)


def _counted(groups: dict[int, _Sums], group: int, sign: int, weight: int) -> _Sums:
    """A group is listed only while it has events."""
    sums = groups.get(group) or groups.setdefault(group, _Sums())
    sums.events += sign
    sums.weight += weight
    if not sums.events:
        del groups[group]
    return sums


def _moments(sums: _Sums) -> _Moments:
    n = sums.weight / ONE
    mean = sums.total / sums.weight
    squares = sums.squares / ONE
    spread = squares - n * mean**2
    return _Moments(mean, n, spread if spread >= ROUNDING * squares else 0, sums.events)
