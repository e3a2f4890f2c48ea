"""The client calls on confluent-kafka."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import filterfalse
from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from streamfair.errors import RunError
from streamfair.events import Records
from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.clients import Connection, OutOfRangeError, UnavailableError

_LOST = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE)
_FATAL = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError.TOPIC_AUTHORIZATION_FAILED)


def _settings(connection: Connection) -> dict[str, Any]:
    settings = {
        "bootstrap.servers": connection.servers,
        "client.id": "streamfair",
        "security.protocol": connection.protocol,
        "sasl.mechanism": connection.sasl_mechanism if connection.sasl_username else None,
        "sasl.username": connection.sasl_username,
        "sasl.password": connection.sasl_password,
        "ssl.ca.location": connection.ssl_cafile,
        "ssl.certificate.location": connection.ssl_certfile,
        "ssl.key.location": connection.ssl_keyfile,
        "ssl.key.password": connection.ssl_password,
        "reconnect.backoff.max.ms": 1000,
        "allow.auto.create.topics": False,
        "logger": logging.getLogger("kafka"),
    }
    return {name: value for name, value in settings.items() if value is not None}


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise UnavailableError(error.args[0].str()) from None


class Reader:
    def __init__(self, connection: Connection, group: str | None) -> None:
        self._topic, self._commits = connection.topic, group is not None
        settings = {
            "group.id": group or "streamfair",  # required, but never joined
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "enable.partition.eof": True,
            "check.crcs": True,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 5,  # by default a full queue stalls fetching for a second
        }
        with _translate_errors():
            self._consumer = Consumer(_settings(connection) | settings)

    def _named(self, offsets: Mapping[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic, partition, offset) for partition, offset in offsets.items()]

    def partitions(self, timeout: float) -> list[int]:
        with _translate_errors():
            return sorted(self._consumer.list_topics(self._topic, timeout).topics[self._topic].partitions)

    def offsets(self, partitions: Sequence[int], time: int, timeout: float) -> dict[int, int]:
        with _translate_errors():
            found = self._consumer.offsets_for_times(self._named(dict.fromkeys(partitions, time)), timeout)
        if failed := [tp.error for tp in found if tp.error]:
            raise UnavailableError(failed[0])
        return {tp.partition: tp.offset for tp in found if tp.offset >= 0}

    def assign(self, positions: Mapping[int, int]) -> None:
        self._consumer.resume(self._consumer.assignment())
        self._consumer.assign(self._named(positions))

    def pause(self, paused: Collection[int], resumed: Collection[int]) -> None:
        self._consumer.pause(self._named(dict.fromkeys(paused, 0)))
        self._consumer.resume(self._named(dict.fromkeys(resumed, 0)))

    def read(self, timeout: float) -> tuple[Records | None, dict[int, int]]:
        messages: list[Any] = self._consumer.consume(clients.BATCH, timeout)
        ends: dict[Any, Any] = {}
        for event in filter(Message.error, messages):
            error = event.error()
            assert error is not None
            if error.code() in _LOST:
                raise OutOfRangeError
            if error.code() in _FATAL or error.fatal():
                raise RunError(f"Cannot read the topic {self._topic!r}: {error.str()}")
            ends[event.partition()] = event.offset() if error.code() == KafkaError._PARTITION_EOF else -1
        messages = list(filterfalse(Message.error, messages)) if ends else messages
        ends = {partition: offset for partition, offset in ends.items() if offset >= 0}
        if not messages:
            return None, ends
        partitions, offsets, times = (
            np.fromiter(column, np.int64, len(messages))
            for column in (
                map(Message.partition, messages),
                map(Message.offset, messages),
                map(itemgetter(1), map(Message.timestamp, messages)),
            )
        )
        keys, headers = (clients.Parts(messages, part) for part in (Message.key, Message.headers))
        return Records(
            partitions, offsets, list(map(Message.value, messages)), times / 1000, keys, headers
        ), ends

    def commit(self, positions: Mapping[int, int], wait: bool) -> None:
        # Never waits, since that has no time limit. `close` sends what is queued.
        with suppress(KafkaException):
            if self._commits:
                self._consumer.commit(offsets=self._named(positions), asynchronous=True)

    def close(self) -> None:
        self._consumer.close()


class Writer:
    def __init__(self, connection: Connection) -> None:
        self._topic = connection.topic
        self._failures: list[KafkaError] = []
        settings = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as in the Java client and kafka-python
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: self._failures.append(error),
        }
        with _translate_errors():
            self._producer = Producer(_settings(connection) | settings)

    def send(self, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> None:
        with _translate_errors():
            self._producer.produce(self._topic, value, key, headers=list(headers))

    def flush(self, timeout: float) -> None:
        if self._producer.flush(timeout) or self._failures:
            raise UnavailableError(self._failures[0].str() if self._failures else "timed out")

    def close(self) -> None:
        self._producer.purge()
