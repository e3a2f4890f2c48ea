"""Least squares of an outcome on the shares in probable groups and on controls.

The group's mean is its estimate from the shares alone. The other group's is that less the adjusted gap: what
people like the group's get in the other group.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.adjusted.fitting import ONE, OUTCOME, Fit, residual_squares, solve
from streamfair.metrics.adjusted.products import PEOPLE, SQUARED, WEIGHTED
from streamfair.metrics.contrasts import Contrast, RateContrast

_LEFT = 0.05  # the part of what the shares say about a gap that the controls must leave


def _residual(gram: Array, target: int, others: Array) -> Array:
    """The coefficients of what some variables leave unexplained of another."""
    form = np.zeros(len(gram))
    form[others] = -solve(gram[np.ix_(others, others)], gram.diagonal()[others], gram[others, target, None])[
        :, 0
    ]
    form[target] = 1
    return form


def fit_probable(
    matrices: Array, first_share: int, pair: tuple[int, int], kind: type[Contrast]
) -> Fit | None:
    """`matrices` has the products of the constant, the outcome, the terms and last the shares, by column."""
    gram = matrices[WEIGHTED]
    group, other = pair
    n = float(matrices[PEOPLE, ONE, group]), float(matrices[PEOPLE, ONE, other])
    if min(n) <= 0:
        return None
    shares = np.arange(first_share, len(gram))
    terms = np.delete(np.arange(first_share), OUTCOME)
    rest = np.setdiff1d(shares, pair)
    alone = _residual(gram, group, np.append(rest, other))
    raw = _residual(gram, group, np.append(rest, ONE))
    adjusted = _residual(gram, group, np.append(rest, terms))
    separation = _separation(matrices, group, terms)
    if adjusted @ gram[group] <= _LEFT * raw @ gram[group] or alone @ gram[group] <= 0:
        return Fit(None, separation, n, n)
    own = alone / (alone @ gram[group])
    forms = np.array([own, own - adjusted / (adjusted @ gram[group])])
    means = forms @ gram[OUTCOME]
    noise = forms @ matrices[SQUARED] @ forms.T
    residual = _residual(gram, OUTCOME, np.append(terms, shares))
    spread = residual_squares(residual, matrices[SQUARED]) / matrices[SQUARED, ONE, ONE]
    people = matrices[PEOPLE, ONE, ONE]
    spread *= people / max(people - len(gram), 1)
    if kind is RateContrast:  # A group whose rate is nearer to a half than everyone's varies more.
        rate = gram[ONE, OUTCOME] / gram[ONE, ONE]
        spread *= max(means[0] * (1 - means[0]) / (rate * (1 - rate) or 1), 1)
    (variance, covariance), (_, other_variance) = spread * noise
    size, other_size = 1 / noise.diagonal()
    contrast = kind(means[0], means[1], variance, other_variance, covariance, size, other_size)
    return Fit(contrast, separation, n, (0, 0))


def _separation(matrices: Array, group: int, terms: Array) -> float:
    """How many standard deviations the controls set the group apart from everyone else."""
    gram = matrices[WEIGHTED]
    share = gram[ONE, group] / gram[ONE, ONE]
    variance = gram[group, group] / gram[ONE, ONE] - share**2
    left = _residual(gram, group, terms) @ gram[group] / gram[ONE, ONE]
    people = matrices[PEOPLE, ONE, ONE]
    explained = max(variance - left * people / max(people - len(terms), 1), 0)
    spread = share * (1 - share)
    return float(np.sqrt(explained / max(spread * (spread - explained), np.finfo(float).tiny)))
