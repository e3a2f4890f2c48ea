"""The client calls on kafka-python."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.structs import OffsetAndTimestamp

from streamfair.errors import InputError, RunError
from streamfair.events import Records
from streamfair.settings import suggest
from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.clients import (
    Batch,
    Identity,
    NoTopicError,
    Outgoing,
    Parts,
    PositionLostError,
    Refusal,
    Status,
    UnavailableError,
    known_epoch,
)
from streamfair_connectors.kafka.options import EARLIEST, LATEST, Connection
from streamfair_connectors.kafka.tokens import Tokens, tokens_for

SILENCE_SECONDS = 15.0
_BATCH_BYTES = 1 << 17
_KINDS = (KafkaConsumer, KafkaProducer, KafkaAdminClient)
_NO_TOPIC = (
    errors.UnknownTopicOrPartitionError.errno,
    errors.InvalidTopicError.errno,
    errors.TopicAuthorizationFailedError.errno,
)
_POSITION_LOST = (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError, errors.LogTruncationError)


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Tokens, extensions: dict[str, str]) -> None:
        self._tokens = tokens
        self._extensions = extensions

    def token(self) -> str:
        return self._tokens.current().text

    def extensions(self) -> dict[str, str]:
        return self._extensions


def _create(kind: Any, connection: Connection, **own: object) -> Any:
    """A client. Each kind gets those of the user's settings that it knows."""
    passed = {name.replace(".", "_"): value for name, value in connection.passed_settings.items()}
    known = [name for each in _KINDS for name in each.DEFAULT_CONFIG]
    for name in passed:
        if name not in known:
            raise InputError(f"kafka-python has no setting {name!r}. {suggest(name, known)}")
    taken = {name: value for name, value in passed.items() if name in kind.DEFAULT_CONFIG}
    try:
        return kind(**(_settings(connection) | own | taken))
    except (errors.KafkaConfigurationError, TypeError) as error:
        raise InputError(f"The Kafka client refuses a setting: {error}.") from None


def _settings(connection: Connection) -> dict[str, object]:
    login = connection.token_login()
    return {
        "sasl_oauth_token_provider": login and _TokenProvider(tokens_for(login), connection.oauth_extensions),
        "bootstrap_servers": connection.servers.split(","),
        "client_id": "streamfair",
        "security_protocol": connection.protocol,
        "sasl_mechanism": connection.sasl_mechanism,
        "sasl_plain_username": connection.sasl_username,
        "sasl_plain_password": connection.sasl_password,
        "ssl_cafile": connection.ssl_cafile,
        "ssl_certfile": connection.ssl_certfile,
        "ssl_keyfile": connection.ssl_keyfile,
        "ssl_password": connection.ssl_password,
        "bootstrap_timeout_ms": clients.CONNECT_SECONDS * 1000,
        "reconnect_backoff_max_ms": 1000,
        "metadata_max_age_ms": 5000,
    }


def _create_for_topic(kind: Any, connection: Connection, **own: object) -> Any:
    """A consumer or a producer."""
    return _create(kind, connection, allow_auto_create_topics=False, metrics_enabled=False, **own)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (errors.KafkaError, OSError, ValueError) as error:
        raise UnavailableError(str(error) or type(error).__name__) from None


class _Admin:
    """Describes a topic, and finds the cluster again when other brokers have come to stand at its address.

    A client of kafka-python 3.0.13 asks only the brokers that it has met, so a long silence calls for a new
    one (test_other_brokers_behind_the_same_address). One that fails to connect leaves its thread behind, so
    each try waits twice as long as the last.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._client = self._connect()
        self._heard_at = time.monotonic()
        self._patience = SILENCE_SECONDS

    def _connect(self) -> KafkaAdminClient:
        return _create(KafkaAdminClient, self._connection, request_timeout_ms=clients.CONNECT_SECONDS * 1000)

    def status(self, timeout: float) -> Status:
        try:
            with _translate_errors():
                cluster = self._client.describe_cluster()
                (topic,) = self._client.describe_topics([self._connection.topic])
        except UnavailableError:
            self._replace_silent_client()
            raise
        self._heard_at = time.monotonic()
        self._patience = SILENCE_SECONDS
        if topic["error_code"] in _NO_TOPIC:
            raise NoTopicError("the broker shows no such topic")
        if topic["error_code"]:
            raise UnavailableError(errors.for_code(topic["error_code"]).__name__)
        ends = self.edges(
            [partition["partition_index"] for partition in topic["partitions"]], LATEST, timeout
        )
        return Status(
            Identity(cluster.get("cluster_id"), topic.get("topic_id")),
            epochs={partition: known_epoch(end.leader_epoch) for partition, end in ends.items()},
            ends={partition: end.offset for partition, end in ends.items()},
        )

    def _replace_silent_client(self) -> None:
        if time.monotonic() > self._heard_at + self._patience:
            self._patience *= 2
            with _translate_errors():
                client = self._connect()
            self._client.close()
            self._client = client

    def edges(self, partitions: Sequence[int], edge: int, timeout: float) -> dict[int, OffsetAndTimestamp]:
        """The consumer's own calls for this leave out a partition whose leader it does not know."""
        wanted = {TopicPartition(self._connection.topic, partition): edge for partition in partitions}
        with _translate_errors():
            found = self._client.list_partition_offsets(wanted, "read_committed", timeout * 1000)
        return {tp.partition: answer for tp, answer in sorted(found.items())}

    def close(self) -> None:
        self._client.close()


