"""Columns as users hold them (lists, NumPy, pandas, polars, Arrow)."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from streamfair._columns.codes import renumbered
from streamfair._columns.values import literal_text
from streamfair.errors import InputError

Array = NDArray[Any]


_ARROW_TYPES = {str: pa.string(), bool: pa.bool_()}
_MANY = 500  # values, from which Arrow factorizes a list faster than Python does
_MANY_NUMBERS = 5_000  # from which a table by number is faster than hashing


def as_column(values: Any, name: str) -> Any:
    """One value for each row: a frame or a 2-D array of one column gives that column."""
    shape = getattr(values, "shape", None)
    if isinstance(values, str | bytes | dict | set) or not hasattr(values, "__len__") or shape == ():
        raise InputError(f"{name} must be a column, with one value for each row.")
    if shape is None or len(shape) == 1:
        return values
    if len(shape) > 2 or shape[1] != 1:
        raise InputError(f"{name} has the shape {shape}. Pass one column, with one value for each row.")
    if isinstance(values, np.ndarray):
        return np.asarray(values)[:, 0]
    return values[values.column_names[0] if isinstance(values, pa.Table) else values.columns[0]]


def by_name(table: Any) -> Mapping[str, Any]:
    """The columns of a dict, or of a pandas, polars or Arrow frame."""
    if isinstance(table, pa.Table):
        return dict(zip(table.column_names, table.columns, strict=True))
    columns: Mapping[str, Any] = (
        {name: table[name] for name in table.columns} if hasattr(table, "columns") else table
    )
    return columns


def check_aligned(columns: Mapping[str, Any]) -> None:
    """Refuse columns whose rows cannot be paired by position: other lengths, or reordered pandas indexes."""
    (first_name, first), *others = columns.items()
    for name, column in others:
        if len(column) != len(first):
            raise InputError(
                f"{name} has {len(column):,} values and {first_name} has {len(first):,}. "
                "Give each column one value for each row."
            )
    indexes = [(name, column.index) for name, column in columns.items() if hasattr(column, "iloc")]
    for (name, index), (other_name, other) in pairwise(indexes):
        # Indexes with different labels, as after `reset_index`, say nothing about which rows go together.
        if not index.equals(other) and index.isin(other).all():
            raise InputError(
                f"{name} and {other_name} have the same index in different orders, and rows are paired by "
                "position. Align them first, as with `sort_index()`."
            )


def factorize(column: Any) -> tuple[Array, list[Any]]:
    """Return a code for each row, and the distinct values in order of first appearance."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _factorize_arrow(column)
    dtype = getattr(column, "dtype", None)
    if dtype is None or dtype == np.dtype(object):
        return _factorize_list(column if isinstance(column, list) else list(column))
    if getattr(dtype, "name", None) == "category":  # pandas', whose categories Arrow may not know
        codes, used = factorize(np.asarray(getattr(column, "cat", column).codes))
        return codes, [None if code < 0 else dtype.categories[code] for code in used]
    return _factorize_arrow(pa.array(column))


def _factorize_list(values: list[Any]) -> tuple[Array, list[Any]]:
    if len(values) > _MANY and (kind := _ARROW_TYPES.get(type(values[0]))):
        with suppress(pa.ArrowException, UnicodeError):  # not all are of that type
            return _factorize_arrow(pa.array(values, kind))
    index = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(index.__getitem__, values), np.intp, len(values)), list(index)


def _factorize_arrow(column: Any) -> tuple[Array, list[Any]]:
    if isinstance(column, pa.ChunkedArray):
        column = one_chunk(column)
    if len(column) >= _MANY_NUMBERS and (found := _factorize_close_numbers(column)):
        return found
    if pa.types.is_dictionary(column.type):
        codes, used = _factorize_arrow(column.indices)
        return codes, column.dictionary.take(pa.array(used, pa.int64())).to_pylist()
    if pa.types.is_string_view(column.type):  # polars' text, whose nulls pyarrow 27 would encode as ""
        column = column.cast(pa.large_string())
    encoded = column.dictionary_encode(null_encoding="encode")
    if encoded.indices.null_count:  # a column of the null type
        return np.zeros(len(column), np.intp), [None]
    return encoded.indices.to_numpy().astype(np.intp), encoded.dictionary.to_pylist()


def _factorize_close_numbers(column: pa.Array) -> tuple[Array, list[Any]] | None:
    """For truth values and for whole numbers in a narrow range, with no null. For any other column, None."""
    is_truth = pa.types.is_boolean(column.type)
    if column.null_count or not (is_truth or pa.types.is_signed_integer(column.type)):
        return None
    numbers = truths(column) if is_truth else column.to_numpy()
    lowest = int(numbers.min())
    n_codes = int(numbers.max()) - lowest + 1
    if n_codes > len(column) // 4:
        return None
    codes, used = renumbered(np.subtract(numbers, lowest, dtype=np.intp), n_codes)
    return codes, (used + lowest).astype(numbers.dtype).tolist()


def truths(column: pa.Array) -> Array:
    """Truth values that have no null. Arrow would unpack them one bit at a time."""
    bits = np.unpackbits(np.frombuffer(column.buffers()[1], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def one_chunk(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def concat_by_column(parts: Sequence[Array]) -> Array:
    """The parts' rows, with each column in one piece of memory. NumPy is slow along a short last axis."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=np.empty(shape, np.result_type(*parts), order="F"))


def map_distinct(column: Any, meaning: Callable[[Any], Any], dtype: DTypeLike) -> Array:
    """Apply `meaning` to a column, calling it once for each distinct value."""
    codes, values = factorize(column)
    return np.array([meaning(value) for value in values], dtype).take(codes)


def to_list(column: Any) -> list[Any]:
    """A column's values, by way of NumPy, which is several times faster than Arrow's `to_pylist`."""
    if isinstance(column, list):
        return column
    if pa.types.is_dictionary(column.type) or column.null_count:
        column = map_distinct(column, lambda value: value, object)
    values: list[Any] = np.asarray(column).tolist()
    return values


def to_arrow(column: Any) -> pa.Array | pa.ChunkedArray:
    """A column in its own type, or as text where it mixes types or holds objects such as intervals."""
    if hasattr(column, "to_arrow"):  # polars', whose lists Arrow cannot take one by one
        column = pa.chunked_array([column.to_arrow()])
    try:
        array = column if isinstance(column, pa.ChunkedArray) else pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return _as_text(column)
    if pa.types.is_string_view(array.type):  # polars' text, from which Arrow cannot take rows
        return array.cast(pa.large_string())
    if pa.types.is_dictionary(array.type):
        if isinstance(array.type.value_type, pa.BaseExtensionType):
            return _as_text(column)
        if pa.types.is_string_view(array.type.value_type):  # polars' categories, which Parquet cannot hold
            return array.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return _as_text(column) if isinstance(array.type, pa.BaseExtensionType) else array


def _as_text(column: Any) -> pa.Array:
    values = column.to_pylist() if isinstance(column, pa.Array | pa.ChunkedArray) else column
    return pa.array(map(literal_text, values), pa.string())
