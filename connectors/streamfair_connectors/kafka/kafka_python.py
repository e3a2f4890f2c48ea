"""The client calls on kafka-python."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors

from streamfair.errors import RunError
from streamfair.events import Records
from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.clients import Connection, OutOfRangeError, UnavailableError


def _settings(connection: Connection) -> dict[str, Any]:
    ssl = ("ssl_cafile", "ssl_certfile", "ssl_keyfile", "ssl_password")
    return {name: getattr(connection, name) for name in ssl} | {
        "bootstrap_servers": connection.servers.split(","),
        "client_id": "streamfair",
        "security_protocol": connection.protocol,
        "sasl_mechanism": connection.sasl_mechanism,
        "sasl_plain_username": connection.sasl_username,
        "sasl_plain_password": connection.sasl_password,
        "bootstrap_timeout_ms": clients.CONNECT_SECONDS * 1000,
        "reconnect_backoff_max_ms": 1000,
        "metadata_max_age_ms": 5000,
        "allow_auto_create_topics": False,
        "metrics_enabled": False,
    }


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, OSError, ValueError) as error:
        raise UnavailableError(str(error) or type(error).__name__) from None


class Reader:
    def __init__(self, connection: Connection, group: str | None) -> None:
        self._topic = connection.topic
        settings = _settings(connection)
        with _translate_errors():
            self._consumer = KafkaConsumer(
                **settings,
                enable_auto_commit=False,
                auto_offset_reset="none",
                isolation_level="read_committed",
                max_poll_records=clients.BATCH,
                fetch_max_wait_ms=100,
            )
            # A consumer with a group stops fetching while it cannot find the group's coordinator.
            self._committer = (
                KafkaConsumer(**settings, group_id=group, enable_auto_commit=False) if group else None
            )

    def _named(self, partition: int) -> TopicPartition:
        return TopicPartition(self._topic, partition)

    def partitions(self, timeout: float) -> list[int]:
        with _translate_errors():
            return sorted(self._consumer.partitions_for_topic(self._topic) or ())

    def offsets(self, partitions: Sequence[int], time: int, timeout: float) -> dict[int, int]:
        named, consumer = list(map(self._named, partitions)), self._consumer
        with _translate_errors():
            if time < 0:
                ask = consumer.beginning_offsets if time == clients.EARLIEST else consumer.end_offsets
                return {tp.partition: offset for tp, offset in ask(named, timeout * 1000).items()}
            found = consumer.offsets_for_times(dict.fromkeys(named, time), timeout * 1000)
        return {tp.partition: answer.offset for tp, answer in found.items() if answer}

    def assign(self, positions: Mapping[int, int]) -> None:
        self._consumer.assign(list(map(self._named, positions)))
        self._consumer.resume(*self._consumer.paused())
        for partition, offset in positions.items():
            self._consumer.seek(self._named(partition), offset)

    def pause(self, paused: Collection[int], resumed: Collection[int]) -> None:
        self._consumer.pause(*map(self._named, paused))
        self._consumer.resume(*map(self._named, resumed))

    def read(self, timeout: float) -> tuple[Records | None, dict[int, int]]:
        consumer = self._consumer
        try:
            batches = consumer.poll(timeout * 1000)
            if not batches:
                positions = {tp.partition: consumer.position(tp, 0) for tp in consumer.assignment()}
                return None, {partition: at for partition, at in positions.items() if at is not None}
        except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError):
            raise OutOfRangeError from None
        except errors.KafkaError as error:
            if error.retriable:
                return None, {}
            raise RunError(f"Cannot read the topic {self._topic!r}: {error}") from None
        messages = list(chain.from_iterable(batches.values()))

        def column(name: str) -> list[Any]:
            return list(map(attrgetter(name), messages))

        partitions = np.repeat([tp.partition for tp in batches], list(map(len, batches.values())))
        offsets, times = np.array(column("offset")), np.array(column("timestamp"), float) / 1000
        keys, headers = (clients.Parts(messages, attrgetter(name)) for name in ("key", "headers"))
        return Records(partitions, offsets, column("value"), times, keys, headers), {}

    def commit(self, positions: Mapping[int, int], wait: bool) -> None:
        offsets = {self._named(p): OffsetAndMetadata(offset, "", -1) for p, offset in positions.items()}
        with suppress(errors.KafkaError):
            if self._committer and wait:
                self._committer.commit(offsets, timeout_ms=1000)
            elif self._committer:
                self._committer.commit_async(offsets)

    def close(self) -> None:
        for consumer in filter(None, (self._consumer, self._committer)):
            consumer.close(autocommit=False, timeout_ms=500)


class Writer:
    def __init__(self, connection: Connection) -> None:
        self._topic = connection.topic
        self._sent: list[Any] = []
        with _translate_errors():
            self._producer = KafkaProducer(**_settings(connection), linger_ms=20, batch_size=1 << 17)

    def send(self, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> None:
        with _translate_errors():
            self._sent.append(self._producer.send(self._topic, value, key, list(headers)))

    def flush(self, timeout: float) -> None:
        with _translate_errors():
            self._producer.flush(timeout)
            for future in self._sent:  # `flush` only logs failures
                future.get(0)
        self._sent.clear()

    def close(self) -> None:
        self._producer.close(timeout=1)
