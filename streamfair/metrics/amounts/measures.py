"""The measures of an amount. A monitor has them only if it watches one."""

from collections.abc import Callable

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics.amounts.comparison import QUANTILES, AmountComparison
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.intervals import Estimate, critical_value
from streamfair.metrics.registry import COUNT, GROUP_MEASURES, Measure

OWN_UNITS = ",.6g"
Pairwise = Callable[[AmountComparison, Array, Array, float], Estimate]


def _against_reference(compare: Pairwise) -> Callable[[Comparison], Estimate]:
    def compute(groups: Comparison) -> Estimate:
        pairs = groups.amounts.with_reference()
        return (
            compare(groups.amounts, *pairs) if pairs else Estimate(*np.full((3, len(groups.names)), np.nan))
        )

    return compute


def _p_values(groups: Comparison) -> Array:
    pairs = groups.amounts.with_reference()
    return groups.amounts.p_values(*pairs[:2]) if pairs else np.full(len(groups.names), np.nan)


def _of_amounts(
    name: str, title: str, meaning: str, compute: Callable[[Comparison], Estimate | Array]
) -> Measure:
    return Measure(name, title, meaning, "spread", compute, OWN_UNITS, rests_on=(c.N_AMOUNTS,))


def _relative(name: str, title: str, meaning: str, compare: Pairwise, form: str) -> Measure:
    return Measure(
        name,
        title,
        meaning,
        "amounts",
        _against_reference(compare),
        form,
        rests_on=(c.N_AMOUNTS,),
        relative=True,
        bounds_exported=True,
    )


def _quantile(place: int) -> Measure:
    percent = round(100 * QUANTILES[place])
    name, title = (
        ("median_amount", "Median") if percent == 50 else (f"amount_p{percent}", f"{percent}th percentile")
    )
    meaning = f"The amount that {percent}% of a group's amounts lie below."
    return _of_amounts(name, title, meaning, lambda groups: groups.amounts.quantiles[:, place])


def _of_errors(
    name: str,
    title: str,
    meaning: str,
    compute: Callable[[Comparison], Estimate | Array],
    relative: bool = False,
) -> Measure:
    return Measure(
        name, title, meaning, "errors", compute, OWN_UNITS, (c.N_ERRORS,), relative, bounds_exported=True
    )


def _count(name: str, title: str, meaning: str, column: int) -> Measure:
    return Measure(
        name,
        title,
        meaning,
        "amounts" if column == c.N_AMOUNTS else "errors",
        lambda groups: np.rint(groups.total((column,))).astype(np.int64),
        COUNT,
        rests_on=(column,),
    )


N_AMOUNTS = _count("n_amounts", "Amounts", "The number of decisions that have an amount.", c.N_AMOUNTS)
N_ERRORS = _count(
    "n_amount_labels", "Labeled", "The number of amounts whose true value is known.", c.N_ERRORS
)
MEAN = Measure(
    "mean_amount",
    "Mean amount",
    "The mean of a group's amounts.",
    "amounts",
    lambda groups: groups.amounts.means.bounds(critical_value()),
    OWN_UNITS,
    rests_on=(c.N_AMOUNTS,),
    bounds_exported=True,
)
DIFFERENCE = _relative(
    "amount_difference",
    "Difference",
    "A group's mean amount less the reference group's, in the amount's own units.",
    AmountComparison.difference,
    OWN_UNITS,
)
RATIO = _relative(
    "amount_ratio",
    "Ratio",
    "A group's mean amount over the reference group's, where both are above zero.",
    AmountComparison.ratio,
    ".3f",
)
STANDARDIZED = _relative(
    "standardized_amount_difference",
    "Standardized difference",
    "The difference in mean amounts over the two groups' pooled standard deviation.",
    AmountComparison.standardized,
    "z.2f",
)
P_VALUE = Measure(
    "amount_p_value",
    "p-value",
    "The chance that two equal groups' mean amounts would differ as much.",
    "amounts",
    _p_values,
    rests_on=(c.N_AMOUNTS,),
    relative=True,
    exported=False,
)
_MEASURES = (
    *(N_AMOUNTS, MEAN, DIFFERENCE, RATIO, STANDARDIZED, P_VALUE),
    *map(_quantile, range(len(QUANTILES))),
    _of_amounts(
        "amount_deviation",
        "Standard deviation",
        "The standard deviation of a group's amounts.",
        lambda groups: np.where(groups.is_probable, np.nan, groups.amounts.deviation),
    ),
    N_ERRORS,
    _of_errors(
        "amount_bias",
        "Bias",
        "By how much a group's amounts exceed their labels on average.",
        lambda groups: groups.amounts.biases.bounds(critical_value()),
    ),
    _of_errors(
        "amount_bias_difference",
        "Difference in bias",
        "A group's bias less the reference group's.",
        _against_reference(AmountComparison.bias_difference),
        relative=True,
    ),
    _of_errors(
        "mean_absolute_error",
        "Mean absolute error",
        "The mean distance between an amount and its label.",
        lambda groups: groups.amounts.mean_error(c.SUM_ABS_ERROR),
    ),
    _of_errors(
        "root_mean_squared_error",
        "Root mean squared error",
        "The same with more weight on large errors.",
        lambda groups: np.sqrt(groups.amounts.mean_error(c.SUM_ERROR_SQ)),
    ),
)
AMOUNT_MEASURES = {measure.name: measure for measure in _MEASURES}
ALL_GROUP_MEASURES = GROUP_MEASURES | AMOUNT_MEASURES
