"""How FairBoosting learns: `step` decides on each event, feeds the decision back, and trains on its label."""

from typing import NamedTuple

from streamfair._columns.arrays import Array
from streamfair.base.jit import Record, inlined, kernel, long_kernel
from streamfair.learners._kernels import (
    averaging,
    binning,
    budget,
    calibration,
    categories,
    directions,
    feedback,
    lessons,
    linear,
    tally,
    trees,
)
from streamfair.learners._kernels.ensemble import (
    LINEAR_RATE,
    TREE_RATE,
    Forward,
    Model,
    Scratch,
    decide,
    forward,
    vote,
)
from streamfair.learners._kernels.feedback import Controller
from streamfair.learners._kernels.lessons import Lesson
from streamfair.learners._kernels.linear import logit, sigmoid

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
    average: averaging.Average
    points: Array  # POINT (BINS,): working space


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
    handicap = STEADINESS * lessons.pressure(ensemble)
    linear.reblend(ensemble["blend"], copies, p, lesson.target, lesson.weight, handicap)
    drift = linear.surprise(ensemble["blend"], p, lesson.target, lesson.weight, model.goal[0]["labels"])
    cautious, eager = linear.corrections(sums, unit, base, lesson.target, lesson.weight, drift)
    linear.update(model.weights, scratch.terms[:n], cautious, eager)
    linear.update(model.categories.weights, category_terms, cautious, eager)
    return drift


@inlined
def _train_unmitigated(
    model: Model, scratch: Scratch, values: Array, i: int, result: Forward, lesson: Lesson, drift: float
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
    cautious, eager = linear.corrections(sums, unit, base, lesson.target, lesson.weight, drift)
    linear.update(model.weights, scratch.terms[:n], cautious, eager)


@kernel
def _keep_directions(features: Array, weights: Array, ensemble: Record, unit: float, points: Array) -> None:
    reviews = ensemble["finds_directions"] and ensemble["labels"] % REVIEW_EVERY == 0
    most_rise = directions.RISE * lessons.pressure(ensemble) + directions.FUTILE_RISE * lessons.futility(
        ensemble
    )
    least = directions.least_opposition(features)
    for f in range(len(features)):
        feature = features[f]
        found = feature["direction"]
        if reviews:
            found = directions.review(feature, f, weights, unit, ensemble, points)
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


@long_kernel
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

        averaging.count(training.average, model)
        lessons.hold_rate(event, ensemble, controller)
        tally.count(controller, event)
        lessons.count_unlabeled(event, ensemble)
        bonus = lessons.feed_back(event, ensemble, controller)
        if label < 0 or event["weight"] == 0:
            continue

        weight = event["weight"]
        if ensemble["scales_weights"]:
            weight = budget.relative_weight(ensemble["weight"], weight)
        if feedback.mitigates(goal) and model.budget[0]["source"] != budget.FREE:
            focus = lessons.focus(result.margin - result.boundary, ensemble)
            lesson = lessons.blended_lesson(label, weight * focus, bonus, goal, ensemble)
        else:
            lesson = lessons.signed_lesson(label, weight, bonus, goal)
        directions.count_bonus(model.features, scratch.places, bonus)
        feedback.count_label(goal, label)
        ensemble["labels"] += 1
        calibration_weight = weight * ensemble["calibration_weight"]
        calibration.learn(ensemble["calibration"], result.margin, event["score"], label, calibration_weight)
        drift = _train_linear(model, scratch, values, i, result, lesson)
        averaging.forget(training.average, drift)
        # Until some event has had a group, there is no mitigation that could turn a number around.
        if ensemble["finds_directions"] and feedback.has_groups(training.pools):
            ensemble["loss"] += ((label - event["score"]) ** 2 - ensemble["loss"]) / REVIEW_EVERY
            _train_unmitigated(model, scratch, values, i, result, Lesson(float(label), weight, 0.0), drift)
        if binning.follow(model.features, values, i, scratch.places, training.histograms):
            linear.inherit(model.weights, scratch.places)
            linear.inherit(training.average.weights, scratch.places)
        _train_trees(model, training, scratch, values, i, result, lesson)
        if ensemble["labels"] % COMMIT_EVERY == 0:
            unit = linear.prior_unit(result.n_features)
            _keep_directions(model.features, model.weights, ensemble, unit, training.points)
    return proba
