"""Pull the values at some paths out of JSON documents."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.spans import edges_of
from streamfair._columns.values import literal_text
from streamfair.errors import InputError
from streamfair.events.reasons import DropReason
from streamfair.events.records import MAX_BYTES

Route = tuple[str, ...]  # the keys and list indexes that lead to a value
_MAX_DOTS = 30
_Scalar = str | int | float | bool | None
_DECODE_ERRORS = (ValueError, TypeError, RecursionError)


class Decoded(NamedTuple):
    columns: dict[str, Any]  # by path
    reasons: Array  # each row's DropReason
    wrong_types: dict[str, list[int]]  # by path, the rows with an object or a list there
    parents: Array | None = None  # the record of each row, where a record may hold several


class DocumentReader:
    """Decodes JSON into structs that have only the wanted paths, so that the rest is never built.

    At the paths in `lists`, a list of scalars is read as the text of its items, joined by semicolons.

    >>> documents = pa.array([b'{"race": ["Black", "White"]}', b'{"race": "Asian"}'], pa.large_binary())
    >>> DocumentReader(["race"], lists=["race"]).read(documents).columns
    {'race': ['Black;White', 'Asian']}
    """

    def __init__(self, paths: Sequence[str], lists: Collection[str] = ()) -> None:
        for path in paths:
            if re.search(r'["\\\0-\x1f]', path) or path.count(".") > _MAX_DOTS:
                raise InputError(
                    f"Cannot follow {path[:200]!r} into JSON. A path has up to {_MAX_DOTS} dots, and no "
                    "quote, backslash or control character."
                )
        self.routes = {path: routes_of(path) for path in paths}
        self._list_routes = {route for path in lists for route in self.routes.get(path, ())}
        self._field_names: dict[str, str] = {}  # by key, since a key need not be an identifier
        # By the path of a list that one item is taken from, the most items that it has been seen to hold.
        self.longest_lists: dict[str, int] = {}
        self._untyped: set[Route] = set()  # where a route goes on into a list
        struct = self._struct([route for routes in self.routes.values() for route in routes])
        self._decoder = msgspec.json.Decoder(struct)
        self._empty = struct()

    def _struct(self, routes: Sequence[Route], above: Route = ()) -> Any:
        fields = []
        for key in dict.fromkeys(route[0] for route in routes):
            below = [route[1:] for route in routes if route[0] == key]
            kind: Any = _Scalar | list[_Scalar] if (*above, key) in self._list_routes else _Scalar
            if all(below) and not any(route[0].isdecimal() for route in below):
                kind = self._struct(below, (*above, key)) | None
            elif any(below):
                kind = Any
                self._untyped.add((*above, key))
            name = self._field_names.setdefault(key, f"field{len(self._field_names)}")
            fields.append((name, kind, msgspec.field(default=None, name=key)))
        return msgspec.defstruct("Event", fields, gc=False)

    @property
    def has_simple_routes(self) -> bool:
        """Whether each route leads through objects alone, to a value that no other route reaches."""
        routes = [route for own in self.routes.values() for route in own]
        return not self._untyped and len(set(routes)) == len(routes)

    def read(self, documents: pa.Array) -> Decoded:
        """Read a column of bytes. A document that cannot be read costs only itself."""
        structs, failed = self._decode(documents)
        reached: dict[Route, list[Any]] = {(): structs}
        columns = {path: self._column(routes, reached) for path, routes in self.routes.items()}
        decoded = Decoded(columns, np.zeros(len(documents), np.int8), {})
        for row in failed:
            decoded.reasons[row] = self._read_leniently(documents[row].as_py(), row, decoded)
        return decoded

    def _decode(self, documents: pa.Array) -> tuple[list[Any], list[int]]:
        """A struct for each document, and the rows that got an empty one since they did not decode."""
        if (lines := _as_lines(documents)) is not None:
            with suppress(*_DECODE_ERRORS):
                structs = self._decoder.decode_lines(lines)
                if len(structs) == len(documents):
                    return structs, []
        values = documents.to_numpy(zero_copy_only=False)
        values[np.diff(edges_of(documents)) > MAX_BYTES] = None
        remaining = iter(values.tolist())
        structs = []
        failed = []
        while len(structs) < len(documents):
            try:
                structs.extend(map(self._decoder.decode, remaining))  # It keeps what came before a failure.
            except _DECODE_ERRORS:
                failed.append(len(structs))
                structs.append(self._empty)
        return structs, failed

    def _read_leniently(self, data: bytes | None, row: int, decoded: Decoded) -> DropReason:
        """Fill in one row, from a document that is not strict JSON or has a misshapen field."""
        document = parse_document(data)
        if isinstance(document, DropReason):
            return document
        if not isinstance(document, dict):
            return DropReason.wrong_type
        for path, routes in self.routes.items():
            value = first_value(document, routes)
            if routes[0] in self._list_routes:
                value = joined(value)
            if isinstance(value, dict | list):
                decoded.wrong_types.setdefault(path, []).append(row)
            else:
                decoded.columns[path][row] = value
        return DropReason.none

    def _column(self, routes: Sequence[Route], reached: dict[Route, list[Any]]) -> list[Any]:
        """For each document, the value at the first of a path's routes that has one."""
        column = self._follow(routes[0], reached)
        for route in routes[1:]:
            if all(column):
                break
            others = self._follow(route, reached)
            if others.count(None) < len(others):
                column = [other if own is None else own for own, other in zip(column, others, strict=True)]
        return column

    def _follow(self, route: Route, reached: dict[Route, list[Any]]) -> list[Any]:
        """The value at the end of a route in each document. `reached` remembers shared steps."""
        steps = [route[: depth + 1] for depth in range(len(route))]
        for step in steps:
            if step not in reached:
                reached[step] = self._children(reached[step[:-1]], step)
        values = reached[route]
        if route in self._list_routes and list in set(map(type, values)):
            values = list(map(joined, values))
        if self._untyped.isdisjoint(steps):
            return values
        return [None if isinstance(value, dict | list) else value for value in values]

    def _children(self, parents: list[Any], step: Route) -> list[Any]:
        if any(step[:depth] in self._untyped for depth in range(len(step))):
            if step[-1].isdecimal():
                self._note_lists(".".join(step[:-1]), parents)
            return [_child(parent, step[-1]) for parent in parents]
        name = self._field_names[step[-1]]
        try:
            return list(map(attrgetter(name), parents))
        except AttributeError:  # Some of the parents are None.
            return list(map(getattr, parents, repeat(name), repeat(None)))

    def _note_lists(self, path: str, values: list[Any]) -> None:
        longest = max((len(value) for value in values if type(value) is list), default=0)
        self.longest_lists[path] = max(longest, self.longest_lists.get(path, 0))


