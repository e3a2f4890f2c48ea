"""Fetch the committed records of a topic's partitions, and hand them over as columns."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from kafka import IsolationLevel, errors
from kafka.future import Future
from kafka.protocol.consumer import FetchRequest

from streamfair.errors import RunError
from streamfair_connectors.kafka.brokers import Brokers, Message, raise_for
from streamfair_connectors.kafka.clients import Batch, Parts, PositionLostError
from streamfair_connectors.kafka.columns import Run, to_columns
from streamfair_connectors.kafka.log_slice import Aborted, LogSlice
from streamfair_connectors.kafka.record_batch import RecordBatch

_FETCH_BYTES = 8 << 20  # that all brokers together are asked for, and that one read expands
_MIN_BYTES = 1 << 20  # that a broker or a partition is asked for, which is Kafka's usual limit on a batch
_SHARES = 3  # of a fetch that one partition may fill. Each partition in an answer ends in a wasted part.
_BEHIND_WAIT_MS = 50  # for records that are known to exist, at a replica that does not have them yet
_REPLICA_SECONDS = 300  # after which the leader is asked again which replica to read
_FATAL = (
    errors.TopicAuthorizationFailedError.errno,
    errors.CorruptRecordError.errno,
    errors.UnsupportedCompressionTypeError.errno,
)

log = logging.getLogger(__name__)


class Leader(NamedTuple):
    node: int
    epoch: int


class _Replica(NamedTuple):
    """The one that a leader named for this client's rack."""

    node: int
    until: float


class _Fetch(NamedTuple):
    offsets: dict[int, int]  # by partition
    future: Future


