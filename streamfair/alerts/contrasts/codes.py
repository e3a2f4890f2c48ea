"""Whether a control's whole numbers are codes, such as ZIP codes, which no curve can stand in for.

Codes show in that people who share a number are alike in both group and outcome, beyond what the number's
size explains. That can take more events to see than a false breach takes to fire. So the doubt goes to
numbers that look like a quantity, and against all others.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.contrasts.trials import Trials

_TAILED = 2.6  # the span of 98% of the numbers over that of the middle half: 2 if even, and 3.4 if normal
_CUTS = (0.023, 0.067, 0.159, 0.309, 0.5, 0.691, 0.841, 0.933, 0.977)  # equally far apart, if normal
_ABRUPT = 4  # times as wide as its neighbor, at which the piece between two cuts holds a gap
_TREND = 0.1  # the correlation of the outcome with the numbers' order that marks a quantity
_TREND_ERRORS = 3.5  # standard errors that it must reach too
_BANDS = 10  # of the numbers' size
_MOST_PAIRS = 10  # of people, that one number counts for, so that a placeholder does not drown the rest
_MATERIAL = 0.04  # the correlation of people who share a number, from which it could pass for a gap
_DOUBT = 2  # standard errors of that correlation
_LEAST_RECURRING = 0.025  # the share of the numbers that must recur in a look, to serve as codes
_LEAST_MIXED = 0.1  # and that must occur in two groups, if they look like a quantity


def are_codes(recent: Trials, numbers: Array, look_size: int) -> bool:
    """`numbers` has one for each of `recent`. A look can be up to `look_size` events long."""
    _, codes, repeats = np.unique(numbers, return_inverse=True, return_counts=True)
    rank = (repeats.cumsum() - repeats / 2)[codes] / len(codes)
    groups = recent.likeliest
    in_largest = groups == np.bincount(groups).argmax()
    likeness, error = _likeness([in_largest, recent.outcome], codes, rank, recent.count)
    growth = max(look_size / len(codes), 1)
    if _thins_out(numbers[codes != repeats.argmax()]) or _has_trend(rank, recent.outcome):
        # People who come back share a number with themselves, but never with another group.
        is_mixed = (np.bincount(codes, in_largest) > 0) & (np.bincount(codes, ~in_largest) > 0)
        return bool(is_mixed.mean() * growth >= _LEAST_MIXED) and _is_material(likeness - _DOUBT * error)
    never_recur = len(codes) >= look_size / 2 and (repeats > 1).mean() * growth < _LEAST_RECURRING
    return not never_recur and _is_material(likeness + _DOUBT * error)


def _thins_out(numbers: Array) -> bool:
    """Quantities grow rarer toward their ends, bit by bit. Codes lie evenly, or in blocks with gaps."""
    lowest, low, high, highest = np.quantile(numbers, [0.01, 0.25, 0.75, 0.99])
    widths = np.diff(np.quantile(numbers, _CUTS))
    is_gradual = (widths[1:] < _ABRUPT * widths[:-1]) & (widths[:-1] < _ABRUPT * widths[1:])
    return bool(highest - lowest > _TAILED * (high - low) and is_gradual.all())


def _has_trend(rank: Array, outcome: Array) -> bool:
    least = max(_TREND, _TREND_ERRORS / np.sqrt(len(rank)))
    return bool(abs(np.mean((rank - rank.mean()) * outcome)) > least * rank.std() * outcome.std() > 0)


def _likeness(traits: list[Array], codes: Array, rank: Array, count: Array) -> tuple[Array, float]:
    """Each trait's correlation between people who share a code, beyond their band's, and its error."""
    bands = (rank * _BANDS).astype(np.intp)
    people = np.bincount(codes, count)
    pairs = people * (people - 1) / 2
    weights = _MOST_PAIRS / np.maximum(pairs, _MOST_PAIRS)
    if weights @ pairs <= 0:
        return np.zeros(len(traits)), 1

    def correlation(trait: Array) -> float:
        left = trait - np.bincount(bands, count * trait)[bands] / np.bincount(bands, count)[bands]
        products = (np.bincount(codes, count * left) ** 2 - np.bincount(codes, count * left**2)) / 2
        variance = np.average(left**2, weights=count)
        return float(weights @ products / (weights @ pairs) / variance) if variance else 0

    error = np.sqrt(weights**2 @ np.abs(pairs)) / (weights @ pairs)
    return np.array([correlation(trait) for trait in traits]), float(error)


def _is_material(likeness: Array) -> bool:
    """Codes make a false gap only as far as they go with both the group and the outcome."""
    return bool(np.maximum(likeness, 0).prod() > _MATERIAL**2)
