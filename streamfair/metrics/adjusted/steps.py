"""The sums of a regression's terms in the strata of each partition.

A *partition* divides people into strata, by the bands of one quantity or by all categories at once. In a
band, the terms that any number has are summed in one wide cell, and each other term in a cell of its own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.covariates import A_NUMBER
from streamfair.metrics.adjusted.fitting import ONE
from streamfair.metrics.adjusted.products import (
    NO_CELLS,
    PEOPLE,
    WEIGHTED,
    Column,
    Kind,
    ProductSummer,
    Term,
    are_codes,
    by_group,
    level_columns,
    regression_columns,
    sum_products,
    wide_terms,
    wide_values,
)
from streamfair.metrics.adjusted.strata import BAND_DIGITS, with_values
from streamfair.metrics.adjusted.tables import (
    MOMENTS_OF,
    ControlSummer,
    Outcome,
    Probable,
    Sample,
    band_centers,
    has_overflowed,
    overflowed,
    whole,
)
from streamfair.metrics.sums import Key, Sums


def _column(kind: Kind, place: int, values: Array, is_in: Array) -> Column:
    codes, distinct = factorize(values)
    return Column([Term(kind, place, value) for value in distinct], codes, is_in.astype(float))


def _bands(sample: Sample) -> Iterator[Column]:
    for place, control in enumerate(sample.controls):
        is_number = ~np.isnan(control.numbers) & ~are_codes(control.numbers)  # A code has its own term.
        if is_number.any():
            centers = band_centers(np.where(is_number, control.numbers, 0), BAND_DIGITS)
            yield _column(Kind.band, place, centers.view(np.int64), is_number)


@dataclass(frozen=True)
class StepSummer(ControlSummer):
    """A cell is a group, a band of one control, and a weighting. It holds the people and the `wide_terms`."""

    max_cells = 50_000

    @property
    def name(self) -> str:
        return self._name("wide steps")

    @property
    def terms(self) -> list[Term]:
        return wide_terms(len(self.controls), len(self.probable_groups))

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        from scipy.sparse import csr_array

        width = 1 + len(self.terms)
        if not (bands := list(_bands(sample))):
            return Sums([], np.zeros((0, width)))
        members = by_group(bands, sample.rows, len(groups), np.ones(len(sample.rows)))
        codes, cells = factorize(members.indices)
        if len(cells) > self.max_cells:
            return overflowed(width)
        members = csr_array((members.data, codes, members.indptr)).T
        variables = np.array(wide_values(sample))
        names = [str(term) for band in bands for term in band.terms]
        places = [(groups[cell // len(names)], names[cell % len(names)]) for cell in cells]
        keys: list[Key] = []
        values = []
        for weighting, weight in sample.weightings.items():
            people = sample.people * (weighting != "squared")
            sums = members @ np.vstack([people, variables * weight]).T
            used = np.flatnonzero(sums.any(1))
            keys += [(*places[cell], weighting) for cell in used.tolist()]
            values.append(sums[used])
        return Sums(keys, np.concatenate(values))


@dataclass(frozen=True)
class StepLevelSummer(ProductSummer):
    """A cell is a group, a band of one control, and a term that is not among the `wide_terms`."""

    max_cells = 200_000

    @property
    def name(self) -> str:
        return self._name("step levels")

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        columns = [own for pair in enumerate(sample.controls) for own in level_columns(*pair)]
        if not (columns and (bands := list(_bands(sample)))):
            return NO_CELLS
        return sum_products(sample, groups, bands, columns, self.max_cells)


@dataclass(frozen=True)
class CombinationSummer(ProductSummer):
    """A cell is a group, a combination of levels and codes, and a term. Those who have none are left out."""

    max_cells = 30_000

    @property
    def name(self) -> str:
        return self._name("combinations")

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        checksums = np.zeros(len(sample.rows), np.uint64)
        has_any = np.zeros(len(sample.rows), bool)
        for control in sample.controls:
            is_code = are_codes(control.numbers)
            has_any |= is_code | (control.levels != A_NUMBER)
            codes = np.where(is_code, control.numbers + 0.0, np.inf)
            checksums = with_values(checksums, control.levels, codes)
        if not has_any.any():
            return NO_CELLS
        combinations = _column(Kind.combination, 0, checksums, has_any)
        return sum_products(sample, groups, [combinations], regression_columns(sample), self.max_cells)


class _Cells(NamedTuple):
    """Of a table, with the three parts of their keys as numbers."""

    groups: Array
    strata: Array
    kinds: Array  # the term of a narrow cell, or the weighting of a wide one
    values: Array


@dataclass(frozen=True)
class Partition:
    control: int | None  # the place of the one whose bands these are, or None for combinations
    n_strata: int
    narrow: _Cells
    wide: _Cells
    wide_terms: Sequence[Term]
    groups: dict[str, int]  # the numbers in `_Cells`
    kinds: dict[str, int]

    def sums(self, group: str, terms: Sequence[Term]) -> Array:
        """One group's sums, by column of the table of products, stratum and term."""
        row = self.groups.get(group, -1)
        sums = np.zeros((3, self.n_strata, len(terms)))
        places = np.full(len(self.kinds) + 1, -1)
        places[[self.kinds.get(str(term), -1) for term in terms]] = np.arange(len(terms))
        groups, strata, kinds, values = self.narrow
        cells = (groups == row) & (places[kinds] >= 0)
        sums[:, strata[cells], places[kinds[cells]]] = values[cells].T

        columns = {term: column for column, term in enumerate(self.wide_terms, 1)}
        wanted = [place for place, term in enumerate(terms) if term in columns]
        groups, strata, kinds, values = self.wide
        for weighting, moments in MOMENTS_OF.items():
            cells = (groups == row) & (kinds == self.kinds.get(weighting, -1))
            if cells.any():
                own = values[cells][:, [columns[terms[place]] for place in wanted]]
                sums[np.ix_(np.add(WEIGHTED, moments), strata[cells], np.array(wanted))] += own
                sums[PEOPLE, strata[cells], ONE] += values[cells, 0]
        return sums


