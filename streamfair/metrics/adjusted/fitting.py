"""Least squares of an outcome on the membership in a group and on controls, from sums of products.

Write `e` for the share of the group that the controls predict for a person. The fitted gap is then the
difference of two weighted means: the group's with the weights `1 - e`, and the other group's with `e`. Those
are the two adjusted means. Where the controls are strata, their ratio and difference are those of Mantel and
Haenszel (1959). A person who has no like in the other group gets no weight.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.contrasts import Contrast

ONE, OUTCOME = range(2)  # the first two variables of every matrix
TERMS = slice(2, None)
_MOST_LIKES = 50
_APART = 3  # standard deviations between two groups' controls, past which a fit would only extrapolate
_RIDGE = 1e-9  # lets terms be collinear
_CANCELED = 1e-13  # the share of a sum of squares that rounding can leave, or take away
_NEXT_TO_NONE = 1e-6  # the share of the membership's variation that must be left to estimate anything


class Moments(NamedTuple):
    """One group's sums of the products of every two variables, in arrays of shape (strata, n, n)."""

    people: Array  # in each stratum
    weighted: Array
    squared: Array  # with squared weights


@dataclass(frozen=True)
class Fit:
    """A group beside another, among those who are alike."""

    contrast: Contrast | None  # None where no one has a like
    separation: float  # how many standard deviations apart the controls set the two groups
    n: tuple[float, float]  # the people of each
    unmatched: tuple[float, float]  # those of them who have no like in the other
    unfollowed: float = 0  # how much of the gap may be due to curves that the sums could not follow

    @property
    def proxy_strength(self) -> float:
        """The chance that the controls tell which of two people is in which group (the AUC)."""
        return NormalDist().cdf(self.separation / 2**0.5)

    @property
    def are_apart(self) -> bool:
        return self.separation >= _APART

    @property
    def least_matched(self) -> float:
        """The people who have a like, in the group where they are fewer."""
        return min(n - unmatched for n, unmatched in zip(self.n, self.unmatched, strict=True))

    def as_apart_as(self, finer: "Fit") -> "Fit":
        """The same gap, given that finer strata may part the groups more."""
        unmatched = max(self.unmatched[0], finer.unmatched[0]), max(self.unmatched[1], finer.unmatched[1])
        separation = max(self.separation, finer.separation)
        return replace(
            self, contrast=finer.contrast and self.contrast, separation=separation, unmatched=unmatched
        )

    def swapped(self) -> "Fit":
        contrast = self.contrast and self.contrast.swapped()
        return replace(self, contrast=contrast, n=self.n[::-1], unmatched=self.unmatched[::-1])


def solve(scatter: Array, sizes: Array, targets: Array) -> Array:
    """Coefficients. A term has none if its scatter is rounding error beside its squares in `sizes`."""
    used = np.flatnonzero(scatter.diagonal() > _CANCELED * sizes)
    scales = np.sqrt(scatter.diagonal()[used])
    correlations = scatter[np.ix_(used, used)] / np.outer(scales, scales) + _RIDGE * np.eye(len(used))
    coefficients = np.zeros(targets.shape)
    coefficients[used] = np.linalg.solve(correlations, targets[used] / scales[:, None]) / scales[:, None]
    return coefficients


def _forms(constants: Array, outcome: float, slopes: Array) -> Array:
    """For each stratum, the coefficients of a linear function of the variables."""
    return np.column_stack([constants, np.tile([outcome, *slopes], (len(constants), 1))])


def sum_of_squares(forms: Array, matrices: Array) -> Array:
    """By stratum, the sum over its people of a linear function's square."""
    squares: Array = np.maximum(((matrices @ forms[..., None])[..., 0] * forms).sum(-1), 0)
    return squares


def residual_squares(forms: Array, matrices: Array) -> Array:
    """The same for residuals, which are never taken to be smaller than rounding can tell."""
    return np.maximum(sum_of_squares(forms, matrices), _CANCELED * matrices[..., OUTCOME, OUTCOME])


def without_like(people: Array, other_people: Array, size_ratio: float) -> Array:
    """Those of a group, by stratum, who have no like in a group that is `size_ratio` times smaller.

    One person is the like of only so many, or a few miscoded records would make any two groups overlap.

    >>> without_like(np.array([10, 10, 900]), np.array([0, 1, 2]), size_ratio=1).tolist()
    [10, 0, 800]
    """
    alone: Array = np.maximum(people - other_people * _MOST_LIKES * max(size_ratio, 1), 0)
    return alone


