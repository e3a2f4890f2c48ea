"""Events as the rows that Spark shuffles and stores.

A task yields rows to pass on, and rows that hold only a `report` for the driver.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfair.config import Config
from streamfair.engine.mappers import make_mappers
from streamfair.events import Events, Records
from streamfair.events.schema import TEXT
from streamfair.joins.hashing import IdHasher, has_key, key_prefixes, keys_from_arrow, keys_to_arrow

HASH = "hash"  # the column that mapped events have in place of `id`: its key, or null
REPORTS = pa.schema({"report": pa.binary()})
# Spark shuffles and looks up by the start of the key, as a number is quicker.
KEYED = {"report": pa.binary(), "prefix": pa.int64(), HASH: pa.binary()}
_SPARK_TYPES = {TEXT: pa.string(), pa.uint16(): pa.int32()}  # for the types that Spark lacks
_NOT_PASSED_ON = ("id", "person", "drop_reason")


def without_ids(events: Events, hasher: IdHasher) -> Events:
    """The events with `HASH` in place of their ids, so that they may be stored."""
    keys = pa.nulls(len(events), pa.binary())
    if events.has("id"):
        keys = keys_to_arrow(hasher.decision_keys(events.id)).cast(pa.binary())
    ids = [name for name in ("id", "person") if events.has(name)]
    return Events(events.table.drop_columns(ids).append_column(HASH, keys))


def spark_name(column: str) -> str:
    """Spark gives dots and case a meaning in a column's name, so a user's text goes in hexadecimal.

    >>> spark_name("decision"), spark_name("group:sex")
    ('decision', 'group_736578')
    """
    family, colon, text = column.partition(":")
    return f"{family}_{text.encode().hex()}" if colon else column


def fit(columns: Mapping[str, Any], schema: pa.Schema) -> list[pa.RecordBatch]:
    """Rows of the schema, which are null in the columns that are not given."""
    n = len(next(iter(columns.values())))
    arrays = [columns[field.name] if field.name in columns else pa.nulls(n, field.type) for field in schema]
    batches: list[pa.RecordBatch] = pa.table(arrays, schema.names).cast(schema).to_batches()
    return batches


class EventRows:
    """The layout of mapped decisions and labels that wait for the join: whatever columns the mappers give."""

    def __init__(self, config: Config) -> None:
        tombstone = Records(np.zeros(1, np.int64), np.zeros(1, np.int64), pa.nulls(1, pa.binary()))
        samples = [mapper(tombstone).without_traits() for mapper in make_mappers(config).values()]
        mapped = dict.fromkeys(name for sample in samples for name in sample.table.column_names)
        self.names = [name for name in (*mapped, "confirmed_time", "watermark") if name not in _NOT_PASSED_ON]
        types = {spark_name(name): Events.type_of(name) for name in self.names}
        columns = {name: _SPARK_TYPES.get(kind, kind) for name, kind in types.items()}
        self.schema = pa.schema(KEYED | {"is_label": pa.bool_()} | columns)

    def to_rows(self, events: Events, are_labels: bool) -> list[pa.RecordBatch]:
        keys = events.column(HASH)
        own = keys_from_arrow(keys)
        prefixes = np.where(has_key(own), key_prefixes(own), events.offset)  # With no id, any task will do.
        columns = {spark_name(name): events.column(name) for name in self.names}
        columns["watermark"] = events.watermark  # An audit's have none, and a null passes no comparison.
        is_label = np.full(len(events), are_labels)
        return fit(columns | {"prefix": prefixes, HASH: keys, "is_label": is_label}, self.schema)

    def to_events(self, rows: pa.Table) -> Events:
        """A number is null where its source does not map it, or did not when the row was stored."""
        columns = {name: rows[spark_name(name)].cast(Events.type_of(name)) for name in self.names}
        unmapped = Events(rows.select([HASH]))
        for name, column in columns.items():
            if column.null_count and name in Events.TYPES and column.type != TEXT:
                columns[name] = pc.coalesce(column, pa.array(getattr(unmapped, name)))
        return Events(pa.table(columns | {HASH: rows[HASH]}))


def to_bytes(events: Events) -> bytes:
    """An Arrow stream. Text is written out, since a dictionary may still hold that of other events."""
    columns = [column.cast(pa.string()) if column.type == TEXT else column for column in events.table.columns]
    table = pa.table(columns, events.table.column_names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def from_bytes(data: bytes) -> Events:
    table = pa.ipc.open_stream(data).read_all()
    columns = [column.cast(TEXT) if column.type == pa.string() else column for column in table.columns]
    return Events(pa.table(columns, table.column_names))
