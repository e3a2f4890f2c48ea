"""A topic as a sink, for dead letters and a learner's decisions."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from streamfair.errors import RunError
from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.clients import UnavailableError, first_contact
from streamfair_connectors.kafka.options import Connection
from streamfair_connectors.kafka.reader import Reader
from streamfair_connectors.kafka.writer import Outgoing, Refusal, Writer

CUT_HEADER = "streamfair.cut_from"
_FIRST_LIMIT = 900_000  # bytes of key and value; brokers refuse over 1 MB by default
_LEAST_LIMIT = 100
_KEY_SHARE = 20  # a key that has to be cut may fill one part in this many
_FLUSH_SECONDS = 110  # within the producer's own time for retries

log = logging.getLogger(__name__)


class KafkaSink:
    """Writes records to a topic, and makes them fit it.

    A login that may write to a topic often may not read its settings. So the sink learns them from refusals:
    it halves its limit on size until the topic takes the records, and gives keys to records that have none if
    the topic needs them.

    Examples
    --------
    >>> options = KafkaSink.Options(bootstrap_servers="localhost:9092", topic="rejected")
    >>> sink = KafkaSink(options)  # doctest: +SKIP
    >>> sink.send(b"A17", b"{oops", [("streamfair.reason", b"malformed")])  # doctest: +SKIP
    >>> sink.flush()  # doctest: +SKIP
    """

    Options = Connection

    def __init__(self, options: Connection) -> None:
        self._options = options
        self._limit = _FIRST_LIMIT
        self._needs_keys = False
        with first_contact(options):
            with closing(Reader(options, None)) as reader:
                # A missing topic fails now, with its name.
                clients.insisting(lambda: reader.status(clients.CONNECT_SECONDS))
            self._writer = Writer(options, self._limit)

    def send(self, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> None:
        with self._translate_errors():
            self._writer.send(self._fit(Outgoing(key, value, headers)))

    def flush(self) -> None:
        with self._translate_errors():
            while refused := self._writer.flush(_FLUSH_SECONDS):
                self._adapt({refusal for _, refusal in refused})
                for record, _ in refused:
                    self._writer.send(self._fit(record))

    def close(self) -> None:
        self._writer.close()

    def _fit(self, record: Outgoing) -> Outgoing:
        key, value, headers = record
        if key is None and self._needs_keys:
            key = hashlib.sha256(repr(record).encode()).hexdigest()[:32].encode()
        size = len(key or b"") + len(value)
        if size <= self._limit:
            return Outgoing(key, value, headers)
        if CUT_HEADER not in dict(headers):
            headers = [*headers, (CUT_HEADER, str(size).encode())]
        key = key and key[: self._limit // _KEY_SHARE]
        return Outgoing(key, value[: self._limit - len(key or b"")], headers)

    def _adapt(self, refusals: set[Refusal]) -> None:
        if Refusal.invalid in refusals:
            if self._needs_keys:
                raise UnavailableError("it refuses the records as invalid")
            self._needs_keys = True
        if Refusal.too_large in refusals:
            if self._limit // 2 < _LEAST_LIMIT:
                raise UnavailableError("its max.message.bytes is too small for any record")
            self._limit //= 2
            log.info("Cutting records for the topic %r to %s bytes.", self._options.topic, self._limit)
        writer = Writer(self._options, self._limit)
        self._writer.close()
        self._writer = writer

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            raise RunError(
                f"Cannot write to the topic {self._options.topic!r} ({error}). Nothing after the last "
                "checkpoint was saved, so start again once it can be written."
            ) from None
