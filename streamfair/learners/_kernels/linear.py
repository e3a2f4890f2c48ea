"""The first stage of boosting: Bayesian logistic regression on bins, ranks and exact values.

Each weight keeps its own variance, so rare terms learn quickly and common ones steadily. Two copies learn
side by side, a cautious one and an eager one, and the stream decides how they are blended.

An event becomes a short list of *terms*, each of which names a weight and the value to multiply it by.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY, GOLDEN
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels.binning import BINS, clean

# A *curve* is a run of weights: one for each bin, a slope over the bins' ranks, and a broken line.
SEGMENTS = 4
SLOPE = BINS
KNOTS = SLOPE + 1
CURVE = KNOTS + SEGMENTS + 1
# A feature's row of weights. `directions` describes the last two curves.
HASH_BITS = 8
MAIN = 0
HASHED = MAIN + CURVE
PENDING = HASHED + 2**HASH_BITS
UNMITIGATED = PENDING + CURVE
WIDTH = UNMITIGATED + CURVE
# A weight is four numbers: for each copy, its mean and the share of its prior variance that is gone.
CAUTIOUS = 0
EAGER = 2
KNOWN = 1  # added to CAUTIOUS or EAGER
DEPTH = 4

# Prior variances. They are multiplied by a copy's scale, and by a unit that falls as features are added.
NUMBER_BIN_PRIOR = 1.0
SLOPE_PRIOR = 10.0
KNOT_PRIOR = 4.0
EXACT_NUMBER_PRIOR = 5.0
CATEGORY_BIN_PRIOR = 3.0
HASHED_CATEGORY_PRIOR = 1.0
UNIT_PER_FEATURE = 15
CAUTIOUS_SCALE = 0.35
EAGER_SCALE = 3.0
# The share of its lost variance that a weight gets back for each unit of evidence.
CAUTIOUS_FORGETTING = 1e-5
EAGER_FORGETTING = 5e-4

REPEATING = 0.9  # numbers that are an edge this often (codes, fees) may each mean something
DOUBT = 0.7  # how strongly its variance draws a margin toward zero
MIN_CURVATURE = 1e-3
MIN_MARGIN = -50.0  # so that no exponential overflows
TERMS_PER_FEATURE = 5

BLEND_MEMORY = 1_000
BLEND_PRIOR = 5
SURPRISE_MEMORY = 200
NOISE_MEMORY = 2_000
SURPRISE_LIMIT = 3  # standard deviations of surprise that are put down to chance
FORGETTING_PER_SURPRISE = 0.002

TERM = np.dtype([("row", "u4"), ("column", "u4"), ("value", "f8"), ("prior", "f8")])
BLEND = np.dtype(
    [
        ("eager", "f8"),  # the eager copy's share, less one half
        ("curvature", "f8"),
        ("surprise", "f8"),  # the recent error beyond what the model expected
        ("noise", "f8"),  # the variance of that, for one event
    ]
)


class Sums(NamedTuple):
    """Some terms added up in each copy. The variances have yet to be scaled."""

    cautious: float
    cautious_variance: float
    eager: float
    eager_variance: float


class Margins(NamedTuple):
    cautious: float
    eager: float


NOTHING = Sums(0.0, 0.0, 0.0, 0.0)


@kernel
def sigmoid(margin: float) -> float:
    return 1 / (1 + math.exp(-max(margin, MIN_MARGIN)))


@kernel
def logit(p: float) -> float:
    return math.log(p / (1 - p))


@inlined
def put(terms: Array, n: int, row: int, column: int, value: float, prior: float) -> int:
    """Write a term after the first `n`. Like all that write terms, return how many there now are."""
    term = terms[n]
    term["row"] = row
    term["column"] = column
    term["value"] = value
    term["prior"] = prior
    return n + 1


@inlined
def rank_of(feature: Record, position: int) -> float:
    """The middle of a number's bin, from 0 to 1 among the bins that are not missing or rare."""
    return float((position - 1.5) / (feature["size"] - 2))


