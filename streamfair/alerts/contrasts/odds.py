"""The odds of each group given the controls, from a logistic regression on earlier events.

Terms that add up cannot follow controls that act together on the outcome, as two cut-offs do. They need not,
if they can follow the chance of being in the group: the weights then make the groups alike in everything.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array

_LEAST_PEOPLE = 20  # of a group that gets odds of its own
_MOST_GROUPS = 12
_NEWTON_STEPS = 5
_RIDGE = 0.1  # keeps the odds finite where a term occurs in one group only
_FARTHEST = 3  # that a term counts for, so that no outlier sways the fit


@dataclass(frozen=True)
class Odds:
    """By group, the coefficients of its log odds against the largest: a constant, and one for each term."""

    coefficients: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def fit(cls, terms: Array, people: Array) -> Self:
        """`people` says how many each event stands for in each group."""
        design = _design(terms)
        sizes = people.sum(0)
        largest, *others = np.argsort(-sizes, kind="stable")[:_MOST_GROUPS].tolist()
        fitted = [group for group in others if sizes[group] >= _LEAST_PEOPLE]
        return cls({group: _logistic_fit(design, people[:, group], people[:, largest]) for group in fitted})

    def extended(self, terms: Array, pair: tuple[int, int]) -> Array:
        """The terms, with the chance of the first group and how that changes with its level and its slope."""
        if self.coefficients.keys().isdisjoint(pair):
            return terms
        own, other = (self.coefficients.get(group, np.zeros(terms.shape[-1] + 1)) for group in pair)
        log_odds = _design(terms) @ (own - other)
        chance = _chance(log_odds)
        spread = chance * (1 - chance)
        return np.concatenate([terms, np.stack([chance, spread, spread * log_odds], axis=-1)], axis=-1)


def _design(terms: Array) -> Array:
    return np.insert(np.clip(terms, -_FARTHEST, _FARTHEST), 0, 1, axis=-1)


def _chance(log_odds: Array) -> Array:
    chance: Array = (1 + np.tanh(log_odds / 2)) / 2
    return chance


def _logistic_fit(design: Array, own: Array, other: Array) -> Array:
    is_either = own + other > 0
    design, own, both = design[is_either], own[is_either], (own + other)[is_either]
    coefficients = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = _chance(design @ coefficients)
        curvature = (design.T * (both * chance * (1 - chance))) @ design + _RIDGE * np.eye(len(coefficients))
        coefficients += np.linalg.solve(curvature, design.T @ (own - both * chance) - _RIDGE * coefficients)
    return coefficients
