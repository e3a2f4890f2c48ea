"""The one definition of each rate.

A new entry in `RATES` joins the registry of measures, and so the results, rules, tables, CSV, Prometheus
series and dashboard.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.counts import DECISIONS, FAVORABLE, FN, FP, LABELS, TN, TP, UNFAVORABLE, design_effect

# Labels count as selective when denials get them less than this share as often as approvals do.
SELECTIVE = 0.05
SELECTIVE_REASON = "Next to no unfavorable decision has a label, so error rates cannot be measured."


class Rate(NamedTuple):
    """A share of events: the columns of `hits` among the columns of `among`."""

    hits: tuple[int, ...]
    among: tuple[int, ...]
    meaning: str
    low_is_worse: bool = True  # for the people in the group
    tabulated: bool = True  # whether tables for people have a column for it
    exported: bool = True  # whether it is a Prometheus series

    def counts(self, cells: Array) -> tuple[Array, Array]:
        return cells[..., self.hits].sum(-1), cells[..., self.among].sum(-1)

    def trials(self, cells: Array) -> tuple[Array, Array]:
        """The hits and the number of independent trials, on which every interval and p-value rests.

        A person's repeated events weigh as one, so these are the counts only where no one repeats.
        """
        hits, n = self.counts(cells)
        effect = design_effect(cells, self.among)
        return hits / effect, n / effect

    @property
    def needs_labels(self) -> bool:
        return self.among != DECISIONS

    @property
    def needs_labeled_denials(self) -> bool:
        return TN in self.among or FN in self.among


RATES = {
    "selection_rate": Rate((FAVORABLE,), DECISIONS, "The share of a group's decisions that were favorable."),
    "unfavorable_rate": Rate(
        (UNFAVORABLE,),
        DECISIONS,
        "The share of a group's decisions that were unfavorable.",
        low_is_worse=False,
    ),
    "true_positive_rate": Rate(
        (TP,), (TP, FN), "How often people with a good outcome got the favorable decision."
    ),
    "false_negative_rate": Rate(
        (FN,),
        (TP, FN),
        "How often people with a good outcome got the unfavorable decision.",
        low_is_worse=False,
        exported=False,
    ),
    "false_positive_rate": Rate(
        (FP,), (FP, TN), "How often people with a bad outcome got the favorable decision."
    ),
    "true_negative_rate": Rate(
        (TN,),
        (FP, TN),
        "How often people with a bad outcome got the unfavorable decision.",
        low_is_worse=False,
        tabulated=False,
        exported=False,
    ),
    "precision": Rate((TP,), (TP, FP), "How often a favorable decision was right."),
    "accuracy": Rate((TP, TN), LABELS, "The share of labeled decisions that matched their label."),
    "base_rate": Rate((TP, FN), LABELS, "The share of labels that were favorable.", tabulated=False),
}


def divide(top: Array, bottom: Array) -> Array:
    """Divide, with NaN where the bottom is zero: undefined is never zero."""
    return top / np.where(bottom == 0, np.nan, bottom)


def rate_ratio(hits: Array, n: Array, other_hits: Array, other_n: Array) -> Array:
    """One rate over another. A single division makes 4/25 over 5/25 exactly 0.8."""
    return divide(hits * other_n, other_hits * n)


def rate_difference(hits: Array, n: Array, other_hits: Array, other_n: Array) -> Array:
    """One rate minus another. A single division makes a gap of exactly a limit equal to it."""
    return divide(hits * other_n - other_hits * n, n * other_n)


def are_selective(cells: Array) -> Array:
    """For each row of counts, whether next to none of its unfavorable decisions got a label."""
    labeled_denials = cells[..., TN] + cells[..., FN]
    labeled_approvals = cells[..., TP] + cells[..., FP]
    selective: Array = (
        labeled_denials * cells[..., FAVORABLE] < SELECTIVE * labeled_approvals * cells[..., UNFAVORABLE]
    )
    return selective


def selective_labels(cells: Array) -> bool:
    """Whether only the favorable decisions get labels, as when refused applicants cannot repay."""
    return bool(are_selective(cells.sum(0)))
