"""Read Avro by the writer's schema, as leniently as Java does, so that a bad field costs only itself."""

import io
import json
from collections.abc import Callable
from typing import Any

import fastavro
import numpy as np
from fastavro.read import LOGICAL_READERS

from streamfair_connectors.registry.client import Schema, UnusableSchemaError

Json = Any
LogicalReader = Callable[[Any, Any, Any], object]

_OURS = "streamfair."  # before the names of the logical types that this module adds to fastavro
# All that reading needs. Defaults are not among them, and fastavro refuses some that registries accept.
_KEPT = ("type", "name", "namespace", "symbols", "size", "precision", "scale")
_COMPLEX_TYPES = ("record", "error", "map", "array", "enum", "fixed")
_UNREADABLE = {"type": "null", "logicalType": f"{_OURS}refused"}


class AvroDecoder:
    r"""Turns the body of a record into Python values. It raises ValueError if the body does not fit.

    Examples
    --------
    >>> decode = AvroDecoder(Schema("AVRO", '"float"', referenced=[]))
    >>> decode(b"\x9a\x99\x99>")  # fastavro alone gives 0.30000001192092896
    0.3
    """

    def __init__(self, schema: Schema) -> None:
        _add_logical_readers()
        named: dict[str, Json] = {}
        simplify = _Simplifier()
        try:
            for _, text in [*schema.referenced, ("", schema.text)]:
                self._schema = fastavro.parse_schema(simplify(json.loads(text)), named)
        except Exception as error:  # fastavro raises nearly any kind.
            raise UnusableSchemaError(f"it is not valid Avro: {error}") from None

    def __call__(self, body: bytes) -> object:
        stream = io.BytesIO(body)
        try:
            value = fastavro.schemaless_reader(
                stream, self._schema, None, handle_unicode_errors="backslashreplace"
            )
        except Exception as error:  # here too
            raise ValueError("The body does not fit its schema.") from error
        if stream.read().strip(b"\0"):  # Some producers send their whole buffer, which ends in zeros.
            raise ValueError("The body is longer than its schema allows.")
        return value


class _Simplifier:
    """Rewrites schemas to what reading needs, with this module's logical types."""

    def __init__(self) -> None:
        self._empty_types = {"null"}  # the short names of the types that take no bytes

    def __call__(self, schema: Json) -> Json:
        if isinstance(schema, list):
            return [self(branch) for branch in schema]
        if isinstance(schema, str):
            return {"type": "float", "logicalType": f"{_OURS}shortest"} if schema == "float" else schema
        kind = schema["type"]
        simple = {key: schema[key] for key in _KEPT if key in schema}
        logical = schema.get("logicalType")
        if f"{kind}-{logical}" in LOGICAL_READERS:
            simple["logicalType"] = f"{_OURS}{logical}"
        elif kind in _COMPLEX_TYPES:
            simple |= self._children(schema)
        else:
            return self(kind)
        if "name" in simple and self._is_empty(simple):
            self._empty_types.add(simple["name"].rpartition(".")[2])
        return simple

    def _children(self, schema: Json) -> dict[str, Json]:
        if schema["type"] in ("record", "error"):
            return {"fields": [{"name": f["name"], "type": self(f["type"])} for f in schema["fields"]]}
        if schema["type"] == "map":
            return {"values": self(schema["values"])}
        if schema["type"] == "array":
            # Ten bytes can claim 2**62 items. Reading ends with the bytes, unless the items take none.
            items = self(schema["items"])
            return {"items": _UNREADABLE if self._is_empty(items) else items}
        return {}

    def _is_empty(self, schema: Json) -> bool:
        if isinstance(schema, str):
            return schema.rpartition(".")[2] in self._empty_types
        if isinstance(schema, list):
            return False
        if "fields" in schema:
            return all(self._is_empty(field["type"]) for field in schema["fields"])
        return bool(schema.get("size") == 0)


def _add_logical_readers() -> None:
    """Each of fastavro's logical types gets a twin under our name. Its own stay as they are."""
    for key, read in list(LOGICAL_READERS.items()):
        kind, _, logical = key.partition("-")
        if not logical.startswith(_OURS):
            LOGICAL_READERS[f"{kind}-{_OURS}{logical}"] = _or_none(read)
    LOGICAL_READERS[f"float-{_OURS}shortest"] = _shortest_decimal
    LOGICAL_READERS[f"null-{_OURS}refused"] = _refuse


def _or_none(read: LogicalReader) -> LogicalReader:
    """A value that Python's type cannot hold, such as a time after the year 9999, is missing. Text stays."""

    def guarded(data: object, writer_schema: Json, reader_schema: Json) -> object:
        try:
            return read(data, writer_schema, reader_schema)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return data if isinstance(data, str) else None

    return guarded


def _shortest_decimal(data: float, writer_schema: Json, reader_schema: Json) -> float:
    """The number that the producer wrote, so that a 32-bit 0.3 is not above a cut-off of 0.3."""
    return float(str(np.float32(data)))


def _refuse(data: None, writer_schema: Json, reader_schema: Json) -> object:
    raise ValueError("A list of items that take no bytes must be empty.")
