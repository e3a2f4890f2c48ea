"""The keys of a config's Kafka tables."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

from streamfair.errors import InputError
from streamfair.events import Wanted
from streamfair.settings import Settings
from streamfair_connectors.kafka.tokens import MskLogin, OidcLogin
from streamfair_connectors.registry import Codec, ProtobufFileCodec, RegistryAccess, RegistryCodec

SecurityProtocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]

# Kafka's protocol asks for the two ends of a log by these timestamps.
EARLIEST = -2
LATEST = -1

# The client's settings on which it rests that each record counts once, and that none sent on is lost.
_OWN_SETTINGS = (
    *("bootstrap.servers", "group.id", "allow.auto.create.topics", "enable.auto.commit", "auto.offset.reset"),
    *("isolation.level", "check.crcs", "acks", "enable.idempotence", "transactional.id", "batch.size"),
)


def _dotted(table: dict[str, Any], above: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        name = above + key
        if isinstance(value, dict):
            yield from _dotted(value, f"{name}.")
        else:
            yield name, value


class Connection(Settings, frozen=True):
    """Where a topic is, and how to log in.

    Examples
    --------
    >>> connection = Connection(bootstrap_servers="SSL://one:9093, SSL://two:9093,", topic="decisions")
    >>> connection.servers, connection.protocol
    ('one:9093,two:9093', 'SSL')
    """

    removed_keys: ClassVar[dict[str, str]] = {
        "client": "There is one Kafka client, which needs no extra. Delete the key, and keep the state."
    }

    bootstrap_servers: str | tuple[str, ...]
    topic: str
    security_protocol: SecurityProtocol | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    ssl_password: str | None = None
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: str | None = None
    oauth_scope: str | None = None
    oauth_cafile: str | None = None
    oauth_extensions: dict[str, str] = {}
    aws_region: str | None = None
    client_settings: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if not self._addresses():
            raise InputError('bootstrap_servers is empty. Give an address such as "localhost:9092".')
        has_password = self.sasl_username and self.sasl_password
        if self.token_login() is None and self.protocol.startswith("SASL") and not has_password:
            raise InputError('SASL needs sasl_username and sasl_password, as in "${KAFKA_PASSWORD}".')
        for name in self.passed_settings:
            if name.replace("_", ".") in _OWN_SETTINGS:
                raise InputError(f"streamfair depends on its own {name}. Take it out of client_settings.")

    def token_login(self) -> OidcLogin | MskLogin | None:
        """Where tokens come from, if the mechanism is OAUTHBEARER."""
        if self.sasl_mechanism != "OAUTHBEARER":
            if self.oauth_token_url or self.aws_region:
                raise InputError('With oauth_token_url or aws_region, set sasl_mechanism = "OAUTHBEARER".')
            return None
        url = self.oauth_token_url
        if self.aws_region and not url:
            return MskLogin(self.aws_region)
        if self.aws_region or not (url and self.oauth_client_id and self.oauth_client_secret):
            raise InputError(
                "OAUTHBEARER needs either oauth_token_url, oauth_client_id and oauth_client_secret, or for "
                "Amazon MSK aws_region."
            )
        return OidcLogin(
            url, self.oauth_client_id, self.oauth_client_secret, self.oauth_scope, self.oauth_cafile
        )

    @property
    def passed_settings(self) -> dict[str, object]:
        """`client_settings` by dotted name. TOML makes nested tables of a name that is not quoted."""
        return dict(_dotted(self.client_settings))

    def _addresses(self) -> list[str]:
        servers = self.bootstrap_servers
        text = servers if isinstance(servers, str) else ",".join(servers)
        return text.replace(",", " ").split()

    @property
    def servers(self) -> str:
        """The addresses as host:port, joined by commas."""
        return ",".join(address.rpartition("://")[2].rstrip("/") for address in self._addresses())

    @property
    def protocol(self) -> str:
        """Credentials go encrypted unless `security_protocol` says otherwise."""
        if self.security_protocol:
            return self.security_protocol
        if self.sasl_username or self.sasl_password or self.sasl_mechanism == "OAUTHBEARER":
            return "SASL_SSL"
        if self.ssl_cafile or self.ssl_certfile:
            return "SSL"
        prefix = self._addresses()[0].rpartition("://")[0].upper()
        return prefix if prefix in get_args(SecurityProtocol) else "PLAINTEXT"


class SourceOptions(Connection, frozen=True):
    """A connection, and how to read the topic."""

    identity_keys: ClassVar[tuple[str, ...]] = ("topic",)

    start: Any = "earliest"  # TOML gives text, a date or a time
    on_gap: Literal["stop", "skip"] = "stop"
    group_id: str | None = None
    schema_registry: str | None = None
    schema_registry_username: str | None = None
    schema_registry_password: str | None = None
    schema_registry_token: str | None = None
    schema_registry_cafile: str | None = None
    schema_registry_certfile: str | None = None
    schema_registry_keyfile: str | None = None
    schema_registry_key_password: str | None = None
    protobuf_file: str | None = None
    protobuf_message: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protobuf_file and self.schema_registry:
            raise InputError("Give protobuf_file or schema_registry, not both.")
        if self.protobuf_message and not self.protobuf_file:
            raise InputError("protobuf_message names a type in protobuf_file. Give that file too.")

    def start_timestamp(self) -> int:
        """`start`, as the timestamp that Kafka looks offsets up by."""
        if self.start == "earliest":
            return EARLIEST
        if self.start == "latest":
            return LATEST
        text = self.start.isoformat() if isinstance(self.start, date) else self.start
        try:
            moment = datetime.fromisoformat(text)
        except (TypeError, ValueError):
            raise InputError(
                f'start is {self.start!r}. Use "earliest", "latest" or a time like 2026-03-01T00:00:00Z.'
            ) from None
        return max(0, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))

    def needs_keys(self, wanted: Wanted) -> bool:
        return wanted.reads_keys or wanted.forwarded

    def needs_headers(self, wanted: Wanted) -> bool:
        """A header may name the record's schema."""
        return wanted.reads_headers or bool(self.schema_registry)

    def codec(self, wanted: Wanted) -> Codec | None:
        """What turns the topic's records into JSON, if they have a schema."""
        if self.protobuf_file:
            return ProtobufFileCodec(Path(self.protobuf_file), self.protobuf_message)
        if not self.schema_registry:
            return None
        access = RegistryAccess(
            url=self.schema_registry,
            username=self.schema_registry_username,
            password=self.schema_registry_password,
            token=self.schema_registry_token,
            cafile=self.schema_registry_cafile,
            extra_cafile=self.ssl_cafile,
            certfile=self.schema_registry_certfile,
            keyfile=self.schema_registry_keyfile,
            key_password=self.schema_registry_key_password,
        )
        return RegistryCodec(access, self.topic, decode_keys=wanted.reads_keys)
