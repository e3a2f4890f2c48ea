"""The measures as River metrics."""

from collections import Counter
from typing import Any, ClassVar

import numpy as np
from river import base, metrics
from river.base.estimator import unwrap_estimator

from streamfair._columns.groups import GroupIndex
from streamfair.errors import InputError
from streamfair.metrics import inputs
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.counts import WIDTH, Counts, round_scores
from streamfair.metrics.measures import Policy, assess
from streamfair.settings import suggest


class FairnessMetric(metrics.base.Metric):
    """A measure across groups. True is favorable, and an undefined value is NaN, never zero.

    Parameters
    ----------
    min_group_size
        A group is compared on a rate once that rate rests on this many events.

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
        self._events: Counter[tuple[int, int, int, float | None, float]] = Counter()

    def _kind(self, y_true: Any, y_pred: Any, w: float, group: Any, score: Any) -> Any:
        rounded = None if score is None else float(round_scores(np.array([inputs.score(score)]))[0])
        outcomes = inputs.outcome(y_pred, "decision"), inputs.outcome(y_true, "label")
        return self._groups[group], *outcomes, rounded, w

    def update(self, y_true: Any, y_pred: Any, w: float = 1.0, *, group: Any, score: Any = None) -> None:
        self._events[self._kind(y_true, y_pred, w, group, score)] += 1

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0, *, group: Any, score: Any = None) -> None:
        kind = self._kind(y_true, y_pred, w, group, score)
        if not self._events[kind]:
            raise InputError("Only an event that was counted can be reverted. Pass what `update` was given.")
        self._events[kind] -= 1
        if not self._events[kind]:
            del self._events[kind]

    def _figures(self) -> dict[str, Any]:
        table = np.array([(*kind, n) for kind, n in self._events.items()], float).reshape(-1, 6)
        group, decision, label = table.T[:3].astype(np.intp)
        score, w, n = table.T[3:]
        cells = np.zeros((len(self._groups.names), WIDTH))
        EventBatch(decision, label, score, multiplicity=w * n).add_to(cells, group)
        return assess("", Counts.from_rows(self._groups.names, cells), Policy((), self.min_group_size))

    def get(self) -> float:
        return _number(self._figures()[self.measure])

    @property
    def bigger_is_better(self) -> bool:
        return False

    @property
    def requires_labels(self) -> bool:
        return True

    def works_with(self, model: base.Estimator) -> bool:
        return isinstance(unwrap_estimator(model), base.Classifier)


def _number(value: float | None) -> float:
    return np.nan if value is None else float(value)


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
        self.name, self.of = name, of
        known = assess("", Counts(tuple(GroupIndex(["any"]).names), np.zeros((3, WIDTH))), Policy())[
            "groups"
        ]["any"]
        if name not in (numbers := [key for key, value in known.items() if value is None or value == 0]):
            raise InputError(f"There is no measure {name!r}. {suggest(name, numbers)}")

    def get(self) -> float:
        groups = self._groups
        name = groups.names[groups[self.of]]
        return _number(self._figures()["groups"].get(name, {}).get(self.name))

    @property
    def bigger_is_better(self) -> bool:
        return not self.name.startswith(("false", "unfavorable"))
