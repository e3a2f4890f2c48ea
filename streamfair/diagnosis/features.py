"""A table's columns as the statistics need them: cut into a few bins, or as points in space."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamfair._columns.arrays import Array, as_column
from streamfair._columns.values import display_text
from streamfair.base.categories import CATEGORY
from streamfair.base.encoding import numbers
from streamfair.base.tables import take, values_of

_QUANTILES = np.arange(1, 20) / 20
_CATEGORIES = 50  # rarer values share a bin
_DIMENSIONS = 300  # shared among the categorical features


def take_rows(X: Any, rows: Array) -> Any:
    """Some rows of a table, in the table's own type."""
    if isinstance(X, dict):
        return {name: take(as_column(column, name), rows) for name, column in X.items()}
    return X[rows] if isinstance(X, np.ndarray) or not hasattr(X, "take") else X.take(rows)


@dataclass(frozen=True)
class Feature:
    """One column. Bin 0 holds the missing values; a numeric feature's other bins are in order."""

    name: str
    bins: Array
    levels: list[str]  # the values of a category, or the edges between a number's bins
    values: Array | None = None  # None for a category
    exact: bool = True  # whether a bin holds one value

    @classmethod
    def of(cls, name: Any, column: Any) -> Self:
        values = numbers(column).astype(float)
        known = np.isfinite(values)
        if known.any() and values[known].min() > CATEGORY and not np.isin(values[known], (0, 1)).all():
            return cls._of_amounts(str(name), values, known)
        _, first, codes, sizes = np.unique(
            values[known], return_index=True, return_inverse=True, return_counts=True
        )
        common = np.argsort(-sizes, kind="stable")[:_CATEGORIES]
        bin_of_code = np.full(len(sizes), len(common) + 1)
        bin_of_code[common] = 1 + np.arange(len(common))
        bins = np.zeros(len(values), int)
        bins[known] = bin_of_code[codes]
        levels = values_of(take(column, np.flatnonzero(known)[first[common]]))
        return cls(str(name), bins, [display_text(level) or repr(level) for level in levels])

    @classmethod
    def _of_amounts(cls, name: str, values: Array, known: Array) -> Self:
        edges = np.unique(values[known])
        exact = len(edges) <= _CATEGORIES
        if not exact:
            edges = np.unique(np.quantile(values[known], _QUANTILES, method="lower"))
        bins = np.where(known, 1 + np.searchsorted(edges, values), 0)
        return cls(name, bins, [f"{edge:.10g}" for edge in edges], values, exact)

    @property
    def n_bins(self) -> int:
        return len(self.levels) + 2

    def conditions(self) -> Array:
        """The runs of bins that a sentence can name, as rows of (first, last)."""
        if self.values is None:
            return np.arange(self.n_bins - 1).repeat(2).reshape(-1, 2)
        runs = 1 + np.transpose(np.triu_indices(self.n_bins - 1))
        return np.vstack([(0, 0), runs[runs[:, 1] - runs[:, 0] < self.n_bins - 2]])

    def describe(self, first: int, last: int) -> str:
        if first == 0:
            return f"{self.name} is missing"
        if self.exact and first == last <= len(self.levels):
            return f"{self.name} = {self.levels[first - 1]}"
        top = self.n_bins - 2 if self.exact else self.n_bins - 1  # An exact feature's last bin is empty.
        if first > 1 and last >= top:
            return f"{self.name} > {self.levels[first - 2]}"
        at_most = f"{self.name} ≤ {self.levels[last - 1]}"
        return f"{self.levels[first - 2]} < {at_most}" if first > 1 else at_most

    def tally(self, kinds: Array, n_kinds: int, rows: Array | slice = slice(None)) -> Array:
        """Count `rows` by bin and kind."""
        cells = self.bins[rows] * n_kinds + kinds[rows]
        return np.bincount(cells, minlength=self.n_bins * n_kinds).reshape(-1, n_kinds)

    def within(self, tally: Array) -> Array:
        """Add up a tally over each condition."""
        first, last = self.conditions().T
        running = tally.cumsum(0)
        total: Array = running[last] - running[first] + tally[first]
        return total


def points(features: Sequence[Feature], rows: Array) -> Array:
    """Rows as vectors: standardized numbers (the mean when missing) and one-hot common categories."""
    width = 1 + _DIMENSIONS // max(1, sum(feature.values is None for feature in features))
    parts = []
    for feature in features:
        if feature.values is None:
            parts.append(feature.bins[rows, None] == 1 + np.arange(min(width, len(feature.levels))))
        elif (known := feature.bins[rows] > 0).any():
            values = np.where(known, feature.values[rows], 0)
            values /= np.abs(values).max() or 1  # so that no square overflows
            centred = np.where(known, values - values[known].mean(), 0)
            parts.append(centred[:, None] / (centred.std() or 1))
    space = np.hstack([np.empty((len(rows), 0)), *parts])
    return space[:, np.ptp(space, axis=0) > 0]
