"""Read a column of amounts, and keep track of what in it could not be read."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.amounts import MAX_AMOUNT, NO_UNIT, is_doubtful, read_amount, split_unit, unit_of
from streamfair._columns.arrays import Array, factorize
from streamfair._columns.features import parse_number
from streamfair._columns.values import canonical_key, display_text
from streamfair.events import values
from streamfair.events.fields import Amount, canonical_keys
from streamfair.events.traits import trait_column

_MAX_TRACKED = 12  # distinct values


class Amounts(NamedTuple):
    values: Array  # NaN where there is none
    is_bad: Array  # which of those had a value that cannot be read
    units: pa.Array  # null where there is no amount, and for zero, which is the same in every unit


class AmountReader:
    """Reads the column at one path. The values that `spec` lists to ignore are no amounts."""

    def __init__(self, path: str, spec: Amount) -> None:
        self.path = path
        self.unreadable = Counter[str]()  # by spelling
        self.doubtful: str | None = None  # one of them whose decimal mark is open
        self._decimal = spec.decimal
        self._ignored_keys = canonical_keys(spec.ignore)
        self._ignored_numbers = list(filter(math.isfinite, map(parse_number, self._ignored_keys - {None})))

    def __call__(self, column: Any, kept: Array) -> Amounts:
        """Only the rows that are `kept` get a unit."""
        typed = values.converted(column, pa.float64())
        if typed is None:
            amounts, unit_codes, units = self._read_texts(column)
        else:  # A NaN among numbers is how frames and NumPy write that there is none.
            amounts = typed.to_numpy(zero_copy_only=False)
            unit_codes, units = np.zeros(len(amounts), np.int32), [NO_UNIT]
            if getattr(column, "type", None) == pa.float32():
                amounts = np.where(np.isnan(amounts), np.nan, values.numbers(column))
        if self._ignored_numbers:
            amounts = np.where(np.isin(amounts, self._ignored_numbers), np.nan, amounts)
        is_bad = (amounts > MAX_AMOUNT) | (amounts < -MAX_AMOUNT)
        amounts = np.where(is_bad, np.nan, amounts) if is_bad.any() else amounts
        return Amounts(amounts, is_bad, trait_column(kept & (np.abs(amounts) > 0), units, unit_codes))

    def _read_texts(self, column: Any) -> tuple[Array, Array, list[str]]:
        """The amounts, and their units as codes into a list."""
        codes, distinct = factorize(column)
        amounts = np.array([self._read(value) for value in distinct], float)
        counts = np.bincount(codes, minlength=len(distinct))
        for place in np.flatnonzero(np.isinf(amounts)).tolist():
            spelling = str(display_text(distinct[place]))
            if is_doubtful(*split_unit(spelling)):
                self.doubtful = spelling
            if spelling in self.unreadable or len(self.unreadable) < _MAX_TRACKED:
                self.unreadable[spelling] += int(counts[place])
        units: dict[str, int] = {}
        unit_codes = np.array([units.setdefault(unit_of(value), len(units)) for value in distinct], np.int32)
        return amounts[codes], unit_codes[codes], list(units)

    def _read(self, value: Any) -> float:
        return np.nan if canonical_key(value) in self._ignored_keys else read_amount(value, self._decimal)
