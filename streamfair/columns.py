"""Columns as users hold them (lists, NumPy, pandas, polars, Arrow), and when two values are one."""

import re
import unicodedata
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

MAX_NAME = 200
_MISSING = {"", "null", "nan", "n/a", "#n/a", "<na>", "nat"}
_WHOLE = re.compile(r"([+-]?\d+)\.0*")
_PLAIN = {str: pa.string(), bool: pa.bool_()}
_TRUTHS = {"true": "1", "false": "0"}


def factorize(column: Any) -> tuple[Array, list[Any]]:
    """Return a code for each row, and the distinct values in order of first appearance."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        dtype = getattr(column, "dtype", None)
        if dtype is None or dtype == np.dtype(object):
            values = column if isinstance(column, list) else list(column)
            if len(values) > 500 and (kind := _PLAIN.get(type(values[0]))):
                with suppress(pa.ArrowException, UnicodeError):  # twice as fast, if all are of that type
                    return factorize(pa.array(values, kind))
            index = {value: code for code, value in enumerate(dict.fromkeys(values))}
            return np.fromiter(map(index.__getitem__, values), np.intp, len(values)), list(index)
        column = pa.array(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        codes, used = factorize(column.indices)
        return codes, column.dictionary.take(pa.array(used, pa.int64())).to_pylist()
    if pa.types.is_string_view(column.type):  # polars' text, whose nulls pyarrow 27 would encode as ""
        column = column.cast(pa.large_string())
    encoded = column.dictionary_encode(null_encoding="encode")
    if encoded.indices.null_count:  # a column of the null type
        return np.zeros(len(column), np.intp), [None]
    return encoded.indices.to_numpy().astype(np.intp), encoded.dictionary.to_pylist()


def translate(column: Any, meaning: Callable[[Any], Any], dtype: DTypeLike) -> Array:
    """Apply `meaning` to a column, calling it once for each distinct value."""
    codes, values = factorize(column)
    return np.array([meaning(value) for value in values], dtype)[codes]


def to_list(column: Any) -> list[Any]:
    """A column's values, by way of NumPy, which is several times faster than Arrow's `to_pylist`."""
    if isinstance(column, list):
        return column
    if pa.types.is_dictionary(column.type) or column.null_count:
        column = translate(column, lambda value: value, object)
    values: list[Any] = np.asarray(column).tolist()
    return values


def spelling(value: Any) -> str | None:
    """The text that shows a value, or None when it is missing."""
    if value is None:
        return None
    text = str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
    text = (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip()
    if len(text) > MAX_NAME:
        return f"{text[: MAX_NAME - 9]}…{zlib.crc32(text.casefold().encode()):08x}"
    if text.lower() in _MISSING:
        return None
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def identity(value: Any) -> str | None:
    """What two spellings of one value have in common.

    >>> {identity(value) for value in (1, 1.0, "1", "1.0", True, "TRUE")}
    {'1'}
    >>> identity(" Approved") == identity("approved")
    True
    """
    text = spelling(value)
    if text is None:
        return None
    text = text.casefold()
    return _TRUTHS.get(text, text)
