"""Tell a file's format by its content, and hand it to that format's reader."""

import gzip
import re
import shutil
import tempfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from streamfair.errors import InputError
from streamfair_connectors.files.arff import is_arff, read_arff
from streamfair_connectors.files.batching import ahead, gathered
from streamfair_connectors.files.content import CheckedFile
from streamfair_connectors.files.delimited import read_delimited
from streamfair_connectors.files.documents import (
    check_not_wrapped,
    is_json_sequence,
    read_json_lines,
    read_json_sequence,
)
from streamfair_connectors.files.merging import merged
from streamfair_connectors.files.reading import Batches, Request, UnfinishedError
from streamfair_connectors.files.text import BLOCK, Text, wrong_encoding

GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip archive, and the container of .xls
_UNREAD = {
    b"BZh91AY": "compressed with bzip2. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it",
    b"ARROW1": "an Arrow or Feather file. Save it as Parquet",
    b"Obj\x01": "an Avro file. Save it as Parquet",
    b"SQLite format": "an SQLite database. Export a table as CSV",
    b"<stata_dta>": "a Stata file. Export it as CSV",
    b"$FL2": "an SPSS file. Export it as CSV",
    b"%PDF-": "a PDF. Export the data as CSV",
}
_JSON_LINE = re.compile(rb'\{ ?"[^"]+" ?:')
_FIRST_LINES = 10
_START = 1 << 16  # bytes that tell the kinds of text apart
_MAGIC = 16  # bytes that tell a format


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn what the libraries raise for a damaged file into an error for the user."""
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        raise UnfinishedError(f"It cannot be read: {error}. Check that it is whole and readable.") from None


def read_file(file: CheckedFile, request: Request) -> Batches:
    with translate_errors():
        magic = file.peek(0, _MAGIC)
        if magic.startswith(GZIP):
            yield from _read_gzip(file, replace(request, growing=False))
        elif magic.startswith(_PARQUET):
            file.take_as_parquet()
            yield from _read_parquet(file.path, file, request)
        elif magic.startswith(_WORKBOOKS):
            from streamfair_connectors.files.workbook import read_workbook

            while file.read(BLOCK):  # for its fingerprint
                pass
            yield from read_workbook(file.path, replace(request, growing=False))
        else:
            _refuse_unread(magic)
            yield from read_text(Text(file, request.options.encoding), request)


def has_lines(file: CheckedFile) -> bool:
    """Whether a file that begins so can be read line by line, before it has ended."""
    start = file.peek(0, _START).removeprefix(BOM_UTF8)
    return not start.startswith((GZIP, _PARQUET, *_WORKBOOKS)) and not is_json_sequence(start)


def _refuse_unread(magic: bytes) -> None:
    for start, remedy in _UNREAD.items():
        if magic.startswith(start):
            raise InputError(f"It is {remedy}.")


def _read_gzip(file: CheckedFile, request: Request) -> Batches:
    with gzip.GzipFile(fileobj=file, mode="rb") as unzipped:  # type: ignore[call-overload]
        if not unzipped.peek(_MAGIC).startswith(_PARQUET):
            yield from read_text(Text(unzipped, request.options.encoding), request)
            return
        with tempfile.TemporaryDirectory() as folder:  # Parquet is read from its end
            copy = Path(folder, "unzipped")
            with copy.open("wb") as target:
                shutil.copyfileobj(unzipped, target)
            yield from _read_parquet(copy, file, request)


def _read_parquet(path: Path, file: CheckedFile, request: Request) -> Batches:
    from streamfair_connectors.files.parquet import Part  # Arrow's Parquet module is slow to import
    from streamfair_connectors.files.parts import column_names

    part = Part(path)
    footer = part.footer()
    file.rows = footer.rows
    batches = part.read(request.wanted, column_names([footer], request.wanted))
    if request.wanted.may_merge:
        batches = gathered(records for _, records in ahead(merged, batches))
    yield from batches


def read_text(text: Text, request: Request) -> Batches:
    start = text.rest[:_START]
    if b"\0" in start[:4]:  # as in UTF-16
        raise wrong_encoding(request.options.encoding)
    if request.growing and not text.rest.strip():
        return iter(())
    suffixes = {suffix.lower() for suffix in Path(request.options.path).suffixes}
    if not request.resumed:
        check_not_wrapped(start, request.wanted)
    if is_json_sequence(start):
        return read_json_sequence(text)
    if _has_json_lines(start) or suffixes & {".jsonl", ".ndjson"}:
        return read_json_lines(text, request)
    if is_arff(start):
        return read_arff(text, request)
    return read_delimited(text, request)


def _has_json_lines(start: bytes) -> bool:
    """The first lines may be damaged, or the end of one that a rotation cut in two."""
    lines = start.lstrip().split(b"\n", _FIRST_LINES)[:_FIRST_LINES]
    return lines[0].startswith(b"{") or any(map(_JSON_LINE.match, lines))
