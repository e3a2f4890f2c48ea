"""Rewrite the Parquet folders of format 1, which the state file's own upgrade cannot reach."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from streamfair.joins.entries import Entries, Retention
from streamfair.state import State
from streamfair.state.migrations import spark as migration
from streamfair.state.migrations.entries import columns_from_format_1
from streamfair_connectors.spark.entry_rows import EntryRows
from streamfair_connectors.spark.folders import Folders
from streamfair_connectors.spark.rows import spark_name


def rewrite_format_1(folders: Folders, notes: State, retention: Retention, entry_rows: EntryRows) -> None:
    """`notes` are what the state's upgrade left for this. The old folders stand until the state is saved."""
    folders.format = 2
    for name in list(folders.events):
        rows = folders.read([name])
        columns = migration.event_columns(rows.columns, notes)
        renamed = rows.withColumnsRenamed({old: spark_name(new) for old, new in columns.items()})
        folders.events[folders.write("events", renamed)] = folders.events.pop(name)
    if not folders.entries:
        return
    rows = folders.read(folders.entries)
    last_end = rows.where("waiting = 0").agg(sql.max("until")).collect()[0][0]
    former = migration.former_retention(last_end, notes, retention.labels)
    task = _EntryUpgrade(entry_rows, notes["layout"], former)
    entries = rows.mapInArrow(task.__call__, from_arrow_schema(entry_rows.schema))
    folders.entries = {folders.write("entries", entries): sum(folders.entries.values())}


@dataclass(frozen=True)
class _EntryUpgrade:
    entry_rows: EntryRows
    layout: list[str]
    former_retention: float

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            keys, pending, waiting, bodies = (
                batch[name].to_pylist() for name in ("id", "pending", "waiting", "body")
            )
            seen_at = np.asarray(batch["until"]) - self.former_retention
            columns, owners = columns_from_format_1(keys, seen_at, pending, waiting, bodies, self.layout)
            yield from self.entry_rows.to_rows(Entries(columns), np.asarray(batch["version"])[owners])
