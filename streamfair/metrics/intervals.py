"""Confidence bounds for rates (Wilson), and for their differences and ratios (MOVER on Wilson)."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.rates import divide, rate_difference, rate_ratio

CONFIDENCE = 0.95
_FEW = 30  # rates, all of whose pairs take less time than to choose among them


class Estimate(NamedTuple):
    value: Array
    low: Array
    high: Array


def critical_value(comparisons: int = 1) -> float:
    """The z at which that many two-sided intervals all hold at once (Bonferroni)."""
    return -NormalDist().inv_cdf((1 - CONFIDENCE) / 2 / max(comparisons, 1))


def rate(hits: Array, n: Array, z: float) -> Estimate:
    value = divide(hits, n)
    centre = hits + z**2 / 2
    radius = z * np.sqrt(hits * (1 - value) + z**2 / 4)
    low = (centre - radius) / (n + z**2)
    high = (centre + radius) / (n + z**2)
    return Estimate(value, np.where(value == 0, 0, low), np.where(value == 1, 1, high))


def difference(hits_a: Array, n_a: Array, hits_b: Array, n_b: Array, z: float) -> Estimate:
    """Rate a minus rate b (Newcombe 1998)."""
    exact = rate_difference(hits_a, n_a, hits_b, n_b)
    return difference_of(rate(hits_a, n_a, z), rate(hits_b, n_b, z), exact)


def difference_of(a: Estimate, b: Estimate, value: Array | None = None) -> Estimate:
    """One estimate minus another, with bounds recovered from theirs. `value` is it with less rounding."""
    value = a.value - b.value if value is None else value
    below = np.hypot(a.value - a.low, b.high - b.value)
    above = np.hypot(a.high - a.value, b.value - b.low)
    return Estimate(value, value - below, value + above)


def ratio(hits_a: Array, n_a: Array, hits_b: Array, n_b: Array, z: float) -> Estimate:
    """Rate a over rate b (Donner and Zou 2012)."""
    _, low, high = ratio_of(rate(hits_a, n_a, z), rate(hits_b, n_b, z))
    return Estimate(rate_ratio(hits_a, n_a, hits_b, n_b), low, high)


def ratio_of(a: Estimate, b: Estimate) -> Estimate:
    """One estimate over another, neither of which has a bound under zero."""
    return Estimate(divide(a.value, b.value), _ratio_low(a, b), divide(np.ones(1), _ratio_low(b, a)))


def contenders(hits: Array, n: Array, z: float) -> Array:
    """The places of the rates that a pair with an extreme bound can be made of, among many.

    A bound of a difference or of a ratio moves one way with each rate and with that rate's own bound. So a
    rate that two others pass in both of those, up or down, is in no such pair, whatever its partner.
    """
    if len(n) <= _FEW:
        return np.arange(len(n))
    value, low, high = rate(hits, n, z)
    found = [_passed_once_at_most(sign * value, sign * bound) for sign in (1, -1) for bound in (low, high)]
    return np.unique(np.concatenate(found))


def _passed_once_at_most(first: Array, second: Array) -> Array:
    """The places at which at most one other place is as high in both arrays."""
    order = np.lexsort((-second, -first))
    highest_before = np.fmax.accumulate(np.append(-np.inf, second[order]))[:-1]
    runner_up_before = np.fmax.accumulate(np.append(-np.inf, np.fmin(second[order], highest_before)))[:-1]
    places: Array = order[second[order] > runner_up_before]
    return places


def p_values(hits: Array, n: Array, other_hits: Array, other_n: Array) -> Array:
    """The two-sided pooled z-test of each rate against another, one comparison at a time."""
    pooled = divide(hits + other_hits, n + other_n)
    error = np.sqrt(pooled * (1 - pooled) * divide(n + other_n, n * other_n))
    z = divide(divide(hits, n) - divide(other_hits, other_n), error)
    return np.array(list(map(math.erfc, (np.abs(z) / math.sqrt(2)).tolist())))


def _ratio_low(a: Estimate, b: Estimate) -> Array:
    both = a.value * b.value
    top = a.low * (2 * a.value - a.low)
    root = np.sqrt(np.maximum(both**2 - top * b.high * (2 * b.value - b.high), 0))
    return np.where(top == 0, 0, divide(top, both + root))
