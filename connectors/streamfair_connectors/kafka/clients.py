"""The few calls that the source and the sink need from a Kafka client."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, Literal, Protocol

from streamfair.errors import InputError
from streamfair.events import Records
from streamfair.settings import Settings

EARLIEST, LATEST = -2, -1  # as times, in Kafka's protocol
BATCH = 20_000
CONNECT_SECONDS = 10


class Connection(Settings, frozen=True):
    bootstrap_servers: str | tuple[str, ...]
    topic: str
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    ssl_password: str | None = None

    def __post_init__(self) -> None:
        if self.protocol.startswith("SASL") and not (self.sasl_username and self.sasl_password):
            raise InputError('SASL needs sasl_username and sasl_password, as in "${KAFKA_PASSWORD}".')

    @property
    def servers(self) -> str:
        servers = self.bootstrap_servers
        return servers if isinstance(servers, str) else ",".join(servers)

    @property
    def protocol(self) -> str:
        """Credentials go encrypted unless the config says otherwise."""
        implied = "SSL" if self.ssl_cafile or self.ssl_certfile else "PLAINTEXT"
        return self.security_protocol or ("SASL_SSL" if self.sasl_username or self.sasl_password else implied)

    def module(self) -> Any:
        """The chosen client's `Reader` and `Writer`."""
        try:
            return import_module(
                f"{__package__}.{'librdkafka' if self.client == 'confluent' else 'kafka_python'}"
            )
        except ModuleNotFoundError:
            raise InputError('client = "confluent" needs the `fast` extra. Install it.') from None

    def unreachable(self, error: Exception) -> str:
        return (
            f"Cannot reach Kafka at {self.servers} over {self.protocol} ({error}). Check the address, "
            "the security settings and the credentials."
        )


class UnavailableError(Exception):
    """The broker did not answer, and may later."""


class OutOfRangeError(Exception):
    """A position has left the log."""


class Parts(Sequence[Any]):
    """The keys or the headers of messages, fetched only if they are used."""

    def __init__(self, messages: list[Any], part: Callable[[Any], Any]) -> None:
        self._messages, self._part = messages, part

    def __len__(self) -> int:
        return len(self._messages)

    def __getitem__(self, index: Any) -> Any:
        return self._part(self._messages[index])

    def __iter__(self) -> Iterator[Any]:
        return map(self._part, self._messages)


class Reader(Protocol):
    """Reads committed records of one topic by `assign`, and resets or commits no offset by itself."""

    def partitions(self, timeout: float) -> list[int]:
        """None at all when there is no such topic."""

    def offsets(self, partitions: Sequence[int], time: int, timeout: float) -> dict[int, int]:
        """The first offsets at or after a time in milliseconds, for those partitions that have one."""

    def assign(self, positions: Mapping[int, int]) -> None: ...

    def pause(self, paused: Collection[int], resumed: Collection[int]) -> None: ...

    def read(self, timeout: float) -> tuple[Records | None, dict[int, int]]:
        """Records, and any positions that have moved past offsets that hold no record."""

    def commit(self, positions: Mapping[int, int], wait: bool) -> None:
        """It never raises: commits only feed lag dashboards."""

    def close(self) -> None: ...


class Writer(Protocol):
    def send(self, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> None: ...

    def flush(self, timeout: float) -> None:
        """Raises UnavailableError unless the broker has everything."""

    def close(self) -> None: ...
