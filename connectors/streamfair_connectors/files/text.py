"""Read a file's text as UTF-8, in blocks of whole lines."""

import codecs
from typing import Protocol

from streamfair.errors import InputError
from streamfair.events.records import MAX_BYTES
from streamfair_connectors.files.reading import option

BLOCK = MAX_BYTES
_NOT_UTF_8 = b"\xff"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def wrong_encoding(encoding: str) -> InputError:
    return InputError(
        f"It is not text in the encoding {encoding!r}. Save it as CSV UTF-8, or name its encoding "
        f"(cp1252, utf-16, ...) with {option('encoding')}."
    )


class Text:
    """Text that may go on after it has seemed to end. What cannot be decoded comes out as invalid UTF-8."""

    def __init__(self, stream: Readable, encoding: str) -> None:
        self._stream = stream
        try:
            is_utf_8 = codecs.lookup(encoding).name == "utf-8"
            "".encode(encoding)  # some codecs, such as hex, are not for text
        except LookupError:
            raise wrong_encoding(encoding) from None
        self._decoder = None if is_utf_8 else codecs.getincrementaldecoder(encoding)("replace")
        self.rest = self._read().removeprefix(codecs.BOM_UTF8)  # read, and not yet handed over

    def _read(self) -> bytes:
        block = self._stream.read(BLOCK)
        if self._decoder is None:
            return block
        return self._decoder.decode(block).encode().replace("\ufffd".encode(), _NOT_UTF_8)

    def take(self) -> bytes:
        """The next block, cut anywhere. It is empty at the end."""
        block = self.rest or self._read()
        self.rest = b""
        return block

    def take_lines(self) -> bytes:
        """The next whole lines. If there are none, `rest` holds what there is of the last line."""
        while not (end := _end_of_lines(self.rest)):
            block = self._read()
            if not block:
                return b""
            begun = self.rest[: MAX_BYTES + 1]  # enough of a long line to have it refused
            if end := block.rfind(b"\n") + 1:  # as is usual, and so worth a copy less
                self.rest = block[end:]
                return begun + memoryview(block)[:end]
            self.rest = begun + block
        lines = self.rest[:end]
        self.rest = self.rest[end:]
        return lines


def _end_of_lines(data: bytes) -> int:
    """Where the last whole line ends. A final carriage return may still get its line feed."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
