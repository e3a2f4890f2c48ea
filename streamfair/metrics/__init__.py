"""Fairness measures, all derived from one table of counts."""

from streamfair.metrics.counts import Counts, Rows
from streamfair.metrics.measures import Policy, assess
from streamfair.metrics.rules import FOUR_FIFTHS, Rule

__all__ = ["FOUR_FIFTHS", "Counts", "Policy", "Rows", "Rule", "assess"]
