"""The one way to drive a River classifier as a learner."""

import inspect
from typing import Any

from river import base, compose

from streamfair._columns.arrays import Array
from streamfair._columns.values import is_null
from streamfair.base.events import batch, decisions_of, encode_binary
from streamfair.base.learner import Learner
from streamfair.base.storage import stored
from streamfair.base.tables import Features, rows_of, values_of
from streamfair.base.validation import check_weight
from streamfair.errors import InputError
from streamfair.state import State

_UNTRAINED = 0.5  # the score of a classifier that has no opinion yet


def as_learner(classifier: Any) -> Learner:
    return classifier if isinstance(classifier, Learner) else RiverAdapter(classifier)


def last_step(model: Any) -> Any:
    """The estimator at the end of a River pipeline, or the model itself."""
    return model[-1] if isinstance(model, compose.Pipeline) else model


class RiverAdapter(Learner):
    """A River classifier or pipeline as a learner.

    Missing features are left out. A classifier that takes no weights sees a row as many times as its
    weight says, on average.

    Examples
    --------
    >>> from river import naive_bayes
    >>> model = RiverAdapter(naive_bayes.GaussianNB())
    >>> model.score_one({"income": 1.0})
    0.5
    >>> model.learn_one({"income": 1.0}, True, w=3)
    >>> model.classifier.class_counts
    Counter({True: 3})
    """

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier
        last = last_step(classifier)
        if not isinstance(last, base.Classifier) and not hasattr(last, "predict_proba_one"):
            raise InputError(f"{classifier!r} is not a classifier. Pass one of streamfair's or of River's.")
        self.uses_group_to_decide = getattr(last, "uses_group_to_decide", False)
        self._learning_keywords = set(inspect.signature(last.learn_one).parameters)
        self._deciding_keywords = set(inspect.signature(last.predict_proba_one).parameters)
        self._weight_owed = 0.5  # Starting from a half, the number of repeats is rounded and not cut off.

    @property
    def mitigates(self) -> bool:
        return getattr(last_step(self.classifier), "mitigates", False)

    @property
    def weighs_decisions(self) -> bool:
        return False

    def learn_one(
        self, x: Features, y: Any, *, group: Any = None, decision: Any = None, w: float = 1.0
    ) -> None:
        label = encode_binary(y, "label")
        check_weight(w)
        if label < 0 or w == 0:
            return
        repeats = 1.0
        if "w" not in self._learning_keywords:
            repeats, self._weight_owed = divmod(self._weight_owed + w, 1)
        keywords = {
            name: value for name, value in (("group", group), ("w", w)) if name in self._learning_keywords
        }
        for _ in range(int(repeats)):
            self.classifier.learn_one(_present(x), bool(label), **keywords)

    def observe_one(self, x: Features, decision: Any, *, group: Any = None, w: float = 1.0) -> None:
        """River's classifiers have no feedback to move."""

    def score_one(self, x: Features, *, group: Any = None) -> float:
        keywords = {"group": group} if "group" in self._deciding_keywords else {}
        try:
            probabilities = self.classifier.predict_proba_one(_present(x), **keywords)
        except NotImplementedError:
            decision = self.classifier.predict_one(_present(x), **keywords)
            return _UNTRAINED if decision is None else float(decision)
        return float(probabilities.get(True, 0.0)) if probabilities else _UNTRAINED

    def predict_proba_one(self, x: Features, *, group: Any = None) -> dict[Any, float]:  # type: ignore[override]
        proba = self.score_one(x, group=group)
        return {False: 1 - proba, True: proba}

    def proba_many(self, X: Any, *, group: Any = None) -> Array:
        return self.step_many(X, None, group=group)[1]

    def step_many(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        served: Any = None,
        origin: Any = None,
        w: Any = None,
        production: Any = None,
    ) -> tuple[Array, Array]:
        columns, events, group = batch(X, y, group, served, origin, w, production)
        groups = [None] * len(events) if group is None else values_of(group)
        rows = rows_of(columns, len(events))
        events["score"] = list(
            map(self.score_and_learn_one, rows, groups, events["label"].tolist(), events["weight"].tolist())
        )
        return decisions_of(events, events["score"] > 0.5), events["score"].copy()

    def state(self) -> State:
        return stored(self.classifier).state()

    def restore(self, state: State) -> None:
        stored(self.classifier).restore(state)


def _present(x: Features) -> Features:
    return {name: value for name, value in x.items() if not is_null(value)}
