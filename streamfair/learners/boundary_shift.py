"""A decision boundary for each group, around any score."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from river import base, compose

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.encoding import number, numbers
from streamfair.base.events import EVENT, MISSING
from streamfair.base.jit import bind
from streamfair.base.river_adapter import as_learner
from streamfair.base.storage import stored
from streamfair.base.tables import Columns, Features
from streamfair.base.validation import check_range
from streamfair.errors import InputError
from streamfair.learners._kernels import boundaries, budget
from streamfair.learners.controlled import ControlledLearner
from streamfair.learners.fair_boosting import FairBoosting
from streamfair.learners.goal import Aim
from streamfair.learners.predictor import FeatureSchema
from streamfair.state import State

MAX_SCORE = 1e100
SCORE = "score"  # the name of the one feature, for a frozen model around the user's own score


class BoundaryShift(ControlledLearner):
    """Moves each group's decision boundary until the groups' rates are within a limit.

    It holds the overall selection rate, so that closing a gap lifts the lower group. It needs the group to
    decide, which is unlawful in some settings, US lending and hiring among them. A group that is missing or
    has not been seen gets the common boundary. Demographic parity needs no labels. One boundary cannot set
    two rates, so equalized odds balances one gap against the other.

    Parameters
    ----------
    classifier
        Any River classifier with probabilities. The default is `FairBoosting(fairness=None)`.
    fairness
        `"demographic_parity"`, `"equal_opportunity"`, `"predictive_equality"`, `"equalized_odds"` or None.
    objective
        `"balanced_accuracy"` or `"accuracy"`. Naming one frees the selection rate, unless that is named too.
        It then sets the common boundary, unless `cutoff` does.
    tolerance
        The gap between any two groups at which mitigation rests. Naming one sets `min_ratio` aside.
    cutoff
        The common boundary: a score strictly above it is favorable. With a cutoff and no classifier,
        the one feature of each event is your own model's score, on any scale.
    selection_rate
        The share of decisions that are to be favorable. The default is production's rate, if `step_many` is
        given production's decisions. Else it is the share of scores above `cutoff`, or of favorable labels.
    min_ratio
        The ratio of the lowest group's rate to the highest's at which mitigation rests.

    Examples
    --------
    >>> import numpy as np
    >>> from streamfair import learners
    >>> rng = np.random.default_rng(0)
    >>> group = rng.choice(["A", "B"], 20_000)
    >>> score = rng.normal(np.where(group == "A", 700, 640), 60)
    >>> model = learners.BoundaryShift(cutoff=670)
    >>> decisions = model.predict_learn_many({"score": score}, None, group=group)
    >>> [f"{decisions[group == name].mean():.1f}" for name in "AB"]
    ['0.5', '0.5']
    >>> model.boundaries["A"] > 690 > 650 > model.boundaries["B"]
    True
    """

    uses_group_to_decide = True

    def __init__(
        self,
        classifier: base.Classifier | compose.Pipeline | None = None,
        fairness: str | None = "demographic_parity",
        objective: str | None = None,
        tolerance: float | None = None,
        cutoff: float | None = None,
        selection_rate: float | None = None,
        min_ratio: float = 0.9,
    ) -> None:
        self.classifier = classifier
        self.fairness = fairness
        self.objective = objective
        self.tolerance = tolerance
        self.cutoff = cutoff
        self.selection_rate = selection_rate
        self.min_ratio = min_ratio
        if cutoff is not None:
            check_range("cutoff", cutoff, -MAX_SCORE, MAX_SCORE)
        super().__init__()
        aim = Aim(fairness, objective, tolerance, selection_rate, min_ratio)
        self._start_controller(aim, budget.LABELS if cutoff is None else budget.CUTOFF)
        self._scale = np.zeros(1, boundaries.SCALE)
        self._scale["cutoff"] = math.nan if cutoff is None else cutoff
        self._means = np.zeros(boundaries.FIRST_GROUP + MAX_GROUPS, boundaries.MEAN)
        self._step_one: Callable[[], float] | None = None

        self._scorer: Any = None
        if classifier is not None:
            self._scorer = as_learner(classifier)
        elif cutoff is None:
            self._scorer = FairBoosting(fairness=None, objective=objective or "accuracy")
            if objective is not None and self.mitigates:
                self._scorer.split_carefully()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_step_one": None}

    @property
    def boundaries(self) -> dict[Any, float]:
        """The score above which each group seen so far gets the favorable decision."""
        scale = self._scale[0]
        return {
            name: boundaries.boundary(code, scale, self._controller) for name, code in self._groups.items()
        }

    def _run_one(
        self,
        x: Features,
        group: Any,
        label: int,
        decision: int,
        observe: bool,
        w: float,
        production: int = MISSING,
    ) -> float:
        if self._scorer is None:
            score = number(_only(x))
        else:
            score = self._scorer.score_and_learn_one(x, group, label, w)
        if not abs(score) <= MAX_SCORE:
            raise _bad_score()
        self._set_event(group, label, decision, observe, w, production, score)
        if self._step_one is None:
            event = np.frombuffer(self._event, EVENT)
            self._step_one = bind(boundaries.step, event, self._scale, self._controller, self._means)
        return self._step_one()

    def _run_many(self, columns: Columns, events: Array, group: Any) -> None:
        if self._scorer is None:
            events["score"] = numbers(_only(columns))
        else:
            events["score"] = self._scorer.score_and_learn_many(columns, events, group)
        if not (np.abs(events["score"]) <= MAX_SCORE).all():
            raise _bad_score()
        self._set_groups(events, group)
        boundaries.step(events, self._scale, self._controller, self._means)

    def explain_one(self, x: Features, *, group: Any = None) -> dict[Any, float]:
        """The classifier's `explain_one`. The group moves the boundary, and is no part of the score.

        Around your own score, the one contribution is that score less the group's boundary.
        """
        if self._scorer is None:
            boundary = boundaries.boundary(self._groups.find(group), self._scale[0], self._controller)
            return {next(iter(x), SCORE): self.score_one(x, group=group) - boundary}
        return dict(self._explained().explain_one(x, group=group))

    def encode_one(self, x: Features) -> list[float]:
        return [number(_only(x))] if self._scorer is None else list(self._explained().encode_one(x))

    @property
    def schema(self) -> dict[Any, FeatureSchema]:
        if self._scorer is None:
            return {SCORE: FeatureSchema(numbers=True, categories=False, optional=False)}
        return dict(self._explained().schema)

    def _explained(self) -> Any:
        if not hasattr(self._scorer, "explain_one"):
            raise InputError(
                f"{self.classifier} is not one of streamfair's learners, so it cannot be explained or frozen."
            )
        return self._scorer

    def _settle(self) -> None:
        boundaries.settle(self._means, self._scale[0], self._controller)
        if self._scorer is not None:
            self._explained()._settle()

    def _stored_arrays(self) -> dict[str, Array]:
        means = self._means[: boundaries.FIRST_GROUP + len(self._groups)]
        return super()._stored_arrays() | {"scale": self._scale, "means": means}

    def state(self) -> State:
        scorer = None if self._scorer is None else stored(self.classifier or self._scorer).state()
        return super().state() | {"scorer": scorer}

    def restore(self, state: State) -> None:
        super().restore(state)
        if self._scorer is not None:
            stored(self.classifier or self._scorer).restore(state["scorer"])


def _only(features: dict[Any, Any]) -> Any:
    if len(features) != 1:
        raise InputError(
            f"With a cutoff and no classifier, the score is the only feature. Found {len(features)}."
        )
    return next(iter(features.values()))


def _bad_score() -> InputError:
    return InputError("A score is missing, infinite or not a number. Leave out events that have no score.")