class Reader:
    def __init__(self, connection: Connection, group: str | None) -> None:
        self._topic = connection.topic
        self._committer = None
        with _translate_errors(), ExitStack() as stack:
            self._consumer = _create_for_topic(
                KafkaConsumer,
                connection,
                enable_auto_commit=False,
                auto_offset_reset="none",
                isolation_level="read_committed",
                fetch_max_wait_ms=100,
            )
            stack.callback(self._consumer.close, autocommit=False, timeout_ms=500)
            self._admin = _Admin(connection)
            stack.callback(self._admin.close)
            if group:
                # A consumer with a group stops fetching while it cannot find the group's coordinator.
                self._committer = _create_for_topic(
                    KafkaConsumer, connection, group_id=group, enable_auto_commit=False
                )
                stack.callback(self._committer.close, autocommit=False, timeout_ms=500)
            self._open_clients = stack.pop_all()

    def _named(self, partition: int) -> TopicPartition:
        return TopicPartition(self._topic, partition)

    def status(self, timeout: float) -> Status:
        return self._admin.status(timeout)

    def offsets(self, partitions: Sequence[int], timestamp: int, timeout: float) -> dict[int, int]:
        if timestamp in (EARLIEST, LATEST):
            return {p: edge.offset for p, edge in self._admin.edges(partitions, timestamp, timeout).items()}
        wanted = dict.fromkeys(map(self._named, partitions), timestamp)
        with _translate_errors():
            found = self._consumer.offsets_for_times(wanted, timeout * 1000)
        return {tp.partition: answer.offset for tp, answer in found.items() if answer}

    def assign(self, positions: Mapping[int, int]) -> None:
        self._consumer.assign(list(map(self._named, positions)))
        self._consumer.resume(*self._consumer.paused())
        for partition, offset in positions.items():
            self._consumer.seek(self._named(partition), offset)

    def pause(self, paused: Collection[int], resumed: Collection[int]) -> None:
        self._consumer.pause(*map(self._named, paused))
        self._consumer.resume(*map(self._named, resumed))

    def read(self, timeout: float, limit: int, parts: Parts) -> Batch:
        consumer = self._consumer
        try:
            fetched = consumer.poll(timeout * 1000, limit)
            if not fetched:
                positions = {tp.partition: consumer.position(tp, 0) for tp in consumer.assignment()}
                return Batch(passed={p: offset for p, offset in positions.items() if offset is not None})
        except _POSITION_LOST:
            raise PositionLostError from None
        except errors.CorruptRecordError as error:
            raise RunError(
                f"kafka-python cannot parse a record of the topic {self._topic!r} ({error}). If the name of "
                'a header is not UTF-8, client = "confluent" can read it.'
            ) from None
        except errors.KafkaError as error:
            if error.retriable:
                return Batch()
            raise RunError(f"Cannot read the topic {self._topic!r}: {error}") from None
        messages = list(chain.from_iterable(fetched.values()))

        def column(name: str) -> list[Any]:
            return list(map(attrgetter(name), messages))

        records = Records(
            partitions=np.repeat([tp.partition for tp in fetched], list(map(len, fetched.values()))),
            offsets=np.array(column("offset")),
            values=column("value"),
            times=np.array(column("timestamp"), float) / 1000,
            keys=column("key") if parts.keys else None,
            headers=column("headers") if parts.headers else None,
        )
        return Batch(records, epoch_of=lambda row: messages[row].leader_epoch)

    def commit(self, positions: Mapping[int, int], wait: bool) -> None:
        if self._committer is None:
            return
        offsets = {self._named(p): OffsetAndMetadata(at, "", clients.NO_EPOCH) for p, at in positions.items()}
        with suppress(errors.KafkaError):
            if wait:
                self._committer.commit(offsets, timeout_ms=1000)
            else:
                self._committer.commit_async(offsets)

    def close(self) -> None:
        self._open_clients.close()


class Writer:
    def __init__(self, connection: Connection, batch_bytes: int) -> None:
        self._topic = connection.topic
        self._sent: list[tuple[Outgoing, Any]] = []  # each with its future
        with _translate_errors():
            self._producer = _create_for_topic(
                KafkaProducer,
                connection,
                linger_ms=20,
                batch_size=min(batch_bytes, _BATCH_BYTES),
                # With idempotence, kafka-python 3.0.13 gives up on all records once one is too large
                # (test_a_sink_makes_records_fit_its_topic). One request at a time keeps their order.
                enable_idempotence=False,
                acks="all",
                max_in_flight_requests_per_connection=1,
            )

    def send(self, record: Outgoing) -> None:
        with _translate_errors():
            future = self._producer.send(self._topic, record.value, record.key, list(record.headers))
        self._sent.append((record, future))

    def flush(self, timeout: float) -> list[tuple[Outgoing, Refusal]]:
        refused = []
        deadline = time.monotonic() + timeout
        with _translate_errors():
            # The producer's own `flush` only logs failures, and raises if it had to split a batch.
            for record, future in self._sent:
                try:
                    future.get(max(0, deadline - time.monotonic()))
                except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                    refused.append((record, Refusal.too_large))
                except errors.InvalidRecordError:
                    refused.append((record, Refusal.invalid))
        self._sent.clear()
        return refused

    def close(self) -> None:
        self._producer.close(timeout=1)
