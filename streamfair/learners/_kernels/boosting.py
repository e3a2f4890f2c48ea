"""How FairBoosting learns: `step` decides on each event, feeds the decision back, and trains on its label.

Each group's offset, from `feedback`, becomes a *bonus* for a yes, which is taught in one of two ways.

At a held selection rate, the target is a blend of the label y and the bonus b, scaled into 0 to 1:

    target = (y + b - the lowest bonus) / (1 + the highest bonus - the lowest bonus)

Its mean for given features is the chance of a favorable label plus the expected bonus. Ranking by that sum
is the most accurate rule that is blind to the group, wherever the budget then puts the boundary.

At a free rate, and for the error rates, the boundary is where a yes and a no are worth the same. The target
is then the sign of the *gain*, (1 for a favorable label, else -1) + b, and the gain's size is its weight.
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
PRESSED_SHIFT_STEP = 0.006  # added under full mitigation, when the scores themselves move more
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
# At a held rate a gap cannot be closed by moving everyone, so offsets may have to go further.
HELD_PACE = 0.8  # times the step, for an offset under 1 in a group that is half of the stream
HELD_DAMPING = 1.0
HELD_MAX_OFFSET = 10.0
BONUS_PER_OFFSET = 0.5
BONUS_MEMORY = 200  # labels over which the highest and the lowest bonus fade
MEAN_BONUS_MEMORY = 800
MIN_MEAN_TARGET = 1e-4
# Mitigation gathers people near the boundary, where the eager copy's jitter would decide among them. So it
# must do this much better for each label to keep its share.
STEADINESS = 0.01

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
    level: float  # added to the margin in training, so that a change in the mean target need not be learned


@inlined
def _pressure(ensemble: Record) -> float:
    """How hard the model is being mitigated at a held rate, from 0 to 1."""
    return float(min(ensemble["highest_bonus"] - ensemble["lowest_bonus"], 1.0))


@inlined
def _hold_rate(event: Record, ensemble: Record, controller: Controller) -> None:
    plan = controller.budget[0]
    if event["observe"]:
        # The score is calibrated, so it stands in for a label that may come late or never.
        expected = event["score"] if plan["source"] == budget.LABELS else plan["target"]
        stride = SHIFT_STEP + PRESSED_SHIFT_STEP * _pressure(ensemble)
        expected = budget.hold(plan, event, expected, stride, MAX_SHIFT)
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
        longer = HELD_PACE * math.sqrt(smallness) * max(abs(account["offset"]), 1.0)
        gains = Gains(gains.step * longer, HELD_MAX_OFFSET, PULL)
        damping = HELD_DAMPING
    if event["observe"]:
        favorable = float(event["decision"])
        feedback.update_offset(
            controller, event["group"], SELECTION, SELECTION, favorable, event["weight"], gains
        )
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
def _bonus(event: Record, ensemble: Record, controller: Controller) -> float:
    """Feed the event back, and return its group's bonus."""
    goal = controller.goal[0]
    if event["group"] < 0:
        return 0.0
    if goal["compares"][SELECTION]:
        return _selection_bonus(event, ensemble, controller)
    if event["label"] >= 0 and goal["compares"][event["label"]]:
        return abs(_worth(event["label"], goal)) * _error_bonus(event, controller)
    return 0.0


@inlined
def _worth(label: int, goal: Record) -> float:
    """What a yes is worth over a no to the objective."""
    cut = feedback.threshold(goal)
    return 0.5 / cut if label == 1 else -0.5 / (1 - cut)


@inlined
def _signed_lesson(event: Record, bonus: float, goal: Record) -> Lesson:
    gain = _worth(event["label"], goal) + bonus
    weight = event["weight"] * abs(gain)
    if goal["balanced"]:
        share = goal["base_rate"] if gain > 0 else 1 - goal["base_rate"]
        weight *= (2 * share) ** (1 - TILT)
    return Lesson(1.0 if gain > 0 else 0.0, weight, 0.0)


@inlined
def _blended_lesson(event: Record, bonus: float, goal: Record, ensemble: Record) -> Lesson:
    bonus *= BONUS_PER_OFFSET
    ensemble["highest_bonus"] = max(ensemble["highest_bonus"] * (1 - 1 / BONUS_MEMORY), bonus)
    ensemble["lowest_bonus"] = min(ensemble["lowest_bonus"] * (1 - 1 / BONUS_MEMORY), bonus)
    ensemble["mean_bonus"] += (bonus - ensemble["mean_bonus"]) / MEAN_BONUS_MEMORY
    lowest = ensemble["lowest_bonus"]
    span = 1 + ensemble["highest_bonus"] - lowest
    mean = (goal["base_rate"] + ensemble["mean_bonus"] - lowest) / span
    level = logit(min(max(mean, MIN_MEAN_TARGET), 1 - MIN_MEAN_TARGET)) - logit(goal["base_rate"])
    return Lesson((event["label"] + bonus - lowest) / span, event["weight"], level)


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
    base = result.base + lesson.level
    p = sigmoid(base + result.first_stage)
    copies = linear.margins(sums, sums, unit)
    handicap = STEADINESS * _pressure(ensemble)
    linear.reblend(ensemble["blend"], copies, p, lesson.target, lesson.weight, handicap)
    drift = linear.surprise(ensemble["blend"], p, lesson.target, lesson.weight, model.goal[0]["labels"])
    cautious, eager = linear.corrections(sums, unit, base, lesson.target, lesson.weight, drift)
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
    most_rise = directions.MAX_RISE * _pressure(ensemble)
    least = directions.least_opposition(features)
    for f in range(len(features)):
        feature = features[f]
        found = feature["direction"]
        if reviews:
            found = directions.clear_direction(feature, f, weights, unit, labels, points)
        # A number that loses its direction commits what is pending one last time.
        if found:
            feature["direction"] = found
        if feature["direction"]:
            directions.commit(feature, f, weights, directions.least_rise(feature, least, most_rise), points)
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
    target, weight, level = lesson
    base = result.base + level
    p = sigmoid(base + result.first_stage)
    losses[0] += (weight * (target - p) ** 2 - losses[0]) / LOSS_MEMORY
    for tree in range(ensemble["members"], len(model.nodes)):
        vote(model, scratch, tree, values, i)

    margin = base + LINEAR_RATE * result.first_stage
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
    goal = model.goal[0]
    ensemble = model.ensemble[0]
    proba = 0.5
    for i in range(len(events)):
        result = forward(model, scratch, values, i)
        event = decide(model, result, events, i)
        proba = event["proba"]
        label = event["label"]
        if label < 0 and not event["observe"]:
            continue

        _hold_rate(event, ensemble, controller)
        tally.count(controller, event)
        _count_unlabeled(event, ensemble)
        bonus = _bonus(event, ensemble, controller)
        if label < 0 or event["weight"] == 0:
            continue

        if goal["compares"][SELECTION] and model.budget[0]["source"] != budget.FREE:
            lesson = _blended_lesson(event, bonus, goal, ensemble)
        else:
            lesson = _signed_lesson(event, bonus, goal)
        directions.count_bonus(model.features, scratch.places, bonus)
        feedback.count_label(goal, label)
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