def _read_partitions(narrow: Sums | None, wide: Sums | None, terms: Sequence[Term]) -> list[Partition]:
    """The combinations from their table, or the bands from their two. `terms` are those of a wide cell."""
    narrow, wide = narrow or NO_CELLS, wide or NO_CELLS
    if not (keys := [*narrow.keys, *wide.keys]):
        return []
    (groups, names), (strata, labels), (kinds, texts) = map(factorize, map(list, zip(*keys, strict=True)))
    numbers = [{text: number for number, text in enumerate(own)} for own in (names, texts)]
    parsed = list(map(Term.parse, labels))
    places = np.array([term.place for term in parsed])[strata]
    partitions = []
    for place in np.unique(places).tolist():
        own = np.flatnonzero(places == place)
        own_strata, distinct = factorize(strata[own])
        is_wide = own >= len(narrow.keys)
        first, second = own[~is_wide], own[is_wide]
        cells = (
            _Cells(groups[first], own_strata[~is_wide], kinds[first], narrow.values[first]),
            _Cells(
                groups[second], own_strata[is_wide], kinds[second], wide.values[second - len(narrow.keys)]
            ),
        )
        control = place if parsed[0].kind == Kind.band else None
        partitions.append(Partition(control, len(distinct), *cells, terms, *numbers))
    return partitions


class Partitions(NamedTuple):
    """What the three tables hold. Any of them may have overflowed."""

    combinations: list[Partition]
    bands: list[Partition] | None
    bands_have_levels: bool

    @classmethod
    def read(
        cls, sums: Mapping[str, Sums], outcome: Outcome, controls: tuple[str, ...], probable: Probable | None
    ) -> "Partitions":
        steps = StepSummer(outcome, controls, probable)
        levels = StepLevelSummer(outcome, controls, probable).name
        combinations = whole(sums, CombinationSummer(outcome, controls, probable).name)
        bands = None
        if not has_overflowed(sums, steps.name):
            bands = _read_partitions(whole(sums, levels), whole(sums, steps.name), steps.terms)
        return cls(_read_partitions(combinations, None, ()), bands, not has_overflowed(sums, levels))
