"""Connect through the client that a config names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from streamfair.errors import InputError, RunError
from streamfair_connectors.kafka.clients import NoTopicError, Reader, UnavailableError, Writer
from streamfair_connectors.kafka.options import Connection


class Client(NamedTuple):
    reader: Callable[[Connection, str | None], Reader]  # takes the group to commit under, if any
    writer: Callable[[Connection, int], Writer]  # takes the most bytes in one batch of records


def client_for(connection: Connection) -> Client:
    """Imports only the client that is used."""
    if connection.client == "kafka-python":
        from streamfair_connectors.kafka import kafka_python

        return Client(kafka_python.Reader, kafka_python.Writer)
    try:
        from streamfair_connectors.kafka import librdkafka
    except ModuleNotFoundError:
        raise InputError('client = "confluent" needs the `fast` extra. Install it.') from None
    return Client(librdkafka.Reader, librdkafka.Writer)


@contextmanager
def first_contact(connection: Connection) -> Iterator[None]:
    """At the start, a broker or a topic that is not there is a mistake to report, and no reason to wait."""
    try:
        yield
    except NoTopicError:
        raise InputError(
            f"{connection.servers} shows no topic {connection.topic!r}. Create it, or mend the name, or "
            "give this login the right to describe it."
        ) from None
    except UnavailableError as error:
        raise RunError(
            f"Cannot reach Kafka at {connection.servers} over {connection.protocol} ({error}). Check the "
            "address, the security settings and the credentials."
        ) from None
