"""Where an error gap is concentrated.

`SegmentSearch` passes over any gap that is even in its odds. Beside a group with next to no errors, nearly
every gap is, so here a gap is judged in points alone.
"""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.diagnosis.features import Feature
from streamfair.diagnosis.figures import ErrorRate, Subpopulation
from streamfair.metrics.intervals import critical_value
from streamfair.metrics.rates import divide

_MAX_FOUND = 3
_MAX_CONDITIONS = 2
_MIN_ROWS = 15  # of each group, inside a subpopulation and outside it
_KINDS = (2, 2)  # A row is of the worse or the better group, and is decided rightly or wrongly.


def concentrations(
    features: Sequence[Feature], worse: Array, better: Array, wrong: Array
) -> list[Subpopulation]:
    """Subpopulations in which the gap between two groups (masks) is wider than chance can explain.

    Each is grown one condition at a time, and its rows are set aside before the next is sought.
    """
    kinds = np.ravel_multi_index((better, wrong), _KINDS)
    whole_gap = wrong[worse].mean() - wrong[better].mean()
    remaining = worse | better
    found = []
    for _ in range(_MAX_FOUND):
        inside = worse | better
        conditions: list[str] = []
        while len(conditions) < _MAX_CONDITIONS and (best := _widest(features, kinds, inside & remaining)):
            feature, first, last = best
            inside &= (feature.bins >= first) & (feature.bins <= last)
            conditions.append(feature.describe(first, last))
        if not conditions:
            break
        remaining &= ~inside
        high = _error_rate(wrong[worse & inside])
        low = _error_rate(wrong[better & inside])
        gap = high.error - low.error
        share = high.n / worse.sum()
        found.append(Subpopulation(" and ".join(conditions), high, low, gap, share, share * gap / whole_gap))
    return found


def _error_rate(wrong: Array) -> ErrorRate:
    return ErrorRate(len(wrong), wrong.mean())


def _widest(features: Sequence[Feature], kinds: Array, among: Array) -> tuple[Feature, int, int] | None:
    """The condition inside which the gap most surely exceeds the gap outside, if any does."""
    rows = np.flatnonzero(among)
    n_kinds = int(np.prod(_KINDS))
    inside = np.vstack([feature.within(feature.tally(kinds, n_kinds, rows)) for feature in features])
    outside = np.bincount(kinds[rows], minlength=n_kinds) - inside
    cells = np.array([inside, outside]).reshape(2, -1, *_KINDS)

    # Each of these is by side (inside, outside), condition and group (worse, better).
    n = cells.sum(-1)
    mistakes = cells[..., 1]
    error = divide(mistakes, n)

    pooled = divide(mistakes.sum(0), n.sum(0))
    # The larger variance, so that neither a few mistakes nor none at all pass for certainty.
    variance = divide(np.maximum(error * (1 - error), pooled * (1 - pooled)), n).sum((0, 2))
    gap_inside, gap_outside = error[..., 0] - error[..., 1]
    z = np.nan_to_num(divide(gap_inside - gap_outside, np.sqrt(variance)))
    z[(n.min((0, 2)) < _MIN_ROWS) | (gap_inside <= 0)] = 0
    if z.max() <= critical_value(len(z)):
        return None
    candidates = [(feature, first, last) for feature in features for first, last in feature.conditions()]
    return candidates[z.argmax()]
