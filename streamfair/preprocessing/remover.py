"""Feldman's disparate impact remover on a stream."""

import math
import warnings
from typing import Any

import narwhals as nw
import numpy as np
from river import base

from streamfair._columns.arrays import Array
from streamfair.base.blockwise import Blockwise
from streamfair.base.categories import CATEGORY
from streamfair.base.encoding import numbers
from streamfair.base.events import batch
from streamfair.base.learner import ABSENT
from streamfair.base.river_adapter import last_step
from streamfair.base.storage import restore_array
from streamfair.base.tables import Columns, Features, values_of
from streamfair.base.validation import check_range
from streamfair.preprocessing import quantiles
from streamfair.preprocessing.quantiles import BLOCK, KNOTS, SKETCH
from streamfair.state import State

_VOTERS = 25  # the largest groups set the target
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly between whole numbers.


class DisparateImpactRemover(Blockwise, base.Transformer):
    """Moves each number toward the value that has the same rank in the median group.

    At level 1 a continuous feature has the same distribution in every group, and so cannot stand in for
    the group on its own. Order within a group is kept. Categories, booleans, features that hold only 0
    and 1, and missing values pass through, as do events with no group and groups with fewer than 50 values.
    Text that spells a number is a number.

    It needs the group when deciding, which is unlawful in some settings, such as US lending and hiring.

    Parameters
    ----------
    repair_level
        From 0 (no change) to 1 (full repair).
    memory
        The number of events over which old values fade to about a third of their weight. After a clear
        shift they are dropped at once.

    Examples
    --------
    >>> remover = DisparateImpactRemover(repair_level=1.0)
    >>> for i in range(1_000):
    ...     remover.learn_one({"height": 160 + i % 21}, group="f")
    ...     remover.learn_one({"height": 170 + i % 21}, group="m")
    >>> remover.transform_one({"height": 170, "city": "Oslo"}, group="f")
    {'height': 175.0, 'city': 'Oslo'}

    `remover | classifier` gives a `Repaired`, which hands the group to both.

    References
    ----------
    Feldman, Friedler, Moeller, Scheidegger and Venkatasubramanian. Certifying and removing disparate
    impact. KDD 2015.
    """

    uses_group_to_decide = True

    def __init__(self, repair_level: float = 1.0, memory: int = 4_000) -> None:
        check_range("repair_level", repair_level, 0.0, 1.0)
        check_range("memory", memory, BLOCK, 10**12)
        self.repair_level = repair_level
        self.memory = memory
        super().__init__(BLOCK)
        self._sketches = np.zeros((0, 0), SKETCH)  # (features, groups)
        self._targets = np.empty((0, KNOTS))  # for each feature, the knots of the median group

    def __or__(self, other: Any) -> Any:
        # River's pipelines pass no keyword to `transform_one`, so the group would never reach it.
        from streamfair.preprocessing.repaired import Repaired

        if isinstance(last_step(other), base.Classifier):
            return Repaired(other, self)
        return super().__or__(other)

    def transform_one(self, x: Features, *, group: Any = ABSENT) -> Features:
        self._encoder.fill(x)
        raw = self._encoder.row
        repaired = raw.copy()
        self._repair(repaired, np.array([self._groups.find(_given(group))], np.int32), 0, 1)
        features = zip(self._encoder.names, raw.ravel().tolist(), repaired.ravel().tolist(), strict=True)
        return x | {name: new for name, old, new in features if old < new or old > new}  # NaN has not moved.

    def learn_many(self, X: Any, *, group: Any = None) -> None:
        self.changes(X, group, learn=True)

    def transform_many(self, X: Any, *, group: Any = ABSENT) -> Any:
        """`transform_one` for each row of a frame, Arrow table, 2-D array or dict, in the same type."""
        return _like(X, self.changes(X, _given(group), learn=False))

    def transform_learn_many(self, X: Any, *, group: Any) -> Any:
        """Transform each row and then learn from it."""
        return _like(X, self.changes(X, group, learn=True))

    def changes(self, X: Any, group: Any, learn: Array | bool) -> Columns:
        """The columns that repair changes. Rows marked in `learn` are learned, each after its repair."""
        columns, events, group = batch(X, group=group)
        is_learned = np.broadcast_to(learn, len(events))
        if is_learned.any():
            self._include(columns)
        codes = events["group"].copy() if group is None else self._groups.codes(group, bool(is_learned.any()))
        raw = self._encoder.matrix(columns, len(events))
        repaired = raw.copy()
        for start, stop in self._spans(raw, codes, is_learned):
            self._repair(repaired, codes, start, stop)

        changed = {}
        for name, old, new in zip(self._encoder.names, raw, repaired, strict=True):
            has_moved = (old < new) | (old > new)
            if not has_moved.any():
                continue
            changed[name] = new
            if (numbers(columns[name], literal=True) <= CATEGORY).any():  # Unmoved text stays as it came.
                changed[name] = np.where(has_moved, new, np.array(values_of(columns[name]), object))
        return changed

    def _repair(self, values: Array, codes: Array, start: int, stop: int) -> None:
        quantiles.repair(self._sketches, self._targets, values, codes, float(self.repair_level), start, stop)

    def _widen(self, names: list[Any], places: Array) -> None:
        sketches = np.zeros((len(names), self._sketches.shape[1]), SKETCH)
        targets = np.full((len(names), KNOTS), np.nan)
        sketches[places] = self._sketches
        targets[places] = self._targets
        self._sketches = sketches
        self._targets = targets

    def _make_room(self, n_groups: int) -> None:
        n_features, n_sketched = self._sketches.shape
        if n_groups > n_sketched:
            self._sketches = np.hstack(
                [self._sketches, np.zeros((n_features, n_groups - n_sketched), SKETCH)]
            )

    def _update(self, step: int, block: Array, members: Array) -> None:
        self._make_room(members.max() + 1)
        fade = math.exp(-BLOCK / self.memory)
        quantiles.merge(self._sketches, block, block.argsort(1), members, fade, step * _GOLDEN_RATIO % 1)
        voters = np.argsort(-self._sketches["weight"], 1, kind="stable")[:, :_VOTERS]
        quantiles.aim(self._sketches, voters.copy(), self._targets)

    def state(self) -> State:
        return super().state() | {"sketches": self._sketches, "targets": self._targets}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._make_room(state["sketches"].shape[1])
        restore_array(self._sketches, state["sketches"], "sketches")
        restore_array(self._targets, state["targets"], "targets")


def _given(group: Any) -> Any:
    if group is ABSENT:
        warnings.warn(
            "DisparateImpactRemover repairs nothing without the group. Pass group=, or group=None when it is "
            "not known. River's pipelines do not pass it on: write remover | (step | classifier).",
            stacklevel=3,
        )
    return None if group is ABSENT else group


def _like(X: Any, changed: Columns) -> Any:
    """A copy of a table with some columns replaced."""
    if isinstance(X, dict):
        return X | changed
    if isinstance(X, np.ndarray):
        table = X.astype(np.promote_types(X.dtype, float))
        for place, column in changed.items():
            table[:, place] = column
        return table
    frame = nw.from_native(X, eager_only=True)
    columns = (nw.new_series(name, column, backend=frame.implementation) for name, column in changed.items())
    return frame.with_columns(columns).to_native()
