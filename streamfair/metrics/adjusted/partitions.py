"""What a regression leaves out: the true curve of each quantity, and how categories act together.

A *partition* divides people into strata, by the bands of one quantity or by all categories at once.
With the sums of the regression's terms in each stratum, the regression can be fitted again within the strata.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair.metrics.adjusted.fitting import ONE, Fit, Moments
from streamfair.metrics.adjusted.products import (
    PEOPLE,
    SQUARED,
    WEIGHTED,
    Column,
    Kind,
    ProductSummer,
    Term,
    are_codes,
    regression_columns,
    sum_products,
)
from streamfair.metrics.adjusted.strata import BAND_DIGITS, with_values
from streamfair.metrics.adjusted.tables import Sample, band_centers
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.rates import divide
from streamfair.metrics.sums import Sums

_NO_CHANCE = 3  # standard errors of a move
MATERIAL = 0.5  # standard errors of the gap
_DOUBT = 0.5  # the error of a further move, as a share of it, since moves only roughly add up
_HALF_A_PERSON = 0.5  # Less is rounding error.


def _column(kind: Kind, place: int, values: Array, is_in: Array) -> Column:
    codes, distinct = factorize(values)
    return Column([Term(kind, place, value) for value in distinct], codes, is_in.astype(float))


@dataclass(frozen=True)
class StepSummer(ProductSummer):
    """A cell is a group, a band of one control, and a term."""

    max_cells = 200_000

    @property
    def name(self) -> str:
        return self._name("steps")

    def _partitions(self, sample: Sample) -> list[Column]:
        columns = []
        for place, control in enumerate(sample.controls):
            is_number = ~np.isnan(control.numbers) & ~are_codes(control.numbers)  # A code has its own term.
            if is_number.any():
                centers = band_centers(np.where(is_number, control.numbers, 0), BAND_DIGITS)
                columns.append(_column(Kind.band, place, centers.view(np.int64), is_number))
        return columns

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        if not (partitions := self._partitions(sample)):
            return Sums([], np.zeros((0, 3)))
        return sum_products(sample, groups, partitions, regression_columns(sample), self.max_cells)


@dataclass(frozen=True)
class CombinationSummer(StepSummer):
    """A cell is a group, a combination of levels and codes, and a term."""

    max_cells = 30_000

    @property
    def name(self) -> str:
        return self._name("combinations")

    def _partitions(self, sample: Sample) -> list[Column]:
        checksums = np.zeros(len(sample.rows), np.uint64)
        for control in sample.controls:
            codes = np.where(are_codes(control.numbers), control.numbers + 0.0, np.inf)
            checksums = with_values(checksums, control.levels, codes)
        return [_column(Kind.combination, 0, checksums, np.ones(len(checksums)))]


@dataclass(frozen=True)
class Partition:
    """For each cell: its group, its stratum, its term, and its sums."""

    control: int | None  # the place of the one whose bands these are, or None for combinations
    groups: Array
    strata: Array
    terms: Array
    values: Array
    group_names: Sequence[str]
    term_names: Sequence[Term]

    @property
    def n_strata(self) -> int:
        return int(self.strata.max()) + 1

    def sums(self, group: str, terms: Sequence[Term]) -> Array:
        """One group's sums, by column of the table, stratum and term."""
        wanted = {term: place for place, term in enumerate(terms)}
        places = np.array([wanted.get(term, -1) for term in self.term_names])[self.terms]
        cells = np.array([name == group for name in self.group_names])[self.groups] & (places >= 0)
        sums = np.zeros((self.values.shape[1], self.n_strata, len(terms)))
        sums[:, self.strata[cells], places[cells]] = self.values[cells].T
        return sums


def read_partitions(sums: Sums) -> list[Partition]:
    (groups, names), (strata, labels), (terms, texts) = map(
        factorize, map(list, zip(*sums.keys, strict=True))
    )
    parsed = list(map(Term.parse, labels))
    places = np.array([term.place for term in parsed])[strata]
    term_names = list(map(Term.parse, texts))
    partitions = []
    for place in np.unique(places).tolist():
        own = places == place
        cells = groups[own], factorize(strata[own])[0], terms[own], sums.values[own]
        partitions.append(
            Partition(place if parsed[0].kind == Kind.band else None, *cells, names, term_names)
        )
    return partitions


