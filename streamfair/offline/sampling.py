"""A first look at a source, which stores nothing and commits nothing."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import msgspec
import pyarrow as pa

from streamfair.config import ConnectorConfig
from streamfair.engine.connectors import Source, make_source
from streamfair.events import Records, Wanted

_PATIENCE = 30  # seconds without a record


def batches(source: Source) -> Iterator[Records]:
    """All that a source holds now."""
    with closing(source):
        source.open({}, {}, follow=False)
        deadline = time.monotonic() + _PATIENCE
        while any(source.unread().values()) and time.monotonic() < deadline:
            if records := source.poll(()):
                yield records
                deadline = time.monotonic() + _PATIENCE


def sample(table: ConnectorConfig, size: int = 1_000) -> dict[str, list[Any]]:
    """By dotted path, the values in a source's first records."""
    columns: dict[str, list[Any]] = {}
    for records in batches(make_source(table, "source", Wanted())):
        if isinstance(records.values, pa.Table):
            named: dict[str, list[Any]] = records.values[:size].to_pydict()
            return named
        for value in records.values[:size].to_pylist():
            with suppress(ValueError, RecursionError):
                for path, leaf in _leaves(msgspec.json.decode((value or b"").removeprefix(b"\xef\xbb\xbf"))):
                    columns.setdefault(path, []).append(leaf)
        if (size := size - len(records)) <= 0:
            break
    return columns


def _leaves(document: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items() if isinstance(document, dict) else ():
        if isinstance(value, dict):
            yield from _leaves(value, f"{above}{key}.")
        elif not isinstance(value, list):
            yield above + key, value
