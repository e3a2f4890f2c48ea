"""One rule on one attribute, in the terms that the tests need.

The tests count the outcome that is good for the group, so that a low rate is always the worse one. For a
rule on the unfavorable rate, their hits are the favorable decisions.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.accepted import Accepted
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
