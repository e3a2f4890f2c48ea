"""Commit offsets under a consumer group, without being a member of it."""

import time
from collections.abc import Mapping

from kafka import errors
from kafka.future import Future
from kafka.protocol.consumer import OffsetCommitRequest
from kafka.protocol.metadata import CoordinatorType, FindCoordinatorRequest

from streamfair_connectors.kafka.brokers import Brokers, Node, raise_for
from streamfair_connectors.kafka.clients import UnavailableError

_NO_GENERATION = -1
_RETRY_SECONDS = 0.2  # after a failure. It doubles, since a login may have no right to commit.
_MAX_RETRY_SECONDS = 60.0
_WAIT_SECONDS = 1.0
_Topic = OffsetCommitRequest.OffsetCommitRequestTopic


class Committer:
    """It never raises and seldom waits: commits only feed lag dashboards.

    The group's coordinator has a connection of its own, so that a slow commit holds up no fetch.
    """

    def __init__(self, brokers: Brokers, topic: str, group: str) -> None:
        self._brokers = brokers
        self._topic = topic
        self._group = group
        self._coordinator: Node | None = None
        self._wanted: Mapping[int, int] = {}
        self._committed: Mapping[int, int] = {}
        self._attempt = Future().success(None)
        self._retry_at = 0.0
        self._pause = _RETRY_SECONDS

    def commit(self, positions: Mapping[int, int]) -> None:
        """Begin to commit these positions, or leave that to a later call if an earlier try is in the way."""
        self._wanted = dict(positions)
        if self._attempt.is_done and self._wanted != self._committed and time.monotonic() >= self._retry_at:
            self._attempt = self._brokers.start(self._try, self._wanted)
            if self._brokers.is_connected(self._coordinator):
                self._brokers.flush()
            else:  # Logging in takes several turns, which a caller that seldom comes would spread too far.
                self._brokers.wait_for_any([self._attempt], _WAIT_SECONDS)

    def finish(self) -> None:
        """Give the last positions a moment to get through."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._wanted != self._committed and max(time.monotonic(), self._retry_at) < deadline:
            time.sleep(max(0, self._retry_at - time.monotonic()))
            self.commit(self._wanted)
            self._brokers.wait_for_any([self._attempt], deadline - time.monotonic())

    async def _try(self, positions: Mapping[int, int]) -> None:
        try:
            await self._send(positions)
        except (errors.KafkaError, OSError, UnavailableError):
            self._coordinator = None
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _MAX_RETRY_SECONDS)
        else:
            self._committed = positions
            self._pause = _RETRY_SECONDS

    async def _send(self, positions: Mapping[int, int]) -> None:
        brokers = self._brokers
        if self._coordinator is None:
            question = FindCoordinatorRequest(key=self._group, key_type=CoordinatorType.GROUP, max_version=3)
            answer = await brokers.send(question)
            self._coordinator = brokers.directory.add_coordinator(answer, CoordinatorType.GROUP, self._group)
        partitions = [
            _Topic.OffsetCommitRequestPartition(partition_index=p, committed_offset=at, committed_metadata="")
            for p, at in positions.items()
        ]
        request = OffsetCommitRequest(
            group_id=self._group,
            generation_id_or_member_epoch=_NO_GENERATION,
            member_id="",
            topics=[_Topic(name=self._topic, partitions=partitions)],
            max_version=8,  # Later ones are for members of a group.
        )
        response = await brokers.send(request, self._coordinator)
        for partition in response.topics[0].partitions:
            raise_for(partition.error_code)
