"""Read a column of any spelling as times. Like the readers in `values`, it judges each value by itself."""

from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.features import parse_number
from streamfair._columns.values import visible_text
from streamfair.events.time_patterns import usual_times
from streamfair.events.values import converted, plain_numbers

# Counts since 1970 are told apart by their size. Below the first edge, which is in 1973, a number is more
# likely a year, a date or a row number than a count of seconds.
_UNIT_EDGES = [1e8, 1e11, 1e14, 1e17]
_COUNTS_PER_SECOND = np.array([np.nan, 1, 1e3, 1e6, 1e9])
# By its number of digits, what a whole number means when it begins with one of these years.
_DIGIT_PATTERNS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# Times that Arrow is sure to read. Others, such as those of a leap day, are read one by one.
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LOCAL_TIME = rf"^(19|20)\d\d-({_DAY})[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{{1,9}})?)?"
_ZONE = r"(Z|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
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
        return _seconds(column, timezone) if pa.types.is_timestamp(column.type) else one_by_one(column)
    if pattern is not None:
        return _from_pattern(column, pattern, timezone, one_by_one)
    if (numbers := converted(column, pa.float64())) is not None:
        return _from_numbers(numbers.to_numpy(zero_copy_only=False), one_by_one)
    if (text := converted(column, pa.string())) is not None:
        column = text
    seconds, others = plain_numbers(column)
    is_other = np.isnan(seconds)
    seconds[~is_other] = _from_numbers(seconds[~is_other], one_by_one)
    text = converted(others, pa.string())
    seconds[is_other] = one_by_one(others) if text is None else _from_text(text, timezone, one_by_one)
    return seconds


def _from_pattern(column: Any, pattern: str, timezone: str, one_by_one: Callable[[Any], Array]) -> Array:
    text = converted(column, pa.string()) if isinstance(column, list) else column
    if text is None or text.type != pa.string():
        return one_by_one(column)
    seconds = _seconds(usual_times(text, pattern), timezone)
    is_left = np.isnan(seconds)
    seconds[is_left] = one_by_one(text.filter(is_left))
    return seconds


def _from_numbers(counts: Array, one_by_one: Callable[[Any], Array]) -> Array:
    seconds = _from_counts(counts)
    # The edges come in pairs, so an odd place lies inside one of the ranges.
    may_be_date = np.searchsorted(_DIGIT_RANGES, counts, "right") % 2 == 1
    if may_be_date.any():
        seconds[may_be_date] = one_by_one(counts[may_be_date])
    return seconds


def _from_text(text: pa.Array, timezone: str, one_by_one: Callable[[Any], Array]) -> Array:
    """Arrow reads ISO 8601 quickly, but only if all of a column is. So odd values are taken apart."""
    seconds = np.empty(len(text))
    rest = np.arange(len(text))  # the rows that are not read yet
    for pattern in (None, f"{_LOCAL_TIME}{_ZONE}$", f"{_LOCAL_TIME}$"):
        is_iso = _may_be_iso(text, pattern)
        chosen = text if is_iso.all() else text.filter(is_iso)
        if len(chosen) and (usual := _from_iso(chosen, timezone)) is not None:
            seconds[rest[is_iso]] = usual
            rest = rest[~is_iso]
            text = text.filter(~is_iso)
        if not len(rest):
            return seconds
    seconds[rest] = one_by_one(text)
    return seconds


def _may_be_iso(text: pa.Array, pattern: str | None) -> Array:
    """Without a pattern it goes by length, which is cheap: most junk is shorter than a date."""
    import pyarrow.compute as pc

    if pattern is None:
        return np.asarray(pc.greater_equal(pc.binary_length(text), len("2024-01-31")).fill_null(False))
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def _from_iso(text: pa.Array, timezone: str) -> Array | None:
    for zone in ("UTC", None):
        if (stamps := converted(text, pa.timestamp(_unit_of(text), zone))) is not None:
            return _seconds(stamps.cast(pa.timestamp("us", zone), safe=False), timezone)  # as in Python
    return None


def _unit_of(text: pa.Array) -> str:
    """Nanoseconds reach only to the year 2262, so they are tried only if some time may have them."""
    import pyarrow.compute as pc

    longest = pc.max(pc.binary_length(text)).as_py() or 0
    return "ns" if longest > len("2024-01-31T00:00:00.123456") else "us"


def _seconds(stamps: pa.Array, timezone: str) -> Array:
    """`timezone` is that of timestamps that have none."""
    per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[stamps.type.unit]
    seconds: Array = stamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / per_second
    if stamps.type.tz is None and timezone != "UTC":
        # Clocks change on the minute, so one look-up serves all the times of a minute.
        seconds -= map_distinct(seconds // 60, partial(_offset, ZoneInfo(timezone)), float)
    return seconds


def _offset(zone: ZoneInfo, minute: float | None) -> float:
    """By how many seconds a zone is ahead of UTC, at a minute since 1970 by its own clocks."""
    try:
        moment = datetime(1970, 1, 1) + timedelta(minutes=np.nan if minute is None else minute)
    except (ValueError, OverflowError):
        return np.nan
    return _timestamp(moment, UTC) - _timestamp(moment, zone)


def _from_counts(counts: Array) -> Array:
    """Seconds, milliseconds, microseconds or nanoseconds since 1970."""
    seconds: Array = counts / _COUNTS_PER_SECOND[np.searchsorted(_UNIT_EDGES, counts, "right")]
    return seconds


def _time(zone: ZoneInfo, pattern: str | None, value: Any) -> float:
    text = visible_text(str(int(value) if isinstance(value, float) and value.is_integer() else value)).strip()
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


def _timestamp(moment: datetime, zone: tzinfo) -> float:
    return (moment if moment.tzinfo else datetime.combine(moment, moment.time(), zone)).timestamp()
