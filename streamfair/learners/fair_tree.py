"""A Hoeffding tree that trades accuracy against the gap in selection rates."""

import math
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.events import QUESTION as _QUESTION
from streamfair.base.events import write_result
from streamfair.base.jit import kernel
from streamfair.base.tables import Features
from streamfair.base.validation import check_range
from streamfair.learners import binning, trees
from streamfair.learners.forest import BinnedTreeLearner

GROWTH = trees.Growth(entropy=True, grace=100, evidence=16, tie=math.inf, prior=3, memory=600, credit=6)
PRICE = 10.0  # what one unit of excess selection rate costs at a fairness weight of 1, in mistakes

POOL = np.dtype([("price", "f8"), ("count", "f8"), ("rate", "f8")])
GROUP = np.dtype([("count", "f8"), ("excess", "f8")])  # the recent selection rate, less the pooled one


@kernel
def _step(
    events: Array,
    values: Array,
    bins: Array,
    features: Array,
    weights: Array,
    nodes: Array,
    histograms: Array,
    growth: Array,
    pools: Array,
    groups: Array,
) -> float:
    pool, proba = pools[0], 0.5
    for i in range(len(events)):
        leaf = trees.route(nodes, 0, values, i)
        proba = min(max(nodes[0, leaf]["value"], 0.0), 1.0)
        event = write_result(events, i, proba, proba)
        gain = 2.0 * event["label"] - 1
        if event["group"] >= 0:
            group = groups[event["group"]]
            if event["observe"]:
                pool["count"] = min(pool["count"] + 1, 500)
                pool["rate"] += (event["decision"] - pool["rate"]) / pool["count"]
                # A new group starts as if 30 events had shown no excess.
                group["count"] = min(max(group["count"], 30) + 1, 2_000)
                group["excess"] += (event["decision"] - pool["rate"] - group["excess"]) / group["count"]
            gain -= pool["price"] * group["excess"]
        if event["label"] >= 0 and event["weight"] > 0:
            binning.locate(features, values, i, bins)
            binning.follow(features, values, i, bins, histograms, weights)
            weight = abs(gain) * event["weight"]
            trees.train(nodes, 0, leaf, 1.0 * (gain > 0), weight, features, bins, histograms, growth[0])
    return proba


class FairHoeffdingTree(BinnedTreeLearner):
    """A Hoeffding tree that splits on fair information gain. It does not need the group to decide.

    Each label is weighted by what a yes is worth once the group's excess selection rate is priced in, and
    both splits and leaves learn from those labels. The paper multiplies the information gain by a fairness
    gain, which leaves the leaves as they are and closes much less of the gap. A subtree is replaced when it
    fits the weighted labels worse than a leaf would, whether drift has made it wrong or unfair.

    Parameters
    ----------
    fairness_weight
        Zero gives a plain tree. The gap in selection rates falls as it rises.
    max_depth
        The most splits on the way to a leaf.
    max_leaves
        The most leaves. Each takes 256 bytes a feature.

    Examples
    --------
    >>> from streamfair import datasets, learners
    >>> model = learners.FairHoeffdingTree()
    >>> for x, y, extras in datasets.AbruptDrift().take(3_000):
    ...     model.learn_one(x, y, group=extras["group"])
    >>> model.predict_one({"income": 90_000, "debt_ratio": 0.1, "employment": "salaried"})
    True

    References
    ----------
    Zhang and Ntoutsi. FAHT: An Adaptive Fairness-aware Decision Tree Classifier. IJCAI 2019.
    """

    _kernel = staticmethod(_step)

    def __init__(self, fairness_weight: float = 1.0, max_depth: int = 20, max_leaves: int = 256) -> None:
        self.fairness_weight = fairness_weight
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        check_range("fairness_weight", fairness_weight, 0.0, 100.0)
        super().__init__(
            trees.new_trees(1, max_leaves, 0.5),
            GROWTH.array(max_depth),
            pool=np.array([(PRICE * fairness_weight, 0, 0)], POOL),
            groups=np.zeros(MAX_GROUPS, GROUP),
        )

    def predict_one(self, x: Features, *, group: Any = None) -> bool:  # type: ignore[override]
        if self._bound is None:
            return super().predict_one(x)
        # One tree is so quick that the general path would add a tenth to the call.
        self._encoder.fill(x)
        self._event[:] = _QUESTION
        return self._bound() > 0.5
