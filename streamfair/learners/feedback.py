"""Cumulative unfairness: each group has an offset that grows while its rate is behind the others'.

The offset is the multiplier of the constraint that the rates are equal, found by stochastic ascent. It
rests where the gap is closed, so it never runs a reverse gap to repay the past. Every update is O(1).
"""

import math
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.jit import kernel
from streamfair.base.validation import check_choice, check_range

# The rates that can be compared. The first two are also the labels of the events that they cover.
FALSE_POSITIVE, TRUE_POSITIVE, SELECTION = range(3)
RATES = {
    "demographic_parity": [SELECTION],
    "equal_opportunity": [TRUE_POSITIVE],
    "predictive_equality": [FALSE_POSITIVE],
    "equalized_odds": [FALSE_POSITIVE, TRUE_POSITIVE],
    None: [],
}
HORIZON = 50_000  # events over which the base rate, the pooled rates and the groups' shares are averaged
MAX_SPACING = 10  # a group under a tenth of the stream takes no larger steps, or noise would swamp it
MAX_LEAN = 0.2  # how far a group's rate may be held from the pooled one to close the gap in total

GOAL = np.dtype(
    [
        ("compares", "i8", 3),  # which rates are to be equal
        ("balanced", "i8"),  # 1 for balanced accuracy, 0 for accuracy
        ("tolerance", "f8"),
        ("labels", "f8"),
        ("base_rate", "f8"),
    ]
)
# One of these for each rate, over all groups.
POOL = np.dtype(
    [("count", "f8"), ("rate", "f8"), ("recent_rate", "f8"), ("shortfall", "f8"), ("mean_offset", "f8")]
)
# One of these for each group and rate.
ACCOUNT = np.dtype(
    [
        ("count", "f8"),
        ("last_count", "f8"),  # the pool's count and summed shortfall at the group's last event
        ("last_shortfall", "f8"),
        ("spacing", "f8"),  # the mean number of events from one of the group's to the next: 1 / its share
        ("recent_spacing", "f8"),
        ("offset", "f8"),  # positive for a group that is being helped
        ("trend", "f8"),  # how far the offset has moved lately
    ]
)


def new_goal(fairness: str | None, objective: str = "accuracy", tolerance: float = 0.0) -> Array:
    check_choice("fairness", fairness, RATES)
    check_choice("objective", objective, ("balanced_accuracy", "accuracy"))
    check_range("tolerance", tolerance, 0.0, 1.0)
    goal = np.zeros(1, GOAL)
    goal["compares"][0, RATES[fairness]] = 1
    goal["balanced"], goal["tolerance"], goal["base_rate"] = objective != "accuracy", tolerance, 0.5
    return goal


def new_ledger() -> dict[str, Array]:
    return {"pools": np.zeros(3, POOL), "accounts": np.zeros((MAX_GROUPS, 3), ACCOUNT)}


@kernel
def count_label(goal: Any, label: int) -> None:
    goal["labels"] = min(goal["labels"] + 1, HORIZON)
    # Bounded, so that a stream of one class leaves the other a finite weight.
    rate = goal["base_rate"] + (label - goal["base_rate"]) / (goal["labels"] + 20)
    goal["base_rate"] = min(max(rate, 1e-4), 1 - 1e-4)


@kernel
def threshold(goal: Any) -> float:
    """The probability above which yes is the better decision for the objective."""
    return float(goal["base_rate"]) if goal["balanced"] else 0.5


@kernel
def label_pace(goal: Any, label: int) -> float:
    """Longer steps for a rate that only the rarer label informs."""
    return 1 / math.sqrt(max(goal["base_rate"] if label else 1 - goal["base_rate"], 0.05))


@kernel
def outcome(event: Any) -> float:
    """What a label tells the feedback: a blend of the decision served then and the one made now.

    The two are the same without delay. Feedback on the served one alone oscillates when labels are late.
    With only a quarter of the weight on it, the prompt part keeps the loop steady.
    """
    return float(0.25 * event["decision"] + 0.75 * (event["proba"] > 0.5))


@kernel
def _lag(account: Any, pool: Any, favorable: float) -> float:
    """Count one outcome. Return a number whose mean is how far the group's rate is behind the pooled one."""
    pool["count"] += 1
    pool["rate"] += (favorable - pool["rate"]) / min(pool["count"], HORIZON)
    pool["recent_rate"] += (favorable - pool["recent_rate"]) / min(pool["count"], 200)
    shortfall = pool["rate"] - favorable
    pool["shortfall"] += shortfall
    account["count"] += 1
    elapsed = pool["count"] - account["last_count"]
    fade = max(1 / account["count"], min(account["spacing"] / HORIZON, 0.02))
    account["spacing"] += (elapsed - account["spacing"]) * fade
    account["recent_spacing"] += (elapsed - account["recent_spacing"]) / min(account["count"], 50)
    # What everyone fell short by since the group's last event is no gap.
    common = (pool["shortfall"] - account["last_shortfall"]) / max(account["spacing"], elapsed / 10)
    account["last_count"], account["last_shortfall"] = pool["count"], pool["shortfall"]
    # Equal rates at every moment still leave a gap in total if a group is more common while all rates are
    # high (Simpson's paradox). Dividing by the long-run spacing, above, leans against that. The lean is
    # itself a gap at the moment, so whatever passes a bound is taken out again.
    rarer = min(account["recent_spacing"] / account["spacing"], 10)
    lean = (pool["rate"] - pool["recent_rate"]) * (1 - rarer)
    return float(shortfall - common - lean + min(max(lean, -MAX_LEAN), MAX_LEAN))


@kernel
def charge(
    goal: Any,
    accounts: Array,
    pools: Array,
    rate: int,
    lever: int,
    favorable: float,
    step: float,
    limit: float,
    pull: float,
) -> None:
    """Count an outcome toward `rate` in one group's `accounts`, and move the offset kept under `lever`.

    The offset stays within `limit`, and is drawn toward zero by `pull` times the variance of its steps.
    """
    own, pool = accounts[lever], pools[lever]
    # With half the tolerance each, the helped groups and the others come to rest one tolerance apart.
    lag = _lag(accounts[rate], pools[rate], favorable + np.sign(own["offset"]) * goal["tolerance"] / 2)
    spacing, pooled = accounts[rate]["spacing"], pools[rate]["rate"]
    pace = min(spacing, MAX_SPACING)
    stride = step * pace
    own["trend"] += stride * lag - own["trend"] * pace / 500
    # Offsets should only trade favorable decisions between groups, so their mean is drawn back to zero.
    pool["mean_offset"] += (own["offset"] - pool["mean_offset"]) / 500
    moved = own["offset"] + stride * lag - pool["mean_offset"] * min(spacing / 5_000, 0.1)
    variance = stride * stride * abs(pooled * (1 - pooled)) * (1 - 1 / spacing)
    own["offset"] = np.sign(moved) * min(max(abs(moved) - pull * variance, 0.0), limit)
