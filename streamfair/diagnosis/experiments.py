"""Train fresh copies of a classifier on parts of a table, and record what they get wrong elsewhere."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfair import learners
from streamfair.columns import Array
from streamfair.diagnosis.features import take
from streamfair.errors import InputError
from streamfair.learners.encoding import columns_of, is_missing, numbers, rows_of
from streamfair.metrics import inputs

FOLDS = 5
FRACTIONS = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])  # of the training rows, for the learning curves
RESAMPLES = 4  # with the model trained on all rows, an odd number of voters

# Given the rows to train on and the rows to test on, the decisions for the latter.
Fit = Callable[[Array, Array], Array]


def default_classifier() -> learners.Learner:
    return learners.FairHoeffdingTree(fairness_weight=0.0)


def fitter(classifier: Any, X: Any, y: Array, groups: Array) -> Fit:
    """One way to call our learners, River's and scikit-learn's. None stands for the default."""
    if classifier is None:
        encoded = {name: numbers(column) for name, column in columns_of(X).items()}
        return fitter(default_classifier(), encoded, y, groups)

    def ours(train: Array, test: Array) -> Any:
        model = classifier.clone()
        model.learn_many(take(X, train), y[train], group=groups[train])
        return model.predict_many(take(X, test), group=groups[test])

    def events(rows: Array) -> Iterator[dict[Any, Any]]:
        for x in rows_of(columns_of(take(X, rows)), len(rows)):
            yield {name: value for name, value in x.items() if not is_missing(value)}

    def rivers(train: Array, test: Array) -> Any:
        model = classifier.clone()
        for x, label in zip(events(train), y[train].tolist(), strict=True):
            model.learn_one(x, label)
        return [model.predict_one(x) or False for x in events(test)]

    def scikits(train: Array, test: Array) -> Any:
        model = deepcopy(classifier)
        model.fit(take(X, train), y[train])
        return model.predict(take(X, test))

    if not (hasattr(classifier, "learn_one") or hasattr(classifier, "fit")) or isinstance(classifier, type):
        raise InputError("The classifier must be an instance with learn_one (River) or fit (scikit-learn).")
    run = rivers if hasattr(classifier, "learn_one") else scikits
    run = ours if isinstance(classifier, learners.Learner) else run

    def fit(train: Array, test: Array) -> Array:
        if y[train].all() or not y[train].any():  # many classifiers refuse to train on one class
            return np.full(len(test), y[train].any())
        return inputs.outcomes(run(train, test), "decision").astype(bool)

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

    def thinned(self, fraction: float, rng: np.random.Generator, only: Array | None = None) -> Array:
        """The mistakes with a fraction of the training rows, or of those in the mask `only`."""
        chance = np.where(True if only is None else only, fraction, np.ones(len(self.y)))
        return self.mistakes(lambda rows: rows[rng.random(len(rows)) < chance[rows]])

    def resampled(self, rng: np.random.Generator) -> Array:
        """The mistakes with a bootstrap sample of the training rows."""
        return self.mistakes(lambda rows: rng.choice(rows, len(rows)))

    def alone(self, members: Array) -> Array:
        """The mistakes on one group of a model trained on that group alone."""
        return self.mistakes(lambda rows: rows[members[rows]], members)[members]
