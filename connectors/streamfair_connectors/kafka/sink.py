"""A topic as a sink, for dead letters and a learner's decisions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from streamfair.errors import RunError
from streamfair_connectors.kafka.clients import Connection, UnavailableError, Writer
from streamfair_connectors.kafka.source import open_reader

_MAX_BYTES = 900_000  # brokers refuse records of over 1 MB by default
_PATIENCE = 110  # seconds, within the clients' own time for retries


class KafkaSink:
    Options = Connection

    def __init__(self, options: Connection) -> None:
        self._topic = options.topic
        open_reader(options, None)[0].close()  # a missing topic fails now, with its name
        with self._translate_errors():
            self._writer: Writer = options.module().Writer(options)

    def send(self, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> None:
        key = key and key[: _MAX_BYTES // 20]
        with self._translate_errors():
            self._writer.send(key, value[:_MAX_BYTES], headers)

    def flush(self) -> None:
        with self._translate_errors():
            self._writer.flush(_PATIENCE)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            raise RunError(
                f"Cannot write to the topic {self._topic!r} ({error}). Nothing after the last checkpoint "
                "was saved, so start again once it can be written."
            ) from None

    def close(self) -> None:
        self._writer.close()
