"""Confidence bounds for means that may be skewed, and for their differences and ratios."""

from typing import NamedTuple, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import divide


class Means(NamedTuple):
    """Each group's mean, and what its bounds rest on."""

    value: Array
    error_variance: Array  # of the mean
    n: Array  # the effective number of events
    skew: Array  # the third central moment over the variance, in the values' own units
    pooled_skew: float  # the same within all groups together

    @classmethod
    def of(cls, value: Array, n: Array, spread: Array, variance: Array, third_moment: Array) -> Self:
        """`spread` is the variance of the events as they weigh in the mean's error."""
        # Where the far values have the larger weights, each that was missed takes more of the variance away.
        third_moment = third_moment * np.fmax(divide(spread, variance), 1)
        pooled = divide(np.nansum(n * third_moment), np.nansum(n * variance))
        error_variance = divide(spread, np.maximum(n - 1, 0))
        return cls(value, error_variance, n, divide(third_moment, variance), float(pooled))

    def bounds(self, z: float) -> Estimate:
        """A score interval, as Wilson's is for a rate.

        In a skewed sample the variance rises with the mean, by `skew` for each unit, so each bound is tested
        with the variance that it implies. A small group may have seen none of the tail, and borrows the
        skew of all groups. The interval always holds Student's.
        """
        freedom = np.maximum(self.n - 1, 1)
        t = z * (1 + (z**2 + 1) / (4 * freedom) + (5 * z**4 + 16 * z**2 + 3) / (96 * freedom**2))

        def reach(skew: Array) -> Array:
            shift = divide(z**2 * np.fmax(skew, 0), 2 * self.n)
            distance: Array = shift + np.sqrt(shift**2 + t**2 * self.error_variance)
            return distance

        below = reach(-np.fmin(self.skew, self.pooled_skew))
        above = reach(np.fmax(self.skew, self.pooled_skew))
        return Estimate(self.value, self.value - below, self.value + above)


def pick(estimate: Estimate, rows: Array) -> Estimate:
    return Estimate(*(column[rows] for column in estimate))


def positive(estimate: Estimate) -> Estimate:
    """A mean as a ratio can take it: undefined unless it is above zero, and with no bound under zero."""
    value = np.where(estimate.value > 0, estimate.value, np.nan)
    return Estimate(value, np.maximum(estimate.low, 0), estimate.high)
