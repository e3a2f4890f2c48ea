"""The driver's part: count what the executors report, in whole buckets of event time."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.config import PRODUCTION, Config
from streamfair.engine.checkpoint import Checkpointer
from streamfair.events import EventMapper, Events
from streamfair.state import State
from streamfair_connectors.spark.merging import HELD_SINCE, Merger
from streamfair_connectors.spark.reports import Report
from streamfair_connectors.spark.rows import from_bytes, to_bytes
from streamfair_connectors.spark.timekeeping import MergedClock

MIN_LOOK = 1_000  # events: thinner buckets share a look, which costs the same whatever its size
PATIENCE = 2  # buckets of wall-clock time for which a bucket stays open, once caught up
_MAX_HELD = 2_000_000  # merged rows

log = logging.getLogger(__name__)


class BucketCounter:
    """Holds merged counts until their bucket is complete, since the alerts take each batch as one look.

    Where a look ends depends on times and numbers of events and never on outcomes, and no event is in two,
    which is what the false-alarm budget needs. An event whose bucket has gone joins the next look.
    """

    def __init__(
        self,
        config: Config,
        checkpointer: Checkpointer,
        mappers: Mapping[str, EventMapper],
        saved: State,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._checkpointer = checkpointer
        self._mappers = mappers
        self._lists_named: set[str] = set()  # in a warning
        self._wall_clock = wall_clock
        self._merger = Merger(config)
        self._held = from_bytes(saved["held"]) if saved.get("held") else None  # in order of their buckets
        self._decision_clock = MergedClock(saved.get("decision_clock", {}))
        self._label_clock = MergedClock(saved.get("label_clock", {}))

    def add(self, reports: Sequence[Report]) -> None:
        """Take the reports of one job."""
        self._account(reports)
        now = self._wall_clock()
        self._decision_clock.advance([part for report in reports for part in report.decision_times], now)
        self._label_clock.advance([part for report in reports for part in report.label_times], now)
        parts = [self._stamped(from_bytes(report.counts)) for report in reports if report.counts]
        if parts:
            held = self._merger.counts([self._held, *parts] if self._held else parts)
            held = held[np.argsort(np.nan_to_num(held.time, nan=-np.inf), kind="stable")]
            self._held = Events(held.table.combine_chunks())

    def _stamped(self, events: Events) -> Events:
        now = pa.array(np.full(len(events), self._wall_clock()))
        return Events(events.table.append_column(HELD_SINCE, now))

    def _account(self, reports: Sequence[Report]) -> None:
        accounts = self._checkpointer.accounts
        for report in reports:
            accounts.joins.update(report.joins)
            if report.repeats:
                repeats = from_bytes(report.repeats)
                accounts.note_repeats(repeats.time, repeats.multiplicity)
            for seen in report.outcomes:
                self._mappers[seen.source].outcomes[seen.role].track(seen.key, seen.spelling, seen.n)
            for path in report.partial_lists.keys() - self._lists_named:
                self._lists_named.add(path)
                log.warning("%s", report.partial_lists[path])
        for source, note in (
            ("source", accounts.note_source_records),
            ("labels", accounts.note_label_records),
        ):
            if parts := [
                from_bytes(report.records[source]) for report in reports if source in report.records
            ]:
                note(Events.concat(parts))

    def release(self, frontier: float | None) -> None:
        """Count the buckets that end by the event time `frontier` or, with None, that have waited enough."""
        held = self._held
        if not held:
            return
        buckets = self._merger.buckets(held.time)
        due = np.flatnonzero(self._is_complete(held, buckets, frontier))
        more_to_come = frontier not in (None, np.inf)
        edges = _look_edges(buckets[due], held.multiplicity[due], more_to_come)
        if len(edges) > 1:
            for start, end in pairwise(edges):
                look = held[due[start:end]]
                self._checkpointer.count(PRODUCTION, replace(look.to_batch(), ordered=False), look)
            self._tell_time(held.time[due[edges[-1] - 1]] if more_to_come else np.inf)
            self._held = held[np.delete(np.arange(len(held)), due[: edges[-1]])]

    def _is_complete(self, held: Events, buckets: Array, frontier: float | None) -> Array:
        """For each row, whether its bucket is."""
        _, starts, bucket_of_row = np.unique(buckets, return_index=True, return_inverse=True)
        width = self._merger.width
        if frontier is None:
            opened = np.minimum.reduceat(held.column(HELD_SINCE).to_numpy(), starts)
            complete = self._wall_clock() - opened >= PATIENCE * width
        else:
            complete = buckets[starts] + 1 <= (frontier if np.isinf(frontier) else frontier / width)
        overflowing = len(held) - starts > _MAX_HELD
        rows: Array = (complete | overflowing)[bucket_of_row]
        return rows

    def _tell_time(self, counted_until: float) -> None:
        """Move the monitors' clocks, though not past the counts that are still held."""
        monitors = self._checkpointer.monitors
        limit = float(np.fmax(counted_until, monitors.clock.latest))
        monitors.set_clocks(self._decision_clock.held_to(limit), self._label_clock.held_to(limit))
        # The accounts took the last merged row's time, which is the highest and may be a stray.
        if (last_time := self._decision_clock.last_time) is not None:
            self._checkpointer.accounts.last_event_time = min(last_time, float(counted_until))

    def state(self) -> State:
        return {
            "held": to_bytes(self._held) if self._held else None,
            "decision_clock": self._decision_clock.state(),
            "label_clock": self._label_clock.state(),
        }


def _look_edges(buckets: Array, multiplicity: Array, more_to_come: bool) -> list[int]:
    """The rows at which looks begin and end: whole buckets, with `MIN_LOOK` events if there are."""
    bucket_edges = np.append(np.unique(buckets, return_index=True)[1], len(buckets))
    events_before = np.concatenate([[0], multiplicity.cumsum()])[bucket_edges]
    edges = [0]
    end = int(events_before.searchsorted(MIN_LOOK))
    while end < len(bucket_edges):
        edges.append(int(bucket_edges[end]))
        end = int(events_before.searchsorted(events_before[end] + MIN_LOOK))
    if edges[-1] < len(buckets) and not more_to_come:
        edges.append(len(buckets))
    return edges
