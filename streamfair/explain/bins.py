"""A column's bins, and the conditions that can be put on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.segments import Condition, Range

QUANTILES = np.array([1, *range(2, 99, 2), 99]) / 100
FEW_NUMBERS = 100  # distinct values, up to which each has a bin of its own
_CLOSED_EDGES = 26  # at which a run of several ranges may both begin and end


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
        """Each condition's first and last bin: one bin, or a run of ranges that is not all of them."""
        first, last = np.triu_indices(self.n_ranges)
        stride = max(math.ceil(self.n_ranges / _CLOSED_EDGES), 1)
        is_coarse = (first % stride == 0) & ((last + 1) % stride == 0)
        is_kept = (first == last) | is_coarse | (first == 0) | (last == self.n_ranges - 1)
        runs = np.transpose([first, last])[is_kept & (last - first < self.n_ranges - 1)]
        named = self.n_ranges + np.arange(len(self.names))
        return np.vstack([runs, np.transpose([named, named])])

    @cached_property
    def costs(self) -> Array:
        """Minus the log of each condition's share in the column's chance of a false finding.

        Single bins, open runs and closed runs share alike, so the many closed runs cost the others little.
        """
        first, last = self.runs.T
        kinds = np.select([first == last, (first == 0) | (last == self.n_ranges - 1)], [0, 1], 2)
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
            return self.names[int(first) - self.n_ranges]
        if first == last and self.lowest is not None:
            return f"{[self.lowest, *self.edges][first]:.12g}"
        ends = [None, *self.edges, None]
        return Range(ends[first], ends[last + 1])


def quantile_edges(numbers: Array, sizes: Array | None = None, quantiles: Array = QUANTILES) -> Array:
    """Edges near the quantiles of some numbers, in as few digits as keep them there.

    >>> quantile_edges(np.linspace(1_003.7, 90_210.4, 999))[20:24].tolist()
    [37000.0, 38000.0, 40000.0, 42000.0]
    """
    leeway = np.diff(quantiles, prepend=0) / 2
    near = np.clip([quantiles - leeway, quantiles, quantiles + leeway], 0, 1)
    low, middle, high = np.quantile(numbers, near, method="inverted_cdf", weights=sizes)
    edges = np.unique([_roundest(*bounds) for bounds in zip(low, middle, high, strict=True)])
    lowest = numbers.min()
    if edges[0] <= lowest < numbers.max():  # A value that many share, such as 0, keeps a bin to itself.
        edges = np.union1d(edges, numbers[numbers > lowest].min())
    inner: Array = edges[edges > lowest]
    return inner


def _roundest(low: float, middle: float, high: float) -> float:
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 13))
    return next((edge for edge in rounded if low <= edge <= high), float(middle))
