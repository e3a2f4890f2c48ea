"""FairBoosting's model, and the kernels that read it and change no state: `predict` and `explain`."""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.events import write_result
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels import binning, calibration, categories, linear, trees
from streamfair.learners._kernels.budget import MEAN_WEIGHT
from streamfair.learners._kernels.linear import logit, sigmoid

# Under balanced accuracy, this much of the class imbalance (in log-odds) is met by training weights, and the
# rest by the boundary.
TILT = 0.3
# The trees start from a shrunken linear margin. A perfect fit of the main effects would leave no first
# split worth making, and so hide every interaction.
LINEAR_RATE = 0.85
TREE_RATE = 0.25
MIN_DISTANCE = 1e-12  # between margins, below which rounding would swamp a slope

ENSEMBLE = np.dtype(
    [
        ("members", "i8"),  # how many of the trees decide
        ("blend", linear.BLEND),
        ("calibration", calibration.CALIBRATION),
        ("calibration_weight", "f8"),  # of each label. With zero, the margin is taken as it is.
        ("category_prior", "f8"),  # the prior variance of a category's own weight. With zero, it has none.
        ("scales_weights", "i8"),  # whether a label's weight counts as a multiple of the mean weight
        ("weight", MEAN_WEIGHT),
        ("labels", "i8"),
        ("unlabeled", "f8"),  # the recent share of decisions with no label
        ("highest_bonus", "f8"),  # of any group, lately. See `boosting`.
        ("lowest_bonus", "f8"),
        ("mean_bonus", "f8"),
        ("finds_directions", "i8"),
        ("loss", "f8"),  # the recent squared error of the scores, against the true labels
        ("unmitigated_labels", "i8"),  # how many labels the unmitigated model has learned
        ("attentive_until", "i8"),  # it learns every label up to this one
    ]
)
VOTE = np.dtype([("leaf", "i8"), ("value", "f8")])


class Model(NamedTuple):
    """All the arrays that a prediction reads."""

    features: Array  # FEATURE (features,)
    nodes: Array  # NODE (trees, nodes)
    weights: Array  # (features, linear.WIDTH, linear.DEPTH)
    categories: categories.Categories
    ensemble: Array  # ENSEMBLE (1,)
    goal: Array  # GOAL (1,)
    budget: Array  # BUDGET (1,)


class Scratch(NamedTuple):
    """Working space for one event, which is not state."""

    places: Array  # PLACE (features,)
    terms: Array  # TERM (features * TERMS_PER_FEATURE,)
    category_terms: Array  # TERM (features,)
    votes: Array  # VOTE (trees,)


def new_scratch(model: Model) -> Scratch:
    n_features = len(model.features)
    return Scratch(
        places=np.zeros(n_features, binning.PLACE),
        terms=np.zeros(n_features * linear.TERMS_PER_FEATURE, linear.TERM),
        category_terms=np.zeros(n_features, linear.TERM),
        votes=np.zeros(len(model.nodes), VOTE),
    )


class Typical(NamedTuple):
    """What each feature adds to the linear stage, on average over recent events. It is not state."""

    added: Array  # (features,)
    labels: Array  # (1,): how many labels the model had learned when that was worked out


class Forward(NamedTuple):
    """The pass from an event to its margin, with what learning needs of it."""

    margin: float  # in log-odds, before calibration
    boundary: float  # the margin above which the decision is favorable
    base: float  # the margin that the linear stage starts from
    first_stage: float  # what the linear stage adds to that
    sums: linear.Sums  # of the first `n_terms` of `scratch.terms`
    n_terms: int
    n_features: int  # that have had a value


@inlined
def vote(model: Model, scratch: Scratch, tree: int, values: Array, i: int) -> float:
    """One tree's value for event `i`, which is also kept in `scratch` with its leaf."""
    leaf, value = trees.route_monotone(model.nodes, tree, model.features, values, i)
    scratch.votes[tree]["leaf"] = leaf
    scratch.votes[tree]["value"] = value
    return value


@inlined
def linear_rate(ensemble: Record) -> float:
    return LINEAR_RATE if ensemble["members"] else 1.0


@inlined
def forward(model: Model, scratch: Scratch, values: Array, i: int) -> Forward:
    """Score event `i`. Only `scratch` is written to."""
    goal = model.goal[0]
    ensemble = model.ensemble[0]
    usual = logit(goal["base_rate"])
    boundary = usual if goal["balanced"] else 0.0
    base = usual - TILT * boundary

    binning.locate(model.features, values, i, scratch.places)
    n_terms, n_features = linear.expand(model.features, values, i, scratch.places, scratch.terms)
    sums = linear.add_up(model.weights, scratch.terms[:n_terms], linear.NOTHING)
    prior = ensemble["category_prior"]
    n = categories.expand(model.categories, model.features, values, i, prior, False, scratch.category_terms)
    whole = linear.add_up(model.categories.weights, scratch.category_terms[:n], sums)
    first_stage = linear.blended(
        ensemble["blend"], linear.margins(whole, whole, linear.prior_unit(n_features))
    )

    margin = base + first_stage * linear_rate(ensemble)
    for tree in range(ensemble["members"]):
        margin += TREE_RATE * vote(model, scratch, tree, values, i)
    margin += TILT * boundary
    return Forward(margin, boundary + model.budget[0]["shift"], base, first_stage, sums, n_terms, n_features)


