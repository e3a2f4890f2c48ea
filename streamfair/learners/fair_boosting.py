"""Online boosting whose training weights come from the ensemble's cumulative unfairness."""

import math
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.events import write_result
from streamfair.base.jit import kernel
from streamfair.base.validation import check_range, within
from streamfair.learners import binning, feedback, linear, trees
from streamfair.learners.feedback import SELECTION
from streamfair.learners.forest import BinnedTreeLearner
from streamfair.learners.linear import sigmoid

STEP = 0.006  # of the offsets, per event
LABEL_STEP = 0.008  # the same, for rates that need labels
DAMPING = 3.0  # the model answers a change of weights slowly, so the latest changes count this much more
MAX_OFFSET = 5.0
# Where no feature tells the groups apart, offsets cannot act and would wander off on noise, blurring the
# labels. This pull keeps such an offset to about 0.5 / PULL.
PULL = 0.8
# This much of the class imbalance (in log-odds) is met by training weights, and the rest by the boundary.
TILT = 0.3
# The trees start from a shrunken linear margin. A perfect fit of the main effects would leave no first
# split worth making, and so hide every interaction.
LINEAR_RATE = 0.85
TREE_RATE = 0.25
LOSS_MEMORY = 3_000  # labels over which the prefixes of the ensemble are compared
GROWTH = trees.Growth(entropy=False, grace=200, evidence=6, tie=400, prior=5, memory=500, credit=150)

ENSEMBLE = np.dtype([("members", "i8"), ("unlabeled", "f8")])


@kernel
def _gain(event: Any, ensemble: Any, goal: Any, pools: Array, accounts: Array) -> float:
    """Feed the event back, and return what a yes is worth over a no once fairness is priced in."""
    label, group, cut = event["label"], event["group"], feedback.threshold(goal)
    gain = 0.5 / cut if label == 1 else -0.5 / (1 - cut)
    # Only labels can move the model, so the offsets slow down as labels grow scarce.
    change = event["observe"] * (1 - ensemble["unlabeled"]) - 1.0 * (label >= 0)
    ensemble["unlabeled"] = max(ensemble["unlabeled"] + change / 250, 0.0)
    if group < 0:
        return gain
    own = accounts[group]
    if goal["compares"][SELECTION]:
        if event["observe"]:
            step, favorable = STEP * (1 - ensemble["unlabeled"]), 1.0 * event["decision"]
            feedback.charge(goal, own, pools, SELECTION, SELECTION, favorable, step, MAX_OFFSET, PULL)
        gain += own[SELECTION]["offset"] + DAMPING * own[SELECTION]["trend"]
    elif label >= 0 and goal["compares"][label]:
        step = LABEL_STEP * feedback.label_pace(goal, label)
        feedback.charge(goal, own, pools, label, label, feedback.outcome(event), step, MAX_OFFSET, PULL)
        gain += abs(gain) * (own[label]["offset"] + own[label]["trend"])
    return float(gain)


