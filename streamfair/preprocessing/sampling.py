"""Preferential sampling with synthetic instances, chunk by chunk."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import numbers
from streamfair.preprocessing.chunks import Chunked, cells

_CANDIDATES = 8  # a neighbor is the nearest of this many rows drawn from the cell
_LARGEST = 1e150  # its square is finite, and categories have larger codes


class FairSampling(Chunked):
    """Resamples each chunk of training events so that the label does not depend on the group.

    A cell is a group and a label. An overfull cell loses its rows nearest the classifier's boundary, and a
    thin one gains rows like those nearest it. Only the classifier sees the result, and it learns when a
    chunk is full. The group plays no part in deciding.

    Parameters
    ----------
    classifier
        One of streamfair's learners, or any River classifier or pipeline.
    chunk_size
        Labeled events in a chunk. The first chunks are smaller.
    synthetic
        Whether an added row's numbers move part of the way to a neighbor in its cell (SMOTE). Its
        categories stay. With False, added rows are copies.
    seed
        For the synthetic rows, their places in the chunk, and rounding.

    Examples
    --------
    >>> from river import naive_bayes
    >>> rng, model = np.random.default_rng(0), FairSampling(naive_bayes.GaussianNB())
    >>> for area, skill in zip(rng.integers(2, size=5_000), rng.normal(size=5_000)):
    ...     model.learn_one({"area": area, "skill": skill}, skill + area > 0.5, group=area)
    >>> [model.predict_one({"area": 0, "skill": 0.5}), model.predict_one({"area": 1, "skill": -0.5})]
    [True, False]

    References
    ----------
    Kamiran and Calders. Data preprocessing techniques for classification without discrimination. 2012.
    """

    def __init__(
        self, classifier: Any, chunk_size: int = 1_000, synthetic: bool = True, seed: int = 0
    ) -> None:
        super().__init__(classifier, chunk_size, seed)
        self.synthetic = synthetic

    def _correct(self, values: Array, events: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        rows, rank, lacking = cells(events, rng)
        cell = np.cumsum(rank == 0) - 1
        size = np.bincount(cell)[cell]
        # Each row of a cell is copied equally often, and those nearest the boundary once more.
        copied = np.arange(len(rows)).repeat((np.maximum(lacking, 0) + size - 1 - rank) // size)
        added = values[:, rows[copied]]
        if self.synthetic:
            others = (copied - rank[copied]) + rng.integers(size[copied], size=(_CANDIDATES, len(copied)))
            _interpolate(added, values, rows[copied], rows[others], rng)
        kept = np.delete(np.arange(len(events)), rows[rank < -lacking])
        # A row and its copies are spread out, as they would be in a stream.
        order = np.argsort(np.r_[kept, rng.uniform(0, len(events), len(copied))], kind="stable")
        return np.hstack([values[:, kept], added])[:, order], events[np.r_[kept, rows[copied]][order]]


def _interpolate(added: Array, values: Array, rows: Array, others: Array, rng: np.random.Generator) -> None:
    """Move each copy in `added`, made from `rows`, part of the way to the nearest of its `others` (SMOTE)."""
    coded = np.array([numbers(row) for row in values], float).reshape(values.shape)
    measured = np.abs(coded) < _LARGEST
    measured &= (measured & (coded != 0) & (coded != 1)).any(1, keepdims=True)  # 0 and 1 are categories
    plain = np.where(measured, coded, 0)
    scaled = plain / np.maximum(plain.std(1, keepdims=True), 1 / _LARGEST)
    differs = np.nan_to_num(coded[:, others]) != np.nan_to_num(coded[:, None, rows])
    both = measured[:, others] & measured[:, None, rows]
    distances = np.where(both, (scaled[:, others] - scaled[:, None, rows]) ** 2, differs).sum(0)
    nearest = others[np.where(others == rows, np.inf, distances).argmin(0), np.arange(len(rows))]
    moved = plain[:, rows] + rng.random(len(rows)) * (plain[:, nearest] - plain[:, rows])
    np.copyto(added, moved, where=measured[:, rows] & measured[:, nearest])
