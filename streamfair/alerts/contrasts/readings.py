"""Estimate, in each look, every group's mean and that of its comparator.

Each estimate is a sum of the outcomes times coefficients that add up to 1. The coefficients come from least
squares on the groups and the controls, which within strata gives the weights of Mantel and Haenszel.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair.alerts.comparators import NO_COMPARATOR
from streamfair.alerts.contrasts.matching import Matching
from streamfair.alerts.contrasts.trials import Places, Trials

_RIDGE = 1e-10  # lets terms be collinear or absent
_NEXT_TO_NONE = 1e-5  # the share of a group's variation that must be left to estimate anything


@dataclass(frozen=True)
class Readings:
    """Arrays of shape (groups, looks), which are zero where a group met no one like it in its comparator."""

    information: Array  # one over the variance of the gap, for outcomes that vary by one over their weight
    mean: Array  # less the center
    other_mean: Array
    squares: Array  # the sum of each event's squared part in `mean`
    other_squares: Array
    products: Array  # the sum of each event's part in the one mean times its part in the other
    noise: Array  # the sum of the squared coefficients
    other_noise: Array
    leverage: Array  # the largest that a coefficient could be
    other_leverage: Array

    def _arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    @classmethod
    def empty(cls, n_groups: int, n_looks: int) -> Self:
        return cls(*np.zeros((len(fields(cls)), n_groups, n_looks)))

    def __getitem__(self, groups: Array) -> Self:
        return type(self)(*(array[groups] for array in self._arrays()))

    def __setitem__(self, groups: Array, readings: "Readings") -> None:
        for array, new in zip(self._arrays(), readings._arrays(), strict=True):
            array[groups] = np.where(readings.information > 0, new, 0)


@dataclass(frozen=True)
class Reader:
    """Reads trials of shape (looks, events)."""

    trials: Trials
    deviations: Array  # of the outcomes from the center
    heaviest: Array  # the largest weight that each event might have had
    n_groups: int

    def read(self, comparators: Array, matching: Matching) -> Readings:
        readings = Readings.empty(self.n_groups, len(self.trials))
        groups = np.flatnonzero(comparators != NO_COMPARATOR)
        if self.trials.levels.shape[-1]:
            self._read_adjusted(readings, groups, comparators, matching)
        elif self.trials.are_probable:
            factors = _share_factors(self.trials, self.trials.membership(self.n_groups))
            readings[groups] = self._summarize(factors, groups, comparators[groups])
        else:
            readings[groups] = self._read_plain(groups, comparators[groups])
        return readings

    def _read_plain(self, groups: Array, others: Array) -> Readings:
        """With known groups and no controls, each mean is the group's own weighted mean."""
        trials = self.trials
        n_looks = len(trials)
        cells = (trials.groups[..., 0] * n_looks + np.arange(n_looks)[:, None]).ravel()

        def add(column: Array) -> Array:
            return np.bincount(cells, column.ravel(), self.n_groups * n_looks).reshape(-1, n_looks)

        mass = trials.count * trials.weight
        total = add(mass)
        inverse = _inverse(total)
        parts = mass * self.deviations
        mean = add(parts) * inverse
        squares = add(parts * trials.weight * self.deviations) * inverse**2
        noise = total * inverse**2
        leverage = inverse
        if (self.heaviest != 1).any() or (trials.weight != 1).any():
            noise = add(mass * trials.weight) * inverse**2
            heaviest = np.zeros(total.size)
            np.maximum.at(heaviest, cells, self.heaviest.ravel())
            leverage = heaviest.reshape(total.shape) * inverse
        return Readings(
            total[groups] * total[others] * _inverse(total[groups] + total[others]),
            *(mean[groups], mean[others], squares[groups], squares[others], np.zeros_like(mean[groups])),
            *(noise[groups], noise[others], leverage[groups], leverage[others]),
        )

    def _read_adjusted(
        self, readings: Readings, groups: Array, comparators: Array, matching: Matching
    ) -> None:
        trials = self.trials
        strata = matching.strata(trials, np.indices(trials.outcome.shape)[0])
        terms = matching.terms(trials)
        present = np.flatnonzero(np.bincount(trials.groups.ravel()))
        todo = set(np.intersect1d(groups, present).tolist())
        while todo:
            group = todo.pop()
            other = int(comparators[group])
            if trials.are_probable:
                own_terms = matching.odds.extended(terms, (group, other))
                factors = _probable_pair(trials, self.n_groups, (group, other), strata, own_terms)
                readings[np.array([group])] = self._summarize(factors, np.array([0]), np.array([1]))
                continue
            pair = min(group, other), max(group, other)
            places = self._places_of(pair)
            narrow = Reader(trials[places], self.deviations[places], self.heaviest[places], self.n_groups)
            own_strata, _ = factorize(strata.reshape(trials.outcome.shape)[places].ravel())
            own_terms = matching.odds.extended(terms[places], pair)
            factors = _known_pair(narrow.trials, pair, own_strata, own_terms, matching.by_people)
            both = narrow._summarize(factors, np.array([0, 1]), np.array([1, 0]))
            is_asked = comparators[list(pair)] == pair[::-1]
            readings[np.array(pair)[is_asked]] = both[is_asked]
            todo -= set(np.array(pair)[is_asked].tolist())

    def _places_of(self, pair: tuple[int, int]) -> Places:
        """In each look, the events of two groups, and as many others as make the looks equally long."""
        is_other = (self.trials.groups[..., 0] != pair[0]) & (self.trials.groups[..., 0] != pair[1])
        if not is_other.any():
            return slice(None)
        longest = (~is_other).sum(1).max()
        return np.arange(len(is_other))[:, None], np.argsort(is_other, axis=1, kind="stable")[:, :longest]

    def _summarize(self, factors: Array, own: Array, other: Array) -> Readings:
        """`factors` has the shape (looks, means, events). An event's coefficient is its weight times this."""
        trials = self.trials
        mass = trials.count * trials.weight

        squared_mass = mass * trials.weight
        columns = np.stack([squared_mass * self.deviations**2, mass, squared_mass], axis=1)

        def summed(terms: Array) -> Array:
            """Of shape (columns, means, looks)."""
            sums: Array = columns @ terms.transpose(0, 2, 1)
            return sums.transpose(1, 2, 0)

        mean = (factors @ (mass * self.deviations)[..., None])[..., 0].T
        partners = np.zeros(factors.shape[1], np.intp)
        partners[own] = other
        terms = factors.take(partners, axis=1)
        products, shared, _ = summed(np.multiply(terms, factors, out=terms))[:, own]
        squares, spread, noise = summed(np.square(factors, out=terms))
        if (self.heaviest != 1).any():
            terms *= self.heaviest[:, None] ** 2
        leverage = np.sqrt(terms.max(-1).T)
        is_met = (leverage[own] > 0) & (leverage[other] > 0)
        return Readings(
            _inverse(np.where(is_met, spread[own] + spread[other] - 2 * shared, 0)),
            *(mean[own], mean[other], squares[own], squares[other], products),
            *(noise[own], noise[other], leverage[own], leverage[other]),
        )


