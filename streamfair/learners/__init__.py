"""Stream learners that mitigate unfairness. Each is a River classifier that also takes a `group`."""

from streamfair.learners.base import Learner
from streamfair.learners.fair_tree import FairHoeffdingTree
from streamfair.learners.storage import load

BY_NAME: dict[str, type[Learner]] = {"fair-tree": FairHoeffdingTree}

__all__ = ["BY_NAME", "FairHoeffdingTree", "Learner", "load"]
