"""Checks on the outcomes, scores and times that callers pass from Python."""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.values import display_text, is_null
from streamfair.errors import InputError
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.counts import MAX_SCORE, round_scores

OUTCOMES = {True: 1, False: 0, None: NO_LABEL}
_MAX_SECONDS = 1e11  # A larger number is probably of milliseconds.


def outcome(value: Any, role: str) -> int:
    """1 for a favorable outcome and 0 for an unfavorable one. Only the role "label" may be `NO_LABEL`."""
    code = NO_LABEL if display_text(value) is None else OUTCOMES.get(value)
    if code is None or (code == NO_LABEL and role != "label"):
        raise InputError(
            f"A {role} must be True (favorable) or False, not {value!r}. "
            f"Compare it with the favorable value first, as in {role} == 'approved'."
        )
    return code


def outcomes(column: Any, role: str) -> Array:
    if getattr(column, "dtype", None) == np.dtype(bool):
        return np.asarray(column).view(np.int8)
    return map_distinct(column, lambda value: outcome(value, role), np.int8)


def score(value: Any) -> float:
    """A score as a float, which is NaN if it is null."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan if is_null(value) else np.inf
    if abs(number) > MAX_SCORE:
        raise InputError(f"A score must be a finite number, not {value!r}. Pass None where there is none.")
    return number


def scores(column: Any) -> Array:
    """A column of scores, rounded as they are counted."""
    try:
        numbers = np.asarray(column, float)
    except (TypeError, ValueError):
        numbers = map_distinct(column, score, float)
    score(np.fmax.reduce(np.abs(numbers), initial=0))
    return round_scores(numbers)


def time(value: Any) -> float:
    """Seconds since 1970, or NaN for a null. A datetime with no zone is in UTC."""
    if type(value) is float or type(value) is int:
        return _checked(value)
    if is_null(value):
        return np.nan
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    if isinstance(value, date | np.datetime64):
        return float(np.array(value, "datetime64[us]").astype(np.int64) / 1e6)
    try:
        return _checked(float(value))
    except (TypeError, ValueError):
        raise _not_a_time(value) from None


def times(column: Any) -> Array:
    try:
        array = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
    except pa.ArrowException:  # of mixed types
        return map_distinct(column, time, float)
    if pa.types.is_timestamp(array.type):
        microseconds = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        array = pa.array(np.asarray(microseconds, float) / 1e6)
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return map_distinct(array, time, float)
    seconds = np.asarray(array, float)
    _checked(np.fmax.reduce(np.abs(seconds), initial=0))
    return seconds


def _checked(seconds: float) -> float:
    if abs(seconds) >= _MAX_SECONDS:
        raise _not_a_time(seconds)
    return seconds


def _not_a_time(value: Any) -> InputError:
    return InputError(f"{value!r} is not a time. Give a datetime, or seconds (not milliseconds) since 1970.")
