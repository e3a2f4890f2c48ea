"""The distribution of each group's amounts, as a table of sums.

An amount's bin is the float with its sign, its exponent and the first bits of its mantissa, so bins need no
range to be known and tables always add. A bin holds its amounts' weight, and the sums of their distances
from its edge and of the squares. Distances are small, so the variance survives an offset that would cancel
it out of a plain sum of squares.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.sums import OVERFLOWED, Sums

_MANTISSA_BITS = 52
_BLOCK_BITS = 5
_BLOCK = 2**_BLOCK_BITS  # neighboring bins that share a cell of the table
_DENSE = 2_048  # cells, up to which all in a range are numbered without looking for those in use
_N_SUMS = 3
_ROUNDING = 1e-13  # the share of a mean square that can be left over when all of a bin's amounts are equal
_EMPTIED = 1e-12  # the share of all weight that retractions can leave behind in a bin
_TOO_WIDE = 1 / 16  # the share of the variance from which a bin cannot place a quantile


@dataclass(frozen=True)
class AmountSummer:
    """Sums amounts by group and bin. There are `2**bits` bins between a number and its double."""

    bits: int
    windowed: bool
    max_cells: int = 50_000

    @property
    def name(self) -> str:
        return f"amounts:{self.bits}"

    def __call__(self, batch: EventBatch, rows: Array, groups: Sequence[str]) -> Sums:
        amounts = np.full(len(batch), np.nan) if batch.amount is None else batch.amount
        weights = batch.decision_amounts
        if (is_missing := np.isnan(amounts)).any():
            amounts, weights, rows = (column[~is_missing] for column in (amounts, weights, rows))
        # Arrays are reused, since making a large one costs more than the arithmetic on it.
        bins = amounts.view(np.uint64) >> self._dropped_bits
        distances = self._edges(bins)
        np.subtract(amounts, distances, out=distances)
        places, cells = _places(bins.view(np.int64), rows, len(groups))
        sums = [np.bincount(places, weights, len(cells) * _BLOCK)]
        powers = weights * distances
        sums.append(np.bincount(places, powers, len(cells) * _BLOCK))
        powers *= distances
        sums.append(np.bincount(places, powers, len(cells) * _BLOCK))
        values = np.hstack([own.reshape(-1, _BLOCK) for own in sums], dtype=float)
        used = np.flatnonzero(values.any(1))
        blocks, owners = np.divmod(cells[used], len(groups))
        keys = list(zip(map(groups.__getitem__, owners.tolist()), map(str, blocks.tolist()), strict=True))
        return Sums(keys, values[used])

    @property
    def _dropped_bits(self) -> np.uint64:
        return np.uint64(_MANTISSA_BITS - self.bits)

    def _edges(self, bins: Array) -> Array:
        edges: Array = (bins << self._dropped_bits).view(np.float64)
        return edges

    def histograms(self, sums: Sums) -> dict[str, "Histogram"]:
        """Read a table back, by the name of each group."""
        blocks = np.array([int(block) for _, block in sums.keys], np.uint64)
        edges = self._edges(blocks[:, None] * np.uint64(_BLOCK) + np.arange(_BLOCK, dtype=np.uint64))
        cells = defaultdict(list)
        for cell, (group, _) in enumerate(sums.keys):
            cells[group].append(cell)
        values = sums.values.reshape(-1, _N_SUMS, _BLOCK).swapaxes(0, 1)
        return {group: Histogram.of(edges[own], *values[:, own]) for group, own in cells.items()}


def _places(bins: Array, rows: Array, n_groups: int) -> tuple[Array, Array]:
    """Each event's place among the bins of some cells, and those cells. It overwrites `bins`.

    A cell's number is its block times `n_groups`, plus its group's row.
    """
    codes = bins >> _BLOCK_BITS
    codes *= n_groups
    codes += rows
    first, last = (codes.min(), codes.max()) if len(codes) else (0, 0)
    if last - first < _DENSE:
        codes -= first
        cells = np.arange(first, last + 1)
    else:
        codes, distinct = factorize(codes)
        cells = np.array(distinct)
    bins &= _BLOCK - 1
    codes *= _BLOCK
    codes += bins
    return codes, cells


# The totals and the history have bins under 0.2% wide. A window keeps many tables, so its bins may be 3%.
FINE = AmountSummer(bits=9, windowed=False)
COARSE = AmountSummer(bits=5, windowed=True)


def read_histograms(tables: Mapping[str, Sums]) -> dict[str, "Histogram"]:
    """By group, from the finest table that is whole. With none, the result is empty."""
    for summer in (FINE, COARSE):
        if summer.name in tables and OVERFLOWED not in tables[summer.name].keys:
            return {name: own for name, own in summer.histograms(tables[summer.name]).items() if len(own)}
    return {}


def pool(parts: Collection["Histogram"]) -> "Histogram | None":
    """Everyone together, if there is anyone. The parts' bins stay apart."""
    columns = zip(*((part.weights, part.means, part.variances) for part in parts), strict=True)
    return Histogram.in_order(*map(np.concatenate, columns)) if parts else None


