"""Checks on the outcomes, scores and times that callers pass from Python."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair.columns import Array, spelling, translate
from streamfair.errors import InputError
from streamfair.metrics.counts import MAX_SCORE, four_digits

OUTCOMES = {True: 1, False: 0, None: -1}


def outcome(value: Any, role: str) -> int:
    """1 for a favorable outcome, 0 for an unfavorable one, and -1 for a missing label."""
    code = -1 if spelling(value) is None else OUTCOMES.get(value)
    if code is None or (code < 0 and role != "label"):
        raise InputError(
            f"A {role} must be True (favorable) or False, not {value!r}. "
            f"Compare it with the favorable value first, as in {role} == 'approved'."
        )
    return code


def outcomes(column: Any, role: str) -> Array:
    if getattr(column, "dtype", None) == np.dtype(bool):
        return np.asarray(column).view(np.int8)
    return translate(column, lambda value: outcome(value, role), np.int8)


def score(value: Any) -> float:
    number = float(value)
    if not abs(number) <= MAX_SCORE:
        raise InputError(f"A score must be a finite number, not {value!r}. Leave out the event or its score.")
    return number


def scores(column: Any) -> Array:
    numbers = np.asarray(column, float)
    score(np.abs(numbers).max(initial=0))
    return four_digits(numbers)


def time(value: datetime | float) -> float:
    """Seconds since 1970. A datetime with no zone is in UTC."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return float(times([value])[0]) if isinstance(value, np.datetime64) else _seconds(float(value))


def times(column: Any) -> Array:
    array = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
    scale = 1.0
    if pa.types.is_timestamp(array.type):
        array, scale = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64()), 1e6
    seconds: Array = np.asarray(array, float) / scale
    _seconds(np.abs(seconds).max(initial=0))
    return seconds


def _seconds(value: float) -> float:
    if not abs(value) < 1e11:
        raise InputError(f"{value} is not a time. Give a datetime, or seconds (not milliseconds) since 1970.")
    return value
