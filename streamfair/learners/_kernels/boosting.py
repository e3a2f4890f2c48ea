"""How FairBoosting learns: `step` decides on each event, feeds the decision back, and trains on its label.

The model learns the sign of each event's *gain*, with the gain's size as the weight:

    gain = (1 for a favorable label, else -1) - price + offset + damping * trend

The offset and its trend are those of the event's group, from `feedback`. Enough offset reverses a label.
"""

import math
from typing import NamedTuple

from streamfair._columns.arrays import Array
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels import (
    binning,
    budget,
    calibration,
    categories,
    directions,
    feedback,
    linear,
    tally,
    trees,
)
from streamfair.learners._kernels.ensemble import (
    LINEAR_RATE,
    TILT,
    TREE_RATE,
    Forward,
    Model,
    Scratch,
    decide,
    forward,
    vote,
)
from streamfair.learners._kernels.feedback import SELECTION, Controller, Gains
from streamfair.learners._kernels.linear import logit, sigmoid

SHIFT_STEP = 0.003  # of the boundary, in log-odds per decision
MAX_SHIFT = 30.0

STEP = 0.006  # of the offsets, per decision
LABEL_STEP = 0.008  # the same, for rates that need labels
# Where no feature tells the groups apart, offsets cannot act and would wander off on noise, blurring the
# labels. This pull keeps such an offset to about 0.5 / PULL.
PULL = 0.8
UNLABELED_MEMORY = 250
# The model answers a change of weights slowly, so an offset's latest changes count this much more.
DAMPING = 3.0
MAX_OFFSET = 5.0
# At a held rate a gap cannot be closed by moving everyone, so offsets must go further, and sooner.
HELD_DAMPING = 0.5
HELD_MAX_OFFSET = 10.0
HELD_GROWTH = 1.0  # an offset's steps are 1 + HELD_GROWTH * its size times as long

# Once offsets reverse labels, a boundary that is shifted far from zero would undo them. So the shift is then
# charged in training too, as the price of a yes.
REVERSING_OFFSET = 1.0
MAX_PRICE_PER_SHIFT = 1.5
MAX_PRICE = 2.0
PRICE_MEMORY = 500  # labels
LARGEST_OFFSET_MEMORY = 1_000

MIN_CURVATURE = 0.02  # bounds a tree's Newton step
LOSS_MEMORY = 3_000  # labels over which the prefixes of the ensemble are compared
# Trees split eagerly at first, and grow more careful with each value that they learn, up to MATURE.
YOUNG = trees.Growth(
    entropy=False, grace=15, evidence=3, tie=400, prior=1, memory=500, credit=150, max_depth=10
)
MATURE = YOUNG._replace(grace=200, evidence=6, prior=5)
VALUES_PER_GRACE = 300
VALUES_PER_CAUTION = 8_000  # for each unit of evidence, and of the prior

COMMIT_EVERY = 64  # labels between commits of the numbers that have a direction
REVIEW_EVERY = 256  # labels between looks for directions
# The unmitigated model learns every label at first and after a surprise, and else one in SAMPLE_EVERY.
FIRST_ATTENTION = 5_000
RENEWED_ATTENTION = 2_000
SAMPLE_EVERY = 8


class Training(NamedTuple):
    """The arrays that learning needs besides the `Model`."""

    histograms: Array
    growth: Array
    losses: Array  # (trees + 1,): the recent loss of the linear stage with each number of trees
    pools: Array
    accounts: Array
    progress: Array
    tallies: Array
    points: Array  # POINT (BINS,): working space


class Lesson(NamedTuple):
    """What the model is taught about one event."""

    target: float
    weight: float


@inlined
def _hold_rate(event: Record, controller: Controller) -> None:
    plan = controller.budget[0]
    if event["observe"]:
        # The score is calibrated, so it stands in for a label that may come late or never.
        expected = event["score"] if plan["source"] == budget.LABELS else plan["target"]
        expected = budget.hold(plan, event, expected, SHIFT_STEP, MAX_SHIFT)
        tally.count_target(controller, expected, event["weight"])
    if event["label"] >= 0:
        budget.measure(plan, budget.LABELS, event["label"], event["weight"])


@inlined
def _count_unlabeled(event: Record, ensemble: Record) -> None:
    change = 1 - ensemble["unlabeled"] if event["observe"] else 0.0
    if event["label"] >= 0:
        change -= 1
    ensemble["unlabeled"] = max(ensemble["unlabeled"] + change / UNLABELED_MEMORY, 0.0)


