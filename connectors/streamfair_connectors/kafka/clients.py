"""What the parts of the Kafka client say to the source and the sink."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.errors import InputError, RunError
from streamfair.events import Records
from streamfair_connectors.kafka.options import Connection

BATCH = 50_000  # the records after which a read takes no further batch
CONNECT_SECONDS = 10
RETRY_SECONDS = 0.1
NO_EPOCH = -1


class UnavailableError(Exception):
    """The broker did not answer, and may later."""


class NoTopicError(UnavailableError):
    """The broker answered, and shows no such topic."""


class PositionLostError(Exception):
    """The client found that its position is no longer in the log."""


class Identity(NamedTuple):
    """What tells a topic from another of the same name. A part is None where the broker is too old for it."""

    cluster_id: str | None
    topic_id: str | None


class Status(NamedTuple):
    """A topic as the broker describes it now."""

    identity: Identity
    epochs: dict[int, int]  # by partition, its leader epoch, which rises with each change of leader
    ends: dict[int, int]  # by partition, the offset after its last committed record
    was_interrupted: bool = False  # whether a connection to a broker has broken since the status before


class Parts(NamedTuple):
    """Which parts of a record to hand over beside its value."""

    keys: bool = False
    headers: bool = False


@dataclass(frozen=True)
class Batch:
    """What one read brought."""

    records: Records | None = None
    epochs: Array = field(default_factory=lambda: np.zeros(0, int))  # the leader epoch of each record
    passed: Mapping[int, int] = field(default_factory=dict)  # positions past offsets that hold no record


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


def insisting(work: Callable[[], object]) -> None:
    """Try again for a while, since at any moment a partition may be between two leaders."""
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        try:
            work()
            return
        except UnavailableError as error:
            if isinstance(error, NoTopicError) or time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)
