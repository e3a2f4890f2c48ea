"""Train fresh copies of a classifier on parts of a table, and record what they get wrong elsewhere."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfair import learners
from streamfair._columns.arrays import Array
from streamfair.base.encoding import numbers
from streamfair.base.river_adapter import as_learner
from streamfair.base.tables import columns_of
from streamfair.diagnosis.features import take
from streamfair.metrics import inputs

FOLDS = 5
FRACTIONS = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])  # of the training rows, for the learning curves
_RESAMPLES = 4  # bootstrap samples: with the model trained on all rows, an odd number of voters
_ENOUGH = 60_000  # rows, after which another pass adds little

# Given the rows to train on and the rows to test on, the decisions for the latter.
Fit = Callable[[Array, Array], Array]


def boosting(X: Any, y: Array, groups: Array, passes: int) -> Fit:
    """Our own classifier. A stream learner needs several passes over a short table to do its best."""
    encoded = {name: numbers(column) for name, column in columns_of(X).items()}
    fit = fitter(learners.FairBoosting(fairness=None, objective="accuracy"), encoded, y, groups)
    return lambda train, test: fit(np.tile(train, min(passes, 1 + _ENOUGH // max(len(train), 1))), test)


def fitter(classifier: Any, X: Any, y: Array, groups: Array) -> Fit:
    """One way to call our learners, River's and scikit-learn's."""

    def fit(train: Array, test: Array) -> Any:
        if y[train].all() or not y[train].any():  # many classifiers refuse to train on one class
            return np.full(len(test), y[train].any())
        if hasattr(classifier, "fit"):
            model = deepcopy(classifier)
            model.fit(take(X, train), y[train])
            return inputs.outcomes(model.predict(take(X, test)), "decision") == 1
        model = as_learner(classifier).clone()
        model.learn_many(take(X, train), y[train], group=groups[train])
        return model.proba_many(take(X, test), group=groups[test]) > 0.5

    return fit


@dataclass(frozen=True)
class Trials:
    """Cross-validation over shuffled rows, with each group spread evenly over the folds."""

    fit: Fit
    y: Array
    groups: Array

    def mistakes(self, choose: Callable[[Array], Array], among: Array | None = None) -> Array:
        """Which rows are decided wrongly when `choose` picks each fold's training rows from the others."""
        folds = np.empty(len(self.y), int)
        folds[np.argsort(self.groups, kind="stable")] = np.arange(len(self.y)) % FOLDS
        wrong = np.zeros(len(self.y), bool)
        for fold in range(FOLDS):
            test = np.flatnonzero((folds == fold) & (True if among is None else among))
            wrong[test] = self.fit(choose(np.flatnonzero(folds != fold)), test) != self.y[test]
        return wrong

    def study(self, rng: np.random.Generator, progress: Callable[[float], object]) -> tuple[Array, Array]:
        """The mistakes at each of the FRACTIONS, and those of each voter. Both include the full model."""
        mistakes = np.empty((len(FRACTIONS) + _RESAMPLES, len(self.y)), bool)
        for run in range(len(mistakes)):
            if run < len(FRACTIONS):
                mistakes[run] = self.thinned(FRACTIONS[run], rng)
            else:
                mistakes[run] = self.mistakes(lambda rows: rng.choice(rows, len(rows)))
            progress((run + 1) / (len(mistakes) + 2))  # the search for the cause is still to come
        return mistakes[: len(FRACTIONS)], mistakes[len(FRACTIONS) - 1 :]

    def thinned(self, fraction: float, rng: np.random.Generator, only: Array | None = None) -> Array:
        """The mistakes with a fraction of the training rows, or of those in the mask `only`."""
        chance = np.where(True if only is None else only, fraction, np.ones(len(self.y)))
        return self.mistakes(lambda rows: rows[rng.random(len(rows)) < chance[rows]])

    def alone(self, members: Array) -> Array:
        """The mistakes on one group of a model trained on that group alone."""
        return self.mistakes(lambda rows: rows[members[rows]], members)[members]
