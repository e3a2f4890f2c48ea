"""How well one column predicts who is in a group, judged on rows that the prediction has not seen.

The *strength* of a prediction is the share of the variance of membership that it explains: 0 tells nothing,
and 1 gives the group away. A number may be an amount or a code, such as a ZIP code, so it is read both ways:
the prediction for its exact value is drawn toward that for its range, as far as the value is rare.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array

STRONG = 0.1  # the strength from which a column is called a proxy
_RANGES = (8, 64)  # into how many a number is cut, coarse and then fine
# A cell's own rows are joined by this many that follow the coarser prediction. The best is taken.
_PRIOR_ROWS = (0.1, 1.0, 4.0, 16.0, 64.0, 1024.0, np.inf)


def strength(is_member: Array, predicted: Array) -> float:
    """
    >>> strength(np.array([True, True, False, False]), np.array([0.75, 0.75, 0.25, 0.25]))
    0.75
    """
    return float(1 - np.mean((is_member - predicted) ** 2) / is_member.var())


@dataclass(frozen=True)
class Cells:
    """A column's rows, sorted into ever finer cells. Each level has a code for each row."""

    levels: list[Array]

    @classmethod
    def of(cls, numbers: Array, others: Array) -> Self:
        """`numbers` is NaN where a value is a category or missing, and `others` tells those values apart."""
        is_number = np.isfinite(numbers)
        distinct, exact = np.unique(numbers[is_number], return_inverse=True)
        of_numbers = [
            np.searchsorted(np.quantile(exact, np.arange(1, n) / n), exact)
            for n in _RANGES
            if len(distinct) > n
        ]
        of_others = np.unique(others[~is_number], return_inverse=True)[1]
        levels = []
        for codes in [*of_numbers, exact]:
            level = np.empty(len(numbers), np.intp)
            level[is_number] = codes
            level[~is_number] = codes.max(initial=0) + 1 + of_others
            levels.append(level)
        return cls(levels)

    def predict(self, is_member: Array, known: Array | None = None) -> Array:
        """Each row's chance of being a member, from the other rows, or from the others among `known`.

        Where the groups are only probable, `is_member` holds each row's probability.
        """
        known = np.ones(len(is_member), bool) if known is None else known
        hits = is_member * known
        predicted = np.full(len(is_member), hits.sum() / known.sum())
        for codes in self.levels:
            others = np.bincount(codes, known)[codes] - known
            excess = np.bincount(codes, hits)[codes] - hits - others * predicted
            candidates = [predicted + excess / (others + prior) for prior in _PRIOR_ROWS]
            predicted = max(candidates, key=lambda chances: strength(is_member[known], chances[known]))
        return predicted
