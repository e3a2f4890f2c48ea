"""The registry of measures. Results, tables, the CSV, Prometheus and the dashboard iterate over it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import RATES, Rate, divide

Topic = Literal["decisions", "labels", "scores", "revisions", "estimates", "amounts", "spread", "errors"]
COUNT = ","
PERCENT = ".1%"


@dataclass(frozen=True)
class Measure:
    """One figure of a group, or one gap between groups.

    Parameters
    ----------
    name
        Its key in JSON and CSV, and the end of its series' name.
    title, meaning
        What people read.
    topic
        What the events must hold for it to be defined, and so the table that it stands in.
    compute
        Gives a value for each group, or one value for a gap. An `Estimate` has an interval too.
    form
        Its format specification.
    rests_on
        The columns of the counts that must reach the minimum size before a running service shows it.
    relative
        Whether it compares a group with the reference, which must then reach that size too.
    tabulated, exported, bounds_exported
        Whether tables for people show it, whether it is a series, and whether its interval is one too.
    """

    name: str
    title: str
    meaning: str
    topic: Topic
    compute: Callable[[Comparison], Estimate | Array]
    form: str = ".3f"
    rests_on: tuple[int, ...] = ()
    relative: bool = False
    tabulated: bool = True
    exported: bool = True
    bounds_exported: bool = False


def _count(name: str, title: str, meaning: str, columns: tuple[int, ...]) -> Measure:
    whole = c.DECISIONS if columns[0] in c.DECISIONS else c.LABELS

    def count(groups: Comparison) -> Array:
        if columns != whole and not groups.policy.has_decisions:
            return np.full(len(groups.names), np.nan)
        return np.rint(groups.total(columns)).astype(np.int64)

    return Measure(
        name,
        title,
        meaning,
        "decisions" if whole == c.DECISIONS else "labels",
        count,
        form=COUNT,
        rests_on=whole,
        tabulated=columns == whole,
        exported=False,  # Counts are exported cell by cell.
    )


def _overturned(outcome: str, column: int) -> Measure:
    return Measure(
        f"overturned_to_{outcome}",
        f"Overturned to {outcome}",
        f"The number of revisions that turned a decision into {outcome} from its opposite.",
        "revisions",
        lambda groups: np.rint(groups.total((column,))).astype(np.int64),
        form=COUNT,
        rests_on=c.DECISIONS,
        exported=False,  # They are exported as one counter.
    )


def _rate(name: str, rate: Rate) -> Measure:
    return Measure(
        name,
        name.replace("_", " ").capitalize(),
        rate.meaning,
        "labels" if rate.needs_labels else "decisions",
        lambda groups: groups.rate(name),
        form=PERCENT,
        rests_on=rate.among,
        tabulated=rate.tabulated,
        exported=rate.exported,
        bounds_exported=name in _GAP_RATES,
    )


def _widest_difference(name: str, rate: str) -> Measure:
    return Measure(
        name,
        name.replace("_", " ").capitalize(),
        f"The widest difference in {rate.replace('_', ' ')} between two groups.",
        "labels" if RATES[rate].needs_labels else "decisions",
        lambda groups: groups.widest_difference(rate),
        bounds_exported=True,
    )


def _by_name(*measures: Measure) -> dict[str, Measure]:
    return {measure.name: measure for measure in measures}


# The rates whose widest difference has a name of its own.
_GAP_RATES = {
    "selection_rate": "demographic_parity_difference",
    "true_positive_rate": "equal_opportunity_difference",
    "false_positive_rate": "predictive_equality_difference",
    "precision": "predictive_parity_difference",
}
GAP_RATES = tuple(_GAP_RATES)

GROUP_MEASURES = _by_name(
    _count("n", "Decisions", "The number of decisions.", c.DECISIONS),
    _count("selected", "Selected", "The number of favorable decisions.", (c.FAVORABLE,)),
    _count("labeled", "Labeled", "The number of decisions whose true outcome is known.", c.LABELS),
    _count("true_positives", "True positives", "Favorable decisions with a good outcome.", (c.TP,)),
    _count("false_positives", "False positives", "Favorable decisions with a bad outcome.", (c.FP,)),
    _count("true_negatives", "True negatives", "Unfavorable decisions with a bad outcome.", (c.TN,)),
    _count("false_negatives", "False negatives", "Unfavorable decisions with a good outcome.", (c.FN,)),
    *(_rate(name, rate) for name, rate in RATES.items()),
    Measure(
        "impact_ratio",
        "Impact ratio",
        "A group's selection rate over that of the reference group.",
        "decisions",
        Comparison.impact_ratio,
        rests_on=c.DECISIONS,
        relative=True,
        bounds_exported=True,
    ),
    Measure(
        "balanced_accuracy",
        "Balanced accuracy",
        "The mean of the accuracies on the two outcomes, however rare one is.",
        "labels",
        lambda groups: (
            (groups.rate("true_positive_rate").value + groups.rate("true_negative_rate").value) / 2
        ),
        form=PERCENT,
        rests_on=c.LABELS,
        tabulated=False,
    ),
    Measure(
        "label_coverage",
        "Label coverage",
        "The share of decisions that have a label.",
        "labels",
        lambda groups: np.minimum(divide(groups.total(c.LABELS), groups.total(c.DECISIONS)), 1),
        form=PERCENT,
        rests_on=c.DECISIONS,
    ),
    Measure(
        "p_value",
        "p-value",
        "The chance that two equal groups would differ as much as this one and the reference.",
        "decisions",
        Comparison.p_value,
        rests_on=c.DECISIONS,
        relative=True,
        exported=False,
    ),
    Measure(
        "mean_score",
        "Mean score",
        "The mean of a group's scores.",
        "scores",
        Comparison.mean_score,
        form=".4g",
        rests_on=(c.N_SCORED,),
    ),
    Measure(
        "calibration",
        "Calibration",
        "By how much the mean score exceeds the share of the outcome that it predicts.",
        "scores",
        Comparison.calibration,
        rests_on=(c.N_PROBA,),
        tabulated=False,
    ),
    Measure(
        "standardized_mean_difference",
        "Standardized mean difference",
        "The difference from the reference's mean score, in standard deviations.",
        "scores",
        Comparison.score_distance,
        form="z.2f",
        rests_on=(c.N_SCORED,),
        relative=True,
        exported=False,  # The series of this name is the gap.
    ),
    Measure(
        "effective_n",
        "Effective size",
        "How many decisions with no weights and known groups would give as sure a selection rate.",
        "estimates",
        Comparison.selection_trials,
        form=",.0f",
        rests_on=c.DECISIONS,
    ),
    Measure(
        "weighted_selection_rate",
        "Weighted selection rate",
        "The selection rate with each person counted in every group, in proportion to its probability.",
        "estimates",
        Comparison.weighted_rate,
        form=PERCENT,
        rests_on=c.DECISIONS,
    ),
    Measure(
        "weighted_impact_ratio",
        "Weighted impact ratio",
        "The ratio of those rates. It blends the groups, and so tends to understate a gap.",
        "estimates",
        Comparison.weighted_ratio,
        rests_on=c.DECISIONS,
        relative=True,
    ),
    *map(_overturned, ("unfavorable", "favorable"), c.OVERTURNED),
)

GAPS = _by_name(
    Measure(
        "demographic_parity_ratio",
        "Demographic parity ratio",
        "The lowest selection rate over the highest.",
        "decisions",
        lambda groups: groups.lowest_ratio("selection_rate"),
        bounds_exported=True,
    ),
    *(_widest_difference(name, rate) for rate, name in _GAP_RATES.items()),
    Measure(
        "equalized_odds_difference",
        "Equalized odds difference",
        "The larger of the widest differences in true and in false positive rates.",
        "labels",
        lambda groups: Estimate(*np.maximum(*groups.error_gaps)),
        bounds_exported=True,
    ),
    Measure(
        "disparate_mistreatment",
        "Disparate mistreatment",
        "The sum of the widest differences in true and in false positive rates.",
        "labels",
        lambda groups: Estimate(*np.add(*groups.error_gaps)),
        tabulated=False,
        bounds_exported=True,
    ),
    Measure(
        "standardized_mean_difference",
        "Standardized mean difference",
        "The widest difference in mean scores, in standard deviations.",
        "scores",
        Comparison.widest_score_distance,
    ),
)

# The measures that code refers to by themselves.
DECISIONS = GROUP_MEASURES["n"]
SELECTED = GROUP_MEASURES["selected"]
LABELED = GROUP_MEASURES["labeled"]
SELECTION_RATE = GROUP_MEASURES["selection_rate"]
TRUE_POSITIVE_RATE = GROUP_MEASURES["true_positive_rate"]
FALSE_POSITIVE_RATE = GROUP_MEASURES["false_positive_rate"]
ACCURACY = GROUP_MEASURES["accuracy"]
BALANCED_ACCURACY = GROUP_MEASURES["balanced_accuracy"]
IMPACT_RATIO = GROUP_MEASURES["impact_ratio"]
EFFECTIVE_SIZE = GROUP_MEASURES["effective_n"]
WEIGHTED_RATE = GROUP_MEASURES["weighted_selection_rate"]
P_VALUE = GROUP_MEASURES["p_value"]
PARITY_RATIO = GAPS["demographic_parity_ratio"]
# What sums a model up, in trends and beside other models.
HEADLINE_RATES = (SELECTION_RATE, ACCURACY, BALANCED_ACCURACY)
HEADLINE_GAPS = (
    PARITY_RATIO,
    GAPS["demographic_parity_difference"],
    GAPS["equal_opportunity_difference"],
    GAPS["predictive_equality_difference"],
)
