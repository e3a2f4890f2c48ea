"""Ask a Delta table's log, through delta-rs, which files and rows the table has now."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

import pyarrow as pa
from deltalake import DeltaTable, Field
from deltalake.exceptions import DeltaError
from deltalake.schema import StructType

from streamfair.errors import InputError
from streamfair_connectors.files.parquet import Part

_STORED_NAME = "delta.columnMapping.physicalName"


def delta_parts(root: Path) -> list[Part]:
    try:
        table = DeltaTable(root)
        added = pa.table(table.get_add_actions(flatten=True))
        deletions = pa.table(table.deletion_vectors())
    except DeltaError as error:
        raise InputError(f"Its _delta_log cannot be read: {error}. Check that the table is whole.") from None
    renamed = dict(_column_names(table.schema().fields))
    stored_names = {name: stored for stored, name in renamed.items()}
    partitions = {
        name: added[column]
        for name in table.metadata().partition_columns
        for column in (f"partition.{name}", f"partition.{stored_names[name]}")
        if column in added.column_names
    }
    present = {
        Path(url2pathname(urlparse(uri.as_py()).path)).resolve(): kept.values.to_numpy(zero_copy_only=False)
        for uri, kept in zip(deletions["filepath"], deletions["selection_vector"], strict=True)
    }
    parts = []
    for row, name in enumerate(added["path"].to_pylist()):
        path = root / unquote(name)
        constants = {column: values[row] for column, values in partitions.items()}
        parts.append(Part(path, constants, renamed, present.pop(path.resolve(), None)))
    if present:
        raise InputError(
            "Its _delta_log deletes rows of files that lie elsewhere. Export the table as Parquet."
        )
    return parts


def _column_names(fields: Sequence[Field]) -> Iterator[tuple[str, str]]:
    """Each column's dotted name in the files, and in the table, where it may have been renamed."""
    for field in fields:
        stored = field.metadata.get(_STORED_NAME, field.name)
        if isinstance(field.type, StructType):
            for stored_below, below in _column_names(field.type.fields):
                yield f"{stored}.{stored_below}", f"{field.name}.{below}"
        else:
            yield stored, field.name
