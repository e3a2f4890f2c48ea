"""The Spark jobs: map a batch, join the events that are due, and sweep the stored entries."""

import time
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from streamfair.config import Config
from streamfair.joins.carried import carried_names
from streamfair.joins.entries import Retention
from streamfair.state import State, decode_state
from streamfair_connectors.spark.entry_rows import EntryRows
from streamfair_connectors.spark.folders import Folders, WaitingEvents
from streamfair_connectors.spark.internals import Folder
from streamfair_connectors.spark.join_task import JoinTask, SweepTask
from streamfair_connectors.spark.map_task import MapTask
from streamfair_connectors.spark.reports import Report
from streamfair_connectors.spark.rows import HASH, EventRows
from streamfair_connectors.spark.timekeeping import MergedClock
from streamfair_connectors.spark.upgrade import rewrite_format_1

Task = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]

_JOIN_ROWS = 250_000  # of one join task, which holds them all in memory
_FEW_ROWS = 50_000  # fewer are not worth a second task
_SWEEP_ROWS = 5_000_000  # of one task that sweeps
_BROADCAST_ROWS = 4_000_000  # up to which the events' keys go to the entries, and not the entries to them
_MAX_FOLDERS = 16
_SWEEPS = 20  # in one span of the labels' retention
_NO_BYTE_LIMIT = 2**31 - 1


