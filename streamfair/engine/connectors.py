"""What the engine asks of the outside world. Connectors are found by `type`, through entry points."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from streamfair.config import ConnectorConfig
from streamfair.config.loading import own_keys
from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair.settings import Settings, check_known, convert
from streamfair.settings.plugins import ConnectorKind, find_connector
from streamfair.state import State


class Source(Protocol):
    """Numbered partitions of records. Registered under the entry point group `streamfair.sources`."""

    Options: ClassVar[type[Settings]]  # its keys in the config
    positions: dict[int, int]  # by partition, the offset after those that `poll` has returned
    memo: State  # whatever else it needs in order to resume; saved with the positions
    gaps: list[str]  # a sentence for each run of lost records that it skipped; the engine empties it

    def __init__(self, options: Any, wanted: Wanted, group: str | None) -> None:
        """`group` names the reader to the outside. With None it must leave no trace."""

    def open(self, positions: Mapping[int, int], memo: State, follow: bool) -> None:
        """Resume, or raise RunError if that would lose records. Without `follow` the end stays put."""

    def poll(self, paused: Collection[int]) -> Records | None:
        """The next records, if there are any within a fraction of a second."""

    def unread(self) -> dict[int, int]:
        """By partition, about how many records are known to wait. It is zero only at the end."""

    def commit(self, positions: Mapping[int, int]) -> None:
        """Tell the outside what has been saved."""

    def close(self) -> None: ...


@runtime_checkable
class Receiver(Protocol):
    """A source that is sent its records, and so must keep them itself until they are counted."""

    def keep_at(self, path: Path) -> None:
        """Name its file. The service calls this before `open`, while it holds the state's lock."""


class Sink(Protocol):
    """Takes records. Registered under the entry point group `streamfair.sinks`."""

    Options: ClassVar[type[Settings]]

    def __init__(self, options: Any) -> None: ...

    def send(self, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> None: ...

    def flush(self) -> None:
        """Return once all that was sent is safe, or raise RunError."""

    def close(self) -> None: ...


def connector_options(kind: ConnectorKind, table: ConnectorConfig, name: str) -> Any:
    """The checked options of the connector that the config's table `name` describes."""
    options = find_connector(kind, table.type, name).Options
    for key, step in options.removed_keys.items():
        if key in table.options:
            raise InputError(f"The config has the key '{name}.{key}', which was removed. {step}")
    check_known(table.options, [*own_keys(type(table)), *options.__struct_fields__], name)
    return convert(table.options, options, name)


def make_source(table: ConnectorConfig, name: str, wanted: Wanted, group: str | None = None) -> Source:
    """The source that the config's table `name` describes. It is not open yet."""
    options = connector_options("sources", table, name)
    source: Source = find_connector("sources", table.type, name)(options, wanted, group)
    return source


def make_sink(table: ConnectorConfig, name: str) -> Sink:
    sink: Sink = find_connector("sinks", table.type, name)(connector_options("sinks", table, name))
    return sink
