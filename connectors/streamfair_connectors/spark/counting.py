"""The driver's part: put the executors' reports in the ledger, in whole buckets of event time."""

import time
from collections.abc import Mapping as Dict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamfair.config.tables import PRODUCTION
from streamfair.engine.monitor_set import MonitorSet, rows_of
from streamfair.events import DropReason, EventMapper
from streamfair.events.schema import GROUP
from streamfair_connectors.spark.merging import bucket_width, from_bytes, merge, to_bytes
from streamfair_connectors.spark.tasks import Report

RUN = 1_000  # events: thinner buckets share a look, which costs the same whatever its size
PATIENCE = 2  # buckets of wall-clock time for which a bucket stays open, once caught up
_MAX_HELD = 2_000_000  # merged rows


class Buckets:
    """Holds merged counts until their bucket is complete, since the alerts take each `count` as one look.

    Where a look ends depends on times and numbers of events and never on outcomes, and no event is in two,
    which is what the false-alarm budget needs. An event whose bucket has gone joins the next look.
    """

    def __init__(self, ledger: MonitorSet, mappings: Dict[str, EventMapper], saved: bytes | None) -> None:
        self._ledger, self._mappings = ledger, mappings
        self._width = bucket_width(ledger.config)
        self._held = from_bytes(saved) if saved else pa.table({})
        for name in {GROUP + name for name in ledger.config.groups}.difference(self._held.column_names):
            self._held = self._held.append_column(name, pa.nulls(len(self._held), pa.string()))  # a new one

    def add(self, reports: Sequence[Report]) -> None:
        ledger, now = self._ledger, time.time()
        if parts := [from_bytes(report.counts) for report in reports if report.counts]:
            parts = [part.append_column("since", pa.array(np.full(len(part), now))) for part in parts]
            self._held = merge([self._held, *parts]).sort_by("time").combine_chunks()
        for report in reports:
            ledger.joins.update(report.joins)
            if report.repeats:
                repeats = from_bytes(report.repeats)
                ledger.note("duplicate", repeats["time"].to_numpy(), repeats["weight"].to_numpy())
            for name, role, value, spelling, n in report.seen:
                self._mappings[name].outcomes[role].track(value, spelling, n)
        for name in self._mappings:
            if parts := [from_bytes(report.faults[name]) for report in reports if name in report.faults]:
                table = pa.concat_tables(parts)
                faults, times, weights = (table[key].to_numpy() for key in ("fault", "time", "weight"))
                if name == "source":
                    ledger.note_faults(faults, times, weights)
                else:
                    rejected = int(weights[faults >= DropReason.too_large].sum())
                    ledger.joins.update(rejected=rejected, skipped=int(weights[faults > 0].sum()) - rejected)

    def release(self, frontier: float | None) -> None:
        """Count the buckets that end by the event time `frontier` or, with None, that have waited enough."""
        if not len(held := self._held):
            return
        buckets = np.floor(held["time"].to_numpy() / self._width)
        starts = np.flatnonzero(np.diff(buckets, prepend=-1))
        sizes = np.diff(starts, append=len(held))
        if frontier is None:
            waited = time.time() - np.minimum.reduceat(held["since"].to_numpy(), starts)
            closed = waited >= PATIENCE * self._width
        else:
            closed = (buckets[starts] + 1) * self._width <= frontier
        closed |= len(held) - starts > _MAX_HELD
        due = np.flatnonzero(np.repeat(closed, sizes))
        ends = np.concatenate([[0], sizes[closed].cumsum()])  # of whole buckets, among the due rows
        events = np.concatenate([[0], held["weight"].to_numpy()[due].cumsum()])[ends]
        ready, start = held.take(due), 0
        while start < len(ends) - 1:
            end = int(events.searchsorted(events[start] + RUN))
            if end == len(ends) and frontier not in (None, np.inf):
                break  # the run goes on in the next batch
            end = min(end, len(ends) - 1)
            look = ready.slice(ends[start], ends[end] - ends[start])
            self._ledger.count(PRODUCTION, rows_of(look), look)
            start = end
        self._held = held.take(np.delete(np.arange(len(held)), due[: ends[start]]))

    def state(self) -> bytes | None:
        return to_bytes(self._held) if len(self._held) else None
