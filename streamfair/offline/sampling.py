"""A first look at a source, which stores nothing and commits nothing."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa

from streamfair.config import ConnectorConfig
from streamfair.engine.connectors import Source, make_source
from streamfair.events import Records, Wanted
from streamfair.events.documents import parse_document

Columns = dict[str, list[Any]]  # by dotted path
SAMPLE_SIZE = 1_000  # records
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


def first_records(table: ConnectorConfig, wanted: Wanted, size: int = SAMPLE_SIZE) -> list[Records]:
    """The batches that hold a source's first records."""
    first = []
    for records in batches(make_source(table, "source", wanted)):
        first.append(records[:size])
        if (size := size - len(records)) <= 0:
            break
    return first


def sample(table: ConnectorConfig, size: int = SAMPLE_SIZE) -> Columns:
    """By dotted path, the values in a source's first records."""
    return plain_columns(first_records(table, Wanted(), size))


def plain_columns(first: Sequence[Records]) -> Columns:
    if first and isinstance(first[0].values, pa.Table):
        named: Columns = first[0].values.to_pydict()
        return named
    return columns_of(documents_of(first))


def documents_of(first: Sequence[Records]) -> list[Any]:
    """Each value that is no tombstone, as a document or as the `DropReason` why it is none."""
    values = [value for records in first for value in records.values.to_pylist()]
    return [parse_document(value) for value in values if value is not None]


def columns_of(documents: Iterable[Any], prefix: str = "") -> Columns:
    columns: Columns = {}
    for document in documents:
        with suppress(RecursionError):
            for path, leaf in leaves(document, prefix):
                if not isinstance(leaf, list):
                    columns.setdefault(path, []).append(leaf)
    return columns


def leaves(document: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is no object, with its dotted path."""
    for key, value in document.items() if isinstance(document, dict) else ():
        if isinstance(value, dict):
            yield from leaves(value, f"{above}{key}.")
        else:
            yield above + key, value