def fit_pair(
    own: Moments,
    other: Moments,
    kind: type[Contrast],
    clustered_below: int = 0,
    start: tuple[Array, Array] | None = None,
) -> Fit:
    """Compare two groups within their strata, with one slope for each term.

    The strata with fewer people than `clustered_below` add at least the variance that shows between them.
    `start` has each group's weights by stratum before they are balanced, in place of 1 and 0.
    """
    n = float(own.people.sum()), float(other.people.sum())
    unmatched = (
        float(without_like(own.people, other.people, n[0] / n[1]).sum()),
        float(without_like(other.people, own.people, n[1] / n[0]).sum()),
    )
    used = (own.people > 0) | (other.people > 0)
    own, other = (Moments(*(array[used] for array in side)) for side in (own, other))
    both = own.weighted + other.weighted
    weights = both[:, ONE, ONE]
    means = both[:, ONE] / weights[:, None]
    shares = own.weighted[:, ONE, ONE] / weights
    total = both.sum(0)
    scatter = total - (means.T * weights) @ means
    with_membership = own.weighted[:, ONE].sum(0) - (shares * weights) @ means
    targets = np.column_stack([with_membership[TERMS], scatter[TERMS, OUTCOME]])
    to_membership, to_outcome = solve(scatter[TERMS, TERMS], total.diagonal()[TERMS], targets).T

    predicted = _forms(shares - means[:, TERMS] @ to_membership, 0, to_membership)
    own_weight = _forms(1 - predicted[:, ONE], 0, -to_membership)
    n_fitted = len(weights) + int(np.count_nonzero(to_membership))
    separation = _separation(predicted, own, other, n_fitted)
    other_weight = predicted
    if start:
        own_start, other_start = (side[used] for side in start)
        sums = (own_start[:, None] @ own.weighted + other_start[:, None] @ other.weighted)[:, 0]
        with_start = (sums.sum(0) - sums[:, ONE] @ means)[TERMS, None]
        to_start = solve(scatter[TERMS, TERMS], total.diagonal()[TERMS], with_start)[:, 0]
        balance = _forms(sums[:, ONE] / weights - means[:, TERMS] @ to_start, 0, to_start)
        own_weight = own_start - balance
        other_weight = balance - other_start
    information = float((own_weight * own.weighted[:, ONE]).sum())
    spare = sum(n) - n_fitted - 1
    if information <= _NEXT_TO_NONE * min(own.weighted[:, ONE, ONE].sum(), other.weighted[:, ONE, ONE].sum()):
        return Fit(None, separation, n, n)
    mean = (own_weight * own.weighted[:, OUTCOME]).sum() / information
    other_mean = (other_weight * other.weighted[:, OUTCOME]).sum() / information

    gap = mean - other_mean
    slopes = to_outcome - gap * to_membership
    level = means[:, OUTCOME] - gap * shares - means[:, TERMS] @ slopes
    people = own.people + other.people
    # Each stratum's mean, each slope and the gap have taken a little of the residuals.
    correction = people / np.maximum(people - 1, 1) * (sum(n) - len(weights)) / max(spare, 1)

    first = _precision(own, own_weight / information, _forms(-level - gap, 1, -slopes), correction)
    second = _precision(other, other_weight / information, _forms(-level, 1, -slopes), correction)
    variances = first.variances + second.variances
    missed = ((first.errors - second.errors) ** 2 - variances)[people < clustered_below].sum()
    factor = 1 + missed / variances.sum() if missed > 0 else 1
    spreads = factor * first.variances.sum(), factor * second.variances.sum(), np.zeros(())
    return Fit(kind(mean, other_mean, *spreads, first.size, second.size), separation, n, unmatched)


class _Precision(NamedTuple):
    """Of one group's adjusted mean."""

    variances: Array  # each stratum's part
    errors: Array  # what each stratum's residuals add to the mean
    size: Array


def _precision(group: Moments, coefficients: Array, residuals: Array, correction: Array) -> _Precision:
    noise = sum_of_squares(coefficients, group.squared)
    squares = residual_squares(residuals, group.squared)
    spread = squares / np.where(group.people > 0, group.squared[:, ONE, ONE], np.inf)
    errors = ((group.weighted @ residuals[..., None])[..., 0] * coefficients).sum(-1)
    return _Precision(noise * spread * correction, errors, 1 / noise.sum())


def _separation(predicted: Array, own: Moments, other: Moments, n_fitted: int) -> float:
    """How far apart the groups' predicted shares lie, less what that many terms would do by chance."""
    means = []
    variances = []
    for side in (own, other):
        weight = side.weighted[:, ONE, ONE].sum()
        means.append((predicted * side.weighted[:, ONE]).sum() / weight)
        variances.append(sum_of_squares(predicted, side.weighted).sum() / weight - means[-1] ** 2)
    explained = means[0] - means[1]  # which is the share of the membership's variance
    squared = own.squared[:, ONE, ONE].sum() + other.squared[:, ONE, ONE].sum()
    size = (own.weighted[:, ONE, ONE].sum() + other.weighted[:, ONE, ONE].sum()) ** 2 / squared
    by_chance = (n_fitted - 1) / max(size - 1, 1)
    if explained <= by_chance or by_chance >= 1:
        return 0
    beyond_chance = (explained - by_chance) / (1 - by_chance)
    return float(np.sqrt(explained * beyond_chance / max(np.mean(variances), _CANCELED)))
