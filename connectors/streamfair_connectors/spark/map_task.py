"""What executors run first: the engine's mappers, on Arrow batches."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamfair.config import Config
from streamfair.engine.mappers import make_mappers
from streamfair.events import DropReason, Events, Records
from streamfair.events.records import MAX_BYTES
from streamfair.joins.hashing import IdHasher
from streamfair_connectors.spark.merging import Merger
from streamfair_connectors.spark.ordering import Partition, PartitionOrder, Progress
from streamfair_connectors.spark.reports import Counts, Report, SeenOutcome
from streamfair_connectors.spark.rows import REPORTS, EventRows, to_bytes, without_ids

# Turns a task's rows into records, each batch with the name of its source.
Read = Callable[[Iterator[pa.RecordBatch]], Iterable[tuple[str, Records]]]
_MAX_UNSENT = 500_000  # merged rows


@dataclass(frozen=True)
class MapTask:
    """Maps records. Without `fields.id` it merges them at once, and with it passes them on to the join.

    One task gets all that a job reads of a partition, in order.
    """

    config: Config
    read: Read
    salt: bytes
    # Of a stream. An audit leaves them out, since its order comes from sorting.
    progress: Mapping[Partition, Progress] | None = None
    unfinished: Collection[Partition] = ()  # those with records past this job's
    resumed: Collection[Partition] = ()  # those to bring to their end, though the job reads none of them

    @property
    def schema(self) -> pa.Schema:
        """Of the rows that it yields."""
        return EventRows(self.config).schema if self.config.fields.id else REPORTS

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        mapping = _Mapping(self)
        rows = EventRows(self.config)
        counts = Counts(Merger(self.config))
        n_rows = 0
        for source, events in mapping.valid_events(batches):
            if self.config.fields.id:
                if self.config.fields.rows is not None:
                    events = _numbered_by_row(events)
                n_rows += len(events)
                yield from rows.to_rows(events, are_labels=source == "labels")
                continue
            counts.add(events)
            if len(counts) > _MAX_UNSENT:
                yield from counts.take_report().to_rows(self.schema)
        report = counts.take_report()
        report.n_rows = n_rows
        mapping.describe(report)
        yield from report.to_rows(self.schema)


def _numbered_by_row(events: Events) -> Events:
    """Give each row of one partition an offset of its own, so that a shuffle cannot change their order."""
    offsets = events.offset
    places = np.arange(len(events)) - offsets.searchsorted(offsets)
    return events.with_columns({"offset": offsets * MAX_BYTES + places})  # A row takes a byte at least.


class _Mapping:
    """One run of a `MapTask` over its records."""

    def __init__(self, task: MapTask) -> None:
        self._task = task
        self._mappers = make_mappers(task.config)
        self._merger = Merger(task.config)
        self._records: dict[str, list[Events]] = defaultdict(list)
        self._orders: dict[Partition, PartitionOrder] = {}

    def valid_events(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, Events]]:
        mapped = self._map(batches)
        for source, events in mapped if self._task.progress is None else self._in_order(mapped):
            if events and (valid := events[events.drop_reason == DropReason.none]):
                yield source, valid

    def _map(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, Events]]:
        hasher = IdHasher(self._task.salt)
        for source, records in self._task.read(batches):
            events = self._mappers[source](records)
            self._records[source].append(self._merger.records([events]))
            yield source, without_ids(events.without_traits(), hasher)

    def _in_order(self, mapped: Iterable[tuple[str, Events]]) -> Iterator[tuple[str, Events | None]]:
        for source, events in mapped:
            for number in np.unique(events.partition).tolist():
                yield source, self._order(Partition(source, number)).push(events[events.partition == number])
        for partition in [*self._orders, *self._task.resumed]:
            if partition not in self._task.unfinished:
                yield partition.source, self._order(partition).flush()

    def _order(self, partition: Partition) -> PartitionOrder:
        if partition not in self._orders:
            self._orders[partition] = PartitionOrder((self._task.progress or {}).get(partition, Progress()))
        return self._orders[partition]

    def describe(self, report: Report) -> None:
        """Add what was found out about the records to a report."""
        report.records = {name: to_bytes(self._merger.records(own)) for name, own in self._records.items()}
        report.progress = {partition: order.progress() for partition, order in self._orders.items()}
        report.partial_lists = self._mappers["source"].partial_lists
        report.outcomes = [
            SeenOutcome(source, role, key, coder.spellings[key], n)
            for source, mapper in self._mappers.items()
            for role, coder in mapper.outcomes.items()
            for key, n in coder.seen.items()
        ]
