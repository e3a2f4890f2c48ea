"""Preferential sampling with synthetic instances, chunk by chunk."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import numbers
from streamfair.preprocessing.chunks import Chunk, Chunked, cells_of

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

    def _correct(self, chunk: Chunk, rng: np.random.Generator) -> tuple[Array, Array]:
        rows, rank, lacking = cells_of(chunk, rng)
        cell = np.cumsum(rank == 0) - 1
        cell_size = np.bincount(cell)[cell]
        # Each row of a thin cell is copied equally often, and those nearest the boundary once more.
        n_copies = (np.maximum(lacking, 0) + cell_size - 1 - rank) // cell_size
        copied = np.arange(len(rows)).repeat(n_copies)
        added = chunk.values[:, rows[copied]]
        if self.synthetic:
            cell_start = copied - rank[copied]
            candidates = cell_start + rng.integers(cell_size[copied], size=(_CANDIDATES, len(copied)))
            _interpolate(added, chunk.values, rows[copied], rows[candidates], rng)
        kept = np.delete(np.arange(len(chunk.events)), rows[rank < -lacking])

        # A row and its copies are spread out, as they would be in a stream.
        positions = np.concatenate([kept, rng.uniform(0, len(chunk.events), len(copied))])
        order = np.argsort(positions, kind="stable")
        values = np.hstack([chunk.values[:, kept], added])
        sources = np.concatenate([kept, rows[copied]])
        return values[:, order], chunk.events[sources[order]]


def _interpolate(
    added: Array, values: Array, rows: Array, candidates: Array, rng: np.random.Generator
) -> None:
    """Move each copy in `added`, made from `rows`, part of the way to its nearest candidate (SMOTE)."""
    # A River classifier gets text as it came, so text stays a category even if it spells a number.
    coded = np.array([numbers(row, literal=True) for row in values], float).reshape(values.shape)
    is_amount = np.abs(coded) < _LARGEST
    # A feature that holds only 0 and 1 is a category.
    is_amount &= (is_amount & (coded != 0) & (coded != 1)).any(1, keepdims=True)
    amounts = np.where(is_amount, coded, 0)
    scaled = amounts / np.maximum(amounts.std(1, keepdims=True), 1 / _LARGEST)

    # Two amounts are their squared distance apart. Other values are 1 apart if they differ.
    differs = np.nan_to_num(coded[:, candidates]) != np.nan_to_num(coded[:, None, rows])
    are_amounts = is_amount[:, candidates] & is_amount[:, None, rows]
    distances = np.where(are_amounts, (scaled[:, candidates] - scaled[:, None, rows]) ** 2, differs).sum(0)
    distances = np.where(candidates == rows, np.inf, distances)
    nearest = candidates[distances.argmin(0), np.arange(len(rows))]

    moved = amounts[:, rows] + rng.random(len(rows)) * (amounts[:, nearest] - amounts[:, rows])
    np.copyto(added, moved, where=is_amount[:, rows] & is_amount[:, nearest])
