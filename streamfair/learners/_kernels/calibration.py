"""Turn a margin into the log-odds of a favorable label, by a rising broken line that is learned online.

Mitigation trains on labels that it has weighted or reversed, so its margin alone is no such log-odds. The
line is kept as a correction to the margin at evenly spaced knots. Since it rises, it changes no order.
"""

import numpy as np

from streamfair.base.jit import Record, inlined, kernel

SPACING = 0.5  # of the knots, in log-odds
KNOTS = 33  # centered on zero. Beyond the last ones, their correction holds.
PRIOR = 8.0  # curvature that damps a knot's first steps
MEMORY = 400  # labels near a knot over which its curvature fades
MIN_SLOPE = 0.05
MAX_FALL = (1 - MIN_SLOPE) * SPACING  # of the correction, from one knot to the next

CALIBRATION = np.dtype([("correction", "f8", KNOTS), ("curvature", "f8", KNOTS)])


@inlined
def _segment(margin: float) -> tuple[int, float]:
    """The knot at or below a margin, and how far the margin is on the way to the next."""
    place = min(max(margin / SPACING + KNOTS // 2, 0.0), KNOTS - 1.0)
    knot = min(int(place), KNOTS - 2)
    return knot, place - knot


@kernel
def log_odds(calibration: Record, margin: float) -> float:
    knot, part = _segment(margin)
    correction = calibration["correction"]
    return float(margin + correction[knot] + part * (correction[knot + 1] - correction[knot]))


@kernel
def learn(calibration: Record, margin: float, p: float, label: int, weight: float) -> None:
    """Take a Newton step on the log loss of one label, whose margin was given the probability `p`."""
    knot, part = _segment(margin)
    correction = calibration["correction"]
    curvature = calibration["curvature"]
    for at, share in ((knot, 1 - part), (knot + 1, part)):
        curvature[at] += share * (weight * p * (1 - p) - curvature[at] / MEMORY)
        step = share * weight * (label - p) / (curvature[at] + PRIOR)
        correction[at] += min(max(step, -SPACING), SPACING)
    # The knot that moved toward the label pushes the others ahead of it, so that the line still rises.
    if label:
        for at in range(max(knot, 1), KNOTS):
            if at > knot + 1 and correction[at] >= correction[at - 1] - MAX_FALL:
                break
            correction[at] = max(correction[at], correction[at - 1] - MAX_FALL)
    else:
        for at in range(min(knot + 1, KNOTS - 2), -1, -1):
            if at < knot and correction[at] <= correction[at + 1] + MAX_FALL:
                break
            correction[at] = min(correction[at], correction[at + 1] + MAX_FALL)
