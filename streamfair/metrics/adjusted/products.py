"""The sums of the products of every two terms, from which a regression on the controls is fitted.

A batch cannot know what kind of column a control will prove to be. So each value adds to every term that
could serve, and the reader chooses among them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.covariates import A_NUMBER, MISSING, Covariate
from streamfair.metrics.adjusted.tables import VALUES, ControlSummer, Sample, band_centers, overflowed
from streamfair.metrics.sums import NO_GROUP, Key, Sums

MAX_TERMS = 1_000
_LARGEST_CODE = 20  # Whole numbers up to this are levels too.
_HUGE = 1e6  # from which a number's leading digits may hide its variation
_LEADING_DIGITS = 3
PEOPLE, WEIGHTED, SQUARED = range(3)  # the columns of the table


class Kind(StrEnum):
    """Of a term."""

    one = "one"
    outcome = "outcome"
    share = "share"  # in a probable group
    level = "level"  # 1 for a category, for a missing value, or for any number
    code = "code"  # 1 for one small whole number
    line = "line"  # the number
    bend = "bend"  # its square near 0 and its logarithm further out, which no outlier can dominate
    remainder = "remainder"  # a huge number less its leading digits


class Term(NamedTuple):
    kind: Kind
    place: int = 0  # of its control, or of its probable group
    value: int = 0  # of a level or a code

    def __str__(self) -> str:
        return f"{self.kind} {self.place} {self.value}"

    @classmethod
    def parse(cls, text: str) -> "Term":
        kind, place, value = text.split()
        return cls(Kind(kind), int(place), int(value))


class _Column(NamedTuple):
    """Terms of which each event has at most one."""

    terms: list[Term]
    codes: Array  # into `terms`
    values: Array


def _single(term: Term, values: Array) -> _Column:
    return _Column([term], np.zeros(len(values), np.intp), values)


def _columns(place: int, control: Covariate) -> Iterator[_Column]:
    codes, levels = factorize(control.levels)
    yield _Column([Term(Kind.level, place, level) for level in levels], codes, np.ones(len(codes)))
    if A_NUMBER not in levels:
        return
    numbers = np.nan_to_num(control.numbers)
    yield _single(Term(Kind.line, place), numbers)
    yield _single(Term(Kind.bend, place), np.log1p(numbers**2))
    if (is_code := (np.abs(control.numbers) <= _LARGEST_CODE) & (numbers % 1 == 0)).any():
        codes, wholes = factorize(np.where(is_code, numbers, 0).astype(int))
        yield _Column([Term(Kind.code, place, whole) for whole in wholes], codes, is_code.astype(float))
    if (is_huge := np.abs(numbers) >= _HUGE).any():
        remainders = np.where(is_huge, numbers - band_centers(numbers, _LEADING_DIGITS), 0)
        yield _single(Term(Kind.remainder, place), remainders)


@dataclass(frozen=True)
class ProductSummer(ControlSummer):
    """A cell is a group and two terms."""

    max_cells = 100_000

    @property
    def name(self) -> str:
        return self._name("products")

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        from scipy import sparse

        n = len(sample.rows)
        columns = [_single(Term(Kind.one), np.ones(n)), _single(Term(Kind.outcome), sample.outcome)]
        columns += [_single(Term(Kind.share, place), own) for place, own in enumerate(sample.shares)]
        for place, control in enumerate(sample.controls):
            columns += _columns(place, control)
        names = [str(term) for column in columns for term in column.terms]
        if len(names) > MAX_TERMS:
            return overflowed(3)
        offsets = np.cumsum([0, *(len(column.terms) for column in columns[:-1])])
        places = np.column_stack([column.codes for column in columns]) + offsets
        values = np.column_stack([column.values for column in columns])
        starts = np.arange(n + 1) * len(columns)
        design = sparse.csr_array((values.ravel(), places.ravel(), starts), shape=(n, len(names)))
        # Each group has its own block of rows in the product.
        by_group = (places + (sample.rows * len(names))[:, None]).ravel()

        def summed(weight: Array) -> Sums:
            weighted = (values * weight[:, None]).ravel()
            left = sparse.csr_array((weighted, by_group, starts), shape=(n, len(groups) * len(names)))
            product = (left.T @ design).tocoo()
            row, first = np.divmod(product.row, len(names))
            upper = first <= product.col
            cells = zip(row[upper].tolist(), first[upper].tolist(), product.col[upper].tolist(), strict=True)
            keys: list[Key] = [(groups[row], *sorted((names[a], names[b]))) for row, a, b in cells]
            return Sums(keys, product.data[upper, None])

        weights = (sample.people, sample.weight, sample.squares)
        if all(np.array_equal(weight, sample.people) for weight in weights):
            plain = summed(sample.people)
            return Sums(plain.keys, plain.values.repeat(len(weights), axis=1))
        parts = zip(map(summed, weights), np.eye(len(weights)), strict=True)
        return Sums.merge(Sums(part.keys, part.values * column) for part, column in parts)


@dataclass(frozen=True)
class ValueSummer(ControlSummer):
    """A cell is a control. It holds the people for whom that is a number, a category, or missing."""

    max_cells = MAX_TERMS

    @property
    def name(self) -> str:
        return self._name(VALUES)

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        levels = [control.levels for control in sample.controls]
        people = np.array([[own == A_NUMBER, own >= 0, own == MISSING] for own in levels]) @ sample.people
        return Sums([(NO_GROUP, name) for name in self.controls], people)
