"""What the wrappers share: a classifier inside, which does the deciding."""

from collections.abc import Iterator
from typing import Any

from streamfair._columns.arrays import Array
from streamfair.base.learner import ABSENT, Learner
from streamfair.base.river_adapter import as_learner
from streamfair.base.storage import stored
from streamfair.base.tables import Features
from streamfair.errors import InputError
from streamfair.learners import FairHoeffdingTree
from streamfair.learners.predictor import FeatureSchema, Predictor
from streamfair.state import State


class Wrapper(Learner):
    """A learner that leaves the deciding to the classifier inside it, and reads text as that one does."""

    def __init__(self, classifier: Any) -> None:
        self._wrap(classifier)
        self.reading = self._model.reading

    def _wrap(self, classifier: Any) -> None:
        self.classifier = classifier
        self._model = as_learner(classifier)
        self._takes_codes = _takes_codes(classifier)
        self.uses_group_to_decide = self._model.uses_group_to_decide

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"classifier": FairHoeffdingTree()}

    @property
    def weighs_decisions(self) -> bool:
        return self._model.weighs_decisions

    def _as_seen(self, x: Features, group: Any) -> Features:
        """An event as the classifier sees it."""
        return x

    def score_one(self, x: Features, *, group: Any = ABSENT) -> float:
        group = self._deciding_group(group)
        return self._model.score_one(self._as_seen(x, group), group=group)

    def predict_proba_one(self, x: Features, *, group: Any = ABSENT) -> dict[Any, float]:  # type: ignore[override]
        group = self._deciding_group(group)
        return self._model.predict_proba_one(self._as_seen(x, group), group=group)

    def proba_many(self, X: Any, *, group: Any = ABSENT) -> Array:
        return self._model.proba_many(X, group=self._deciding_group(group))

    def explain_one(self, x: Features, *, group: Any = ABSENT) -> dict[Any, float]:
        """Each feature's contribution to the classifier's score, for the event as the classifier sees it."""
        group = self._deciding_group(group)
        return dict(self._explained().explain_one(self._as_seen(x, group), group=group))

    def encode_one(self, x: Features) -> list[float]:
        """An event as the kernels read it, in the order of `schema`."""
        return list(self._explained().encode_one(x))

    @property
    def schema(self) -> dict[Any, FeatureSchema]:
        """What each feature has been in training."""
        return dict(self._explained().schema)

    def _settle(self) -> None:
        self._explained()._settle()

    def freeze(self) -> Predictor:
        """An immutable copy that only predicts. See `learners.Predictor`."""
        return Predictor(self)

    def _explained(self) -> Any:
        if not hasattr(self.classifier, "explain_one"):
            raise InputError(
                f"{self.classifier} is not one of streamfair's learners, so it cannot be explained or frozen."
            )
        return self.classifier

    def state(self) -> State:
        return {"classifier": stored(self.classifier).state()}

    def restore(self, state: State) -> None:
        stored(self.classifier).restore(state["classifier"])


def _takes_codes(classifier: Any) -> bool:
    """Our learners read a category's code as they read its text. River's need the values as they came."""
    while isinstance(classifier, Learner):
        classifier = getattr(classifier, "classifier", None)
    return classifier is None