def within_strata(matrices: Array, sums: Array) -> Moments:
    """One group's moments by stratum, from its sums of products in all, and its sums in each stratum.

    How people vary about their stratum's means is known only in total, so each stratum gets a share of it.
    No estimate depends on the shares. Those who are in no stratum make one more.
    """
    sums = np.concatenate([sums, (matrices[:, ONE] - sums.sum(1))[:, None]], axis=1)
    sums[:, sums[PEOPLE, :, ONE] < _HALF_A_PERSON] = 0

    def spread(column: int) -> Array:
        weights = sums[column, :, ONE, None, None]
        between = sums[column, :, :, None] * sums[column, :, None] / np.where(weights > 0, weights, np.inf)
        moments: Array = between + weights / matrices[column, ONE, ONE] * (matrices[column] - between.sum(0))
        return moments

    return Moments(sums[PEOPLE, :, ONE], spread(WEIGHTED), spread(SQUARED))


def added_variance(plain: Contrast, finer: Contrast) -> float:
    """The part by which strata raise the gap's variance, which is also the variance of their move."""
    return max(
        float((1 / finer.size + 1 / finer.other_size) / (1 / plain.size + 1 / plain.other_size)) - 1, 0
    )


class Refit(NamedTuple):
    """The regression within the strata of one partition."""

    fit: Fit
    control: int | None
    overlaps: Mapping[int, float]


def overlaps(groups: Sequence[Moments], terms: Sequence[Term]) -> dict[int, float]:
    """For each quantity, how much of its curve some strata take up: the square of their R-squared."""
    both = np.sum([own.weighted for own in groups], axis=0)
    both = both[both[:, ONE, ONE] > 0]
    total = both.sum(0)
    level = total[ONE] ** 2 / total[ONE, ONE]
    between = (both[:, ONE] ** 2 / both[:, ONE, [ONE]]).sum(0)
    explained = np.clip(np.nan_to_num(divide(between - level, total.diagonal() - level)), 0, 1)
    found: dict[int, float] = {}
    for term, share in zip(terms, explained.tolist(), strict=True):
        if term.kind in (Kind.line, Kind.bend):
            found[term.place] = max(found.get(term.place, 0), share**2)
    return found


def _move(plain: Contrast, refit: Refit) -> float:
    """How far a partition moves the gap, or 0 if that is chance or negligible."""
    if (finer := refit.fit.contrast) is None:
        return 0
    move = float(finer.difference - plain.difference)
    least = max(_NO_CHANCE**2 * added_variance(plain, finer), MATERIAL**2)
    return move if move**2 > least * plain.gap_variance() else 0


def followed(fit: Fit, refits: Sequence[Refit]) -> list[int | None]:
    """The controls whose bands move the gap."""
    return [own.control for own in refits if fit.contrast and _move(fit.contrast, own)]


def corrected(fit: Fit, refits: Sequence[Refit]) -> Fit:
    """A regression's fit, with the gap and the want of likes that its refits show."""
    fit = _moved(fit, refits)
    for refit in refits:
        if refit.fit.are_apart:
            fit = fit.as_apart_as(refit.fit)
    return fit


def _moved(fit: Fit, refits: Sequence[Refit]) -> Fit:
    """The refit that moves a regression's gap most, moved on by what the other refits add to it."""
    plain = fit.contrast
    assert plain is not None
    moves = [(move, own) for own in refits if (move := _move(plain, own))]
    moves.sort(key=lambda pair: -abs(pair[0]))
    if not moves:
        return fit
    leading = moves[0][1].fit
    contrast = leading.contrast
    for number, (move, refit) in enumerate(moves[1:], 1):
        finer = refit.fit.contrast
        assert contrast is not None and finer is not None
        taken = max(earlier / move * _overlap(own, refit) for earlier, own in moves[:number])
        new = 1 - np.clip(taken, 0, 1)
        doubt = float((_DOUBT * new * move) ** 2 / contrast.gap_variance())
        contrast = replace(
            contrast.dispersed(1 + added_variance(plain, finer) + doubt),
            mean=contrast.mean + new * (finer.mean - plain.mean),
            other_mean=contrast.other_mean + new * (finer.other_mean - plain.other_mean),
        )
    return replace(fit, contrast=contrast).as_apart_as(leading)


def _overlap(first: Refit, second: Refit) -> float:
    if first.control is None or second.control is None:
        return 0
    return first.overlaps.get(second.control, 0)
