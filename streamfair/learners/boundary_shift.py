"""A decision boundary for each group, around any score."""

import inspect
import math
from typing import Any

import numpy as np
from river import base, compose

from streamfair._columns.arrays import Array
from streamfair._columns.values import is_null as is_missing
from streamfair.base.compiled import CompiledLearner
from streamfair.base.encoding import number, numbers
from streamfair.base.events import EVENT, write_result
from streamfair.base.jit import bind, kernel
from streamfair.base.learner import Learner
from streamfair.base.storage import stored
from streamfair.base.tables import Columns, Features, rows_of, values_of
from streamfair.base.validation import check_range
from streamfair.errors import InputError
from streamfair.learners import feedback
from streamfair.learners.fair_boosting import FairBoosting
from streamfair.learners.feedback import SELECTION
from streamfair.state import State

STEP = 0.007  # of a boundary, per event, in units of the scores' spread
MAX_OFFSET = 20.0  # in the same units
MAX_SCORE = 1e100

SCALE = np.dtype(
    [
        ("cutoff", "f8"),  # NaN when the objective sets the common boundary
        ("count", "f8"),
        ("spread", "f8"),  # the mean distance of a score from the common boundary
    ]
)


@kernel
def _boundary(group: int, scale: Any, goal: Any, accounts: Array) -> float:
    common = feedback.threshold(goal) if math.isnan(scale["cutoff"]) else float(scale["cutoff"])
    return common if group < 0 else common - float(accounts[group, SELECTION]["offset"])


@kernel
def _step(events: Array, scales: Array, goals: Array, pools: Array, accounts: Array) -> float:
    scale, goal, proba = scales[0], goals[0], 0.5
    for i in range(len(events)):
        score, group, label = events[i]["score"], events[i]["group"], events[i]["label"]
        margin = score - _boundary(group, scale, goal, accounts)
        proba = 0.5 + 0.5 * margin / (abs(margin) + scale["spread"]) if margin else 0.5
        event = write_result(events, i, score, proba)
        distance = abs(score - _boundary(-1, scale, goal, accounts))
        if event["observe"] and distance:
            if scale["count"]:  # one wild score must not make the boundaries jump
                distance = min(distance, 10 * scale["spread"])
            scale["count"] += 1
            scale["spread"] += (distance - scale["spread"]) / min(scale["count"], 500)
        rate = SELECTION if goal["compares"][SELECTION] else label
        informs = event["observe"] if rate == SELECTION else rate >= 0 and goal["compares"][rate] > 0
        if informs and group >= 0:
            # The first steps are longer, to find the boundaries before much of a gap has built up.
            step = STEP * scale["spread"] * (1 + 4 / (1 + pools[rate]["count"] / 1_000))
            favorable = 1.0 * event["decision"]
            if rate != SELECTION:
                step, favorable = step * feedback.label_pace(goal, label), feedback.outcome(event)
            limit = MAX_OFFSET * scale["spread"]
            feedback.charge(goal, accounts[group], pools, rate, SELECTION, favorable, step, limit, 0.0)
        if label >= 0:
            feedback.count_label(goal, label)
    return proba


