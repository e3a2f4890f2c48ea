"""Take the damaged rows out of delimited text, so that a stray quote or byte costs one row and no more."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfair_connectors.files.dialect import Dialect, split_lines

DAMAGED = "\x01"  # the first cell of what stands for a damaged row
_BAD_BYTE = re.compile("[\udc80-\udcff]")
# This many whole rows inside a quote show it to be a stray one. Each other line calls for as many more.
_SWALLOWED_ROWS = 3


@dataclass(frozen=True)
class Mended:
    block: bytes  # whole rows, in which each damaged one is replaced by a row that fits no table
    rest: bytes  # from the line that opens a quote which later lines may still close
    undecodable: int  # how many rows had a byte that is not UTF-8


def mend(block: bytes, dialect: Dialect, width: int, is_last: bool) -> Mended:
    """Mend a block of whole lines, of a table with `width` columns."""
    lines = split_lines(block)
    stand_in = DAMAGED + dialect.delimiter * width + "\n"
    rows: list[str] = []
    done = undecodable = 0
    end = len(lines)
    for start in _doubtful_lines(block, dialect):
        if start < done:
            continue
        length = _row_length(lines, start, dialect, width)
        if length is None and not is_last:
            end = start
            break
        row = "".join(lines[start : start + length]) if length else stand_in
        if _BAD_BYTE.search(row):
            undecodable += 1
            row = stand_in
        rows += [*lines[done:start], row]
        done = start + (length or 1)
    mended = "".join(rows + lines[done:end]).encode()
    return Mended(mended, "".join(lines[end:]).encode(errors="surrogateescape"), undecodable)


def is_utf_8(block: bytes) -> bool:
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeError:
        return False


def is_well_quoted(block: bytes, dialect: Dialect) -> bool:
    """Whether each quote closes where its cell ends, and too soon to have swallowed rows."""
    delimiter, quote = _in_pattern(dialect)
    line = rf"([^{quote}\r\n]|{quote}{quote})*"
    quoted = rf"{quote}{line}(\r?\n{line}){{0,{_SWALLOWED_ROWS}}}{quote}"
    cell = rf"({quoted}|[^{quote}{delimiter}\r\n][^{delimiter}\r\n]*)?"
    matches = pc.match_substring_regex(pa.scalar(block), rf"^({cell}[{delimiter}\r\n])*$")
    return dialect.escape is None and matches.as_py()


def _in_pattern(dialect: Dialect) -> tuple[str, str]:
    """The delimiter and the quote, as a regular expression spells them."""
    return rf"\x{ord(dialect.delimiter):02x}", rf"\x{ord(dialect.quote):02x}"


def _doubtful_lines(block: bytes, dialect: Dialect) -> list[int]:
    """The lines that may leave a quote open or hold a bad byte. Only these few are looked at in Python."""
    lines = pa.array(block.splitlines(keepends=True), pa.binary())
    delimiter, quote = _in_pattern(dialect)
    plain = f"([^{quote}{delimiter}][^{delimiter}]*)?"
    cell = f"({quote}([^{quote}]|{quote}{quote})*{quote})?{plain}"
    is_doubtful = ~np.asarray(pc.match_substring_regex(lines, f"^{cell}({delimiter}{cell})*$"))
    if dialect.escape:
        is_doubtful |= np.asarray(pc.match_substring(lines, dialect.escape))
    if not is_utf_8(block):
        is_doubtful |= np.asarray(pc.match_substring_regex(lines, r"[^\x00-\x7f]"))
    doubtful: list[int] = np.flatnonzero(is_doubtful).tolist()
    return doubtful


def _row_length(lines: list[str], start: int, dialect: Dialect, width: int) -> int | None:
    """How many lines a row has. It is 0 if it opens a stray quote, and None if it is too soon to say."""

    def from_start() -> Iterator[str]:
        """An empty line follows, which the reader takes only if the quote is still open."""
        return chain(map(lines.__getitem__, range(start, len(lines))), [""])

    reader = dialect.reader(from_start())
    try:
        cells = next(reader)
    except csv.Error:  # a cell is longer than the csv module allows
        return 1 if reader.line_num == 1 and lines[start].count(dialect.quote) % 2 == 0 else 0
    length = reader.line_num
    if length == 1:
        return 1
    later = lines[start + 1 : start + length]
    are_rows = [line.count(dialect.delimiter) == width - 1 for line in later]
    if _swallows_rows(are_rows[: length - 2]):
        return 0
    if start + length > len(lines):
        return None
    try:
        next(dialect.reader(from_start(), strict=True))
    except csv.Error:  # what closed the quote was the opening quote of another cell
        return 0
    return 0 if len(cells) != width and any(are_rows) else length


def _swallows_rows(are_rows: list[bool]) -> bool:
    """Judge the lines inside a quote in their order, so that later ones cannot undo the verdict."""
    needed = _SWALLOWED_ROWS
    for is_row in are_rows:
        needed += -1 if is_row else _SWALLOWED_ROWS
        if not needed:
            return True
    return False
