"""Each group's recent share of favorable labels, and the weights that make label and group independent."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.compiled import check_range
from streamfair.base.encoding import MAX_GROUPS, Columns, Features, Groups, as_key
from streamfair.base.jit import kernel
from streamfair.base.learner import ABSENT, MAX_WEIGHT, batch, encode_binary
from streamfair.base.storage import restore_array
from streamfair.preprocessing.wrapper import Wrapper
from streamfair.state import State

_MEMORY = 2_000  # labels, of a group or of everyone
_PRIOR = 10  # labels' worth of everyone's rate, which steadies a new group's
_CAP = 10.0


@kernel
def weigh(counts: Array, group: int, label: int) -> float:
    """Count a label, and return P(label) / P(label | group). The last row of `counts` is for everyone."""
    if group < 0 or label < 0:
        return 1.0
    for row in (np.intp(group), np.intp(-1)):
        counts[row, 0] *= 1 - 1 / _MEMORY
        counts[row, 1] *= 1 - 1 / _MEMORY
        counts[row, label] += 1
    overall = counts[-1, label] / (counts[-1, 0] + counts[-1, 1])
    own = (counts[group, label] + _PRIOR * overall) / (counts[group, 0] + counts[group, 1] + _PRIOR)
    return float(min(max(overall / own, 1 / _CAP), _CAP))


@kernel
def _weigh_all(counts: Array, events: Array, weights: Array) -> None:
    for i in range(len(weights)):
        weights[i] = weigh(counts, events[i]["group"], events[i]["label"])


class Rebalancing(Wrapper):
    """A wrapper that keeps fading counts of labels by group."""

    def __init__(self, classifier: Any) -> None:
        super().__init__(classifier)
        self._groups, self._counts = Groups(), np.zeros((MAX_GROUPS + 1, 2))

    def observe_one(self, x: Features, decision: Any, *, group: Any = ABSENT) -> None:
        group = self._resolve_group(group)
        super().observe_one(x, decision, group=group)
        self._groups.admit(group)  # groups are numbered in the same order as in a batch

    def _one(self, y: Any, group: Any, w: float) -> tuple[int, int]:
        """Check one event, and return its label and its group as numbers."""
        if not 0 <= w <= MAX_WEIGHT:
            check_range("w", w, 0.0, MAX_WEIGHT)
        return encode_binary(y, "label"), self._groups.admit(group)

    def _many(self, X: Any, y: Any, group: Any, *late_and_weights: Any) -> tuple[Columns, Array]:
        """`batch`, with each event's group filled in."""
        columns, events = batch(X, y, group, *late_and_weights)
        if group is not None:
            events["group"] = self._groups.codes(group, admit=True)
        return columns, events

    def _weights(self, events: Array) -> Array:
        """`weigh` for each event in turn."""
        weights = np.empty(len(events))
        _weigh_all(self._counts, events, weights)
        return weights

    def state(self) -> State:
        return super().state() | {"groups": list(self._groups), "counts": self._counts}

    def restore(self, state: State) -> None:
        super().restore(state)
        restore_array(self._counts, state["counts"], "counts")
        self._groups = Groups((as_key(group), code) for code, group in enumerate(state["groups"]))
