"""Mitigation for groups that are only probable.

Each event is put in a *stand-in*: the group whose probability is highest next to that group's share of the
stream. A stand-in is a mixture of the true groups, and calibrated probabilities tell which. So a gap between
stand-ins is the true gap, shrunk by a known factor, the *clarity*, and the learner tightens its limit by it.
This holds if a decision depends on the probabilities only through the true group.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.groups import NO_GROUP, Groups
from streamfair.base.jit import inlined, jit
from streamfair.base.probabilities import Probabilities
from streamfair.base.storage import damaged

_EVEN_START = 1e-9  # the share that every group has had before the first event


class Mixtures(NamedTuple):
    """The probabilities so far, added up by the codes of the groups."""

    shares: Array  # (stand-ins, true groups)
    by_stand_in: Array
    by_group: Array


@inlined
def _clarity(mixtures: Mixtures, group: int) -> float:
    """The true group's share of its own stand-in, less its share of everyone else."""
    inside = mixtures.by_stand_in[group]
    outside = mixtures.by_stand_in.sum() - inside
    if inside <= 0 or outside <= 0:
        return 0.0
    own = mixtures.shares[group, group]
    return float(min(max(own / inside - (mixtures.by_group[group] - own) / outside, 0.0), 1.0))


@jit
def _assign(events: Array, shares: Array, codes: Array, mixtures: Mixtures) -> None:
    for i in range(len(events)):
        event = events[i]
        group = NO_GROUP
        highest = 0.0
        for column, code in enumerate(codes):
            # Counting the event's own share bounds the lift of a group that has hardly been seen.
            lift = shares[i, column] / (mixtures.by_group[code] + shares[i, column] + _EVEN_START)
            if lift > highest:
                group = code
                highest = lift
        event["group"] = group
        if group == NO_GROUP:
            continue
        if event["observe"]:
            for column, code in enumerate(codes):
                mixtures.shares[group, code] += shares[i, column]
                mixtures.by_stand_in[group] += shares[i, column]
                mixtures.by_group[code] += shares[i, column]
        event["blur"] = 1 - _clarity(mixtures, group)


class StandIns:
    """Puts events in stand-ins, and keeps the mixture of each."""

    def __init__(self) -> None:
        self._mixtures = Mixtures(np.zeros((0, 0)), np.zeros(0), np.zeros(0))

    def __bool__(self) -> bool:
        """Whether any event has had probabilities."""
        return bool(self._mixtures.by_stand_in.any())

    def assign(self, events: Array, probabilities: Probabilities, groups: Groups) -> None:
        """Fill in each event's `group` and `blur`."""
        codes = np.array([groups.admit(name) for name in probabilities.names])
        if (more := len(groups) - len(self._mixtures.by_group)) > 0:
            self._mixtures = Mixtures(*(np.pad(array, (0, more)) for array in self._mixtures))
        is_group = codes != NO_GROUP
        _assign(
            events, np.ascontiguousarray(probabilities.shares[:, is_group]), codes[is_group], self._mixtures
        )

    def unmix(self, rates: Array, events: Array) -> tuple[Array, Array]:
        """The true groups' rates and effective numbers of events, from the stand-ins', by code."""
        mixtures = self._mixtures
        seen = np.flatnonzero((mixtures.by_stand_in > 0) & (events[: len(mixtures.by_group)] > 0))
        shares = mixtures.shares[np.ix_(seen, seen)]
        coefficients = np.linalg.pinv(shares / shares.sum(1, keepdims=True), rcond=0)
        true_rates = rates.copy()
        true_events = events.copy()
        true_rates[seen] = (coefficients @ rates[seen]).clip(0, 1)
        true_events[seen] = 1 / (coefficients**2 @ (1 / events[seen]))
        return true_rates, true_events

    def state(self) -> dict[str, Array]:
        return self._mixtures._asdict()

    def restore(self, state: dict[str, Array]) -> None:
        n = len(state["by_group"])
        self._mixtures = Mixtures(
            state["shares"].copy(), state["by_stand_in"].copy(), state["by_group"].copy()
        )
        if [array.shape for array in self._mixtures] != [(n, n), (n,), (n,)]:
            raise damaged()
