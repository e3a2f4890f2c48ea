"""Durations, calendar days, and a stream's clock. Times are seconds since 1970, in UTC."""

import re
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from streamfair.columns import Array
from streamfair.errors import InputError
from streamfair.state import State

DAY = 86_400
EPOCH = date(1970, 1, 1)
_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": DAY, "w": 7 * DAY}


def duration(text: str) -> int:
    """The seconds in a text such as `24h`."""
    match = re.fullmatch(r"([1-9]\d{0,8}) ?([smhdw])", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a duration. Write a number and s, m, h, d or w, as in '24h'.")
    return int(match[1]) * _UNITS[match[2]]


def day_numbers(times: Array, timezone: str) -> Array:
    """The calendar day of each time, counted from 1970-01-01."""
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
    first, last = ((day - EPOCH).days for day in (start or date.min, end or date.max))
    if first > last:
        raise InputError(f"The period starts ({start}) after it ends ({end}). Swap --from and --to.")
    return first, last


class Clock:
    """The latest time that three events in a row have reached, so that a stray time cannot move it."""

    def __init__(self) -> None:
        self.now = -np.inf
        self.recent = np.full(2, -np.inf)

    def advance(self, times: Array) -> Array:
        """Return the clock's reading after each of the times."""
        run = np.concatenate([self.recent, times])
        agreed = np.minimum(np.minimum(run[:-2], run[1:-1]), run[2:])
        readings = np.maximum.accumulate(np.maximum(agreed, self.now))
        self.recent = run[-2:].copy()
        self.now = float(readings.max(initial=self.now))
        return readings

    def state(self) -> State:
        return {"now": self.now, "recent": self.recent}

    def restore(self, state: State) -> None:
        self.now, self.recent = state["now"], state["recent"]
