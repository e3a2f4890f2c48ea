"""The amounts of one attribute's groups side by side."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics import intervals
from streamfair.metrics.amounts.histograms import Histogram, pool, read_histograms
from streamfair.metrics.amounts.means import Means, pick, positive
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import comparisons

if TYPE_CHECKING:
    from streamfair.metrics.comparison import Comparison

QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_CANCELED = 1e-9  # the share of a mean square under which a variance is lost in its rounding
_EXACT = 1e-4  # deviations, within which a histogram's mean is that of the counts
_STALE = 0.25  # deviations, past which the two differ too much for the histogram to be used
_UNSEEN_TAIL = 2  # how much further a deviation's bound reaches upward, since samples miss most of a tail
_LEAST_WITHIN = 0.05  # the share of the variance that is left within probable groups, whatever their means
_SAME = 1e-11  # the share by which the means of equal amounts can differ through rounding


class AmountComparison:
    """Every array has a value for each of the groups, and NaN where that is undefined.

    Means come from the table of counts, and the shape of each group's amounts from its histogram. Methods
    that take `rows` and `others` compare those pairwise, as NumPy broadcasts them.
    """

    def __init__(self, groups: "Comparison") -> None:
        assert groups.policy.amount is not None
        self.groups = groups
        self.high_is_favorable = groups.policy.amount.high_is_favorable
        self.rows = np.arange(len(groups.names))
        self.n = groups.sizes[:, c.N_AMOUNTS]
        tables = read_histograms(groups.counts.sums)
        self.histograms = [
            self._if_current(row, tables.pop(name, None)) for row, name in enumerate(groups.names)
        ]
        self.everyone = pool([*filter(None, self.histograms), *tables.values()])

    def _if_current(self, row: int, histogram: Histogram | None) -> Histogram | None:
        """In a window of the last events, a histogram holds a few more, and each as it first came."""
        if histogram is None or np.isnan(self.mean[row]):
            return None
        distance = abs(histogram.mean - self.mean[row])
        return None if distance > _STALE * np.sqrt(self._plain_variance[row]) else histogram

    def _average(self, column: int, weight: int) -> Array:
        cells = self.groups.cells
        is_defined = (self.groups.sizes[:, weight] > 0) & (cells[:, weight] > 0)
        return divide(cells[:, column], np.where(is_defined, cells[:, weight], 0))

    @cached_property
    def mean(self) -> Array:
        return self._average(c.SUM_AMOUNT, c.N_AMOUNTS)

    @cached_property
    def _plain_variance(self) -> Array:
        return _spread(self.mean, self.mean, self._average(c.SUM_AMOUNT_SQ, c.N_AMOUNTS))

    @cached_property
    def variance(self) -> Array:
        """Without the correction for the sample's size.

        A histogram has the better figure, but only where it holds just the events that the counts do.
        """
        if self.groups.is_probable and self.everyone:
            return np.where(np.isnan(self.mean), np.nan, self._variance_within(self.everyone))
        shaped = self._of_shapes(lambda own: own.variance)
        is_exact = np.abs(self._of_shapes(lambda own: own.mean) - self.mean) <= _EXACT * np.sqrt(shaped)
        variance = np.where(is_exact | np.isnan(self._plain_variance), shaped, self._plain_variance)
        return np.where(np.isnan(self.mean), np.nan, variance)

    def _variance_within(self, everyone: Histogram) -> float:
        """What probable groups are taken to share: everyone's variance, less what their means explain."""
        weights = self.groups.cells[:, c.N_AMOUNTS]
        between = np.nansum(weights * (self.mean - everyone.mean) ** 2) / max(weights.sum(), 1)
        return float(max(everyone.variance - between, _LEAST_WITHIN * everyone.variance))

    @property
    def deviation(self) -> Array:
        deviation: Array = np.sqrt(self.variance * divide(self.n, np.maximum(self.n - 1, 0)))
        return deviation

    def _of_shapes(self, figure: Callable[[Histogram], float]) -> Array:
        shapes = [own or self.everyone for own in self.histograms]
        return np.array([figure(own) if own else np.nan for own in shapes])

    @cached_property
    def means(self) -> Means:
        plain = c.N_AMOUNTS, c.SUM_AMOUNT, c.SUM_AMOUNT_SQ
        least = self._of_shapes(lambda own: own.variance) if self.groups.is_probable else self.variance
        spread = self._influential_spread(self.mean, least, plain, c.AMOUNT_INFLUENCE)
        n = self.groups.effective_size(c.N_AMOUNTS)
        return Means.of(self.mean, n, spread, self.variance, self._of_shapes(Histogram.third_moment))

    @cached_property
    def biases(self) -> Means:
        """The mean errors. These have no offset, so plain sums of powers serve."""
        powers = c.SUM_ERROR, c.SUM_ERROR_SQ, c.SUM_ERROR_CUBE
        bias, square, cube = (self._average(column, c.N_ERRORS) for column in powers)
        variance = np.maximum(square - bias**2, 0)
        plain = c.N_ERRORS, c.SUM_ERROR, c.SUM_ERROR_SQ
        spread = self._influential_spread(bias, variance, plain, c.ERROR_INFLUENCE)
        third = np.where(variance > _CANCELED * square, cube - 3 * bias * variance - bias**3, 0)
        return Means.of(bias, self.groups.effective_size(c.N_ERRORS), spread, variance, third)

    def _influential_spread(
        self, mean: Array, variance: Array, plain: tuple[int, ...], weighted: tuple[int, ...]
    ) -> Array:
        """The mean squared distance from an estimate, with events weighted as they add to its variance.

        `plain` and `weighted` are the columns of the weights, the sum and the squares, in either case.
        """
        if self.groups.estimates is None:
            return variance
        table = self.groups.estimates.influence
        weight, total, squares = table[:, weighted if table[:, weighted[0]].any() else plain].T
        spread: Array = np.fmax(variance, _spread(mean, divide(total, weight), divide(squares, weight)))
        return spread

    @cached_property
    def is_compared(self) -> Array:
        """Which groups have enough amounts. It takes two to have a spread."""
        is_large = self.n >= max(self.groups.policy.min_group_size, 2)
        is_precise = self.groups.is_precise(self.means.n * c.design_effect(self.groups.sizes, c.DECISIONS))
        compared: Array = is_large & is_precise & ~np.isnan(self.variance)
        return compared

    @cached_property
    def reference(self) -> int | None:
        """The row of the named reference, or else of the compared group whose mean is the most favorable."""
        groups = self.groups
        if np.count_nonzero(self.n) < 2:
            return None
        if groups.attribute in groups.policy.references:
            return groups.row_of(groups.policy.references[groups.attribute])
        merit = self.mean if self.high_is_favorable else -self.mean
        rows = np.flatnonzero(self.is_compared).tolist()
        return max(
            rows, key=lambda row: (merit[row], self.n[row], groups.names[row].casefold()), default=None
        )

    def _bounds_for_pairs(self, means: Means, z: float) -> Estimate:
        return means._replace(error_variance=means.error_variance * self.groups.overlap).bounds(z)

    def difference(self, rows: Array, others: Array, z: float) -> Estimate:
        bounds = self._bounds_for_pairs(self.means, z)
        value, low, high = intervals.difference_of(pick(bounds, rows), pick(bounds, others))
        is_flat = self.variance[rows] + self.variance[others] == 0
        is_same = (rows == others) | (is_flat & (np.abs(value) <= _SAME * np.abs(self.mean[rows])))
        return Estimate(*(np.where(is_same & ~np.isnan(value), 0.0, own) for own in (value, low, high)))

    def ratio(self, rows: Array, others: Array, z: float) -> Estimate:
        bounds = positive(self._bounds_for_pairs(self.means, z))
        return intervals.ratio_of(pick(bounds, rows), pick(bounds, others))

    def pooled_deviation(self, rows: Array, others: Array) -> Array:
        squares = self.n * self.variance
        freedom = np.maximum(self.n[rows] + self.n[others] - 2, 0)
        deviation: Array = np.sqrt(divide(squares[rows] + squares[others], freedom))
        return deviation

    def standardized(self, rows: Array, others: Array, z: float) -> Estimate:
        """The difference in pooled standard deviations (Cohen's d), whose bounds allow for theirs."""
        deviation = self.pooled_deviation(rows, others)
        value, low, high = (divide(own, deviation) for own in self.difference(rows, others, z))
        if self.groups.is_probable:  # An error in the gap moves the variance within groups the other way.
            low, high = (value + (own - value) * (1 + value**2 / 4) for own in (low, high))
        unsure = np.nan_to_num(
            divide(self.n**2 * (self._of_shapes(Histogram.fourth_moment) - self.variance**2), self.means.n)
        )
        squares = (self.n * self.variance)[rows] + (self.n * self.variance)[others]
        reach = z * np.abs(value) * divide(np.sqrt(np.maximum(unsure[rows] + unsure[others], 0)), 2 * squares)
        below = np.hypot(value - low, np.where(value > 0, _UNSEEN_TAIL * reach, reach))
        above = np.hypot(high - value, np.where(value < 0, _UNSEEN_TAIL * reach, reach))
        return Estimate(value, value - below, value + above)

    def p_values(self, rows: Array, others: Array) -> Array:
        """One comparison at a time. A p-value is under 0.05 where the 95% interval leaves out zero."""
        z = intervals.critical_value()
        value, low, high = self.difference(rows, others, z)
        reach = np.where(value > 0, value - low, high - value)
        scores = np.where((reach == 0) & (value != 0), np.inf, divide(z * np.abs(value), reach))
        return np.array([math.erfc(score / math.sqrt(2)) for score in scores])

    def with_reference(self) -> tuple[Array, Array, float] | None:
        """Each row, the reference's beside it, and the z at which all their intervals hold at once."""
        if self.reference is None:
            return None
        is_named = self.groups.attribute in self.groups.policy.references
        z = intervals.critical_value(comparisons(int(self.is_compared.sum()), is_named))
        return self.rows, np.full(len(self.rows), self.reference), z

    def bias_difference(self, rows: Array, others: Array, z: float) -> Estimate:
        bounds = self._bounds_for_pairs(self.biases, z)
        return intervals.difference_of(pick(bounds, rows), pick(bounds, others))

    def mean_error(self, column: int) -> Array:
        return np.maximum(self._average(column, c.N_ERRORS), 0)

    @cached_property
    def quantiles(self) -> Array:
        """A row for each group, and a column for each of `QUANTILES`."""
        quantiles = np.full((len(self.rows), len(QUANTILES)), np.nan)
        for row, histogram in enumerate(self.histograms):
            if histogram:
                quantiles[row] = histogram.quantiles(QUANTILES, self.n[row])
        return quantiles


def _spread(center: Array, mean: Array, mean_square: Array) -> Array:
    """The mean squared distance from a center, or NaN where rounding has canceled it."""
    spread = mean_square - mean**2 + (mean - center) ** 2
    return np.where(spread >= _CANCELED * mean_square, spread, np.nan)
