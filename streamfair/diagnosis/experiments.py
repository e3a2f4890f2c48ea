"""Train fresh copies of a classifier on parts of a table, and record what they get wrong elsewhere."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamfair import learners
from streamfair._columns.arrays import Array
from streamfair.base.encoding import numbers
from streamfair.base.river_adapter import as_learner
from streamfair.base.tables import columns_of
from streamfair.diagnosis.features import take_rows
from streamfair.diagnosis.sample import Sample
from streamfair.metrics import inputs

FOLDS = 5
FRACTIONS = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])  # of the training rows, for the learning curves
_RESAMPLES = 4  # bootstrap samples: with the model trained on all rows, an odd number of voters
_ENOUGH = 60_000  # rows, after which another pass adds little

# Given the rows to train on and the rows to test on, the decisions for the latter.
Fit = Callable[[Array, Array], Array]


def boosting(sample: Sample, max_passes: int) -> Fit:
    """Our own classifier. A stream learner needs several passes over a short table to do its best."""
    encoded = {name: numbers(column) for name, column in columns_of(sample.X).items()}
    fit_once = fitter(learners.FairBoosting(fairness=None, objective="accuracy"), replace(sample, X=encoded))

    def fit(train: Array, test: Array) -> Array:
        passes = min(max_passes, 1 + _ENOUGH // max(len(train), 1))
        return fit_once(np.tile(train, passes), test)

    return fit


def fitter(classifier: Any, sample: Sample) -> Fit:
    """One way to call our learners, River's and scikit-learn's."""
    X = sample.X
    y = sample.y

    def fit(train: Array, test: Array) -> Any:
        if y[train].all() or not y[train].any():  # many classifiers refuse to train on one class
            return np.full(len(test), y[train].any())
        if hasattr(classifier, "fit"):
            model = deepcopy(classifier)
            model.fit(take_rows(X, train), y[train])
            return inputs.outcomes(model.predict(take_rows(X, test)), "decision") == 1
        model = as_learner(classifier).clone()
        model.learn_many(take_rows(X, train), y[train], group=sample.groups[train])
        return model.proba_many(take_rows(X, test), group=sample.groups[test]) > 0.5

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
        is_tested = np.ones(len(self.y), bool) if among is None else among
        wrong = np.zeros(len(self.y), bool)
        for fold in range(FOLDS):
            test = np.flatnonzero((folds == fold) & is_tested)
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
        chance = np.full(len(self.y), fraction) if only is None else np.where(only, fraction, 1.0)
        return self.mistakes(lambda rows: rows[rng.random(len(rows)) < chance[rows]])

    def alone(self, members: Array) -> Array:
        """The mistakes on one group of a model trained on that group alone."""
        return self.mistakes(lambda rows: rows[members[rows]], members)[members]
