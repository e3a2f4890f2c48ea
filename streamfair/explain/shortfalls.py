"""The segments in which both sides together are selected less than their columns predict.

A group that is marked down in a segment pulls the segment's whole rate down. That says nothing of the gap
within it, so the few segments that fall short can be tested for a gap at a far lower price than all segments.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.columns import Column

_CLEAR = 3.5  # standard errors
_MATERIAL = 0.1  # standard deviations of one decision
_MOST_DRAWS = 4_000
_MOST_WORK = 100_000_000  # draws times people


class Shortfalls:
    """`residuals` are the rows' decisions less their predicted chances."""

    def __init__(self, columns: Sequence[Column], residuals: Array, people: Array | None) -> None:
        self._columns = columns
        self._people = np.ones(len(residuals)) if people is None else people
        centered = residuals - np.average(residuals, weights=self._people)
        deviation = math.sqrt(np.average(np.square(centered), weights=self._people))
        self._totals = self._people * centered / (deviation or 1)
        self._n_draws = min(_MOST_DRAWS, int(_MOST_WORK / self._people.sum()))
        self._discounts: dict[int, float] = {}

    @property
    def highest_discount(self) -> float:
        return math.log(self._n_draws + 1)

    def falls_short(self, rows: Array) -> bool:
        n = self._people[rows].sum()
        return bool(self._totals[rows].sum() < -max(_CLEAR * math.sqrt(n), _MATERIAL * n))

    def discount(self, n_conditions: int) -> float:
        """Minus the log of the part of all segments that fall short, by their shares in a false finding.

        It comes from segments drawn at random. With one added to both counts, it errs on the safe side.
        """
        if n_conditions not in self._discounts:
            rng = np.random.default_rng(n_conditions)
            n_short = sum(self.falls_short(self._drawn(rng, n_conditions)) for _ in range(self._n_draws))
            self._discounts[n_conditions] = self.highest_discount - math.log(n_short + 1)
        return self._discounts[n_conditions]

    def _drawn(self, rng: np.random.Generator, n_conditions: int) -> Array:
        is_inside = np.ones(len(self._people), bool)
        for place in rng.permutation(len(self._columns))[:n_conditions]:
            column = self._columns[place]
            shares = np.exp(-column.bins.costs).cumsum()
            is_inside &= column.meets(int(shares.searchsorted(rng.random() * shares[-1])))
        return np.flatnonzero(is_inside)
