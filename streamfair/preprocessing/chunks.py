"""Wrappers that hold labeled events back, correct a chunk of them, and only then train on it."""

import abc
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import Encoder, as_key
from streamfair.base.events import batch, encode_binary, rebased
from streamfair.base.groups import NO_GROUP
from streamfair.base.learner import ABSENT
from streamfair.base.storage import damaged, restore_array
from streamfair.base.tables import Columns, Features, values_of
from streamfair.base.validation import check_range, check_weight, within
from streamfair.preprocessing.base_rates import Rebalancing
from streamfair.state import State

_FIRST_CHUNK = 32  # Chunks double from here, so that the classifier does not start with a long blind spell.

# What is kept of a labeled event, besides its features.
_HELD = np.dtype([("weight", "f8"), ("group", "i4"), ("label", "i1"), ("decision", "i1")])
_HELD_FIELDS = list(_HELD.names or ())


class Chunk(NamedTuple):
    """Labeled events that the classifier has decided on, and not yet learned."""

    values: Array  # (features, events)
    events: Array  # each one's weight, group, label and decision
    scores: Array  # the classifier's, as it is now
    reweighing: Array  # the weights under which the label would not depend on the group


class Cells(NamedTuple):
    """The events of a chunk that have a group, by cell: a group and a label. The arrays are in step."""

    rows: Array  # places in the chunk, cell by cell, and nearest the boundary first
    rank: Array  # each row's place in its cell
    lacking: Array  # how many rows its cell lacks for the label to be independent of the group


def cells_of(chunk: Chunk, rng: np.random.Generator) -> Cells:
    """A cell with too many rows lacks a negative number. A fraction of a row is rounded at random."""
    labels = chunk.events["label"]
    cell = 2 * chunk.events["group"] + labels
    distance = np.where(labels, chunk.scores, -chunk.scores)
    rows = np.lexsort((distance, cell))
    rows = rows[cell[rows] >= 0]
    _, starts, sizes = np.unique(cell[rows], return_index=True, return_counts=True)
    lacking = np.add.reduceat(chunk.reweighing[rows] - 1, starts) + rng.random(len(starts))
    rank = np.arange(len(rows)) - starts.repeat(sizes)
    return Cells(rows, rank, np.floor(lacking).astype(int).repeat(sizes))


class Chunked(Rebalancing):
    """Decides at once, and trains the classifier on what `_correct` makes of each full chunk."""

    def __init__(self, classifier: Any, chunk_size: int, seed: int) -> None:
        super().__init__(classifier)
        check_range("chunk_size", chunk_size, _FIRST_CHUNK, 100_000)
        check_range("seed", seed, 0, 2**63)
        self.chunk_size = chunk_size
        self.seed = seed
        self._encoder = Encoder(literal=self.reading.literal)
        self._n_learned = 0
        self._n_held = 0
        self._values = np.empty((0, chunk_size), float if self._takes_codes else object)
        self._events = np.zeros(chunk_size, _HELD)

    @abc.abstractmethod
    def _correct(self, chunk: Chunk, rng: np.random.Generator) -> tuple[Array, Array]:
        """The values and the events to train on. The chunk's own may be changed."""

    def learn_one(
        self, x: Features, y: Any, *, group: Any = ABSENT, decision: Any = None, w: float = 1.0
    ) -> None:
        group = self._learning_group(group)
        label = encode_binary(y, "label")
        served = encode_binary(decision, "decision")
        check_weight(w)
        code = self._groups.admit(group)
        if label >= 0 and not self._encoder.fill(x):
            self._include(x)
            self._encoder.fill(x)
        if served < 0:
            served = self._model.predict_one(x, group=group)
            self._model.observe_one(x, served, group=group, w=w)
        if label >= 0:
            row = self._encoder.row[:, 0] if self._takes_codes else list(map(x.get, self._encoder.names))
            self._values[:, self._n_held] = row
            self._events[self._n_held] = (w, code, label, served)
            self._count_held(1)

    def step_many(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = ABSENT,
        served: Any = None,
        origin: Any = None,
        w: Any = None,
        production: Any = None,
    ) -> tuple[Array, Array]:
        rows = batch(X, y, self._learning_group(group), served, origin, w, production)
        events = rows.events
        self._include(rows.columns)
        self._set_groups(rows)
        values = self._matrix(rows.columns, len(events))
        labeled = np.flatnonzero(events["label"] >= 0)
        start = 0
        while start < len(events):  # The classifier stands still until the chunk is full.
            room = self._room()
            held, labeled = np.split(labeled, [room])
            stop = held[-1] + 1 if len(held) == room else len(events)
            part = rebased(events, start, stop)
            part["decision"], part["score"] = self._pass_on(
                values[:, start:stop], part, None, origin=part["origin"], production=part["production"]
            )
            places = slice(self._n_held, self._n_held + len(held))
            self._values[:, places] = values[:, held]
            self._events[places] = events.take(held)[_HELD_FIELDS]
            self._count_held(len(held))
            start = stop
        return events["decision"] == 1, events["score"].copy()

    def _matrix(self, columns: Columns, n: int) -> Array:
        if self._takes_codes:
            return self._encoder.matrix(columns, n)
        values = np.full((len(self._encoder.names), n), None)
        for row, name in zip(values, self._encoder.names, strict=True):
            if name in columns:
                row[:] = values_of(columns[name])
        return values

    def _include(self, names: Iterable[Any]) -> None:
        wider = self._encoder.including(names)
        if wider is not self._encoder:
            values = np.full((len(wider.names), self.chunk_size), np.nan, self._values.dtype)
            values[self._encoder.places_in(wider)] = self._values
            self._values = values
            self._encoder = wider

    def _room(self) -> int:
        """How many more events the chunk takes."""
        return min(self.chunk_size, max(_FIRST_CHUNK, self._n_learned)) - self._n_held

    def _pass_on(
        self, values: Array, events: Array, y: Array | None, **columns: Array
    ) -> tuple[Array, Array]:
        """Call the classifier's `step_many`."""
        names = [*self._groups, None]  # `NO_GROUP` picks the last.
        return self._model.step_many(
            dict(zip(self._encoder.names, values, strict=True)),
            y,
            group=list(map(names.__getitem__, events["group"].tolist())),
            served=events["decision"],
            w=events["weight"],
            **columns,
        )

    def _count_held(self, n: int) -> None:
        """Count events that were put in the chunk, and train on it if it is full."""
        self._n_held += n
        if self._room() > 0:
            return
        values = self._values[:, : self._n_held]
        events = self._events[: self._n_held]
        self._n_learned += self._n_held
        self._n_held = 0
        _, scores = self._pass_on(values, events, None)
        chunk = Chunk(values, events, scores, self._weights(events))
        values, events = self._correct(chunk, np.random.default_rng([self.seed, self._n_learned]))
        self._pass_on(values, events, events["label"])

    def state(self) -> State:
        return super().state() | {
            "features": self._encoder.names,
            "learned": self._n_learned,
            "values": self._values[:, : self._n_held],
            "events": self._events[: self._n_held],
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._include(map(as_key, state["features"]))
        self._n_learned = state["learned"]
        self._n_held = len(state["events"])
        held = self._events[: self._n_held]
        restore_array(self._values[:, : self._n_held], state["values"], "values")
        restore_array(held, state["events"], "events")
        has_known_groups = within(held["group"], NO_GROUP, len(self._groups) - 1)
        if self._room() <= 0 or not has_known_groups or not within(held["label"], 0, 1):
            raise damaged()
