"""The client calls on confluent-kafka."""

import logging
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import filterfalse
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from streamfair._columns.arrays import Array
from streamfair.errors import InputError, RunError
from streamfair.events import Records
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
from streamfair_connectors.kafka.options import Connection
from streamfair_connectors.kafka.tokens import Tokens, tokens_for

_POSITION_LOST = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._LOG_TRUNCATION)
_FATAL = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError.TOPIC_AUTHORIZATION_FAILED)
_REFUSALS = {
    KafkaError.MSG_SIZE_TOO_LARGE: Refusal.too_large,
    KafkaError.RECORD_LIST_TOO_LARGE: Refusal.too_large,
    KafkaError.INVALID_RECORD: Refusal.invalid,
    KafkaError._INVALID_DIFFERENT_RECORD: Refusal.invalid,
}


def _settings(connection: Connection, own: dict[str, Any] | None = None) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "bootstrap.servers": connection.servers,
        "client.id": "streamfair",
        "security.protocol": connection.protocol,
        "sasl.mechanism": connection.sasl_mechanism if connection.protocol.startswith("SASL") else None,
        "sasl.username": connection.sasl_username,
        "sasl.password": connection.sasl_password,
        "ssl.ca.location": connection.ssl_cafile,
        "ssl.certificate.location": connection.ssl_certfile,
        "ssl.key.location": connection.ssl_keyfile,
        "ssl.key.password": connection.ssl_password,
        "reconnect.backoff.max.ms": 1000,
        "allow.auto.create.topics": False,
        "logger": logging.getLogger("kafka"),  # the name that kafka-python logs under
    }
    if login := connection.token_login():
        settings["oauth_cb"] = partial(_token, tokens_for(login), connection.oauth_extensions)
    given = {name: value for name, value in settings.items() if value is not None}
    return given | (own or {}) | connection.passed_settings


def _token(tokens: Tokens, extensions: dict[str, str], _: str) -> tuple[str, float, str, dict[str, str]]:
    """The third part is a principal, which only librdkafka's own log shows."""
    return *tokens.current(), "streamfair", extensions


@contextmanager
def _creating_client() -> Iterator[None]:
    with _translate_errors():
        try:
            yield
        except KafkaException as error:
            if error.args[0].code() != KafkaError._INVALID_ARG:
                raise
            raise InputError(f"The Kafka client refuses a setting: {error.args[0].str()}.") from None


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise UnavailableError(error.args[0].str()) from None


