"""One pass over a source: read, map and account for each record. It stores nothing and joins nothing."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streamfair.config import ConnectorConfig
from streamfair.engine.accounts import Accounts
from streamfair.engine.connectors import make_source
from streamfair.events import DropReason, EventMapper, Events, Records
from streamfair.offline.sampling import batches

# Hears how much is done, and how much is still to come.
Progress = Callable[[float, float], object]


def no_progress(done: float, left: float) -> None:
    """The `Progress` of a caller who shows none."""


class Batch(NamedTuple):
    records: Records
    events: Events  # one for each record
    counted: Events  # those that are neither rejected nor skipped
    tally: Counter[str]  # of all records so far, named as a service names them


def scan(
    table: ConnectorConfig,
    mapper: EventMapper,
    *,
    name: str = "source",
    limit: int | None = None,
    progress: Progress = no_progress,
) -> Iterator[Batch]:
    """The batches that the source holds now, or its first `limit` records. `name` is its table's."""
    source = make_source(table, name, mapper.wanted)
    accounts = Accounts({}, history=None)
    n_read = 0
    for records in batches(source):
        if limit is not None:
            records = records[: limit - n_read]
        events = mapper(records)
        counted = events[events.drop_reason == DropReason.none]
        accounts.note_source_records(events)
        accounts.note_counted(counted, np.ones(len(counted), bool))
        n_read += len(records)
        yield Batch(records, events, counted, accounts.tally)
        progress(n_read, sum(source.unread().values()))
        if n_read == limit:
            return


class RandomSample:
    """Up to `size` of the events that it is offered, in their order. Each has the same chance."""

    def __init__(self, size: int) -> None:
        self.n_offered = 0
        self._size = size
        self._rng = np.random.default_rng(0)
        # Each event draws a lot, and the lowest lots are kept.
        self._parts: list[Events] = []
        self._lots = np.zeros(0)
        self._highest_kept = 1.0

    def add(self, events: Events) -> None:
        self.n_offered += len(events)
        lots = self._rng.random(len(events))
        has_chance = lots <= self._highest_kept
        self._parts.append(events[has_chance])
        self._lots = np.concatenate([self._lots, lots[has_chance]])
        if len(self._lots) > 2 * self._size:
            self._thin()

    def events(self) -> Events:
        self._thin()
        return self._parts[0]

    def _thin(self) -> None:
        if len(self._lots) > self._size:
            self._highest_kept = np.partition(self._lots, self._size - 1)[self._size - 1]
        kept = self._lots <= self._highest_kept
        self._parts = [Events.concat(self._parts)[kept]]
        self._lots = self._lots[kept]
