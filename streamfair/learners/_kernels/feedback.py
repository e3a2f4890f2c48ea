"""The feedback controller: each group has an offset that grows while its rate is behind the others'.

The offset is the Lagrange multiplier of the limit on the gap, found by stochastic ascent. For an outcome d
(1 if favorable) in group g, whose share of the events is s:

    d'      = r + u (d - r)                       u is the relative weight, and r the group's own rate
    d"      = d' (1 + k sign(offset)) + sign(offset) tolerance / 2,   k = (1 - min_ratio) / (1 + min_ratio)
    lag     = (the mean of d" over all groups) - d"
    offset += step min(1 / s, MAX_PACE) lag - (a pull of the offsets' mean toward zero)

Offsets rest when the means of d" agree. A helped group's rate is then `min_ratio` times that of a group
that gives way, or `tolerance` below it, and a group between the two has no offset. An offset rests where
the limit is met, so it never runs a reverse gap to repay the past. Every update is O(1).
"""

import math
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels.budget import MEAN_WEIGHT, relative_weight

# The rates that can be compared. The first two are also the labels of the events that they cover.
FALSE_POSITIVE, TRUE_POSITIVE, SELECTION = range(3)
N_RATES = 3

HORIZON = 50_000  # events over which the base rate, the pooled rates and the groups' shares are averaged
BASE_RATE_PRIOR = 20  # the base rate starts as if this many labels had been half favorable
MIN_BASE_RATE = 1e-4  # so that a stream of one class leaves the other a finite weight
MIN_LABEL_SHARE = 0.05  # a label that is rarer than this earns no longer steps
SERVED_SHARE = 0.25  # see `outcome`

RECENT_RATE_MEMORY = 200  # events of all groups
RECENT_SPACING_MEMORY = 50  # events of one group
OWN_RATE_MEMORY = 200  # events of one group
MAX_SPACING_FADE = 0.02
MAX_ABSENCE = 10  # in spacings. What happened in a longer absence is scaled down to one of this length.
MAX_RARITY = 10  # how much rarer than usual a group is taken to be, at most
MAX_LEAN = 0.2  # how far a group's rate may be held from the pooled one to close the gap in total

MAX_PACE = 10  # a group under a tenth of the stream takes no larger steps, or noise would swamp it
MIN_CLARITY = 0.3  # of a probable group, as far as steps grow to make up for it
TREND_MEMORY = 500  # events of all groups
MEAN_OFFSET_MEMORY = 500
CENTERING_EVENTS = 5_000  # the offsets' mean fades over this many events
MAX_CENTERING = 0.1  # the most of it that one event takes away

GOAL = np.dtype(
    [
        ("compares", "i8", N_RATES),  # 1 for each rate that is to be equal
        ("balanced", "i8"),  # 1 for balanced accuracy, 0 for accuracy
        ("tolerance", "f8"),
        ("ratio_slack", "f8"),  # k above
        ("labels", "f8"),
        ("base_rate", "f8"),
    ]
)
# One of these for each rate, over all groups.
POOL = np.dtype(
    [
        ("count", "f8"),
        ("rate", "f8"),
        ("recent_rate", "f8"),
        ("shortfall", "f8"),  # the sum of the rate less each outcome
        ("mean_offset", "f8"),
    ]
)
# One of these for each group and rate.
ACCOUNT = np.dtype(
    [
        ("count", "f8"),
        ("last_count", "f8"),  # the pool's count and shortfall at the group's last event
        ("last_shortfall", "f8"),
        ("spacing", "f8"),  # the mean number of events from one of the group's to the next: 1 / its share
        ("recent_spacing", "f8"),
        ("offset", "f8"),  # positive for a group that is being helped
        ("trend", "f8"),  # how far the offset has moved lately
        ("rate", "f8"),
        ("weight", MEAN_WEIGHT),
    ]
)


class Controller(NamedTuple):
    """The arrays that hold the overall rate and the limit between groups, and that record the result."""

    goal: Array  # GOAL (1,)
    budget: Array  # BUDGET (1,)
    pools: Array  # POOL (N_RATES,)
    accounts: Array  # ACCOUNT (groups, N_RATES)
    progress: Array  # PROGRESS (1,)
    tallies: Array  # TALLY (tally.FIRST_GROUP + groups, N_RATES, 2)


class Gains(NamedTuple):
    """How an offset answers its group's lag."""

    step: float
    limit: float  # on the offset's size
    pull: float  # each update draws it toward zero by this many times the variance of its steps


@kernel
def count_label(goal: Record, label: int) -> None:
    goal["labels"] = min(goal["labels"] + 1, HORIZON)
    rate = goal["base_rate"] + (label - goal["base_rate"]) / (goal["labels"] + BASE_RATE_PRIOR)
    goal["base_rate"] = min(max(rate, MIN_BASE_RATE), 1 - MIN_BASE_RATE)


@kernel
def threshold(goal: Record) -> float:
    """The probability above which yes is the better decision for the objective."""
    return float(goal["base_rate"]) if goal["balanced"] else 0.5


