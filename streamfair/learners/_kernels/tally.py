"""A record of what the controller achieves: each group's rates in the current window and the one before."""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels.feedback import N_RATES, SELECTION, Controller

WINDOW = 5_000  # decisions
MIN_EVENTS = 50  # before a group's rate is compared
CURRENT = 0
PREVIOUS = 1
# The rows of the tallies. The one between these is for events with no group.
TARGET = 0  # what the budget expected of each decision
FIRST_GROUP = 2

TALLY = np.dtype([("weight", "f8"), ("favorable", "f8"), ("squared_weight", "f8")])
PROGRESS = np.dtype(
    [
        ("decisions", "i8"),
        ("best_ratio", "f8"),  # over two windows in a row, once the first is past; NaN until there is one
    ]
)


@inlined
def _add(tally: Record, decision: float, weight: float) -> None:
    tally["weight"] += weight
    tally["favorable"] += weight * decision
    tally["squared_weight"] += weight * weight


@kernel
def rate_of(windows: Array) -> tuple[float, float]:
    """One group's rate over both windows, and the effective number of events behind it."""
    weight = windows[CURRENT]["weight"] + windows[PREVIOUS]["weight"]
    squared_weight = windows[CURRENT]["squared_weight"] + windows[PREVIOUS]["squared_weight"]
    if squared_weight == 0:
        return np.nan, 0.0
    favorable = windows[CURRENT]["favorable"] + windows[PREVIOUS]["favorable"]
    return favorable / weight, weight * weight / squared_weight


@kernel
def lowest_ratio(goal: Record, tallies: Array) -> float:
    """The lowest group's rate over the highest's, in the compared rate where that is least. NaN if none."""
    ratio = np.nan
    for rate in range(N_RATES):
        if not goal["compares"][rate]:
            continue
        low = np.inf
        high = 0.0
        compared = 0
        for group in range(FIRST_GROUP, len(tallies)):
            value, events = rate_of(tallies[group, rate])
            if events >= MIN_EVENTS:
                low = min(low, value)
                high = max(high, value)
                compared += 1
        if compared > 1 and high > 0:
            ratio = np.fmin(ratio, low / high)
    return ratio


@kernel
def _next_window(goal: Record, progress: Record, tallies: Array) -> None:
    if progress["decisions"] > 2 * WINDOW:
        progress["best_ratio"] = np.fmax(progress["best_ratio"], lowest_ratio(goal, tallies))
    for group in range(len(tallies)):
        for rate in range(N_RATES):
            current = tallies[group, rate, CURRENT]
            tallies[group, rate, PREVIOUS] = current
            current["weight"] = 0
            current["favorable"] = 0
            current["squared_weight"] = 0


@inlined
def count_target(controller: Controller, expected: float, weight: float) -> None:
    _add(controller.tallies[TARGET, SELECTION, CURRENT], expected, weight)


@inlined
def correct_target(controller: Controller, change: float, weight: float) -> None:
    """Change what was expected of a decision that has been counted."""
    controller.tallies[TARGET, SELECTION, CURRENT]["favorable"] += weight * change


@inlined
def count(controller: Controller, event: Record) -> None:
    """Count a new decision toward its group's selection rate, and a label toward an error rate."""
    row = FIRST_GROUP + event["group"]
    if event["label"] >= 0:
        _add(controller.tallies[row, event["label"], CURRENT], event["decision"], event["weight"])
    if event["observe"]:
        _add(controller.tallies[row, SELECTION, CURRENT], event["decision"], event["weight"])
        progress = controller.progress[0]
        progress["decisions"] += 1
        if progress["decisions"] % WINDOW == 0:
            _next_window(controller.goal[0], progress, controller.tallies)
