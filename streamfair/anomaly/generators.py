"""The two synthetic streams of the FairOD paper: one event in six is of group b, and 5% are outliers."""

import abc
from collections.abc import Iterator
from typing import Any

import numpy as np
from river import datasets

from streamfair._columns.arrays import Array
from streamfair.base.tables import rows_of

_SHARE_OF_B = 1 / 6
_SHARE_OF_OUTLIERS = 0.05


class _Synthetic(datasets.base.SyntheticDataset[Any]):
    def __init__(self, n_samples: int = 2_400, seed: int | None = None) -> None:
        super().__init__(task=datasets.base.BINARY_CLF, n_features=2, n_samples=n_samples)
        self.seed = seed

    @abc.abstractmethod
    def _features(self, rng: np.random.Generator, in_b: Array, outlier: Array) -> Array:
        """Both features, as rows. `in_b` and `outlier` are masks."""

    def columns(self) -> tuple[dict[str, Array], Array, Array]:
        """The whole stream: its features, whether each event is an outlier, and its groups."""
        rng = np.random.default_rng(self.seed)
        in_b = rng.random(self.n_samples or 0) < _SHARE_OF_B
        outlier = rng.random(len(in_b)) < _SHARE_OF_OUTLIERS
        x1, x2 = self._features(rng, in_b, outlier)
        return {"x1": x1, "x2": x2}, outlier, np.where(in_b, "b", "a")

    def __iter__(self) -> Iterator[tuple[dict[str, float], bool, dict[str, str]]]:
        X, outlier, groups = self.columns()
        for x, y, group in zip(rows_of(X, len(groups)), outlier.tolist(), groups.tolist(), strict=True):
            yield x, y, {"group": group}


class Synth1(_Synthetic):
    """`x1` tells the groups apart and says nothing of outliers, which have a large `x2`.

    Examples
    --------
    >>> x, is_outlier, extra = next(iter(Synth1(seed=1)))
    >>> list(x), is_outlier, extra
    (['x1', 'x2'], False, {'group': 'a'})
    """

    def _features(self, rng: np.random.Generator, in_b: Array, outlier: Array) -> Array:
        x2 = np.where(outlier, rng.normal(10, 3, len(in_b)), rng.exponential(1, len(in_b)))
        return np.array([rng.normal(np.where(in_b, 150, 180), 10), x2])


class Synth2(_Synthetic):
    """Each group is a cloud of its own, and outliers are scattered widely over both.

    Examples
    --------
    >>> X, is_outlier, group = Synth2(n_samples=50_000, seed=1).columns()
    >>> print(f"{is_outlier.mean():.2f}")
    0.05
    """

    def _features(self, rng: np.random.Generator, in_b: Array, outlier: Array) -> Array:
        inliers = rng.normal(np.where(in_b, 1, -1), [[1.2], [1.0]])
        return np.where(outlier, rng.laplace(0, 2, inliers.shape), inliers)