def _inverse(values: Array) -> Array:
    inverse: Array = 1 / np.where(values > 0, values, np.inf)
    return inverse


def _with_ridge(gram: Array, sizes: Array) -> Array:
    """Matrices that can be solved, given how large their diagonals were before anything was taken off."""
    ridged: Array = gram + np.eye(gram.shape[-1]) * np.where(sizes > 0, _RIDGE * sizes, 1)[:, None]
    return ridged


def _share_factors(trials: Trials, shares: Array) -> Array:
    """The factors of each group's mean, from the regression of the outcome on the shares."""
    across = shares.transpose(0, 2, 1)
    if across.strides[-1] != across.itemsize:  # NumPy is far faster along the longer axis.
        across = across.copy()
    gram = (across * (trials.count * trials.weight)[:, None]) @ across.transpose(0, 2, 1)
    inverse = np.linalg.inv(_with_ridge(gram, np.diagonal(gram, axis1=1, axis2=2)))
    is_told_apart = np.abs(np.einsum("lij,lji->li", inverse, gram) - 1) < _NEXT_TO_NONE
    factors: Array = (inverse * is_told_apart[:, None]).transpose(0, 2, 1) @ across
    return factors


def _residuals(targets: Array, mass: Array, strata: Array, terms: Array) -> Array:
    """What strata and terms leave of some variables, which are along the last axis."""
    columns = np.concatenate([targets, terms], axis=-1)
    weights = mass.ravel()
    inverse = _inverse(np.bincount(strata, weights))
    flat = columns.reshape(len(strata), -1)
    means = np.stack([np.bincount(strata, weights * column) * inverse for column in flat.T], axis=1)
    within = (flat - means[strata]).reshape(columns.shape)
    left, centered = np.split(within, [targets.shape[-1]], axis=-1)
    if terms.shape[-1]:
        weighted = centered.transpose(0, 2, 1) * mass[:, None]
        gram = _with_ridge(weighted @ centered, np.einsum("le,let,let->lt", mass, terms, terms))
        left = left - centered @ np.linalg.solve(gram, weighted @ left)
    return left


