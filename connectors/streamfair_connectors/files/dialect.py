"""How a text file separates and quotes its cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

from streamfair_connectors.files.header import SAMPLE_ROWS, TITLE_ROWS, Row, names_found
from streamfair_connectors.files.reading import Request

_DELIMITERS = ",;\t| "
_SNIFFED = 20_000  # characters
_ALIGNING_SPACE = re.compile(rb"(?<![^ \r\n]) +| +(?=[\r\n])")


class RowReader(Protocol):
    """What `csv.reader` returns."""

    @property
    def line_num(self) -> int: ...
    def __iter__(self) -> Iterator[list[str]]: ...
    def __next__(self) -> list[str]: ...


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    aligned: bool = False  # a run of spaces is one delimiter
    padded: bool = False  # a space may stand between a delimiter and a quote

    def reader(self, lines: Iterable[str], strict: bool = False) -> RowReader:
        return csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape, strict=strict
        )

    def tidy(self, block: bytes) -> bytes:
        """Whole lines without the space that is only there to lay them out."""
        if self.aligned:
            return _ALIGNING_SPACE.sub(b"", block)
        if self.padded:
            return block.replace(
                f"{self.delimiter} {self.quote}".encode(), f"{self.delimiter}{self.quote}".encode()
            )
        return block

    def rows(self, block: bytes, limit: int) -> list[Row]:
        """The first rows of a block. They end early at a cell that is too long for the `csv` module."""
        rows: list[Row] = []
        with suppress(csv.Error):
            for row in islice(self.reader(split_lines(self.tidy(block))), limit):
                rows.append([cell.strip() for cell in row])
        return rows


def split_lines(block: bytes) -> list[str]:
    """Lines with their ends. A byte that is not UTF-8 becomes a lone surrogate."""
    return io.StringIO(block.decode(errors="surrogateescape"), newline="").readlines()


def find_dialect(head: bytes, request: Request) -> Dialect:
    """The dialect of a file that begins with the whole lines of `head`."""
    skipped = request.options.skip_rows or 0
    lines = head.splitlines(keepends=True)[skipped : skipped + TITLE_ROWS + SAMPLE_ROWS]
    sample = b"".join(lines)
    dialect = Dialect(request.options.delimiter_character or _find_delimiter(sample, request))
    if dialect.delimiter == " ":
        # Two spaces are either alignment or an empty cell: whichever makes more rows equally wide.
        return max(replace(dialect, aligned=True), dialect, key=lambda choice: _even_rows(sample, choice))
    delimiter = dialect.delimiter.encode()
    return replace(dialect, padded=delimiter + b' "' in sample and delimiter + b'"' not in sample)


def _even_rows(sample: bytes, dialect: Dialect) -> int:
    return max(Counter(map(len, dialect.rows(sample, SAMPLE_ROWS))).values(), default=0)


def _find_delimiter(sample: bytes, request: Request) -> str:
    """The delimiter under which a row names the wanted columns. Where that leaves a choice, CleverCSV's."""
    present = [delimiter for delimiter in _DELIMITERS if delimiter.encode() in sample]
    found = {
        delimiter: max(names_found(Dialect(delimiter).rows(sample, TITLE_ROWS), request.wanted), default=0)
        for delimiter in (present if request.wanted.paths else ())
    }
    choices = [
        delimiter for delimiter in present if found.get(delimiter) == max(found.values(), default=None)
    ]
    # Spaces are in the cells of many files, so they separate only where the others are in few lines.
    usual = [delimiter for delimiter in choices if delimiter != " " and _is_usual(delimiter, sample)]
    choices = usual or choices
    if len(choices) > 1:
        from clevercsv import Detector  # slow to import, and most files leave no choice

        dialect = Detector().detect(sample.decode(errors="replace")[:_SNIFFED], delimiters=choices)
        if dialect and dialect.delimiter:
            return str(dialect.delimiter)
    return choices[0] if choices else ","


def _is_usual(delimiter: str, sample: bytes) -> bool:
    lines = [line for line in sample.splitlines() if line.strip()]
    return 2 * len([line for line in lines if delimiter.encode() in line]) > len(lines)
