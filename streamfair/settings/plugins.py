"""Find a connector's class by the `type` that a config gives it."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

from streamfair.errors import InputError
from streamfair.settings.tables import suggest

ConnectorKind = Literal["sources", "sinks"]


@cache
def find_connector(kind: ConnectorKind, name: str, table: str) -> Any:
    """The class under the entry point group `streamfair.KIND`. `table` is where the config names it."""
    found = entry_points(group=f"streamfair.{kind}")
    if name not in found.names:
        raise InputError(f"In the config, {table}.type is {name!r}. {suggest(name, sorted(found.names))}")
    return found[name].load()
