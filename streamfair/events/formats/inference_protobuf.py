"""The Open Inference Protocol's Protobuf messages, read into the form that its JSON has."""

import struct
from functools import cache
from typing import Any

import numpy as np

from streamfair.errors import InputError

_NUMPY_TYPES = {
    "BOOL": "?",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_CONTENTS = ("bool", "int32", "int64", "uint32", "uint64", "float", "double", "bytes")  # by field number
_PARAMETERS = ("bool", "int64", "string", "double", "uint64")  # likewise
# A request and a response look alike on the wire, so one message reads both. Field 6 holds a response's raw
# contents, and field 7 a request's. Each entry is a name, a number, a type and whether it repeats.
_MESSAGES = {
    "Contents": [(f"{kind}_contents", number, kind, True) for number, kind in enumerate(_CONTENTS, 1)],
    "Value": [(f"{kind}_param", number, kind, False) for number, kind in enumerate(_PARAMETERS, 1)],
    "Parameter": [("key", 1, "string", False), ("value", 2, "Value", False)],
    "Tensor": [
        ("name", 1, "string", False),
        ("datatype", 2, "string", False),
        ("shape", 3, "int64", True),
        ("contents", 5, "Contents", False),
    ],
    "Payload": [
        ("model_name", 1, "string", False),
        ("model_version", 2, "string", False),
        ("id", 3, "string", False),
        ("parameters", 4, "Parameter", True),
        ("tensors", 5, "Tensor", True),
        ("raw_outputs", 6, "bytes", True),
        ("raw_inputs", 7, "bytes", True),
    ],
}
_FRAME_SIZES = {b"\0": 5, b"\1": 17}  # of a schema registry's prefix: an id, or a GUID
_LENGTH = struct.Struct("<I")


@cache
def _payload_class() -> Any:
    try:
        from google.protobuf import descriptor_pb2, message_factory
    except ModuleNotFoundError:
        raise InputError("The source holds Protobuf. Install the `protobuf` extra.") from None
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind, repeats in fields:
            label = Field.LABEL_REPEATED if repeats else Field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                message.field.add(name=name, number=number, label=label, type_name=kind)
            else:
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{kind.upper()}")
        if message_name == "Value":  # It has one of its fields, which may be false or zero.
            message.oneof_decl.add(name="choice")
            for field in message.field:
                field.oneof_index = 0
    return message_factory.GetMessages([file])["Payload"]


def read_payload(data: bytes) -> dict[str, Any]:
    """A request or a response, with its tensors as `outputs`. Raises `ValueError` if it is neither."""
    payload_class = _payload_class()
    from google.protobuf.message import DecodeError

    try:
        message = payload_class.FromString(_unframed(data))
        raw = message.raw_inputs or message.raw_outputs
        tensors = []
        for place, tensor in enumerate(message.tensors):
            listed = [value for _, values in tensor.contents.ListFields() for value in values]
            values = raw_values(raw[place], tensor.datatype) if raw and not listed else listed
            tensors.append(
                {"name": tensor.name, "shape": list(tensor.shape), "data": _plain(values, tensor.datatype)}
            )
    except (DecodeError, LookupError, TypeError, OverflowError, struct.error) as error:
        raise ValueError(error) from None
    described = {name: getattr(message, name) or None for name in ("model_name", "model_version", "id")}
    parameters = {own.key: value for own in message.parameters for _, value in own.value.ListFields()}
    return described | {"parameters": parameters or None, "outputs": tensors or None}


def _unframed(data: bytes) -> bytes:
    """No message begins with the byte 0 or 1, so a registry's prefix is known by it."""
    start = _FRAME_SIZES.get(data[:1])
    if start is None:
        return data
    # The prefix is followed by a count and that many indexes, as zigzag varints. These few take a byte each.
    n_indexes = data[start] // 2
    return data[start + 1 + n_indexes :]


def raw_values(raw: bytes, datatype: str) -> Any:
    """The values in a tensor's raw contents, which are little-endian."""
    if datatype != "BYTES":
        return np.frombuffer(raw, _NUMPY_TYPES[datatype]).tolist()
    items = []
    end = 0
    while end < len(raw):  # Each item stands behind its length.
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        if end > len(raw):
            raise ValueError("An item is cut short.")
        items.append(raw[start:end])
    return items


def _plain(values: list[Any], datatype: str) -> list[Any]:
    if datatype == "BYTES":
        return [str(value, "utf-8", "backslashreplace") for value in values]
    if datatype in ("FP16", "FP32"):  # By way of its digits, 0.7 is not above a cut-off of 0.7.
        return [float(text) for text in np.array(values, _NUMPY_TYPES[datatype]).astype(str)]
    return values
