"""Turn features and groups, as dicts or as columns, into the numbers that kernels read."""

import contextlib
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize, map_distinct
from streamfair.base.jit import jit
from streamfair.errors import InputError

MAX_FEATURES = 1_000
MAX_GROUPS = 1_000
# A category is coded by its hash, as a number at or below this one. So every feature is one float,
# no schema is needed, and no text is ever stored in a model.
CATEGORY = -(2.0**1000)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads bits well
_REMEMBERED = 20_000  # texts whose codes an encoder keeps at hand
_FLOAT = struct.Struct("d")

Columns = dict[Any, Any]
Features = dict[Any, Any]


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except (TypeError, ValueError):  # pandas.NA and arrays have no truth value
        return not hasattr(value, "__len__")


@functools.partial(jit, forceinline=True)
def _category(text: Any, start: int, stop: int) -> float:
    """The code of some bytes of UTF-8, hashed eight at a time. The last word overlaps the one before."""
    mixed, at = np.uint64(stop - start), start
    while at < stop:
        word, first = np.uint64(0), np.uint64(max(min(at, stop - 8), start))
        if stop - start >= 8:
            for k in range(8):  # compiles to one load
                word |= np.uint64(text[first + np.uint64(k)]) << np.uint64(8 * k)
        else:
            for k in range(stop - start):
                word = word << np.uint64(8) | np.uint64(text[first + np.uint64(k)])
        at += 8
        mixed = (mixed ^ word) * GOLDEN
        mixed ^= mixed >> np.uint64(32)
    return CATEGORY * (1 + int(np.uint32(mixed)) / 2**32)


@jit
def _categories(text: Array, offsets: Array) -> Array:
    codes = np.empty(len(offsets) - 1)
    for i in range(len(codes)):
        codes[i] = _category(text, offsets[i], offsets[i + 1])
    return codes


def _texts(column: Any) -> Array:
    """Hash an Arrow text column where it lies, which is quicker than finding its distinct values."""
    column = column.cast(pa.large_string())
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    _, offsets, text = column.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    codes = _categories(np.frombuffer(text, np.uint8), offsets)
    return np.where(column.is_null(), np.nan, codes) if column.null_count else codes


def number(value: Any) -> float:
    """A feature's value as a float: itself, NaN when missing, or the code of its category."""
    if not isinstance(value, str):
        try:
            return float(_FLOAT.unpack(_FLOAT.pack(value))[0])
        except struct.error:
            if is_missing(value):
                return math.nan
    text = str(value).encode(errors="surrogatepass")
    return _category(text, 0, len(text))


def numbers(column: Any) -> Array:
    """`number` for a whole column. Numeric columns come back in their own type."""
    dtype = getattr(column, "dtype", np.dtype(object))
    if isinstance(column, pa.Array | pa.ChunkedArray):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return np.asarray(column)
        if len(column) and column.type in (pa.string(), pa.large_string(), pa.string_view()):
            return _texts(column)
    elif not isinstance(dtype, np.dtype):  # pandas' own types, and polars'
        with contextlib.suppress(pa.ArrowException):
            return numbers(pa.array(column))
    elif dtype.kind in "biuf":
        return np.asarray(column)
    elif dtype.hasobject:
        with contextlib.suppress(struct.error):
            return np.frombuffer(struct.pack(f"{len(column)}d", *column))
    try:
        return map_distinct(column, number, np.float64)
    except (TypeError, pa.ArrowException):  # lists, dicts and mixed types cannot be factorized
        return np.array([number(value) for value in values_of(column)])


