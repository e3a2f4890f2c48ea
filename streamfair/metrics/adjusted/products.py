"""The sums of the products of every two terms, from which a regression on the controls is fitted.

A batch cannot know what kind of column a control will prove to be. So each value adds to every term that
could serve, and the reader chooses among them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.codes import rows_by_code
from streamfair._columns.covariates import A_NUMBER, MISSING, Covariate
from streamfair.metrics.adjusted.tables import VALUES, ControlSummer, Sample, band_centers, overflowed
from streamfair.metrics.sums import NO_GROUP, Key, Sums

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_TERMS = 1_000
_MOST_DENSE = 100  # terms
_LARGEST_CODE = 20  # Whole numbers up to this are levels too.
_HUGE = 1e6  # from which a number's leading digits may hide its variation
_LEADING_DIGITS = 3
PEOPLE, WEIGHTED, SQUARED = range(3)  # the columns of the table
NO_CELLS = Sums([], np.zeros((0, 3)))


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
    band = "band"  # 1 for the numbers that round alike
    combination = "combination"  # 1 for the people who share all their levels and codes


class Term(NamedTuple):
    kind: Kind
    place: int = 0  # of its control, or of its probable group
    value: int = 0  # of a level, a code, a band or a combination

    def __str__(self) -> str:
        return f"{self.kind} {self.place} {self.value}"

    @classmethod
    def parse(cls, text: str) -> "Term":
        kind, place, value = text.split()
        return cls(Kind(kind), int(place), int(value))


class Column(NamedTuple):
    """Terms of which each event has at most one."""

    terms: list[Term]
    codes: Array  # into `terms`
    values: Array


def _single(term: Term, values: Array) -> Column:
    return Column([term], np.zeros(len(values), np.intp), values)


def are_codes(numbers: Array) -> Array:
    is_code: Array = (np.abs(numbers) <= _LARGEST_CODE) & (numbers == np.rint(numbers))
    return is_code


def level_columns(place: int, control: Covariate) -> Iterator[Column]:
    """The terms of a control that only some values have: a plain number has none."""
    is_number = control.levels == A_NUMBER
    if not is_number.all():
        codes, levels = factorize(np.where(is_number, control.levels[is_number.argmin()], control.levels))
        yield Column([Term(Kind.level, place, level) for level in levels], codes, 1.0 - is_number)
    if (is_code := are_codes(control.numbers)).any():
        codes, wholes = factorize(np.where(is_code, control.numbers, 0).astype(int))
        yield Column([Term(Kind.code, place, whole) for whole in wholes], codes, is_code.astype(float))
    if (is_huge := np.abs(control.numbers) >= _HUGE).any():
        numbers = np.where(is_huge, control.numbers, 0)
        yield _single(Term(Kind.remainder, place), numbers - band_centers(numbers, _LEADING_DIGITS))


def wide_terms(n_controls: int, n_shares: int) -> list[Term]:
    """The terms that everyone has, and those that every number has."""
    terms = [Term(Kind.one), Term(Kind.outcome), *(Term(Kind.share, place) for place in range(n_shares))]
    for place in range(n_controls):
        terms += [Term(Kind.level, place, A_NUMBER), Term(Kind.line, place), Term(Kind.bend, place)]
    return terms


def wide_values(sample: Sample) -> list[Array]:
    """Of each of the `wide_terms`."""
    values = [np.ones(len(sample.rows)), sample.outcome, *sample.shares]
    for control in sample.controls:
        is_number = control.levels == A_NUMBER
        numbers = np.where(is_number, control.numbers, 0)
        values += [is_number.astype(float), numbers, np.log1p(numbers**2)]
    return values


def regression_columns(sample: Sample) -> list[Column]:
    wide = zip(wide_terms(len(sample.controls), len(sample.shares)), wide_values(sample), strict=True)
    columns = [_single(term, values) for term, values in wide if term.kind == Kind.one or values.any()]
    for place, control in enumerate(sample.controls):
        columns += level_columns(place, control)
    return columns


def by_group(columns: Sequence[Column], rows: Array, n_groups: int, weight: Array) -> "csr_array":
    """A row for each event. Each group has its own block of columns."""
    from scipy.sparse import csr_array

    offsets = np.cumsum([0, *(len(column.terms) for column in columns)])
    places = (
        np.column_stack([column.codes for column in columns]) + offsets[:-1] + rows[:, None] * offsets[-1]
    )
    values = np.column_stack([column.values for column in columns]) * weight[:, None]
    starts = np.arange(len(rows) + 1) * len(columns)
    return csr_array((values.ravel(), places.ravel(), starts), shape=(len(rows), n_groups * offsets[-1]))


def _sparse_products(
    left: Sequence[Column], right: Sequence[Column], rows: Array, weight: Array
) -> tuple[Array, ...]:
    """For each sum that is not zero: its group, the places of its two terms, and its value."""
    design = by_group(right, np.zeros_like(rows), 1, np.ones(len(rows)))
    product = (design.T @ by_group(left, rows, rows.max() + 1, weight)).tocoo()
    return *np.divmod(product.col, sum(len(column.terms) for column in left)), product.row, product.data


def _dense_products(
    left: Sequence[Column], right: Sequence[Column], rows: Array, weight: Array
) -> tuple[Array, ...]:
    """The same where `left` is `right`. It is several times faster for few terms."""
    design = np.vstack([(codes == np.arange(len(terms))[:, None]) * values for terms, codes, values in right])
    found = []
    for row, events in rows_by_code(rows):
        own = design.take(events, axis=1)
        product = (own * weight[events]) @ own.T
        places = product.nonzero()
        found.append((np.full(len(places[0]), row), *places, product[places]))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def sum_products(
    sample: Sample, groups: Sequence[str], left: Sequence[Column], right: Sequence[Column], max_cells: int
) -> Sums:
    """A cell for each group, term of `left` and term of `right`. A pair that is in both stands once."""
    if not len(sample.rows):
        return NO_CELLS
    names, other_names = (
        np.array([str(term) for column in side for term in column.terms], object) for side in (left, right)
    )
    if len(other_names) > MAX_TERMS:
        return overflowed(3)
    multiply = _dense_products if left is right and len(names) <= _MOST_DENSE else _sparse_products

    def summed(weight: Array) -> Sums:
        row, place, other_place, products = multiply(left, right, sample.rows, weight)
        first = names[place]
        second = other_names[other_place]
        kept = first <= second if left is right else slice(None)
        values = products[kept, None]
        if len(values) > max_cells:
            return overflowed(1)
        keys: list[Key] = list(
            zip(np.array(groups, object)[row[kept]], first[kept], second[kept], strict=True)
        )
        return Sums(keys, values)

    weights = (sample.people, sample.weight, sample.squares)
    if sample.is_plain:
        plain = summed(sample.people)
        return Sums(plain.keys, plain.values.repeat(len(weights), axis=1))
    parts = zip(map(summed, weights), np.eye(len(weights)), strict=True)
    return Sums.merge(Sums(part.keys, part.values * column) for part, column in parts)


@dataclass(frozen=True)
class ProductSummer(ControlSummer):
    """A cell is a group and two terms."""

    max_cells = 100_000

    @property
    def name(self) -> str:
        return self._name("products")

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        columns = regression_columns(sample)
        return sum_products(sample, groups, columns, columns, self.max_cells)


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
