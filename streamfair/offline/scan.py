"""One pass over a source: read, map and account for each record. It stores nothing and drops no repeats."""

import secrets
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import chain, zip_longest
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair.config import Config, ConnectorConfig
from streamfair.engine.accounts import Accounts
from streamfair.engine.connectors import make_source
from streamfair.engine.mappers import Reader, make_mappers, make_readers
from streamfair.events import DropReason, EventMapper, Events, Records
from streamfair.events.formats.halves import PAIR_ID, Half
from streamfair.joins.hashing import IdHasher
from streamfair.joins.pairs import Pairing
from streamfair.offline.sampling import batches

_RECORDS_PER_ROW = 20  # how many are read at most, for each row that a sample is to have
# Hears how much is done, and how much is still to come.
Progress = Callable[[float, float], object]


def no_progress(done: float, left: float) -> None:
    """The `Progress` of a caller who shows none."""


class Batch(NamedTuple):
    records: Records
    events: Events  # one for each row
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
        n_read += len(records)
        yield _account(records, mapper(records), accounts)
        progress(n_read, sum(source.unread().values()))
        if n_read == limit:
            return


class PairScan:
    """A pass over a model server's log, which pairs the halves in memory.

    The two halves of a pair may lie far apart, so it reads on until `limit` rows are settled, or else
    `_RECORDS_PER_ROW` times as many records are read.
    """

    def __init__(self, config: Config, mapper: EventMapper) -> None:
        self.present = {PAIR_ID}  # the paths that have had a value
        self.halves = Counter[str]()  # as `Pairing` tallies them
        self.sides: set[bool] = set()  # of `Half.is_request`
        self.n_unmatched = 0  # rows of responses that have no request, if the log was read to its end
        self._config = config
        self._mapper = mapper

    def __call__(self, tables: Mapping[str, ConnectorConfig], limit: int) -> Iterator[Batch]:
        """`tables` are those of the log's sources, by name."""
        accounts = Accounts({}, history=None)
        readers = make_readers(self._config, make_mappers(self._config))
        streams = [self._halves(table, name, readers[name]) for name, table in tables.items()]
        n_read = n_settled = 0
        with closing(sqlite3.connect(":memory:")) as db:
            pairing = Pairing(self._mapper, db, IdHasher(secrets.token_bytes(16)), self.halves, saved={})
            for records, halves in filter(None, chain.from_iterable(zip_longest(*streams))):
                events = pairing(halves)
                yield _account(records, events, accounts)
                n_read += len(records)
                n_settled += len(events)
                if n_settled >= limit or n_read >= _RECORDS_PER_ROW * limit:
                    return
            waiting = self.halves["halves_waiting"]  # A service would still wait for them.
            pairing.save()
            self.n_unmatched = int((pairing.expire(np.inf).drop_reason == DropReason.no_request).sum())
            self.halves["halves_waiting"] = waiting

    def _halves(self, table: ConnectorConfig, name: str, reader: Reader) -> Iterator[tuple[Records, Events]]:
        for records in batches(make_source(table, name, reader.wanted)):
            halves = reader(records)
            for body in filter(None, halves.half.to_pylist()):
                half = msgspec.msgpack.decode(body, type=Half)
                self.sides.add(half.is_request)
                self.present.update(path for row in half.rows for path in row if row[path] not in (None, ""))
            yield records, halves.with_columns({"watermark": halves.record_time})


def _account(records: Records, events: Events, accounts: Accounts) -> Batch:
    counted = events[events.drop_reason == DropReason.none]
    accounts.note_source_records(events)
    accounts.note_counted(counted, np.ones(len(counted), bool))
    return Batch(records, events, counted, accounts.tally)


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
