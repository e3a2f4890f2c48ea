"""Fairness measures, all derived from one table of counts. The River metrics live in `online`."""

from importlib import import_module
from typing import Any

from streamfair.metrics.batch import EventBatch
from streamfair.metrics.counts import Counts
from streamfair.metrics.measures import Policy, assess
from streamfair.metrics.rules import FOUR_FIFTHS, Rule

__all__ = ["FOUR_FIFTHS", "Counts", "EventBatch", "Policy", "Rule", "assess"]


def __getattr__(name: str) -> Any:
    # River's metrics take a second to import, which a monitor should not pay.
    if name[:1].isupper():
        return getattr(import_module("streamfair.metrics.online"), name)
    raise AttributeError(f"module 'streamfair.metrics' has no attribute {name!r}")