@kernel
def mitigates(goal: Record) -> bool:
    compares = goal["compares"]
    return bool(compares[SELECTION] or compares[TRUE_POSITIVE] or compares[FALSE_POSITIVE])


@inlined
def has_groups(pools: Array) -> bool:
    return bool(pools[SELECTION]["count"] or pools[TRUE_POSITIVE]["count"] or pools[FALSE_POSITIVE]["count"])


@kernel
def label_pace(goal: Record, label: int) -> float:
    """Longer steps for a rate that only the rarer label informs."""
    share = goal["base_rate"] if label else 1 - goal["base_rate"]
    return 1 / math.sqrt(max(share, MIN_LABEL_SHARE))


@kernel
def outcome(event: Record) -> float:
    """What a label tells the feedback: a blend of the decision served then and the one made now.

    The two are the same without delay. Feedback on the served one alone oscillates when labels are late.
    With most of the weight on the prompt one, the loop stays steady.
    """
    now = 1.0 if event["proba"] > 0.5 else 0.0
    return float(SERVED_SHARE * event["decision"] + (1 - SERVED_SHARE) * now)


@inlined
def _weighted(account: Record, favorable: float, weight: float) -> float:
    """d' above: an outcome whose plain mean is the group's weighted rate."""
    share = relative_weight(account["weight"], weight)
    weighted = favorable + (share - 1) * (favorable - account["rate"])
    account["rate"] += (weighted - account["rate"]) / min(account["weight"]["count"], OWN_RATE_MEMORY)
    return float(weighted)


@kernel
def _lag(account: Record, pool: Record, favorable: float) -> float:
    """Count one outcome. Return a number whose mean is how far the group's rate is behind the pooled one."""
    pool["count"] += 1
    pool["rate"] += (favorable - pool["rate"]) / min(pool["count"], HORIZON)
    pool["recent_rate"] += (favorable - pool["recent_rate"]) / min(pool["count"], RECENT_RATE_MEMORY)
    shortfall = pool["rate"] - favorable
    pool["shortfall"] += shortfall

    account["count"] += 1
    elapsed = pool["count"] - account["last_count"]
    fade = max(1 / account["count"], min(account["spacing"] / HORIZON, MAX_SPACING_FADE))
    account["spacing"] += (elapsed - account["spacing"]) * fade
    recent_memory = min(account["count"], RECENT_SPACING_MEMORY)
    account["recent_spacing"] += (elapsed - account["recent_spacing"]) / recent_memory

    # What everyone fell short by since the group's last event is no gap.
    common = pool["shortfall"] - account["last_shortfall"]
    common /= max(account["spacing"], elapsed / MAX_ABSENCE)
    account["last_count"] = pool["count"]
    account["last_shortfall"] = pool["shortfall"]

    # Equal rates at every moment still leave a gap in total if a group is more common while all rates are
    # high (Simpson's paradox). Dividing by the long-run spacing, above, leans against that. The lean is
    # itself a gap at the moment, so whatever passes a bound is taken out again.
    rarity = min(account["recent_spacing"] / account["spacing"], MAX_RARITY)
    lean = (pool["rate"] - pool["recent_rate"]) * (1 - rarity)
    return float(shortfall - common - lean + min(max(lean, -MAX_LEAN), MAX_LEAN))


@inlined
def update_offset(
    controller: Controller, event: Record, rate: int, kept_under: int, favorable: float, gains: Gains
) -> None:
    """Count an outcome toward `rate` in the event's group, and move its offset for the rate `kept_under`."""
    if event["weight"] == 0:
        return
    goal = controller.goal[0]
    counted = controller.accounts[event["group"], rate]
    moved = controller.accounts[event["group"], kept_under]
    clarity = 1 - event["blur"]
    # Blur shrinks the gap that is seen, and also makes it unsure. So the limit is tightened twice over.
    slack = clarity**2 * goal["ratio_slack"]
    side = np.sign(moved["offset"])
    favorable = _weighted(counted, favorable, event["weight"])
    favorable += side * (favorable * slack + clarity**2 * goal["tolerance"] / 2)
    lag = _lag(counted, controller.pools[rate], favorable)

    spacing = counted["spacing"]
    pace = min(spacing, MAX_PACE)
    stride = gains.step * pace / max(clarity, MIN_CLARITY)
    moved["trend"] += stride * lag - moved["trend"] * pace / TREND_MEMORY

    # Offsets should only trade favorable decisions between groups, so their mean is drawn back to zero.
    pool = controller.pools[kept_under]
    pool["mean_offset"] += (moved["offset"] - pool["mean_offset"]) / MEAN_OFFSET_MEMORY
    centering = pool["mean_offset"] * min(spacing / CENTERING_EVENTS, MAX_CENTERING)
    offset = moved["offset"] + stride * lag - centering

    pooled = controller.pools[rate]["rate"]
    variance = stride * stride * abs(pooled * (1 - pooled)) * (1 - 1 / spacing)
    # The slack of a ratio already draws the offset toward zero, so the pull adds only what that lacks.
    pull = max(gains.pull * variance - stride * abs(pooled) * slack, 0.0)
    moved["offset"] = np.sign(offset) * min(max(abs(offset) - pull, 0.0), gains.limit)
