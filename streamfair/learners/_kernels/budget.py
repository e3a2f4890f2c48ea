"""Hold the overall selection rate at a target, by shifting the boundary that everyone shares.

After each decision d, with relative weight u:  shift += step * u * (d - expected).

`expected` is the target, or anything about the event whose mean is the target, such as production's own
decision on it. The errors add up in the shift, so over any stretch of the stream the selection rate is off
its target by only (the change in the shift) / (step * the number of decisions).
"""

import math

import numpy as np

from streamfair.base.jit import Record, inlined

# Where the target comes from. Production's rate replaces that of the labels or the cutoff once it is seen.
FREE, GIVEN, LABELS, CUTOFF, PRODUCTION = range(5)

MIN_VARIANCE = 0.01  # of a decision. Steps grow as its variance falls, down to this.
HEAD_START = 10  # the first steps are this many times longer
HEAD_START_DECISIONS = 200  # the decisions after which half of that is left

TARGET_MEMORY = 2_000  # outcomes over which a target that is not given is averaged

WEIGHT_MEMORY = 2_000  # events over which the mean weight is taken
MAX_RELATIVE_WEIGHT = 50.0  # so that no single event throws a boundary far

MEAN_WEIGHT = np.dtype([("mean", "f8"), ("count", "f8")])
BUDGET = np.dtype(
    [
        ("source", "i8"),
        ("target", "f8"),
        ("outcomes", "f8"),  # how many outcomes the target rests on
        ("decisions", "f8"),
        ("shift", "f8"),  # of the boundary: up, to select fewer
        ("outcome_weight", MEAN_WEIGHT),
        ("decision_weight", MEAN_WEIGHT),
    ]
)


@inlined
def relative_weight(usual: Record, weight: float) -> float:
    """Count a weight in the MEAN_WEIGHT `usual`, and return it as a multiple of that mean."""
    if weight == 0:
        return 0.0
    usual["count"] = min(usual["count"] + 1, WEIGHT_MEMORY)
    if weight == usual["mean"]:
        return 1.0
    usual["mean"] += (weight - usual["mean"]) / usual["count"]
    return float(min(weight / usual["mean"], MAX_RELATIVE_WEIGHT))


@inlined
def measure(budget: Record, source: int, favorable: float, weight: float) -> None:
    """Count an outcome toward the target, if the target comes from that `source`."""
    if source != budget["source"] or weight == 0:
        return
    share = relative_weight(budget["outcome_weight"], weight)
    budget["outcomes"] = min(budget["outcomes"] + share, TARGET_MEMORY)
    budget["target"] += (favorable - budget["target"]) * share / budget["outcomes"]


@inlined
def hold(budget: Record, event: Record, expected: float, step: float, limit: float) -> float:
    """Move the shift after a new decision, within `limit`. Return what was expected, or NaN with no target.

    `step` is in the units of the score, and is the one for a selection rate of one half. Production's own
    decision takes the place of `expected`, if the event has one and no rate was given.
    """
    if event["production"] >= 0 and budget["source"] in (LABELS, CUTOFF, PRODUCTION):
        if budget["source"] != PRODUCTION:
            budget["source"] = PRODUCTION
            budget["outcomes"] = 0
            budget["decisions"] = 0
        expected = float(event["production"])
        measure(budget, PRODUCTION, expected, event["weight"])
    if budget["source"] != GIVEN and budget["outcomes"] == 0:
        return math.nan
    budget["decisions"] += 1
    target = budget["target"]
    step *= 0.5 / math.sqrt(max(target * (1 - target), MIN_VARIANCE))
    step *= 1 + HEAD_START / (1 + budget["decisions"] / HEAD_START_DECISIONS)
    step *= relative_weight(budget["decision_weight"], event["weight"])
    budget["shift"] = min(max(budget["shift"] + step * (event["decision"] - expected), -limit), limit)
    return expected