@inlined
def decide(model: Model, result: Forward, events: Array, i: int) -> Record:
    score = sigmoid(calibration.log_odds(model.ensemble[0]["calibration"], result.margin))
    return write_result(events, i, score, sigmoid(result.margin - result.boundary))


@kernel
def predict(events: Array, values: Array, model: Model, scratch: Scratch) -> float:
    """Fill in each event's results. Return the last one's `proba`."""
    proba = 0.5
    for i in range(len(events)):
        proba = decide(model, forward(model, scratch, values, i), events, i)["proba"]
    return proba


def new_typical(model: Model) -> Typical:
    return Typical(np.zeros(len(model.features)), np.full(1, -1))


@kernel
def _mean_sums(feature: Record, f: int, weights: Array, terms: Array) -> linear.Sums:
    """One feature's terms, averaged over its recent values. Each bin's edge stands for its values."""
    count = 0.0
    for at in range(feature["size"]):
        count += feature["total"][at]
    mean = linear.NOTHING
    for at in range(feature["size"]):
        if feature["total"][at] > 0:
            n = linear.put_value(terms, 0, f, feature, feature["edges"][at], at, feature["slots"][at])
            for j in range(n):
                terms[j]["value"] *= feature["total"][at] / count
                terms[j]["prior"] /= feature["total"][at] / count
            mean = linear.add_up(weights, terms[:n], mean)
    return mean


@inlined
def _find_typical(model: Model, scratch: Scratch, typical: Typical) -> None:
    typical.labels[0] = model.ensemble[0]["labels"]
    whole = linear.NOTHING
    n_features = 0
    for f in range(len(model.features)):
        own = _mean_sums(model.features[f], f, model.weights, scratch.terms)
        cautious_variance = whole.cautious_variance + own.cautious_variance
        whole = linear.Sums(0.0, cautious_variance, 0.0, whole.eager_variance + own.eager_variance)
        if model.features[f]["seen"]:
            n_features += 1
    for f in range(len(model.features)):
        own = _mean_sums(model.features[f], f, model.weights, scratch.terms)
        copies = linear.margins(own, whole, linear.prior_unit(n_features))
        typical.added[f] = linear.blended(model.ensemble[0]["blend"], copies)


@kernel
def explain(values: Array, model: Model, scratch: Scratch, typical: Typical, contributions: Array) -> None:
    """Write how far each feature of the one event in `values` takes its log-odds from a typical event's."""
    ensemble = model.ensemble[0]
    if typical.labels[0] != ensemble["labels"]:
        _find_typical(model, scratch, typical)
    result = forward(model, scratch, values, 0)
    unit = linear.prior_unit(result.n_features)
    prior = ensemble["category_prior"]
    n = categories.expand(model.categories, model.features, values, 0, prior, False, scratch.category_terms)
    whole = linear.add_up(model.categories.weights, scratch.category_terms[:n], result.sums)

    for f in range(len(model.features)):
        own = linear.NOTHING
        if model.features[f]["seen"]:
            place = scratch.places[f]
            value = binning.clean(values[f, 0])
            n = linear.put_value(
                scratch.terms, 0, f, model.features[f], value, place["position"], place["slot"]
            )
            own = linear.add_up(model.weights, scratch.terms[:n], own)
            feature = model.features[f : f + 1]
            n = categories.expand(
                model.categories, feature, values[f : f + 1], 0, prior, False, scratch.terms
            )
            own = linear.add_up(model.categories.weights, scratch.terms[:n], own)
        added = linear.blended(ensemble["blend"], linear.margins(own, whole, unit))
        contributions[f] = linear_rate(ensemble) * (added - typical.added[f])
    for tree in range(ensemble["members"]):
        trees.attribute(model.nodes, tree, model.features, values, 0, TREE_RATE, contributions)

    # Calibration stretches the way from the typical margin to this one, and every feature's part alike.
    distance = 0.0
    for f in range(len(contributions)):
        distance += contributions[f]
    if abs(distance) > MIN_DISTANCE:
        rise = calibration.log_odds(ensemble["calibration"], result.margin)
        rise -= calibration.log_odds(ensemble["calibration"], result.margin - distance)
        for f in range(len(contributions)):
            contributions[f] *= rise / distance
