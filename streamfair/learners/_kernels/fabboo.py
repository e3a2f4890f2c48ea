"""FABBOO's kernels: smooth boosting, an imbalance monitor and a boundary set by the cumulative gap."""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.events import write_result
from streamfair.base.jit import Record, inlined, kernel, long_kernel
from streamfair.learners._kernels import binning, feedback, trees
from streamfair.learners._kernels.budget import MEAN_WEIGHT, relative_weight
from streamfair.learners._kernels.feedback import N_RATES, SELECTION, TRUE_POSITIVE

EDGE = 0.1  # the paper's gamma
DECAY = 0.9  # the paper's lambda
WINDOW = 2_000  # the paper's M
LEVELS = 128  # steps in which scores from 0 to 0.5 are counted
MIN_GROUP = 30  # events before a group's rate is compared
NEGLIGIBLE = 1e-9  # a boundary that is lowered by less is back at 0.5

GROUP = np.dtype(
    [
        ("eligible", "f8", N_RATES),  # by rate, since the stream began, in relative weights
        ("favorable", "f8", N_RATES),
        ("lowered", "f8"),  # how far the group's boundary is below 0.5
        ("rejected", "i2", LEVELS),  # the group's scores in the window, counted by level
    ]
)
MONITOR = np.dtype(
    [
        ("imbalance", "f8"),  # the faded share of positives, less that of negatives
        ("leader", "i8"),  # the group with the highest rate
        ("pushed", "i8"),  # how many scores have entered the window
        ("window", "i2", (WINDOW, 2)),  # the latest wrongly rejected scores
        ("weight", MEAN_WEIGHT),
    ]
)
# The last axis of the window.
OWNER = 0
LEVEL = 1


class Debts(NamedTuple):
    """The arrays that track how far each group is behind."""

    goal: Array  # GOAL (1,)
    monitor: Array  # MONITOR (1,)
    groups: Array  # GROUP (groups,)


@kernel
def _rate(group: Record, goal: Record) -> tuple[float, float]:
    """A group's cumulative rate (the mean of two for equalized odds), and the fewest events behind it."""
    total = 0.0
    n_rates = 0
    n_events = np.inf
    for rate in range(N_RATES):
        if goal["compares"][rate]:
            total += group["favorable"][rate] / max(group["eligible"][rate], 1)
            n_rates += 1
            n_events = min(n_events, group["eligible"][rate])
    return total / n_rates, n_events


@kernel
def _remember(event: Record, monitor: Record, groups: Array) -> None:
    entry = monitor["window"][monitor["pushed"] % WINDOW]
    if monitor["pushed"] >= WINDOW:
        groups[entry[OWNER]]["rejected"][entry[LEVEL]] -= 1
    entry[OWNER] = event["group"]
    entry[LEVEL] = min(int(event["score"] * 2 * LEVELS), LEVELS - 1)
    groups[entry[OWNER]]["rejected"][entry[LEVEL]] += 1
    monitor["pushed"] += 1


@kernel
def _lower(group: Record, shortfall: float) -> None:
    """Lower a group's boundary to where `shortfall` of its rejected scores would have passed."""
    for level in range(LEVELS - 1, -1, -1):
        if group["rejected"][level]:
            group["lowered"] = 0.5 - max(level, 0.5) / (2 * LEVELS)
            shortfall -= group["rejected"][level]
            if shortfall < 1:
                break


@kernel
def _adjust(event: Record, goal: Record, monitor: Record, groups: Array) -> None:
    """Count the event, and set its group's boundary by how far the group is short of the leader."""
    own = groups[event["group"]]
    label = event["label"]
    share = relative_weight(monitor["weight"], event["weight"])
    if event["observe"]:
        own["eligible"][SELECTION] += share
        own["favorable"][SELECTION] += share * event["decision"]
    if label >= 0:
        own["eligible"][label] += share
        own["favorable"][label] += share * feedback.outcome(event)

    rate, n_events = _rate(own, goal)
    top, top_events = _rate(groups[monitor["leader"]], goal)
    if n_events >= MIN_GROUP and (rate > top or top_events < MIN_GROUP):
        monitor["leader"] = event["group"]
        top = rate
    deserving = 1 if goal["compares"][SELECTION] or goal["compares"][TRUE_POSITIVE] else 0
    if label == deserving and event["proba"] <= 0.5 and event["group"] != monitor["leader"]:
        _remember(event, monitor, groups)

    shortfall = n_events * (top - rate - goal["tolerance"])
    if n_events >= MIN_GROUP and shortfall >= 1:
        _lower(own, shortfall)
    else:
        own["lowered"] = own["lowered"] / 2 if own["lowered"] > NEGLIGIBLE else 0.0


@inlined
def _decide(events: Array, values: Array, i: int, nodes: Array, groups: Array, leaves: Array) -> Record:
    total = 0.0
    for tree in range(len(nodes)):
        leaves[tree] = trees.route(nodes, tree, values, i)
        total += nodes[tree, leaves[tree]]["value"]
    score = min(max(total / len(nodes), 0.0), 1.0)
    group = events[i]["group"]
    boundary = 0.5 - groups[group]["lowered"] if group >= 0 else 0.5
    proba = score * (1 - boundary) / (score * (1 - boundary) + (1 - score) * boundary)
    return write_result(events, i, score, proba)


@kernel
def predict(events: Array, values: Array, nodes: Array, groups: Array, leaves: Array) -> float:
    """Fill in each event's results, with `leaves` as working space. Return the last one's `proba`."""
    proba = 0.5
    for i in range(len(events)):
        proba = _decide(events, values, i, nodes, groups, leaves)["proba"]
    return proba


@inlined
def _boost(event: Record, forest: trees.Forest, monitor: Record, places: Array, leaves: Array) -> None:
    """Train each tree in turn, the more heavily the worse those before it did and the rarer the label is."""
    is_favorable = event["label"] == 1
    sign = 1 if is_favorable else -1
    monitor["imbalance"] += (1 - DECAY) * (sign - monitor["imbalance"])
    rarity = 1 / (1 + sign * monitor["imbalance"])
    weight = 1.0
    lead = 0.0
    for tree in range(len(forest.nodes)):
        is_right = (forest.nodes[tree, leaves[tree]]["value"] > 0.5) == is_favorable
        trees.train(forest, tree, leaves[tree], places, float(event["label"]), weight * event["weight"])
        lead += (1 if is_right else -1) - EDGE / (2 + EDGE)
        weight = rarity * np.exp(np.log(1 - EDGE) * max(lead, 0.0) / 2)


@long_kernel
def step(
    events: Array, values: Array, forest: trees.Forest, debts: Debts, places: Array, leaves: Array
) -> float:
    """Decide on each event, count the decision, and then learn its label. Return the last `proba`."""
    goal = debts.goal[0]
    monitor = debts.monitor[0]
    proba = 0.5
    for i in range(len(events)):
        event = _decide(events, values, i, forest.nodes, debts.groups, leaves)
        proba = event["proba"]
        is_labeled = event["label"] >= 0
        if feedback.mitigates(goal) and event["group"] >= 0 and (event["observe"] or is_labeled):
            _adjust(event, goal, monitor, debts.groups)
        if is_labeled and event["weight"] > 0:
            binning.locate(forest.features, values, i, places)
            binning.follow(forest.features, values, i, places, forest.histograms)
            _boost(event, forest, monitor, places, leaves)
    return proba
