"""Hold the overall selection rate at a target, by shifting the boundary that everyone shares.

After each decision d, with relative weight u:

    excess = u (d - expected)
    shift += step (excess + repayment * the recent mean of excess)

`expected` is the target, or anything about the event whose mean is the target, such as production's own
decision on it. The errors add up in the shift, so over any stretch of the stream the selection rate is off
its target by about (the change in the shift) / (step (1 + repayment) the number of decisions).
"""

import math
from typing import NamedTuple

import numpy as np

from streamfair.base.jit import Record, inlined, kernel

# Where the target comes from. Production's rate replaces that of the labels or the cutoff once it is seen.
FREE, GIVEN, LABELS, CUTOFF, PRODUCTION = range(5)

MIN_VARIANCE = 0.01  # of a decision. Steps grow as its variance falls, down to this.
HEAD_START = 10  # the first steps are this many times longer
HEAD_START_DECISIONS = 200  # the decisions after which half of that is left

TARGET_MEMORY = 2_000  # outcomes over which a target that is not given is averaged
EXCESS_MEMORY = 2_000  # decisions
REPAYMENT = 4.0  # where the scores keep moving away from the target

WEIGHT_MEMORY = 2_000  # events over which the mean weight is taken
MAX_RELATIVE_WEIGHT = 50.0  # so that no single event throws a boundary far

MEAN_WEIGHT = np.dtype([("mean", "f8"), ("count", "f8")])
BUDGET = np.dtype(
    [
        ("source", "i8"),
        ("target", "f8"),
        ("outcomes", "f8"),  # how many outcomes the target rests on
        ("decisions", "f8"),
        ("recent_excess", "f8"),
        ("shift", "f8"),  # of the boundary: up, to select fewer
        ("outcome_weight", MEAN_WEIGHT),
        ("decision_weight", MEAN_WEIGHT),
    ]
)


class Pace(NamedTuple):
    """How the shift answers an excess. The step and the limit are in the units of the score."""

    step: float  # at a selection rate of one half
    repayment: float
    limit: float


@inlined
def is_imposed(budget: Record) -> bool:
    """Whether the target stays put when the scores drift. That of the labels or the cutoff goes with them."""
    return budget["source"] in (GIVEN, PRODUCTION)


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
def expect(budget: Record, event: Record, expected: float) -> float:
    """What is expected of a new decision, or NaN while there is no target.

    Production's own decision takes the place of `expected`, if the event has one and no rate was given.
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
    return expected


@kernel
def move_shift(budget: Record, excess: float, weight: float, pace: Pace) -> None:
    target = budget["target"]
    step = pace.step * 0.5 / math.sqrt(max(target * (1 - target), MIN_VARIANCE))
    step *= 1 + HEAD_START / (1 + budget["decisions"] / HEAD_START_DECISIONS)
    excess *= relative_weight(budget["decision_weight"], weight)
    budget["recent_excess"] += (excess - budget["recent_excess"]) / EXCESS_MEMORY
    shift = budget["shift"] + step * (excess + pace.repayment * budget["recent_excess"])
    budget["shift"] = min(max(shift, -pace.limit), pace.limit)


@inlined
def correct(budget: Record, change: float, weight: float) -> None:
    """Change what was expected of a decision that has been counted. Only repayment acts on it."""
    share = relative_weight(budget["decision_weight"], weight)
    budget["recent_excess"] -= share * change / EXCESS_MEMORY
