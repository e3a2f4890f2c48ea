"""Tables of features as users hold them: frames, Arrow tables, dicts of columns and 2-D arrays."""

from collections.abc import Iterator, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, as_column, check_aligned
from streamfair.errors import InputError

Columns = dict[Any, Any]  # a column for each feature's name
Features = dict[Any, Any]  # one event's value for each feature's name


def columns_of(X: Any) -> Columns:
    """The named columns of a frame, an Arrow table, a dict or a 2-D array (named 0, 1, ...)."""
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return dict(enumerate(np.asarray(X).T))
    is_table = getattr(X, "ndim", 2) == 2
    if is_table and hasattr(X, "items"):
        return {name: as_column(column, f"The feature {name!r}") for name, column in X.items()}
    if is_table and hasattr(X, "__arrow_c_stream__"):
        table = pa.table(X)
        return dict(zip(table.column_names, table.columns, strict=True))
    raise InputError(f"X is a {type(X).__name__}. Pass a frame, a 2-D array or a dict of columns.")


def aligned(features: Columns, others: Mapping[str, Any]) -> tuple[Columns, int]:
    """Check that the other arguments of a call have one value for each row of the features.

    Return those that are not None, each as a column, and the number of rows.
    """
    given = {name: as_column(column, name) for name, column in others.items() if column is not None}
    every = {f"the feature {name!r}": column for name, column in features.items()} | given
    if not every:
        return given, 0
    check_aligned(every)
    return given, len(next(iter(every.values())))


def values_of(column: Any) -> list[Any]:
    """A column as a list of Python values."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return list(column.to_pylist())
    return list(column.tolist() if hasattr(column, "tolist") else column)


def rows_of(columns: Columns, n: int) -> Iterator[Features]:
    """The `n` rows of some columns, each as a dict."""
    lists = {name: values_of(column) for name, column in columns.items()}
    return ({name: values[i] for name, values in lists.items()} for i in range(n))


def take(column: Any, rows: Array) -> Any:
    """The values of a column at some positions."""
    if isinstance(column, pa.Array | pa.ChunkedArray) and pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())  # Arrow has no `take` for views.
    if hasattr(column, "take"):
        return column.take(rows)
    values = values_of(column)
    return [values[row] for row in rows.tolist()]


def frame_like(X: Any, columns: Mapping[Any, Array]) -> Any:
    """A frame of the same library as the frame `X`, and with its index if it has one."""
    like = nw.from_native(X, eager_only=True)
    if like.implementation.is_pandas_like():
        return nw.get_native_namespace(like).DataFrame(columns, index=X.index)
    named = {str(name): column for name, column in columns.items()}
    return nw.from_dict(named, backend=like.implementation).to_native()


def series_like(X: Any, values: Array) -> Any:
    """A series of the same library as the frame `X`, and with its index if it has one."""
    like = nw.from_native(X, eager_only=True)
    if like.implementation.is_pandas_like():
        return nw.get_native_namespace(like).Series(values, index=X.index)
    return nw.new_series("", values, backend=like.implementation).to_native()