@inlined
def put_curve(terms: Array, n: int, f: int, curve: int, slot: int, rank: float, bin_prior: float) -> int:
    """Write the terms of a number in one of its feature's curves."""
    knot = int(rank * SEGMENTS)
    part = rank * SEGMENTS - knot
    n = put(terms, n, f, curve + slot, 1.0, bin_prior)
    n = put(terms, n, f, curve + SLOPE, 2 * rank - 1, SLOPE_PRIOR)
    n = put(terms, n, f, curve + KNOTS + knot, 1 - part, KNOT_PRIOR)
    return put(terms, n, f, curve + KNOTS + knot + 1, part, KNOT_PRIOR)


@inlined
def curve_at(weights: Array, f: int, curve: int, slot: int, rank: float, copy: int) -> float:
    """What the terms of `put_curve` add up to in one copy."""
    knot = int(rank * SEGMENTS)
    part = rank * SEGMENTS - knot
    line = weights[f, curve + KNOTS + knot, copy] * (1 - part)
    line += weights[f, curve + KNOTS + knot + 1, copy] * part
    slope = weights[f, curve + SLOPE, copy] * (2 * rank - 1)
    return float(weights[f, curve + slot, copy] + slope + line)


@inlined
def _hashed(value: float) -> int:
    bits = np.float64(value + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
    return int(HASHED + np.int64((bits * GOLDEN) >> np.uint64(64 - HASH_BITS)))


@inlined
def put_value(terms: Array, n: int, f: int, feature: Record, value: float, position: int, slot: int) -> int:
    """Write the terms by which one feature's clean value decides."""
    if value <= CATEGORY:
        n = put(terms, n, f, MAIN + slot, 1.0, CATEGORY_BIN_PRIOR)
        return put(terms, n, f, _hashed(value), 1.0, HASHED_CATEGORY_PRIOR)
    if feature["direction"]:
        # With no variance, this weight is not learned directly and does not draw the margin toward zero.
        return put(terms, n, f, MAIN + slot, 1.0, 0.0)
    n = put_curve(terms, n, f, MAIN, slot, rank_of(feature, position), NUMBER_BIN_PRIOR)
    if feature["repeats"] > REPEATING:
        n = put(terms, n, f, _hashed(value), 1.0, EXACT_NUMBER_PRIOR)
    return n


@inlined
def expand(features: Array, values: Array, i: int, places: Array, terms: Array) -> tuple[int, int]:
    """Write the terms of event `i`. Return their number, and that of the features that have had a value."""
    n = 0
    active = 0
    for f in range(len(features)):
        if features[f]["seen"]:
            active += 1
            place = places[f]
            n = put_value(terms, n, f, features[f], clean(values[f, i]), place["position"], place["slot"])
    return n, active


@inlined
def prior_unit(n_features: int) -> float:
    return 1 / math.sqrt(UNIT_PER_FEATURE * max(n_features, 1))


@inlined
def add_up(weights: Array, terms: Array, start: Sums) -> Sums:
    """Add some terms to the sums in `start`."""
    cautious, cautious_variance, eager, eager_variance = start
    for j in range(len(terms)):
        term = terms[j]
        weight = weights[term["row"], term["column"]]
        prior = term["value"] ** 2 * term["prior"]
        cautious += term["value"] * weight[CAUTIOUS]
        cautious_variance += prior * (1 - weight[CAUTIOUS + KNOWN])
        eager += term["value"] * weight[EAGER]
        eager_variance += prior * (1 - weight[EAGER + KNOWN])
    return Sums(cautious, cautious_variance, eager, eager_variance)


@inlined
def _doubt(variance: float, scale: float) -> float:
    return math.sqrt(1 + DOUBT * (variance * scale))


@inlined
def margins(part: Sums, whole: Sums, unit: float) -> Margins:
    """Each copy's margin from `part` of an event's terms, drawn toward zero as far as `whole` is unsure."""
    return Margins(
        part.cautious / _doubt(whole.cautious_variance, unit * CAUTIOUS_SCALE),
        part.eager / _doubt(whole.eager_variance, unit * EAGER_SCALE),
    )


@inlined
def blended(blend: Record, copies: Margins) -> float:
    return float((0.5 - blend["eager"]) * copies.cautious + (0.5 + blend["eager"]) * copies.eager)


@inlined
def reblend(blend: Record, copies: Margins, p: float, target: float, weight: float, handicap: float) -> None:
    """Take a Newton step on the blend. The eager copy's whole share costs `handicap` in log loss."""
    difference = copies.eager - copies.cautious
    blend["curvature"] += weight * p * (1 - p) * difference**2 - blend["curvature"] / BLEND_MEMORY
    step = weight * ((target - p) * difference - handicap) / (blend["curvature"] + BLEND_PRIOR)
    blend["eager"] = min(max(blend["eager"] + step, -0.5), 0.5)


@inlined
def surprise(blend: Record, p: float, target: float, weight: float, labels: float) -> float:
    """Count an error. Return the extra forgetting that a run of errors beyond the expected calls for."""
    excess = weight * ((target - p) ** 2 + target * (1 - target) - p * (1 - p))
    blend["surprise"] += (excess - blend["surprise"]) / SURPRISE_MEMORY
    blend["noise"] += (excess**2 - blend["noise"]) / min(labels, NOISE_MEMORY)
    deviations = blend["surprise"] / math.sqrt(blend["noise"] / (2 * SURPRISE_MEMORY) + 1e-12)
    return float(FORGETTING_PER_SURPRISE * max(deviations - SURPRISE_LIMIT, 0.0))


class Correction(NamedTuple):
    """One copy's step of a diagonal extended Kalman filter, for each unit of a weight's variance."""

    step: float  # of the mean
    shrink: float  # of the variance
    forget: float  # the share of its lost variance that comes back


@inlined
def _correction(
    p: float, variance: float, scale: float, target: float, weight: float, forgetting: float, drift: float
) -> Correction:
    evidence = weight * max(p * (1 - p), MIN_CURVATURE)
    gain = scale / (1 + evidence * (variance * scale))
    return Correction(gain * weight * (target - p), gain * evidence, min(forgetting * evidence + drift, 1.0))


@kernel
def corrections(
    sums: Sums, unit: float, base: float, target: float, weight: float, drift: float
) -> tuple[Correction, Correction]:
    """How each copy answers a target, when its terms came to `sums` on top of the margin `base`."""
    copies = margins(sums, sums, unit)
    p = sigmoid(base + copies.cautious)
    scale = unit * CAUTIOUS_SCALE
    cautious = _correction(p, sums.cautious_variance, scale, target, weight, CAUTIOUS_FORGETTING, drift)
    p = sigmoid(base + copies.eager)
    scale = unit * EAGER_SCALE
    eager = _correction(p, sums.eager_variance, scale, target, weight, EAGER_FORGETTING, drift)
    return cautious, eager


@inlined
def _correct(weight: Array, copy: int, value: float, prior: float, correction: Correction) -> None:
    known = weight[copy + KNOWN]
    variance = (1 - known) * prior
    weight[copy] += correction.step * variance * value
    weight[copy + KNOWN] += (
        correction.shrink * variance * (1 - known) - correction.forget * known
    ) * value**2


@inlined
def update(weights: Array, terms: Array, cautious: Correction, eager: Correction) -> None:
    """Apply the corrections to the weights that `terms` name."""
    for j in range(len(terms)):
        term = terms[j]
        weight = weights[term["row"], term["column"]]
        value = term["value"]
        prior = term["prior"]
        _correct(weight, CAUTIOUS, value, prior, cautious)
        _correct(weight, EAGER, value, prior, eager)


@kernel
def inherit(weights: Array, places: Array) -> None:
    """After `binning.follow`, start each new bin from the weights of the bin that it was split from."""
    for f in range(len(places)):
        place = places[f]
        if place["slot"] != place["former_slot"]:
            for curve in (MAIN, PENDING, UNMITIGATED):
                for k in range(DEPTH):
                    weights[f, curve + place["slot"], k] = weights[f, curve + place["former_slot"], k]
