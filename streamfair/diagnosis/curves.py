"""Learning curves as inverse power laws: error(n) = scale * n ** -exponent + limit."""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.diagnosis.figures import LastingGap, LearningCurve
from streamfair.metrics.intervals import CONFIDENCE

# Slower decay looks like a straight line over the sizes measured, and would put any limit at zero.
_EXPONENTS = np.linspace(0.3, 1.5, 25)
_DRAWS = 500


class Curve(NamedTuple):
    scale: Array
    exponent: Array
    limit: Array


def fit(sizes: Array, errors: Array) -> Curve:
    """Fit each row of `errors` by least squares, with the scale and the limit at zero or more.

    A point weighs as much as its training size: the law describes a curve's tail, not its start.

    >>> sizes = np.array([100, 400, 1600, 6400])
    >>> [round(part.item(), 3) for part in fit(sizes, 2 * sizes[None] ** -0.5 + 0.1)]
    [2.0, 0.5, 0.1]
    """
    weights = sizes / sizes.sum()
    decay = sizes ** -_EXPONENTS[:, None]  # (exponents, sizes)
    centred = decay - (decay @ weights)[:, None]
    free = errors @ (centred * weights).T / (centred**2 @ weights)
    through_zero = errors @ (decay * weights).T / (decay**2 @ weights)
    scale = np.clip(free, 0, through_zero)  # a steeper curve would have a negative limit
    limit = np.maximum((errors @ weights)[:, None] - scale * (decay @ weights), 0)
    misfit = (scale[..., None] * decay + limit[..., None] - errors[:, None]) ** 2 @ weights
    rows = np.arange(len(errors))
    best = misfit.argmin(1)
    return Curve(scale[rows, best], _EXPONENTS[best], limit[rows, best])


def describe(sizes: Array, mistakes: Array) -> LearningCurve:
    """A group's curve. `mistakes` has a row for each size and a column for each of the group's rows."""
    errors = mistakes.mean(1)
    law = fit(sizes, errors[None])
    return LearningCurve(sizes.round().astype(int), errors, law.scale[0], law.exponent[0], law.limit[0])


def lasting_gap(sizes: Array, worse: Array, better: Array, rng: np.random.Generator) -> LastingGap:
    """The gap between two groups' limits, with bounds from the curves that other rows might have given."""

    def limits(mistakes: Array) -> Array:
        errors = mistakes.mean(1)
        draws = rng.multivariate_normal(errors, np.cov(mistakes) / mistakes.shape[1], _DRAWS)
        return fit(sizes, np.vstack([errors, draws.clip(0, 1)])).limit

    gaps = limits(worse) - limits(better)
    low, high = np.quantile(gaps, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return LastingGap(gaps[0], low, high)
