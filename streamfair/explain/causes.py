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
from streamfair.explain.evidence import Sides

_RIDGE = 3  # people, that pull each bin's effect toward none
_NOISE = 1.5  # standard errors, within which a part counts for nothing


class Model(NamedTuple):
    """Each slot's effect on the selection rate."""

    effects: Array
    covariance: Array  # of the effects
    explained: float  # the share of the decisions' variance

    @classmethod
    def fit(cls, pairs: Array, parts: Sequence[Sides], columns: Sequence[Array]) -> "Model":
        """Least squares on the slots of some columns, with an intercept for each of some parts.

        `parts` hold their sums by slot, and `pairs` their amount for each two slots, in either order.
        """
        effects = np.zeros(len(pairs))
        covariance = np.zeros_like(pairs)
        parts = [part for part in parts if part.amount.any()]
        if not (columns and parts):
            return cls(effects, covariance, 0)
        slots = np.concatenate(columns)
        whole = Sides(*np.sum(parts, 0))
        moments = (pairs + pairs.T + np.diag(whole.amount))[np.ix_(slots, slots)]
        products = whole.favorable[slots]
        variation = 0.0
        for part in parts:
            total = part.at(columns[0]).total()
            moments -= np.outer(part.amount[slots], part.amount[slots] / total.amount)
            products -= total.rate * part.amount[slots]
            variation += float(total.amount * total.rate * (1 - total.rate))
        ridge = _RIDGE * whole.amount.sum() / whole.people.sum()
        inverse = np.linalg.inv(moments + ridge * np.eye(len(slots)))
        effects[slots] = inverse @ products
        explained = min(effects[slots] @ products / variation, 1) if variation > 0 else 0
        noise = (1 - explained) * variation / whole.at(columns[0]).total().effective
        covariance[np.ix_(slots, slots)] = noise * inverse
        return cls(effects, covariance, explained)


@dataclass(frozen=True)
class Move:
    """A selection rate's move from one set of decisions to another, each with its sums by slot.

    `widening` is how much the gap widens as the rate rises by 1.
    """

    start: Sides
    end: Sides
    widening: float
    n_columns: int

    @property
    def size(self) -> float:
        return self.widening * float(self.end.total().rate - self.start.total().rate)

    @property
    def variance(self) -> float:
        """Of `size`, by chance. Every decision stands in one slot of each column."""
        totals = [self.start.total(), self.end.total()]
        spreads = (own.smoothed_rate * (1 - own.smoothed_rate) / own.effective for own in totals)
        return self.widening**2 * self.n_columns * float(sum(spreads))

    def shares(self) -> Array:
        """The share of the decisions in each slot, at the start and at the end."""
        return np.array([own.amount * self.n_columns / own.amount.sum() for own in (self.start, self.end)])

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


def widening(rates: Sequence[float], is_ratio: bool, low_is_worse: bool) -> float:
    """How much a gap narrows as the group's rate rises by 1, on the way between two rates.

    A ratio is taken by its logarithm, whose change is the rate's over the logarithmic mean.
    """
    if not is_ratio:
        return 1
    start, end = rates if low_is_worse else (1 - rate for rate in rates)
    return 1 / start if math.isclose(start, end) else math.log(end / start) / (end - start)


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
