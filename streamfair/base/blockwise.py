"""Estimators that need no labels, and change once for each full block of events.

Between two updates such an estimator stands still, so a batch can be handled a block at a time and give
exactly the results of one event at a time.
"""

import abc
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.compiled import within
from streamfair.base.encoding import MAX_GROUPS, Encoder, Features, Groups, as_key
from streamfair.base.storage import Stored, restore_array
from streamfair.errors import InputError
from streamfair.state import State


def carry(old: Array, new: Array, before: Encoder, after: Encoder) -> Array:
    """Copy each feature's row into a longer array. Rows ahead of the features' stay where they are."""
    ahead = len(old) - len(before.names)
    places = {name: place for place, name in enumerate(after.names, ahead)}
    new[[*range(ahead), *map(places.__getitem__, before.names)]] = old
    return new


class Blockwise(Stored, abc.ABC):
    """Its state is `_arrays`. The events that await an update are `block`, and their groups `members`."""

    def __init__(self, size: int, **arrays: Array) -> None:
        self._size, self._seen = size, 0
        self._encoder, self._groups = Encoder(), Groups()
        self._arrays = dict(arrays, block=np.empty((0, size)), members=np.full(size, -1, np.int16))

    @abc.abstractmethod
    def _blank(self, names: list[Any]) -> dict[str, Array]:
        """The arrays that have a row for each feature, as they are before any value is learned."""

    @abc.abstractmethod
    def _update(self, step: int, block: Array, members: Array) -> None:
        """Learn from a full block, with a row for each feature. Steps count from 1."""

    def learn_one(self, x: Features, *, group: Any = None) -> None:
        if not self._encoder.fill(x):
            self._include(x)
            self._encoder.fill(x)
        self._learn(self._encoder.row, self._groups.admit(group))

    def _include(self, names: Iterable[Any]) -> None:
        encoder = self._encoder.including(names)
        if encoder is not self._encoder:
            block = np.full((len(encoder.names), self._size), np.nan)
            for name, blank in (self._blank(encoder.names) | {"block": block}).items():
                self._arrays[name] = carry(self._arrays[name], blank, self._encoder, encoder)
            self._encoder = encoder

    def _spans(self, values: Array, groups: Array, learned: Array) -> Iterator[tuple[int, int]]:
        """Yield spans of a batch in which nothing changes. After each, learn its events that are marked."""
        rows, start = np.flatnonzero(learned), 0
        for stop in [
            *(rows[self._size - 1 - self._seen % self._size :: self._size] + 1).tolist(),
            len(learned),
        ]:
            yield start, stop
            own = (
                slice(start, stop) if len(rows) == len(learned) else start + learned[start:stop].nonzero()[0]
            )
            self._learn(values[:, own], groups[own])
            start = stop

    def _learn(self, values: Array, groups: Array | int) -> None:
        block, members = self._arrays["block"], self._arrays["members"]
        at, n = self._seen % self._size, values.shape[1]
        block[:, at : at + n], members[at : at + n] = values, groups
        self._seen += n
        if at + n == self._size:
            self._update(self._seen // self._size, block, members)

    def state(self) -> State:
        return {
            "seen": self._seen,
            "features": self._encoder.names,
            "groups": list(self._groups),
            **self._arrays,
        }

    def restore(self, state: State) -> None:
        if not within(state["members"], -1, min(len(state["groups"]), MAX_GROUPS) - 1):
            raise InputError("The saved model is damaged. Restore an earlier copy, or start afresh.")
        self._include(map(as_key, state["features"]))
        for name, live in self._arrays.items():
            restore_array(live, state[name], name)
        self._seen = state["seen"]
        self._groups = Groups((as_key(group), code) for code, group in enumerate(state["groups"]))
