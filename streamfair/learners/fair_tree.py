"""A Hoeffding tree that trades accuracy against the gap in selection rates."""

import numpy as np

from streamfair.columns import Array
from streamfair.jit import kernel
from streamfair.learners import binning, trees
from streamfair.learners.compiled import check_range, settle
from streamfair.learners.encoding import MAX_GROUPS
from streamfair.learners.forest import Forest

GROUP = np.dtype([("count", "f8"), ("excess", "f8")])
TOTALS = np.dtype([("fairness_weight", "f8"), ("count", "f8"), ("rate", "f8"), ("k", "f8", 32)])


@kernel
def _step(events, values, bins, features, weights, nodes, histograms, growth, totals, groups):
    total, proba = totals[0], 0.5
    k = total["k"]
    for i in range(len(events)):
        leaf = trees.route(nodes, 0, values, i)
        proba = nodes[0, leaf]["value"]
        event = settle(events, i, proba, proba)
        gain = 2.0 * event["label"] - 1
        if event["group"] >= 0:
            group = groups[event["group"]]
            if event["observe"]:
                total["count"] = min(total["count"] + 1, k[0])
                total["rate"] += (event["decision"] - total["rate"]) / total["count"]
                group["count"] = min(group["count"] + 1, k[1])
                group["excess"] += (event["decision"] - total["rate"] - group["excess"]) / (
                    group["count"] + 30
                )
            gain -= k[2] * total["fairness_weight"] * group["excess"]
        if event["label"] >= 0 and event["weight"] > 0:
            binning.locate(features, values, i, bins)
            binning.follow(features, values, i, bins, histograms, weights, k[3])
            trees.train(
                nodes,
                0,
                leaf,
                1.0 * (gain > 0),
                abs(gain) * event["weight"],
                features,
                bins,
                histograms,
                growth[0],
            )
    return proba


class FairHoeffdingTree(Forest):
    """A Hoeffding tree that trades accuracy against the gap in selection rates."""

    _kernel = _step

    def __init__(self, fairness_weight: float = 1.0, max_depth: int = 20, max_leaves: int = 256) -> None:
        check_range("fairness_weight", fairness_weight, 0.0, 100.0)
        check_range("max_depth", max_depth, 0, 10_000)
        check_range("max_leaves", max_leaves, 1, 10_000)
        self.fairness_weight = fairness_weight
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        totals = np.zeros(1, TOTALS)
        totals["fairness_weight"] = fairness_weight
        totals["k"][0, :4] = 500, 2000, 6, 8
        super().__init__(
            trees.new_trees(1, max_leaves, 0.5),
            tables=0,
            growth=np.array([(max_depth, 1, 100, 25, 1e18, 3, 2000, 10)], trees.GROWTH),
            totals=totals,
            groups=np.zeros(MAX_GROUPS, GROUP),
        )
