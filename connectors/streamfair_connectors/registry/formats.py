"""For each kind of schema, what turns a record's body into JSON."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from streamfair.errors import InputError
from streamfair_connectors.registry.client import Schema, UnusableSchemaError

ToJson = Callable[[bytes], bytes]  # raises ValueError for a body that does not fit


def converter_for(schema: Schema) -> ToJson:
    """Raises UnusableSchemaError for a kind of schema that is not read."""
    kind = schema.kind or _kind_of(schema.text)
    if kind not in _CONVERTERS:
        raise UnusableSchemaError(f"it is {kind}, which streamfair does not read")
    return _CONVERTERS[kind](schema)


def _kind_of(text: str) -> str:
    """Confluent's registry leaves the kind out only for Avro, but Apicurio 2.3 does for all."""
    try:
        schema = msgspec.json.decode(text)
    except msgspec.DecodeError:
        return "PROTOBUF"
    is_json_schema = isinstance(schema, dict) and (
        "$schema" in schema or schema.get("type", "object") == "object"
    )
    return "JSON" if is_json_schema else "AVRO"


def _from_json(schema: Schema) -> ToJson:
    return bytes


def _from_avro(schema: Schema) -> ToJson:
    try:
        from streamfair_connectors.registry.avro import AvroDecoder
    except ModuleNotFoundError:
        raise InputError("The topic holds Avro. Install the `avro` extra.") from None
    decode = AvroDecoder(schema)
    return lambda body: msgspec.json.encode(decode(body))


def _from_protobuf(schema: Schema) -> ToJson:
    with needing_protobuf():
        from streamfair_connectors.registry.protobuf import ProtobufDecoder
    decode = ProtobufDecoder(schema)
    return lambda body: msgspec.json.encode(decode(body))


@contextmanager
def needing_protobuf() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise InputError("The topic holds Protobuf. Install the `protobuf` extra.") from None


_CONVERTERS: dict[str, Callable[[Schema], ToJson]] = {
    "AVRO": _from_avro,
    "JSON": _from_json,
    "PROTOBUF": _from_protobuf,
}