def joined(value: Any) -> Any:
    """A list of scalars as one text, or None if it has no items. Any other value stays as it is."""
    if type(value) is not list or any(isinstance(item, dict | list) for item in value):
        return value
    texts = (item if isinstance(item, str) else literal_text(item) for item in value)
    return ";".join(filter(None, texts)) or None


def parse_document(data: bytes | None) -> Any:
    """A whole document, or the `DropReason` why it cannot be read."""
    if data is None:
        return DropReason.tombstone
    if len(data) > MAX_BYTES:
        return DropReason.too_large
    with suppress(*_DECODE_ERRORS):
        return msgspec.json.decode(data)
    try:
        # Python's json module writes NaN and Infinity, and Windows writes a byte-order mark.
        document = json.loads(data, parse_constant=str)
        msgspec.json.encode(document)  # It refuses lone surrogates, which Arrow cannot hold.
    except RecursionError:
        return DropReason.too_deep
    except ValueError:
        return DropReason.malformed
    return document


def _as_lines(documents: pa.Array) -> pa.Buffer | None:
    """The documents as one buffer of lines, which decodes faster, if each of them looks like an object.

    No JSON value holds a closing brace, a line end and an opening brace in a row. So no value can span two
    such documents, and as many values as documents means one value in each.
    """
    import pyarrow.compute as pc

    if documents.null_count or not len(documents):
        return None
    offsets = edges_of(documents)
    lengths = np.diff(offsets)
    if lengths.min() == 0 or lengths.max() > MAX_BYTES:
        return None
    data = np.frombuffer(documents.buffers()[2], np.uint8)
    if (data[offsets[:-1]] != ord("{")).any() or (data[offsets[1:] - 1] != ord("}")).any():
        return None
    all_in_one = pa.LargeListArray.from_arrays([0, len(documents)], documents)
    return pc.binary_join(all_in_one, pa.scalar(b"\n", documents.type))[0].as_buffer()


def _child(parent: Any, key: str) -> Any:
    if isinstance(parent, dict):
        return parent.get(key)
    if isinstance(parent, list) and key.isdecimal() and int(key) < len(parent):
        return parent[int(key)]
    return None


def routes_of(path: str) -> list[Route]:
    """A path may also be one flat key, as in {"applicant.sex": ...}, and may compose its accents."""
    spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    return list(dict.fromkeys(route for own in spellings for route in (tuple(own.split(".")), (own,))))


def first_value(document: Any, routes: Sequence[Route]) -> Any:
    """The first value that is not null at the end of one of the routes."""
    for route in routes:
        value = document
        for key in route:
            value = _child(value, key)
        if value is not None:
            return value
    return None
