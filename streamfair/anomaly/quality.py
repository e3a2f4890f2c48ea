"""How equal, how faithful and how precise a detector's flags are."""

from statistics import harmonic_mean
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.groups import GroupIndex
from streamfair.base.tables import aligned
from streamfair.metrics import inputs
from streamfair.metrics.counts import FIRST_GROUP


def assess(
    flags: Any,
    scores: Any,
    *,
    group: Any,
    base_scores: Any = None,
    outliers: Any = None,
    min_group_size: int = 30,
) -> dict[str, Any]:
    """FairOD's measures, ready for JSON. What is undefined is None.

    Parameters
    ----------
    flags
        True where an event was flagged.
    scores
        The outlier scores.
    group
        Each event's group. Events with none are left out.
    base_scores
        The scores of `FairOD(fairness=None)` on the same events. Group fidelity needs them: it is the
        harmonic mean over groups of the NDCG with which `scores` keeps their order.
    outliers
        True where an event is an outlier, None where that is not known. Average precision needs them.
    min_group_size
        Smaller groups are listed, but left out of `flag_rate_ratio` and `group_fidelity`.

    Examples
    --------
    >>> flags, scores, outliers = [1, 0, 1, 1], [9, 1, 8, 7], [1, 0, 0, 1]
    >>> figures = assess(flags, scores, group=list("aabb"), outliers=outliers, min_group_size=2)
    >>> figures["flag_rate_ratio"], figures["groups"]["b"]
    (0.5, {'n': 2, 'flag_rate': 1.0, 'fidelity': None, 'average_precision': 0.5})
    """
    columns = {"flags": flags, "scores": scores, "group": group, "base_scores": base_scores}
    n, coder = aligned({}, columns | {"outliers": outliers})[1], GroupIndex()
    codes = map_distinct(group, coder.__getitem__, np.intp)
    flags, scores = inputs.outcomes(flags, "flag"), np.asarray(scores, float)
    labels = np.full(n, -1) if outliers is None else inputs.outcomes(outliers, "label")
    base = np.zeros(n) if base_scores is None else np.asarray(base_scores, float)
    groups: dict[str, dict[str, Any]] = {}
    for code, name in enumerate(coder.names[FIRST_GROUP:], FIRST_GROUP):
        rows = np.flatnonzero(codes == code)
        labeled = rows[labels[rows] >= 0]
        groups[name] = {
            "n": len(rows),
            "flag_rate": float(flags[rows].mean()),
            "fidelity": _ndcg(scores[rows], base[rows]),
            "average_precision": _average_precision(scores[labeled], labels[labeled]),
        }
    compared = [own for own in groups.values() if own["n"] >= min_group_size]
    rates, fidelities = [own["flag_rate"] for own in compared], [own["fidelity"] for own in compared]
    return {
        "flag_rate_ratio": min(rates) / max(rates) if len(rates) > 1 and any(rates) else None,
        "group_fidelity": harmonic_mean(fidelities) if fidelities and None not in fidelities else None,
        "groups": dict(sorted(groups.items())),
    }


def _ties(scores: Array) -> tuple[Array, Array]:
    """Each score's place among the distinct scores, highest first, and how many share each place."""
    return np.unique(-scores, return_inverse=True, return_counts=True)[1:]


def _ndcg(scores: Array, base: Array) -> float | None:
    if not np.ptp(base):
        return None
    gains, discounts = 2 ** ((base - base.min()) / np.ptp(base)) - 1, 1 / np.log2(2 + np.arange(len(base)))
    places, sizes = _ties(scores)
    shared = (np.bincount(places, gains) / sizes).repeat(sizes)
    return float(shared @ discounts / (np.sort(gains)[::-1] @ discounts))


def _average_precision(scores: Array, outliers: Array) -> float | None:
    if not outliers.any():
        return None
    places, sizes = _ties(scores)
    found = np.bincount(places, outliers)
    return float(found @ (found.cumsum() / sizes.cumsum()) / found.sum())
