"""Expand a compressed batch of records, without ever holding much more than a limit.

kafka-python's own functions for this have no limit, and a batch of 1 MB can expand to gigabytes.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import snappy
from kafka.record.util import decode_varint

MAX_EXPANDED = 64 << 20  # bytes at a time
PIECE = 1 << 18  # bytes

_GZIP, _SNAPPY, _LZ4, _ZSTD = range(1, 5)  # as Kafka numbers them
_STREAMS = {_GZIP: "gzip", _LZ4: "lz4", _ZSTD: "zstd"}
_MAX_SNAPPY_RATIO = 22  # Its densest instruction has 3 bytes, and copies 64.
# Java writes Snappy as blocks, each after its size, under a header of this length.
_XERIAL_START = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_BLOCK_SIZE = struct.Struct(">I")


@contextmanager
def expanding(codec: int, data: memoryview) -> Iterator[pa.NativeFile]:
    """A file of the expanded bytes. Raises ValueError if the data are not of that codec."""
    try:
        with _open(codec, data) as file:
            yield file
    except (OSError, IndexError, struct.error, snappy.UncompressError) as error:
        raise ValueError("a batch does not decompress") from error


def expand(codec: int, data: memoryview) -> bytes | None:
    """All of the expanded bytes, or None if they pass `MAX_EXPANDED`."""
    pieces = []
    size = 0
    with expanding(codec, data) as file:
        while piece := file.read_buffer(PIECE):
            size += len(piece)
            if size > MAX_EXPANDED:
                return None
            pieces.append(piece)
    return b"".join(pieces)


def _open(codec: int, data: memoryview) -> pa.NativeFile:
    if codec in _STREAMS:
        return pa.CompressedInputStream(pa.BufferReader(data), _STREAMS[codec])
    if codec == _SNAPPY:
        return pa.BufferReader(_expand_snappy(data))
    if codec:
        raise ValueError(f"a batch has the unknown codec {codec}")
    return pa.BufferReader(data)


def _expand_snappy(data: memoryview) -> bytes:
    """A block cannot be expanded in pieces, but neither can it grow much."""
    blocks = list(_snappy_blocks(data))
    if sum(map(_declared_size, blocks)) > _MAX_SNAPPY_RATIO * len(data):
        raise ValueError("a batch declares more bytes than it can hold")
    return b"".join(map(snappy.uncompress, blocks))


def _snappy_blocks(data: memoryview) -> Iterator[bytes]:
    if data[: len(_XERIAL_START)] != _XERIAL_START:
        yield bytes(data)
        return
    at = _XERIAL_HEADER_BYTES
    while at < len(data):
        start = at + _BLOCK_SIZE.size
        at = start + _BLOCK_SIZE.unpack_from(data, at)[0]
        yield bytes(data[start:at])


def _declared_size(block: bytes) -> int:
    """A block begins with its expanded size, as a varint with no sign, which the library takes for signed."""
    signed: int = decode_varint(block)[0]
    return 2 * signed if signed >= 0 else -2 * signed - 1
