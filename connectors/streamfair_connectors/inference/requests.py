"""Read the body of an inference request into rows."""

import json
import struct
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from streamfair.errors import InputError
from streamfair.events.formats.inference import ColumnsError, Row, request_rows
from streamfair.events.formats.inference_protobuf import raw_values

MAX_BYTES = 4 * 2**20
MAX_ROWS = 10_000

_Size = Annotated[int, msgspec.Meta(ge=0)]
_Datatype = Literal[
    "BOOL",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FP16",
    "FP32",
    "FP64",
    "BYTES",
]


class TooLargeError(InputError):
    """A request is past a stated limit."""


class _TensorParameters(msgspec.Struct):
    binary_data_size: _Size | None = None


class _Tensor(msgspec.Struct):
    name: str
    shape: Annotated[list[_Size], msgspec.Meta(min_length=1, max_length=2)]
    datatype: _Datatype
    data: list[Any] | None = None
    parameters: _TensorParameters | None = None


class _WantedOutput(msgspec.Struct):
    name: str


class Request(msgspec.Struct):
    inputs: Annotated[list[_Tensor], msgspec.Meta(min_length=1)]
    id: str | None = None
    outputs: list[_WantedOutput] | None = None


def read_request(body: bytes, json_length: int | None) -> Request:
    """With `json_length`, the JSON is followed by raw tensors, as the protocol's binary extension has it."""
    end = len(body) if json_length is None else json_length
    try:
        # Clients write a missing number as NaN, which only the standard library's parser takes.
        request = msgspec.convert(json.loads(body[:end]), Request)
    except msgspec.ValidationError as error:
        raise InputError(f"This is no inference request: {error!s:.200}.") from None
    except (ValueError, RecursionError):
        raise InputError("The body is not valid JSON. Send an inference request, uncompressed.") from None
    for tensor in request.inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is not None:
            tensor.data = _binary_data(tensor, body[end : end + size])
            end += size
    if end != len(body):
        raise InputError("The body is not as long as its header and its tensors' binary_data_size say.")
    return request


def _binary_data(tensor: _Tensor, raw: bytes) -> list[Any]:
    try:
        items = raw_values(raw, tensor.datatype)
        return [item.decode() for item in items] if tensor.datatype == "BYTES" else list(items)
    except (ValueError, struct.error):
        raise InputError(
            f"The bytes of {tensor.name!r:.80} are not of the type {tensor.datatype}. Send text as UTF-8."
        ) from None


def _is_wide(tensor: _Tensor) -> bool:
    """Whether it has several values a row."""
    return tensor.shape[1:] > [1]


def _check_tensors(tensors: Sequence[_Tensor], columns: Sequence[str]) -> None:
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise InputError("Two inputs have the same name. Send each once.")
    if max(tensor.shape[0] for tensor in tensors) > MAX_ROWS:
        raise TooLargeError(f"A request holds at most {MAX_ROWS:,} rows. Send them in several.")
    if not columns and any(map(_is_wide, tensors)):
        raise InputError(
            "A tensor has several values a row, and they have no names. Send one tensor for each input, or "
            "start the server with --columns."
        )


def rows_of(request: Request, columns: Sequence[str]) -> list[Row]:
    """A tensor of one value a row is the input of its name. `columns` names the values of a wider one."""
    tensors = request.inputs
    _check_tensors(tensors, columns)
    plain = [{"name": tensor.name, "shape": tensor.shape, "data": tensor.data or []} for tensor in tensors]
    try:
        rows = request_rows({"inputs": plain}, columns)
    except ColumnsError:
        raise InputError(f"A row must have one value for each of the {len(columns):,} --columns.") from None
    except (ValueError, RuntimeError):
        raise InputError("Each tensor's data must fit its shape, and all must have as many rows.") from None
    # A row also holds a wide tensor whole, under the tensor's name, which is no input of the model.
    whole = {tensor.name for tensor in tensors if _is_wide(tensor)} - set(columns)
    rows = [{name: value for name, value in row.items() if name not in whole} for row in rows]
    if not all(_is_value(value) for row in rows for value in row.values()):
        raise InputError("A tensor's values must be numbers, booleans, valid text or null.")
    return rows


def _is_value(value: Any) -> bool:
    if isinstance(value, str):  # JSON can spell half of a surrogate pair, which is no character.
        return value.isascii() or value.encode(errors="replace").decode() == value
    return not isinstance(value, list | dict)
