"""How FairBoosting's decisions are fed back, and what the model is then taught about an event.

Each group's offset, from `feedback`, becomes a *bonus* for a yes, which is taught in one of two ways.

At a held selection rate, the target is a blend of the label y and the bonus b, scaled into 0 to 1:

    target = (y + b - the lowest bonus) / (1 + the highest bonus - the lowest bonus)

Its mean for given features is the chance of a favorable label plus the expected bonus. Ranking by that sum
is the most accurate rule that is blind to the group, wherever the budget then puts the boundary.

At a free rate, the boundary is where a yes and a no are worth the same. The target is then the
sign of the *gain*, (1 for a favorable label, else -1) + b, and the gain's size is its weight.
"""

import math
from typing import NamedTuple

from streamfair.base.jit import Record, inlined
from streamfair.learners._kernels import budget, feedback, tally
from streamfair.learners._kernels.ensemble import TILT
from streamfair.learners._kernels.feedback import SELECTION, Controller, Gains
from streamfair.learners._kernels.linear import logit

SHIFT_STEP = 0.003  # of the boundary, in log-odds per decision
FIRM_SHIFT_STEP = 0.006  # added for an imposed target, and under full mitigation, when the scores move more
MAX_SHIFT = 30.0

STEP = 0.006  # of the offsets, per decision
LABEL_STEP = 0.008  # the same, for rates that need labels
# Where no feature tells the groups apart, offsets cannot act and would wander off on noise, blurring the
# labels. This pull keeps such an offset to about 0.5 / PULL.
PULL = 0.8
UNLABELED_MEMORY = 250
# The model answers a change of weights slowly, so an offset's latest changes count this much more.
DAMPING = 3.0
MAX_OFFSET = 5.0
# At a held rate a gap cannot be closed by moving everyone, so offsets may have to go further.
HELD_PACE = 0.8  # times the step, for an offset under 1 in a group that is half of the stream
HELD_DAMPING = 1.0
HELD_MAX_OFFSET = 10.0
HEAD_START = 2.0  # a group's first steps are longer by this many times
HEAD_START_EVENTS = 200  # the group's events after which half of that is left
FOCUS = 4.0  # under full mitigation, an event 0.5 from the boundary in log-odds has half its weight
MIN_FOCUS = 0.1
BONUS_PER_OFFSET = 0.5
FUTILE_SPAN = 4.5  # between the highest bonus and the lowest
BONUS_MEMORY = 200  # labels over which the highest and the lowest bonus fade
MEAN_BONUS_MEMORY = 800
MIN_MEAN_TARGET = 1e-4


class Lesson(NamedTuple):
    """What the model is taught about one event."""

    target: float
    weight: float
    level: float  # added to the margin in training, so that a change in the mean target need not be learned


@inlined
def pressure(ensemble: Record) -> float:
    """How hard the model is being mitigated at a held rate, from 0 to 1."""
    return float(min(ensemble["highest_bonus"] - ensemble["lowest_bonus"], 1.0))


@inlined
def futility(ensemble: Record) -> float:
    """From 0 to 1 as the offsets near their bound, which they reach only if the limit cannot be met."""
    return float(min(max(ensemble["highest_bonus"] - ensemble["lowest_bonus"] - FUTILE_SPAN, 0.0), 1.0))


@inlined
def focus(distance: float, ensemble: Record) -> float:
    """A factor on an event's weight, by its margin's distance from the boundary.

    A blend of two chances is not logistic, so it cannot be fitted everywhere. It matters near the boundary.
    """
    return max(1 / (1 + FOCUS * pressure(ensemble) * distance**2), MIN_FOCUS)


@inlined
def hold_rate(event: Record, ensemble: Record, controller: Controller) -> None:
    plan = controller.budget[0]
    if event["observe"]:
        # The calibrated score stands in for a label that may come late or never.
        expected = event["score"] if plan["source"] == budget.LABELS else plan["target"]
        expected = budget.expect(plan, event, expected)
        if not math.isnan(expected):
            firmness = 1.0 if budget.is_imposed(plan) else pressure(ensemble)
            step = SHIFT_STEP + FIRM_SHIFT_STEP * firmness
            pace = budget.Pace(step, budget.REPAYMENT * firmness, MAX_SHIFT)
            budget.move_shift(plan, event["decision"] - expected, event["weight"], pace)
            tally.count_target(controller, expected, event["weight"])
    if event["label"] >= 0 and plan["source"] == budget.LABELS:
        budget.measure(plan, budget.LABELS, event["label"], event["weight"])
        if plan["decisions"]:
            budget.correct(plan, event["label"] - event["score"], event["weight"])
            tally.correct_target(controller, event["label"] - event["score"], event["weight"])


