"""Split a gap, or its change, into who applies and how like applicants are treated.

This is the decomposition of Kitagawa, Oaxaca and Blinder, with a pooled regression. A linear
model gives each bin of context its effect on the selection rate. The part of a difference that the model
predicts from the bins' shares is the mix, and the rest is treatment.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.codes import LEVELS
from streamfair.explain.evidence import Sides

_RIDGE = 3  # people, that pull each bin's effect toward none
_NOISE = 1.5  # standard errors, within which a part counts for nothing
_MOST_CHANCE = 0.85  # the share of a standing's variance that is put down to chance at most


class Model(NamedTuple):
    """Each slot's effect on the selection rate."""

    effects: Array
    covariance: Array  # of the effects
    explained: float  # the share of the decisions' variance

    @classmethod
    def fit(
        cls,
        pairs: Array,
        parts: Sequence[Sides],
        columns: Sequence[Array],
        tiers: Sequence[Array] = (),
        dispersion: float = 1,
    ) -> "Model":
        """Least squares on the slots of some columns, with an intercept for each of some parts.

        `parts` hold their sums by slot, and `pairs` their amount for each two slots, in either order. `tiers`
        has, for each column of codes, the slots by half and level. Its term is the halves' mean standing.
        """
        parts = [part for part in parts if part.amount.any()]
        if not (columns and parts):
            return cls(np.zeros(len(pairs)), np.zeros_like(pairs), 0)
        whole = Sides(*np.sum(parts, 0))
        moments = pairs + pairs.T + np.diag(whole.amount)
        products = whole.favorable.copy()
        variation = 0.0
        for part in parts:
            total = part.at(columns[0]).total()
            _center(moments, products, part, total, tiers)
            variation += float(total.amount * total.rate * (1 - total.rate))
        standings = _on_tiers(tiers, len(pairs), [0.5, 0.5])
        terms = np.vstack([np.eye(len(pairs))[np.concatenate(columns)], standings])
        ridge = _RIDGE * whole.amount.sum() / whole.people.sum()
        plain = terms @ moments @ terms.T + ridge * np.eye(len(terms))
        disagreements = _on_tiers(tiers, len(pairs), [0.5, -0.5])
        inverse = terms.T @ _inverse_without(plain, disagreements @ moments @ disagreements.T)
        effects = inverse @ terms @ products
        explained = min(effects @ products / (dispersion * variation), 1) if variation > 0 else 0
        noise = (1 - explained) * variation / whole.at(columns[0]).total().effective
        return cls(effects, noise * inverse @ plain @ inverse.T, explained)


def _center(moments: Array, products: Array, part: Sides, total: Sides, tiers: Sequence[Array]) -> None:
    """Take out one part's means. Those of a column's tiers are among the decisions that have a standing."""
    shares = np.tile(part.amount / total.amount, (len(moments), 1))
    means = np.full(len(products), total.mean)
    for slots in tiers:
        ranked = part.at(slots[0]).total()
        if ranked.amount > 0:
            shares[np.ix_(slots.ravel(), slots.ravel())] *= total.amount / ranked.amount
            means[slots] = ranked.mean
    moments -= part.amount[:, None] * shares
    products -= means * part.amount


def _on_tiers(tiers: Sequence[Array], n_slots: int, halves: Sequence[float]) -> Array:
    """For each column of codes, a weighted sum of the two halves' standings, as a value for each slot."""
    values = np.zeros((len(tiers), n_slots))
    for own, slots in zip(values, tiers, strict=True):
        own[slots] = np.outer(halves, LEVELS)
    return values


def _inverse_without(moments: Array, chance: Array) -> Array:
    """The inverse of some moments, less those that the last terms have by chance.

    Chance in a standing would flatten its effect, and leave part of a shift among the codes to treatment.
    """
    inverse = np.linalg.inv(moments)
    if not len(chance):
        return inverse
    last = slice(-len(chance), None)
    sizes, axes = np.linalg.eigh(inverse[last, last])
    whitened = axes * np.sqrt(np.maximum(sizes, 0))
    shares, directions = np.linalg.eigh(whitened.T @ chance @ whitened)
    back = np.linalg.pinv(whitened.T) @ directions
    corrected = moments.copy()
    corrected[last, last] -= back * np.clip(shares, 0, _MOST_CHANCE) @ back.T
    return np.linalg.inv(corrected)


@dataclass(frozen=True)
class Move:
    """A selection rate's move from one set of decisions to another, each with its sums by slot.

    `widening` is how much the gap widens as the rate rises by 1. Each of `columns` has some slots that
    exclude each other, and every decision stands in one of the first's.
    """

    start: Sides
    end: Sides
    widening: float
    columns: Sequence[Array]

    def size_among(self, slots: Array) -> float:
        return self.widening * float(self.end.at(slots).total().mean - self.start.at(slots).total().mean)

    def variance_among(self, slots: Array) -> float:
        """Of `size_among`, by chance."""
        totals = [self.start.at(slots).total(), self.end.at(slots).total()]
        spreads = (own.smoothed_rate * (1 - own.smoothed_rate) / own.effective for own in totals)
        return self.widening**2 * float(sum(spreads))

    @property
    def size(self) -> float:
        return self.size_among(self.columns[0])

    @property
    def variance(self) -> float:
        return self.variance_among(self.columns[0])

    def shares(self) -> Array:
        """Each slot's share in its column, at the start and at the end."""
        amounts = np.array([self.start.amount, self.end.amount])
        shares = np.zeros_like(amounts)
        for slots in self.columns:
            shares[:, slots] = amounts[:, slots] / amounts[:, slots].sum(1, keepdims=True)
        return shares

    def variances(self, model: Model) -> Array:
        """Of the mix and of the rest. Where the two sets hardly overlap, the model cannot tell them apart."""
        start, end = self.widening * self.shares()
        unsure = (end - start) @ model.covariance @ (end - start)
        variances: Array = self.variance * np.array([model.explained, 1 - model.explained]) + unsure
        return variances

    def mix(self, model: Model) -> Array:
        """What each slot adds to `size`."""
        start, end = self.shares()
        mix: Array = self.widening * (end - start) * model.effects
        return mix


def standard_errors(moves: Sequence[Move]) -> float:
    """By how many the gap has widened."""
    return sum(move.size for move in moves) / math.sqrt(sum(move.variance for move in moves))


def mix_share(moves: Sequence[Move], models: Sequence[Model]) -> float:
    """The share of a widening that is mix, from 0 to 1.

    An alarm comes when chance helps the gap along, so each part is first shrunk by what chance could have
    given it (Breiman's garrote). If one part narrows the gap, the other has all of the widening.
    """
    pairs = list(zip(moves, models, strict=True))
    mix = sum(move.mix(model).sum() for move, model in pairs)
    parts = np.maximum([mix, sum(move.size for move in moves) - mix], 0)
    variances = sum(move.variances(model) for move, model in pairs)
    shrunk = np.maximum(parts - _NOISE**2 * variances / np.where(parts > 0, parts, np.inf), 0)
    parts = shrunk if shrunk.any() else parts
    return float(parts[0] / parts.sum())
