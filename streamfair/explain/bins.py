"""A column's bins, and the conditions that can be put on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.segments import Condition, Range

# Finer in the tails, where a small segment is most often found.
QUANTILES = np.array([1, 2, 5, *range(10, 91, 5), 95, 98, 99]) / 100
FEW_NUMBERS = 32  # distinct values, up to which each has a bin of its own


@dataclass(frozen=True)
class Bins:
    """The bins are, in order: the ranges that `edges` cut, one for each name, and last one for all else.

    With no edges there is no range. With `lowest`, each range holds one number: that, or its lower edge.
    """

    column: str
    edges: Sequence[float | str] = ()
    names: Sequence[str | None] = ()  # None stands for a missing value
    lowest: float | None = None

    @property
    def n_ranges(self) -> int:
        return len(self.edges) + 1 if self.edges else 0

    def __len__(self) -> int:
        return self.n_ranges + len(self.names) + 1

    @cached_property
    def runs(self) -> Array:
        """Each condition's first and last bin: any run of ranges but all of them, or one name."""
        runs = np.transpose(np.triu_indices(self.n_ranges))
        runs = runs[runs[:, 1] - runs[:, 0] < self.n_ranges - 1]
        named = self.n_ranges + np.arange(len(self.names))
        return np.vstack([runs, np.transpose([named, named])])

    @cached_property
    def costs(self) -> Array:
        """Minus the log of each condition's share in the column's chance of a false finding.

        Names, open ranges and closed ranges share alike, so the many closed ranges cost the others little.
        """
        first, last = self.runs.T
        kinds = np.select([first >= self.n_ranges, (first == 0) | (last == self.n_ranges - 1)], [0, 1], 2)
        sizes = np.bincount(kinds)
        costs: Array = np.log(sizes[kinds] * np.count_nonzero(sizes))
        return costs

    def within(self, tally: Array) -> Array:
        """Add up a tally, whose last axis is the bins, over each condition."""
        first, last = self.runs.T
        running = tally.cumsum(-1)
        total: Array = running.take(last, -1) - (running - tally).take(first, -1)
        return total

    def condition(self, run: int) -> Condition:
        first, last = self.runs[run].tolist()
        if first >= self.n_ranges:
            return self.names[first - self.n_ranges]
        if first == last and self.lowest is not None:
            return f"{[self.lowest, *self.edges][first]:.12g}"
        ends = [None, *self.edges, None]
        return Range(ends[first], ends[last + 1])


def quantile_edges(numbers: Array, sizes: Array | None = None, quantiles: Array = QUANTILES) -> Array:
    """Edges near the quantiles of some numbers, in as few digits as keep them there.

    >>> quantile_edges(np.linspace(1_003.7, 90_210.4, 999), quantiles=np.array([0.1, 0.5, 0.9])).tolist()
    [10000.0, 46000.0, 81400.0]
    """
    near = np.clip(quantiles + np.array([[-1], [0], [1]]) * np.minimum(quantiles, 1 - quantiles) / 25, 0, 1)
    low, middle, high = np.quantile(numbers, near, method="inverted_cdf", weights=sizes)
    edges = np.unique([_roundest(*bounds) for bounds in zip(low, middle, high, strict=True)])
    lowest = numbers.min()
    if edges[0] <= lowest < numbers.max():  # A value that many share, such as 0, keeps a bin to itself.
        edges = np.union1d(edges, numbers[numbers > lowest].min())
    return edges[edges > lowest]


def _roundest(low: float, middle: float, high: float) -> float:
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 13))
    return next((edge for edge in rounded if low <= edge <= high), float(middle))
