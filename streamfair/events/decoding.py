"""Pull the wanted paths out of records, as columns."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from streamfair.columns import Array
from streamfair.errors import InputError
from streamfair.events.records import MAX_BYTES, Fault, Records

KEY, HEADERS = "@key", "@headers."
_MAX_DEPTH = 30
_Scalar = str | int | float | bool | None


class Decoder:
    """Reads paths from a table's columns, or from JSON values, keys and headers."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    @cached_property
    def _values(self) -> "Documents":
        return Documents(
            [path for path in self._paths if path != KEY and not path.startswith((f"{KEY}.", HEADERS))]
        )

    @cached_property
    def _keys(self) -> "Documents":
        return Documents([path[len(KEY) + 1 :] for path in self._paths if path.startswith(f"{KEY}.")])

    def __call__(self, records: Records) -> tuple[dict[str, Any], Array]:
        """The columns by path, and a fault for each record."""
        if not isinstance(records.values, list):
            faults = np.zeros(len(records), np.int8)
            if records.malformed is not None:
                faults[records.malformed] = Fault.malformed
            return {path: records.values[path].combine_chunks() for path in self._paths}, faults
        columns, faults = self._values(records.values)
        absent = [None] * len(records)
        if self._keys.paths:
            columns |= {f"{KEY}.{path}": keys for path, keys in self._keys(records.keys or absent)[0].items()}
        for path in self._paths:
            if path == KEY:
                columns[path] = list(map(_text, records.keys or absent))
            elif path.startswith(HEADERS):
                name = path.removeprefix(HEADERS)
                columns[path] = [_text(dict(pairs or ()).get(name)) for pairs in records.headers or absent]
        return columns, faults


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="backslashreplace")


class Documents:
    """Decodes JSON into structs that have only the wanted paths, so that the rest is never built."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        for path in paths:
            if re.search(r'["\\\0-\x1f]', path) or path.count(".") > _MAX_DEPTH:
                raise InputError(
                    f"Cannot follow {path[:200]!r} into JSON. A path has up to {_MAX_DEPTH} dots, and no "
                    "quote, backslash or control character."
                )
        # A dotted path may also be one flat key, as in {"applicant.sex": ...}.
        self._routes = {path: [tuple(path.split(".")), (path,)][: 1 + ("." in path)] for path in paths}
        self._names: dict[str, str] = {}
        self._untyped: set[tuple[str, ...]] = set()  # where a path goes on into a list
        kind = self._struct([route for routes in self._routes.values() for route in routes])
        self._decode, self._empty = msgspec.json.Decoder(kind).decode, kind()

    def _struct(self, routes: Sequence[tuple[str, ...]], above: tuple[str, ...] = ()) -> Any:
        fields = []
        for key in dict.fromkeys(route[0] for route in routes):
            below = [route[1:] for route in routes if route[0] == key]
            kind: Any = _Scalar
            if all(below) and not any(route[0].isdecimal() for route in below):
                kind = self._struct(below, (*above, key)) | None
            elif any(below):
                kind = Any
                self._untyped.add((*above, key))
            name = self._names.setdefault(key, f"field{len(self._names)}")
            fields.append((name, kind, msgspec.field(default=None, name=key)))
        return msgspec.defstruct("Event", fields, gc=False)

    def __call__(self, values: Sequence[bytes | None]) -> tuple[dict[str, list[Any]], Array]:
        faults = np.zeros(len(values), np.int8)
        if max(map(len, filter(None, values)), default=0) > MAX_BYTES:
            faults[[len(value or b"") > MAX_BYTES for value in values]] = Fault.too_large
            values = [None if fault else value for value, fault in zip(values, faults, strict=True)]
        events: list[Any] = []
        rest: Any = iter(values)
        while len(events) < len(values):
            try:
                events.extend(map(self._decode, rest))  # keeps what came before a failure
            except (ValueError, TypeError, RecursionError):
                event, fault = self._retry(values[len(events)])
                faults[len(events)] = faults[len(events)] or fault
                events.append(event)
        found: dict[tuple[str, ...], list[Any]] = {(): events}
        columns = {}
        for path, (nested, *others) in self._routes.items():
            column = self._follow(nested, found)
            if (
                others
                and not all(column)
                and (flat := self._follow(others[0], found)).count(None) < len(flat)
            ):
                column = [b if a is None else a for a, b in zip(column, flat, strict=True)]
            columns[path] = column
        return columns, faults

    def _retry(self, value: bytes | None) -> tuple[Any, Fault]:
        """Python's json module writes NaN and Infinity, and Windows a byte-order mark: accept those."""
        if value is None:
            return self._empty, Fault.tombstone
        try:
            document = json.loads(value, parse_constant=str)
            return self._decode(msgspec.json.encode(document)), Fault.none
        except RecursionError:
            return self._empty, Fault.too_deep
        except msgspec.ValidationError:
            return self._empty, Fault.wrong_type
        except ValueError:
            return self._empty, Fault.malformed

    def _follow(self, route: tuple[str, ...], found: dict[tuple[str, ...], list[Any]]) -> list[Any]:
        for depth, key in enumerate(route):
            parents, here = found[route[:depth]], route[: depth + 1]
            if here not in found:
                name = self._names.get(key, "")
                try:
                    found[here] = list(map(attrgetter(name), parents))
                except AttributeError:
                    found[here] = [_child(parent, key, name) for parent in parents]
        if self._untyped.isdisjoint(route[: depth + 1] for depth in range(len(route))):
            return found[route]
        return [None if isinstance(value, dict | list) else value for value in found[route]]


def _child(parent: Any, key: str, name: str) -> Any:
    if isinstance(parent, dict):
        return parent.get(key)
    if isinstance(parent, list):
        return parent[int(key)] if key.isdecimal() and int(key) < len(parent) else None
    return getattr(parent, name, None)
