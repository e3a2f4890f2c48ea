"""What the engine asks of the outside world. Connectors are found by `type`, through entry points."""

from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any, ClassVar, Protocol

from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair.settings import Settings, check_known, known_part, suggest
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


class Sink(Protocol):
    """Takes records. Registered under the entry point group `streamfair.sinks`."""

    Options: ClassVar[type[Settings]]

    def __init__(self, options: Any) -> None: ...

    def send(self, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> None: ...

    def flush(self) -> None:
        """Return once all that was sent is safe, or raise RunError."""

    def close(self) -> None: ...


def connect(kind: str, table: dict[str, Any], where: str, *arguments: Any, others: Sequence[str] = ()) -> Any:
    """Make the source or sink that a table of the config describes. `others` are the engine's keys in it."""
    found = entry_points(group=f"streamfair.{kind}")
    name = str(table.get("type", ""))
    if name not in found.names:
        raise InputError(f"In the config, {where}.type is {name!r}. {suggest(name, sorted(found.names))}")
    connector = found[name].load()
    check_known(table, ["type", *connector.Options.__struct_fields__, *others], where)
    return connector(known_part(table, connector.Options, where), *arguments)
