"""Read a finished source whole and release it in order of time, so that the order of its rows has no say."""

import zlib
from collections.abc import Iterable

import numpy as np

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.values import literal_key
from streamfair.config import Config
from streamfair.engine.connectors import Sink, Source
from streamfair.engine.ordering import OrderedSource
from streamfair.events import EventMapper, Events, Fields

_STEP = 50_000  # events that are released at once


class SortedSource(OrderedSource):
    """It holds all mapped events in memory, and cannot resume: its positions are of no use."""

    def __init__(self, name: str, source: Source, mapper: EventMapper, dead_letters: Sink | None) -> None:
        super().__init__(name, source, mapper, dead_letters)
        self._attributes = list(mapper.groups)
        self._unsorted: list[Events] = []
        self._events: Events | None = None
        self._order = np.zeros(0, np.intp)  # of the events that are still to come

    def _poll(self, paused: list[int]) -> Events | None:
        if self._events is None:
            self._gather()
        if self._events is None or paused or not len(self._order):
            return None
        events = self._events[self._order[:_STEP]]
        self._order = self._order[_STEP:]
        return events.with_columns({"partition": np.zeros(len(events), np.int64)})

    def _gather(self) -> None:
        if events := super()._poll([]):
            self._unsorted.append(events)
        if self._unsorted and not any(self.source.unread().values()):
            self._events = Events(Events.concat(self._unsorted).table.combine_chunks())
            self._unsorted.clear()
            self._order = audit_order(self._events, self._attributes)

    def _unread(self) -> dict[int, int]:
        if self._events is None:
            return {0: sum(self.source.unread().values())}
        return {0: len(self._order)}

    def lag(self) -> dict[int, int]:
        return self._unread()


def needs_sorting(config: Config) -> bool:
    """Whether an audit's counts would depend on an order of rows that does not itself say which is later."""
    fields = config.fields
    if fields.id is None or config.source_format.format != "json":
        return False
    return fields.repeats == "first" or fields.time is not None


def counts_only_kinds(config: Config) -> bool:
    """Whether an audit's result depends only on how many rows of each kind there are."""
    fields = config.fields
    plain = Fields(
        decision=fields.decision,
        label=fields.label,
        slice=fields.slice,
        where=fields.where,
        id_retention=fields.id_retention,
    )
    return (
        fields == plain
        and config.source_format.format == "json"
        and list(config.sources) == ["source"]
        and not (config.learner or config.sinks or config.windows or config.alerts.false_alarm_chance)
        and not any(group.probabilities for group in config.groups.values())
    )


def audit_order(events: Events, attributes: Iterable[str]) -> Array:
    """The rows by time. Decisions of one time go by what they hold, the unfavorable first."""
    keys = [np.nan_to_num(events.record_time, nan=np.inf)]
    if events.has("decision"):
        keys += [events.decision, -events.label]
        if events.has("score"):
            keys.append(events.score)
        keys += [map_distinct(events.group(name), _checksum, np.uint32) for name in attributes]
    order: Array = np.lexsort(keys[::-1])
    return order


def _checksum(group: str | None) -> int:
    return zlib.crc32((literal_key(group) or "").encode())
