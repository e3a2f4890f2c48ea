"""Read Protobuf as plain values, with the defaults that proto3 leaves off the wire."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from streamfair.errors import InputError
from streamfair.settings import suggest
from streamfair_connectors.registry.client import Schema, UnusableSchemaError
from streamfair_connectors.registry.descriptors import Files, files_at, files_of_schema
from streamfair_connectors.registry.framing import split_indexes

Convert = Callable[[Any], object]
_NOT_SET = "UNSPECIFIED"  # By convention, an enum's zero has a name that ends so if it means no value.
_WRAPPERS = "google/protobuf/wrappers.proto"
_NANOSECONDS = Decimal("1e-9")
# The types that stand for one value, which their fields only spell out.
_WELL_KNOWN: dict[str, Convert] = {
    "google.protobuf.Timestamp": json_format.MessageToDict,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.Duration": lambda own: float(own.seconds + own.nanos * _NANOSECONDS),
    "google.type.Date": lambda own: date(own.year, own.month, own.day),
    "google.type.Decimal": lambda own: own.value,
    "confluent.type.Decimal": lambda own: Decimal(int.from_bytes(own.value, signed=True)).scaleb(-own.scale),
}


class ProtobufDecoder:
    r"""Turns the body of a framed record into Python values. It raises ValueError if the body does not fit.

    Examples
    --------
    >>> text = 'syntax = "proto3"; message Loan { string sex = 1; bool approved = 2; }'
    >>> decode = ProtobufDecoder(Schema("PROTOBUF", text, referenced=[]))
    >>> decode(b"\0" + b"\n\x01f")  # the first message of the file, and then its bytes
    {'sex': 'f', 'approved': False}
    """

    def __init__(self, schema: Schema) -> None:
        files = files_of_schema(schema)
        self._file = list(files.values())[-1]
        self._pool = _pool_of(files)
        self._types: dict[tuple[int, ...], Descriptor] = {}

    def __call__(self, body: bytes) -> object:
        indexes, message = split_indexes(body)
        if indexes not in self._types:
            self._types[indexes] = self._type_at(indexes)
        return read_message(self._types[indexes], message)

    def _type_at(self, indexes: tuple[int, ...]) -> Descriptor:
        """Each index picks a message, in the order in which they are declared."""
        names = [self._file.package] if self._file.package else []
        declared = self._file.message_type
        for index in indexes:
            if index >= len(declared):
                raise ValueError("The schema has no such message.")
            names.append(declared[index].name)
            declared = [own for own in declared[index].nested_type if not own.options.map_entry]
        return self._pool.FindMessageTypeByName(".".join(names))


def message_type(files: Files, name: str | None) -> Descriptor:
    """The message of that full name. Without a name, the last file must declare just one."""
    try:
        pool = _pool_of(files)
    except UnusableSchemaError as error:
        raise InputError(f"Cannot use the protobuf_file: {error}. Make it with --include_imports.") from None
    last_files = [pool.FindFileByName(path) for path in list(files)[-1:]]
    declared = [own.full_name for file in last_files for own in file.message_types_by_name.values()]
    if name is None and len(declared) != 1:
        raise InputError(f"Set protobuf_message to the records' type. The file has: {', '.join(declared)}.")
    try:
        return pool.FindMessageTypeByName(name or declared[0])
    except KeyError:
        raise InputError(f"protobuf_file has no message {name!r}. {suggest(str(name), declared)}") from None


class MessageFile:
    """One message type from a file. It can be pickled until it is first used, and takes the file along."""

    def __init__(self, path: Path, name: str | None) -> None:
        self._files = files_at(path)
        self._name = message_type(self._files, name).full_name
        self._type: Descriptor | None = None

    def __call__(self, message: bytes) -> object:
        self._type = self._type or message_type(self._files, self._name)
        return read_message(self._type, message)


def _pool_of(files: Files) -> DescriptorPool:
    pool = DescriptorPool()
    try:
        for file in files.values():
            pool.Add(file)
    except TypeError as error:
        raise UnusableSchemaError(f"it is not valid Protobuf: {error}") from None
    return pool


def read_message(kind: Descriptor, data: bytes) -> object:
    """Raises ValueError for bytes of another type, which would otherwise read as all false and zero."""
    try:
        message = message_factory.GetMessageClass(kind).FromString(data)
    except DecodeError as error:
        raise ValueError("The body does not fit its schema.") from error
    if len(UnknownFieldSet(message)) and not message.ListFields():
        raise ValueError("The body has none of its schema's fields.")
    return _plain(message)


class _Field(NamedTuple):
    name: str
    may_be_absent: bool  # Otherwise it has its default when it is not on the wire.
    convert: Convert


def _plain(message: Message) -> dict[str, object]:
    kind = message.DESCRIPTOR
    for unknown in UnknownFieldSet(message):  # A declared field is among these if it came as another type.
        field = kind.fields_by_number.get(unknown.field_number)
        if field is not None and not field.has_presence and not field.is_repeated:
            raise ValueError("A field does not have the type that its schema declares.")
    return {
        name: None if may_be_absent and not message.HasField(name) else convert(getattr(message, name))
        for name, may_be_absent, convert in _fields(kind)
    }


@lru_cache(maxsize=10_000)
def _fields(kind: Descriptor) -> list[_Field]:
    return [
        _Field(field.name, field.has_presence and not field.has_default_value, _for_field(field))
        for field in kind.fields
    ]


def _for_field(field: FieldDescriptor) -> Convert:
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert_value = _for_item(field.message_type.fields_by_name["value"])
        return lambda entries: {str(key): convert_value(value) for key, value in entries.items()}
    convert = _for_item(field)
    return (lambda items: list(map(convert, items))) if field.is_repeated else convert


def _for_item(field: FieldDescriptor) -> Convert:
    if kind := field.message_type:
        if kind.file.name == _WRAPPERS:
            return lambda wrapper: _plain(wrapper)["value"]
        return _or_none(_WELL_KNOWN[kind.full_name]) if kind.full_name in _WELL_KNOWN else _plain
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        if names.get(0, "").upper().endswith(_NOT_SET):
            names[0] = None
        return lambda number: names.get(number, number)
    if field.type == FieldDescriptor.TYPE_FLOAT:  # By way of its digits, 0.3 is not above a cut-off of 0.3.
        return lambda number: float(str(np.float32(number)))
    return lambda value: value


def _or_none(convert: Convert) -> Convert:
    """A value that Python's type cannot hold, such as a time after the year 9999, is missing."""

    def guarded(message: Message) -> object:
        try:
            return convert(message)
        except (ArithmeticError, ValueError, json_format.Error):
            return None

    return guarded
