"""The limit that a learner is judged by, and how its counts stand against it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamfair.metrics.comparison import Comparison
from streamfair.results.changes import Limit, Verdict

MIN_RATIO = 0.9
_LIMITED_RATES = {
    "equal_opportunity": ("true_positive_rate",),
    "predictive_equality": ("false_positive_rate",),
    "equalized_odds": ("true_positive_rate", "false_positive_rate"),
}


def limit_of(settings: Mapping[str, Any]) -> Limit:
    """The limit that a learner's parameters name, or else the default learner's.

    >>> limit_of({"fairness": "equal_opportunity", "tolerance": 0.02})
    Limit(rates=('true_positive_rate',), scale='difference', value=0.02)
    """
    rates = _LIMITED_RATES.get(settings.get("fairness", ""), ("selection_rate",))
    if settings.get("tolerance") is not None:
        return Limit(rates, "difference", settings["tolerance"])
    return Limit(rates, "ratio", settings.get("min_ratio", MIN_RATIO))


def verdict_of(groups: Comparison, limit: Limit) -> Verdict:
    if limit.scale == "ratio":
        reached, _, kindest = np.min([groups.lowest_ratio(rate) for rate in limit.rates], axis=0).ravel()
        is_met = reached >= limit.value
        could_be_met = kindest >= limit.value
    else:
        reached, kindest, _ = np.max([groups.widest_difference(rate) for rate in limit.rates], axis=0).ravel()
        is_met = reached <= limit.value
        could_be_met = kindest <= limit.value
    if np.isnan(reached):
        return Verdict(limit, None, None)
    return Verdict(limit, float(reached), None if could_be_met and not is_met else bool(is_met))
