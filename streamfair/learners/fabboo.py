"""FABBOO: smooth boosting, an imbalance monitor and a boundary set by the cumulative gap."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.events import write_result
from streamfair.base.jit import kernel
from streamfair.base.validation import check_range, within
from streamfair.learners import binning, feedback, trees
from streamfair.learners.fair_tree import GROWTH
from streamfair.learners.feedback import SELECTION, TRUE_POSITIVE
from streamfair.learners.forest import BinnedTreeLearner

EDGE = 0.1  # the paper's gamma
DECAY = 0.9  # the paper's lambda
WINDOW = 2_000  # the paper's M
LEVELS = 128  # steps in which scores from 0 to 0.5 are counted
MIN_GROUP = 30  # events before a group's rate is compared

GROUP = np.dtype(
    [
        ("eligible", "f8", 3),  # by rate, since the stream began
        ("favorable", "f8", 3),
        ("lowered", "f8"),  # how far the group's boundary is below 0.5
        ("rejected", "i2", LEVELS),  # the group's scores in the window, counted by level
    ]
)
MONITOR = np.dtype(
    [
        ("imbalance", "f8"),  # the faded share of positives, less that of negatives
        ("leader", "i8"),  # the group with the highest rate
        ("pushed", "i8"),
        ("window", "i2", (WINDOW, 2)),  # the group and level of the latest wrongly rejected scores
    ]
)


@kernel
def _rate(group: Any, goal: Any) -> tuple[float, float]:
    """A group's cumulative rate (the mean of two for equalized odds), and the fewest events behind it."""
    total, rates, n = 0.0, 0, np.inf
    for rate in range(3):
        if goal["compares"][rate]:
            total += group["favorable"][rate] / max(group["eligible"][rate], 1)
            rates, n = rates + 1, min(n, group["eligible"][rate])
    return total / rates, n


@kernel
def _remember(event: Any, monitor: Any, groups: Array) -> None:
    entry = monitor["window"][monitor["pushed"] % WINDOW]
    if monitor["pushed"] >= WINDOW:
        groups[entry[0]]["rejected"][entry[1]] -= 1
    entry[0], entry[1] = event["group"], min(int(event["score"] * 2 * LEVELS), LEVELS - 1)
    groups[entry[0]]["rejected"][entry[1]] += 1
    monitor["pushed"] += 1


@kernel
def _adjust(event: Any, goal: Any, monitor: Any, groups: Array) -> None:
    """Lower the group's boundary to where as many rejected scores pass as it is short of the leader."""
    own, label = groups[event["group"]], event["label"]
    if event["observe"]:
        own["eligible"][SELECTION] += 1
        own["favorable"][SELECTION] += event["decision"]
    if label >= 0:
        own["eligible"][label] += 1
        own["favorable"][label] += feedback.outcome(event)
    rate, n = _rate(own, goal)
    top, top_n = _rate(groups[monitor["leader"]], goal)
    if n >= MIN_GROUP and (rate > top or top_n < MIN_GROUP):
        monitor["leader"], top = event["group"], rate
    deserving = 1 if goal["compares"][SELECTION] or goal["compares"][TRUE_POSITIVE] else 0
    if label == deserving and event["proba"] <= 0.5 and event["group"] != monitor["leader"]:
        _remember(event, monitor, groups)
    shortfall = n * (top - rate - goal["tolerance"])
    if n < MIN_GROUP or shortfall < 1:
        own["lowered"] = own["lowered"] / 2 if own["lowered"] > 1e-9 else 0.0
        return
    for level in range(LEVELS - 1, -1, -1):
        if own["rejected"][level]:
            own["lowered"] = 0.5 - max(level, 0.5) / (2 * LEVELS)
            shortfall -= own["rejected"][level]
            if shortfall < 1:
                break


@kernel
def _step(
    events: Array,
    values: Array,
    bins: Array,
    leaves: Array,
    features: Array,
    weights: Array,
    nodes: Array,
    histograms: Array,
    growth: Array,
    goals: Array,
    monitors: Array,
    groups: Array,
) -> float:
    goal, monitor, proba = goals[0], monitors[0], 0.5
    fair = goal["compares"][0] + goal["compares"][1] + goal["compares"][2] > 0
    for i in range(len(events)):
        total = 0.0
        for tree in range(len(nodes)):
            leaves[tree] = trees.route(nodes, tree, values, i)
            total += nodes[tree, leaves[tree]]["value"]
        score, group, label = min(max(total / len(nodes), 0.0), 1.0), events[i]["group"], events[i]["label"]
        boundary = 0.5 - groups[group]["lowered"] if group >= 0 else 0.5
        proba = score * (1 - boundary) / (score * (1 - boundary) + (1 - score) * boundary)
        event = write_result(events, i, score, proba)
        if fair and group >= 0 and (event["observe"] or label >= 0):
            _adjust(event, goal, monitor, groups)
        if label < 0 or event["weight"] == 0:
            continue
        sign = 2 * label - 1
        monitor["imbalance"] += (1 - DECAY) * (sign - monitor["imbalance"])
        rarity = 1 / (1 + sign * monitor["imbalance"])
        binning.locate(features, values, i, bins)
        binning.follow(features, values, i, bins, histograms, weights)
        weight, lead = 1.0, 0.0
        for tree in range(len(nodes)):
            right = (nodes[tree, leaves[tree]]["value"] > 0.5) == (label == 1)
            trees.train(
                nodes,
                tree,
                leaves[tree],
                1.0 * label,
                weight * event["weight"],
                features,
                bins,
                histograms,
                growth[0],
            )
            lead += (1 if right else -1) - EDGE / (2 + EDGE)
            weight = rarity * np.exp(np.log(1 - EDGE) * max(lead, 0.0) / 2)
    return proba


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
    _kernel = staticmethod(_step)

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
        check_range("n_models", n_models, 1, 100)
        super().__init__(
            trees.new_trees(n_models, max_leaves, 0.5),
            GROWTH.array(max_depth=20),
            goal=feedback.new_goal(fairness, tolerance=tolerance),
            monitor=np.zeros(1, MONITOR),
            groups=np.zeros(MAX_GROUPS, GROUP),
        )

    @property
    def boundaries(self) -> dict[Any, float]:
        """The score above which each group seen so far gets the favorable decision."""
        return dict(zip(self._groups, (0.5 - self._arrays["groups"]["lowered"]).tolist(), strict=False))

    def _indexes_valid(self) -> bool:
        monitor = self._arrays["monitor"]
        groups = np.append(monitor["window"][..., 0], monitor["leader"])
        levels = monitor["window"][..., 1]
        return (
            super()._indexes_valid() and within(groups, 0, MAX_GROUPS - 1) and within(levels, 0, LEVELS - 1)
        )

    def _scratch(self, n_features: int) -> list[Array]:
        return [*super()._scratch(n_features), np.zeros(self.n_models, np.int64)]
