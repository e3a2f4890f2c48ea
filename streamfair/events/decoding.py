"""Pull the wanted paths out of records, as columns."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import one_chunk
from streamfair.base.compiling import PATIENCE
from streamfair.events.documents import Decoded, DocumentReader, first_value, routes_of
from streamfair.events.reasons import DropReason
from streamfair.events.records import HEADERS, KEY, Records

if TYPE_CHECKING:
    from streamfair.events.scanning import Scanner

_IN_KEY = f"{KEY}."
_MIN_SCANNED = 1_000  # documents in a batch, below which Python objects cost less than Arrow's calls
_SECONDS_SAVED = 1e-6  # on each document that is scanned


class Decoder:
    """Reads paths from a table's columns, or from JSON values, keys and headers. See `DocumentReader`."""

    def __init__(self, paths: Sequence[str], lists: Collection[str] = ()) -> None:
        self._paths = paths
        self._lists = lists
        self._has_read_documents = False

    @cached_property
    def _values(self) -> DocumentReader:
        elsewhere = (_IN_KEY, HEADERS)
        return DocumentReader(
            [path for path in self._paths if path != KEY and not path.startswith(elsewhere)], self._lists
        )

    @cached_property
    def _scanner(self) -> "Scanner":
        from streamfair.events.scanning import Scanner

        return Scanner(self._values)

    @cached_property
    def _keys(self) -> DocumentReader | None:
        paths = [path.removeprefix(_IN_KEY) for path in self._paths if path.startswith(_IN_KEY)]
        return DocumentReader(paths) if paths else None

    @property
    def longest_lists(self) -> dict[str, int]:
        """By the path of a list that one item is taken from, the most items that it has been seen to hold."""
        return self._values.longest_lists if self._has_read_documents else {}

    def __call__(self, records: Records) -> Decoded:
        if isinstance(records.values, pa.Table):
            table = records.values
            columns = {
                path: readable(one_chunk(table[path])) for path in self._paths if path in table.column_names
            }
            decoded = Decoded(columns, np.zeros(len(records), np.int8), {})
        else:
            self._has_read_documents = True
            decoded = self._read_values(records.values)
            decoded.columns.update(self._from_keys_and_headers(records))
        if records.malformed is not None:
            decoded.reasons[records.malformed] = DropReason.malformed
        return decoded

    def _read_values(self, documents: pa.Array) -> Decoded:
        can_scan = len(documents) >= _MIN_SCANNED and self._values.has_simple_routes
        if can_scan and PATIENCE.runs_out(len(documents), _SECONDS_SAVED):
            return self._scanner.read(documents)
        return self._values.read(documents)

    def _from_keys_and_headers(self, records: Records) -> dict[str, Any]:
        columns = {}
        if self._keys is not None:
            in_keys = self._keys.read(keys_of(records)).columns
            columns = {_IN_KEY + path: column for path, column in in_keys.items()}
        for path in self._paths:
            if path == KEY:
                columns[path] = readable(keys_of(records))
            elif path.startswith(HEADERS):
                columns[path] = readable(_header(records, path.removeprefix(HEADERS)))
        return columns


def keys_of(records: Records) -> pa.Array:
    return pa.nulls(len(records), pa.large_binary()) if records.keys is None else records.keys


def id_in_key(key: bytes | None, path: str) -> Any:
    """The id in a record's key: its field at the id's path, or its only field, or else the whole key."""
    if key is None:
        return None
    with suppress(ValueError, RecursionError):
        document = msgspec.json.decode(key)
        if isinstance(document, str):
            return document
        if isinstance(document, dict):
            only_field = [(name,) for name in document if len(document) == 1]
            value = first_value(document, [*routes_of(path), *only_field])
            return None if isinstance(value, dict | list) else value
    return key.decode(errors="backslashreplace")


def _header(records: Records, name: str) -> pa.Array:
    import pyarrow.compute as pc

    if records.headers is None:
        return pa.nulls(len(records), pa.binary())
    return pc.map_lookup(records.headers, name, "last")


def readable(column: pa.Array) -> pa.Array:
    """Bytes as text, where a byte that is not UTF-8 is spelled out. Other columns stay as they are."""
    kind = column.type
    if not (
        pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    ):
        return column
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.string())
    texts = [None if data is None else data.decode(errors="backslashreplace") for data in column.to_pylist()]
    return pa.array(texts, pa.string())
