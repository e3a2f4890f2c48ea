"""Stream learners that mitigate unfairness. Each is a River classifier that also takes a `group`."""

from streamfair.base.learner import Learner
from streamfair.base.storage import load
from streamfair.learners.boundary_shift import BoundaryShift
from streamfair.learners.fabboo import FABBOO
from streamfair.learners.fair_boosting import FairBoosting
from streamfair.learners.fair_tree import FairHoeffdingTree
from streamfair.learners.predictor import (
    FeatureSchema,
    Prediction,
    Predictor,
    Reason,
    main_reasons,
    version_of,
)
from streamfair.learners.status import Status

BY_NAME: dict[str, type[Learner]] = {
    "fair-tree": FairHoeffdingTree,
    "fair-boosting": FairBoosting,
    "boundary-shift": BoundaryShift,
    "fabboo": FABBOO,
}

__all__ = [
    "BY_NAME",
    "FABBOO",
    "BoundaryShift",
    "FairBoosting",
    "FairHoeffdingTree",
    "FeatureSchema",
    "Learner",
    "Prediction",
    "Predictor",
    "Reason",
    "Status",
    "load",
    "main_reasons",
    "version_of",
]
