"""What every learner offers, and the batch methods that follow from `step_many`."""

import abc
import warnings
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from streamfair._columns.arrays import Array, map_distinct
from streamfair.base.encoding import Columns, Features, columns_of, is_missing, length
from streamfair.base.storage import Stored
from streamfair.errors import InputError

# One row of work for a kernel, which fills in `score`, `proba` and, where it is -1, `decision`.
EVENT = np.dtype(
    [
        ("weight", "f8"),
        ("origin", "i8"),  # the earlier row whose decision this one repeats, or -1
        ("group", "i4"),
        ("label", "i1"),  # -1: nothing to learn
        ("decision", "i1"),
        ("observe", "?"),  # whether the decision is new to the parity feedback
        ("score", "f8"),
        ("proba", "f8"),
    ],
    align=True,
)
MAX_WEIGHT = 1e9
ABSENT: Any = ...  # the default of `group`, which tells a forgotten keyword from an unknown group
_TRUTH = {False: 0, True: 1}


def encode_binary(value: Any, name: str) -> int:
    """A label or a decision as 0 or 1, or -1 when it is missing. Nothing else is guessed at."""
    if is_missing(value):
        return -1
    if value not in _TRUTH:
        raise InputError(f"The {name} is {value!r}. Pass True when it is favorable and False when it is not.")
    return _TRUTH[value]


def _truths(column: Any, name: str, coded: bool = True) -> Array:
    """`truth` for a column. In int8, or when `coded`, -1 is missing; else it might be meant as a class."""
    if isinstance(column, np.ndarray) and column.dtype in (np.bool_, np.int8):
        values = column.view(np.int8)
        if ((values >= -1) & (values <= 1)).all():
            return values
    return map_distinct(
        column, lambda v: -1 if coded and type(v) is int and v == -1 else encode_binary(v, name), np.int8
    )


def batch(
    X: Any, y: Any = None, group: Any = None, served: Any = None, origin: Any = None, w: Any = None
) -> tuple[Columns, Array]:
    """Check the arguments of `step_many`, and return the columns of `X` and an `EVENT` for each row."""
    columns = columns_of(X)
    extras = {"y=": y, "group=": group, "served=": served, "origin=": origin, "w=": w}
    events = np.zeros(length(columns | extras), EVENT)
    events["weight"] = 1.0 if w is None else w
    events["origin"] = -1 if origin is None else origin
    events["group"] = -1
    events["label"] = -1 if y is None else _truths(y, "label")
    events["decision"] = -1 if served is None else _truths(served, "served decision")
    events["observe"] = (events["decision"] < 0) & (events["origin"] < 0)
    if origin is not None and (events["origin"] >= np.arange(len(events))).any():
        raise InputError("Each origin must be the index of an earlier row of the same batch, or -1.")
    if w is not None and not ((events["weight"] >= 0) & (events["weight"] <= MAX_WEIGHT)).all():
        raise InputError(f"Each weight must be from 0 to {MAX_WEIGHT:g}.")
    return columns, events


class Learner(Stored, base.Classifier):
    """A River classifier that also hears each event's group. True is the favorable outcome."""

    uses_group_to_decide = False

    @abc.abstractmethod
    def learn_one(
        self, x: Features, y: Any, *, group: Any = None, decision: Any = None, w: float = 1.0
    ) -> None:
        """Learn from a label. Without the `decision` served earlier, decide and observe first."""

    @abc.abstractmethod
    def observe_one(self, x: Features, decision: Any, *, group: Any = None) -> None:
        """Record a served decision, whose label comes later or never."""

    @abc.abstractmethod
    def score_one(self, x: Features, *, group: Any = None) -> float:
        """The raw score, before any boundary. Higher is more favorable."""

    @abc.abstractmethod
    def predict_proba_one(self, x: Features, *, group: Any = None) -> dict[Any, float]:  # type: ignore[override]
        """The score, remapped so that 0.5 is the boundary in use. It is not calibrated."""

    @abc.abstractmethod
    def proba_many(self, X: Any, *, group: Any = None) -> Array:
        """`predict_proba_one(x)[True]` for each row. It changes no state."""

    @abc.abstractmethod
    def step_many(
        self, X: Any, y: Any, *, group: Any = None, served: Any = None, origin: Any = None, w: Any = None
    ) -> tuple[Array, Array]:
        """Handle rows in order, as the one-event methods would. Return the decisions and the raw scores.

        A row is decided, observed, and then learned unless its `y` is -1 or missing. It is instead a
        late label, and its decision is echoed, when `served` holds the decision made in an earlier batch
        or `origin` holds the index of the earlier row that made it. Both are -1 on other rows.
        """

    def _resolve_group(self, group: Any) -> Any:
        if group is not ABSENT:
            return group
        if self.uses_group_to_decide:
            warnings.warn(
                f"{self} needs the group, and mitigates nothing without it. "
                "Pass group=, or group=None for someone whose group is not known.",
                stacklevel=3,
            )
        return None

    def predict_one(self, x: Features, *, group: Any = ABSENT) -> bool:  # type: ignore[override]
        return self.predict_proba_one(x, group=self._resolve_group(group))[True] > 0.5

    def predict_learn_many(self, X: Any, y: Any, *, group: Any = ABSENT) -> Array:
        """Decide on each row and then learn from it, unless its label is missing. Return the decisions."""
        labels = None if y is None else _truths(y, "label", coded=False)
        return self.step_many(X, labels, group=self._resolve_group(group))[0]

    def learn_many(self, X: Any, y: Any, *, group: Any = ABSENT, w: Any = None) -> None:
        self.step_many(X, _truths(y, "label", coded=False), group=self._resolve_group(group), w=w)

    def predict_many(self, X: Any, *, group: Any = ABSENT) -> Any:
        """The decisions, as a series for a pandas or polars frame and else as an array."""
        decisions = self.proba_many(X, group=self._resolve_group(group)) > 0.5
        if not hasattr(X, "dtypes"):
            return decisions
        return dataframe.to_native_series(decisions, name=None, like=dataframe.into_frame(X))

    def predict_proba_many(self, X: Any, *, group: Any = ABSENT) -> Any:
        """The columns False and True, as a frame for a pandas or polars frame and else as an array."""
        proba = self.proba_many(X, group=self._resolve_group(group))
        both = np.column_stack([1 - proba, proba])
        if not hasattr(X, "dtypes"):
            return both
        return dataframe.to_native_frame(both, like=dataframe.into_frame(X), columns=[False, True])
