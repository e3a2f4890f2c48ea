"""How far a regression's gap moves when its numbers may act together.

A gap is right if the weights make the two groups alike in their controls, whatever the outcome does with
those. Where the odds of membership grow as `exp(t)` along an index `t` of the numbers, that takes weights in
the ratio `exp(t)`, which no sums can give. Those of Padé's fraction `(1 + t/2 + t**2/12) / (1 - t/2 +
t**2/12)` are close to it, and need only the products of two numbers. Least squares then changes them as
little as it takes to make the groups equal in every power.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.adjusted.fitting import ONE, TERMS, Fit, Moments, fit_pair, solve
from streamfair.metrics.adjusted.partitions import MATERIAL, added_variance
from streamfair.metrics.adjusted.powers import Power, Powers
from streamfair.metrics.adjusted.probable import fit_members
from streamfair.metrics.contrasts import Contrast, RateContrast

_FARTHEST = 2.5  # standard deviations between two groups, past which the fraction is far from the odds
_UNEVEN = 1.3  # on the variance, since those who weigh most are near the cut-offs, where the fit is worst
_DOUBT = 0.12  # the error of a move, as a share of it


def jointly(
    fit: Fit,
    powers: Powers,
    pair: tuple[str, str],
    numeric: Collection[int],
    followed: Collection[int | None],
) -> Fit:
    """Move `fit` by as much as the powers that it lacks move a fit on the others.

    `numeric` has the controls that are quantities, and `followed` the partitions that `fit` allows for.
    """

    def is_in_fit(power: Power) -> bool:
        are_codes = not any(place in numeric for place in power)
        if len(set(power)) > 1:
            return are_codes and None in followed
        return are_codes or len(power) < 3 or power[0] in followed

    if fit.contrast is None or not powers.places:
        return fit
    kind = type(fit.contrast)
    kept = np.flatnonzero([*[True] * TERMS.start, *map(is_in_fit, powers.terms), *[True] * powers.n_shares])

    def added_moments(row: int) -> Moments:
        people, *matrices = powers.moments(row)
        return Moments(people, *(own[:, kept[:, None], kept] for own in matrices))

    def fit_known(own: Moments, other: Moments, kind: type[Contrast]) -> Fit:
        return fit_pair(own, other, kind, start=_pade_weights(own, other, powers.steady))

    added = fit_members(powers.members, pair, added_moments, powers.n_shares, kind)
    joint = fit_members(powers.members, pair, powers.moments, powers.n_shares, kind, fit_known)
    if not (added and added.contrast and joint and joint.contrast):
        return fit
    return replace(fit, contrast=_moved(fit.contrast, added.contrast, joint.contrast))


def _pade_weights(own: Moments, other: Moments, steady: Array) -> tuple[Array, Array]:
    """Each group's weights by stratum, as coefficients of the variables. The other group's are negative."""
    lines = slice(TERMS.start, TERMS.start + len(steady))
    sides = np.array([own.weighted, other.weighted])
    weights = sides[..., ONE, ONE]
    total = weights.sum(0)
    shares = weights[0] / np.where(total > 0, total, np.inf)
    means = sides[..., ONE, lines] / np.where(weights > 0, weights, np.inf)[..., None] * steady
    squares = sides[..., lines, lines].sum((0, 1)) * np.outer(steady, steady)
    scatter = squares - np.einsum("gs,gsi,gsj->ij", weights, means, means)
    information = weights[1] * shares
    shift = information @ (means[0] - means[1]) / (information.sum() or np.inf)
    slopes = solve(scatter / total.sum(), squares.diagonal() / total.sum(), shift[:, None])[:, 0]
    slopes /= max(np.sqrt(abs(slopes @ shift)) / _FARTHEST, 1)
    # The index is 0 halfway between the groups. A stratum's own means would say where only with much noise.
    centers = shares[:, None] * means[0] + (1 - shares[:, None]) * means[1]
    halfway = (centers + np.outer(0.5 - shares, shift)) @ slopes

    first, second = np.triu_indices(len(slopes))
    one, line, square = np.zeros((3, sides.shape[-1]))
    one[ONE] = 1
    line[lines] = slopes
    square[lines.stop : lines.stop + len(first)] = slopes[first] * slopes[second] * (1 + (first != second))
    index = line - np.outer(halfway, one)
    flatness = 12 + 2 * abs(slopes @ shift)  # Far from 0, a flatter square fits the odds better.
    even = one + (square - np.outer(2 * halfway, line) + np.outer(halfway**2, one)) / flatness
    return (1 - shares[:, None]) * (even - index / 2), -shares[:, None] * (even + index / 2)


def _moved(plain: Contrast, added: Contrast, joint: Contrast) -> Contrast:
    """A move that is negligible, or less than its own error, only widens the interval."""
    move = replace(plain, mean=joint.mean - added.mean, other_mean=joint.other_mean - added.other_mean)
    slopes = [1.0]
    if isinstance(plain, RateContrast) and plain.other_mean > 0:
        slopes.append(float(plain.mean / plain.other_mean))
    size = max(float((move.mean - own * move.other_mean) ** 2 / plain.gap_variance(own)) for own in slopes)
    if not size > max(MATERIAL**2, added_variance(added, joint)):
        return plain.dispersed(1 + np.nan_to_num(size))
    moved = replace(joint, mean=plain.mean + move.mean, other_mean=plain.other_mean + move.other_mean)
    more = max(float(plain.gap_variance() - added.gap_variance()), 0) + float(_DOUBT * move.difference) ** 2
    return moved.dispersed(_UNEVEN + more / float(joint.gap_variance()))
