"""A file as one partition, whose offsets are its row numbers."""

import codecs
import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamfair.errors import InputError, RunError
from streamfair.events import Records, Wanted
from streamfair.settings import Settings
from streamfair.state import State
from streamfair_connectors.files.delimited import read_csv
from streamfair_connectors.files.formats import Batches, read_json_lines, read_parquet

_HEAD = 65_536  # bytes by which a file is known again
_UNREADABLE = {
    b"PK\x03\x04": "a spreadsheet or a zip archive. Save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
}


@contextmanager
def as_file(path: str) -> Iterator[Path]:
    """A path that can be read more than once: standard input and pipes go to a private temporary file."""
    if path != "-" and not Path(path).exists():
        raise InputError(f"There is no file {path}. Check its path.")
    if path != "-" and (Path(path).is_file() or Path(path).is_dir()):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input")
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


class FileSource:
    """Reads a file to its end and then, when following, what is appended to it."""

    class Options(Settings, frozen=True):
        path: str
        encoding: str = "utf-8"
        decimal: Literal[".", ","] | None = None
        on_gap: Literal["stop", "skip"] = "stop"

    def __init__(self, options: Options, wanted: Wanted, group: str | None) -> None:
        self._options, self._wanted = options, wanted
        self._name = "standard input" if options.path == "-" else options.path
        self.positions = {0: 0}
        self.memo: State = {}
        self.gaps: list[str] = []
        self._files, self._reading = ExitStack(), ExitStack()
        self._batches: Batches | None = None
        self._at_end = self._follow = False
        self._last = -1  # the number of the last row met, read before or not

    def open(self, positions: Mapping[int, int], memo: State, follow: bool) -> None:
        self._path = self._files.enter_context(as_file(self._options.path))
        self._follow = follow and str(self._path) == str(Path(self._options.path))
        self.positions, self.memo = {0: positions.get(0, 0)}, memo
        with self._translate_errors():
            self._start()

    def _stamp(self) -> list[int]:
        status = self._path.stat()
        return [status.st_ino, status.st_size, status.st_mtime_ns]

    def _head(self) -> bytes:
        if self._path.is_dir():
            return b"".join(sorted(bytes(file.relative_to(self._path)) for file in self._path.rglob("*")))
        with self._path.open("rb") as file:
            return file.read(_HEAD)

    def _start(self) -> None:
        """Begin at the top, or go on where the file has only grown."""
        stamp, head, before = self._stamp(), self._head(), self.memo
        self.memo = {"stamp": stamp, "head": [len(head), zlib.crc32(head)]}
        grown = not before or (
            stamp[1] >= before["stamp"][1] and zlib.crc32(head[: before["head"][0]]) == before["head"][1]
        )
        if self._wanted.keyed and stamp != before.get("stamp"):
            self.positions = {0: 0}
        elif not grown:
            if self._options.on_gap == "stop":
                raise RunError(
                    f"{self._name} is no longer the file whose first {self.positions[0]:,} rows were "
                    'counted. Put that one back, or set on_gap = "skip" to count this one from its start.'
                )
            self.gaps.append(
                f"The file was replaced after row {self.positions[0]:,}; any later rows are lost."
            )
            self.positions = {0: 0}
        elif self._batches is not None and stamp[0] == before["stamp"][0]:
            return  # the reader goes on by itself
        self._reading.close()
        self._batches = self._read()

    def _read(self) -> Batches:
        self._file: Any = None
        if self._path.is_dir():
            return read_parquet(self._path, self._wanted)
        self._file = stream = self._reading.enter_context(self._path.open("rb"))
        if zipped := stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)  # type: ignore[assignment]
        start = stream.peek(_HEAD)
        if start.startswith(b"PAR1"):
            return read_parquet(stream, self._wanted)
        if kind := _UNREADABLE.get(start[:4]):
            raise InputError(f"{self._name} is {kind}.")
        growing = self._follow and not zipped
        opening = start.decode(self._options.encoding, "replace").lstrip("\ufeff \t\r\n")
        if opening[:1] == "[" and opening[1:].lstrip()[:1] == "{":
            raise InputError(f"{self._name} is one JSON list. Write one event a line, as `jq -c '.[]'` does.")
        if codecs.lookup(self._options.encoding).name != "utf-8":
            stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), self._options.encoding, "utf-8")
        if opening.startswith("{") or {".jsonl", ".ndjson"} & set(map(str.lower, self._path.suffixes)):
            return read_json_lines(stream, growing)
        return read_csv(stream, self._wanted, self._options.decimal, growing)

    def poll(self, paused: Collection[int]) -> Records | None:
        if paused:
            return None
        with self._translate_errors():
            if self._at_end and self._follow and self._path.exists() and self._stamp() != self.memo["stamp"]:
                self._start()
            records = next(self._batches, False) if self._batches else None
        self._batches = None if records is False else self._batches
        self._at_end = not isinstance(records, Records)
        if not isinstance(records, Records) or not len(records):
            return None
        self._last = int(records.offsets[-1])
        skip = int(np.searchsorted(records.offsets, self.positions[0]))
        if skip == len(records):
            return None
        self.positions = {0: self._last + 1}
        return records[skip:]

    def unread(self) -> dict[int, int]:
        if self._at_end:
            return {0: 0}
        done = max(self._file.tell(), 1) if self._file and not self._file.closed else self.memo["stamp"][1]
        return {0: max(1, self._last * (self.memo["stamp"][1] - done) // max(done, 1))}

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{error}" if self._name in str(error) else f"{self._name}: {error}") from None
        except (UnicodeError, LookupError) as error:
            if isinstance(error, KeyError | IndexError):
                raise
            raise InputError(
                f"{self._name} is not text in the encoding {self._options.encoding!r}. Save it as CSV UTF-8, "
                "or name its encoding (cp1252, utf-16, ...) with --encoding, or `encoding` in the config."
            ) from None
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise InputError(
                f"Cannot read {self._name}: {error}. Check that it is whole and readable."
            ) from None

    def commit(self, positions: Mapping[int, int]) -> None:
        pass

    def close(self) -> None:
        self._batches = None
        self._reading.close()
        self._files.close()
