"""Rewrite the Parquet folders of format 1, which the state file's own upgrade cannot reach."""

from pyspark.sql import functions as sql

from streamfair.joins.entries import Retention
from streamfair.state import State
from streamfair.state.migrations import spark as migration
from streamfair_connectors.spark.folders import Folders
from streamfair_connectors.spark.rows import spark_name


def rewrite_format_1(folders: Folders, notes: State, retention: Retention) -> None:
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
    seen_at = sql.col("until") - migration.former_retention(last_end, notes, retention.labels)
    entries = rows.withColumn("until", seen_at).withColumnsRenamed(migration.ENTRY_COLUMNS)
    folders.entries = {folders.write("entries", entries): sum(folders.entries.values())}
