"""What a regression leaves out: the true curve of each quantity, and how categories act together.

The regression is fitted again within the strata of each partition (see steps.py).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.adjusted.fitting import ONE, Fit, Moments
from streamfair.metrics.adjusted.products import PEOPLE, SQUARED, WEIGHTED, Kind, Term
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.rates import divide

_NO_CHANCE = 3  # standard errors of a move
MATERIAL = 0.5  # standard errors of the gap
_DOUBT = 0.5  # the error of a further move, as a share of it, since moves only roughly add up
_HALF_A_PERSON = 0.5  # Less is rounding error.


def within_strata(matrices: Array, sums: Array) -> Moments:
    """One group's moments by stratum, from its sums of products in all, and its sums in each stratum.

    How people vary about their stratum's means is known only in total, so each stratum gets a share of it.
    No estimate depends on the shares. Those who are in no stratum make one more.
    """
    sums = np.concatenate([sums, (matrices[:, ONE] - sums.sum(1))[:, None]], axis=1)
    sums[:, sums[PEOPLE, :, ONE] < _HALF_A_PERSON] = 0

    def spread(column: int) -> Array:
        weights = sums[column, :, ONE, None, None]
        between = sums[column, :, :, None] * sums[column, :, None] / np.where(weights > 0, weights, np.inf)
        moments: Array = between + weights / matrices[column, ONE, ONE] * (matrices[column] - between.sum(0))
        return moments

    return Moments(sums[PEOPLE, :, ONE], spread(WEIGHTED), spread(SQUARED))


def added_variance(plain: Contrast, finer: Contrast) -> float:
    """The part by which strata raise the gap's variance, which is also the variance of their move."""
    return max(
        float((1 / finer.size + 1 / finer.other_size) / (1 / plain.size + 1 / plain.other_size)) - 1, 0
    )


class Refit(NamedTuple):
    """The regression within the strata of one partition."""

    fit: Fit
    control: int | None
    overlaps: Mapping[int, float]


def overlaps(groups: Sequence[Moments], terms: Sequence[Term]) -> dict[int, float]:
    """For each quantity, how much of its curve some strata take up: the square of their R-squared."""
    both = np.sum([own.weighted for own in groups], axis=0)
    both = both[both[:, ONE, ONE] > 0]
    total = both.sum(0)
    level = total[ONE] ** 2 / total[ONE, ONE]
    between = (both[:, ONE] ** 2 / both[:, ONE, [ONE]]).sum(0)
    explained = np.clip(np.nan_to_num(divide(between - level, total.diagonal() - level)), 0, 1)
    found: dict[int, float] = {}
    for term, share in zip(terms, explained.tolist(), strict=True):
        if term.kind in (Kind.line, Kind.bend):
            found[term.place] = max(found.get(term.place, 0), share**2)
    return found


def _move(plain: Contrast, refit: Refit) -> float:
    """How far a partition moves the gap, or 0 if that is chance or negligible."""
    if (finer := refit.fit.contrast) is None:
        return 0
    move = float(finer.difference - plain.difference)
    least = max(_NO_CHANCE**2 * added_variance(plain, finer), MATERIAL**2)
    return move if move**2 > least * plain.gap_variance() else 0


def followed(fit: Fit, refits: Sequence[Refit]) -> list[int | None]:
    """The controls whose bands move the gap."""
    return [own.control for own in refits if fit.contrast and _move(fit.contrast, own)]


def doubted(fit: Fit, narrow: Fit, refits: Sequence[Refit]) -> Fit:
    """Allow for curves that `fit` cannot follow, by what they do to `narrow`, which has no categories."""
    if fit.contrast is None or narrow.contrast is None:
        return fit
    moved = _moved(narrow, refits).contrast
    move = abs(float(moved.difference - narrow.contrast.difference)) if moved else 0
    if not move:
        return fit
    factor = 1 + np.nan_to_num(divide(np.array(move**2), fit.contrast.gap_variance()), posinf=0)
    return replace(fit, contrast=fit.contrast.dispersed(float(factor)), unfollowed=move)


def corrected(fit: Fit, refits: Sequence[Refit]) -> Fit:
    """A regression's fit, with the gap and the want of likes that its refits show."""
    fit = _moved(fit, refits)
    for refit in refits:
        if refit.fit.are_apart:
            fit = fit.as_apart_as(refit.fit)
    return fit


def _moved(fit: Fit, refits: Sequence[Refit]) -> Fit:
    """The refit that moves a regression's gap most, moved on by what the other refits add to it."""
    plain = fit.contrast
    assert plain is not None
    moves = [(move, own) for own in refits if (move := _move(plain, own))]
    moves.sort(key=lambda pair: -abs(pair[0]))
    if not moves:
        return fit
    leading = moves[0][1].fit
    contrast = leading.contrast
    for number, (move, refit) in enumerate(moves[1:], 1):
        finer = refit.fit.contrast
        assert contrast is not None and finer is not None
        taken = max(earlier / move * _overlap(own, refit) for earlier, own in moves[:number])
        new = 1 - np.clip(taken, 0, 1)
        doubt = float((_DOUBT * new * move) ** 2 / contrast.gap_variance())
        contrast = replace(
            contrast.dispersed(1 + added_variance(plain, finer) + doubt),
            mean=contrast.mean + new * (finer.mean - plain.mean),
            other_mean=contrast.other_mean + new * (finer.other_mean - plain.other_mean),
        )
    return replace(fit, contrast=contrast).as_apart_as(leading)


def _overlap(first: Refit, second: Refit) -> float:
    if first.control is None or second.control is None:
        return 0
    return first.overlaps.get(second.control, 0)