class Fetcher:
    """Keeps at most one fetch under way to each broker, and one answer for each partition.

    A fetch names the leader's epoch, so a broker refuses it after any change of leader, and nothing is read
    from a log that may have been cut short until the caller has checked it and called `assign`.

    At the end of a log a fetch returns at once, since it would hold up the other requests on its connection.
    """

    def __init__(self, brokers: Brokers, topic: str, leaders: Mapping[int, Leader]) -> None:
        self._brokers = brokers
        self._topic = topic
        self._leaders = leaders
        self.assign({})

    @property
    def has_batches(self) -> bool:
        """Whether some that were fetched are still to be read."""
        return bool(self._slices)

    def assign(self, positions: Mapping[int, int]) -> None:
        """Read these partitions from these offsets, and forget all that was fetched."""
        self._next = dict(positions)  # the offsets to fetch from, with the partition whose turn it is first
        self._behind: set[int] = set()
        self._fetches: dict[int, _Fetch] = {}  # by broker
        self._slices: dict[int, LogSlice] = {}  # by partition
        self._replicas: dict[int, _Replica] = {}

    def drop(self, partitions: Collection[int]) -> None:
        """Read no more of these partitions. No fetch of them may be under way."""
        for partition in partitions:
            del self._next[partition]
            self._slices.pop(partition, None)

    def read(self, timeout: float, limit: int, parts: Parts, paused: Collection[int] = ()) -> Batch:
        """Whole batches, until they hold `limit` records. After an exception, call `assign` before this."""
        try:
            self._receive(time.monotonic() + timeout, paused)
            runs, passed = self._take(limit, paused)
            if limit > 1 and self._behind:  # The broker works on the next answer while this one is counted.
                self._ask(self._behind.difference(paused), paused)
                self._brokers.flush()
            return replace(to_columns(runs, parts), passed=passed)
        except (ValueError, errors.CorruptRecordError, errors.UnsupportedCodecError) as error:
            raise RunError(
                f"Cannot read the topic {self._topic!r}: {error}. Check the broker's disk, and any proxy "
                "in front of it."
            ) from None

    def _receive(self, deadline: float, paused: Collection[int]) -> None:
        """Wait until some partition has an answer, or all brokers have said that they have nothing."""
        self._collect()
        self._ask(self._next.keys() - paused, paused)
        self._brokers.flush()
        self._collect()
        while self._fetches and not self._slices.keys() - paused and time.monotonic() < deadline:
            futures = [fetch.future for fetch in self._fetches.values()]
            self._brokers.wait_for_any(futures, deadline - time.monotonic())
            self._collect()

    def _ask(self, partitions: Collection[int], paused: Collection[int]) -> None:
        """Fetch those of the partitions that have nothing fetched or under way, unless enough is waiting."""
        n_waiting = sum(own.n_bytes for partition, own in self._slices.items() if partition not in paused)
        if n_waiting > _FETCH_BYTES:
            return
        asked = {partition for fetch in self._fetches.values() for partition in fetch.offsets}
        by_node: dict[int, dict[int, int]] = defaultdict(dict)
        for partition, offset in self._next.items():
            if partition in partitions and partition not in self._slices and partition not in asked:
                by_node[self._node_of(partition)][partition] = offset
        for node in by_node.keys() - self._fetches.keys():
            future = self._brokers.start(self._brokers.send, self._request(by_node[node]), node)
            self._fetches[node] = _Fetch(by_node[node], future)

    def _node_of(self, partition: int) -> int:
        replica = self._replicas.get(partition)
        return replica.node if replica and time.monotonic() < replica.until else self._leaders[partition].node

    def _request(self, offsets: Mapping[int, int]) -> Message:
        settings = self._brokers.settings
        partition_bytes = max(_MIN_BYTES, _SHARES * _FETCH_BYTES // len(self._next))
        broker_bytes = max(_MIN_BYTES, _FETCH_BYTES // len({node for node, _ in self._leaders.values()}))
        partitions = [
            FetchRequest.FetchTopic.FetchPartition(
                partition=partition,
                current_leader_epoch=self._leaders[partition].epoch,
                fetch_offset=offset,
                partition_max_bytes=settings.get("max_partition_fetch_bytes", partition_bytes),
            )
            for partition, offset in offsets.items()
        ]
        return FetchRequest(
            max_wait_ms=0 if self._behind.isdisjoint(offsets) else _BEHIND_WAIT_MS,
            min_bytes=1,
            max_bytes=settings.get("fetch_max_bytes", broker_bytes),
            isolation_level=IsolationLevel.READ_COMMITTED,
            topics=[FetchRequest.FetchTopic(topic=self._topic, partitions=partitions)],
            forgotten_topics_data=[],
            rack_id=settings.get("client_rack", ""),
            min_version=FetchRequest.min_version_for_isolation_level(IsolationLevel.READ_COMMITTED),
            max_version=12,  # Later ones name a topic by its id alone.
        )

    def _collect(self) -> None:
        for node, fetch in list(self._fetches.items()):
            if fetch.future.is_done:
                del self._fetches[node]
                response = self._brokers.answer(fetch.future, 0)
                raise_for(response.error_code)
                for topic in response.responses:
                    for answer in topic.partitions:
                        self._note(answer, fetch.offsets[answer.partition_index])

    def _note(self, answer: Message, offset: int) -> None:
        """Take the answer for one partition."""
        partition = answer.partition_index
        if answer.error_code == errors.OffsetOutOfRangeError.errno:
            raise PositionLostError
        if answer.error_code in _FATAL:
            name = errors.for_code(answer.error_code).__name__
            raise RunError(f"Cannot read the topic {self._topic!r}: the broker answers {name}.")
        raise_for(answer.error_code)
        if answer.preferred_read_replica >= 0:
            until = time.monotonic() + _REPLICA_SECONDS
            self._replicas[partition] = _Replica(answer.preferred_read_replica, until)
        aborted = [Aborted(own.first_offset, own.producer_id) for own in answer.aborted_transactions or ()]
        log_slice = LogSlice(answer.records or b"", offset, aborted)
        if log_slice.end > offset:
            self._slices[partition] = log_slice
            del self._next[partition]  # It goes last, since a broker fills its answer in this order.
            self._next[partition] = log_slice.end
        if log_slice.end < answer.last_stable_offset:
            self._behind.add(partition)
        else:
            self._behind.discard(partition)

    def _take(self, limit: int, paused: Collection[int]) -> tuple[list[Run], dict[int, int]]:
        """Some of the batches that wait, and the positions of the partitions that have no more of them."""
        runs = []
        passed = {}
        n_records = n_bytes = 0
        for partition in [partition for partition in self._slices if partition not in paused]:
            if n_records >= limit or n_bytes >= _FETCH_BYTES:
                break
            log_slice = self._slices.pop(partition)
            batches = []
            while log_slice.batches and n_records < limit and n_bytes < _FETCH_BYTES:
                batch = log_slice.pop()
                batches.append(batch)
                n_records += batch.n_records
                if batch.body is None:
                    self._warn_of(batch, partition)
                else:
                    n_bytes += len(batch.body)
            if batches:
                runs.append(Run(partition, log_slice.start, batches))
            if log_slice.batches:
                self._slices[partition] = log_slice
            else:
                passed[partition] = log_slice.end
        return runs, passed

    def _warn_of(self, batch: RecordBatch, partition: int) -> None:
        log.warning(
            "The record at offset %s of %s[%s] is too large to read, and is rejected as malformed.",
            f"{batch.offset:,}",
            self._topic,
            partition,
        )
