"""Find the records in the bodies of batches: one kernel, which Python runs itself until Numba is worth it.

A record is its size, a byte of flags, its time and its offset as differences from the batch's, its key, its
value, and its headers after their number. Numbers are zigzag varints, and bytes come after their size, where
-1 is null.
"""

import sys

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.spans import NO_SPAN, as_bytes
from streamfair.base.compiling import PATIENCE, compiled

# What is found of each record. A span is two rows: its start and its end.
OFFSET, TIME, N_HEADERS, KEY, KEY_END, VALUE, VALUE_END = range(7)
N_FIELDS = 7
# And of each header.
NAME, NAME_END, CONTENT, CONTENT_END = range(4)
N_HEADER_FIELDS = 4
CORRUPT = -1
MISCOUNTED = "a batch does not hold the records that it declares"
MORE = 0x80  # in a byte of a varint, says that another follows. The other bits are the number's.
MAX_VARINT_BYTES = 10

_FAILED = 1 << 62  # a place past the end of any body
_BITS = 7
_MAX_SHIFT = 63
_SECONDS_A_RECORD = 1e-5  # in plain Python


def _varint(data: Array | bytes, at: int, end: int) -> tuple[int, int]:
    """A number and the place after it. One of 63 bits or more reads as `_FAILED`, too large for any use."""
    number = 0
    shift = 0
    while at < end and shift <= _MAX_SHIFT:
        byte = int(data[at])
        at += 1
        if shift < _MAX_SHIFT:
            number |= (byte & (MORE - 1)) << shift
        if byte < MORE:
            signed = (number >> 1) ^ -(number & 1)  # Zigzag keeps the sign in the lowest bit.
            return (signed if shift < _MAX_SHIFT else _FAILED), at
        shift += _BITS
    return 0, _FAILED


def _span(data: Array | bytes, at: int, end: int) -> tuple[int, int, int]:
    """Of bytes that follow their size: their start, their end, and the place after them."""
    size, at = _varint(data, at, end)
    if size > end - at:
        return NO_SPAN, NO_SPAN, _FAILED
    return (NO_SPAN, NO_SPAN, at) if size < 0 else (at, at + size, at + size)


def find(data: Array | bytes, sizes: Array, counts: Array, found: Array, headers: Array) -> int:
    """Fill `found`, and `headers` as far as it has room. Returns the number of headers, or `CORRUPT`."""
    at = 0
    row = 0
    n_headers = 0
    for batch in range(len(sizes)):
        batch_end = at + int(sizes[batch])
        for _ in range(counts[batch]):
            at, end, _ = _span(data, at, batch_end)
            if at == NO_SPAN:
                return CORRUPT
            found[TIME, row], at = _varint(data, at + 1, end)
            found[OFFSET, row], at = _varint(data, at, end)
            found[KEY, row], found[KEY_END, row], at = _span(data, at, end)
            found[VALUE, row], found[VALUE_END, row], at = _span(data, at, end)
            own_headers, at = _varint(data, at, end)
            if not 0 <= own_headers <= end - at:
                return CORRUPT
            found[N_HEADERS, row] = own_headers
            for _ in range(own_headers):
                name, name_end, at = _span(data, at, end)
                content, content_end, at = _span(data, at, end)
                if name == NO_SPAN:
                    return CORRUPT
                if n_headers < headers.shape[1]:
                    headers[NAME, n_headers] = name
                    headers[NAME_END, n_headers] = name_end
                    headers[CONTENT, n_headers] = content
                    headers[CONTENT_END, n_headers] = content_end
                n_headers += 1
            if at != end:
                return CORRUPT
            row += 1
        if at != batch_end:
            return CORRUPT
    return n_headers


def walk(data: pa.Buffer, sizes: Array, counts: Array, with_headers: bool) -> tuple[Array, Array]:
    """The fields (rows) of each record and each header (columns). Raises ValueError if a body is corrupt.

    `data` is the bodies one after another, of which `sizes` has the bytes and `counts` the records.

    >>> body = pa.py_buffer(bytes([16, 0, 0, 2, 1, 4, *b"{}", 0]))
    >>> found, _ = walk(body, np.array([9]), np.array([1]), with_headers=False)
    >>> found[[OFFSET, KEY, VALUE, VALUE_END], 0].tolist()
    [1, -1, 6, 8]
    """
    found = np.empty((N_FIELDS, counts.sum()), np.int64)
    is_compiled = PATIENCE.runs_out(found.shape[1], _SECONDS_A_RECORD)

    def run(headers: Array) -> int:
        if is_compiled:
            return int(compiled(sys.modules[__name__], "find")(as_bytes(data), sizes, counts, found, headers))
        return find(data.to_pybytes(), sizes, counts, found, headers)

    headers = np.empty((N_HEADER_FIELDS, 0), np.int64)
    n_headers = run(headers)
    if n_headers == CORRUPT:
        raise ValueError(MISCOUNTED)
    if with_headers and n_headers:  # Only now is it known how much room they need.
        headers = np.empty((N_HEADER_FIELDS, n_headers), np.int64)
        run(headers)
    return found, headers
