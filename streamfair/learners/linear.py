"""The first stage of boosting: Bayesian logistic regression on bins, ranks and exact values.

Each weight keeps its own variance, so rare terms learn quickly and common ones steadily. Two copies learn
side by side, a cautious one and an eager one, and the stream decides how they are blended.
"""

import math
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY, GOLDEN
from streamfair.base.jit import kernel
from streamfair.learners.binning import BINS, clean

# A feature's row of weights: its bins, a slope over their ranks, a broken line, then hashed values.
SEGMENTS = 4
SLOPE, KNOTS, HASHED = BINS, BINS + 1, BINS + 2 + SEGMENTS
WIDTH = HASHED + 256
# For each copy, a weight's mean and the share of its prior variance that evidence has removed.
DEPTH = 4
SCALES = (0.35, 3.0)  # of the prior variance, for the cautious and the eager copy
FORGETTING = (1e-5, 5e-4)  # the share of lost variance that returns per unit of evidence

TERM = np.dtype([("feature", "u4"), ("column", "u4"), ("value", "f8"), ("prior", "f8")])
TERMS_PER_FEATURE = 5
BLEND = np.dtype(
    [
        ("eager", "f8"),  # the eager copy's share, less one half
        ("curvature", "f8"),
        ("surprise", "f8"),  # the recent error beyond what the model expected
        ("noise", "f8"),  # the variance of that, for one event
    ]
)


@kernel
def sigmoid(margin: float) -> float:
    return 1 / (1 + math.exp(-max(margin, -50.0)))


@kernel
def _put(terms: Array, n: int, feature: int, column: int, value: float, prior: float) -> int:
    term = terms[n]
    term["feature"], term["column"], term["value"], term["prior"] = feature, column, value, prior
    return n + 1


@kernel
def expand(features: Array, values: Array, i: int, bins: Array, terms: Array) -> tuple[int, float]:
    """Write the terms of event `i`. Return their number, and the unit of their prior variances."""
    n = active = 0
    for f in range(len(features)):
        if features[f]["seen"] == 0:
            continue
        active += 1
        value = clean(values[f, i])
        is_number = value > CATEGORY
        n = _put(terms, n, f, bins[1, f], 1.0, 1.0 if is_number else 3.0)
        if is_number:
            rank = (bins[0, f] - 1.5) / (features[f]["size"] - 2)
            knot = int(rank * SEGMENTS)
            part = rank * SEGMENTS - knot
            n = _put(terms, n, f, SLOPE, 2 * rank - 1, 10.0)
            n = _put(terms, n, f, KNOTS + knot, 1 - part, 4.0)
            n = _put(terms, n, f, KNOTS + knot + 1, part, 4.0)
        # Rare categories, and numbers that mostly repeat (codes, fees), may each mean something.
        if not is_number or features[f]["repeats"] > 0.9:
            bits = np.float64(value + 0.0).view(np.uint64)
            bucket = np.int64((bits * GOLDEN) >> np.uint64(56))
            n = _put(terms, n, f, HASHED + bucket, 1.0, 5.0 if is_number else 1.0)
    return n, 1 / math.sqrt(15 * max(active, 1))


@kernel
def moments(weights: Array, terms: Array, unit: float, copy: int) -> tuple[float, float]:
    """One copy's margin, drawn toward zero as far as it is unsure, and the variance of that margin."""
    mean = variance = 0.0
    for j in range(len(terms)):
        term = terms[j]
        mean += term["value"] * weights[term["feature"], term["column"], 2 * copy]
        variance += (
            term["value"] ** 2 * term["prior"] * (1 - weights[term["feature"], term["column"], 2 * copy + 1])
        )
    variance *= unit * SCALES[copy]
    return mean / math.sqrt(1 + 0.7 * variance), variance


@kernel
def blended(blend: Any, cautious: float, eager: float) -> float:
    return float(cautious + (0.5 + blend["eager"]) * (eager - cautious))


@kernel
def review(blend: Any, residual: float, p: float, difference: float, weight: float, labels: float) -> float:
    """Take a Newton step on the blend. Return the extra forgetting that a run of surprises calls for."""
    blend["curvature"] += weight * p * (1 - p) * difference**2 - blend["curvature"] / 1_000
    step = weight * residual * difference / (blend["curvature"] + 5)
    blend["eager"] = min(max(blend["eager"] + step, -0.5), 0.5)
    excess = weight * (residual**2 - p * (1 - p))
    blend["surprise"] += (excess - blend["surprise"]) / 200
    blend["noise"] += (excess**2 - blend["noise"]) / min(labels, 2_000)
    deviations = blend["surprise"] / math.sqrt(blend["noise"] / 400 + 1e-12)
    return float(0.002 * max(deviations - 3, 0.0))


@kernel
def update(
    weights: Array,
    terms: Array,
    unit: float,
    copy: int,
    p: float,
    variance: float,
    target: float,
    weight: float,
    drift: float,
) -> None:
    """One step of a diagonal extended Kalman filter, for a copy that gave `p` with this `variance`."""
    evidence = weight * max(p * (1 - p), 1e-3)
    gain = unit * SCALES[copy] / (1 + evidence * variance)
    step, shrink = gain * weight * (target - p), gain * evidence
    forget = min(FORGETTING[copy] * evidence + drift, 1.0)
    for j in range(len(terms)):
        f, column, value = terms[j]["feature"], terms[j]["column"], terms[j]["value"]
        known = weights[f, column, 2 * copy + 1]
        own = (1 - known) * terms[j]["prior"]
        weights[f, column, 2 * copy] += step * own * value
        weights[f, column, 2 * copy + 1] += (shrink * own * (1 - known) - forget * known) * value * value
