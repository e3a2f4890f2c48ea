"""Each group's recent share of favorable labels, and the weights that make label and group independent."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.events import Batch
from streamfair.base.groups import Groups
from streamfair.base.jit import kernel
from streamfair.base.learner import ABSENT
from streamfair.base.storage import restore_array
from streamfair.base.tables import Features
from streamfair.preprocessing.wrapper import Wrapper
from streamfair.state import State

_MEMORY = 2_000  # labels, of a group or of everyone
_PRIOR = 10  # labels' worth of everyone's rate, which steadies a new group's
_CAP = 10.0  # No weight is above this, or below its inverse.
_EVERYONE = MAX_GROUPS  # the row of the counts that follows the groups'


@kernel
def weigh(counts: Array, group: int, label: int) -> float:
    """Add a label to `counts` (groups and everyone, labels), and return P(label) / P(label | group)."""
    if group < 0 or label < 0:
        return 1.0
    for row in (np.intp(group), np.intp(_EVERYONE)):
        counts[row, 0] *= 1 - 1 / _MEMORY
        counts[row, 1] *= 1 - 1 / _MEMORY
        counts[row, label] += 1
    overall = counts[_EVERYONE, label] / (counts[_EVERYONE, 0] + counts[_EVERYONE, 1])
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
        self._groups = Groups(self.reading)
        self._counts = np.zeros((_EVERYONE + 1, 2))

    def observe_one(self, x: Features, decision: Any, *, group: Any = ABSENT, w: float = 1.0) -> None:
        group = self._learning_group(group)
        self._model.observe_one(x, decision, group=group, w=w)
        self._groups.admit(group)  # so that groups are numbered in the same order as in a batch

    def _set_groups(self, rows: Batch) -> None:
        if rows.group is not None:
            rows.events["group"] = self._groups.codes(rows.group, admit=True)

    def _weights(self, events: Array) -> Array:
        """`weigh` for each event in turn."""
        weights = np.empty(len(events))
        _weigh_all(self._counts, events, weights)
        return weights

    def state(self) -> State:
        return super().state() | {"groups": self._groups.state(), "counts": self._counts}

    def restore(self, state: State) -> None:
        super().restore(state)
        restore_array(self._counts, state["counts"], "counts")
        self._groups.restore(state["groups"])
