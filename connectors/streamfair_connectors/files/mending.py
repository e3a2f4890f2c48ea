"""Take the damaged rows out of delimited text, so that a stray quote or byte costs one row and no more."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from streamfair_connectors.files.dialect import Dialect, split_lines

_BAD_BYTE = re.compile("[\udc80-\udcff]")
# A quote is a stray one if this many lines after it are whole rows, and none of them closes it.
_SWALLOWED_ROWS = 3


@dataclass(frozen=True)
class Mended:
    block: bytes  # whole rows, in which each damaged one is replaced by a row that is too wide
    rest: bytes  # from the line that opens a quote which later lines may still close
    undecodable: int  # how many rows had a byte that is not UTF-8


def mend(block: bytes, dialect: Dialect, width: int, is_last: bool) -> Mended:
    """Mend a block of whole lines, of a table with `width` columns."""
    lines = split_lines(block)
    too_wide = "?" + dialect.delimiter * width + "\n"
    rows = []
    start = undecodable = 0
    while start < len(lines):
        length = _row_length(lines, start, dialect, width) if dialect.quote in lines[start] else 1
        if length is None and not is_last:
            break
        row = "".join(lines[start : start + length]) if length else too_wide
        if not row.isascii() and _BAD_BYTE.search(row):
            undecodable += 1
            row = too_wide
        rows.append(row)
        start += length or 1
    return Mended(
        "".join(rows).encode(), "".join(lines[start:]).encode(errors="surrogateescape"), undecodable
    )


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
    inside = are_rows[: min(length - 2, _SWALLOWED_ROWS)]
    if len(inside) == _SWALLOWED_ROWS and all(inside):
        return 0
    if start + length > len(lines):
        return None
    try:
        next(dialect.reader(from_start(), strict=True))
    except csv.Error:  # what closed the quote was the opening quote of another cell
        return 0
    return 0 if len(cells) != width and any(are_rows) else length
