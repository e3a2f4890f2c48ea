"""Keep the linear stage monotone in the numbers that have a direction, and find those directions.

A number with a direction decides by its bin's weight in the MAIN curve alone, and those weights are always
in order. Learning goes to its PENDING curve, which `commit` adds in by isotonic regression.

The UNMITIGATED curves are a model of their own, which learns the true labels. It decides nothing. It shows
which way each number points before mitigation, with the other features held equal.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels import linear
from streamfair.learners._kernels.binning import LOWEST_NUMBER, clean
from streamfair.learners._kernels.linear import CAUTIOUS, CURVE, EAGER, MAIN, PENDING, SLOPE, UNMITIGATED

# Mitigation may flatten a curve, but were all curves flat, people would tie and chance would decide among
# them. So each keeps a rise in log-odds over its range, and most is kept by the number that mitigation
# opposes least.
MIN_RISE = 0.02
RISE = 0.3
FUTILE_RISE = 1.0  # added when the limit is out of reach, and flattening buys nothing
FAVOR = 4  # the power with which a number's part falls as its opposition grows
OPPOSITION_MEMORY = 2_000  # labels
MIN_OPPOSITION = 1e-6

BIN_PRIOR = 12.0  # wide in the unmitigated model, so that a bin that goes against the trend can show it
# An effect is clearly one-way when there are enough labels to check it, its monotone fit is strong, and
# the misfit is either slight or within chance. Strength and misfit are chi-squared statistics.
MIN_LABELS_PER_BIN = 75
MIN_STRENGTH = 40.0
SLIGHT_MISFIT_SHARE = 0.02  # of the strength
CHANCE_MISFIT = 30.0
MAX_MISFIT_SHARE = 0.1  # of the strength
LEEWAY = 2.5  # a direction is kept until it fails these limits by this factor
# A number can be one-way on average, and still count the other way for some people. Holding it then makes
# the scores much worse, which undoing a reversal by mitigation does not. So a direction is first on trial.
TRIAL = 1_024  # labels
HARM_FACTOR = 1.2  # the loss fails the trial when it passes this many times its former value,
HARM_MARGIN = 0.02  # plus this
RETRIAL = 50_000  # labels after a failed trial before there may be another

# One for each bin of the curve at hand. `level`, `mass` and `end` describe the pooled runs of bins.
POINT = np.dtype([("height", "f8"), ("weight", "f8"), ("level", "f8"), ("mass", "f8"), ("end", "i8")])


@inlined
def expand_pending(features: Array, values: Array, i: int, places: Array, terms: Array, n: int) -> int:
    """After the first `n` terms, write those through which event `i`'s numbers with a direction learn."""
    for f in range(len(features)):
        feature = features[f]
        if feature["direction"] and feature["seen"] and clean(values[f, i]) > CATEGORY:
            rank = linear.rank_of(feature, places[f]["position"])
            n = linear.put_curve(terms, n, f, PENDING, places[f]["slot"], rank, linear.NUMBER_BIN_PRIOR)
    return n


@kernel
def expand_unmitigated(features: Array, values: Array, i: int, places: Array, terms: Array) -> int:
    """Write the terms of event `i` in the unmitigated model, and return their number."""
    n = 0
    for f in range(len(features)):
        slot = places[f]["slot"]
        if clean(values[f, i]) > CATEGORY:
            rank = linear.rank_of(features[f], places[f]["position"])
            n = linear.put_curve(terms, n, f, UNMITIGATED, slot, rank, BIN_PRIOR)
        elif features[f]["seen"]:
            n = linear.put(terms, n, f, UNMITIGATED + slot, 1.0, linear.CATEGORY_BIN_PRIOR)
    return n


@kernel
def fit_rising(points: Array) -> None:
    """Replace the heights by the nearest that never fall, by pooling adjacent violators."""
    runs = 0
    for at in range(len(points)):
        level = points[at]["height"]
        mass = points[at]["weight"]
        while runs and points[runs - 1]["level"] > level:
            runs -= 1
            mass += points[runs]["mass"]
            level += (points[runs]["level"] - level) * points[runs]["mass"] / mass
        points[runs]["level"] = level
        points[runs]["mass"] = mass
        points[runs]["end"] = at + 1
        runs += 1
    start = 0
    for run in range(runs):
        for at in range(start, points[run]["end"]):
            points[at]["height"] = points[run]["level"]
        start = points[run]["end"]


@kernel
def _first_number(feature: Record) -> int:
    at = 0
    while at < feature["size"] - 1 and feature["edges"][at] < LOWEST_NUMBER:
        at += 1
    return at


@inlined
def count_bonus(features: Array, places: Array, bonus: float) -> None:
    """Track how the bonus of an event's group goes with the rank of each number that has a direction."""
    for f in range(len(features)):
        feature = features[f]
        if feature["direction"] and feature["edges"][places[f]["position"]] >= LOWEST_NUMBER:
            against = feature["direction"] * (0.5 - linear.rank_of(feature, places[f]["position"])) * bonus
            feature["opposition"] += (against - feature["opposition"]) / OPPOSITION_MEMORY


