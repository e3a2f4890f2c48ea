"""Estimators that need no labels, and change once for each full block of events.

Between two updates such an estimator stands still, so a batch can be handled a block at a time and give
exactly the results of one event at a time.
"""

import abc
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import Encoder, as_key
from streamfair.base.groups import NO_GROUP, Groups
from streamfair.base.storage import Stored, damaged, restore_array
from streamfair.base.tables import Features
from streamfair.base.validation import within
from streamfair.state import State


class Blockwise(Stored):
    """Gathers events into a block of `size`, and calls `_update` whenever it is full."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._seen = 0
        self._encoder = Encoder()
        self._groups = Groups()
        self._block = np.empty((0, size))  # (features, events) that await an update
        self._members = np.full(size, NO_GROUP, np.int16)  # their groups

    @abc.abstractmethod
    def _widen(self, names: list[Any], places: Array) -> None:
        """Make room for the features `names`, among which those so far lie at `places`."""

    @abc.abstractmethod
    def _update(self, step: int, block: Array, members: Array) -> None:
        """Learn from a full block, with a row for each feature. Steps count from 1."""

    def learn_one(self, x: Features, *, group: Any = None) -> None:
        if not self._encoder.fill(x):
            self._include(x)
            self._encoder.fill(x)
        self._learn(self._encoder.row, self._groups.admit(group))

    def _include(self, names: Iterable[Any]) -> None:
        wider = self._encoder.including(names)
        if wider is self._encoder:
            return
        places = self._encoder.places_in(wider)
        block = np.full((len(wider.names), self._size), np.nan)
        block[places] = self._block
        self._widen(wider.names, places)
        self._block = block
        self._encoder = wider

    def _spans(self, values: Array, groups: Array, is_learned: Array) -> Iterator[tuple[int, int]]:
        """Yield spans of a batch in which nothing changes. After each, learn its events that are marked."""
        learned_rows = np.flatnonzero(is_learned)
        learns_all = len(learned_rows) == len(is_learned)
        room = self._size - self._seen % self._size
        block_ends = learned_rows[room - 1 :: self._size] + 1
        start = 0
        for stop in [*block_ends.tolist(), len(is_learned)]:
            yield start, stop
            rows = slice(start, stop) if learns_all else start + np.flatnonzero(is_learned[start:stop])
            self._learn(values[:, rows], groups[rows])
            start = stop

    def _learn(self, values: Array, groups: Array | int) -> None:
        start = self._seen % self._size
        stop = start + values.shape[1]
        self._block[:, start:stop] = values
        self._members[start:stop] = groups
        self._seen += stop - start
        if stop == self._size:
            self._update(self._seen // self._size, self._block, self._members)

    def state(self) -> State:
        return {
            "seen": self._seen,
            "features": self._encoder.names,
            "groups": self._groups.state(),
            "block": self._block,
            "members": self._members,
        }

    def restore(self, state: State) -> None:
        self._include(map(as_key, state["features"]))
        self._groups.restore(state["groups"])
        restore_array(self._block, state["block"], "block")
        restore_array(self._members, state["members"], "members")
        self._seen = state["seen"]
        if not within(self._members, NO_GROUP, len(self._groups) - 1):
            raise damaged()
