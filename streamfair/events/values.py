"""Read a column of any spelling as numbers, times, ids or text.

Each reader has a fast path for a column of one plain type, and goes by distinct value otherwise.
Both paths give a value the same meaning, so no result depends on which batch it falls in.
"""

import contextlib
from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from streamfair.columns import Array, factorize, identity, spelling, to_list, translate

TEXT = pa.dictionary(pa.int32(), pa.string())
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)


def _typed(column: Any, kind: pa.DataType) -> pa.Array | None:
    """The column as `kind`, if Arrow can convert all of it."""
    with contextlib.suppress(*_REFUSALS):
        if isinstance(column, list):
            return pa.array(column, kind)
        column[:8].cast(kind)  # a failing cast is slow, so fail early
        return column.cast(kind)
    return None


def number(value: Any) -> float:
    if type(value) is float:
        return value
    text = str(value)
    try:
        return np.nan if "_" in text else float(text)
    except ValueError:
        return {"0": 0.0, "1": 1.0}.get(identity(value) or "", np.nan)  # true and false


def numbers(column: Any) -> Array:
    """Floats, with NaN where the value is absent and infinity where it is no finite number."""
    if not isinstance(column, list) and pa.types.is_float32(column.type):
        column = column.cast(pa.string())  # so that 0.3 is not above a cut-off of 0.3
    typed = _typed(column, pa.float64())
    if typed is None:
        return translate(column, _finite, float)
    floats = typed.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(floats) | np.asarray(typed.is_null()), floats, np.inf)


def _finite(value: Any) -> float:
    if value is None or (isinstance(value, str) and not value.strip()):
        return np.nan
    result = number(value)
    return result if abs(result) < np.inf else np.inf


def times(column: Any, timezone: str, pattern: str | None = None) -> Array:
    """Seconds since 1970, with NaN for what is no time. A time with no zone is in `timezone`."""
    kind = None if isinstance(column, list) else column.type
    if kind is not None and pa.types.is_timestamp(kind) and (kind.tz or timezone == "UTC"):
        return _seconds(column)
    if pattern is None and (kind is None or not pa.types.is_temporal(kind)):
        if (typed := _typed(column, pa.float64())) is not None:
            return _epoch(typed.to_numpy(zero_copy_only=False))
        text = _typed(column, pa.string())
        for zone in () if text is None else ("UTC", None)[: 1 + (timezone == "UTC")]:
            if (typed := _typed(text, pa.timestamp("us", zone))) is not None:
                return _seconds(typed)
    return _epoch(translate(column, partial(_time, ZoneInfo(timezone), pattern), float))


def _seconds(stamps: pa.Array) -> Array:
    micros = stamps.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    seconds: Array = micros.to_numpy(zero_copy_only=False) / 1e6
    return seconds


def _epoch(counts: Array) -> Array:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by size."""
    seconds: Array = counts / 1e3 ** np.searchsorted([1e11, 1e14, 1e17], np.nan_to_num(counts), "right")
    return seconds


def _time(zone: ZoneInfo, pattern: str | None, value: Any) -> float:
    text = str(value).strip()
    try:
        if pattern and not isinstance(value, date):
            moment = datetime.strptime(text, pattern)
        elif ":" in text or np.isnan(number(value)):
            moment = datetime.fromisoformat(text.upper())
        else:
            return number(value)
        seconds = (moment if moment.tzinfo else datetime.combine(moment, moment.time(), zone)).timestamp()
    except (ValueError, OverflowError):
        return np.nan
    return min(seconds, 9e10)  # any more would be taken for milliseconds


def ids(column: Any) -> pa.Array:
    """Exact text, and null where there is none: `007` is not `7`, but the number 7 is `"7"`."""
    import pyarrow.compute as pc

    is_float = not isinstance(column, list) and pa.types.is_floating(column.type)
    text = None if is_float else _typed(column, pa.string())
    if text is None:
        text = pa.array([v if isinstance(v, str) else spelling(v) for v in to_list(column)], pa.string())
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def coded(codes: Array, names: Sequence[str | None]) -> pa.Array:
    """A text column from codes into `names`."""
    absent = np.array([name is None for name in names], bool)
    indices = pa.array(codes.astype(np.int32), mask=absent[codes] if absent.any() else None)
    return pa.DictionaryArray.from_arrays(indices, pa.array([name or "" for name in names], pa.string()))


def text(column: Any, meaning: Callable[[Any], str | None]) -> pa.Array:
    codes, distinct = factorize(column)
    return coded(codes, [meaning(value) for value in distinct])


def feature(column: Any) -> tuple[Array, pa.Array]:
    """A feature's numbers and its categories. Each value is at most one of these, and else missing."""
    if (typed := _typed(column, pa.float64())) is not None:
        floats, categories = (
            numbers(typed if isinstance(column, list) else column),
            pa.nulls(len(column), TEXT),
        )
    else:
        codes, distinct = factorize(column)
        parsed = np.array([number(value) for value in distinct], float)
        names = [identity(v) if gap else None for v, gap in zip(distinct, np.isnan(parsed), strict=True)]
        floats, categories = parsed[codes], coded(codes, names)
    return np.where(np.isfinite(floats), floats, np.nan), categories
