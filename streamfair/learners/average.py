"""FairBoosting's average over recent events: its arrays, and the model that a frozen copy makes of them."""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.storage import damaged, restore_array
from streamfair.base.validation import within
from streamfair.learners._kernels import averaging, binning, categories, directions, linear, trees
from streamfair.learners._kernels.averaging import TREE_SETS
from streamfair.learners._kernels.ensemble import Model
from streamfair.state import State


class AveragedModel:
    """Owns `arrays`, which the learner's kernel keeps up to date."""

    def __init__(self, n_trees: int, max_leaves: int) -> None:
        self.arrays = averaging.Average(
            summary=np.zeros(1, averaging.SUMMARY),
            weights=np.zeros((0, linear.WIDTH, linear.DEPTH)),
            categories=categories.new_categories(),
            nodes=np.stack([trees.new_trees(n_trees, max_leaves, 0.0)] * TREE_SETS),
        )

    def widen(self, n_features: int, places: Array) -> None:
        """Make room for so many features, among which the present ones have `places`."""
        weights = np.zeros((n_features, linear.WIDTH, linear.DEPTH))
        weights[places] = self.arrays.weights
        trees.renumber_features(self.arrays.nodes, places)
        self.arrays = self.arrays._replace(weights=weights)

    def settle(self, live: Model) -> Model:
        """The average as a model that decides. The arrays become that model's, and can follow no further."""
        summary = self.arrays.summary[0]
        if summary["memory"] < averaging.MIN_MEMORY:
            return live
        averaging.fold(self.arrays, live)

        # A number may not have had its direction all along.
        points = np.zeros(binning.BINS, directions.POINT)
        for f in np.flatnonzero(live.features["direction"]).tolist():
            directions.commit(live.features[f], f, self.arrays.weights, 0.0, points)

        nodes = self._deciding_trees()
        ensemble, goal, budget = live.ensemble.copy(), live.goal.copy(), live.budget.copy()
        ensemble["members"] = len(nodes)
        ensemble["blend"]["eager"] = 0
        ensemble["calibration"]["correction"] = summary["correction"]
        goal["base_rate"] = summary["base_rate"]
        budget["shift"] = summary["shift"]
        return Model(
            live.features, nodes, self.arrays.weights, self.arrays.categories, ensemble, goal, budget
        )

    def _deciding_trees(self) -> Array:
        """The members of all sets, scaled by their shares. The weights expect a tree, so one adds nothing."""
        summary = self.arrays.summary[0]
        nodes = self.arrays.nodes
        nodes["value"] *= summary["shares"][:, None, None]
        members = [own[:n] for own, n in zip(nodes, summary["members"], strict=True)]
        return np.concatenate([*members, trees.new_trees(1, (nodes.shape[-1] + 1) // 2, 0.0)])

    def _stored_arrays(self) -> dict[str, Array]:
        arrays = self.arrays
        return {"summary": arrays.summary, "weights": arrays.weights, "nodes": arrays.nodes}

    def state(self) -> State:
        return self._stored_arrays() | {"categories": categories.stored(self.arrays.categories)}

    def restore(self, state: State) -> None:
        for name, live in self._stored_arrays().items():
            restore_array(live, state[name], name)
        summary, weights, table, nodes = self.arrays
        categories.restore(table, state["categories"])
        if not (
            within(summary["newest"], 0, TREE_SETS - 1)
            and within(summary["members"], 0, nodes.shape[1])
            and all(trees.well_formed(tree, len(weights)) for own in nodes for tree in own)
        ):
            raise damaged()
