"""A group's mean beside another's, where each is a weighted sum of outcomes, and the intervals of the gap."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import intervals
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import divide

Scale = Literal["ratio", "difference"]
_NEXT_TO_NONE = 1e-9  # a rate that is rounding error


@dataclass(frozen=True)
class Contrast:
    """Two estimated means, as arrays of one shape.

    `size` is the number of equally weighted events that would give a mean as precise (Kish).
    `stretch` is the factor by which the gap may be too small, apart from chance. Intervals take in both.
    """

    mean: Array
    other_mean: Array
    variance: Array
    other_variance: Array
    covariance: Array
    size: Array
    other_size: Array
    stretch: float = 1

    @property
    def difference(self) -> Array:
        difference: Array = self.mean - self.other_mean
        return difference

    @property
    def shown_means(self) -> tuple[float, float]:
        """The two means of a single contrast."""
        return float(self.mean), float(self.other_mean)

    def swapped(self) -> Self:
        means = self.other_mean, self.mean
        variances = self.other_variance, self.variance, self.covariance
        return type(self)(*means, *variances, self.other_size, self.size, self.stretch)

    def opposite(self) -> Self:
        """The same contrast, of the outcome with its sign turned."""
        return replace(self, mean=-self.mean, other_mean=-self.other_mean)

    def dispersed(self, factor: float) -> Self:
        """The contrast if that many events weighed as one."""
        return replace(
            self,
            variance=self.variance * factor,
            other_variance=self.other_variance * factor,
            covariance=self.covariance * factor,
            size=self.size / factor,
            other_size=self.other_size / factor,
        )

    def gap_variance(self, slope: Array | float = 1) -> Array:
        """The variance of `mean - slope * other_mean`."""
        variance = self.variance + slope**2 * self.other_variance - 2 * slope * self.covariance
        floored: Array = np.maximum(variance, 0)
        return floored

    def stretched(self) -> Self:
        """The reading with the largest gap. The less precise mean moves the more."""
        more = (self.stretch - 1) * self.difference
        part = self.other_size / (self.size + self.other_size)
        means = {"mean": self.mean + part * more, "other_mean": self.other_mean - (1 - part) * more}
        return replace(self.dispersed(self.stretch**2), **means, stretch=1)

    def gap(self, scale: Scale, z: float) -> Estimate:
        near = self._gap(scale, z)
        if self.stretch == 1:
            return near
        far = self.stretched()._gap(scale, z)
        return Estimate(near.value, np.minimum(near.low, far.low), np.maximum(near.high, far.high))

    def _gap(self, scale: Scale, z: float) -> Estimate:
        """Student's interval for the difference, or Fieller's for the ratio."""
        spare = np.maximum(np.minimum(self.size, self.other_size) - 1, 1)
        t = z + (z**3 + z) / (4 * spare)  # Fisher's expansion, which needs no SciPy
        if scale == "difference":
            value = self.difference
            radius = t * np.sqrt(self.gap_variance())
            return Estimate(value, value - radius, value + radius)
        square = self.other_mean**2 - t**2 * self.other_variance
        cross = self.mean * self.other_mean - t**2 * self.covariance
        root = np.sqrt(np.maximum(cross**2 - square * (self.mean**2 - t**2 * self.variance), 0))
        square = np.maximum(square, 0)  # If the other mean could be zero, there are no bounds.
        value = divide(self.mean, self.other_mean)
        return Estimate(value, divide(cross - root, square), divide(cross + root, square))

    def p_value(self) -> float:
        """The two-sided test that the means of a single contrast are equal."""
        error = math.sqrt(self.gap_variance())
        distance = abs(float(self.difference))
        return math.erfc(distance / error / math.sqrt(2)) if error else float(not distance)


class RateContrast(Contrast):
    """Two rates. Their intervals are those of the counts that would be as precise, so they suit rare hits."""

    @property
    def shown_means(self) -> tuple[float, float]:
        return float(_possible(self.mean)), float(_possible(self.other_mean))

    def p_value(self) -> float:
        return float(np.nan_to_num(intervals.p_values(*map(np.atleast_1d, self._counts()))[0], nan=1))

    def opposite(self) -> Self:
        """The same contrast, of the other outcome."""
        return replace(self, mean=1 - self.mean, other_mean=1 - self.other_mean)

    def _gap(self, scale: Scale, z: float) -> Estimate:
        return (intervals.ratio if scale == "ratio" else intervals.difference)(*self._counts(), z)

    def _counts(self) -> tuple[Array, Array, Array, Array]:
        # The intervals take the two rates to be independent, so the variances take in the covariance.
        apart = self.variance + self.other_variance
        inflation = np.maximum(np.nan_to_num(divide(self.gap_variance(), apart), nan=1), 1)
        own = _trials(self.mean, self.variance * inflation, self.size)
        other = _trials(self.other_mean, self.other_variance * inflation, self.other_size)
        return *own, *other


def _possible(rate: Array) -> Array:
    """A regression can put a rate a little outside 0 to 1."""
    return np.where(rate < _NEXT_TO_NONE, 0, np.where(rate > 1 - _NEXT_TO_NONE, 1, rate))


def _trials(rate: Array, variance: Array, size: Array) -> tuple[Array, Array]:
    """The hits and the number of trials."""
    rate = _possible(rate)
    spread = rate * (1 - rate)
    # No variance is believed to be below what one contrary outcome would add.
    n = np.where(
        spread > 0, divide(spread, np.maximum(variance, np.minimum(spread / size, 1 / size**2))), size
    )
    return rate * n, n