@dataclass(frozen=True)
class Histogram:
    """Bins in rising order, each with the weight, the mean and the variance of its amounts.

    >>> histogram = Histogram(np.array([1.0, 2.0, 1.0]), np.array([3.0, 4.5, 9.0]), np.zeros(3))
    >>> histogram.mean, histogram.quantiles(np.array([0.5, 1.0]), n=4).tolist()
    (5.25, [4.5, 9.0])
    """

    weights: Array
    means: Array
    variances: Array

    @classmethod
    def of(cls, edges: Array, weights: Array, distances: Array, squares: Array) -> Self:
        used = weights > _EMPTIED * np.abs(weights).sum()
        weights = weights[used]
        offsets = distances[used] / weights
        mean_squares = squares[used] / weights
        variances = mean_squares - offsets**2
        variances[variances < _ROUNDING * np.abs(mean_squares)] = 0
        return cls.in_order(weights, edges[used] + offsets, np.maximum(variances, 0))

    @classmethod
    def in_order(cls, weights: Array, means: Array, variances: Array) -> Self:
        order = np.argsort(means)
        return cls(weights[order], means[order], variances[order])

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def shares(self) -> Array:
        shares: Array = self.weights / self.weights.sum()
        return shares

    @cached_property
    def mean(self) -> float:
        return float(self.means[0] + self.shares @ (self.means - self.means[0]))

    @cached_property
    def variance(self) -> float:
        return float(self.shares @ (self.variances + (self.means - self.mean) ** 2))

    def third_moment(self) -> float:
        """About the mean, as if each bin's amounts were normal."""
        distances = self.means - self.mean
        return float(self.shares @ (distances**3 + 3 * distances * self.variances))

    def fourth_moment(self) -> float:
        squares = (self.means - self.mean) ** 2
        return float(self.shares @ (squares**2 + 6 * squares * self.variances + 3 * self.variances**2))

    def quantiles(self, levels: Array, n: float) -> Array:
        """Those of `n` amounts, between the two nearest ranks as in NumPy. NaN where bins are too wide."""
        ranks = levels * (n - 1)
        below = np.floor(ranks)
        lower = self._at((below + 0.5) / n)
        upper = self._at((np.ceil(ranks) + 0.5) / n)
        quantiles: Array = lower + (ranks - below) * (upper - lower)
        return quantiles

    def _at(self, positions: Array) -> Array:
        """The amounts at some shares of the weight, as if each bin's were spread evenly about their mean."""
        ends = self.shares.cumsum()
        bins = np.minimum(np.searchsorted(ends, positions), len(self) - 1)
        from_middle = (positions - ends[bins]) / self.shares[bins] + 0.5
        amounts = self.means[bins] + from_middle * np.sqrt(12 * self.variances[bins])
        return np.where(self.variances[bins] > _TOO_WIDE * self.variance, np.nan, amounts)

    def between(self, low: float, high: float) -> "Histogram":
        """The bins whose means lie strictly between two amounts."""
        kept = (low < self.means) & (self.means < high)
        return Histogram(self.weights[kept], self.means[kept], self.variances[kept])

    def clipped(self, low: float, high: float) -> "Histogram":
        means = np.clip(self.means, low, high)
        return Histogram(self.weights, means, np.where(means == self.means, self.variances, 0))
