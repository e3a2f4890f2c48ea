"""One rule on one attribute, in the terms that the tests need.

The tests count the outcome that is good for the group, so that a low rate is always the worse one. For a
rule on the unfavorable rate, their hits are the favorable decisions.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.accepted import Accepted
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.records import Breach
from streamfair.metrics import Rule, intervals
from streamfair.metrics.rates import RATES, rate_difference, rate_ratio

# A breach is clearly worse once its ratio is this share of what it was, or its difference this much wider.
WORSE_RATIO = 0.85
WORSE_DIFFERENCE = 0.05


class Line(NamedTuple):
    """A limit, written as `rate >= slope * comparator's rate - offset`."""

    slope: Array
    offset: Array

    def floor(self, comparator_rate: Array) -> Array:
        """The lowest rate that is within the limit."""
        lowest: Array = self.slope * comparator_rate - self.offset
        return lowest


class Gap(NamedTuple):
    """A ratio or difference with its 95% interval. What is undefined or unbounded is None."""

    value: float | None
    low: float | None
    high: float | None


class Stretches(Protocol):
    """A group and its comparator over some stretches of events, which all end at one point of a grid."""

    @property
    def starts(self) -> Array:
        """The point at which each begins."""

    @property
    def n(self) -> Array:
        """The events of the two, in the shape (2, stretches)."""

    def errors_past(self, line: Line) -> Array:
        """By how many standard errors the group is past a line in each."""

    def hits(self, place: int) -> tuple[int, int] | None: ...

    def value(self, place: int) -> float | None: ...

    def gap(self, place: int, dispersion: float = 1) -> Gap: ...


@dataclass(frozen=True)
class RuleTarget:
    """A rule, and the groups of one attribute as they now stand. Groups are numbered from 0."""

    rule: Rule
    attribute: str
    names: list[str]
    are_groups: Array  # False for a non-answer, on which an earlier config may have left evidence
    comparators: Array  # for each group, whether others may be compared with it
    min_size: int
    accepted: Mapping[int, Accepted]
    adjusted_for: tuple[str, ...] = ()

    @property
    def scale(self) -> Literal["ratio", "difference"]:
        return "difference" if self.rule.ratio is None else "ratio"

    @property
    def limit(self) -> float:
        return self.rule.ratio or self.rule.difference or 0.0

    @property
    def low_is_worse(self) -> bool:
        return RATES[self.rule.measure].low_is_worse

    def line(self, limit: Array | float) -> Line:
        limits = np.asarray(limit, float)
        if self.scale == "difference":
            return Line(np.ones_like(limits), limits)
        if self.low_is_worse:
            return Line(limits, np.zeros_like(limits))
        # From limit * (1 - rate) <= 1 - comparator's rate.
        return Line(1 / limits, 1 / limits - 1)

    def measured(self, good: Array, n: Array) -> Array:
        """The hits of the rule's own measure, from the outcomes that are good for the group."""
        return good if self.low_is_worse else n - good

    def value(self, hits: Array, n: Array) -> float | None:
        """The gap alone, which is far quicker than with its interval."""
        compare = rate_difference if self.scale == "difference" else rate_ratio
        value = float(compare(hits[0], n[0], hits[1], n[1]))
        return value if math.isfinite(value) else None

    def gap(self, hits: Array, n: Array) -> Gap:
        """The gap between a group and its comparator, whose counts stand in that order."""
        compare = intervals.difference if self.scale == "difference" else intervals.ratio
        estimate = compare(hits[0], n[0], hits[1], n[1], intervals.critical_value())
        return Gap(*(part.item() if np.isfinite(part) else None for part in estimate))

    def stretches(self, grid: ChangePointGrid, pair: tuple[int, int], end: int) -> Stretches:
        """A pair's events from each earlier point of a grid to the point `end`."""
        starts = grid.kept(end)[:-1]
        totals = grid.totals[:, list(pair)]
        good, n = totals[..., [end]] - totals[..., starts]
        return _CountStretches(self, starts, good, n)

    def is_past(self, level: float, other: float) -> bool:
        """Whether one level stands for a wider gap than another."""
        return level > other if self.scale == "difference" else level < other

    def acceptance(self, group: int, breach: Breach) -> Accepted | None:
        """The group's accepted gap, unless the breach has passed its level."""
        accepted = self.accepted.get(group)
        return accepted if accepted and self.is_past(accepted.level, breach.limit) else None

    def worse_limit(self, gap: Gap, limit: float) -> float:
        """The level past which a gap that broke `limit` is clearly worse. NaN if it can get no worse."""
        value, low, high = gap
        if value is None or low is None or high is None:
            return np.nan
        if self.scale == "difference":
            level = max(max(abs(value), limit) + WORSE_DIFFERENCE, abs(low), abs(high))
        elif self.low_is_worse:
            level = min(WORSE_RATIO * min(value, limit), low)
        else:
            level = 1 / max(max(value, 1 / limit) / WORSE_RATIO, high)
        level = round(level, 3)
        return level if 0 < level < 1 else np.nan


class _CountStretches(NamedTuple):
    target: RuleTarget
    starts: Array
    good: Array
    n: Array

    def errors_past(self, line: Line) -> Array:
        return standard_errors_past(line, self.good, self.n)

    def _counts(self, place: int) -> tuple[Array, Array]:
        return self.target.measured(self.good[:, place], self.n[:, place]), self.n[:, place]

    def hits(self, place: int) -> tuple[int, int]:
        own, other = self._counts(place)[0]
        return int(own), int(other)

    def value(self, place: int) -> float | None:
        return self.target.value(*self._counts(place))

    def gap(self, place: int, dispersion: float = 1) -> Gap:
        hits, n = self._counts(place)
        return self.target.gap(hits / dispersion, n / dispersion)


def standard_errors_past(line: Line, hits: Array, n: Array) -> Array:
    """By how many a group is past a line. The first axis of the counts holds it and its comparator."""
    rate, other_rate = (hits + 0.5) / (n + 1)
    pooled = (hits.sum(0) + 0.5) / (n.sum(0) + 1)
    variance = pooled * (1 - pooled) * (1 / (n[0] + 1) + line.slope**2 / (n[1] + 1))
    score: Array = (line.floor(other_rate) - rate) / np.sqrt(variance)
    return score
