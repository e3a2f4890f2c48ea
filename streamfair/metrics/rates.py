"""The one definition of each rate."""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.counts import DECISIONS, FAVORABLE, FN, FP, LABELS, TN, TP, UNFAVORABLE

# Labels count as selective when denials get them less than this share as often as approvals do.
SELECTIVE = 0.05
SELECTIVE_REASON = "Next to no unfavorable decision has a label, so error rates cannot be measured."


class Rate(NamedTuple):
    """A share of events: the columns of `hits` among the columns of `among`."""

    hits: tuple[int, ...]
    among: tuple[int, ...]
    low_is_worse: bool = True  # for the people in the group

    def counts(self, cells: Array) -> tuple[Array, Array]:
        return cells[..., self.hits].sum(-1), cells[..., self.among].sum(-1)

    @property
    def needs_labels(self) -> bool:
        return self.among != DECISIONS

    @property
    def needs_labeled_denials(self) -> bool:
        return TN in self.among or FN in self.among


RATES = {
    "selection_rate": Rate((FAVORABLE,), DECISIONS),
    "unfavorable_rate": Rate((UNFAVORABLE,), DECISIONS, low_is_worse=False),
    "true_positive_rate": Rate((TP,), (TP, FN)),
    "false_positive_rate": Rate((FP,), (FP, TN)),
    "true_negative_rate": Rate((TN,), (FP, TN), low_is_worse=False),
    "false_negative_rate": Rate((FN,), (TP, FN), low_is_worse=False),
    "precision": Rate((TP,), (TP, FP)),
    "accuracy": Rate((TP, TN), LABELS),
    "base_rate": Rate((TP, FN), LABELS),
}


def divide(top: Array, bottom: Array) -> Array:
    """Divide, with NaN where the bottom is zero: undefined is never zero."""
    return top / np.where(bottom == 0, np.nan, bottom)


def selective_labels(cells: Array) -> bool:
    """Whether only the favorable decisions get labels, as when refused applicants cannot repay."""
    total = cells.sum(0)
    denials, approvals = total[TN] + total[FN], total[TP] + total[FP]
    return bool(denials * total[FAVORABLE] < SELECTIVE * approvals * total[UNFAVORABLE])
