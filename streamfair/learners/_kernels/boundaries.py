"""BoundaryShift's kernel. A group's boundary is the common one, plus the budget's shift, less its offset."""

import math

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.events import write_result
from streamfair.base.groups import NO_GROUP
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels import budget, feedback, tally
from streamfair.learners._kernels.averaging import MEMORY, MIN_MEMORY, RECENCY
from streamfair.learners._kernels.feedback import SELECTION, Controller, Gains

# These four are in units of the scores' spread.
STEP = 0.007  # of an offset, per event
SHIFT_STEP = 0.002  # of the budget's shift, per decision
MAX_OFFSET = 20.0
MAX_DISTANCE = 10  # that one score counts for in the spread, so that a wild one makes no boundary jump
SPREAD_MEMORY = 500
# The first steps are longer, to find the boundaries before much of a gap has built up.
HEAD_START = 4
HEAD_START_EVENTS = 1_000  # the events after which half of that is left

SCALE = np.dtype(
    [
        ("cutoff", "f8"),  # NaN when the objective sets the common boundary
        ("count", "f8"),
        ("spread", "f8"),  # the mean distance of a score from the common boundary
    ]
)

# A frozen copy decides by each boundary's recent mean, in which the swings of feedback cancel.
MEAN = np.dtype(
    [
        ("boundary", "f8"),
        ("memory", "f8"),  # its decisions over which it now fades
        ("excess", "f8"),  # how many more it would lately have selected than the live boundary did
    ]
)
# The rows of the means. A group's is measured from the shared boundary, so a rare group keeps up with drift.
SHARED = 0
FIRST_GROUP = 1
EXCESS_MEMORY = 1_000  # decisions
MAX_EXCESS = 4 * math.sqrt(EXCESS_MEMORY / 8)  # four standard deviations, at a selection rate of one half


@inlined
def _common(scale: Record, goal: Record) -> float:
    return feedback.threshold(goal) if math.isnan(scale["cutoff"]) else float(scale["cutoff"])


@kernel
def boundary(group: int, scale: Record, controller: Controller) -> float:
    common = _common(scale, controller.goal[0])
    plan = controller.budget[0]
    if group >= 0:
        return float(common + plan["shift"] - controller.accounts[group, SELECTION]["offset"])
    # The cutoff itself holds the cutoff's rate among those with no group.
    return common if plan["source"] == budget.CUTOFF else float(common + plan["shift"])


@inlined
def _count_distance(scale: Record, distance: float) -> None:
    if scale["count"]:
        distance = min(distance, MAX_DISTANCE * scale["spread"])
    scale["count"] += 1
    scale["spread"] += (distance - scale["spread"]) / min(scale["count"], SPREAD_MEMORY)


@inlined
def _hold_rate(event: Record, scale: Record, controller: Controller) -> None:
    """Move the budget's shift after a new decision."""
    plan = controller.budget[0]
    expected = plan["target"]
    if plan["source"] == budget.CUTOFF:
        # Comparing each decision with the cutoff's own leaves the shift still while no offset is needed.
        expected = 1.0 if event["score"] > scale["cutoff"] else 0.0
        budget.measure(plan, budget.CUTOFF, expected, event["weight"])
    expected = budget.expect(plan, event, expected)
    if not math.isnan(expected):
        repayment = budget.REPAYMENT if budget.is_imposed(plan) else 0.0
        pace = budget.Pace(SHIFT_STEP * scale["spread"], repayment, MAX_OFFSET * scale["spread"])
        budget.move_shift(plan, event["decision"] - expected, event["weight"], pace)
        tally.count_target(controller, expected, event["weight"])


@inlined
def _close_gap(event: Record, scale: Record, controller: Controller) -> None:
    """Move the group's offset, if the event bears on a rate that is compared."""
    goal = controller.goal[0]
    if goal["compares"][SELECTION] and event["observe"]:
        rate = SELECTION
        favorable = float(event["decision"])
        pace = 1.0
    elif event["label"] >= 0 and goal["compares"][event["label"]]:
        rate = event["label"]
        favorable = feedback.outcome(event)
        pace = feedback.label_pace(goal, rate)
    else:
        return
    head_start = 1 + HEAD_START / (1 + controller.pools[rate]["count"] / HEAD_START_EVENTS)
    gains = Gains(STEP * scale["spread"] * head_start * pace, MAX_OFFSET * scale["spread"], 0.0)
    feedback.update_offset(controller, event, rate, SELECTION, favorable, gains)


@inlined
def _follow(mean: Record, live: float, score: float) -> None:
    """Count a boundary toward its mean. After drift the two select unlike, and the mean starts afresh."""
    mean["excess"] += int(score > mean["boundary"]) - int(score > live) - mean["excess"] * (1 / EXCESS_MEMORY)
    if abs(mean["excess"]) > MAX_EXCESS:
        mean["excess"] = 0
        mean["memory"] = 0
    mean["memory"] = min(mean["memory"] + 1 / RECENCY, MEMORY)
    mean["boundary"] += (live - mean["boundary"]) / max(mean["memory"], 1.0)


@inlined
def _follow_boundaries(means: Array, event: Record, scale: Record, controller: Controller) -> None:
    shared = _common(scale, controller.goal[0]) + controller.budget[0]["shift"]
    _follow(means[SHARED], shared, event["score"])
    if event["group"] >= 0:
        own = boundary(event["group"], scale, controller)
        _follow(means[FIRST_GROUP + event["group"]], own - shared, event["score"] - shared)


def settle(means: Array, scale: Record, controller: Controller) -> None:
    """Set the shift and the offsets so that each boundary is its mean, if it has one."""
    shared = means[SHARED]
    if shared["memory"] < MIN_MEMORY:
        return
    plan = controller.budget[0]
    plan["shift"] = 0
    plan["shift"] = shared["boundary"] - boundary(NO_GROUP, scale, controller)
    own = means[FIRST_GROUP:]
    has_mean = own["memory"] > 0
    controller.accounts["offset"][has_mean, SELECTION] = -own["boundary"][has_mean]


@kernel
def step(events: Array, scales: Array, controller: Controller, means: Array) -> float:
    """Decide on each event by the score that it carries, and feed that back. Return the last `proba`."""
    scale = scales[0]
    goal = controller.goal[0]
    proba = 0.5
    for i in range(len(events)):
        score = events[i]["score"]
        margin = score - boundary(events[i]["group"], scale, controller)
        proba = 0.5 + 0.5 * margin / (abs(margin) + scale["spread"]) if margin else 0.5
        event = write_result(events, i, score, proba)
        if event["observe"]:
            _follow_boundaries(means, event, scale, controller)
            if score != _common(scale, goal):
                _count_distance(scale, abs(score - _common(scale, goal)))
            _hold_rate(event, scale, controller)
        tally.count(controller, event)
        if event["group"] >= 0:
            _close_gap(event, scale, controller)
        if event["label"] >= 0:
            feedback.count_label(goal, event["label"])
            budget.measure(controller.budget[0], budget.LABELS, event["label"], event["weight"])
    return proba
