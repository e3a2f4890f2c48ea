"""What a source is asked for, and what it hands over."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array

MAX_BYTES = 1 << 20  # of one record
KEY = "@key"
HEADERS = "@headers."
RECORD = "@record."  # begins a path that starts at the record, where the others start at one of its rows

_BYTES = pa.large_binary()
_COLUMN_TYPES = {
    "values": _BYTES,
    "keys": _BYTES,
    "originals": _BYTES,
    "original_keys": _BYTES,
    "headers": pa.map_(pa.string(), pa.binary()),
}


@dataclass(frozen=True)
class Wanted:
    """What will be read of each record, so that a source can leave out the rest. No paths means all."""

    paths: Sequence[str] = ()
    numbers: Sequence[str] = ()  # those of the paths that may hold numbers
    time: str | None = None  # the one that holds a time in no declared format
    keyed: bool = False  # the records are a table's rows by key, and do no harm when read again
    forwarded: bool = False  # rejected records are sent on as they came, with their keys
    lists: Sequence[str] = ()  # those that may hold a list of values, which is read as `A;B`
    may_merge: bool = False  # rows that are alike at all these paths may come as one, with their number

    @property
    def reads_keys(self) -> bool:
        """Whether the content of the keys is used. Keys are also handed over when they are `forwarded`."""
        return self.keyed or any(path == KEY or path.startswith(f"{KEY}.") for path in self.paths)

    @property
    def reads_headers(self) -> bool:
        return any(path.startswith(HEADERS) for path in self.paths)


@dataclass(frozen=True)
class Records:
    """A batch from a source, in offset order within each partition.

    Bytes are held as Arrow columns, where a null value is a tombstone. A source whose client gives Python
    objects may pass sequences of them, which are turned into columns here.
    """

    partitions: Array
    offsets: Array
    values: pa.Array | pa.Table  # JSON documents, or a column for each wanted path
    times: Array | None = None  # seconds since 1970
    keys: pa.Array | None = None
    headers: pa.Array | None = None  # for each record, its (name, bytes) pairs
    malformed: Array | None = None  # which records could not be read
    originals: pa.Array | None = None  # the values as received, where they were not JSON
    original_keys: pa.Array | None = None  # and the keys
    multiplicity: Array | None = None  # how many rows each stands for, where they were merged
    takes_over: Array | None = None  # True for the first record of input that may repeat what came before

    def __post_init__(self) -> None:
        for name, kind in _COLUMN_TYPES.items():
            column = getattr(self, name)
            if isinstance(column, pa.Array):
                object.__setattr__(self, name, column.cast(kind))
            elif isinstance(column, Sequence):
                object.__setattr__(self, name, pa.array(column, kind))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice | Array) -> Self:
        """The records in a slice, or those that a mask chooses."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self, **{name: _part(column, rows) for name, column in columns.items() if column is not None}
        )


def _part(column: Array | pa.Array | pa.Table, rows: slice | Array) -> Array | pa.Array | pa.Table:
    return column[rows] if isinstance(rows, slice) or isinstance(column, np.ndarray) else column.filter(rows)
