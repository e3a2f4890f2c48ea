"""Know a file again by its content, whatever has become of its name, its inode and its dates."""

import zlib
from dataclasses import dataclass
from os import fstat, stat_result
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

_EDGE = 4_096  # bytes at each end of what was read, which are compared at every read
_PARQUET_EDGE = 65_536
_PIECE = 1 << 20


class Stamp(NamedTuple):
    """What shows at a glance that a file has not changed."""

    inode: int
    size: int
    modified_ns: int

    @classmethod
    def from_status(cls, status: stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)

    def is_older(self, seconds: float, now: float) -> bool:
        """A date in the future, from another machine's clock, shows no writer at work either."""
        return abs(now - self.modified_ns / 1e9) >= seconds


def stamp_of(path: Path) -> Stamp | None:
    try:
        return Stamp.from_status(path.stat())
    except FileNotFoundError:
        return None


class Span(NamedTuple):
    """A run of a file's bytes, known by their CRC-32."""

    start: int
    length: int
    checksum: int

    @classmethod
    def of(cls, file: BinaryIO, start: int, length: int) -> Self:
        """It is shorter than `length` if the file is."""
        file.seek(start)
        read = checksum = 0
        while piece := file.read(min(_PIECE, length - read)):
            read += len(piece)
            checksum = zlib.crc32(piece, checksum)
        return cls(start, read, checksum)

    def extended(self, data: bytes) -> "Span":
        return Span(self.start, self.length + len(data), zlib.crc32(data, self.checksum))

    def is_in(self, file: BinaryIO) -> bool:
        return Span.of(file, self.start, self.length) == self


_NOTHING = Span(0, 0, 0)


@dataclass(frozen=True)
class Fingerprint:
    """What was read of a file. It holds none of the file's text."""

    size: int = 0
    head: Span = _NOTHING
    body: Span = (
        _NOTHING  # all of a text file; the end of a Parquet file, where its footer describes the rest
    )

    @classmethod
    def of_parquet(cls, file: BinaryIO) -> Self:
        size = fstat(file.fileno()).st_size
        end = Span.of(file, max(size - _PARQUET_EDGE, 0), _PARQUET_EDGE)
        return cls(size, Span.of(file, 0, _PARQUET_EDGE), end)

    def extended(self, block: bytes) -> "Fingerprint":
        """That of a text of which `block` was read next."""
        head = self.head.extended(block[: _EDGE - self.head.length])
        return Fingerprint(self.size + len(block), head, self.body.extended(block))

    def begins(self, file: BinaryIO) -> bool:
        """Whether a file is the one that was read, with or without more at its end."""
        if not self.head.is_in(file) or not self.body.is_in(file):
            return False
        file.seek(max(self.size - 1, 0))
        return bool(file.read(1))

    def could_begin(self, file: BinaryIO) -> bool:
        """Whether a file that is being written could still become the one that was read."""
        size = fstat(file.fileno()).st_size
        return size < self.size and (size < self.head.length or self.head.is_in(file))

    def shares_head(self, file: BinaryIO) -> bool:
        return self.head.length >= _EDGE and self.head.is_in(file)


class ReplacedError(Exception):
    """The bytes that were read of an open file are no longer there."""


class CheckedFile:
    """Reads a file from its start, takes its fingerprint on the way, and notices if it is written over."""

    def __init__(self, path: Path, file: BinaryIO, follow: bool) -> None:
        self.path = path
        self.stamp = Stamp.from_status(fstat(file.fileno()))  # from just before the latest read
        self.fingerprint = Fingerprint()
        self.rows: int | None = None  # how many it has, in a format that says
        self._file = file
        self._follow = follow  # otherwise the end stays where it was
        self._head = self._tail = b""

    def peek(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)

    def read(self, size: int, /) -> bytes:
        done = self.fingerprint.size
        if self._follow:
            self.stamp = Stamp.from_status(fstat(self._file.fileno()))
        block = self.peek(done, max(0, min(size, self.stamp.size - done)))
        tail = self.peek(done - len(self._tail), len(self._tail))
        if tail != self._tail or self.peek(0, len(self._head)) != self._head:
            raise ReplacedError
        self._head += block[: _EDGE - len(self._head)]
        self._tail = (self._tail + block[-_EDGE:])[-_EDGE:]
        self.fingerprint = self.fingerprint.extended(block)
        return block

    def take_as_parquet(self) -> None:
        """Parquet is read by column, and its fingerprint should not cost the reading of all the others."""
        self.fingerprint = Fingerprint.of_parquet(self._file)
