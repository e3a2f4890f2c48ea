"""Kamiran and Calders' reweighing, one event at a time."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import numbers
from streamfair.base.events import MISSING, Batch, batch, encode_binary
from streamfair.base.learner import ABSENT
from streamfair.base.tables import Features, take
from streamfair.base.validation import MAX_WEIGHT, check_weight
from streamfair.preprocessing.base_rates import Rebalancing, weigh


class Reweighing(Rebalancing):
    """Trains a classifier with weights under which the label does not depend on the group.

    An event weighs P(label) / P(label | group), from fading counts, and between 0.1 and 10. One with no
    group weighs 1. The group plays no part in deciding. These weights act on training alone: a classifier
    that itself mitigates still counts each decision with the weight that you gave it.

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
        group = self._learning_group(group)
        label = encode_binary(y, "label")
        served = encode_binary(decision, "decision")
        check_weight(w)
        weight = min(w * weigh(self._counts, self._groups.admit(group), label), MAX_WEIGHT)
        if served < 0 and self._model.weighs_decisions:
            decision = self._model.predict_one(x, group=group)
            self._model.observe_one(x, decision, group=group, w=w)
        self._model.learn_one(x, y, group=group, decision=decision, w=weight)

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
        rows = batch(X, y, self._learning_group(group), served, origin, w, production)
        self._set_groups(rows)
        weights = np.minimum(rows.events["weight"] * self._weights(rows.events), MAX_WEIGHT)
        if not self._model.weighs_decisions:
            rows.events["weight"] = weights
            return self._pass_on(rows)
        if self._takes_codes:  # Numbers are quicker to repeat than text.
            rows.columns.update(
                {name: numbers(column, self.reading.literal) for name, column in rows.columns.items()}
            )
        split_rows, places = _with_labels_apart(rows, weights)
        decisions, scores = self._pass_on(split_rows)
        return decisions[places], scores[places]

    def _pass_on(self, rows: Batch) -> tuple[Array, Array]:
        events = rows.events
        return self._model.step_many(
            rows.columns,
            events["label"],
            group=rows.group,
            served=events["decision"],
            origin=events["origin"],
            w=events["weight"],
            production=events["production"],
        )


def _with_labels_apart(rows: Batch, weights: Array) -> tuple[Batch, Array]:
    """Follow each new decision that has a label by a late label, and give the labels `weights`.

    Also return the places of the original rows in the longer batch.
    """
    has_label = rows.events["label"] >= 0
    is_split = rows.events["observe"] & has_label
    copies = np.where(is_split, 2, 1)
    source = np.arange(len(copies)).repeat(copies)
    places = copies.cumsum() - copies
    decided = places[is_split]

    events = rows.events.take(source)
    events["origin"] = np.where(events["origin"] >= 0, places[events["origin"].clip(0)], MISSING)
    events["label"][decided] = MISSING
    events["origin"][decided + 1] = decided
    events["production"][decided + 1] = MISSING
    events["weight"] = np.where(events["label"] >= 0, weights[source], events["weight"])
    columns = {name: take(column, source) for name, column in rows.columns.items()}
    return Batch(columns, events, None if rows.group is None else take(rows.group, source)), places