@inlined
def count_unlabeled(event: Record, ensemble: Record) -> None:
    change = 1 - ensemble["unlabeled"] if event["observe"] else 0.0
    if event["label"] >= 0:
        change -= 1
    ensemble["unlabeled"] = max(ensemble["unlabeled"] + change / UNLABELED_MEMORY, 0.0)


@inlined
def _gains(step: float, account: Record, controller: Controller) -> Gains:
    if controller.budget[0]["source"] == budget.FREE:
        return Gains(step, MAX_OFFSET, PULL)
    # A smaller group needs a larger offset for the same effect, and hears of it less often.
    smallness = min(max(account["spacing"], 2.0), feedback.MAX_PACE) / 2
    step *= HELD_PACE * math.sqrt(smallness) * max(abs(account["offset"]), 1.0)
    step *= 1 + HEAD_START / (1 + account["count"] / HEAD_START_EVENTS)
    return Gains(step, HELD_MAX_OFFSET, PULL)


@inlined
def _selection_bonus(event: Record, ensemble: Record, controller: Controller) -> float:
    """Feed a decision back to its group's offset for the selection rate, and return the group's bonus."""
    group = event["group"]
    account = controller.accounts[group, SELECTION]
    if event["observe"]:
        # Only labels can move the model, so the offsets slow down as labels grow scarce.
        gains = _gains(STEP * (1 - ensemble["unlabeled"]), account, controller)
        favorable = float(event["decision"])
        feedback.update_offset(controller, event, SELECTION, SELECTION, favorable, gains)
    damping = DAMPING if controller.budget[0]["source"] == budget.FREE else HELD_DAMPING
    return float(account["offset"] + damping * account["trend"])


@inlined
def _error_bonus(event: Record, controller: Controller) -> float:
    """Feed a label back to its group's offset for that error rate. Return the bonus per unit of worth."""
    group = event["group"]
    rate = event["label"]
    account = controller.accounts[group, rate]
    gains = _gains(LABEL_STEP * feedback.label_pace(controller.goal[0], rate), account, controller)
    feedback.update_offset(controller, event, rate, rate, feedback.outcome(event), gains)
    return float(account["offset"] + account["trend"])


@inlined
def feed_back(event: Record, ensemble: Record, controller: Controller) -> float:
    """Feed the event back, and return its group's bonus."""
    goal = controller.goal[0]
    if event["group"] < 0:
        return 0.0
    if goal["compares"][SELECTION]:
        return _selection_bonus(event, ensemble, controller)
    if event["label"] >= 0 and goal["compares"][event["label"]]:
        return abs(_worth(event["label"], goal)) * _error_bonus(event, controller)
    return 0.0


@inlined
def _worth(label: int, goal: Record) -> float:
    """What a yes is worth over a no to the objective."""
    cut = feedback.threshold(goal)
    return 0.5 / cut if label == 1 else -0.5 / (1 - cut)


@inlined
def signed_lesson(label: int, weight: float, bonus: float, goal: Record) -> Lesson:
    gain = _worth(label, goal) + bonus
    weight *= abs(gain)
    if goal["balanced"]:
        share = goal["base_rate"] if gain > 0 else 1 - goal["base_rate"]
        weight *= (2 * share) ** (1 - TILT)
    return Lesson(1.0 if gain > 0 else 0.0, weight, 0.0)


@inlined
def blended_lesson(label: int, weight: float, bonus: float, goal: Record, ensemble: Record) -> Lesson:
    bonus *= BONUS_PER_OFFSET
    ensemble["highest_bonus"] = max(ensemble["highest_bonus"] * (1 - 1 / BONUS_MEMORY), bonus)
    ensemble["lowest_bonus"] = min(ensemble["lowest_bonus"] * (1 - 1 / BONUS_MEMORY), bonus)
    ensemble["mean_bonus"] += (bonus - ensemble["mean_bonus"]) / MEAN_BONUS_MEMORY
    lowest = ensemble["lowest_bonus"]
    span = 1 + ensemble["highest_bonus"] - lowest
    mean = (goal["base_rate"] + ensemble["mean_bonus"] - lowest) / span
    level = logit(min(max(mean, MIN_MEAN_TARGET), 1 - MIN_MEAN_TARGET)) - logit(goal["base_rate"])
    return Lesson((label + bonus - lowest) / span, weight, level)
