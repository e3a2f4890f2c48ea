"""FABBOO: smooth boosting, an imbalance monitor and a boundary set by the cumulative gap."""

from functools import partial
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.validation import check_range, within
from streamfair.learners._kernels import binning, fabboo, fair_tree
from streamfair.learners.binned import MAX_TREES, BinnedTreeLearner
from streamfair.learners.goal import new_goal


class FABBOO(BinnedTreeLearner):
    """Online smooth boosting with class-imbalance weights, and a boundary that repays the cumulative gap.

    It needs the group to decide. The paper has one deprived group, named in advance. Here, every group
    behind the one with the highest rate has its boundary lowered. The imbalance monitor rescales both
    classes, not only the rarer one. The members are this package's trees, whose leaves hold a mean.

    Parameters
    ----------
    fairness
        `"demographic_parity"`, `"equal_opportunity"`, `"predictive_equality"`, `"equalized_odds"` or None.
    tolerance
        The cumulative gap that is accepted.
    n_models
        The number of trees.
    max_leaves
        The most leaves in one tree.

    Examples
    --------
    >>> from streamfair import datasets, learners
    >>> X, y, group = next(datasets.BiasReversal().batches())
    >>> yes = learners.FABBOO().predict_learn_many(X, y, group=group)
    >>> bool(abs(yes[group == "A"].mean() - yes[group == "B"].mean()) < 0.05)
    True

    References
    ----------
    Iosifidis and Ntoutsi. FABBOO: Online Fairness-aware Learning under Class Imbalance. DS 2020.
    """

    uses_group_to_decide = True

    def __init__(
        self,
        fairness: str | None = "demographic_parity",
        tolerance: float = 0.0001,
        n_models: int = 20,
        max_leaves: int = 32,
    ) -> None:
        self.fairness = fairness
        self.tolerance = tolerance
        self.n_models = n_models
        self.max_leaves = max_leaves
        check_range("n_models", n_models, 1, MAX_TREES)
        super().__init__(n_models, max_leaves, 0.5, fair_tree.GROWTH)
        self._debts = fabboo.Debts(
            goal=new_goal(fairness, tolerance),
            monitor=np.zeros(1, fabboo.MONITOR),
            groups=np.zeros(MAX_GROUPS, fabboo.GROUP),
        )

    @property
    def mitigates(self) -> bool:
        return self.fairness is not None

    @property
    def boundaries(self) -> dict[Any, float]:
        """The score above which each group seen so far gets the favorable decision."""
        lowered = self._debts.groups["lowered"]
        return {group: 0.5 - float(lowered[code]) for group, code in self._groups.items()}

    def _predict_call(self, events: Array, values: Array) -> partial[float]:
        leaves = np.zeros(self.n_models, np.int64)
        return partial(fabboo.predict, events, values, self._forest.nodes, self._debts.groups, leaves)

    def _step_call(self, events: Array, values: Array) -> partial[float]:
        places = np.zeros(len(values), binning.PLACE)
        leaves = np.zeros(self.n_models, np.int64)
        return partial(fabboo.step, events, values, self._forest, self._debts, places, leaves)

    def _indexes_valid(self) -> bool:
        monitor = self._debts.monitor
        return (
            super()._indexes_valid()
            and within(monitor["leader"], 0, MAX_GROUPS - 1)
            and within(monitor["window"][..., fabboo.OWNER], 0, MAX_GROUPS - 1)
            and within(monitor["window"][..., fabboo.LEVEL], 0, fabboo.LEVELS - 1)
        )

    def _stored_arrays(self) -> dict[str, Array]:
        debts = self._debts
        own = {"goal": debts.goal, "monitor": debts.monitor, "groups": debts.groups[: len(self._groups)]}
        return super()._stored_arrays() | own
