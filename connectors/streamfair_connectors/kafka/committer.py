"""Commit offsets under a consumer group, without being a member of it."""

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
_LAST_SECONDS = 1.0  # to wait at the end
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
        self._work = Future().success(None)

    def commit(self, positions: Mapping[int, int]) -> None:
        """Have these positions committed, in place of any that still wait."""
        self._wanted = dict(positions)
        if self._wanted != self._committed:
            if self._work.is_done:
                self._work = self._brokers.start(self._catch_up)
            self._brokers.flush()

    def finish(self) -> None:
        self._brokers.wait_for_any([self._work], _LAST_SECONDS)

    async def _catch_up(self) -> None:
        pause = _RETRY_SECONDS
        while (positions := self._wanted) != self._committed:
            try:
                await self._send(positions)
                self._committed = positions
            except (errors.KafkaError, OSError, UnavailableError):
                self._coordinator = None
                await self._brokers.sleep(pause)
                pause = min(2 * pause, _MAX_RETRY_SECONDS)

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
