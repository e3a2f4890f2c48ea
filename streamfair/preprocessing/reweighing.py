"""Kamiran and Calders' reweighing, one event at a time."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import Features
from streamfair.base.learner import ABSENT, MAX_WEIGHT
from streamfair.preprocessing.base_rates import Rebalancing, weigh


class Reweighing(Rebalancing):
    """Trains a classifier with weights under which the label does not depend on the group.

    An event weighs P(label) / P(label | group), from fading counts, and between 0.1 and 10. One with no
    group weighs 1. The group plays no part in deciding.

    Parameters
    ----------
    classifier
        One of streamfair's learners, or any River classifier or pipeline.

    Examples
    --------
    Here `area` says nothing but the group, and after reweighing it says next to nothing of the label.

    >>> from river import linear_model
    >>> model = Reweighing(linear_model.LogisticRegression())
    >>> for i in range(5_000):
    ...     model.learn_one({"area": 1}, i % 5 < 4, group="a")
    ...     model.learn_one({"area": -1}, i % 5 < 1, group="b")
    >>> [round(model.predict_proba_one({"area": area})[True], 1) for area in (1, -1)]
    [0.5, 0.5]

    References
    ----------
    Kamiran and Calders. Data preprocessing techniques for classification without discrimination. 2012.
    """

    def learn_one(
        self, x: Features, y: Any, *, group: Any = ABSENT, decision: Any = None, w: float = 1.0
    ) -> None:
        group = self._resolve_group(group)
        label, code = self._one(y, group, w)
        weight = w * weigh(self._counts, code, label)
        self._model.learn_one(x, y, group=group, decision=decision, w=min(weight, MAX_WEIGHT))

    def step_many(
        self, X: Any, y: Any, *, group: Any = ABSENT, served: Any = None, origin: Any = None, w: Any = None
    ) -> tuple[Array, Array]:
        group = self._resolve_group(group)
        columns, events = self._many(X, y, group, served, origin, w)
        weights = np.minimum(events["weight"] * self._weights(events), MAX_WEIGHT)
        return self._model.step_many(columns, y, group=group, served=served, origin=origin, w=weights)
