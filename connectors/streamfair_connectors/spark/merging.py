"""Merged events: rows that differ in nothing that is counted become one row with a multiplicity."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.times import day_numbers, duration
from streamfair.config import Config
from streamfair.events import Events
from streamfair.events.reasons import COULD_BE_DENIALS
from streamfair.events.schema import GROUP, TRAIT
from streamfair.metrics.windows import BUCKETS
from streamfair_connectors.spark.rows import HASH

BUCKET = 5  # seconds, at most
HELD_SINCE = "held_since"  # the driver's column: the wall-clock time at which a row came
# Any other column of the events tells rows apart, so one that is added to the schema is never lost.
_NOT_COUNTED = (
    *("partition", "offset", "record_time", "watermark", "drop_reason", "id", "person", HASH),
    *("confirmed_time", "key", "origin", "served_decision", "served_score"),
)
_EARLIEST = ("time", "decided_at", HELD_SINCE)  # A merged row keeps the least of these.
_NO_BUCKET = -1  # of the events that have no time


class Merger:
    """Merges within one bucket of event time and one calendar day."""

    def __init__(self, config: Config) -> None:
        self._timezone = config.timezone
        # The seconds in a bucket, which no step of a window divides. Infinite where only days matter.
        self.width = math.inf
        if config.windows or config.alerts.false_alarm_chance:
            spans = [duration(str(span)) for span in config.windows if span != "all"]
            self.width = math.gcd(BUCKET * BUCKETS, *spans) / BUCKETS

    def buckets(self, times: Array) -> Array:
        numbers: Array = np.nan_to_num(np.floor(times / self.width), nan=_NO_BUCKET)
        return numbers

    def events(self, events: Events) -> Events:
        """Merge the valid events of a mapper, or those of a join."""
        counted = events.table.select(
            [name for name in events.table.column_names if name not in _NOT_COUNTED]
        )
        decided_at = events.decided_at if events.has("decided_at") else events.time
        late_columns = {
            "late": events.late,
            "previous_label": events.previous_label,
            "decided_at": decided_at,
        }
        return self.counts(
            [Events(counted).with_columns(late_columns | {"multiplicity": events.multiplicity})]
        )

    def counts(self, parts: Sequence[Events]) -> Events:
        """Merge further what `events` has given."""
        events = Events.concat(parts)
        return _merge(events, [self.buckets(events.time), day_numbers(events.decided_at, self._timezone)])

    def records(self, parts: Sequence[Events]) -> Events:
        """How many records had each drop reason, or none, on each day. The parts may be merged already."""
        events = Events.concat(list(map(_accounted, parts)))
        return _merge(events, [day_numbers(events.time, self._timezone)])


def _accounted(events: Events) -> Events:
    """What the accounts read of records: their traits too, and the groups of those that could be denials."""
    columns = {name: getattr(events, name) for name in ("drop_reason", "time", "multiplicity")}
    columns |= {name: events.column(name) for name in events.names(TRAIT)}
    if (is_undecided := np.isin(events.drop_reason, COULD_BE_DENIALS)).any():
        rows = pa.array(np.arange(len(events)), mask=~is_undecided)
        columns |= {name: events.column(name).take(rows) for name in events.names(GROUP)}
    return Events.of(columns)


def _merge(events: Events, periods: Sequence[Array]) -> Events:
    names = events.table.column_names
    totals = {name: "min" for name in _EARLIEST if events.has(name)} | {"multiplicity": "sum"}
    # Chunks must share a dictionary, and `unify_dictionaries` can crash on nulls that `group_by` has made.
    table = events.table.combine_chunks()
    for number, period in enumerate(periods):
        table = table.append_column(f"period {number}", pa.array(period))
    keys = [name for name in table.column_names if name not in totals]
    merged = table.group_by(keys, use_threads=False).aggregate(list(totals.items()))
    merged = merged.rename_columns({f"{name}_{how}": name for name, how in totals.items()})
    return Events(merged.select(names))
