"""How equal, how faithful and how precise a detector's flags are."""

from collections.abc import Iterable
from statistics import harmonic_mean
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, GroupIndex
from streamfair.base.tables import aligned
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.inputs import outcomes
from streamfair.metrics.rates import divide, rate_ratio


class _GroupFigures(NamedTuple):
    n: int
    flag_rate: float
    fidelity: float | None
    average_precision: float | None


def assess(
    flags: Any,
    scores: Any,
    *,
    group: Any,
    declared: Iterable[Any] = (),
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
        Each event's group. Events with none, or with a non-answer such as "unknown", are left out.
    declared
        Values that are groups although they look like non-answers.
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
    columns = {
        "flags": flags,
        "scores": scores,
        "group": group,
        "base_scores": base_scores,
        "outliers": outliers,
    }
    given, n = aligned({}, columns)
    flags = outcomes(given["flags"], "flag")
    scores = np.asarray(given["scores"], float)
    labels = np.full(n, NO_LABEL) if outliers is None else outcomes(given["outliers"], "label")
    base = np.zeros(n) if base_scores is None else np.asarray(given["base_scores"], float)

    groups = {}
    compared = []
    for name, rows in _rows_by_group(given["group"], declared).items():
        labeled = rows[labels[rows] != NO_LABEL]
        groups[name] = _GroupFigures(
            n=len(rows),
            flag_rate=float(divide(flags[rows].sum(), np.array(len(rows)))),
            fidelity=_ndcg(scores[rows], base[rows]),
            average_precision=_average_precision(scores[labeled], labels[labeled]),
        )
        if len(rows) >= min_group_size:
            compared.append(groups[name])
    fidelities = [figures.fidelity for figures in compared if figures.fidelity is not None]
    return {
        "flag_rate_ratio": _flag_rate_ratio(compared),
        "group_fidelity": harmonic_mean(fidelities) if 0 < len(fidelities) == len(compared) else None,
        "groups": {name: groups[name]._asdict() for name in sorted(groups)},
    }


def _rows_by_group(group: Any, declared: Iterable[Any]) -> dict[str, Array]:
    index = GroupIndex(declared_parts=declared)
    spelled = index.rows_of(group)
    codes = index.compared[spelled]
    return {
        index.names[code]: np.flatnonzero(codes == code) for code in np.unique(codes[codes >= FIRST_GROUP])
    }


def _flag_rate_ratio(groups: list[_GroupFigures]) -> float | None:
    """The lowest flag rate over the highest."""
    rates = np.array([figures.flag_rate for figures in groups])
    if len(rates) < 2 or not rates.any():
        return None
    n = np.array([figures.n for figures in groups])
    flagged = np.round(rates * n)
    low = rates.argmin()
    high = rates.argmax()
    return float(rate_ratio(flagged[low], n[low], flagged[high], n[high]))


def _ties(scores: Array) -> tuple[Array, Array]:
    """Each score's place among the distinct scores, highest first, and how many share each place."""
    return np.unique(-scores, return_inverse=True, return_counts=True)[1:]


def _ndcg(scores: Array, base: Array) -> float | None:
    """How well `scores` keep the order of `base`, from 0 to 1. Tied scores share their gains."""
    if not np.ptp(base):
        return None
    gains = 2 ** ((base - base.min()) / np.ptp(base)) - 1
    discounts = 1 / np.log2(2 + np.arange(len(base)))
    places, sizes = _ties(scores)
    shared = (np.bincount(places, gains) / sizes).repeat(sizes)
    return float(shared @ discounts / (np.sort(gains)[::-1] @ discounts))


def _average_precision(scores: Array, outliers: Array) -> float | None:
    if not outliers.any():
        return None
    places, sizes = _ties(scores)
    found = np.bincount(places, outliers)
    return float(found @ (found.cumsum() / sizes.cumsum()) / found.sum())
