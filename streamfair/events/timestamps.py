"""Read a column of any spelling as times. Like the readers in `values`, it judges each value by itself."""

from collections.abc import Callable
from datetime import date, datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.features import parse_number
from streamfair.events.values import converted

# Counts since 1970 are told apart by their size. Below the first edge, which is in 1973, a number is more
# likely a year, a date or a row number than a count of seconds.
_UNIT_EDGES = [1e8, 1e11, 1e14, 1e17]
_COUNTS_PER_SECOND = np.array([np.nan, 1, 1e3, 1e6, 1e9])
# By its number of digits, what a whole number means when it begins with one of these years.
_DIGIT_PATTERNS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
_YEARS = range(1970, 2100)
_DIGIT_RANGES = [
    year * 10.0 ** (digits - 4) for digits in _DIGIT_PATTERNS for year in (_YEARS.start, _YEARS.stop)
]


def times(column: Any, timezone: str, pattern: str | None = None) -> Array:
    """Seconds since 1970, with NaN for what is no time. A time with no zone is in `timezone`.

    >>> times(["2024-01-31T00:00:00Z", 20240131, 1_706_659_200_000, 17], "UTC").tolist()
    [1706659200.0, 1706659200.0, 1706659200.0, nan]
    """
    one_by_one = partial(map_distinct, meaning=partial(_time, ZoneInfo(timezone), pattern), dtype=float)
    if not isinstance(column, list) and pa.types.is_temporal(column.type):
        is_absolute = pa.types.is_timestamp(column.type) and (column.type.tz or timezone == "UTC")
        return _seconds(column) if is_absolute else one_by_one(column)
    if pattern is not None:
        return one_by_one(column)
    if (numbers := converted(column, pa.float64())) is not None:
        counts = numbers.to_numpy(zero_copy_only=False)
        # The edges come in pairs, so an odd place lies inside one of the ranges.
        may_be_dates = np.searchsorted(_DIGIT_RANGES, counts, "right") % 2
        return one_by_one(column) if may_be_dates.any() else _from_counts(counts)
    if (text := converted(column, pa.string())) is not None:
        return _from_text(text, timezone, one_by_one)
    return one_by_one(column)


def _from_text(text: pa.Array, timezone: str, one_by_one: Callable[[Any], Array]) -> Array:
    """Arrow reads ISO 8601 quickly, but only if all of a column is. So odd values are taken apart."""
    if (seconds := _from_iso(text, timezone)) is not None:
        return seconds
    import pyarrow.compute as pc

    is_iso = pc.match_substring_regex(text, _ISO_TIME).fill_null(False).to_numpy(zero_copy_only=False)
    if (usual := _from_iso(text.filter(is_iso), timezone)) is None:
        return one_by_one(text)
    seconds = np.empty(len(text))
    seconds[is_iso] = usual
    seconds[~is_iso] = one_by_one(text.filter(~is_iso))
    return seconds


def _from_iso(text: pa.Array, timezone: str) -> Array | None:
    stamps = converted(text, pa.timestamp("us", "UTC"))
    if stamps is None and timezone == "UTC":
        stamps = converted(text, pa.timestamp("us"))
    return None if stamps is None else _seconds(stamps)


def _seconds(stamps: pa.Array) -> Array:
    per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[stamps.type.unit]
    seconds: Array = stamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / per_second
    return seconds


def _from_counts(counts: Array) -> Array:
    """Seconds, milliseconds, microseconds or nanoseconds since 1970."""
    seconds: Array = counts / _COUNTS_PER_SECOND[np.searchsorted(_UNIT_EDGES, counts, "right")]
    return seconds


def _time(zone: ZoneInfo, pattern: str | None, value: Any) -> float:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    try:
        if pattern and not isinstance(value, date):
            return _timestamp(datetime.strptime(text, pattern), zone)
        count = np.nan if ":" in text else parse_number(value)
        if np.isnan(count):
            return _timestamp(datetime.fromisoformat(text.upper().replace(" UTC", "Z")), zone)
        return _from_number(count, zone)
    except (ValueError, OverflowError):
        return np.nan


def _from_number(count: float, zone: ZoneInfo) -> float:
    digits = f"{count:.0f}"
    if count.is_integer() and len(digits) in _DIGIT_PATTERNS and int(digits[:4]) in _YEARS:
        return _timestamp(datetime.strptime(digits, _DIGIT_PATTERNS[len(digits)]), zone)
    return float(_from_counts(np.array(count)))


def _timestamp(moment: datetime, zone: ZoneInfo) -> float:
    return (moment if moment.tzinfo else datetime.combine(moment, moment.time(), zone)).timestamp()