class Jobs:
    """Each job returns the reports of its tasks."""

    def __init__(self, spark: SparkSession, config: Config, root: Folder, saved: State, audit: bool) -> None:
        self._spark = spark.newSession()
        # Mapped rows are small, so Spark need not measure the Arrow batch after each of them.
        self._spark.conf.set("spark.sql.execution.arrow.maxBytesPerBatch", _NO_BYTE_LIMIT)
        self._config = config
        self._audit = audit
        self._retention = Retention.of(config)
        # The columns only grow, so that what was stored under an earlier config is kept.
        self._entry_rows = EntryRows([*saved.get("carried", ()), *carried_names(EventRows(config).names)])
        self.folders = Folders(self._spark, root, saved.get("folders", {}))
        if self.folders.format == 1:
            rewrite_format_1(self.folders, saved["format_1"], self._retention, self._entry_rows)
        self._matching: State = saved.get("matching", {})
        self._time = MergedClock(saved.get("time", {}))  # the join's
        self._closed_before: float = saved.get("closed_before", -np.inf)
        self._swept_at = -np.inf  # It is not saved, so that a changed retention applies from the start.

    def map(self, records: DataFrame, task: MapTask) -> list[Report]:
        if not self._config.fields.id:
            return _reports(records.mapInArrow(task.__call__, from_arrow_schema(task.schema)))
        name, reports = self._store("events", records, task.__call__, task.schema)
        if n_rows := _n_rows(reports):
            marks = [progress.watermark for report in reports for progress in report.progress.values()]
            self.folders.events[name] = WaitingEvents(n_rows, -np.inf, max(marks, default=-np.inf))
        return reports

    def join(self, limit: float) -> list[Report]:
        """Join the events whose watermarks are before `limit`."""
        due = {name: own for name, own in self.folders.events.items() if own.joined_before < limit}
        if not due:
            return []
        n_events = sum(own.n_rows for own in due.values())
        n_worthwhile = min(self._spark.sparkContext.defaultParallelism, 1 + n_events // _FEW_ROWS)
        n_tasks = max(n_worthwhile, 1 + n_events // _JOIN_ROWS)
        rows = self._with_entries(self._events(due, limit), n_events).repartition(n_tasks, "prefix")
        clock = self._time.clock.state()
        task = JoinTask(
            self._config, self._entry_rows, self._matching, clock, self.folders.next_number, self._audit
        )
        reports = self._store_entries(rows, task.__call__)
        for name, own in due.items():
            self.folders.events[name] = own._replace(joined_before=limit)
            if own.last_watermark < limit:
                del self.folders.events[name]
        if states := [report.join_state for report in reports if report.join_state]:
            self._time.advance([state.times for state in states], time.time())
            self._matching = decode_state(*states[0].encoded)
        return reports

    def _events(self, due: dict[str, WaitingEvents], limit: float) -> DataFrame:
        schema = EventRows(self._config).schema
        watermark = sql.col("watermark")
        parts = [
            self.folders.read([name], schema).where(watermark >= own.joined_before)
            for name, own in due.items()
        ]
        return reduce(DataFrame.union, parts).where(watermark < limit)

    def _with_entries(self, events: DataFrame, n_events: int) -> DataFrame:
        entries = self.folders.read(self.folders.entries, self._entry_rows.schema)
        if self.folders.entries:
            keys = events.select("prefix")
            if n_events <= _BROADCAST_ROWS:
                keys = keys.hint("broadcast")
            entries = entries.join(keys, "prefix", "semi")
        return events.unionByName(entries, allowMissingColumns=True)

    def expire(self, at_once: bool = False) -> list[Report]:
        """End the retentions that are over. It rewrites all entries, so it is done only now and then."""
        now = self._time.clock.settled
        pause = 0 if at_once else self._retention.labels / _SWEEPS
        if not self.folders.entries or now <= self._swept_at + pause:
            return []
        self._swept_at = now
        close_before = max(self._closed_before, now - self._retention.labels)
        task = SweepTask(self._entry_rows, now - self._retention.ids, close_before)
        seen_at = sql.col("seen_at")
        is_due = (seen_at < task.delete_before) | (
            (seen_at >= self._closed_before) & (seen_at < close_before)
        )
        self._closed_before = close_before
        if self.folders.read(self.folders.entries, self._entry_rows.schema).where(is_due).isEmpty():
            return []
        return self._rewrite(list(self.folders.entries), task)

    def compact(self) -> list[Report]:
        """Keep the folders few. One is rewritten only with as many newer rows, so seldom once it is large."""
        names = list(self.folders.entries)
        if len(names) < _MAX_FOLDERS:
            return []
        sizes = list(self.folders.entries.values())
        outweighed = (place for place, size in enumerate(sizes) if size <= sum(sizes[place + 1 :]))
        return self._rewrite(names[next(outweighed, len(names) - 2) :], SweepTask(self._entry_rows))

    def _rewrite(self, names: list[str], task: SweepTask) -> list[Report]:
        """Put the last version of each entry, as the task leaves it, in one folder."""
        n_tasks = 1 + sum(self.folders.entries.pop(name) for name in names) // _SWEEP_ROWS
        rows = self.folders.read(names, self._entry_rows.schema).repartition(n_tasks, "prefix")
        rows = rows.withColumn("newest", sql.max("version").over(Window.partitionBy("prefix", HASH)))
        return self._store_entries(rows.where("version = newest").drop("newest"), task.__call__)

    def _store_entries(self, rows: DataFrame, task: Task) -> list[Report]:
        name, reports = self._store("entries", rows, task, self._entry_rows.schema)
        if n_rows := _n_rows(reports):
            self.folders.entries[name] = n_rows
        return reports

    def _store(self, kind: str, rows: DataFrame, task: Task, schema: pa.Schema) -> tuple[str, list[Report]]:
        name = self.folders.write(kind, rows.mapInArrow(task, from_arrow_schema(schema)))
        return name, _reports(self.folders.scan([name], schema))

    def state(self) -> State:
        return {
            "folders": self.folders.state(),
            "carried": self._entry_rows.carried,
            "matching": self._matching,
            "time": self._time.state(),
            "closed_before": self._closed_before,
        }


def _reports(rows: DataFrame) -> list[Report]:
    return Report.from_rows(rows.select("report").dropna().toArrow())


def _n_rows(reports: list[Report]) -> int:
    return sum(report.n_rows for report in reports)
