"""The columns that describe who was decided on: controls and context."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamfair._columns.amounts import SYMBOLS, read_quantity
from streamfair._columns.arrays import Array, factorize
from streamfair._columns.features import read_feature

NO_CATEGORY = -1
# The levels of any number and of no value. That of a category is the checksum of its name.
A_NUMBER = -1
MISSING = -2
# Spares most categories the slower reading as an amount.
_MAY_BE_AMOUNT = re.compile(rf"[\d(+\-\N{{MINUS SIGN}}{SYMBOLS}]|[a-z]{{1,2}}\$|[a-z]{{3}} ?[\d+-]")


@dataclass(frozen=True)
class Covariate:
    """One column, each of whose values is a number, a category or missing.

    >>> column = Covariate.read([3.5, " Web", None, "7"])
    >>> column.numbers.tolist(), column.codes.tolist(), column.categories
    ([3.5, nan, nan, 7.0], [-1, 0, -1, -1], ['web'])
    """

    numbers: Array  # float64: finite, or NaN where the value is no number
    codes: Array  # into `categories`, or NO_CATEGORY
    categories: Sequence[str] = ()  # Some may be out of use, and a name may stand twice.

    @classmethod
    def missing(cls, n_rows: int) -> Self:
        return cls(np.full(n_rows, np.nan), np.full(n_rows, NO_CATEGORY))

    @classmethod
    def read(cls, column: Any) -> Self:
        """From a column as users hold it."""
        if isinstance(getattr(column, "dtype", None), np.dtype) and column.dtype in (np.float64, np.int64):
            numbers = np.asarray(column, float)
            return cls(np.where(np.isfinite(numbers), numbers, np.nan), np.full(len(numbers), NO_CATEGORY))
        rows, distinct = factorize(column)
        values = [read_feature(value) for value in distinct]
        categories = list(dict.fromkeys(value for value in values if isinstance(value, str)))
        places: dict[object, int] = {name: place for place, name in enumerate(categories)}
        numbers = np.array([value if isinstance(value, float) else np.nan for value in values])
        codes = np.array([places.get(value, NO_CATEGORY) for value in values], np.intp)
        return cls(numbers[rows], codes[rows], categories).with_amounts()

    def with_amounts(self) -> Self:
        """The column with numbers in place of the categories that are written as amounts.

        >>> Covariate.read(["$52,000", "43.5%", "1,200.50", "USD 7", "<20%"]).numbers.tolist()
        [52000.0, 43.5, 1200.5, 7.0, nan]
        """
        amounts = np.array([*map(_amount, self.categories), math.nan])  # NO_CATEGORY finds the last entry.
        is_amount = np.isfinite(amounts)
        if not is_amount.any():
            return self
        rows = is_amount[self.codes]
        numbers = np.where(rows, amounts[self.codes], self.numbers)
        return replace(self, numbers=numbers, codes=np.where(rows, NO_CATEGORY, self.codes))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Array | slice) -> "Covariate":
        return Covariate(self.numbers[rows], self.codes[rows], self.categories)

    @property
    def is_missing(self) -> Array:
        missing: Array = np.isnan(self.numbers) & (self.codes == NO_CATEGORY)
        return missing

    @cached_property
    def levels(self) -> Array:
        """An int64 for each row, which is the same for the same category in any batch."""
        checksums = [zlib.crc32(name.encode(errors="backslashreplace")) for name in self.categories]
        levels = np.array([*checksums, MISSING], np.int64)[self.codes]  # NO_CATEGORY finds the last entry.
        return np.where(np.isnan(self.numbers), levels, A_NUMBER)

    def as_categories(self) -> "Covariate":
        """The column with its numbers taken for codes.

        >>> Covariate.read([101, "web", 101.0]).as_categories().categories
        ['web', '101']
        """
        is_number = ~np.isnan(self.numbers)
        numbers, places = np.unique(self.numbers[is_number] + 0.0, return_inverse=True)
        codes = self.codes.astype(np.intp)
        codes[is_number] = len(self.categories) + places
        names = [repr(number).removesuffix(".0") for number in numbers.tolist()]
        return Covariate(np.full(len(self), np.nan), codes, [*self.categories, *names])

    def within(self, largest: float) -> Self:
        """The column with larger numbers, of either sign, moved in to that size."""
        if not (np.abs(self.numbers) > largest).any():
            return self
        return replace(self, numbers=np.clip(self.numbers, -largest, largest))


def _amount(category: str) -> float:
    """A category's name is in lower case, and currencies are known in upper case."""
    return read_quantity(category.upper()) if _MAY_BE_AMOUNT.match(category) else math.nan
