"""Turn features, as dicts or as columns, into the floats that kernels read."""

import contextlib
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.features import read_feature
from streamfair._columns.values import MAX_NAME, is_null
from streamfair.base.categories import category_code, category_codes, is_plain, plain_category_codes
from streamfair.base.reading import Reading
from streamfair.base.tables import Columns, Features, values_of
from streamfair.errors import InputError

MAX_FEATURES = 1_000
CHUNK = 8_000  # rows encoded at a time, so that they stay in the cache and any batch needs little memory
_MAX_REMEMBERED = 20_000  # texts whose codes an encoder keeps at hand
_SAMPLE = 8  # texts that are tried as numbers before a whole column is
_FLOAT = struct.Struct("d")
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def number(value: Any, literal: bool = False) -> float:
    """A feature's value as a float: itself, NaN when it is missing, or the code of its category.

    Text is read by `read_feature`, as the engine reads it. With `literal`, each text is a category as it is.

    >>> number("3.5"), number(" Salaried") == number("salaried")
    (3.5, True)
    """
    if not isinstance(value, str):
        try:
            return float(_FLOAT.unpack(_FLOAT.pack(value))[0])  # Unlike `float`, this parses no bytes.
        except struct.error:
            if is_null(value):
                return math.nan
    elif not literal and is_plain(value):
        return category_code(value.lower())
    feature = str(value) if literal else read_feature(value)
    if isinstance(feature, str):
        return category_code(feature)
    return math.nan if feature is None else feature


def numbers(column: Any, literal: bool = False) -> Array:
    """`number` for a whole column. Numeric columns come back in their own type."""
    column = unwrapped(column)
    if isinstance(column, pa.Array | pa.ChunkedArray):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return np.asarray(column)
        if len(column) and column.type in _TEXT_TYPES:
            return _text_numbers(column, literal)
    elif isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column
    elif isinstance(column, list):
        with contextlib.suppress(struct.error):  # not all are numbers
            return np.frombuffer(struct.pack(f"{len(column)}d", *column))
    return _by_distinct_value(column, literal)


def unwrapped(column: Any) -> Any:
    """A column as NumPy, Arrow or a list holds it, which is quick to slice. pandas' categories stay."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    dtype = getattr(column, "dtype", np.dtype(object))
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        return np.asarray(column) if dtype.kind in "biuf" else column
    if isinstance(dtype, np.dtype):
        column = values_of(column)
        if column and type(column[0]) is str:
            with contextlib.suppress(pa.ArrowException, UnicodeError):  # not all are text or missing
                return pa.array(column, pa.large_string(), from_pandas=True)
    elif getattr(dtype, "name", None) != "category":  # pandas' other types, and polars'
        with contextlib.suppress(pa.ArrowException):
            return pa.array(column)
    return column


def _by_distinct_value(column: Any, literal: bool) -> Array:
    try:
        return map_distinct(column, lambda value: number(value, literal), np.float64)
    except (TypeError, pa.ArrowException):  # Lists, dicts and mixed types cannot be factorized.
        return np.array([number(value, literal) for value in values_of(column)])


def _text_numbers(column: Any, literal: bool) -> Array:
    if column.type != pa.large_string():
        column = column.cast(pa.large_string())
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    is_valid = np.asarray(column.is_valid()) if column.null_count else np.ones(0, bool)
    if literal:
        codes = category_codes(column)
    else:
        codes, others = plain_category_codes(column)
        if column.null_count:
            others = others[is_valid[others]]
        if len(others):
            codes[others] = _read_texts(column.take(others))
    return np.where(is_valid, codes, np.nan) if column.null_count else codes


def _read_texts(column: pa.LargeStringArray) -> Array:
    try:
        column[:_SAMPLE].cast(pa.float64())  # A failing cast is slow, so fail early.
        amounts = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return _by_distinct_value(column, literal=False)
    # Arrow takes more spellings for NaN than Python does.
    return amounts if np.isfinite(amounts).all() else _by_distinct_value(column, literal=False)


class Encoder:
    """Lays features out as floats, in an order that does not depend on when each first appeared.

    An encoder's layout never changes: `including` returns another encoder.

    Attributes
    ----------
    names
        The features, in order.
    row
        The event that was last passed to `fill`, with the shape (features, 1).
    """

    def __init__(self, names: Iterable[Any] = (), literal: bool = False) -> None:
        self._known = frozenset(name.item() if isinstance(name, np.generic) else name for name in names)
        self.names = sorted(self._known, key=repr)
        self.literal = literal
        if len(self.names) > MAX_FEATURES:
            raise InputError(
                f"A learner takes at most {MAX_FEATURES:,} features, and has met {len(self.names):,} names. "
                "Pass a category as one feature with text values, not as one feature for each value."
            )
        layout = struct.Struct(f"{len(self.names)}d")
        buffer = bytearray(layout.size)  # quicker to write to than an array
        self.row = np.frombuffer(buffer).reshape(-1, 1)
        self._codes: dict[Any, float] = {}
        self._pack = functools.partial(layout.pack_into, buffer, 0)
        self._pick: Callable[[Features], Sequence[Any]] = (
            operator.itemgetter(*self.names) if len(self.names) > 1 else self._pick_few
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.names, self.literal)

    def _pick_few(self, x: Features) -> list[Any]:
        return [x[name] for name in self.names]

    def set_reading(self, reading: Reading) -> None:
        self.literal = reading.literal
        self._codes.clear()

    def including(self, names: Iterable[Any]) -> "Encoder":
        """An encoder that also has these features. It is this one if none of them is new."""
        new = set(names) - self._known
        return Encoder([*self.names, *new], self.literal) if new else self

    def places_in(self, wider: "Encoder") -> Array:
        """Where each of these features lies in an encoder that `including` returned."""
        places = {name: place for place, name in enumerate(wider.names)}
        return np.array([places[name] for name in self.names], np.intp)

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
        """`number`, remembered for None and for short texts."""
        if value is not None and type(value) is not str:
            return number(value, self.literal)
        code = self._codes.get(value)
        if code is None:
            code = number(value, self.literal)
            if len(self._codes) == _MAX_REMEMBERED:
                self._codes.clear()
            if value is None or len(value) <= MAX_NAME:
                self._codes[value] = code
        return code

    def chunks(self, columns: Columns, n: int) -> Iterator[tuple[int, Array]]:
        """A batch in parts, each with its first row. Another thread encodes the next while one is used."""
        if n <= CHUNK:
            yield 0, self.matrix(columns, n)
            return
        whole = {name: unwrapped(columns[name]) for name in self.names if name in columns}

        def encode(start: int) -> Array:
            part = {name: column[start : start + CHUNK] for name, column in whole.items()}
            return self.matrix(part, min(CHUNK, n - start))

        with ThreadPoolExecutor(1) as pool:
            values = encode(0)
            for start in range(CHUNK, n, CHUNK):
                following = pool.submit(encode, start)
                yield start - CHUNK, values
                values = following.result()
        yield start, values

    def matrix(self, columns: Columns, n: int) -> Array:
        """A batch as an array of shape (features, n). An absent column is missing."""
        values = np.empty((len(self.names), n))
        for row, name in zip(values, self.names, strict=True):
            row[:] = numbers(columns[name], self.literal) if name in columns else np.nan
        return values


def as_key(stored: Any) -> Any:
    """Undo what storing does to a name or a group: its tuples come back as lists."""
    return tuple(map(as_key, stored)) if isinstance(stored, list) else stored
