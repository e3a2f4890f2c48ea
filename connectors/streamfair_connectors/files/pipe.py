"""Count the lines of standard input, or of another pipe, as they come."""

import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, Queue
from tempfile import TemporaryDirectory
from typing import BinaryIO

from streamfair.events import Records
from streamfair.state import State
from streamfair_connectors.files.content import CheckedFile, Fingerprint, Stamp
from streamfair_connectors.files.formats import has_lines, read_file, read_text, translate_errors
from streamfair_connectors.files.one_file import CountedFile, OneFile
from streamfair_connectors.files.progress import Idle, Progress, Steps
from streamfair_connectors.files.reading import UnfinishedError
from streamfair_connectors.files.text import BLOCK, Text

_CHUNK = 1 << 16  # bytes
_CHUNKS_AHEAD = 64  # after which the writer has to wait
_WAIT = 0.02  # seconds for a chunk


class _Incoming:
    """Reads a pipe in a thread of its own, so that the engine never waits for the writer."""

    def __init__(self, path: str) -> None:
        self.has_ended = False
        self._chunks: Queue[bytes | OSError] = Queue(_CHUNKS_AHEAD)
        threading.Thread(target=self._pump, args=[path], name="pipe", daemon=True).start()

    def _pump(self, path: str) -> None:
        """Python cannot exit while a thread waits in a buffered file, so this reads the descriptor."""
        try:
            descriptor = os.dup(sys.stdin.fileno()) if path == "-" else os.open(path, os.O_RDONLY)
            while chunk := os.read(descriptor, _CHUNK):
                self._chunks.put(chunk)
            os.close(descriptor)
            self._chunks.put(b"")
        except OSError as error:
            self._chunks.put(error)

    def read(self, size: int, /) -> bytes:
        """About `size` bytes, or as many as have come."""
        block = b""
        with suppress(Empty):
            while len(block) < size and not self.has_ended:
                chunk = self._chunks.get(timeout=0 if block else _WAIT)
                if isinstance(chunk, OSError):
                    raise chunk
                self.has_ended = not chunk
                block += chunk
        return block


class Pipe:
    """Follows a pipe. Like a file, input that begins with all that was counted goes on where that ended.

    Its start is copied to a private file until it shows a row, and whether it was counted before. The rest is
    never stored. A format that has no lines stays in that file, and is read once the pipe has ended.
    """

    def __init__(self, progress: Progress, memo: State) -> None:
        self._progress = progress
        self._saved = memo
        self._incoming = _Incoming(progress.request.options.path)
        self._counted: CountedFile | None = None
        self._whole: OneFile | None = None

    def memo(self) -> State:
        if self._whole:
            return self._whole.memo()
        return self._counted.stored() if self._counted else self._saved

    def commit(self, position: int) -> None:
        pass

    def unread(self) -> int:
        return self._whole.unread() if self._whole else 0

    def steps(self) -> Steps:
        progress = self._progress
        known = CountedFile.restore(self._saved) if "head" in self._saved else None
        with TemporaryDirectory() as folder, translate_errors():
            copy = Path(folder, "input")
            yield from self._copy_start(copy, known)
            if self._incoming.has_ended:
                progress.follow = progress.request.growing = False
                self._whole = OneFile(copy, progress, self._saved)
                yield from self._whole.steps()
            with copy.open("rb") as start:
                with suppress(PermissionError):  # Windows cannot remove an open file.
                    copy.unlink()  # Now even a crash leaves nothing behind.
                yield from self._read(start, known)
        while True:
            yield Idle.at_end

    def _copy_start(self, copy: Path, known: CountedFile | None) -> Steps:
        with copy.open("w+b") as file:
            while not self._incoming.has_ended:
                block = self._incoming.read(BLOCK)
                if not block:
                    yield Idle.at_end
                    continue
                file.seek(0, os.SEEK_END)
                file.write(block)
                file.flush()
                if not (known and known.fingerprint.could_begin(file)) and self._has_a_row(copy):
                    return

    def _has_a_row(self, copy: Path) -> bool:
        with copy.open("rb") as handle, suppress(UnfinishedError):
            file = CheckedFile(copy, handle, follow=False)
            if has_lines(file):
                for batch in read_file(file, self._progress.request):
                    if not isinstance(batch, Records) or len(batch):
                        return isinstance(batch, Records)
        return False

    def _read(self, start: BinaryIO, known: CountedFile | None) -> Steps:
        progress = self._progress
        is_known = known is not None and known.fingerprint.begins(start)
        if progress.position and not is_known:
            progress.take_over("is not the input that was counted before")
        base = known.base if known and is_known else progress.position
        request = replace(progress.request, counted_rows=max(progress.position - 1 - base, 0))
        stream = _Joined(start, self._incoming)
        for batch in read_text(Text(stream, request.options.encoding), request):
            if not isinstance(batch, Records):
                request.growing = not self._incoming.has_ended
                yield Idle.at_end if request.growing else Idle.waiting
            elif len(batch):
                if not is_known or base + batch.offsets[-1] >= progress.position:
                    self._counted = CountedFile(base, Stamp(0, 0, 0), stream.fingerprint)
                yield from progress.advance(batch, base)


class _Joined:
    """The copied start of a pipe and then its rest, with the fingerprint of what was read."""

    def __init__(self, start: BinaryIO, rest: _Incoming) -> None:
        start.seek(0)
        self.fingerprint = Fingerprint()
        self._start = start
        self._rest = rest

    def read(self, size: int, /) -> bytes:
        block = self._start.read(size) or self._rest.read(size)
        self.fingerprint = self.fingerprint.extended(block)
        return block
