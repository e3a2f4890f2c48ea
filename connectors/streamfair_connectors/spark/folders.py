"""The Parquet folders that carry rows from one Spark job to the next.

`events/` holds mapped events whose turn has not come, and `entries/` what the join keeps of each id. A folder
is live only once the state file lists it, so a job that fails halfway is simply done again.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from streamfair.state import FORMAT, State
from streamfair.state.store import Store
from streamfair_connectors.spark.internals import Folder, literal_reader

QUERY = "stream"  # the name of the streaming query's own folder, which stands beside them


def folder_of(spark: SparkSession, name: str, store: Store) -> Folder:
    """Each state has a folder of its own, so that a new one never resumes from an old one's offsets."""
    root = spark.conf.get("spark.sql.streaming.checkpointLocation", None) or f"file:{store.path}-spark"
    return Folder(spark, f"{root}/{name}-{hashlib.sha256(store.salt).hexdigest()[:12]}")


class WaitingEvents(NamedTuple):
    n_rows: int
    joined_before: float  # a watermark
    last_watermark: float


class Folders:
    def __init__(self, spark: SparkSession, root: Folder, saved: State) -> None:
        self._spark = spark
        self._root = root
        self.events = {name: WaitingEvents(**own) for name, own in saved.get("events", {}).items()}
        self.entries: dict[str, int] = dict(saved.get("entries", {}))  # how many rows, oldest folder first
        self.format: int = saved.get("format", FORMAT)  # The state file is upgraded before its folders.
        self.next_number: int = saved.get("next_number", 0)

    def write(self, kind: str, rows: DataFrame) -> str:
        """Returns the name of the new folder, which is not live yet."""
        name = f"{kind}/{self.next_number}"
        self.next_number += 1
        rows.write.parquet(self._root.address(name), "overwrite")
        return name

    def scan(self, names: Iterable[str], schema: pa.Schema | None = None) -> DataFrame:
        """All rows, those with reports included. A column of the schema that a folder lacks is null."""
        reader = literal_reader(self._spark)
        if schema is not None:
            reader = reader.schema(from_arrow_schema(schema))
        return reader.parquet(*map(self._root.address, names))

    def read(self, names: Iterable[str], schema: pa.Schema | None = None) -> DataFrame:
        """The events or entries."""
        return self.scan(names, schema).where("prefix IS NOT NULL")

    def state(self) -> State:
        events = {
            name: {
                "n_rows": own.n_rows,
                "joined_before": own.joined_before,
                "last_watermark": own.last_watermark,
            }
            for name, own in self.events.items()
        }
        return {
            "format": self.format,
            "events": events,
            "entries": self.entries,
            "next_number": self.next_number,
        }

    def clean(self) -> None:
        """Delete the folders that are not live. Call it only when `state` has been saved."""
        kinds = [kind for kind in self._root.names(".") if kind != QUERY]
        found = {f"{kind}/{name}" for kind in kinds for name in self._root.names(kind)}
        for name in found.difference(self.events, self.entries):
            self._root.delete(name)
