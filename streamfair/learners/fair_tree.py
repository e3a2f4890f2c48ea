"""A Hoeffding tree that trades accuracy against the gap in selection rates."""

from functools import partial

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.validation import check_range
from streamfair.learners._kernels import blocks, fair_tree
from streamfair.learners.binned import MAX_LEAVES, BinnedTreeLearner

MAX_FAIRNESS_WEIGHT = 100.0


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

    takes_probabilities = True

    def __init__(self, fairness_weight: float = 1.0, max_depth: int = 20, max_leaves: int = 256) -> None:
        self.fairness_weight = fairness_weight
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        check_range("fairness_weight", fairness_weight, 0.0, MAX_FAIRNESS_WEIGHT)
        check_range("max_depth", max_depth, 0, MAX_LEAVES)
        super().__init__(1, max_leaves, 0.5, fair_tree.GROWTH._replace(max_depth=max_depth))
        self._rates = fair_tree.Rates(np.zeros(1, fair_tree.POOL), np.zeros(MAX_GROUPS, fair_tree.GROUP))
        self._rates.pool["price"] = fair_tree.PRICE * fairness_weight

    @property
    def mitigates(self) -> bool:
        return self.fairness_weight > 0

    def _predict_call(self, events: Array, values: Array) -> partial[float]:
        return partial(fair_tree.predict, events, values, self._forest.nodes)

    def _step_call(self, events: Array, values: Array) -> partial[float]:
        block = blocks.new_block(*values.shape)
        return partial(fair_tree.step, events, values, self._forest, self._rates, block)

    def _stored_arrays(self) -> dict[str, Array]:
        own = {"pool": self._rates.pool, "groups": self._rates.groups[: len(self._groups)]}
        return super()._stored_arrays() | own
