"""Generated loan streams that drift, as River data sets.

Each event is `(x, y, {"group": ...})`, which River's `progressive_val_score` passes on to a learner.
`y` is True for a loan that was judged good. The labels favor one of the groups "A" and "B". The group is
not a feature, but `district` and `commute` are proxies for it.
"""

import abc
from collections.abc import Iterator
from typing import Any

import numpy as np
from river.datasets import base

from streamfair._columns.arrays import Array

_CHUNK = 10_000
_SHARE_OF_A = 0.6
_DISTRICTS = np.array(["north", "west", "center", "east", "south"])
_JOBS = np.array(["salaried", "self-employed", "contract", "none"])

Batch = tuple[dict[str, Array], Array, Array]


class _Loans(base.SyntheticDataset[Any]):
    _FIRST = 0.5  # the share of the stream before the first drift, unless a position is given

    def __init__(
        self, n_samples: int = 50_000, position: int | None = None, bias: float = 1.0, seed: int = 0
    ) -> None:
        super().__init__(task=base.BINARY_CLF, n_features=6, n_samples=n_samples, n_classes=2, n_outputs=1)
        self.position = max(int(n_samples * self._FIRST) if position is None else position, 1)
        self.bias = bias
        self.seed = seed

    @abc.abstractmethod
    def _drift(self, t: Array) -> Array:
        """The chance that the event at each time follows the second rule."""

    def _favored(self, t: Array, in_a: Array) -> Array:
        return in_a

    def batches(self) -> Iterator[Batch]:
        """The same stream as `(X, y, group)` batches of NumPy columns, for `predict_learn_many`."""
        rng = np.random.default_rng(self.seed)
        total = self.n_samples or 0
        for start in range(0, total, _CHUNK):
            # Whole chunks are drawn, so that a shorter stream is the start of a longer one.
            X, y, group = self._draw(rng, np.arange(start, start + _CHUNK))
            keep = slice(total - start)
            yield {name: column[keep] for name, column in X.items()}, y[keep], group[keep]

    def _draw(self, rng: np.random.Generator, t: Array) -> Batch:
        n = len(t)
        in_a = rng.random(n) < _SHARE_OF_A
        drifted = rng.random(n) < self._drift(t)
        income, debt, history, commute, place = rng.standard_normal((5, n))
        job = rng.choice(len(_JOBS), n, p=[0.55, 0.2, 0.15, 0.1])
        # The log-odds of a good loan, under each rule.
        first_rule = 1.5 * income - debt + 0.5 * history - 0.5 * job - 1.5 * ((debt > 0.5) & (income < 0.5))
        second_rule = 1.5 * history - 0.5 * income - debt * np.sign(history) + 1.0 * (job == 1) - 1.0
        bias = np.where(self._favored(t, in_a), self.bias, -self.bias)
        merit = np.where(drifted, second_rule, first_rule) + bias
        X = {
            "income": np.round(np.exp(10.5 + 0.4 * income) * np.where(drifted, 3, 1), -2),
            "debt_ratio": np.round(1 / (1 + np.exp(1 - debt / 2)), 3),
            "credit_years": np.round(np.exp(2 + history / 2), 1),
            "employment": _JOBS[job],
            "district": _DISTRICTS[np.digitize(place + np.where(in_a, -0.8, 0.8), [-1.2, -0.4, 0.4, 1.2])],
            "commute": np.round(np.exp(3 + 0.3 * commute + np.where(in_a, -0.15, 0.15))),
        }
        return X, merit + rng.logistic(size=n) > 0, np.where(in_a, "A", "B")

    def __iter__(self) -> Iterator[tuple[dict[str, Any], bool, dict[str, str]]]:
        for X, y, group in self.batches():
            rows = zip(*(column.tolist() for column in X.values()), strict=True)
            for row, label, name in zip(rows, y.tolist(), group.tolist(), strict=True):
                yield dict(zip(X, row, strict=True)), label, {"group": name}


class AbruptDrift(_Loans):
    """Loans whose rule changes at once, while incomes triple.

    Parameters
    ----------
    n_samples
        The length of the stream.
    position
        The event at which the rule changes. The default is the middle one.
    bias
        What the labels add to group A's log-odds, and take from group B's.
    seed
        The same seed gives the same stream.

    Examples
    --------
    >>> x, y, extras = next(iter(AbruptDrift()))
    >>> list(x)
    ['income', 'debt_ratio', 'credit_years', 'employment', 'district', 'commute']
    >>> extras
    {'group': 'B'}
    """

    def _drift(self, t: Array) -> Array:
        return t >= self.position


class GradualDrift(_Loans):
    """Like `AbruptDrift`, but the new rule takes over between 0.5 and 1.5 times `position`.

    Examples
    --------
    >>> X, y, group = next(GradualDrift(n_samples=1_000).batches())
    >>> bool(X["income"][:200].mean() < X["income"][400:600].mean() < X["income"][800:].mean())
    True
    """

    def _drift(self, t: Array) -> Array:
        return t / self.position - 0.5


class RecurringDrift(_Loans):
    """Like `AbruptDrift`, but the two rules take turns, each for `position` events (a fifth of all).

    Examples
    --------
    >>> X, y, group = next(RecurringDrift(n_samples=1_000).batches())
    >>> (X["income"].reshape(5, 200).mean(1) > 70_000).tolist()
    [False, True, False, True, False]
    """

    _FIRST = 0.2

    def _drift(self, t: Array) -> Array:
        return np.asarray(t // self.position % 2)


class BiasReversal(_Loans):
    """Loans with one rule throughout, whose labels favor group A until `position` and group B after it.

    Examples
    --------
    >>> X, y, group = next(BiasReversal(n_samples=10_000).batches())
    >>> halves = np.arange(10_000).reshape(2, -1)
    >>> [bool(y[half][group[half] == "A"].mean() > y[half].mean()) for half in halves]
    [True, False]
    """

    def _drift(self, t: Array) -> Array:
        return np.zeros(len(t))

    def _favored(self, t: Array, in_a: Array) -> Array:
        return np.where(t < self.position, in_a, ~in_a)
