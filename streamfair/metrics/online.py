"""The measures as River metrics."""

import math
from collections import Counter
from typing import Any, ClassVar, NamedTuple

import numpy as np
from river import base, metrics
from river.base.estimator import unwrap_estimator

from streamfair._columns.arrays import Array
from streamfair._columns.groups import GroupIndex
from streamfair.errors import InputError
from streamfair.metrics import inputs
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.counts import WIDTH, Counts, round_scores
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import selective_labels
from streamfair.metrics.registry import GAPS, GROUP_MEASURES, Measure
from streamfair.metrics.rules import Policy
from streamfair.settings import suggest


class _Event(NamedTuple):
    group: int
    decision: int
    label: int
    score: float | None
    weight: float


class FairnessMetric(metrics.base.Metric):
    """A measure across groups. True is favorable, and an undefined value is NaN, never zero.

    Parameters
    ----------
    min_group_size
        A group is compared on a rate once that rate rests on this many events, whatever their weights.

    Examples
    --------
    >>> metric = DemographicParityDifference()
    >>> for decision, group in [(True, "a"), (True, "a"), (True, "b"), (False, "b")]:
    ...     metric.update(None, decision, group=group)
    >>> metric
    DemographicParityDifference: 0.5
    >>> metric.revert(None, False, group="b")
    >>> metric.get()
    0.0
    """

    measure: ClassVar[str]
    _fmt = ".4f"

    def __init__(self, min_group_size: int = 1) -> None:
        self.min_group_size = min_group_size
        self._groups = GroupIndex()
        # Events are kept as counts of their kind, so that reverting leaves no rounding behind.
        self._events: Counter[_Event] = Counter()

    @property
    def _measure(self) -> Measure:
        return GAPS[self.measure]

    def _event(self, y_true: Any, y_pred: Any, w: float, group: Any, score: Any) -> _Event:
        weight = _weight(w)
        decision = inputs.outcome(y_pred, "decision")
        label = inputs.outcome(y_true, "label")
        number = inputs.score(score)
        is_needed = self._measure.topic == "scores" and not math.isnan(number)
        rounded = float(round_scores(np.array([number]))[0]) if is_needed else None
        return _Event(self._groups[group], decision, label, rounded, weight)

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0, *, group: Any, score: Any = None) -> None:
        self._events[self._event(y_true, y_pred, w, group, score)] += 1

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0, *, group: Any, score: Any = None) -> None:
        event = self._event(y_true, y_pred, w, group, score)
        if not self._events[event]:
            raise InputError("Only an event that was counted can be reverted. Pass what `update` was given.")
        self._events[event] -= 1
        if not self._events[event]:
            del self._events[event]

    def _comparison(self) -> Comparison:
        group, decision, label, score, weight = (
            np.array(list(self._events), float).reshape(-1, len(_Event._fields)).T
        )
        repeats = np.array(list(self._events.values()), float)

        cells = np.zeros((len(self._groups.names), WIDTH))
        batch = EventBatch(
            decision.astype(np.intp),
            label.astype(np.intp),
            score,
            multiplicity=np.where(weight > 0, repeats, 0),
            weight=None if (weight == 1).all() else weight,
        )
        batch.add_to(cells, group.astype(np.intp))
        counts = Counts.from_rows(self._groups.names, cells)
        return Comparison("", counts, Policy((), self.min_group_size), selective_labels(cells))

    def _values(self, groups: Comparison) -> Array:
        computed = self._measure.compute(groups)
        return computed.value if isinstance(computed, Estimate) else computed

    def get(self) -> float:
        return float(self._values(self._comparison()))

    @property
    def bigger_is_better(self) -> bool:
        return False

    @property
    def requires_labels(self) -> bool:
        return True

    def works_with(self, model: base.Estimator) -> bool:
        return isinstance(unwrap_estimator(model), base.Classifier)


def _weight(w: Any) -> float:
    try:
        if 0 <= w < math.inf:
            return float(w)
    except TypeError:
        pass
    raise InputError(f"A weight must be a finite number that is not negative, not {w!r}. The default is 1.")


class DemographicParityDifference(FairnessMetric):
    """The highest selection rate less the lowest."""

    measure = "demographic_parity_difference"


class DemographicParityRatio(FairnessMetric):
    """The lowest selection rate over the highest, also known as disparate impact."""

    measure = "demographic_parity_ratio"

    @property
    def bigger_is_better(self) -> bool:
        return True


class EqualOpportunityDifference(FairnessMetric):
    """The widest gap in true positive rates."""

    measure = "equal_opportunity_difference"


class PredictiveEqualityDifference(FairnessMetric):
    """The widest gap in false positive rates."""

    measure = "predictive_equality_difference"


class EqualizedOddsDifference(FairnessMetric):
    """The larger of the gaps in true and false positive rates."""

    measure = "equalized_odds_difference"


class DisparateMistreatment(FairnessMetric):
    """The sum of the gaps in true and false positive rates."""

    measure = "disparate_mistreatment"


class PredictiveParityDifference(FairnessMetric):
    """The widest gap in precision."""

    measure = "predictive_parity_difference"


class StandardizedMeanDifference(FairnessMetric):
    """The largest Cohen's d between two groups' scores. Pass `score=` to `update`."""

    measure = "standardized_mean_difference"


class GroupMeasure(FairnessMetric):
    """One group's figure, such as `GroupMeasure("true_positive_rate", "female")`."""

    def __init__(self, name: str = "selection_rate", of: Any = "", min_group_size: int = 1) -> None:
        super().__init__(min_group_size)
        if name not in GROUP_MEASURES:
            raise InputError(f"There is no measure {name!r}. {suggest(name, GROUP_MEASURES)}")
        self.name = name
        self.of = of

    @property
    def _measure(self) -> Measure:
        return GROUP_MEASURES[self.name]

    def get(self) -> float:
        name = self._groups.names[self._groups[self.of]]
        groups = self._comparison()
        row = groups.row_of(name)
        return math.nan if row is None else float(self._values(groups)[row])

    @property
    def bigger_is_better(self) -> bool:
        return not self.name.startswith(("false", "unfavorable"))
