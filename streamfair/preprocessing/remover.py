"""Feldman's disparate impact remover on a stream."""

import math
import warnings
from typing import Any

import narwhals as nw
import numpy as np
from river import base, compose

from streamfair._columns.arrays import Array
from streamfair.base.blockwise import Blockwise
from streamfair.base.compiled import check_range
from streamfair.base.encoding import CATEGORY, Columns, Features, values_of
from streamfair.base.learner import ABSENT, batch
from streamfair.preprocessing import quantiles
from streamfair.preprocessing.quantiles import BLOCK, KNOTS, SKETCH
from streamfair.state import State

_VOTERS = 25  # the largest groups set the target
_GOLDEN = (math.sqrt(5) - 1) / 2


class DisparateImpactRemover(Blockwise, base.Transformer):
    """Moves each number toward the value that has the same rank in the median group.

    At level 1 a continuous feature has the same distribution in every group, and so cannot stand in for
    the group on its own. Order within a group is kept. Text, booleans, features that hold only 0 and 1,
    and missing values pass through, as do events with no group and groups with fewer than 50 values.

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
        super().__init__(BLOCK, sketches=np.zeros((0, 0), SKETCH), targets=np.empty((0, KNOTS)))

    def __or__(self, other: Any) -> Any:
        # River's pipelines pass no keyword to `transform_one`, so the group would never reach it.
        from streamfair.preprocessing.repaired import Repaired

        last = other[-1] if isinstance(other, compose.Pipeline) else other
        return Repaired(other, self) if isinstance(last, base.Classifier) else super().__or__(other)

    def transform_one(self, x: Features, *, group: Any = ABSENT) -> Features:
        self._encoder.fill(x)
        row = self._encoder.row.copy()
        self._repair(row, np.array([self._groups.get(_given(group), -1)], np.int32), 0, 1)
        pairs = zip(
            self._encoder.names, self._encoder.row.ravel().tolist(), row.ravel().tolist(), strict=True
        )
        return x | {name: new for name, old, new in pairs if old < new or old > new}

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
        columns, events = batch(X, group=group)
        learned = np.broadcast_to(learn, len(events))
        if learned.any():
            self._include(columns)
        codes = events["group"].copy() if group is None else self._groups.codes(group, bool(learned.any()))
        raw = self._encoder.matrix(columns, len(events))
        values = raw.copy()
        for start, stop in self._spans(raw, codes, learned):
            self._repair(values, codes, start, stop)
        changed = {}
        for name, old, new in zip(self._encoder.names, raw, values, strict=True):
            if (moved := (old < new) | (old > new)).any():
                mixed = (old <= CATEGORY).any()
                changed[name] = (
                    np.where(moved, new, np.array(values_of(columns[name]), object)) if mixed else new
                )
        return changed

    def _repair(self, values: Array, codes: Array, start: int, stop: int) -> None:
        sketches, targets = self._arrays["sketches"], self._arrays["targets"]
        quantiles.repair(sketches, targets, values, codes, float(self.repair_level), start, stop)

    def _blank(self, names: list[Any]) -> dict[str, Array]:
        sketches = np.zeros((len(names), self._arrays["sketches"].shape[1]), SKETCH)
        return {"sketches": sketches, "targets": np.full((len(names), KNOTS), np.nan)}

    def _make_room(self, n_groups: int) -> None:
        sketches = self._arrays["sketches"]
        if n_groups > sketches.shape[1]:
            more = np.zeros((len(sketches), n_groups - sketches.shape[1]), SKETCH)
            self._arrays["sketches"] = np.hstack([sketches, more])

    def _update(self, step: int, block: Array, members: Array) -> None:
        self._make_room(members.max() + 1)
        sketches, fade = self._arrays["sketches"], math.exp(-BLOCK / self.memory)
        quantiles.merge(sketches, block, block.argsort(1), members, fade, step * _GOLDEN % 1)
        voters = np.argsort(-sketches["weight"], 1, kind="stable")[:, :_VOTERS]
        quantiles.aim(sketches, voters.copy(), self._arrays["targets"])

    def restore(self, state: State) -> None:
        self._make_room(state["sketches"].shape[1])
        super().restore(state)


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
