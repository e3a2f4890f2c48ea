"""Merged counts: rows that differ in nothing that is counted become one row with a weight."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamfair._columns.times import day_numbers, duration
from streamfair.config.tables import Config
from streamfair.events.schema import GROUP
from streamfair.metrics.windows import BUCKETS

BUCKET = 5  # seconds, at most
_EARLIEST = ("time", "decided_at", "since")


def bucket_width(config: Config) -> float:
    """Seconds of event time that no step of a window divides. Infinite where only days matter."""
    if not (config.windows or config.alerts.false_alarm_chance):
        return math.inf
    return math.gcd(BUCKET * BUCKETS, *(duration(str(span)) for span in config.windows)) / BUCKETS


def merge_events(events: pa.Table, config: Config) -> pa.Table:
    """Merge the valid rows of a `Mapping`, or the rows of a `Join`."""
    n, time = len(events), events["time"].to_numpy()
    absent = {"late": np.zeros(n, bool), "previous": np.full(n, -1, np.int8), "decided_at": time}
    names = ["decision", "label", *absent, *(GROUP + name for name in config.groups)]
    names += ["score"] * bool(config.fields.scored) + ["slice"] * bool(config.fields.slices)
    columns = {name: events[name] if name in events.column_names else absent[name] for name in names}
    day = day_numbers(np.asarray(columns["decided_at"]), config.timezone)
    bucket = np.floor(time / bucket_width(config))
    return _merge(pa.table(columns | {"time": time, "bucket": bucket, "day": day, "weight": np.ones(n, int)}))


def merge_faults(events: pa.Table, timezone: str) -> pa.Table:
    """How many records had each fault, or none, on each day."""
    day = day_numbers(events["time"].to_numpy(), timezone)
    weight = np.ones(len(events), int)
    return _merge(pa.table({"fault": events["fault"], "time": events["time"], "day": day, "weight": weight}))


def merge(parts: Sequence[pa.Table]) -> pa.Table:
    """Merge what is merged already."""
    return parts[0] if len(parts) == 1 else _merge(pa.concat_tables(parts, promote_options="default"))


def _merge(rows: pa.Table) -> pa.Table:
    sums = [(name, "min") for name in _EARLIEST if name in rows.column_names] + [("weight", "sum")]
    keys = [name for name in rows.column_names if name not in dict(sums)]
    merged = rows.unify_dictionaries().group_by(keys, use_threads=False).aggregate(sums)
    merged = merged.rename_columns({f"{name}_{how}": name for name, how in sums})
    return plain(merged.select(rows.column_names))


def plain(table: pa.Table) -> pa.Table:
    """With text in place of dictionaries, which Spark lacks."""
    columns = [c.cast(pa.string()) if pa.types.is_dictionary(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names)


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def from_bytes(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
