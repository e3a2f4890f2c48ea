"""The Spark jobs of one batch.

With an id, two kinds of Parquet folder in the checkpoint carry over from batch to batch: `events/`, the
mapped events whose turn has not come, and `cases/`, what the join keeps of each id. A folder is named
after the batch that wrote it and is live only once the state file lists it, so a batch that fails halfway
is simply done again.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce

import msgspec
import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema
from streamfair.joins.labels import Join

from streamfair._columns.times import Clock
from streamfair.config.tables import Config
from streamfair.state import State, encode_state
from streamfair_connectors.spark.session import Folder
from streamfair_connectors.spark.tasks import (
    CASES,
    Hashed,
    JoinTask,
    MapTask,
    Report,
    Shard,
    events_schema,
)

_TASK_ROWS = 250_000  # of one join task, which holds them all in memory
_FEW_ROWS = 50_000  # fewer are not worth a second task
_BROADCAST_ROWS = 4_000_000  # up to which the events' keys go to the cases, and not the cases to them
_MAX_FOLDERS = 16
_SWEEPS = 20  # in one span of the retention


def _reports(rows: DataFrame) -> list[Report]:
    found = rows.select("report").dropna().toArrow()["report"]
    return [msgspec.msgpack.decode(data.as_buffer(), type=Report) for data in found]


class Plan:
    def __init__(self, spark: SparkSession, config: Config, folder: Folder, saved: State) -> None:
        self._spark, self._config, self._folder = spark.newSession(), config, folder
        # Mapped rows are small, so Spark need not measure the Arrow batch after each of them.
        self._spark.conf.set("spark.sql.execution.arrow.maxBytesPerBatch", 2**31 - 1)
        # By folder: its rows, the turn before which they are joined, and its last turn.
        self._events: dict[str, tuple[int, float, float]] = saved.get("events", {})
        self._cases: dict[str, int] = saved.get("cases", {})  # rows by folder, oldest first
        self._rewrites: int = saved.get("rewrites", 0)
        self._swept: float = saved.get("swept", -np.inf)
        empty = Shard(CASES.empty_table(), Counter(), False)
        self._join = Join(config, empty, Hashed(), Counter(), saved.get("join", {})).save()
        self._clock = Clock()
        self._clock.restore(self._join["clock"])

    def map(self, batch: int, records: DataFrame, task: MapTask) -> list[Report]:
        mapped = records.mapInArrow(task.__call__, from_arrow_schema(task.schema))
        if not self._config.fields.id:
            return _reports(mapped)
        name = f"events/{batch}"
        reports = self._write(mapped, name, task.schema)
        turns = [turn for report in reports for turn, _ in report.reached.values()]
        if rows := sum(report.rows for report in reports):
            self._events[name] = rows, -np.inf, max(turns, default=0)
        return reports

    def join(self, batch: int, limit: float) -> list[Report]:
        """Join the events whose turn is before `limit`."""
        due = {name: entry for name, entry in self._events.items() if entry[1] < limit}
        if not due:
            return []
        schema, n = events_schema(self._config), sum(rows for rows, _, _ in due.values())
        parts = [self._read([name], schema).where(sql.col("turn") >= due[name][1]) for name in due]
        events = reduce(DataFrame.union, parts).where(sql.col("turn") < limit)
        keys = events.select("prefix")
        keys = keys.hint("broadcast") if n <= _BROADCAST_ROWS else keys
        cases = self._read(list(self._cases), CASES)
        rows = events.unionByName(cases.join(keys, "prefix", "semi") if self._cases else cases, True)
        tasks = max(min(self._spark.sparkContext.defaultParallelism, 1 + n // _FEW_ROWS), 1 + n // _TASK_ROWS)
        task = JoinTask(self._config, encode_state(self._join), batch)
        joined = rows.repartition(tasks, "prefix").mapInArrow(task.__call__, from_arrow_schema(CASES))
        reports = self._write(joined, f"cases/{batch}", CASES)

        if written := sum(report.rows for report in reports):
            self._cases[f"cases/{batch}"] = written
        for name, (size, _, last) in due.items():
            self._events[name] = size, limit, last
            if last < limit:
                del self._events[name]
        self._clock.advance(np.array([at for _, at in sorted(x for r in reports for x in r.last)[-3:]]))
        self._join["clock"] = self._clock.state()
        return reports

    def tidy(self, final: bool = False) -> list[Report]:
        """Drop the cases whose retention has ended, now and then, and keep the folders few."""
        now, names = self._clock.now, list(self._cases)
        if names and (final or now > self._swept + self._config.retention / _SWEEPS):
            self._swept = now
            if not self._read(names, CASES).where(sql.col("until") < now).isEmpty():
                return self._rewrite(names, now)
        if len(names) < _MAX_FOLDERS:
            return []
        # A folder is rewritten only with as many newer rows as it has, and so seldom once it is large.
        sizes = np.array(list(self._cases.values()))
        start = np.flatnonzero(np.append(sizes[:-2] <= (sizes.sum() - sizes.cumsum())[:-2], True))[0]
        return self._rewrite(names[start:], -np.inf)

    def _rewrite(self, names: list[str], now: float) -> list[Report]:
        """Put the last versions of the cases that outlast `now` in one folder."""
        newest = sql.max("version").over(Window.partitionBy("prefix", "id"))
        tasks = 1 + sum(self._cases[name] for name in names) // (20 * _TASK_ROWS)
        cases = self._read(names, CASES).repartition(tasks, "prefix").withColumn("newest", newest)
        cases = cases.where("version = newest").drop("newest")
        ended = sql.col("until") < now
        totals = [sql.count_if(ended & (sql.col(name) > 0)) for name in ("pending", "waiting")]
        kept, pending, waiting = cases.agg(sql.count_if(~ended), *totals).collect()[0]
        self._rewrites += 1
        self._cases = {name: rows for name, rows in self._cases.items() if name not in names}
        if kept:
            name = f"cases/rewrite-{self._rewrites}"
            cases.where(~ended).write.parquet(self._folder / name, "overwrite")
            self._cases[name] = kept
        return [
            Report(joins={"pending": -pending, "expired": pending, "waiting": -waiting, "orphaned": waiting})
        ]

    def _read(self, names: Sequence[str], schema: pa.Schema) -> DataFrame:
        return self._scan(names, schema).where("prefix IS NOT NULL")  # not the reports

    def _scan(self, names: Sequence[str], schema: pa.Schema) -> DataFrame:
        reader = self._spark.read.schema(from_arrow_schema(schema)).option("__globPaths__", "false")
        return reader.parquet(*(self._folder / name for name in names))

    def _write(self, rows: DataFrame, name: str, schema: pa.Schema) -> list[Report]:
        rows.write.parquet(self._folder / name, "overwrite")
        return _reports(self._scan([name], schema))

    def state(self) -> State:
        live = {"events": self._events, "cases": self._cases}
        return live | {"rewrites": self._rewrites, "swept": self._swept, "join": self._join}

    def clean(self) -> None:
        """Delete the folders that are not live. Call it only when `state` is saved."""
        for kind, live in (("events", self._events), ("cases", self._cases)):
            for name in self._folder.names(kind):
                if f"{kind}/{name}" not in live:
                    self._folder.delete(f"{kind}/{name}")
