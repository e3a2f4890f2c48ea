"""Columns of bytes, and the buffers under them."""

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array

NO_SPAN = -1


def cut(data: pa.Buffer, starts: Array, ends: Array) -> pa.Array:
    """The bytes from each start to its end, as a column. The spans are in order and do not overlap.

    >>> data = pa.py_buffer(b"one two")
    >>> cut(data, np.array([0, NO_SPAN, 4]), np.array([3, NO_SPAN, 7])).to_pylist()
    [b'one', None, b'two']
    """
    absent = starts == NO_SPAN
    edges = np.zeros(2 * len(starts) + 1, np.int64)
    edges[1::2] = starts
    edges[2::2] = ends
    if has_absent := absent.any():
        np.maximum.accumulate(edges, out=edges)
    # The spans and the gaps between them are a column as they lie, and every other item of it is wanted.
    buffers = [None, pa.py_buffer(edges), data]
    with_gaps = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
    return with_gaps.take(pa.array(np.arange(1, len(edges), 2), mask=absent if has_absent else None))


def edges_of(column: pa.Array) -> Array:
    """Where each item of a `large_binary` column starts in its buffer, and where the last one ends."""
    return np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)


def as_bytes(data: pa.Buffer) -> Array:
    """A buffer for a kernel. It is always read-only, or else Numba would compile for both kinds."""
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)
