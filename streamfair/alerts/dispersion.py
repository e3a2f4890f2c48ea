"""How much more the looks vary than independent events would.

When each person yields five identical decisions, a look holds a fifth of the evidence that it seems to. That
factor is estimated in two ways, and each estimate counts only once chance cannot explain it:

- From looks. The gaps of successive looks then differ with five times the variance. Those differences ignore
  the level of the gap and the base rate, so neither a breach nor a drifting base rate passes for repeats.
- From neighbors. The outcome changes from one event of a group to the next a fifth as often. This shows only
  repeats that come back to back, but shows them within a look or two.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.fading import LOG_ZERO, fading_sums
from streamfair.alerts.looks import Looks, Order
from streamfair.metrics.counts import widen
from streamfair.state import State

_LOOK_MEMORY = 256  # looks
_LOOK_ERRORS = 4  # standard errors by which the estimate must exceed 1
# The relative variance of one squared difference, allowing for its overlap with the two beside it.
_VARIANCE_OF_SQUARE = 3
_NEIGHBOR_MEMORY = 8  # looks
_NEIGHBOR_ERRORS = 3


class LookDispersion:
    def __init__(self) -> None:
        self._n_looks = 0  # that held events
        self._last = np.zeros((0, 3))  # for each group: the last look's gap, its variance and its weight
        self._sums = np.full(2, LOG_ZERO)  # of squared differences, and of what is expected of them

    def update(self, looks: Looks) -> Array:
        """The factor, at least 1, as it stands after each look."""
        factor = np.ones(len(looks))
        filled = looks.n.any(0)
        if filled.any():
            factor[filled] = self._estimate(looks.hits.compress(filled, 1), looks.n.compress(filled, 1))
        return factor

    def _estimate(self, hits: Array, n: Array) -> Array:
        last = widen(self._last, len(n)).T[..., None]
        gap, variance, weight = figures = np.concatenate([last, _gaps(hits, n)], axis=-1)
        self._last = figures[..., -1].T.copy()
        pair_weight = np.minimum(weight[:, 1:], weight[:, :-1])
        squares = np.array([(gap[:, 1:] - gap[:, :-1]) ** 2, variance[:, 1:] + variance[:, :-1]])

        numbers = self._n_looks + np.arange(n.shape[1] + 1)
        self._n_looks += n.shape[1]
        amounts = (pair_weight * squares).cumsum(1)[
            :, -1
        ]  # Unlike `sum`, it adds in one order for any shape.
        observed, expected = fading_sums(self._sums, amounts, numbers / _LOOK_MEMORY)[:, 1:]
        n_differences = np.minimum(numbers[1:], 2 * _LOOK_MEMORY)
        # The square root of the ratio is close to normal, with half the ratio's standard error.
        by_chance = (1 + _LOOK_ERRORS * np.sqrt(_VARIANCE_OF_SQUARE / n_differences) / 2) ** 2
        ratio = observed / np.maximum(expected, 1e-9)
        return np.where(ratio > by_chance, ratio, 1)

    def state(self) -> State:
        return {"n_looks": self._n_looks, "last": self._last, "sums": self._sums}

    def restore(self, state: State) -> None:
        self._n_looks = state["n_looks"]
        self._last = state["last"].copy()
        self._sums = state["sums"].copy()


def _gaps(hits: Array, n: Array) -> Array:
    """Each group's rate less everyone else's, its binomial variance, and a weight for their sizes."""
    all_hits = hits.sum(0)
    all_n = n.sum(0)
    rest = all_n - n
    weight = n * rest / all_n
    gap = hits / np.maximum(n, 1) - (all_hits - hits) / np.maximum(rest, 1)
    rate = all_hits / all_n
    variance = rate * (1 - rate) / np.maximum(weight, 1e-9)
    return np.array([gap, variance, weight])


class NeighborDispersion:
    def __init__(self) -> None:
        self._sums = np.full(2, LOG_ZERO)  # of changes of outcome, and of how many are expected

    def update(self, looks: Looks, order: Order, n_before: int) -> Array:
        """The factor, at least 1, as it stands after each of the looks that follow `n_before` others."""
        # Of all the pairs of events within a group, the share whose outcomes differ.
        hits = looks.hits if order.hits is None else order.hits
        n_differing = (2 * hits * (looks.n - hits)).sum(0)
        differing = n_differing / np.maximum((looks.n * (looks.n - 1)).sum(0), 1)
        amounts = np.array([order.n_changes, differing * order.n_neighbors])
        clock = (n_before + np.arange(len(looks) + 1)) / _NEIGHBOR_MEMORY
        observed, expected = fading_sums(self._sums, amounts, clock)[:, 1:]
        is_clear = observed < expected - _NEIGHBOR_ERRORS * np.sqrt(expected)
        return np.where(is_clear, expected / np.maximum(observed, 1), 1)

    def state(self) -> State:
        return {"sums": self._sums}

    def restore(self, state: State) -> None:
        self._sums = state["sums"].copy()