@kernel
def _step(
    events: Array,
    values: Array,
    bins: Array,
    terms: Array,
    features: Array,
    weights: Array,
    nodes: Array,
    histograms: Array,
    growth: Array,
    goals: Array,
    blends: Array,
    ensembles: Array,
    losses: Array,
    pools: Array,
    accounts: Array,
) -> float:
    goal, blend, ensemble, proba = goals[0], blends[0], ensembles[0], 0.5
    for i in range(len(events)):
        cut = feedback.threshold(goal)
        boundary = math.log(cut / (1 - cut))
        base = math.log(goal["base_rate"] / (1 - goal["base_rate"])) - TILT * boundary
        binning.locate(features, values, i, bins)
        n, unit = linear.expand(features, values, i, bins, terms)
        cautious = linear.moments(weights, terms[:n], unit, 0)
        eager = linear.moments(weights, terms[:n], unit, 1)
        first = linear.blended(blend, cautious[0], eager[0])
        margin = base + first * (LINEAR_RATE if ensemble["members"] else 1.0)
        for tree in range(ensemble["members"]):
            margin += TREE_RATE * nodes[tree, trees.route(nodes, tree, values, i)]["value"]
        margin += TILT * boundary
        proba = sigmoid(margin - boundary)
        event = write_result(events, i, sigmoid(margin), proba)
        if event["label"] < 0 and not event["observe"]:
            continue
        gain = _gain(event, ensemble, goal, pools, accounts)
        if event["label"] < 0 or event["weight"] == 0:
            continue

        # The sign of the gain is the label to train on, so that enough unfairness can reverse it.
        target = 1.0 * (gain > 0)
        weight = event["weight"] * abs(gain) * (2 * (cut if gain > 0 else 1 - cut)) ** (1 - TILT)
        feedback.count_label(goal, event["label"])
        p = sigmoid(base + first)
        drift = linear.review(blend, target - p, p, eager[0] - cautious[0], weight, goal["labels"])
        for copy, (own, variance) in enumerate((cautious, eager)):
            linear.update(
                weights, terms[:n], unit, copy, sigmoid(base + own), variance, target, weight, drift
            )
        binning.follow(features, values, i, bins, histograms, weights)

        # Each tree takes a Newton step from the margin before it. The best prefix decides from now on.
        losses[0] += (weight * (target - p) ** 2 - losses[0]) / LOSS_MEMORY
        margin = base + LINEAR_RATE * first
        p, best = sigmoid(margin), 0
        for tree in range(len(nodes)):
            leaf = trees.route(nodes, tree, values, i)
            margin += TREE_RATE * nodes[tree, leaf]["value"]
            curvature = max(p * (1 - p), 0.02)
            step, evidence = (target - p) / curvature, weight * curvature
            trees.train(nodes, tree, leaf, step, evidence, features, bins, histograms, growth[0])
            p = sigmoid(margin)
            losses[tree + 1] += (weight * (target - p) ** 2 - losses[tree + 1]) / LOSS_MEMORY
            if losses[tree + 1] < losses[best]:
                best = tree + 1
        ensemble["members"] = best
    return proba


class FairBoosting(BinnedTreeLearner):
    """Online boosting that mitigates a gap without needing the group to decide.

    A linear first stage is followed by small gradient-boosted trees. As in AdaFair, training weights come
    from the unfairness of the ensemble so far, and only the best prefix of the members decides. Unlike in
    AdaFair, the weights accumulate and may reverse a label, which is what lets a few members close a gap.

    Parameters
    ----------
    fairness
        `"demographic_parity"`, `"equal_opportunity"`, `"predictive_equality"`, `"equalized_odds"` or None.
    objective
        `"balanced_accuracy"` or `"accuracy"`.
    tolerance
        The gap between any two groups that is accepted.
    n_models
        The number of trees. With zero, only the linear stage is left.
    max_leaves
        The most leaves in one tree.

    Examples
    --------
    >>> from streamfair import datasets, learners
    >>> X, y, group = next(datasets.BiasReversal().batches())
    >>> for fairness in (None, "demographic_parity"):
    ...     yes = learners.FairBoosting(fairness).predict_learn_many(X, y, group=group)
    ...     print(f"{yes[group == 'A'].mean() - yes[group == 'B'].mean():.1f}")
    0.2
    0.0

    References
    ----------
    Iosifidis and Ntoutsi. AdaFair: Cumulative Fairness Adaptive Boosting. CIKM 2019.
    """

    _kernel = staticmethod(_step)

    def __init__(
        self,
        fairness: str | None = "demographic_parity",
        objective: str = "balanced_accuracy",
        tolerance: float = 0.0,
        n_models: int = 8,
        max_leaves: int = 32,
    ) -> None:
        self.fairness = fairness
        self.objective = objective
        self.tolerance = tolerance
        self.n_models = n_models
        self.max_leaves = max_leaves
        check_range("n_models", n_models, 0, 100)
        super().__init__(
            trees.new_trees(n_models, max_leaves, 0.0),
            GROWTH.array(max_depth=10),
            weights=np.zeros((0, linear.WIDTH, linear.DEPTH)),
            goal=feedback.new_goal(fairness, objective, tolerance),
            blend=np.zeros(1, linear.BLEND),
            ensemble=np.zeros(1, ENSEMBLE),
            losses=np.zeros(n_models + 1),
            **feedback.new_ledger(),
        )

    def _indexes_valid(self) -> bool:
        return super()._indexes_valid() and within(self._arrays["ensemble"]["members"], 0, self.n_models)

    def _scratch(self, n_features: int) -> list[Array]:
        return [*super()._scratch(n_features), np.zeros(n_features * linear.TERMS_PER_FEATURE, linear.TERM)]
