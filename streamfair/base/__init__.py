"""What all estimators share: the learner interface, encoding, compilation, and saving and loading."""

from streamfair.base.registry import register

__all__ = ["register"]
