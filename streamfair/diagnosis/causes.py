"""Share an error gap out among too few rows, the model, and noise."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.diagnosis import noise
from streamfair.diagnosis.experiments import Trials
from streamfair.diagnosis.features import Feature
from streamfair.diagnosis.figures import GroupErrors

_SMALLER = 0.8  # between groups nearer in size, cutting one down would only measure chance


def with_equal_rows(trials: Trials, worse: Array, better: Array, rng: np.random.Generator) -> float | None:
    """The gap between two groups (masks) when the better one is cut to the worse one's size."""
    if worse.sum() >= _SMALLER * better.sum():
        return None
    wrong = trials.thinned(worse.sum() / better.sum(), rng, only=better)
    return float(wrong[worse].mean() - wrong[better].mean())


def floor(errors: GroupErrors, rival: Trials, features: Sequence[Feature], members: Array) -> float:
    """A group's lowest error under any model tried: an estimate of its noise from above."""
    neighbors = noise.vote_error(features, rival.y, np.flatnonzero(members))
    return float(min(errors.error, errors.bias_and_noise, rival.alone(members).mean(), neighbors))


def split(gap: float, equal_rows: float | None, between_floors: float, lasting: float) -> dict[str, float]:
    """Go from the most direct evidence to the least.

    What goes when both groups have equally few rows is due to rows. What then goes with the best model
    for each group is due to the model. What the learning curves surely close is again due to rows.

    >>> split(0.5, equal_rows=0.375, between_floors=0.25, lasting=0.125)
    {'too_few_rows': 0.25, 'model': 0.125, 'noise': 0.125}
    """
    level = gap if equal_rows is None else min(max(equal_rows, 0.0), gap)
    best = min(max(between_floors, 0.0), level)
    noisy = min(max(lasting, 0.0), best)
    return {"too_few_rows": gap - level + best - noisy, "model": level - best, "noise": noisy}
