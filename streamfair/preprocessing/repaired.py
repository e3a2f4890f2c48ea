"""A classifier behind a disparate impact remover."""

from collections.abc import Iterator
from typing import Any

from streamfair._columns.arrays import Array
from streamfair.base.events import batch, encode_binary
from streamfair.base.learner import ABSENT
from streamfair.base.tables import Features
from streamfair.preprocessing.remover import DisparateImpactRemover
from streamfair.preprocessing.wrapper import Wrapper
from streamfair.state import State


class Repaired(Wrapper):
    """A classifier that only ever sees repaired features. `remover | classifier` makes one.

    The remover learns from each event when it is decided, so it needs no labels.

    Parameters
    ----------
    classifier
        One of streamfair's learners, or any River classifier or pipeline.
    remover
        The `DisparateImpactRemover`.

    Examples
    --------
    >>> from river import naive_bayes
    >>> model = DisparateImpactRemover() | naive_bayes.GaussianNB()
    >>> for i in range(2_000):
    ...     model.learn_one({"score": i % 10}, i % 10 >= 5, group="a")
    ...     model.learn_one({"score": i % 10 + 4}, i % 10 >= 5, group="b")
    >>> [model.predict_one({"score": 7}, group=group) for group in "ab"]
    [True, False]
    """

    def __init__(self, classifier: Any, remover: DisparateImpactRemover) -> None:
        super().__init__(classifier)
        self.remover = remover
        self.uses_group_to_decide = True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        for params in super()._unit_test_params():
            yield params | {"remover": DisparateImpactRemover()}

    def learn_one(
        self, x: Features, y: Any, *, group: Any = ABSENT, decision: Any = None, w: float = 1.0
    ) -> None:
        group = self._learning_group(group)
        self._model.learn_one(self._as_seen(x, group), y, group=group, decision=decision, w=w)
        if encode_binary(decision, "decision") < 0:
            self.remover.learn_one(x, group=group)

    def observe_one(self, x: Features, decision: Any, *, group: Any = ABSENT, w: float = 1.0) -> None:
        group = self._learning_group(group)
        self._model.observe_one(self._as_seen(x, group), decision, group=group, w=w)
        self.remover.learn_one(x, group=group)

    def _as_seen(self, x: Features, group: Any) -> Features:
        return self.remover.transform_one(x, group=group)

    def proba_many(self, X: Any, *, group: Any = ABSENT) -> Array:
        columns, _, group = batch(X, group=self._deciding_group(group))
        return self._model.proba_many(self.remover.transform_many(columns, group=group), group=group)

    def step_many(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = ABSENT,
        served: Any = None,
        origin: Any = None,
        w: Any = None,
        production: Any = None,
    ) -> tuple[Array, Array]:
        columns, events, group = batch(X, y, self._learning_group(group), served, origin, w, production)
        columns |= self.remover.changes(columns, group, learn=events["observe"])
        return self._model.step_many(
            columns, y, group=group, served=served, origin=origin, w=w, production=production
        )

    def state(self) -> State:
        return super().state() | {"remover": self.remover.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.remover.restore(state["remover"])
