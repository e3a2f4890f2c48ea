"""Cumulative unfairness: each group has an offset that grows while its rate is behind the others'.

The offset is the multiplier of the constraint that the rates are equal, found by stochastic ascent. It
rests where the gap is closed, so it never runs a reverse gap to repay the past. Every update is O(1).
"""

import math
from typing import Any

import numpy as np

from streamfair.columns import Array
from streamfair.jit import kernel
from streamfair.learners.compiled import check_choice, check_range
from streamfair.learners.encoding import MAX_GROUPS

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
MAX_SPACING = 20  # a group under 1/20 of the stream takes no larger steps, or noise would swamp it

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
POOL = np.dtype([("count", "f8"), ("rate", "f8"), ("shortfall", "f8"), ("center", "f8")])
# One of these for each group and rate.
ACCOUNT = np.dtype(
    [
        ("count", "f8"),
        ("spacing", "f8"),  # the mean number of events from one of the group's to the next: 1 / its share
        ("last_count", "f8"),  # the pool's count and shortfall at the group's last event
        ("last_shortfall", "f8"),
        ("offset", "f8"),
        ("recent", "f8"),  # how far the offset has moved lately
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
    With less than half of the weight on it, the loop is stable at any delay.
    """
    return float(0.25 * event["decision"] + 0.75 * (event["proba"] > 0.5))


@kernel
def offset(account: Any, pool: Any) -> float:
    """Positive for a group that is being helped. The offsets average zero over the stream."""
    return float(account["offset"] - pool["center"]) if account["offset"] else 0.0


@kernel
def lag(account: Any, pool: Any, favorable: float, slack: float) -> float:
    """Count one outcome. Return a step whose mean is how far the group's rate is behind the pooled rate.

    `slack` is half of the tolerance, signed like the group's offset: the groups that are helped and those
    that are held back then come to rest one tolerance apart.
    """
    pool["count"] += 1
    account["count"] += 1
    pool["rate"] += (favorable + slack - pool["rate"]) / min(pool["count"], HORIZON)
    shortfall = pool["rate"] - favorable - slack
    pool["shortfall"] += shortfall
    elapsed = pool["count"] - account["last_count"]
    fade = max(1 / account["count"], min(account["spacing"] / HORIZON, 0.1))
    account["spacing"] += (elapsed - account["spacing"]) * fade
    # What all groups fell short by since this one's last event is no gap. Dividing by the long-run spacing
    # also closes a gap that arises only because the mix of groups and the overall rate drift together.
    common = (pool["shortfall"] - account["last_shortfall"]) / max(account["spacing"], elapsed / 10)
    account["last_count"], account["last_shortfall"] = pool["count"], pool["shortfall"]
    return float(min(account["spacing"], MAX_SPACING) * (shortfall - common))


@kernel
def move(account: Any, pool: Any, step: float, limit: float) -> None:
    """Add a step to a group's offset, which stays within `limit`."""
    moved = min(max(offset(account, pool) + step, -limit), limit)
    account["offset"] = pool["center"] + moved
    account["recent"] += step - account["recent"] * min(account["spacing"], MAX_SPACING) / 500
    pool["center"] += moved / 5_000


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
) -> None:
    """Count an outcome toward `rate` in one group's `accounts`, and move the offset kept under `lever`."""
    slack = np.sign(offset(accounts[lever], pools[lever])) * goal["tolerance"] / 2
    move(accounts[lever], pools[lever], step * lag(accounts[rate], pools[rate], favorable, slack), limit)
