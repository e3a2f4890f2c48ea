"""What executors run on the rows of some ids: the engine's join, and the end of its retentions."""

import gc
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
from streamfair.joins.entries import decode_body, encode_body, ended
from streamfair.joins.matching import Keyed, LabelJoin
from streamfair.state import State, encode_state
from streamfair_connectors.spark.merging import Merger
from streamfair_connectors.spark.reports import Counts, JoinState, Report
from streamfair_connectors.spark.rows import (
    ENTRIES,
    HASH,
    EventRows,
    StoredEntries,
    entry_rows,
    fit,
    keys_of,
    to_bytes,
)
from streamfair_connectors.spark.timekeeping import LastTimes

_STEP = 50_000  # events that are joined at once
_GC_THRESHOLD = 200_000  # Entries hold no cycles, and looking for them would take a fifth of the time.


@dataclass(frozen=True)
class JoinTask:
    """Joins events with the stored entries of their ids, merges the result, and yields the changed entries.

    An audit joins all its events in one job, so it sorts them as one process does, and keeps no entries.
    """

    config: Config
    saved: State  # of the join
    clock: State  # which goes by the decisions of all tasks, and so stands in for the saved one
    version: int  # of the entries that it writes
    audit: bool

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        received = list(batches)
        if not received:
            return
        gc.set_threshold(_GC_THRESHOLD)
        rows = pa.Table.from_batches(received).combine_chunks()
        is_entry = np.asarray(rows["version"].is_valid())
        tally = Counter[str]()
        join = LabelJoin(self.config, StoredEntries(rows.filter(is_entry)), tally, self.saved)
        join.clock.restore(self.clock)
        report = self._join(join, rows.filter(~is_entry))
        # A key may have an entry that has ended, and then a new one.
        entries = list({entry.key: entry for entry in join.take_changes()}.values())
        if entries and not self.audit:
            report.n_rows = len(entries)
            yield from entry_rows(entries, self.version)
        report.joins = dict(tally)
        yield from report.to_rows(ENTRIES)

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
            if len(joined.repeats):
                repeats.append(Events.of({"time": joined.repeats}))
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
    return Keyed(Events(events.table.drop_columns(HASH)), keys_of(events.table)) if events else None


@dataclass(frozen=True)
class SweepTask:
    """Passes on the entries that are kept, with those closed that have waited long enough for a label.

    Each limit is a value of `seen_at`. With the defaults, no entry changes.
    """

    delete_before: float = -np.inf
    close_from: float = -np.inf  # Earlier ones have been closed already.
    close_before: float = -np.inf

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tally = Counter[str]()
        n_rows = 0
        for batch in batches:
            seen_at, pending, waiting = (
                np.asarray(batch[name]) for name in ("seen_at", "pending", "waiting")
            )
            deleted = seen_at < self.delete_before
            closed = ~deleted & (seen_at >= self.close_from) & (seen_at < self.close_before)
            changed = deleted | closed
            tally.update(ended(int(pending[changed].sum()), int(waiting[changed].sum())))
            n_rows += int(np.count_nonzero(~deleted))
            yield batch.filter(~changed)
            if closed.any():
                yield from _closed(batch.filter(closed))
        yield from Report(joins=dict(tally), n_rows=n_rows).to_rows(ENTRIES)


def _closed(rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    bodies = [decode_body(data) for data in rows["body"].to_pylist()]
    for body in bodies:
        body.close()
    none = np.zeros(len(rows), np.int8)
    changes = {"body": [encode_body(body) for body in bodies], "pending": none, "waiting": none}
    return fit(dict(zip(rows.schema.names, rows.columns, strict=True)) | changes, ENTRIES)
