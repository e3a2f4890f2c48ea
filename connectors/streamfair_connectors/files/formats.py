"""Read JSON Lines and Parquet in batches, and find columns by name."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.values import column_key
from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair.events.records import MAX_BYTES
from streamfair.settings import suggest

# None says that there is no more for now.
Batches = Iterator[Records | None]
BLOCK = MAX_BYTES
_CELLS = 1_000_000  # in one batch of Parquet


def numbered(offsets: Array, values: Any, malformed: Array | None = None) -> Records:
    return Records(np.zeros(len(offsets), np.int32), offsets, values, malformed=malformed)


def find_column(path: str, names: Sequence[str]) -> int:
    found = [i for i, name in enumerate(names) if name == path]
    found = found or [i for i, name in enumerate(names) if column_key(name) == column_key(path)]
    if not found:
        raise InputError(f"There is no column {path!r}. {suggest(path, [name for name in names if name])}")
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are named {path!r}. Rename all but one.")
    return found[0]


def read_json_lines(stream: Any, growing: bool) -> Batches:
    """Blank lines are passed over. In a growing file, a line counts once its line end is there."""
    number, rest = 1, b""
    while True:
        block = stream.read(BLOCK)
        if not block and growing:
            yield None
            continue
        *lines, rest = (rest + (block or b"\n")).split(b"\n")
        rest = rest[: MAX_BYTES + 1]  # enough to be refused as too large
        filled = np.fromiter(map(bool, map(bytes.strip, lines)), bool, len(lines))
        yield numbered(
            number + np.flatnonzero(filled), lines if filled.all() else list(filter(bytes.strip, lines))
        )
        number += len(lines)
        if not block:
            return


def read_parquet(file: Any, wanted: Wanted) -> Batches:
    """A file, or a folder of them. Nested fields have dotted names."""
    import pyarrow.parquet as pq

    if isinstance(file, Path):
        import pyarrow.dataset

        data = pyarrow.dataset.dataset(file, partitioning="hive")
        schema = data.schema
    else:
        data = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        schema = data.schema_arrow
    owners = {
        name: field.name for field in schema for name in _flat(pa.schema([field]).empty_table()).column_names
    }
    names = list(owners)
    chosen = {path: names[find_column(path, names)] for path in wanted.paths or names}
    columns = list(dict.fromkeys(owners[name] for name in chosen.values()))
    size = max(1_024, _CELLS // max(len(columns), 8))
    if isinstance(file, Path):
        batches = data.to_batches(columns=columns, batch_size=size, batch_readahead=1, fragment_readahead=1)
    else:
        batches = data.iter_batches(size, columns=columns)
    number = 1
    for batch in batches:
        table = _flat(pa.table(batch))
        table = pa.table({path: table[name] for path, name in chosen.items()})
        for field in table.schema if wanted.paths else ():
            if pa.types.is_nested(field.type):
                raise InputError(f"The column {field.name!r} holds lists. Use a column of single values.")
        yield numbered(np.arange(number, number + len(table)), table)
        number += len(table)


def _flat(table: pa.Table) -> pa.Table:
    return _flat(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table
