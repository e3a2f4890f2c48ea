"""The questions to a cluster about one topic."""

from collections import defaultdict
from collections.abc import Iterable

from kafka import IsolationLevel, errors
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest

from streamfair_connectors.kafka.brokers import Brokers, Message, raise_for
from streamfair_connectors.kafka.clients import NO_EPOCH, Identity, NoTopicError, Status, UnavailableError
from streamfair_connectors.kafka.committer import Committer
from streamfair_connectors.kafka.fetcher import Fetcher, Leader
from streamfair_connectors.kafka.options import LATEST, Connection

_NO_TOPIC = (
    errors.UnknownTopicOrPartitionError.errno,
    errors.InvalidTopicError.errno,
    errors.TopicAuthorizationFailedError.errno,
)
_FIRST_SOUND_EPOCHS = 9  # the version of metadata before which a leader's epoch could be stale (KAFKA-9212)


class Reader:
    """Describes a topic, and shares its connections with a `fetcher` and, given a group, a `committer`."""

    def __init__(self, connection: Connection, group: str | None) -> None:
        self._topic = connection.topic
        self._brokers = Brokers(connection)
        self._leaders: dict[int, Leader] = {}
        self._known_brokers: list[Message] = []
        self.fetcher = Fetcher(self._brokers, self._topic, self._leaders)
        self.committer = Committer(self._brokers, self._topic, group) if group else None

    def status(self, timeout: float) -> Status:
        """Asks the brokers, never a cache. Only this call tells the fetcher of new leaders."""
        brokers = self._brokers
        identity = self._describe(timeout)
        ends = self._list_offsets(self._leaders, LATEST, timeout)
        status = Status(
            identity,
            epochs={partition: end.leader_epoch for partition, end in ends.items()},
            ends={partition: end.offset for partition, end in ends.items()},
            was_interrupted=brokers.has_reconnected,
        )
        brokers.has_reconnected = False
        return status

    def offsets(self, partitions: Iterable[int], timestamp: int, timeout: float) -> dict[int, int]:
        """The first offsets at or after a time in milliseconds, for those partitions that have one."""
        found = self._list_offsets(partitions, timestamp, timeout)
        return {partition: answer.offset for partition, answer in found.items() if answer.offset >= 0}

    def _describe(self, timeout: float) -> Identity:
        brokers = self._brokers
        request = MetadataRequest(
            topics=[MetadataRequest.MetadataRequestTopic(name=self._topic)],
            allow_auto_topic_creation=False,
            include_cluster_authorized_operations=False,
            include_topic_authorized_operations=False,
        )
        try:
            response = brokers.answer(brokers.start(brokers.send, request), timeout)
        except UnavailableError:
            brokers.look_for_others()
            raise
        (topic,) = response.topics
        if topic.error_code in _NO_TOPIC:
            raise NoTopicError("the broker shows no such topic")
        raise_for(topic.error_code)
        if any(partition.leader_id < 0 for partition in topic.partitions):
            raise UnavailableError("a partition has no leader")
        if response.brokers != self._known_brokers:
            self._known_brokers = response.brokers
            brokers.directory.update_metadata(response)
        has_epochs = response.API_VERSION >= _FIRST_SOUND_EPOCHS
        self._leaders.clear()
        for partition in topic.partitions:
            epoch = partition.leader_epoch if has_epochs else NO_EPOCH
            self._leaders[partition.partition_index] = Leader(partition.leader_id, epoch)
        return Identity(response.cluster_id, str(topic.topic_id) if topic.topic_id else None)

    def _list_offsets(self, partitions: Iterable[int], timestamp: int, timeout: float) -> dict[int, Message]:
        topic_kind = ListOffsetsRequest.ListOffsetsTopic
        by_node = defaultdict(list)
        for partition in partitions:
            leader = self._leaders[partition]
            by_node[leader.node].append(
                topic_kind.ListOffsetsPartition(
                    partition_index=partition, current_leader_epoch=leader.epoch, timestamp=timestamp
                )
            )
        futures = []
        for node, asked in by_node.items():
            request = ListOffsetsRequest(
                replica_id=-1,
                isolation_level=IsolationLevel.READ_COMMITTED,
                topics=[topic_kind(name=self._topic, partitions=asked)],
                timeout_ms=int(timeout * 1000),
                min_version=ListOffsetsRequest.min_version_for_isolation_level(IsolationLevel.READ_COMMITTED),
            )
            futures.append(self._brokers.start(self._brokers.send, request, node))
        found = {}
        for future in futures:
            for answer in self._brokers.answer(future, timeout).topics[0].partitions:
                raise_for(answer.error_code)
                found[answer.partition_index] = answer
        return dict(sorted(found.items()))

    def close(self) -> None:
        self._brokers.close()
