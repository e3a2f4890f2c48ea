"""Stored state: nested dicts and lists of plain values and NumPy arrays, with no pickle."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

State = dict[str, Any]


def split(state: State) -> tuple[bytes, list[bytes]]:
    """Encode a state as an outline and the bytes of its arrays, so that each can be stored apart."""
    buffers: list[bytes] = []

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"A state cannot hold {type(value).__name__} objects.")
        buffers.append(value.tobytes())
        reference = len(buffers) - 1, dtype_to_descr(value.dtype), value.shape
        return msgspec.msgpack.Ext(0, msgspec.msgpack.encode(reference))

    return msgspec.msgpack.encode(state, enc_hook=refer), buffers


def join(outline: bytes, buffers: Sequence[bytes]) -> State:
    """Undo `split`. Arrays come back writable, and tuples come back as lists unless they are keys."""

    def resolve(_: int, reference: memoryview) -> Any:
        index, layout, shape = msgspec.msgpack.decode(reference)
        return np.frombuffer(buffers[index], descr_to_dtype(layout)).reshape(shape).copy()

    state: State = msgspec.msgpack.decode(outline, ext_hook=resolve)
    return state