@inlined
def _selection_bonus(event: Record, ensemble: Record, controller: Controller) -> float:
    """Feed a decision back to its group's offset for the selection rate. Return what that adds to a gain."""
    account = controller.accounts[event["group"], SELECTION]
    # Only labels can move the model, so the offsets slow down as labels grow scarce.
    gains = Gains(STEP * (1 - ensemble["unlabeled"]), MAX_OFFSET, PULL)
    damping = DAMPING
    if controller.budget[0]["source"] != budget.FREE:
        # A smaller group needs a larger offset for the same effect, and hears of it less often.
        smallness = min(max(account["spacing"], 2.0), feedback.MAX_PACE) / 2
        longer = math.sqrt(smallness) * (
            1 + HELD_GROWTH * max(abs(account["offset"]) - REVERSING_OFFSET, 0.0)
        )
        gains = Gains(gains.step * longer, HELD_MAX_OFFSET, PULL)
        damping = HELD_DAMPING
    if event["observe"]:
        favorable = float(event["decision"])
        feedback.update_offset(
            controller, event["group"], SELECTION, SELECTION, favorable, event["weight"], gains
        )
        faded = ensemble["largest_offset"] * (1 - 1 / LARGEST_OFFSET_MEMORY)
        ensemble["largest_offset"] = max(abs(account["offset"]), faded)
    return float(account["offset"] + damping * account["trend"])


@inlined
def _error_bonus(event: Record, controller: Controller) -> float:
    """Feed a label back to its group's offset for that error rate. Return it as a share of the gain."""
    rate = event["label"]
    gains = Gains(LABEL_STEP * feedback.label_pace(controller.goal[0], rate), MAX_OFFSET, PULL)
    feedback.update_offset(
        controller, event["group"], rate, rate, feedback.outcome(event), event["weight"], gains
    )
    account = controller.accounts[event["group"], rate]
    return float(account["offset"] + account["trend"])


@inlined
def _gain(event: Record, ensemble: Record, controller: Controller) -> float:
    """Feed the event back, and return what a yes is worth over a no once fairness is priced in."""
    goal = controller.goal[0]
    label = event["label"]
    cut = feedback.threshold(goal)
    gain = 0.5 / cut if label == 1 else -0.5 / (1 - cut)
    if label >= 0:
        per_shift = min(max(ensemble["largest_offset"] - REVERSING_OFFSET, 0.0), MAX_PRICE_PER_SHIFT)
        due = per_shift * controller.budget[0]["shift"]
        price = ensemble["price"] + (due - ensemble["price"]) / PRICE_MEMORY
        ensemble["price"] = min(max(price, -MAX_PRICE), MAX_PRICE)
    if event["group"] >= 0:
        if goal["compares"][SELECTION]:
            gain += _selection_bonus(event, ensemble, controller)
        elif label >= 0 and goal["compares"][label]:
            gain += abs(gain) * _error_bonus(event, controller)
    return float(gain - ensemble["price"])


@inlined
def _lesson(gain: float, weight: float, goal: Record) -> Lesson:
    weight *= abs(gain)
    if goal["balanced"]:
        share = goal["base_rate"] if gain > 0 else 1 - goal["base_rate"]
        weight *= (2 * share) ** (1 - TILT)
    return Lesson(1.0 if gain > 0 else 0.0, weight)


@inlined
def _train_linear(
    model: Model, scratch: Scratch, values: Array, i: int, result: Forward, lesson: Lesson
) -> float:
    """Return the extra forgetting that recent surprises call for."""
    ensemble = model.ensemble[0]
    n = directions.expand_pending(model.features, values, i, scratch.places, scratch.terms, result.n_terms)
    sums = linear.add_up(model.weights, scratch.terms[result.n_terms : n], result.sums)
    prior = ensemble["category_prior"]
    n_categories = categories.expand(
        model.categories, model.features, values, i, prior, prior > 0, scratch.category_terms
    )
    category_terms = scratch.category_terms[:n_categories]
    sums = linear.add_up(model.categories.weights, category_terms, sums)

    unit = linear.prior_unit(result.n_features)
    p = sigmoid(result.base + result.first_stage)
    copies = linear.margins(sums, sums, unit)
    drift = linear.review(ensemble["blend"], copies, p, lesson.target, lesson.weight, model.goal[0]["labels"])
    cautious, eager = linear.corrections(sums, unit, result.base, lesson.target, lesson.weight, drift)
    linear.update(model.weights, scratch.terms[:n], cautious, eager)
    linear.update(model.categories.weights, category_terms, cautious, eager)
    return drift


