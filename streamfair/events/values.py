"""Read a column of any spelling as numbers, ids or text.

Each reader has a fast path for a column of one plain type, and goes by distinct value otherwise.
Both paths give a value the same meaning, so no result depends on which batch it falls in.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize, map_distinct, to_list
from streamfair._columns.features import parse_number, read_feature
from streamfair._columns.non_answers import MISSING_IDS
from streamfair._columns.values import display_text
from streamfair.events.schema import TEXT

_PLAIN = r"^-?\d{1,30}(\.\d+)?$"
_SAMPLE = 8  # values that tell which way of reading a column is worth a try


def converted(column: Any, kind: pa.DataType) -> pa.Array | None:
    """The column as `kind`, if Arrow can convert all of it."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        if isinstance(column, list):
            return pa.array(column, kind)
        column[:_SAMPLE].cast(kind)  # A failing cast is slow, so fail early.
        return column.cast(kind)
    return None


def numbers(column: Any) -> Array:
    """Floats, with NaN where the value is absent and infinity where it is no finite number.

    They may be the column's own, which cannot be written to.
    """
    if not isinstance(column, list) and (
        pa.types.is_float32(column.type) or pa.types.is_decimal(column.type)
    ):
        column = column.cast(pa.string())  # By way of its digits, 0.7 is not above a cut-off of 0.7.
    typed = converted(column, pa.float64())
    if typed is None:
        plain, others = plain_numbers(column)
        plain[np.isnan(plain)] = map_distinct(others, _finite, float)
        return plain
    floats = typed.to_numpy(zero_copy_only=False)
    is_finite = np.isfinite(floats)
    return floats if is_finite.all() else np.where(is_finite | np.asarray(typed.is_null()), floats, np.inf)


def plain_numbers(column: Any) -> tuple[Array, Any]:
    """The plainly written numbers in a mixed column, with NaN elsewhere, and the values that stand there.

    So a few odd values among many distinct numbers do not send them all through Python.
    """
    import pyarrow.compute as pc

    plain = np.full(len(column), np.nan)
    if isinstance(column, list):
        if not any(isinstance(value, float) for value in column[:_SAMPLE]):
            return plain, column
        objects = np.fromiter(column, object, len(column))
        is_float = np.fromiter(map(isinstance, column, repeat(float)), bool, len(column))
        plain[is_float] = objects[is_float]
        plain[np.isinf(plain)] = np.nan
        return plain, objects[np.isnan(plain)].tolist()
    if column.type != pa.string() or not pc.any(pc.match_substring_regex(column[:_SAMPLE], _PLAIN)).as_py():
        return plain, column
    is_plain = np.asarray(pc.match_substring_regex(column, _PLAIN).fill_null(False))
    plain[is_plain] = column.filter(is_plain).cast(pa.float64()).to_numpy()
    return plain, column.filter(~is_plain)


def _finite(value: Any) -> float:
    if value is None or (isinstance(value, str) and not value.strip()):
        return np.nan
    result = parse_number(value)
    return result if abs(result) < np.inf else np.inf


def ids(column: Any) -> pa.Array:
    """Exact text, and null where there is none: `007` is not `7`, but the number 7 is `"7"`."""
    import pyarrow.compute as pc

    is_float = not isinstance(column, list) and pa.types.is_floating(column.type)
    text = None if is_float else converted(column, pa.string())
    if text is None:
        spelled = [value if isinstance(value, str) else display_text(value) for value in to_list(column)]
        text = pa.array(spelled, pa.string())
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_IDS)), None, text)


def coded(codes: Array, names: Sequence[str | None]) -> pa.Array:
    """A text column from codes into `names`."""
    absent = np.array([name is None for name in names], bool)
    indices = pa.array(codes.astype(np.int32), mask=absent[codes] if absent.any() else None)
    return pa.DictionaryArray.from_arrays(indices, pa.array([name or "" for name in names], pa.string()))


def text(column: Any, meaning: Callable[[Any], str | None]) -> pa.Array:
    """A text column of what `meaning` makes of each value."""
    codes, distinct = factorize(column)
    return coded(codes, [meaning(value) for value in distinct])


def feature(column: Any) -> tuple[Array, pa.Array]:
    """A feature's numbers and its categories. Each value is at most one of these, and else missing."""
    if (typed := converted(column, pa.float64())) is not None:
        floats = numbers(typed if isinstance(column, list) or column.type == pa.string() else column)
        return np.where(np.isfinite(floats), floats, np.nan), pa.nulls(len(column), TEXT)
    floats, others = plain_numbers(column)
    own_codes, distinct = factorize(others)
    read = [read_feature(value) for value in distinct]
    own_numbers = np.array([value if isinstance(value, float) else np.nan for value in read]).take(own_codes)
    names = [value if isinstance(value, str) else None for value in read]
    if len(others) == len(column):
        return own_numbers, coded(own_codes, names)
    is_other = np.isnan(floats)
    floats[is_other] = own_numbers
    codes = np.full(len(column), len(read))
    codes[is_other] = own_codes
    return np.where(np.isfinite(floats), floats, np.nan), coded(codes, [*names, None])
