"""What every learner offers, and the batch methods that follow from `step_many`."""

import abc
import warnings
from typing import Any

import numpy as np
from river import base

from streamfair._columns.arrays import Array
from streamfair.base.events import encode_binaries
from streamfair.base.probabilities import Probabilities
from streamfair.base.storage import Stored
from streamfair.base.tables import Columns, Features, aligned, columns_of, frame_like, series_like
from streamfair.errors import InputError

ABSENT: Any = ...  # the default of `group`, which tells a forgotten keyword from an unknown group
NEEDS_KNOWN_GROUPS = (
    "needs each person's group, and cannot take probabilities. FairBoosting and FairHoeffdingTree can, "
    "with no pre-processing."
)


class Learner(Stored, base.Classifier):
    """A River classifier that also hears each event's group. True is the favorable outcome.

    Attributes
    ----------
    uses_group_to_decide
        Whether two people who differ only in their group can get different decisions.
    takes_probabilities
        Whether `group` may be a dict from each group to its probability, or to a column of them.

    Examples
    --------
    A decision can be served now, and its label learned when it comes.

    >>> from streamfair import learners
    >>> model, x = learners.FairBoosting(), {"income": 52_000, "job": "salaried"}
    >>> decision = model.predict_one(x)
    >>> model.observe_one(x, decision, group="B")
    >>> model.learn_one(x, True, group="B", decision=decision)
    """

    uses_group_to_decide = False
    takes_probabilities = False

    @property
    def mitigates(self) -> bool:
        """Whether it acts on the groups that it learns with."""
        return True

    @property
    def weighs_decisions(self) -> bool:
        """Whether the weight of a decision that it observes has any effect."""
        return self.mitigates

    @abc.abstractmethod
    def learn_one(
        self, x: Features, y: Any, *, group: Any = None, decision: Any = None, w: float = 1.0
    ) -> None:
        """Learn from a label. Without the `decision` served earlier, decide and observe first."""

    @abc.abstractmethod
    def observe_one(self, x: Features, decision: Any, *, group: Any = None, w: float = 1.0) -> None:
        """Record a served decision, whose label comes later or never."""

    @abc.abstractmethod
    def score_one(self, x: Features, *, group: Any = None) -> float:
        """The raw score, before any boundary. Higher is more favorable."""

    @abc.abstractmethod
    def predict_proba_one(self, x: Features, *, group: Any = None) -> dict[Any, float]:  # type: ignore[override]
        """The score, remapped so that 0.5 is the boundary in use. For a probability, see `score_one`."""

    @abc.abstractmethod
    def proba_many(self, X: Any, *, group: Any = None) -> Array:
        """`predict_proba_one(x)[True]` for each row. It changes no state."""

    @abc.abstractmethod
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
        """Handle rows in order, as the one-event methods would. Return the decisions and the raw scores.

        A row is decided, observed, and then learned unless its `y` is -1 or missing. It is instead a
        late label, and its decision is echoed, when `served` holds the decision made in an earlier batch
        or `origin` holds the index of the earlier row that made it. Both are -1 on other rows.
        `production` holds what the model in production decided on each row, or -1.
        """

    def predict_one(self, x: Features, *, group: Any = ABSENT) -> bool:  # type: ignore[override]
        return self.predict_proba_one(x, group=self._deciding_group(group))[True] > 0.5

    def predict_learn_many(self, X: Any, y: Any, *, group: Any = ABSENT) -> Array:
        """Decide on each row and then learn from it, unless its label is missing. Return the decisions."""
        group = self._learning_group(group)
        columns = columns_of(X)
        return self.step_many(columns, _labels(columns, y, group), group=group)[0]

    def learn_many(self, X: Any, y: Any, *, group: Any = ABSENT, w: Any = None) -> None:
        group = self._learning_group(group)
        columns = columns_of(X)
        self.step_many(columns, _labels(columns, y, group, w), group=group, w=w)

    def predict_many(self, X: Any, *, group: Any = ABSENT) -> Any:
        """The decisions, as a series for a pandas or polars frame and else as an array."""
        decisions = self.proba_many(X, group=self._deciding_group(group)) > 0.5
        return series_like(X, decisions) if hasattr(X, "dtypes") else decisions

    def predict_proba_many(self, X: Any, *, group: Any = ABSENT) -> Any:
        """The columns False and True, as a frame for a pandas or polars frame and else as an array."""
        proba = self.proba_many(X, group=self._deciding_group(group))
        if hasattr(X, "dtypes"):
            return frame_like(X, {False: 1 - proba, True: proba})
        return np.column_stack([1 - proba, proba])

    def score_and_learn_one(self, x: Features, group: Any, label: int, w: float) -> float:
        """For a learner inside another: score an event, and learn it afresh unless its label is -1."""
        score = self.score_one(x, group=group)
        if label >= 0:
            self.learn_one(x, bool(label), group=group, w=w)
        return score

    def score_and_learn_many(self, columns: Columns, events: Array, group: Any) -> Array:
        """`score_and_learn_one` for each `EVENT` of a checked batch, which is left as it is."""
        labels = events["label"]
        served = np.where(labels >= 0, -1, 0).astype(np.int8)  # A served row with no label changes nothing.
        return self.step_many(columns, labels, group=group, served=served, w=events["weight"])[1]

    def _deciding_group(self, group: Any) -> Any:
        """The `group` keyword of a public method that only decides."""
        if group is not ABSENT:
            return self._probabilities(group) if type(group) is dict else group
        if self.uses_group_to_decide:
            self._warn_of_no_group()
        return None

    def _learning_group(self, group: Any) -> Any:
        """The `group` keyword of a public method that learns or observes."""
        if group is not ABSENT:
            return self._probabilities(group) if type(group) is dict else group
        if self.mitigates:
            self._warn_of_no_group()
        return None

    def _probabilities(self, by_group: dict[Any, Any]) -> Probabilities:
        if not self.takes_probabilities:
            raise InputError(f"{type(self).__name__} {NEEDS_KNOWN_GROUPS}")
        return Probabilities.read(by_group)

    def _warn_of_no_group(self) -> None:
        warnings.warn(
            f"{self} needs the group, and mitigates nothing without it. "
            "Pass group=, or group=None for someone whose group is not known.",
            stacklevel=4,  # the caller of the public method
        )


def _labels(columns: Columns, y: Any, group: Any, w: Any = None) -> Array | None:
    """Labels in which -1 is refused. They lose their index here, so it is checked first."""
    if y is None:
        return None
    given, _ = aligned(columns, {"y": y, "group": group, "w": w})
    return encode_binaries(given["y"], "label", coded=False)
