"""What executors run on the rows of some ids: the engine's join, and the end of its retentions."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.config import Config
from streamfair.engine.sorting import audit_order
from streamfair.events import Events
from streamfair.joins.batch import Keyed
from streamfair.joins.hashing import keys_from_arrow
from streamfair.joins.matching import LabelJoin
from streamfair.state import State, encode_state
from streamfair_connectors.spark.entry_rows import EntryRows, TaskEntries
from streamfair_connectors.spark.merging import Merger
from streamfair_connectors.spark.reports import Counts, JoinState, Report
from streamfair_connectors.spark.rows import HASH, EventRows, to_bytes
from streamfair_connectors.spark.timekeeping import LastTimes

_STEP = 50_000  # events that are joined at once


@dataclass(frozen=True)
class JoinTask:
    """Joins events with the stored entries of their ids, merges the result, and yields the changed entries.

    An audit joins all its events in one job, so it sorts them as one process does, and keeps no entries.
    """

    config: Config
    entry_rows: EntryRows
    saved: State  # of the join
    clock: State  # which goes by the decisions of all tasks, and so stands in for the saved one
    version: int  # of the entries that it writes
    audit: bool

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        received = list(batches)
        if not received:
            return
        rows = pa.Table.from_batches(received).combine_chunks()
        is_entry = np.asarray(rows["version"].is_valid())
        tally = Counter[str]()
        store = TaskEntries(self.entry_rows.newest_entries(rows.filter(is_entry)))
        join = LabelJoin(self.config, store, tally, self.saved)
        join.clock.restore(self.clock)
        report = self._join(join, rows.filter(~is_entry))
        if not self.audit:
            join.flush()
            entries = store.changed()
            report.n_rows = len(entries)
            yield from self.entry_rows.to_rows(entries, np.full(len(entries), self.version))
        report.joins = dict(tally)
        yield from report.to_rows(self.entry_rows.schema)

    def _join(self, join: LabelJoin, rows: pa.Table) -> Report:
        merger = Merger(self.config)
        counts = Counts(merger)
        repeats = []
        events = EventRows(self.config).to_events(rows)
        is_label = np.asarray(rows["is_label"])
        order = self._order(events, is_label)
        for start in range(0, len(order), _STEP):
            step = order[start : start + _STEP]
            joined = join(_keyed(events[step[~is_label[step]]]), _keyed(events[step[is_label[step]]]))
            if joined.events:
                counts.add(joined.events)
            if joined.repeats:
                repeats.append(joined.repeats)
        report = counts.take_report()
        if repeats:
            report.repeats = to_bytes(merger.records(repeats))
        decisions = order[~is_label[order]]
        times = np.where(np.isnan(events.record_time), events.time, events.record_time)
        last = LastTimes.of(times[decisions], events.watermark[decisions], time.time())
        report.join_state = JoinState(last, encode_state(join.state()))
        return report

    def _order(self, events: Events, is_label: Array) -> Array:
        as_read = np.lexsort([events.offset, events.partition, is_label, events.watermark])
        if not self.audit:
            return as_read
        order: Array = as_read[audit_order(events[as_read], self.config.groups)]
        return order


def _keyed(events: Events) -> Keyed | None:
    if not events:
        return None
    return Keyed(Events(events.table.drop_columns(HASH)), keys_from_arrow(events.table[HASH]))


@dataclass(frozen=True)
class SweepTask:
    """Passes on the entries that are kept, with those closed that have waited long enough for a label.

    Each limit is a value of `seen_at`. With the defaults, no entry changes.
    """

    entry_rows: EntryRows
    delete_before: float = -np.inf
    close_before: float = -np.inf

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tally = Counter[str]()
        n_rows = 0
        for batch in batches:
            rows = pa.Table.from_batches([batch])
            kept = rows.filter(rows["seen_at"].to_numpy() >= self.delete_before)
            entries = self.entry_rows.to_entries(rows).expired(self.delete_before, self.close_before, tally)
            n_rows += len(entries)
            yield from self.entry_rows.to_rows(entries, kept["version"].to_numpy())
        yield from Report(joins=dict(tally), n_rows=n_rows).to_rows(self.entry_rows.schema)
