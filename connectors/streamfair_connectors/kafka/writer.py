"""Write records to a topic, through kafka-python's producer."""

import time
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from kafka import KafkaProducer, errors

from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.client_settings import creating_client, settings_of, translating_errors
from streamfair_connectors.kafka.options import Connection

_BATCH_BYTES = 1 << 17


class Outgoing(NamedTuple):
    key: bytes | None
    value: bytes
    headers: Sequence[tuple[str, bytes]]


class Refusal(Enum):
    """Why a topic turned a record down, where a changed record could pass."""

    too_large = auto()
    invalid = auto()  # as a record with no key is on a compacted topic


class Writer:
    def __init__(self, connection: Connection, batch_bytes: int) -> None:
        self._topic = connection.topic
        self._sent: list[tuple[Outgoing, Any]] = []  # each with its future
        settings = settings_of(
            connection,
            bootstrap_timeout_ms=clients.CONNECT_SECONDS * 1000,
            metadata_max_age_ms=5000,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            linger_ms=20,
            batch_size=min(batch_bytes, _BATCH_BYTES),
            # With idempotence, kafka-python 3.0.13 gives up on all records once one is too large
            # (test_a_sink_makes_records_fit_its_topic). One request at a time keeps their order.
            enable_idempotence=False,
            acks="all",
            max_in_flight_requests_per_connection=1,
        )
        taken = {name: value for name, value in settings.items() if name in KafkaProducer.DEFAULT_CONFIG}
        with creating_client():
            self._producer = KafkaProducer(**taken)

    def send(self, record: Outgoing) -> None:
        with translating_errors():
            future = self._producer.send(self._topic, record.value, record.key, list(record.headers))
        self._sent.append((record, future))

    def flush(self, timeout: float) -> list[tuple[Outgoing, Refusal]]:
        """The records that were refused. Raises UnavailableError unless the broker has all the others."""
        refused = []
        deadline = time.monotonic() + timeout
        with translating_errors():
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
