"""Durations and calendar days. Times are seconds since 1970, in UTC."""

import re
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.errors import InputError

DAY = 86_400
DEFAULT_RETENTION = "90d"
FOREVER = "36500d"
EPOCH = date(1970, 1, 1)
# No time zone explains a clock that is further ahead than this.
MAX_AHEAD = 15 * 3_600
# The day number of an event whose time is not known. Only a period that is open at both ends includes it.
UNDATED = (date.min - EPOCH).days
_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": DAY, "w": 7 * DAY}


def duration(text: str) -> int:
    """The seconds in a text such as `24h`."""
    match = re.fullmatch(r"([1-9]\d{0,8}) ?([smhdw])", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a duration. Write a number and s, m, h, d or w, as in '24h'.")
    return int(match[1]) * _UNITS[match[2]]


def duration_text(span: timedelta) -> str:
    """Undo `duration`, in the largest unit up to a day that fits.

    >>> duration_text(timedelta(minutes=90)), duration_text(timedelta(days=7))
    ('90m', '7d')
    """
    seconds = span.total_seconds()
    for unit in "dhms":
        if seconds > 0 and seconds % _UNITS[unit] == 0:
            return f"{int(seconds) // _UNITS[unit]}{unit}"
    raise InputError(f"A span of time is a positive, whole number of seconds, and not {span}.")


def day_numbers(times: Array, timezone: str) -> Array:
    """The calendar day of each time, counted from 1970-01-01. A time of NaN is `UNDATED`."""
    undated = np.isnan(times)
    if undated.any():
        return np.where(undated, UNDATED, day_numbers(np.nan_to_num(times), timezone))
    seconds = times.astype(np.int64)
    if timezone != "UTC":
        import pyarrow.compute as pc

        local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", timezone)))
        seconds = local.cast(pa.int64()).to_numpy()
    return seconds // DAY


def to_date(day: int) -> date:
    return EPOCH + timedelta(days=day)


def day_range(start: date | None, end: date | None) -> tuple[int, int]:
    """The first and last day number of a period that may be open at either end."""
    first = ((start or date.min) - EPOCH).days
    last = ((end or date.max) - EPOCH).days
    if start or end:
        first = max(first, UNDATED + 1)
    if first > last:
        raise InputError(f"The period starts ({start}) after it ends ({end}). Swap --from and --to.")
    return first, last
