"""Where an error gap is concentrated, and which features give the group away."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import entr

from streamfair._columns.arrays import Array
from streamfair.diagnosis.features import Feature
from streamfair.metrics.intervals import critical_value
from streamfair.metrics.rates import divide

_SLICES = 3
_DEPTH = 2
_MIN_ROWS = 15  # of each group, inside a slice and outside it
_MIN_STRENGTH = 0.01


def concentrations(
    features: Sequence[Feature], worse: Array, better: Array, wrong: Array
) -> list[dict[str, Any]]:
    """Slices in which the gap between two groups (masks) is wider than chance can explain.

    Each is grown one condition at a time, and its rows are set aside before the next is sought.
    """
    kinds = 2 * better + wrong
    remaining, found = worse | better, []
    gap = wrong[worse].mean() - wrong[better].mean()
    for _ in range(_SLICES):
        inside = worse | better
        conditions: list[str] = []
        while len(conditions) < _DEPTH and (best := _widest(features, kinds, inside & remaining)):
            feature, first, last = best
            inside = inside & (feature.bins >= first) & (feature.bins <= last)
            conditions.append(feature.describe(first, last))
        if not conditions:
            break
        remaining = remaining & ~inside
        high, low = wrong[worse & inside], wrong[better & inside]
        found.append(
            {
                "description": " and ".join(conditions),
                "worse": {"n": len(high), "error": high.mean()},
                "better": {"n": len(low), "error": low.mean()},
                "gap": high.mean() - low.mean(),
                "share_of_rows": len(high) / worse.sum(),
                "share_of_gap": len(high) / worse.sum() * (high.mean() - low.mean()) / gap,
            }
        )
    return found


def _widest(features: Sequence[Feature], kinds: Array, among: Array) -> tuple[Feature, int, int] | None:
    """The condition inside which the gap most surely exceeds the gap outside, if any does."""
    rows = np.flatnonzero(among)
    tallies = np.vstack([feature.within(feature.tally(kinds, 4, rows)) for feature in features])
    cells = np.array([tallies, np.bincount(kinds[rows], minlength=4) - tallies]).reshape(2, -1, 2, 2)
    n = cells.sum(-1)  # by side (inside, outside), condition and group
    error, pooled = divide(cells[..., 1], n), divide(cells[..., 1].sum(0), n.sum(0))
    # The larger variance, so that neither a few mistakes nor none at all pass for certainty.
    variance = divide(np.maximum(error * (1 - error), pooled * (1 - pooled)), n).sum((0, 2))
    gaps = error[..., 0] - error[..., 1]
    z = np.nan_to_num(divide(gaps[0] - gaps[1], np.sqrt(variance)))
    z[(n.min((0, 2)) < _MIN_ROWS) | (gaps[0] <= 0)] = 0
    if z.max() <= critical_value(len(z)):
        return None
    candidates = [(feature, first, last) for feature in features for first, last in feature.conditions()]
    return candidates[z.argmax()]


def proxies(features: Sequence[Feature], groups: Array, names: Sequence[str]) -> list[dict[str, Any]]:
    """The features that tell most about the group, each with its most telling condition."""
    n, shares = len(groups), np.bincount(groups) / len(groups)
    found = []
    for feature in features:
        tally = feature.tally(groups, len(names))
        information = entr(shares).sum() + entr(tally.sum(1) / n).sum() - entr(tally / n).sum()
        chance = (np.count_nonzero(tally.sum(1)) - 1) * (len(names) - 1) / (2 * n)  # Miller and Madow
        strength = (information - chance) / entr(shares).sum()
        if strength < max(_MIN_STRENGTH, 2 * chance / entr(shares).sum()):
            continue
        inside = feature.within(tally)
        size = inside.sum(1, keepdims=True)
        excess = (inside - size * shares) / np.sqrt(np.maximum(size * (n - size), 1) * shares * (1 - shares))
        condition, group = np.unravel_index(excess.argmax(), excess.shape)
        found.append(
            {
                "feature": feature.name,
                "strength": strength,
                "condition": feature.describe(*feature.conditions()[condition]),
                "group": names[group],
                "share": inside[condition, group] / size[condition, 0],
                "share_overall": shares[group],
            }
        )
    return sorted(found, key=lambda proxy: -proxy["strength"])
