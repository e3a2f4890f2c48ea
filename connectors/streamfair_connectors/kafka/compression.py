"""Expand a compressed batch of records, up to a limit."""

import struct
from collections.abc import Iterator

import pyarrow as pa
import snappy
from kafka.record.util import decode_varint

MAX_EXPANDED = 64 << 20  # bytes

_GZIP, _SNAPPY, _LZ4, _ZSTD = range(1, 5)  # as Kafka numbers them
_STREAMS = {_GZIP: "gzip", _LZ4: "lz4", _ZSTD: "zstd"}
_PIECE = 1 << 18  # bytes
# Java writes Snappy as blocks, each after its size, under a header of this length.
_XERIAL_START = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_BLOCK_SIZE = struct.Struct(">I")


def expand(codec: int, data: memoryview) -> bytes | None:
    """None if it would pass `MAX_EXPANDED`. Raises ValueError if the data are not of that codec.

    kafka-python's own functions for this have no limit, and a batch of 1 MB can expand to gigabytes.
    """
    try:
        if codec == _SNAPPY:
            return _expand_snappy(data)
        if codec in _STREAMS:
            return _expand_stream(_STREAMS[codec], data)
    except (OSError, IndexError, struct.error, snappy.UncompressError) as error:
        raise ValueError("a batch does not decompress") from error
    raise ValueError(f"a batch has the unknown codec {codec}")


def _expand_stream(name: str, data: memoryview) -> bytes | None:
    pieces = []
    size = 0
    with pa.CompressedInputStream(pa.BufferReader(data), name) as stream:
        while piece := stream.read_buffer(_PIECE):
            size += len(piece)
            if size > MAX_EXPANDED:
                return None
            pieces.append(piece)
    return b"".join(pieces)


def _expand_snappy(data: memoryview) -> bytes | None:
    blocks = list(_snappy_blocks(data))
    if sum(map(_declared_size, blocks)) > MAX_EXPANDED:
        return None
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
    """A block begins with its expanded size, as a varint without a sign. This undoes the reading of one."""
    signed: int = decode_varint(block)[0]
    return 2 * signed if signed >= 0 else -2 * signed - 1