def _unexplained(member: Array, mass: Array, strata: Array, terms: Array) -> Array:
    """What strata and terms leave of the membership in a group, scaled to add up to 1 over the group."""
    left = _residuals(member[..., None], mass, strata, terms)
    total = (mass * left[..., 0] * member).sum(1, keepdims=True)
    is_enough = total > _NEXT_TO_NONE * (mass * member**2).sum(1, keepdims=True)
    scaled: Array = left[..., 0] * _inverse(np.where(is_enough, total, 0))
    return scaled


def _known_pair(trials: Trials, pair: tuple[int, int], strata: Array, terms: Array, by_people: bool) -> Array:
    """The factors of two groups' means among the people who are alike in both."""
    is_own = trials.groups[..., 0] == pair[0]
    is_other = trials.groups[..., 0] == pair[1]
    people = np.where(is_own | is_other, trials.count, 0)
    mass = people * trials.weight
    scales: Array = np.ones(mass.shape)
    if by_people:
        mean_weights = np.bincount(strata, mass.ravel()) * _inverse(np.bincount(strata, people.ravel()))
        scales = mean_weights[strata].reshape(mass.shape)
    left = scales * _unexplained(is_own.astype(float), scales * mass, strata, terms)
    return np.stack([np.where(is_own, left, 0), np.where(is_other, -left, 0)], axis=1)


def _probable_pair(
    trials: Trials, n_groups: int, pair: tuple[int, int], strata: Array, terms: Array
) -> Array:
    """The factors of two probable groups' means, for the people whose controls occur in both."""
    shares = trials.membership(n_groups)
    mass = trials.count * trials.weight
    left = _residuals(shares, mass, strata, terms)
    predicted = np.maximum(shares - left, 0)[..., pair]
    has_company = (np.bincount(strata)[strata] > 1).reshape(mass.shape)
    likes = has_company * predicted.prod(-1) * _inverse(predicted.sum(-1))
    likes *= _inverse((mass * likes).sum(1, keepdims=True))

    # The other group's share is left out, since the shares add up to 1.
    shares, left = (np.delete(own, pair[1], axis=-1) for own in (shares, left))
    place = pair[0] - (pair[0] > pair[1])
    gram = (left.transpose(0, 2, 1) * mass[:, None]) @ left
    inverse = np.linalg.inv(_with_ridge(gram, np.einsum("le,leg,leg->lg", mass, shares, shares)))
    is_told_apart = np.abs(np.einsum("lij,lji->li", inverse, gram) - 1) < _NEXT_TO_NONE
    effects = left @ (inverse * is_told_apart[:, None])  # the factors of each group's gap to the other
    other = likes - np.einsum("leg,lg->le", effects, np.einsum("le,leg->lg", mass * likes, shares))
    is_met = is_told_apart[:, place] & likes.any(1)
    return np.where(is_met[:, None, None], np.stack([other + effects[..., place], other], axis=1), 0)
