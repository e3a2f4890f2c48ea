"""The few calls that the source and the sink need from a Kafka client."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from streamfair.events import Records

BATCH = 20_000  # the most records in one read
CONNECT_SECONDS = 10
NO_EPOCH = -1


def known_epoch(epoch: int | None) -> int:
    return NO_EPOCH if epoch is None else epoch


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


class Parts(NamedTuple):
    """Which parts of a record to hand over beside its value."""

    keys: bool = False
    headers: bool = False


@dataclass(frozen=True)
class Batch:
    """What one read brought."""

    records: Records | None = None
    epoch_of: Callable[[int], int] = lambda row: NO_EPOCH  # the leader epoch in which a row was written
    passed: Mapping[int, int] = field(default_factory=dict)  # positions past offsets that hold no record


class Reader(Protocol):
    """Reads committed records of one topic by `assign`, and resets or commits no offset by itself."""

    def status(self, timeout: float) -> Status:
        """Asks the broker, never a cache."""

    def offsets(self, partitions: Sequence[int], timestamp: int, timeout: float) -> dict[int, int]:
        """The first offsets at or after a time in milliseconds, for those partitions that have one."""

    def assign(self, positions: Mapping[int, int]) -> None:
        """Read these partitions from these offsets, and no others. None stays paused."""

    def pause(self, paused: Collection[int], resumed: Collection[int]) -> None: ...

    def read(self, timeout: float, limit: int, parts: Parts) -> Batch: ...

    def commit(self, positions: Mapping[int, int], wait: bool) -> None:
        """It never raises: commits only feed lag dashboards."""

    def close(self) -> None: ...


class Outgoing(NamedTuple):
    key: bytes | None
    value: bytes
    headers: Sequence[tuple[str, bytes]]


class Refusal(Enum):
    """Why a topic turned a record down, where a changed record could pass."""

    too_large = auto()
    invalid = auto()  # as a record with no key is on a compacted topic


class Writer(Protocol):
    def send(self, record: Outgoing) -> None: ...

    def flush(self, timeout: float) -> list[tuple[Outgoing, Refusal]]:
        """The records that were refused. Raises UnavailableError unless the broker has all the others."""

    def close(self) -> None: ...
