"""What the wrappers share: one way to drive our learners and River's classifiers."""

import inspect
from collections.abc import Iterator
from typing import Any

from river import base, compose

from streamfair._columns.arrays import Array
from streamfair.base.encoding import Features, is_missing, rows_of, values_of
from streamfair.base.learner import ABSENT, batch, encode_binary
from streamfair.base.storage import stored
from streamfair.errors import InputError
from streamfair.learners import FairHoeffdingTree, Learner
from streamfair.state import State


class Adapter(Learner):
    """A River classifier as a learner. One that takes no weights sees a row that many times, on average."""

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier
        last = classifier[-1] if isinstance(classifier, compose.Pipeline) else classifier
        if not isinstance(last, base.Classifier):
            raise InputError(f"{classifier!r} is not a classifier. Pass one of streamfair's or of River's.")
        self.uses_group_to_decide = getattr(last, "uses_group_to_decide", False)
        self._takes = set(inspect.signature(last.learn_one).parameters)
        self._owed = 0.5

    def _arguments(self, x: Features, **extras: Any) -> dict[str, Any]:
        present = {name: value for name, value in x.items() if not is_missing(value)}
        return {"x": present} | {name: value for name, value in extras.items() if name in self._takes}

    def learn_one(
        self, x: Features, y: Any, *, group: Any = None, decision: Any = None, w: float = 1.0
    ) -> None:
        if (label := encode_binary(y, "label")) < 0 or w == 0:
            return
        times, self._owed = (1, self._owed) if "w" in self._takes else divmod(self._owed + w, 1)
        for _ in range(int(times)):
            self.classifier.learn_one(y=bool(label), **self._arguments(x, group=group, w=w))

    def observe_one(self, x: Features, decision: Any, *, group: Any = None) -> None:
        """River's classifiers have no feedback to move."""

    def score_one(self, x: Features, *, group: Any = None) -> float:
        arguments = self._arguments(x, group=group)
        try:
            return float(self.classifier.predict_proba_one(**arguments).get(True, 0.0))
        except NotImplementedError:
            return float(self.classifier.predict_one(**arguments) or False)

    def predict_proba_one(self, x: Features, *, group: Any = None) -> dict[Any, float]:  # type: ignore[override]
        proba = self.score_one(x, group=group)
        return {False: 1 - proba, True: proba}

    def proba_many(self, X: Any, *, group: Any = None) -> Array:
        return self.step_many(X, None, group=group)[1]

    def step_many(
        self, X: Any, y: Any, *, group: Any = None, served: Any = None, origin: Any = None, w: Any = None
    ) -> tuple[Array, Array]:
        columns, events = batch(X, y, group, served, origin, w)
        groups = [None] * len(events) if group is None else values_of(group)
        for x, own, event in zip(rows_of(columns, len(events)), groups, events, strict=True):
            event["score"] = score = self.score_one(x, group=own)
            if event["origin"] >= 0:
                event["decision"] = events[event["origin"]]["decision"]
            elif event["decision"] < 0:
                event["decision"] = score > 0.5
            if event["label"] >= 0:
                self.learn_one(x, bool(event["label"]), group=own, w=float(event["weight"]))
        return events["decision"] == 1, events["score"].copy()


def as_learner(classifier: Any) -> Learner:
    return classifier if isinstance(classifier, Learner) else Adapter(classifier)


class Wrapper(Learner):
    """A learner that leaves the deciding to the classifier inside it."""

    def __init__(self, classifier: Any) -> None:
        self._wrap(classifier)

    def _wrap(self, classifier: Any) -> None:
        self.classifier = classifier
        self._model = as_learner(classifier)
        self.uses_group_to_decide = self._model.uses_group_to_decide

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"classifier": FairHoeffdingTree()}

    def _seen(self, x: Features, group: Any) -> Features:
        """An event as the classifier sees it."""
        return x

    def observe_one(self, x: Features, decision: Any, *, group: Any = ABSENT) -> None:
        self._model.observe_one(x, decision, group=self._resolve_group(group))

    def score_one(self, x: Features, *, group: Any = ABSENT) -> float:
        group = self._resolve_group(group)
        return self._model.score_one(self._seen(x, group), group=group)

    def predict_proba_one(self, x: Features, *, group: Any = ABSENT) -> dict[Any, float]:  # type: ignore[override]
        group = self._resolve_group(group)
        return self._model.predict_proba_one(self._seen(x, group), group=group)

    def proba_many(self, X: Any, *, group: Any = ABSENT) -> Array:
        return self._model.proba_many(X, group=self._resolve_group(group))

    def state(self) -> State:
        return {"classifier": stored(self.classifier).state()}

    def restore(self, state: State) -> None:
        stored(self.classifier).restore(state["classifier"])