def values_of(column: Any) -> list[Any]:
    """A column as a list of Python values."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return list(column.to_pylist())
    return list(column.tolist() if hasattr(column, "tolist") else column)


def columns_of(X: Any) -> Columns:
    """The named columns of a frame, an Arrow table, a dict or a 2-D array (named 0, 1, ...)."""
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return dict(enumerate(X.T))
    flat = getattr(X, "ndim", 2) != 2
    if hasattr(X, "items") and not flat:
        return dict(X.items())
    if flat or not hasattr(X, "__arrow_c_stream__"):
        raise InputError(f"X is a {type(X).__name__}. Pass a frame, a 2-D array or a dict of columns.")
    table = pa.table(X)
    return dict(zip(table.column_names, table.columns, strict=True))


def rows_of(columns: Columns, n: int) -> Iterator[Features]:
    """The `n` rows of some columns, each as a dict."""
    lists = {name: values_of(column) for name, column in columns.items()}
    return ({name: values[i] for name, values in lists.items()} for i in range(n))


class Encoder:
    """Lays features out as floats, in an order that does not depend on when each first appeared.

    An encoder never changes what it does: `including` returns another one.
    """

    def __init__(self, names: Iterable[Any] = ()) -> None:
        plain = {name.item() if isinstance(name, np.generic) else name for name in names}
        self.names = sorted(plain, key=repr)
        if len(self.names) > MAX_FEATURES:
            raise InputError(
                f"A learner takes at most {MAX_FEATURES:,} features, and has met {len(self.names):,} names. "
                "Pass a category as one feature with text values, not as one feature for each value."
            )
        self._known = frozenset(plain)
        buffer = bytearray(8 * len(plain))  # quicker to write to than an array
        self.row = np.frombuffer(buffer).reshape(-1, 1)
        self._codes: dict[Any, float] = {}
        self._pack = functools.partial(struct.Struct(f"{len(plain)}d").pack_into, buffer, 0)
        self._pick: Callable[[Features], Sequence[Any]] = (
            operator.itemgetter(*self.names) if len(self.names) > 1 else self._pick_present
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.names,)

    def _pick_present(self, x: Features) -> list[Any]:
        return [x[name] for name in self.names]

    def including(self, names: Iterable[Any]) -> "Encoder":
        new = set(names) - self._known
        return Encoder([*self.names, *new]) if new else self

    def fill(self, x: Features) -> bool:
        """Write one event into `row`. Tell whether all of its names are known."""
        try:
            # `dict.get` leaves numbers as they are, so no Python code runs for any one feature.
            values = self._pick(x)
            self._pack(*(map(self._codes.get, values, values) if self._codes else values))
            return len(x) == len(values)
        except (KeyError, TypeError, struct.error):
            self._pack(*[v if type(v) is float else self._number(v) for v in map(x.get, self.names)])
            return x.keys() <= self._known

    def _number(self, value: Any) -> float:
        if value is not None and type(value) is not str:
            return number(value)
        code = self._codes.get(value)
        if code is None:
            code = number(value)
            if len(self._codes) == _REMEMBERED:
                self._codes.clear()
            if value is None or len(value) <= 200:
                self._codes[value] = code
        return code

    def matrix(self, columns: Columns, n: int) -> Array:
        """A batch as an array of shape (features, n). An absent column is missing."""
        values = np.empty((len(self.names), n))
        for row, name in zip(values, self.names, strict=True):
            row[:] = numbers(columns[name]) if name in columns else np.nan
        return values


class Groups(dict[Any, int]):
    """Each group's number. A group that is missing, or comes after the first 1,000, is -1."""

    def admit(self, group: Any) -> int:
        code = self.get(group)
        if code is not None:
            return code
        parts = group if isinstance(group, tuple) else (group,)
        if len(self) == MAX_GROUPS or any(map(is_missing, parts)):
            return -1
        return self.setdefault(group.item() if isinstance(group, np.generic) else group, len(self))

    def codes(self, column: Any, admit: bool) -> Array:
        codes, groups = factorize(column)
        return np.array([self.admit(g) if admit else self.get(g, -1) for g in groups], np.int32)[codes]


def as_key(stored: Any) -> Any:
    """Undo what storing does to a name or a group: its tuples come back as lists."""
    return tuple(map(as_key, stored)) if isinstance(stored, list) else stored


def length(columns: Mapping[Any, Any]) -> int:
    """The one length of some columns."""
    lengths = {len(column): name for name, column in columns.items() if column is not None}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {n:,}" for n, name in lengths.items())
        raise InputError(f"Every column needs the same number of rows, but {found}.")
    return next(iter(lengths), 0)
