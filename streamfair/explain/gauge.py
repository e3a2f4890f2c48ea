"""A rule's measure as a rate from 0 to 1 that is good for the group, so that one method explains them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.evidence import Sides

_REACH = 2  # standard deviations of an amount, from the groups' means to either end of the rate
_LEAST_DISPERSION = 1e-12


@dataclass(frozen=True)
class Gauge:
    """The measure is `at_zero` plus `slope` times the rate. A difference in it is told in `unit`."""

    is_ratio: bool
    at_zero: float
    slope: float
    unit: float = 1
    dispersion: float | None = None  # for an amount: its variance as a rate, over that of a yes or no

    @classmethod
    def of_rate(cls, is_ratio: bool, low_is_worse: bool) -> Self:
        return cls(is_ratio, 0, 1) if low_is_worse else cls(is_ratio, 1, -1)

    @classmethod
    def of_amount(
        cls, is_ratio: bool, low_is_worse: bool, means: Array, deviation: float, is_standardized: bool
    ) -> Self:
        """For two groups with these means, and this standard deviation within them."""
        reach = (_REACH * deviation + float(np.ptp(means))) or 1.0
        slope = 2 * reach if low_is_worse else -2 * reach
        dispersion = max((deviation / reach) ** 2, _LEAST_DISPERSION)
        return cls(
            is_ratio, float(means.mean()) - slope / 2, slope, deviation if is_standardized else 1, dispersion
        )

    def as_rates(self, sums: Sides) -> Sides:
        """Remembered sums in terms of the rate. Those of decisions are so already."""
        if self.dispersion is None:
            return sums
        favorable = (sums.favorable - self.at_zero * sums.amount) / self.slope
        return sums._replace(favorable=favorable, squares=sums.squares * self.dispersion)

    def measures(self, totals: Sides) -> list[float]:
        """Each side's rate or mean amount."""
        measures: list[float] = (self.at_zero + self.slope * totals.mean).tolist()
        return measures

    def gap(self, totals: Sides) -> float | None:
        own, other = self.measures(totals)
        if self.is_ratio:
            return own / other if other > 0 else None
        return (own - other) / self.unit if self.unit else None

    def widening(self, rates: Sequence[float]) -> float:
        """How much a gap narrows as the group's rate rises by 1, on the way between two rates.

        A ratio is taken by its logarithm, whose change is the measure's over the logarithmic mean.
        """
        start, end = (self.at_zero + self.slope * rate for rate in rates)
        if not (self.is_ratio and start > 0 and end > 0):
            return 1
        return abs(self.slope) * (
            1 / start if math.isclose(start, end) else math.log(end / start) / (end - start)
        )
