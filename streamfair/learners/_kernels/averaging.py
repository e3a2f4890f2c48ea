"""FairBoosting's model, averaged over recent events, which is what a frozen copy decides by.

A live learner holds its rate and its limit only over time. At any moment it is off to one side, and feedback
is bringing it back. In an average those swings cancel.

Every so often the live model is *folded* in: it gets a share of each averaged number. Trees change their
shape, so a few earlier sets of them are kept instead, each with the share that its time has.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels import calibration, categories, ensemble, linear
from streamfair.learners._kernels.ensemble import Model
from streamfair.learners._kernels.linear import CAUTIOUS, EAGER, KNOWN, Margins

MEMORY = 5_000  # events over which the average fades
RECENCY = 3.0  # at first it fades over a third of the events so far, which leaves the untrained start out
MIN_MEMORY = 1_200  # A model that is this new is still learning, and a frozen copy takes it as it stands.
FOLD_EVERY = 1_000  # events
TREE_SETS = 8
MILD_DRIFT = linear.FORGETTING_PER_SURPRISE  # as the swings of strong mitigation cause by themselves

SUMMARY = np.dtype(
    [
        ("memory", "f8"),  # events over which the average now fades
        ("new_events", "i8"),  # since the last fold
        ("newest", "i8"),  # among the sets of trees
        ("shares", "f8", TREE_SETS),
        ("members", "i8", TREE_SETS),
        ("base_rate", "f8"),
        ("shift", "f8"),
        ("correction", "f8", calibration.KNOTS),
    ]
)


class Average(NamedTuple):
    """The arrays of the average, which has the live model's bins.

    Its weights are for an even blend of the two copies, and for a model in which trees decide too.
    """

    summary: Array  # SUMMARY (1,)
    weights: Array  # (features, linear.WIDTH, linear.DEPTH)
    categories: categories.Categories
    nodes: Array  # NODE (TREE_SETS, trees, nodes)


@inlined
def _fold_weight(mean: Array, live: Array, scale: Margins, share: float) -> None:
    mean[CAUTIOUS] += share * (scale.cautious * live[CAUTIOUS] - mean[CAUTIOUS])
    mean[CAUTIOUS + KNOWN] += share * (live[CAUTIOUS + KNOWN] - mean[CAUTIOUS + KNOWN])
    mean[EAGER] += share * (scale.eager * live[EAGER] - mean[EAGER])
    mean[EAGER + KNOWN] += share * (live[EAGER + KNOWN] - mean[EAGER + KNOWN])


@inlined
def _fold_categories(
    mean: categories.Categories, live: categories.Categories, scale: Margins, share: float
) -> None:
    for row in range(categories.ROWS):
        for column in range(categories.COLUMNS):
            key = live.keys[row, column]
            if key == categories.FREE:  # A row fills from its start.
                break
            own_share = share if key == mean.keys[row, column] else 1.0
            mean.keys[row, column] = key
            _fold_weight(mean.weights[row, column], live.weights[row, column], scale, own_share)


@inlined
def _fold_trees(summary: Record, nodes: Array, live: Array, members: int, share: float) -> None:
    """The live trees replace the oldest set, whose share goes to the next."""
    shares = summary["shares"]
    newest = (summary["newest"] + 1) % TREE_SETS
    shares[(newest + 1) % TREE_SETS] += shares[newest]
    for k in range(TREE_SETS):
        shares[k] *= 1 - share
    shares[newest] = share
    summary["newest"] = newest
    summary["members"][newest] = members
    for tree in range(members):
        for at in range(live.shape[1]):
            nodes[newest, tree, at] = live[tree, at]


@kernel
def fold(average: Average, model: Model) -> None:
    """Give the live model the share of the events since the last fold. It changes only `average`."""
    summary = average.summary[0]
    live = model.ensemble[0]
    summary["memory"] = min(summary["memory"] + summary["new_events"] / RECENCY, MEMORY)
    share = min(summary["new_events"] / summary["memory"], 1.0)
    summary["new_events"] = 0

    rate = ensemble.linear_rate(live) / ensemble.LINEAR_RATE
    scale = Margins(rate * (1 - 2 * live["blend"]["eager"]), rate * (1 + 2 * live["blend"]["eager"]))
    for f in range(len(model.features)):
        for column in range(linear.PENDING):  # The later ones have no part in a decision.
            _fold_weight(average.weights[f, column], model.weights[f, column], scale, share)
    _fold_categories(average.categories, model.categories, scale, share)
    _fold_trees(summary, average.nodes, model.nodes, live["members"], share)
    summary["base_rate"] += share * (model.goal[0]["base_rate"] - summary["base_rate"])
    summary["shift"] += share * (model.budget[0]["shift"] - summary["shift"])
    correction = summary["correction"]
    for knot in range(calibration.KNOTS):
        correction[knot] += share * (live["calibration"]["correction"][knot] - correction[knot])


@inlined
def count(average: Average, model: Model) -> None:
    """Count an event that the live model has decided on, and fold that model in when it is due."""
    summary = average.summary[0]
    summary["new_events"] += 1
    if summary["new_events"] >= FOLD_EVERY:
        fold(average, model)


@inlined
def forget(average: Average, drift: float) -> None:
    """Forget faster, as the linear stage does, after a surprise that is more than mild."""
    average.summary[0]["memory"] *= 1 - min(max(drift - MILD_DRIFT, 0.0), 1.0)
