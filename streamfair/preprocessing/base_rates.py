"""Each group's recent share of favorable labels, and the weights that make label and group independent."""

import numpy as np

from streamfair.columns import Array
from streamfair.jit import kernel
from streamfair.learners.encoding import MAX_GROUPS, Groups, as_key
from streamfair.learners.storage import restore_array
from streamfair.state import State

_MEMORY = 2_000  # labels, of a group or of everyone
_PRIOR = 10  # labels' worth of everyone's rate, which steadies a new group's
_MAX_WEIGHT = 10.0


@kernel
def weigh(counts: Array, group: int, label: int) -> float:
    """Count a label, and return P(label) / P(label | group). The last row of `counts` is for everyone."""
    if group < 0 or label < 0:
        return 1.0
    for row in (group, len(counts) - 1):
        counts[row, 0] *= 1 - 1 / _MEMORY
        counts[row, 1] *= 1 - 1 / _MEMORY
        counts[row, label] += 1
    overall = counts[-1, label] / (counts[-1, 0] + counts[-1, 1])
    own = (counts[group, label] + _PRIOR * overall) / (counts[group, 0] + counts[group, 1] + _PRIOR)
    return float(min(max(overall / own, 1 / _MAX_WEIGHT), _MAX_WEIGHT))


@kernel
def _weigh_all(counts: Array, groups: Array, labels: Array, weights: Array) -> None:
    for i in range(len(weights)):
        weights[i] = weigh(counts, groups[i], labels[i])


class BaseRates:
    """Fading counts of labels by group."""

    def __init__(self) -> None:
        self.groups = Groups()
        self.counts = np.zeros((MAX_GROUPS + 1, 2))

    def weights(self, groups: Array, labels: Array) -> Array:
        """`weigh` for each row in turn."""
        weights = np.empty(len(labels))
        _weigh_all(self.counts, groups.astype(np.intp), labels.astype(np.intp), weights)
        return weights

    def state(self) -> State:
        return {"groups": list(self.groups), "counts": self.counts}

    def restore(self, state: State) -> None:
        restore_array(self.counts, state["counts"], "counts")
        self.groups = Groups((as_key(group), code) for code, group in enumerate(state["groups"]))
