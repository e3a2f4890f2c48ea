"""Generated streams to try learners and measures on."""

from streamfair.datasets.drift import AbruptDrift, BiasReversal, GradualDrift, RecurringDrift

__all__ = ["AbruptDrift", "BiasReversal", "GradualDrift", "RecurringDrift"]
