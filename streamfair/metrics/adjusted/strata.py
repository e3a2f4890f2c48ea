"""Strata: the people who have the same value in every control."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair.metrics.adjusted.fitting import TERMS, Fit, Moments
from streamfair.metrics.adjusted.probable import find_members, fit_members
from streamfair.metrics.adjusted.tables import Blends, ControlSummer, Sample, band_centers, overflowed, whole
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.sums import Key, Sums

MAX_BANDED = 3  # controls, past which bands would run empty
BAND_DIGITS = 2
_THICK = 0.8  # the share of the smaller groups' people whom the strata must serve
_LARGE = 10  # people, in a stratum where the absence of other groups is no chance
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which stirs the bits of a checksum


@dataclass(frozen=True)
class StrataSummer(ControlSummer):
    """A cell is a group and a stratum. It holds the people, and the upper halves of the two `Moments`.

    With `banded`, numbers that round alike share a stratum, and their distance from its center is a term.
    """

    banded: bool = False
    max_cells = 10_000

    @property
    def name(self) -> str:
        return self._name("bands" if self.banded else "strata")

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        variables = [np.ones(len(sample.rows)), sample.outcome]
        checksums = np.zeros(len(sample.rows), np.uint64)
        for control in sample.controls:
            numbers = band_centers(control.numbers, BAND_DIGITS) if self.banded else control.numbers + 0.0
            if self.banded:
                variables.append(np.nan_to_num(control.numbers - numbers))
            checksums = with_values(checksums, control.levels, numbers)
        variables += sample.shares
        strata, distinct = factorize(checksums)
        codes, cells = factorize(strata * len(groups) + sample.rows)
        pairs = list(zip(*np.triu_indices(len(variables)), strict=True))
        if len(cells) > self.max_cells:
            return overflowed(1 + 2 * len(pairs))
        keys: list[Key] = [
            (groups[cell % len(groups)], f"{distinct[cell // len(groups)]:x}") for cell in cells
        ]
        products = [variables[first] * variables[second] for first, second in pairs]
        columns = [weight * product for weight in (sample.weight, sample.squares) for product in products]
        return Sums.gather(keys, codes, [sample.people, *columns])

    def read(self, sums: Mapping[str, Sums], kind: type[Contrast]) -> "Strata | None":
        table = whole(sums, self.name)
        n_terms = len(self.controls) if self.banded else 0
        return Strata(table, n_terms, self.probable_groups, self.blends(sums), kind) if table else None


@dataclass(frozen=True)
class CodeSummer(StrataSummer):
    """The strata of one control, without its fractions. They show whether whole numbers are codes."""

    @property
    def name(self) -> str:
        return self._name("codes")

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        is_fraction = np.floor(sample.controls[0].numbers) < sample.controls[0].numbers
        return super()._sum(sample.chosen(~is_fraction) if is_fraction.any() else sample, groups)


def with_values(checksums: Array, levels: Array, numbers: Array) -> Array:
    """The checksums of strata that one more control divides."""
    return _stirred(_stirred(checksums, levels), np.where(np.isnan(numbers), 0, numbers).view(np.int64))


def _stirred(checksums: Array, values: Array) -> Array:
    product = (checksums ^ values.view(np.uint64)) * _ODD
    stirred: Array = product ^ (product >> np.uint64(32))
    return stirred


class Strata:
    """One table of a `StrataSummer`."""

    def __init__(
        self, sums: Sums, n_terms: int, probable: Sequence[str], blends: Blends, kind: type[Contrast]
    ) -> None:
        kept = np.flatnonzero(sums.values[:, 0] > 0).tolist()  # Revisions may have emptied a cell.
        self._values = sums.values[kept]
        self._groups, names = factorize([sums.keys[cell][0] for cell in kept])
        self._members = find_members(names, probable, blends)
        self._n_shares = len(probable)
        self._strata, distinct = factorize([sums.keys[cell][1] for cell in kept])
        self._n_strata = len(distinct)
        self._n_variables = TERMS.start + n_terms + len(probable)
        self._kind = kind
        self.people = float(self._values[:, 0].sum())

    @property
    def are_thick(self) -> bool:
        """Whether most people outside the largest group meet another group, or are in a large stratum."""
        people = self._values[:, 0]
        if len(self._members) < 2:
            return False
        if self._n_shares:  # Any two people differ in their shares.
            has_company = np.bincount(self._strata, people)[self._strata] > 1
            return bool(np.average(has_company, weights=people) >= _THICK)
        is_served = (np.bincount(self._strata) > 1) | (np.bincount(self._strata, people) >= _LARGE)
        outside = self._groups != np.bincount(self._groups, people).argmax()
        return bool(np.average(is_served[self._strata[outside]], weights=people[outside]) >= _THICK)

    def without_largest(self, n_strata: int) -> Self:
        """The table with no one in its largest strata."""
        largest = np.argsort(-np.bincount(self._strata, self._values[:, 0]), kind="stable")[:n_strata]
        rest = copy.copy(self)
        rest._values = np.where(np.isin(self._strata, largest)[:, None], 0, self._values)
        rest.people = float(rest._values[:, 0].sum())
        return rest

    def _moments(self, row: int) -> Moments:
        cells = self._groups == row
        values = np.zeros((self._n_strata, self._values.shape[1]))
        values[self._strata[cells]] = self._values[cells]
        first, second = np.triu_indices(self._n_variables)
        matrices = np.zeros((2, self._n_strata, self._n_variables, self._n_variables))
        matrices[..., first, second] = matrices[..., second, first] = np.split(values[:, 1:], 2, axis=1)
        return Moments(values[:, 0], *matrices)

    def fit(self, group: str, other: str) -> Fit | None:
        """None if either group is not in the table."""
        return fit_members(self._members, (group, other), self._moments, self._n_shares, self._kind)
