"""What a task tells the driver."""

import time
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfair.events import Events
from streamfair_connectors.spark.merging import Merger
from streamfair_connectors.spark.ordering import Partition, Progress
from streamfair_connectors.spark.rows import fit, to_bytes
from streamfair_connectors.spark.timekeeping import LastTimes


class SeenOutcome(NamedTuple):
    """How often a source had one value as its decision or label."""

    source: str
    role: str
    key: str
    spelling: str
    n: int


class JoinState(NamedTuple):
    times: LastTimes  # by which its clock went
    encoded: tuple[bytes, list[bytes]]


class Report(msgspec.Struct):
    """Events are merged, and given as Arrow streams. A report is read only by the run that wrote it."""

    counts: bytes | None = None
    decision_times: list[LastTimes] = []
    label_times: list[LastTimes] = []  # of late labels
    n_rows: int = 0  # that the task passed on

    # From a task that maps.
    records: dict[str, bytes] = {}  # by source: all of them, valid or not
    outcomes: list[SeenOutcome] = []
    partial_lists: dict[str, str] = {}  # as the mapper of the decisions has them
    progress: dict[Partition, Progress] = {}

    # From a task that joins or sweeps.
    repeats: bytes | None = None
    joins: dict[str, int] = {}  # the change to the tallies
    join_state: JoinState | None = None

    def to_rows(self, schema: pa.Schema) -> list[pa.RecordBatch]:
        return fit({"report": [msgspec.msgpack.encode(self)]}, schema)

    @classmethod
    def from_rows(cls, rows: pa.Table) -> list["Report"]:
        return [msgspec.msgpack.decode(data.as_buffer(), type=cls) for data in rows["report"].drop_null()]


class Counts:
    """Gathers a task's events to count, for its report."""

    def __init__(self, merger: Merger) -> None:
        self._merger = merger
        self._parts: list[Events] = []
        self._report = Report()

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def add(self, events: Events) -> None:
        """Take valid events, in their order."""
        self._parts.append(self._merger.events(events))
        batch = events.to_batch()
        marks = np.maximum.accumulate(events.watermark)  # A late label has none of its own.
        sides = [
            (self._report.decision_times, batch.is_new_decision),
            (self._report.label_times, batch.is_original & events.late),
        ]
        for gathered, chosen in sides:
            if chosen.any():
                gathered.append(LastTimes.of(events.time[chosen], marks[chosen], time.time()))

    def take_report(self) -> Report:
        report = self._report
        if self._parts:
            report.counts = to_bytes(self._merger.counts(self._parts))
        self._parts = []
        self._report = Report()
        return report
