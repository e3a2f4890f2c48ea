"""Online boosting that holds a selection rate and lifts the groups that are behind, blind to the group."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.validation import check_range, within
from streamfair.errors import InputError
from streamfair.learners._kernels import binning, boosting, budget, categories, directions, ensemble, linear
from streamfair.learners.average import AveragedModel
from streamfair.learners.binned import MAX_TREES, BinnedTreeLearner
from streamfair.learners.controlled import ControlledLearner
from streamfair.learners.goal import Aim
from streamfair.learners.status import Status, read_status
from streamfair.state import State

CATEGORY_PRIOR = 6.0
LABELS_TO_MEET = 500  # a feature named in `monotone` that has not been a number by now is warned about


class FairBoosting(ControlledLearner, BinnedTreeLearner):
    """Online boosting that mitigates a gap without needing the group to decide.

    It holds the overall selection rate, so that closing a gap lifts the lower group. A linear first stage
    is followed by small gradient-boosted trees. As in AdaFair, training weights come from the unfairness of
    the ensemble so far, and only the best prefix of the members decides. Unlike in AdaFair, the weights
    accumulate and may reverse a label, which is what lets a few members close a gap.

    Parameters
    ----------
    fairness
        `"demographic_parity"`, `"equal_opportunity"`, `"predictive_equality"`, `"equalized_odds"` or None.
    objective
        `"balanced_accuracy"` or `"accuracy"`. Naming one frees the selection rate, unless that is named too.
    tolerance
        The gap between any two groups at which mitigation rests. Naming one sets `min_ratio` aside.
    n_models
        The number of trees. With zero, only the linear stage is left.
    max_leaves
        The most leaves in one tree.
    selection_rate
        The share of decisions that are to be favorable. The default is production's rate, if `step_many` is
        given production's decisions, and else the share of favorable labels.
    min_ratio
        The ratio of the lowest group's rate to the highest's at which mitigation rests.
    monotone
        A dict from a feature to 1 if the score may only rise with it, or -1 if it may only fall. With
        `"auto"`, mitigation never turns around a number whose effect is clearly one-way. False sets no
        direction.

    Examples
    --------
    >>> from streamfair import datasets, learners
    >>> X, y, group = next(datasets.BiasReversal().batches())
    >>> for fairness in (None, "demographic_parity"):
    ...     model = learners.FairBoosting(fairness, selection_rate=0.4, monotone={"income": 1})
    ...     yes = model.predict_learn_many(X, y, group=group)
    ...     print(f"{yes.mean():.1f} overall, {yes[group == 'B'].mean():.1f} in group B")
    0.4 overall, 0.3 in group B
    0.4 overall, 0.4 in group B
    >>> model.status().limit_met
    True

    References
    ----------
    Iosifidis and Ntoutsi. AdaFair: Cumulative Fairness Adaptive Boosting. CIKM 2019.
    """

    takes_probabilities = True

    def __init__(
        self,
        fairness: str | None = "demographic_parity",
        objective: str | None = None,
        tolerance: float | None = None,
        n_models: int = 8,
        max_leaves: int = 32,
        selection_rate: float | None = None,
        min_ratio: float = 0.9,
        monotone: Mapping[Any, int] | Literal["auto", False] = "auto",
    ) -> None:
        self.fairness = fairness
        self.objective = objective
        self.tolerance = tolerance
        self.n_models = n_models
        self.max_leaves = max_leaves
        self.selection_rate = selection_rate
        self.min_ratio = min_ratio
        self.monotone = monotone
        check_range("n_models", n_models, 0, MAX_TREES)
        super().__init__(n_models, max_leaves, 0.0, boosting.YOUNG)
        self._start_controller(Aim(fairness, objective, tolerance, selection_rate, min_ratio), budget.LABELS)
        self._declared = _declared_directions(monotone)
        self._has_checked_declared = False

        self._weights = np.zeros((0, linear.WIDTH, linear.DEPTH))
        self._categories = categories.new_categories()
        self._average = AveragedModel(n_models, max_leaves)
        self._settled: ensemble.Model | None = None
        self._losses = np.zeros(n_models + 1)
        self._ensemble = np.zeros(1, ensemble.ENSEMBLE)
        self._ensemble["calibration_weight"] = 1.0
        self._ensemble["scales_weights"] = True
        self._ensemble["category_prior"] = CATEGORY_PRIOR
        self._ensemble["finds_directions"] = monotone == "auto" and self.mitigates
        if self.mitigates and objective is not None:
            self.split_carefully()

    def split_carefully(self) -> None:
        """Skip the first stage of growth, in which the trees split eagerly.

        Eager splits find strong interactions sooner. They cost a little where a gap is closed at a free rate.
        """
        self._forest.growth[0] = boosting.MATURE

    @property
    def directions(self) -> dict[Any, int]:
        """The numbers that the score now only rises with (1) or only falls with (-1), declared or found."""
        held = zip(self._encoder.names, self._forest.features["direction"].tolist(), strict=True)
        return {name: direction for name, direction in held if direction}

    def status(self) -> Status:
        return read_status(self._aim, self._controller, list(self._groups), self._stand_ins)

    def _settle(self) -> None:
        self._settled = self._average.settle(self._model())
        self._unbind()

    def _model(self) -> ensemble.Model:
        return self._settled or ensemble.Model(
            features=self._forest.features,
            nodes=self._forest.nodes,
            weights=self._weights,
            categories=self._categories,
            ensemble=self._ensemble,
            goal=self._controller.goal,
            budget=self._controller.budget,
        )

    def _predict_call(self, events: Array, values: Array) -> partial[float]:
        model = self._model()
        return partial(ensemble.predict, events, values, model, ensemble.new_scratch(model))

    def _step_call(self, events: Array, values: Array) -> partial[float]:
        model = self._model()
        training = boosting.Training(
            histograms=self._forest.histograms,
            growth=self._forest.growth,
            losses=self._losses,
            pools=self._controller.pools,
            accounts=self._controller.accounts,
            progress=self._controller.progress,
            tallies=self._controller.tallies,
            average=self._average.arrays,
            points=np.zeros(binning.BINS, directions.POINT),
        )
        return partial(boosting.step, events, values, model, training, ensemble.new_scratch(model))

    def _explain_call(self, values: Array, contributions: Array) -> partial[None]:
        model = self._model()
        typical = ensemble.new_typical(model)
        return partial(ensemble.explain, values, model, ensemble.new_scratch(model), typical, contributions)

    def _widen(self, names: list[Any], places: Array) -> None:
        super()._widen(names, places)
        weights = np.zeros((len(names), linear.WIDTH, linear.DEPTH))
        weights[places] = self._weights
        self._weights = weights
        self._average.widen(len(names), places)
        if self._declared:
            self._forest.features["direction"] = [self._declared.get(name, 0) for name in names]

    def _review(self) -> None:
        super()._review()
        if self._has_checked_declared or self._ensemble["labels"][0] < LABELS_TO_MEET:
            return
        self._has_checked_declared = True
        numbers = [name for name, feature in self.schema.items() if feature.numbers]
        if unmet := [name for name in self._declared if name not in numbers]:
            warnings.warn(
                f"monotone names {unmet}, which no event has had as a number. The numbers are {numbers}.",
                stacklevel=2,
            )

    def _indexes_valid(self) -> bool:
        return super()._indexes_valid() and within(self._ensemble["members"], 0, self.n_models)

    def _stored_arrays(self) -> dict[str, Array]:
        own = {"weights": self._weights, "ensemble": self._ensemble, "losses": self._losses}
        return super()._stored_arrays() | own

    def state(self) -> State:
        own = {"categories": categories.stored(self._categories), "average": self._average.state()}
        return super().state() | own

    def restore(self, state: State) -> None:
        super().restore(state)
        categories.restore(self._categories, state["categories"])
        if "average" in state:  # Format 1 had none.
            self._average.restore(state["average"])


def _declared_directions(monotone: Any) -> dict[Any, int]:
    if monotone is False or (isinstance(monotone, str) and monotone == "auto"):
        return {}
    if not isinstance(monotone, Mapping) or not all(way in (1, 0, -1) for way in monotone.values()):
        raise InputError(
            f"monotone is {monotone!r}. Choose 'auto', False, "
            "or a dict from features to 1 (rising) or -1 (falling)."
        )
    return {name: int(way) for name, way in monotone.items() if way}