class BoundaryShift(CompiledLearner):
    """Moves each group's decision boundary until the groups' rates agree.

    It needs the group to decide, which is unlawful in some settings, US lending and hiring among them. A
    group that is missing or has not been seen gets the common boundary. Demographic parity needs no labels.
    One boundary cannot set two rates, so equalized odds balances one gap against the other.

    Parameters
    ----------
    classifier
        Any River classifier with probabilities. The default is `FairBoosting(fairness=None)`.
    fairness
        `"demographic_parity"`, `"equal_opportunity"`, `"predictive_equality"`, `"equalized_odds"` or None.
    objective
        `"balanced_accuracy"` or `"accuracy"`. It sets the common boundary, unless `cutoff` does.
    tolerance
        The gap between any two groups that is accepted.
    cutoff
        The common boundary: a score strictly above it is favorable. With a cutoff and no classifier,
        the one feature of each event is your own model's score, on any scale.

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
        objective: str = "balanced_accuracy",
        tolerance: float = 0.0,
        cutoff: float | None = None,
    ) -> None:
        self.classifier = classifier
        self.fairness = fairness
        self.objective = objective
        self.tolerance = tolerance
        self.cutoff = cutoff
        if cutoff is not None:
            check_range("cutoff", cutoff, -MAX_SCORE, MAX_SCORE)
        if classifier is not None and not hasattr(classifier, "predict_proba_one"):
            raise InputError(f"classifier is {classifier!r}. Pass a River classifier, or None.")
        goal = feedback.new_goal(fairness, objective, tolerance)
        scale = np.array([(math.nan if cutoff is None else cutoff, 0, 0)], SCALE)
        super().__init__({"scale": scale, "goal": goal} | feedback.new_ledger())
        self._scorer: Any = (
            FairBoosting(None, objective) if classifier is None and cutoff is None else classifier
        )
        self._keywords = {"group", "w"}
        if self._scorer is not None and not isinstance(self._scorer, compose.Pipeline):
            self._keywords &= inspect.signature(self._scorer.learn_one).parameters.keys()

    @property
    def boundaries(self) -> dict[Any, float]:
        """The score above which each group seen so far gets the favorable decision."""
        scale, goal, _, accounts = self._arrays.values()
        return {name: _boundary(code, scale[0], goal[0], accounts) for name, code in self._groups.items()}

    def _score_and_learn(self, x: Features, group: Any, label: int, w: float) -> float:
        """The scorer meets each labeled event as a fresh one: the decisions served are not its own."""
        scorer = self._scorer
        if scorer is None:
            return number(_only(x))
        if isinstance(scorer, CompiledLearner):
            scorer._run_one(x, group, label, -1, label >= 0, w)
            return scorer._last_score()
        if w != 1 and "w" not in self._keywords:
            raise InputError(f"{scorer} takes no weights. Leave out w, or choose a classifier that does.")
        x = {name: value for name, value in x.items() if not is_missing(value)}
        keywords = {name: value for name, value in (("group", group), ("w", w)) if name in self._keywords}
        if isinstance(scorer, Learner):
            score = scorer.score_one(x, group=group)
        else:
            proba = scorer.predict_proba_one(x)
            score = proba.get(True, 0.0) if proba else 0.5
        if label >= 0:
            scorer.learn_one(x, bool(label), **keywords)
        return score

    def _run_one(self, x: Features, group: Any, label: int, decision: int, observe: bool, w: float) -> float:
        score = self._score_and_learn(x, group, label, w)
        if not abs(score) <= MAX_SCORE:
            raise _bad_score()
        self._set_event(group, label, decision, observe, w, score)
        if self._bound is None:
            self._bound = bind(_step, np.frombuffer(self._event, EVENT), *self._arrays.values())
        return self._bound()

    def _run_many(self, columns: Columns, events: Array, group: Any) -> None:
        if self._scorer is None:
            events["score"] = numbers(_only(columns))
        elif isinstance(self._scorer, CompiledLearner):
            inner = events.copy()
            inner["origin"], inner["decision"], inner["observe"] = -1, -1, events["label"] >= 0
            self._scorer._run_many(columns, inner, group)
            events["score"] = inner["score"]
        else:
            groups = [None] * len(events) if group is None else values_of(group)
            rows = rows_of(columns, len(events))
            labels, weights = events["label"].tolist(), events["weight"].tolist()
            events["score"] = list(map(self._score_and_learn, rows, groups, labels, weights))
        if not (np.abs(events["score"]) <= MAX_SCORE).all():
            raise _bad_score()
        self._set_groups(events, group)
        _step(events, *self._arrays.values())

    def state(self) -> State:
        return super().state() | {"scorer": None if self._scorer is None else stored(self._scorer).state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        if self._scorer is not None:
            stored(self._scorer).restore(state["scorer"])


def _only(features: dict[Any, Any]) -> Any:
    if len(features) != 1:
        raise InputError(
            f"With a cutoff and no classifier, the score is the only feature. Found {len(features)}."
        )
    return next(iter(features.values()))


def _bad_score() -> InputError:
    return InputError("A score is missing, infinite or not a number. Leave out events that have no score.")