class Reader:
    def __init__(self, connection: Connection, group: str | None) -> None:
        self._topic = connection.topic
        self._commits = group is not None
        settings = {
            "group.id": group or "streamfair",  # required, but never joined
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,  # By default a full queue stalls fetching for a second.
        }
        with _creating_client():
            self._consumer = Consumer(_settings(connection, settings))
            self._admin = AdminClient(_settings(connection))

    def _named(self, offsets: Mapping[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, partition, offset) for partition, offset in offsets.items()]

    def status(self, timeout: float) -> Status:
        admin = self._admin
        admin.poll(0)  # Its log lines queue up until this is called.
        with _translate_errors():
            cluster = admin.list_topics(self._topic, timeout)
            partitions = sorted(cluster.topics[self._topic].partitions)
            if not partitions:
                raise NoTopicError("the broker shows no such topic")
            described = admin.describe_topics(TopicCollection([self._topic]), request_timeout=timeout)
            at_end = OffsetSpec.latest()  # type: ignore[no-untyped-call]
            latest = admin.list_offsets(
                {TopicPartition(self._topic, partition): at_end for partition in partitions},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=timeout,
            )
            ends = {tp.partition: answer.result() for tp, answer in latest.items()}
            identity = Identity(cluster.cluster_id, _topic_id(described[self._topic].result().topic_id))
        return Status(
            identity,
            epochs={partition: known_epoch(end.leader_epoch) for partition, end in ends.items()},
            ends={partition: end.offset for partition, end in ends.items()},
        )

    def offsets(self, partitions: Sequence[int], timestamp: int, timeout: float) -> dict[int, int]:
        with _translate_errors():
            found = self._consumer.offsets_for_times(
                self._named(dict.fromkeys(partitions, timestamp)), timeout
            )
        for tp in found:
            if tp.error:
                raise UnavailableError(tp.error.str())
        return {tp.partition: tp.offset for tp in found if tp.offset >= 0}

    def assign(self, positions: Mapping[int, int]) -> None:
        self._consumer.resume(self._consumer.assignment())
        self._consumer.assign(self._named(positions))

    def pause(self, paused: Collection[int], resumed: Collection[int]) -> None:
        self._consumer.pause(self._named(dict.fromkeys(paused, 0)))
        self._consumer.resume(self._named(dict.fromkeys(resumed, 0)))

    def read(self, timeout: float, limit: int, parts: Parts) -> Batch:
        messages: list[Any] = self._consumer.consume(limit, timeout)
        events = list(filter(Message.error, messages))
        passed = self._ends_reached(events)
        if events:
            messages = list(filterfalse(Message.error, messages))
        if not messages:
            return Batch(passed=passed)

        def integers(column: Iterable[int | None]) -> Array:
            return np.fromiter(column, np.int64, len(messages))

        records = Records(
            partitions=integers(map(Message.partition, messages)),
            offsets=integers(map(Message.offset, messages)),
            values=list(map(Message.value, messages)),
            times=integers(map(itemgetter(1), map(Message.timestamp, messages))) / 1000,
            keys=list(map(Message.key, messages)) if parts.keys else None,
            headers=_headers(messages) if parts.headers else None,
        )
        return Batch(records, epoch_of=lambda row: known_epoch(messages[row].leader_epoch()), passed=passed)

    def _ends_reached(self, events: list[Any]) -> dict[int, int]:
        """librdkafka reports errors and the ends of partitions as messages, among the records."""
        ends = {}
        for event in events:
            error = event.error()
            if error.code() in _POSITION_LOST:
                raise PositionLostError
            if error.code() in _FATAL or error.fatal():
                raise RunError(f"Cannot read the topic {self._topic!r}: {error.str()}")
            if error.code() == KafkaError._PARTITION_EOF:
                ends[event.partition()] = event.offset()
        return ends

    def commit(self, positions: Mapping[int, int], wait: bool) -> None:
        # It never waits, since that has no time limit. `close` sends what is queued.
        with suppress(KafkaException):
            if self._commits:
                self._consumer.commit(offsets=self._named(positions), asynchronous=True)

    def close(self) -> None:
        self._consumer.close()


def _headers(messages: list[Any]) -> list[Any]:
    """A record has no headers if the name of one is not UTF-8.

    confluent-kafka 2.16 raises SystemError for such a message, and crashes if it is asked again
    (test_a_header_whose_name_is_not_text_is_read_or_named).
    """
    headers: list[Any] = []
    rest = iter(messages)
    while len(headers) < len(messages):
        try:
            headers.extend(map(Message.headers, rest))  # keeps what came before a failure
        except (SystemError, UnicodeDecodeError):
            headers.append(None)
    return headers


def _topic_id(topic_id: Any) -> str | None:
    """Spelled as kafka-python spells it, so that a state can move between the clients."""
    halves = (topic_id.get_most_significant_bits(), topic_id.get_least_significant_bits())
    if not any(halves):
        return None
    return str(uuid.UUID(bytes=b"".join(half.to_bytes(8, signed=True) for half in halves)))


class Writer:
    def __init__(self, connection: Connection, batch_bytes: int) -> None:
        self._topic = connection.topic
        self._failed: list[tuple[Outgoing, KafkaError]] = []
        settings = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as in the Java client and kafka-python
            "queue.buffering.max.messages": 0,
            "batch.size": batch_bytes,
        }
        with _creating_client():
            self._producer = Producer(_settings(connection, settings))

    def send(self, record: Outgoing) -> None:
        with _translate_errors():
            self._producer.produce(
                self._topic,
                record.value,
                record.key,
                headers=list(record.headers),
                on_delivery=partial(self._note_delivery, record),
            )

    def _note_delivery(self, record: Outgoing, error: KafkaError | None, message: object) -> None:
        if error is not None:
            self._failed.append((record, error))

    def flush(self, timeout: float) -> list[tuple[Outgoing, Refusal]]:
        with _translate_errors():
            if self._producer.flush(timeout):
                raise UnavailableError("timed out")
        refused = []
        for record, error in self._failed:
            if error.code() not in _REFUSALS:
                raise UnavailableError(error.str())
            refused.append((record, _REFUSALS[error.code()]))
        self._failed.clear()
        return refused

    def close(self) -> None:
        self._producer.purge()
