"""The measures as River metrics."""

import math
from collections import Counter
from typing import Any, ClassVar

from river import base, metrics
from river.base.estimator import unwrap_estimator

from streamfair._columns.groups import GroupIndex
from streamfair.errors import InputError
from streamfair.metrics import inputs
from streamfair.metrics.counts import round_score
from streamfair.metrics.rates import RATES
from streamfair.metrics.registry import GAPS, GROUP_MEASURES, Measure
from streamfair.metrics.running import Event, RunningCounts
from streamfair.metrics.running_figures import FIGURES, RunningFigures
from streamfair.settings import suggest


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
    _rates: tuple[str, ...] = ()  # that it compares
    _fmt = ".4f"

    def __init__(self, min_group_size: int = 1) -> None:
        self.min_group_size = min_group_size
        self._groups = GroupIndex()
        self._events: Counter[Event] = Counter()
        self._running = RunningCounts(self._rates, min_group_size)

    @property
    def _measure(self) -> Measure:
        return GAPS[self.measure]

    def _event(self, y_true: Any, y_pred: Any, w: float, group: Any, score: Any) -> Event:
        weight = _weight(w)
        decision = inputs.outcome(y_pred, "decision")
        label = inputs.outcome(y_true, "label")
        number = inputs.score(score)
        is_needed = self._measure.topic == "scores" and not math.isnan(number)
        rounded = round_score(number) if is_needed else None
        return Event(self._row_of(group), decision, label, rounded, weight)

    def _row_of(self, group: Any) -> int | None:
        row = self._groups[group]
        return row if self._groups.is_compared(row) else None

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0, *, group: Any, score: Any = None) -> None:
        event = self._event(y_true, y_pred, w, group, score)
        self._events[event] += 1
        self._running.add(event, 1)

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0, *, group: Any, score: Any = None) -> None:
        event = self._event(y_true, y_pred, w, group, score)
        if not self._events[event]:
            raise InputError("Only an event that was counted can be reverted. Pass what `update` was given.")
        self._running.add(event, -1)
        self._events[event] -= 1
        if not self._events[event]:
            del self._events[event]

    def get(self) -> float:
        """The widest gap in its rate, or the widest of those in its two rates."""
        gaps = self._gaps()
        return math.nan if any(map(math.isnan, gaps)) else max(gaps)

    def _gaps(self) -> list[float]:
        return [high - low for low, high in map(self._running.extremes, self._rates)]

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
    _rates = ("selection_rate",)


class DemographicParityRatio(FairnessMetric):
    """The lowest selection rate over the highest, also known as disparate impact."""

    measure = "demographic_parity_ratio"
    _rates = ("selection_rate",)

    def get(self) -> float:
        low, high = self._running.extremes("selection_rate")
        return low / high if high else math.nan

    @property
    def bigger_is_better(self) -> bool:
        return True


class EqualOpportunityDifference(FairnessMetric):
    """The widest gap in true positive rates."""

    measure = "equal_opportunity_difference"
    _rates = ("true_positive_rate",)


class PredictiveEqualityDifference(FairnessMetric):
    """The widest gap in false positive rates."""

    measure = "predictive_equality_difference"
    _rates = ("false_positive_rate",)


class EqualizedOddsDifference(FairnessMetric):
    """The larger of the gaps in true and false positive rates."""

    measure = "equalized_odds_difference"
    _rates = ("true_positive_rate", "false_positive_rate")


class DisparateMistreatment(FairnessMetric):
    """The sum of the gaps in true and false positive rates."""

    measure = "disparate_mistreatment"
    _rates = ("true_positive_rate", "false_positive_rate")

    def get(self) -> float:
        return sum(self._gaps())


class PredictiveParityDifference(FairnessMetric):
    """The widest gap in precision."""

    measure = "predictive_parity_difference"
    _rates = ("precision",)


class StandardizedMeanDifference(FairnessMetric):
    """The largest Cohen's d between two groups' scores. Pass `score=` to `update`."""

    measure = "standardized_mean_difference"

    def get(self) -> float:
        return self._running.widest_score_distance()


class GroupMeasure(FairnessMetric):
    """One group's figure, such as `GroupMeasure("true_positive_rate", "female")`."""

    def __init__(self, name: str = "selection_rate", of: Any = "", min_group_size: int = 1) -> None:
        if name not in RATES and name not in FIGURES:
            raise InputError(f"There is no measure {name!r}. {suggest(name, [*RATES, *FIGURES])}")
        self._rates = (name,) if name in RATES else ()
        super().__init__(min_group_size)
        if name in FIGURES:
            self._running = RunningFigures(self._groups.names, min_group_size)
        self.name = name
        self.of = of

    @property
    def _measure(self) -> Measure:
        return GROUP_MEASURES[self.name]

    def get(self) -> float:
        row = self._row_of(self.of)
        if row is None:
            return math.nan
        if isinstance(self._running, RunningFigures):
            return FIGURES[self.name](self._running, row)
        return self._running.rate(self.name, row)

    @property
    def bigger_is_better(self) -> bool:
        return not self.name.startswith(("false", "unfavorable"))