@inlined
def least_opposition(features: Array) -> float:
    least = np.inf
    for f in range(len(features)):
        if features[f]["direction"] and features[f]["seen"]:
            least = min(least, max(features[f]["opposition"], MIN_OPPOSITION))
    return least


@inlined
def least_rise(feature: Record, least: float, most_rise: float) -> float:
    """The rise that a number's curve must keep, when the least opposition to any number is `least`."""
    if feature["opposition"] <= MIN_OPPOSITION:
        return MIN_RISE
    return float(MIN_RISE + most_rise * min(least / feature["opposition"], 1.0) ** FAVOR)


@kernel
def commit(feature: Record, f: int, weights: Array, rise: float, points: Array) -> None:
    """Move all that a number has learned into its bins' weights, in the order of its direction."""
    first = _first_number(feature)
    direction = feature["direction"]
    for copy in (CAUTIOUS, EAGER):
        for at in range(first, feature["size"]):
            slot = feature["slots"][at]
            rank = linear.rank_of(feature, at)
            height = linear.curve_at(weights, f, MAIN, slot, rank, copy)
            height += linear.curve_at(weights, f, PENDING, slot, rank, copy)
            points[at]["height"] = direction * height - rise * rank
            points[at]["weight"] = feature["total"][at] + 1
        fit_rising(points[first : feature["size"]])
        for at in range(first, feature["size"]):
            height = points[at]["height"] + rise * linear.rank_of(feature, at)
            weights[f, MAIN + feature["slots"][at], copy] = direction * height
        for column in range(SLOPE, CURVE):
            weights[f, MAIN + column, copy] = 0
        for column in range(CURVE):
            weights[f, PENDING + column, copy] = 0


@kernel
def _unmitigated_at(feature: Record, f: int, weights: Array, at: int) -> float:
    rank = linear.rank_of(feature, at)
    return linear.curve_at(weights, f, UNMITIGATED, feature["slots"][at], rank, CAUTIOUS)


@kernel
def _one_way(
    feature: Record, f: int, weights: Array, unit: float, direction: int, points: Array
) -> tuple[float, float]:
    """Chi-squared statistics of the unmitigated curve's fit in one direction, and of what the fit leaves."""
    first = _first_number(feature)
    prior_variance = BIN_PRIOR * unit * linear.CAUTIOUS_SCALE
    mass = 0.0
    mean = 0.0
    for at in range(first, feature["size"]):
        known = weights[f, UNMITIGATED + feature["slots"][at], CAUTIOUS + linear.KNOWN]
        evidence = known / ((1 - known) * prior_variance) + 1e-9
        points[at]["height"] = direction * _unmitigated_at(feature, f, weights, at)
        points[at]["weight"] = evidence
        mass += evidence
        mean += evidence * points[at]["height"]
    mean /= mass
    fit_rising(points[first : feature["size"]])
    strength = 0.0
    misfit = 0.0
    for at in range(first, feature["size"]):
        fitted = points[at]["height"]
        strength += points[at]["weight"] * (fitted - mean) ** 2
        misfit += points[at]["weight"] * (direction * _unmitigated_at(feature, f, weights, at) - fitted) ** 2
    return strength, misfit


@kernel
def _labels_per_bin(feature: Record, labels: float) -> float:
    """How many of `labels` fell in each of a number's bins on average, leaving out the fullest bin."""
    first = _first_number(feature)
    everywhere = 0.0
    numbers = 0.0
    fullest = 0.0
    for at in range(feature["size"]):
        everywhere += feature["total"][at]
        if at >= first:
            numbers += feature["total"][at]
            fullest = max(fullest, feature["total"][at])
    if numbers == 0:
        return 0.0
    return float(labels * (numbers - fullest) / everywhere / max(feature["size"] - first - 1, 1))


@kernel
def _clear_direction(
    feature: Record, f: int, weights: Array, unit: float, labels: float, points: Array
) -> int:
    """The way that a number clearly points in the unmitigated model after so many `labels`, or 0."""
    if not feature["direction"] and _labels_per_bin(feature, labels) < MIN_LABELS_PER_BIN:
        return 0
    for direction in (1, -1):
        strength, misfit = _one_way(feature, f, weights, unit, direction, points)
        leeway = LEEWAY if feature["direction"] == direction else 1.0
        by_chance = min(CHANCE_MISFIT, MAX_MISFIT_SHARE * strength)
        if leeway * strength > MIN_STRENGTH and misfit < leeway * max(
            by_chance, SLIGHT_MISFIT_SHARE * strength
        ):
            return direction
    return 0


@kernel
def review(feature: Record, f: int, weights: Array, unit: float, ensemble: Record, points: Array) -> int:
    """The direction that a number is to have from now on, or 0."""
    labels = ensemble["labels"]
    is_on_trial = feature["direction"] and labels <= feature["found_at"] + TRIAL
    if is_on_trial and ensemble["loss"] > HARM_FACTOR * feature["loss_before"] + HARM_MARGIN:
        feature["barred_until"] = labels + RETRIAL
    if labels < feature["barred_until"]:
        return 0
    direction = _clear_direction(feature, f, weights, unit, ensemble["unmitigated_labels"], points)
    if direction != feature["direction"]:
        feature["found_at"] = labels
        feature["loss_before"] = ensemble["loss"]
    return direction
