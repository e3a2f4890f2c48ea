"""Each group's counts as weights and probabilities let them be estimated, and how sure those estimates are.

An estimate is a sum over events, each times a coefficient. With weights, that is the event's weight. With
shares, it is what least squares on the shares gives the event, and may be negative.
"""

from dataclasses import dataclass

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.values import literal_key
from streamfair.metrics import counts as c
from streamfair.metrics.counts import Counts
from streamfair.metrics.rates import Rate, divide
from streamfair.metrics.shares import Block, blocks_of

_SINGULAR = 1e-9  # an eigenvalue of the shares' scaled Gram matrix that is taken for zero
SHRINKAGE = 2  # hits and misses that keep a rate from 0 and 1


@dataclass(frozen=True)
class Estimates:
    """Each array has a row for each group. The tables have the columns of the counts."""

    cells: Array  # the sums of the coefficients, scaled so that a group keeps its number of people
    squares: Array  # the sums of their squares, for the decisions and the labels
    influence: Array  # the counts with each event weighted by how much it adds to the group's variance
    overlap: Array  # what a variance is multiplied by to cover its covariance with any other group's
    is_probable: bool

    def size(self, columns: tuple[int, ...]) -> Array:
        """How many plain events would say as much as those in some columns, by Kish's formula."""
        squares = self.squares[:, columns].sum(1)
        if not np.isin(columns, c.OUTCOMES).all():  # Their squares are taken to be like the decisions'.
            part = divide(self.influence[:, columns].sum(1), self.influence[:, c.DECISIONS].sum(1))
            squares = part * self.squares[:, c.DECISIONS].sum(1)
        size: Array = np.nan_to_num(divide(np.maximum(self.cells[:, columns].sum(1), 0) ** 2, squares))
        return np.maximum(size, 0)

    def trials(self, rate: Rate) -> Array:
        """The same for a rate. It is less where the rarer outcome has the larger coefficients."""
        size = self.size(rate.among)
        value = divide(*rate.counts(self.cells))
        center = (value * size + SHRINKAGE) / (size + 2 * SHRINKAGE)

        def variance(share_of_hits: Array) -> Array:
            spread: Array = share_of_hits * (1 - center) ** 2 + (1 - share_of_hits) * center**2
            return spread

        trials: Array = size / np.fmax(variance(divide(*rate.counts(self.squares))) / variance(value), 1)
        if not self.is_probable or rate.among == c.DECISIONS:
            return trials
        # Wilson's bounds lean to a half, since a plain rate varies less near 0 and 1. This one varies with
        # other groups' outcomes, so its bounds are widened by as much as they lean.
        center = (np.clip(np.nan_to_num(value), 0, 1) * trials + SHRINKAGE) / (trials + 2 * SHRINKAGE)
        lean = np.abs(1 - 2 * center) / np.sqrt((trials + 2 * SHRINKAGE) * center * (1 - center))
        trials /= (1 + lean) ** 2
        return trials


def estimate(counts: Counts) -> Estimates | None:
    """The estimates of the rows that are groups, or None where the counts need none."""
    people = counts.cells[c.FIRST_GROUP :]
    blocks = blocks_of(counts)
    if not blocks and not c.has_weights(people):
        return None
    cells = c.in_weights(people)
    squares = c.in_squared_weights(people)
    influence = cells.copy()
    overlap = np.ones(len(people))
    rows_by_key = {literal_key(name): row for row, name in enumerate(counts.groups[c.FIRST_GROUP :])}
    for block in blocks:
        rows = [rows_by_key[literal_key(name)] for name in block.names]
        cells[rows], squares[rows], influence[rows], overlap[rows] = _regress(block)
    events = c.DECISIONS + c.LABELS
    scale = np.nan_to_num(divide(people[:, events].sum(1), c.in_weights(people)[:, events].sum(1)))[:, None]
    estimates = Estimates(cells * scale, squares * scale**2, influence, overlap, bool(blocks))
    if blocks:  # An estimate that is worth less than one decision is noise.
        estimates.cells[estimates.size(c.DECISIONS) < 1] = 0
    return estimates


def _regress(block: Block) -> tuple[Array, Array, Array, Array]:
    """The first four fields of `Estimates`.

    Every column is regressed over all decisions, so the shares need not be right among only those who have a
    label, a score or an amount.
    """
    weighted = c.in_weights(block.grams)
    squared = c.in_squared_weights(block.grams)
    gram = weighted[..., c.DECISIONS].sum(-1)
    coefficients = gram.sum(1)[:, None] * _inverse(gram)  # of each group, for an event's shares
    cells = coefficients @ weighted.sum(1)
    cells[:, c.SIZES] = np.maximum(cells[:, c.SIZES], 0)

    def quadratic(grams: Array) -> Array:
        table: Array = np.einsum("gi,ijc,gj->gc", coefficients, grams, coefficients)
        return table

    covariance = coefficients @ squared[..., c.DECISIONS].sum(-1) @ coefficients.T
    deviation = np.sqrt(np.abs(np.diag(covariance)))
    correlation = np.nan_to_num(divide(covariance, np.outer(deviation, deviation)))
    return cells, quadratic(squared), quadratic(weighted), 1 - correlation.min(1, initial=0)


def _inverse(gram: Array) -> Array:
    """The pseudo-inverse, with a row of zeros for each group that the shares cannot tell from others."""
    scale = np.nan_to_num(divide(np.ones(1), np.sqrt(np.abs(np.diag(gram)))))
    values, vectors = np.linalg.eigh(gram * np.outer(scale, scale))
    is_kept = values > _SINGULAR
    is_identified = (vectors[:, ~is_kept] ** 2).sum(1) < _SINGULAR
    inverse = (vectors[:, is_kept] / values[is_kept]) @ vectors[:, is_kept].T
    return np.where(is_identified[:, None], inverse * np.outer(scale, scale), 0)
