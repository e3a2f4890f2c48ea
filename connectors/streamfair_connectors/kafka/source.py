"""A topic as a source. The engine's checkpoint holds the offsets; Kafka's commits only mirror them."""

import logging
import time
from collections.abc import Collection, Mapping

from streamfair.errors import RunError
from streamfair.events import Records, Wanted
from streamfair.state import State
from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.bookmarks import Bookmark, last_bookmarks
from streamfair_connectors.kafka.clients import (
    Batch,
    NoTopicError,
    Parts,
    PositionLostError,
    UnavailableError,
)
from streamfair_connectors.kafka.options import SourceOptions
from streamfair_connectors.kafka.topic import Topic
from streamfair_connectors.registry import RegistryUnavailableError

# All in seconds.
_IDLE_REFRESH = 0.5  # between looks at a topic that brings no records
_BUSY_REFRESH = 0.2  # between looks while a backlog is read
_LIVELY = 1.0  # For so long after a record, fetching goes on even if the last look showed nothing unread.
_READ = 0.2  # the longest wait for the brokers in one poll

log = logging.getLogger(__name__)


class KafkaSource:
    """Reads the committed records of a topic, from all of its partitions.

    A batch is handed over only once the topic is known to be the one that the positions are of. While the
    broker or the schema registry is away, `poll` gives nothing and the batch waits.

    Examples
    --------
    >>> options = KafkaSource.Options(bootstrap_servers="localhost:9092", topic="decisions")
    >>> source = KafkaSource(options, Wanted(["outcome.status"]), group=None)
    >>> source.positions  # until it is opened
    {}
    """

    Options = SourceOptions

    def __init__(self, options: SourceOptions, wanted: Wanted, group: str | None) -> None:
        self._topic = Topic(options, group, wanted.keyed)
        self._codec = options.codec(wanted)
        self._parts = Parts(keys=options.needs_keys(wanted), headers=options.needs_headers(wanted))
        self.gaps = self._topic.gaps
        self._follow = False
        self._is_table = wanted.keyed
        self._batch: Batch | None = None  # read, and not handed over yet
        self._refreshed_at = 0.0
        self._must_refresh = False
        self._lively_until = 0.0
        self._waiting_since: float | None = None

    @property
    def positions(self) -> dict[int, int]:
        return self._topic.positions

    @property
    def memo(self) -> State:
        return self._topic.memo

    def open(self, positions: Mapping[int, int], memo: State, follow: bool) -> None:
        self._follow = follow
        self._topic.open(positions, memo, follow)
        self._refreshed_at = time.monotonic()
        self._assign()

    def poll(self, paused: Collection[int]) -> Records | None:
        try:
            return self._poll(paused)
        except PositionLostError:
            return None
        except (UnavailableError, RegistryUnavailableError) as error:
            self._wait(error)
            return None

    def unread(self) -> dict[int, int]:
        return self._topic.unread()

    def commit(self, positions: Mapping[int, int]) -> None:
        self._topic.commit(positions)

    def close(self) -> None:
        self._topic.close()

    def _poll(self, paused: Collection[int]) -> Records | None:
        if self._batch is None and not self._must_refresh:
            self._batch = self._read(paused)
        batch = self._batch or Batch()
        bookmarks = last_bookmarks(batch)
        if self._refresh_is_due(bookmarks) and self._refresh():
            self._assign()
            return None
        records = batch.records
        if records is not None and self._codec is not None:
            records = self._codec.decode(records)
        self._topic.advance({partition: mark.offset + 1 for partition, mark in bookmarks.items()}, bookmarks)
        self._topic.advance(batch.passed)
        self._batch = None
        self._waiting_since = None
        if records is not None:
            self._lively_until = time.monotonic() + _LIVELY
        return records

    def _read(self, paused: Collection[int]) -> Batch | None:
        """A quiet topic is only looked at, unless it is a table, whose rows the next decision may need."""
        if not (self._is_table or any(self.unread().values()) or time.monotonic() < self._lively_until):
            return None
        try:
            return self._topic.reader.fetcher.read(_READ, clients.BATCH, self._parts, paused)
        except (PositionLostError, UnavailableError):
            self._topic.doubt()
            self._must_refresh = True
            raise

    def _refresh_is_due(self, bookmarks: Mapping[int, Bookmark]) -> bool:
        """Records that the last look did not show may be those of a topic that has replaced this one."""
        if self._topic.is_past_ends(bookmarks):
            return True
        interval = _BUSY_REFRESH if bookmarks else _IDLE_REFRESH
        return self._must_refresh or time.monotonic() > self._refreshed_at + interval

    def _refresh(self) -> bool:
        self._must_refresh = True  # until one succeeds
        changed = self._topic.refresh()
        self._must_refresh = False
        self._refreshed_at = time.monotonic()
        return changed

    def _assign(self) -> None:
        """Read on from the positions. What was fetched before may be of another log."""
        self._batch = None
        self._topic.reader.fetcher.assign(self.positions)

    def _wait(self, error: Exception) -> None:
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
            log.warning("Waiting to read the topic %r (%s).", self._topic.options.topic, error)
        has_no_end = isinstance(error, NoTopicError) and not self._follow
        if has_no_end and now > self._waiting_since + clients.CONNECT_SECONDS:
            raise RunError(
                f"The topic {self._topic.options.topic!r} went away before its end was read. Check whether "
                "it was deleted, and that this login may still describe it."
            )
        time.sleep(clients.RETRY_SECONDS)
