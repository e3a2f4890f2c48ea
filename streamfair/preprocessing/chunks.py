"""Wrappers that hold labeled events back, correct a chunk of them, and only then train on it."""

import abc
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.blockwise import carry
from streamfair.base.compiled import check_range
from streamfair.base.encoding import Columns, Encoder, Features, as_key, values_of
from streamfair.base.learner import ABSENT, EVENT, encode_binary
from streamfair.base.storage import restore_array
from streamfair.learners import Learner
from streamfair.preprocessing.base_rates import Rebalancing
from streamfair.state import State

_FIRST_CHUNK = 32  # chunks double from here, so that the classifier does not start with a long blind spell


class Chunked(Rebalancing):
    """Holds a chunk as `values`, with a row for each feature, and as an `EVENT` for each column."""

    def __init__(self, classifier: Any, chunk_size: int, seed: int) -> None:
        super().__init__(classifier)
        check_range("chunk_size", chunk_size, _FIRST_CHUNK, 100_000)
        check_range("seed", seed, 0, 2**63)
        self.chunk_size = chunk_size
        self.seed = seed
        self._encoder = Encoder()
        self._learned = self._held = 0
        # Our learners read a category's code as they read its text. River's need the values as they came.
        while isinstance(classifier, Learner):
            classifier = getattr(classifier, "classifier", None)
        self._coded = classifier is None
        self._values = np.empty((0, chunk_size), float if self._coded else object)
        self._events = np.zeros(chunk_size, EVENT)

    @abc.abstractmethod
    def _correct(self, values: Array, events: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The chunk to train on. It may change `events`, whose `proba` holds each one's reweighing weight."""

    def learn_one(
        self, x: Features, y: Any, *, group: Any = ABSENT, decision: Any = None, w: float = 1.0
    ) -> None:
        served, group = encode_binary(decision, "decision"), self._resolve_group(group)
        label, code = self._one(y, group, w)
        if label >= 0 and not self._encoder.fill(x):
            self._include(x)
            self._encoder.fill(x)
        if served < 0:
            served = self._model.predict_one(x, group=group)
            self._model.observe_one(x, served, group=group)
        if label >= 0:
            row = self._encoder.row[:, 0] if self._coded else [x.get(name) for name in self._encoder.names]
            self._values[:, self._held] = row
            self._events[self._held] = w, -1, code, label, served, False, 0, 0
            self._hold(1)

    def step_many(
        self, X: Any, y: Any, *, group: Any = ABSENT, served: Any = None, origin: Any = None, w: Any = None
    ) -> tuple[Array, Array]:
        group = self._resolve_group(group)
        columns, events = self._many(X, y, group, served, origin, w)
        self._include(columns)
        values, labeled = self._matrix(columns, len(events)), np.flatnonzero(events["label"] >= 0)
        start = 0
        while start < len(events):
            rows, labeled = np.split(labeled, [self._room()])
            stop = rows[-1] + 1 if len(rows) == self._room() else len(events)
            part = events[start:stop]
            earlier = (part["origin"] >= 0) & (part["origin"] < start)
            part["decision"][earlier] = events["decision"][part["origin"][earlier]]
            part["origin"] = np.maximum(part["origin"] - start, -1)
            part["decision"], part["score"] = self._run(values[:, start:stop], part, None)
            place = slice(self._held, self._held + len(rows))
            self._values[:, place], self._events[place] = values[:, rows], events[rows]
            self._hold(len(rows))
            start = stop
        return events["decision"] == 1, events["score"].copy()

    def _matrix(self, columns: Columns, n: int) -> Array:
        if self._coded:
            return self._encoder.matrix(columns, n)
        values = np.full((len(self._encoder.names), n), None)
        for row, name in zip(values, self._encoder.names, strict=True):
            if name in columns:
                row[:] = values_of(columns[name])
        return values

    def _include(self, names: Iterable[Any]) -> None:
        encoder = self._encoder.including(names)
        if encoder is not self._encoder:
            blank = np.full((len(encoder.names), self.chunk_size), np.nan, self._values.dtype)
            self._values, self._encoder = carry(self._values, blank, self._encoder, encoder), encoder

    def _room(self) -> int:
        return min(self.chunk_size, max(_FIRST_CHUNK, self._learned)) - self._held

    def _run(self, values: Array, events: Array, y: Array | None) -> tuple[Array, Array]:
        names = [*self._groups, None]
        return self._model.step_many(
            dict(zip(self._encoder.names, values, strict=True)),
            y,
            group=list(map(names.__getitem__, events["group"].tolist())),
            served=events["decision"],
            origin=events["origin"],
            w=events["weight"],
        )

    def _hold(self, n: int) -> None:
        """Count events that were put in the chunk, and train on it if it is full."""
        self._held += n
        if self._room() == 0:
            values, events = self._values[:, : self._held], self._events[: self._held]
            self._learned, self._held = self._learned + self._held, 0
            events["origin"] = -1
            events["score"] = self._run(values, events, None)[1]
            events["proba"] = self._weights(events)
            values, events = self._correct(values, events, np.random.default_rng([self.seed, self._learned]))
            self._run(values, events, events["label"])

    def state(self) -> State:
        chunk = {"values": self._values[:, : self._held], "events": self._events[: self._held]}
        own = {"features": self._encoder.names, "learned": self._learned, **chunk}
        return super().state() | own

    def restore(self, state: State) -> None:
        super().restore(state)
        self._include(map(as_key, state["features"]))
        self._learned, self._held = state["learned"], len(state["events"])
        restore_array(self._values[:, : self._held], state["values"], "values")
        restore_array(self._events[: self._held], state["events"], "events")


def cells(events: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Sort a chunk by group and label, nearest the boundary first. Events with no group are left out.

    Return the events' indexes, and for each its rank in its cell and the rows that the cell lacks for the
    label to be independent of the group. A fraction of a row is rounded at random.
    """
    cell = 2 * events["group"] + events["label"]
    order = np.lexsort((np.where(events["label"], events["score"], -events["score"]), cell))
    order = order[cell[order] >= 0]
    _, starts, sizes = np.unique(cell[order], return_index=True, return_counts=True)
    lacking = np.add.reduceat(events["proba"][order] - 1, starts) + rng.random(len(starts))
    return order, np.arange(len(order)) - starts.repeat(sizes), np.floor(lacking).astype(int).repeat(sizes)
