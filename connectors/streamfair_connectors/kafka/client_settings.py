"""A config's connection, as the settings of kafka-python."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaProducer, errors
from kafka.net.manager import KafkaConnectionManager
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamfair.errors import InputError
from streamfair.settings import suggest
from streamfair_connectors.kafka.clients import UnavailableError
from streamfair_connectors.kafka.options import Connection
from streamfair_connectors.kafka.tokens import Tokens, tokens_for

_FETCH_SETTINGS = ("client_rack", "fetch_max_bytes", "max_partition_fetch_bytes")
_KNOWN = [*KafkaConnectionManager.DEFAULT_CONFIG, *KafkaProducer.DEFAULT_CONFIG, *_FETCH_SETTINGS]


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, tokens: Tokens, extensions: dict[str, str]) -> None:
        self._tokens = tokens
        self._extensions = extensions

    def token(self) -> str:
        return self._tokens.current().text

    def extensions(self) -> dict[str, str]:
        return self._extensions


def settings_of(connection: Connection, **defaults: object) -> dict[str, Any]:
    """For reading and writing alike. The user's `client_settings` come last."""
    passed = {name.replace(".", "_"): value for name, value in connection.passed_settings.items()}
    for name in passed:
        if name not in _KNOWN:
            raise InputError(f"client_settings cannot have {name!r}. {suggest(name, _KNOWN)}")
    login = connection.token_login()
    own = {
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
        "reconnect_backoff_max_ms": 1000,
    }
    return own | defaults | passed


@contextmanager
def creating_client() -> Iterator[None]:
    with translating_errors():
        try:
            yield
        except (errors.KafkaConfigurationError, TypeError) as error:
            raise InputError(f"The Kafka client refuses a setting: {error}.") from None


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (errors.KafkaError, OSError, ValueError) as error:
        raise UnavailableError(str(error) or type(error).__name__) from None
