"""What the learners that are made of trees over binned features share."""

import abc
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import as_key
from streamfair.base.events import EVENT, MISSING, rebased
from streamfair.base.jit import bind
from streamfair.base.probabilities import Probabilities
from streamfair.base.tables import Columns, Features
from streamfair.base.validation import check_range, within
from streamfair.errors import InputError
from streamfair.learners._kernels import binning, trees
from streamfair.learners.deployable import DeployableLearner
from streamfair.learners.predictor import FeatureSchema
from streamfair.learners.probable import StandIns
from streamfair.state import State

MAX_TREES = 100
MAX_LEAVES = 10_000  # in all of a learner's trees
MIN_SCORE = 1e-9  # a mean of leaves is kept this far from 0 and 1, so that its log-odds are finite


class BinnedTreeLearner(DeployableLearner):
    """A learner made of trees over binned features, with one kernel that predicts and one that learns."""

    def __init__(self, n_trees: int, max_leaves: int, first_value: float, growth: trees.Growth) -> None:
        check_range("max_leaves", max_leaves, 1, MAX_LEAVES // max(n_trees, 1))
        super().__init__()
        self._forest = trees.Forest(
            features=binning.new_features(0),
            nodes=trees.new_trees(n_trees, max_leaves, first_value),
            histograms=np.zeros((n_trees * max_leaves, 0, binning.BINS, 2), np.float32),
            growth=np.array([growth], trees.GROWTH),
        )
        self._stand_ins = StandIns()
        self._unbind()

    def _set_groups(self, events: Array, group: Any) -> None:
        if not isinstance(group, Probabilities):
            super()._set_groups(events, group)
        elif len(group) != len(events):
            raise InputError("For one event, give each group one probability.")
        elif events["observe"].any() or (events["label"] >= 0).any():
            self._stand_ins.assign(events, group, self._groups)

    def _unbind(self) -> None:
        """Forget the kernels that are bound to one event's buffers. Each is bound when it is next needed."""
        self._predict_one: Callable[[], float] | None = None
        self._step_one: Callable[[], float] | None = None
        self._explain_one: Callable[[], None] | None = None
        self._contributions = np.zeros(len(self._encoder.names))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predict_one": None, "_step_one": None, "_explain_one": None}

    @abc.abstractmethod
    def _predict_call(self, events: Array, values: Array) -> partial[float]:
        """The kernel that decides and changes no state, with its arguments."""

    @abc.abstractmethod
    def _step_call(self, events: Array, values: Array) -> partial[float]:
        """The kernel that decides, observes and learns, with its arguments."""

    def _explain_call(self, values: Array, contributions: Array) -> partial[None]:
        """The kernel that explains one event, with its arguments. This one is for a mean of the trees."""
        forest = self._forest
        return partial(trees.explain_mean, forest.nodes, forest.features, values, MIN_SCORE, contributions)

    def _bind(self, make_call: Callable[[Array, Array], partial[float]]) -> Callable[[], float]:
        call = make_call(np.frombuffer(self._event, EVENT), self._encoder.row)
        return bind(call.func, *call.args)

    def _include(self, names: Iterable[Any]) -> None:
        """Make room for features that are new."""
        wider = self._encoder.including(names)
        if wider is self._encoder:
            return
        self._widen(wider.names, self._encoder.places_in(wider))
        self._encoder = wider
        self._unbind()

    def _widen(self, names: list[Any], places: Array) -> None:
        """Lay the arrays out for the features `names`, among which the present ones have `places`."""
        old = self._forest
        features = binning.new_features(len(names))
        features["salt"] = [zlib.crc32(repr(name).encode()) for name in names]
        features[places] = old.features
        histograms = np.zeros((len(old.histograms), len(names), binning.BINS, 2), np.float32)
        histograms[:, places] = old.histograms
        trees.renumber_features(old.nodes, places)
        self._forest = old._replace(features=features, histograms=histograms)

    def _run_one(
        self,
        x: Features,
        group: Any,
        label: int,
        decision: int,
        observe: bool,
        w: float,
        production: int = MISSING,
    ) -> float:
        if not self._encoder.fill(x) and label >= 0:
            self._include(x)
            self._encoder.fill(x)
        self._set_event(group, label, decision, observe, w, production)
        if observe or label >= 0:
            if self._step_one is None:
                self._step_one = self._bind(self._step_call)
            return self._step_one()
        if self._predict_one is None:
            self._predict_one = self._bind(self._predict_call)
        return self._predict_one()

    def _run_many(self, columns: Columns, events: Array, group: Any) -> None:
        learns = (events["label"] >= 0).any()
        if learns:
            self._include(columns)
        self._set_groups(events, group)
        make_call = self._step_call if learns or events["observe"].any() else self._predict_call
        for start, values in self._encoder.chunks(columns, len(events)):
            make_call(rebased(events, start, start + values.shape[1]), values)()

    def explain_one(self, x: Features, *, group: Any = None) -> dict[Any, float]:
        self._encoder.fill(x)
        if self._explain_one is None:
            call = self._explain_call(self._encoder.row, self._contributions)
            self._explain_one = bind(call.func, *call.args)
        self._explain_one()
        return dict(zip(self._encoder.names, self._contributions.tolist(), strict=True))

    def encode_one(self, x: Features) -> list[float]:
        self._encoder.fill(x)
        codes: list[float] = self._encoder.row[:, 0].tolist()
        return codes

    @property
    def schema(self) -> dict[Any, FeatureSchema]:
        return dict(zip(self._encoder.names, map(_schema_of, self._forest.features), strict=True))

    def _indexes_valid(self) -> bool:
        features = self._forest.features
        return (
            super()._indexes_valid()
            and within(features["size"], binning.FIXED, binning.BINS)
            and within(features["slots"], 0, binning.BINS - 1)
            and all(trees.well_formed(tree, len(features)) for tree in self._forest.nodes)
        )

    def _stored_arrays(self) -> dict[str, Array]:
        return super()._stored_arrays() | {
            "features": self._forest.features,
            "nodes": self._forest.nodes,
            "histograms": self._forest.histograms,
            "growth": self._forest.growth,
        }

    def state(self) -> State:
        stand_ins = {"stand_ins": self._stand_ins.state()} if self._stand_ins else {}
        return super().state() | {"features": self._encoder.names} | stand_ins

    def restore(self, state: State) -> None:
        self._include(map(as_key, state["features"]))
        super().restore(state)
        if "stand_ins" in state:
            self._stand_ins.restore(state["stand_ins"])


def _schema_of(feature: Array) -> FeatureSchema:
    if not feature["seen"]:
        return FeatureSchema(numbers=False, categories=False, optional=True)
    edges = feature["edges"][feature["total"] > 0]
    return FeatureSchema(
        numbers=bool((edges >= binning.LOWEST_NUMBER).any()),
        categories=bool((np.isfinite(edges) & (edges < binning.LOWEST_NUMBER)).any()),
        optional=bool(feature["total"][binning.MISSING] > 0),
    )
