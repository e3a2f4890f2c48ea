"""Whom each group is compared with in a look, chosen without seeing that look's outcomes.

Any such choice is valid while the rule holds for every pair, and one comparator a group keeps the work
linear. A good choice only makes alarms come sooner.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.fading import LOG_ZERO, fading_sums
from streamfair.alerts.looks import Looks
from streamfair.alerts.target import Line
from streamfair.state import State

NO_COMPARATOR = -1
_RATE_MEMORY = 1_000  # a group's own events
_SIZE_MEMORY = 32  # looks
_RATE_MARGIN = 1e-3  # keeps recent rates away from 0 and 1
# Standard errors by which a high rate is doubted, for the events behind it and for the group's present size.
_DOUBT_OF_RATE = 1.5
_DOUBT_OF_SIZE = 0.3


class Recent(NamedTuple):
    """What is known of each group as a look begins. Each array has the shape (groups, looks)."""

    rate: Array
    n: Array  # the events behind the rate
    size: Array  # the group's events in recent looks and in this one


class RecentRates:
    """Fading sums of each group's hits, of its hits at everyone's rate, and of its events."""

    def __init__(self) -> None:
        self._rate_sums = np.zeros((3, 0))
        self._size_sums = np.zeros(0)

    def update(self, looks: Looks, totals: Array, numbers: Array) -> Recent:
        """`totals` and `numbers` count each group's events, and the looks, at each look's two ends."""
        if n_new := len(looks.n) - len(self._size_sums):
            self._rate_sums = np.hstack([self._rate_sums, np.full((3, n_new), LOG_ZERO)])
            self._size_sums = np.hstack([self._size_sums, np.full(n_new, LOG_ZERO)])
        at_common_rate = looks.n * (looks.hits.sum(0) / np.maximum(looks.n.sum(0), 1))
        amounts = np.array([looks.hits, at_common_rate, looks.n])
        hits, expected, n = fading_sums(self._rate_sums, amounts, totals / _RATE_MEMORY)[..., :-1]
        size = fading_sums(self._size_sums, looks.n, numbers / _SIZE_MEMORY)[:, 1:]
        # A small group's events are old, so its rate is carried to the largest group's base rate.
        largest = size.argmax(0), np.arange(len(looks))
        base_rate = (expected[largest] + 0.5) / (n[largest] + 1)
        rate = base_rate * (hits + 0.5) / (expected + 0.5)
        return Recent(np.clip(rate, _RATE_MARGIN, 1 - _RATE_MARGIN), n, size)

    def state(self) -> State:
        return {"rate_sums": self._rate_sums, "size_sums": self._size_sums}

    def restore(self, state: State) -> None:
        self._rate_sums = state["rate_sums"].copy()
        self._size_sums = state["size_sums"].copy()


def choose(recent: Recent, allowed: Array, line: Line) -> Array:
    """The comparator of each group in each look, or `NO_COMPARATOR`.

    It is the largest other group, unless evidence would come faster from the one with the highest rate, or
    from the largest of those above the average. The last helps when the largest groups have all fallen,
    while the highest is too small to tell.
    """
    rate, n, size = recent
    groups = np.arange(len(rate))[:, None]
    looks = np.arange(rate.shape[1])

    def best_other(merit: Array) -> Array:
        merit = np.where(allowed, merit, -np.inf)
        best = merit.argmax(0)
        merit[best, looks] = -np.inf
        other: Array = np.where(groups == best, merit.argmax(0), best)
        return other

    def speed(other: Array) -> Array:
        shortfall = np.maximum(line.floor(rate[other, looks]) - rate, 0)
        promised: Array = shortfall**2 / (1 / size + line.slope**2 / size[other, looks])
        return promised

    chosen = best_other(size)
    if len(groups) > 2:
        doubt = np.sqrt(rate * (1 - rate)) * (_DOUBT_OF_RATE / np.sqrt(n) + _DOUBT_OF_SIZE / np.sqrt(size))
        is_above_average = rate * size.sum(0) >= (rate * size).sum(0)
        fastest = speed(chosen)
        for other in (best_other(rate - doubt), best_other(np.where(is_above_average, size, 0))):
            promised = speed(other)
            chosen = np.where(promised > fastest, other, chosen)
            fastest = np.maximum(promised, fastest)
    return np.where(allowed[chosen, looks] & (chosen != groups), chosen, NO_COMPARATOR)
