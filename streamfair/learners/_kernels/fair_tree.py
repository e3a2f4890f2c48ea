"""FairHoeffdingTree's kernels. The tree learns the sign of each event's gain, with its size as the weight:

gain = (1 for a favorable label, else -1) - price * (the group's selection rate less the pooled one)
"""

import math
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.events import write_result
from streamfair.base.jit import Record, inlined, kernel, long_kernel
from streamfair.learners._kernels import blocks, trees
from streamfair.learners._kernels.blocks import BLOCK, Block
from streamfair.learners._kernels.budget import MEAN_WEIGHT, relative_weight
from streamfair.learners._kernels.feedback import MIN_CLARITY

GROWTH = trees.Growth(
    entropy=True, grace=100, evidence=16, tie=math.inf, prior=3, memory=600, credit=6, max_depth=20
)
PRICE = 10.0  # what one unit of excess selection rate costs at a fairness weight of 1, in mistakes
POOL_MEMORY = 500
GROUP_MEMORY = 2_000
GROUP_PRIOR = 30  # a new group starts as if this many events had shown no excess

POOL = np.dtype([("price", "f8"), ("count", "f8"), ("rate", "f8"), ("weight", MEAN_WEIGHT)])
GROUP = np.dtype([("count", "f8"), ("excess", "f8")])  # the recent selection rate, less the pooled one


class Rates(NamedTuple):
    pool: Array  # POOL (1,)
    groups: Array  # GROUP (groups,)


@inlined
def _decide(nodes: Array, leaf: int, events: Array, i: int) -> Record:
    proba = min(max(nodes[0, leaf]["value"], 0.0), 1.0)
    return write_result(events, i, proba, proba)


@kernel
def predict(events: Array, values: Array, nodes: Array) -> float:
    """Fill in each event's results, and change no state. Return the last one's `proba`."""
    proba = 0.5
    for i in range(len(events)):
        proba = _decide(nodes, trees.route(nodes, 0, values, i), events, i)["proba"]
    return proba


@inlined
def _count_decision(event: Record, pool: Record, group: Record) -> None:
    share = relative_weight(pool["weight"], event["weight"])
    if share == 0:
        return
    pool["count"] = min(pool["count"] + share, POOL_MEMORY)
    pool["rate"] += (event["decision"] - pool["rate"]) * share / pool["count"]
    group["count"] = min(max(group["count"], GROUP_PRIOR) + share, GROUP_MEMORY)
    group["excess"] += (event["decision"] - pool["rate"] - group["excess"]) * share / group["count"]


@inlined
def _gain(event: Record, rates: Rates) -> float:
    """Count a new decision, and return what a yes is worth."""
    gain = 1.0 if event["label"] == 1 else -1.0
    if event["group"] < 0:
        return gain
    pool = rates.pool[0]
    group = rates.groups[event["group"]]
    if event["observe"]:
        _count_decision(event, pool, group)
    # Blur shrinks both the excess that is seen and what a leaf makes of its price.
    return float(gain - pool["price"] * group["excess"] / max(1 - event["blur"], MIN_CLARITY) ** 2)


@inlined
def _is_learned(event: Record) -> bool:
    return bool(event["label"] >= 0 and event["weight"] > 0)


@long_kernel
def step(events: Array, values: Array, forest: trees.Forest, rates: Rates, block: Block) -> float:
    """Decide on each event, count the decision, and then learn its label. Return the last `proba`."""
    proba = 0.5
    for first in range(0, len(events), BLOCK):
        end = min(first + BLOCK, len(events))
        n = 0
        for i in range(first, end):
            block.rows[n] = i
            n += _is_learned(events[i])
        stop = blocks.run_ahead(forest.features, forest.histograms, values, block, n, blocks.START)
        k = 0
        for i in range(first, end):
            leaf = trees.route(forest.nodes, 0, values, i)
            event = _decide(forest.nodes, leaf, events, i)
            proba = event["proba"]
            gain = _gain(event, rates)
            if _is_learned(event):
                if k == stop:
                    stop = blocks.run_ahead(forest.features, forest.histograms, values, block, n, k)
                target = 1.0 if gain > 0 else 0.0
                trees.train(forest, 0, leaf, block.places[k], target, abs(gain) * event["weight"])
                k += 1
    return proba