@inlined
def _train_unmitigated(
    model: Model, scratch: Scratch, values: Array, i: int, event: Record, result: Forward, drift: float
) -> None:
    ensemble = model.ensemble[0]
    if drift > 0:
        ensemble["attentive_until"] = ensemble["labels"] + RENEWED_ATTENTION
    is_attentive = ensemble["labels"] < max(FIRST_ATTENTION, ensemble["attentive_until"])
    if not is_attentive and ensemble["labels"] % SAMPLE_EVERY:
        return
    ensemble["unmitigated_labels"] += 1
    n = directions.expand_unmitigated(model.features, values, i, scratch.places, scratch.terms)
    sums = linear.add_up(model.weights, scratch.terms[:n], linear.NOTHING)
    unit = linear.prior_unit(result.n_features)
    base = logit(model.goal[0]["base_rate"])
    cautious, eager = linear.corrections(sums, unit, base, float(event["label"]), event["weight"], drift)
    linear.update(model.weights, scratch.terms[:n], cautious, eager)


@kernel
def _keep_directions(features: Array, weights: Array, ensemble: Record, unit: float, points: Array) -> None:
    reviews = ensemble["finds_directions"] and ensemble["labels"] % REVIEW_EVERY == 0
    labels = ensemble["unmitigated_labels"]
    for f in range(len(features)):
        feature = features[f]
        found = feature["direction"]
        if reviews:
            found = directions.clear_direction(feature, f, weights, unit, labels, points)
        # A number that loses its direction commits what is pending one last time.
        if found:
            feature["direction"] = found
        if feature["direction"]:
            directions.commit(feature, f, weights, points)
        feature["direction"] = found


@inlined
def _mature(growth: Record, n_features: int) -> None:
    growth["grace"] = min(growth["grace"] + n_features / VALUES_PER_GRACE, MATURE.grace)
    growth["evidence"] = min(growth["evidence"] + n_features / VALUES_PER_CAUTION, MATURE.evidence)
    growth["prior"] = min(growth["prior"] + n_features / VALUES_PER_CAUTION, MATURE.prior)


@inlined
def _train_trees(
    model: Model, training: Training, scratch: Scratch, values: Array, i: int, result: Forward, lesson: Lesson
) -> None:
    """Each tree takes a Newton step from the margin before it. The best prefix decides from now on."""
    forest = trees.Forest(model.features, model.nodes, training.histograms, training.growth)
    ensemble = model.ensemble[0]
    losses = training.losses
    target, weight = lesson
    p = sigmoid(result.base + result.first_stage)
    losses[0] += (weight * (target - p) ** 2 - losses[0]) / LOSS_MEMORY
    for tree in range(ensemble["members"], len(model.nodes)):
        vote(model, scratch, tree, values, i)

    margin = result.base + LINEAR_RATE * result.first_stage
    p = sigmoid(margin)
    best = 0
    for tree in range(len(model.nodes)):
        curvature = max(p * (1 - p), MIN_CURVATURE)
        leaf = scratch.votes[tree]["leaf"]
        trees.train(forest, tree, leaf, scratch.places, (target - p) / curvature, weight * curvature)
        margin += TREE_RATE * scratch.votes[tree]["value"]
        p = sigmoid(margin)
        losses[tree + 1] += (weight * (target - p) ** 2 - losses[tree + 1]) / LOSS_MEMORY
        if losses[tree + 1] < losses[best]:
            best = tree + 1
    ensemble["members"] = best
    _mature(training.growth[0], result.n_features)


@kernel
def step(events: Array, values: Array, model: Model, training: Training, scratch: Scratch) -> float:
    """Decide on each event, feed the decision back, and then learn its label. Return the last `proba`."""
    controller = Controller(
        model.goal, model.budget, training.pools, training.accounts, training.progress, training.tallies
    )
    ensemble = model.ensemble[0]
    proba = 0.5
    for i in range(len(events)):
        result = forward(model, scratch, values, i)
        event = decide(model, result, events, i)
        proba = event["proba"]
        label = event["label"]
        if label < 0 and not event["observe"]:
            continue

        _hold_rate(event, controller)
        tally.count(controller, event)
        _count_unlabeled(event, ensemble)
        gain = _gain(event, ensemble, controller)
        if label < 0 or event["weight"] == 0:
            continue

        lesson = _lesson(gain, event["weight"], model.goal[0])
        feedback.count_label(model.goal[0], label)
        ensemble["labels"] += 1
        weight = event["weight"] * ensemble["calibration_weight"]
        calibration.learn(ensemble["calibration"], result.margin, event["score"], label, weight)
        drift = _train_linear(model, scratch, values, i, result, lesson)
        if ensemble["finds_directions"]:
            _train_unmitigated(model, scratch, values, i, event, result, drift)
        if binning.follow(model.features, values, i, scratch.places, training.histograms):
            linear.inherit(model.weights, scratch.places)
        _train_trees(model, training, scratch, values, i, result, lesson)
        if ensemble["labels"] % COMMIT_EVERY == 0:
            unit = linear.prior_unit(result.n_features)
            _keep_directions(model.features, model.weights, ensemble, unit, training.points)
    return proba
