"""Keep sampling weights that depend on the outcome from skewing a comparison within thin strata.

Least squares divides each stratum's part by the stratum's total weight. If denials are oversampled, that
depends on the very outcomes that are compared. Dividing by the stratum's people instead has no such lean.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.adjusted.fitting import ONE, OUTCOME, Fit, Moments, fit_pair
from streamfair.metrics.contrasts import Contrast

_THICK = 200  # people, among whom no single outcome sways the mean weight
_DEPENDENT = 0.1  # standard deviations, by which squaring the weights moves a group's mean outcome


def _scales(people: Array, weights: Array) -> Array:
    """The factor on each stratum's weights: for a thin one, its mean weight over that of all thin ones."""
    is_thin = (people > 0) & (people < _THICK)
    scales = np.ones(len(people))
    if is_thin.any():
        scales[is_thin] = weights[is_thin] / people[is_thin] * people[is_thin].sum() / weights[is_thin].sum()
    return scales


def weights_follow_outcome(weighted: Array, squared: Array) -> bool:
    """From one group's sums of the products of 1 and the outcome, with weights and with squared weights."""
    mean = weighted[ONE, OUTCOME] / weighted[ONE, ONE]
    variance = weighted[OUTCOME, OUTCOME] / weighted[ONE, ONE] - mean**2
    shift = squared[ONE, OUTCOME] / squared[ONE, ONE] - mean
    return bool(shift**2 > _DEPENDENT**2 * variance > 0)


def fit_sampled(own: Moments, other: Moments, kind: type[Contrast]) -> Fit:
    """Weighted least squares, with thin strata rescaled if the weights depend on the outcome."""
    if not any(weights_follow_outcome(one.weighted.sum(0), one.squared.sum(0)) for one in (own, other)):
        return fit_pair(own, other, kind)
    weights = own.weighted[:, ONE, ONE] + other.weighted[:, ONE, ONE]
    scales = _scales(own.people + other.people, weights)[:, None, None]
    own, other = (Moments(one.people, one.weighted * scales, one.squared * scales**2) for one in (own, other))
    return fit_pair(own, other, kind, clustered_below=_THICK)
