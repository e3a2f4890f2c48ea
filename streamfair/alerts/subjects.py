"""What a rule's alerts are explained by: which events, and which outcome of theirs."""

from typing import Literal, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.fences import Fences
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import REPEAT_VISIT
from streamfair.metrics.rules import MEAN_AMOUNT, STANDARDIZED_AMOUNT

Subject = Literal["decisions", "amounts", "favorable_labels", "unfavorable_labels"]

# By measure. Precision, accuracy and the base rate move with the labels, which are nobody's treatment.
SUBJECTS: dict[str, Subject] = {
    "selection_rate": "decisions",
    "unfavorable_rate": "decisions",
    "true_positive_rate": "favorable_labels",
    "false_negative_rate": "favorable_labels",
    "false_positive_rate": "unfavorable_labels",
    "true_negative_rate": "unfavorable_labels",
    MEAN_AMOUNT: "amounts",
    STANDARDIZED_AMOUNT: "amounts",
}


class Outcomes(NamedTuple):
    """Which rows of a batch count for a subject, and each row's outcome."""

    is_counted: Array
    values: Array


def outcomes(subject: Subject, batch: EventBatch, fences: Fences) -> Outcomes:
    """As in the tests, only a person's first decision or label counts, and amounts are held in `fences`."""
    if subject == "decisions":
        return Outcomes(first_decisions(batch), batch.decision)
    if subject == "amounts":
        amounts = np.full(len(batch), np.nan)
        if batch.amount is not None:
            has_amount = first_decisions(batch) & ~np.isnan(batch.amount)
            amounts[has_amount] = fences.hold(batch.amount[has_amount])
        return Outcomes(~np.isnan(amounts), amounts)
    is_counted = batch.is_original & (batch.label == (subject == "favorable_labels"))
    if batch.label_visit is not None:
        is_counted &= batch.label_visit != REPEAT_VISIT
    if batch.late is not None:  # A caller may give a late label without its decision's context.
        is_counted &= ~batch.late | ~np.all([own.is_missing for own in (batch.covariates or {}).values()], 0)
    return Outcomes(is_counted, batch.decision)


def first_decisions(batch: EventBatch) -> Array:
    if batch.decision_visit is None:
        return batch.is_new_decision
    is_first: Array = batch.is_new_decision & (batch.decision_visit != REPEAT_VISIT)
    return is_first
