"""The state that the tree learners share: an encoder, bins, nodes and histograms."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.compiled import CompiledLearner
from streamfair.base.encoding import Encoder, as_key
from streamfair.base.events import EVENT
from streamfair.base.jit import bind
from streamfair.base.tables import Columns, Features
from streamfair.base.validation import within
from streamfair.learners.binning import BINS, FIXED, new_features
from streamfair.learners.trees import well_formed
from streamfair.state import State

CHUNK = 30_000  # rows encoded at a time, so that a batch of any size needs little memory


class BinnedTreeLearner(CompiledLearner):
    """A learner made of trees over binned features.

    `_kernel` takes the events, their values (features, events), the scratch arrays, and then the state:
    features, weights, nodes, histograms, growth, and the subclass's own arrays.
    """

    _kernel: ClassVar[Callable[..., float]]

    def __init__(self, nodes: Array, growth: Array, **arrays: Array) -> None:
        leaves = len(nodes) * (nodes.shape[1] + 1) // 2
        shared = {
            "features": new_features(0),
            "weights": np.zeros((0, BINS, 0)),
            "nodes": nodes,
            "histograms": np.zeros((leaves, 0, BINS, 2), np.float32),
            "growth": growth,
        }
        super().__init__(shared | arrays)
        self._encoder = Encoder()

    def _scratch(self, n_features: int) -> list[Array]:
        """Working space for one event, which is not state: first, its bins."""
        return [np.zeros((2, n_features), np.uint8)]

    def _include(self, names: Iterable[Any]) -> None:
        """Make room for features that are new."""
        encoder = self._encoder.including(names)
        if encoder is self._encoder:
            return
        places = {name: place for place, name in enumerate(encoder.names)}
        moved = np.array([places[name] for name in self._encoder.names], np.intp)
        old = self._arrays
        features = new_features(len(places))
        weights = np.zeros((len(places), *old["weights"].shape[1:]))
        histograms = np.zeros((len(old["histograms"]), len(places), BINS, 2), np.float32)
        features[moved], weights[moved], histograms[:, moved] = (
            old["features"],
            old["weights"],
            old["histograms"],
        )
        self._arrays.update(features=features, weights=weights, histograms=histograms)
        nodes = self._arrays["nodes"]
        splits = nodes["child"] > 0
        nodes["feature"][splits] = moved[nodes["feature"][splits]]
        self._encoder, self._bound = encoder, None

    def _arguments(self, events: Array, values: Array) -> list[Array]:
        return [events, values, *self._scratch(len(values)), *self._arrays.values()]

    def _run_one(self, x: Features, group: Any, label: int, decision: int, observe: bool, w: float) -> float:
        if not self._encoder.fill(x) and label >= 0:
            self._include(x)
            self._encoder.fill(x)
        self._set_event(group, label, decision, observe, w)
        if self._bound is None:
            self._bound = bind(
                self._kernel, *self._arguments(np.frombuffer(self._event, EVENT), self._encoder.row)
            )
        return self._bound()

    def _run_many(self, columns: Columns, events: Array, group: Any) -> None:
        if (events["label"] >= 0).any():
            self._include(columns)
        self._set_groups(events, group)
        for start in range(0, len(events), CHUNK):
            rows = slice(start, start + CHUNK)
            chunk, origin = events[rows], events["origin"][rows]
            earlier = (origin >= 0) & (origin < start)
            chunk["decision"][earlier] = events["decision"][origin[earlier]]
            origin -= start
            part = (
                {name: column[rows] for name, column in columns.items()} if len(events) > CHUNK else columns
            )
            self._kernel(*self._arguments(chunk, self._encoder.matrix(part, len(chunk))))

    def _indexes_valid(self) -> bool:
        features = self._arrays["features"]
        bins = within(features["size"], FIXED, BINS) and within(features["slots"], 0, BINS - 1)
        return (
            super()._indexes_valid()
            and bins
            and all(well_formed(t, len(features)) for t in self._arrays["nodes"])
        )

    def state(self) -> State:
        return super().state() | {"features": self._encoder.names}

    def restore(self, state: State) -> None:
        self._include(map(as_key, state.get("features", ())))
        super().restore(state)
