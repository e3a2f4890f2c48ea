"""Stored state: nested dicts and lists of plain values and NumPy arrays, with no pickle."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from streamfair._columns.arrays import Array

FORMAT = 2  # the version of everything that this release writes
State = dict[str, Any]

_ARRAY_REFERENCE = 0  # the MessagePack extension type
_describe = cache(dtype_to_descr)


def encode_state(state: State) -> tuple[bytes, list[bytes]]:
    """Encode a state as an outline and the bytes of its arrays, so that each can be stored apart."""
    outline, arrays = outline_state(state)
    return outline, [array.tobytes() for array in arrays]


def outline_state(state: State) -> tuple[bytes, list[Array]]:
    """Like `encode_state`, with the arrays themselves in place of copies of their bytes."""
    arrays: list[Array] = []

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"A state cannot hold {type(value).__name__} objects.")
        reference = len(arrays), _describe(value.dtype), value.shape
        arrays.append(value)
        return msgspec.msgpack.Ext(_ARRAY_REFERENCE, msgspec.msgpack.encode(reference))

    return msgspec.msgpack.encode(state, enc_hook=refer), arrays


def decode_state(outline: bytes, buffers: Sequence[bytes]) -> State:
    """Undo `encode_state`. Arrays come back writable, and tuples come back as lists unless they are keys."""

    def resolve(_: int, reference: memoryview) -> Any:
        index, layout, shape = msgspec.msgpack.decode(reference)
        return np.frombuffer(buffers[index], descr_to_dtype(layout)).reshape(shape).copy()

    state: State = msgspec.msgpack.decode(outline, ext_hook=resolve)
    return state


def adopt_records(live: Array, stored: Array) -> None:
    """Fill a record array from a stored one, field by field. A field that was not stored stays as it is."""
    for name in set(live.dtype.names or ()).intersection(stored.dtype.names or ()):
        live[name] = stored[name]
