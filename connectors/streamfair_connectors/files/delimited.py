"""Read CSV as people save it: any usual separator, title rows, empty rows.

The layout is told by where the wanted column names stand. Sniffers go by the shape of the rows instead,
so that one ragged row can turn a whole file into a single column.
"""

import csv
import io
from collections import Counter
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamfair._columns.values import column_key
from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair_connectors.files.formats import BLOCK, Batches, find_column, numbered
from streamfair_connectors.files.spelling import respellers

_SAMPLE = 1 << 18  # bytes
_TITLE_ROWS = 50


class _Layout(NamedTuple):
    separator: str
    names: list[str]
    rows: int  # up to and with the header
    size: int  # of those rows, in bytes
    sample: list[list[str]]


def _layout(head: bytes, wanted: Wanted) -> _Layout:
    lines = io.StringIO(head.decode(), newline="").readlines()
    paths, candidates = set(map(column_key, wanted.paths)), []
    for separator in ",;\t|":
        reader = csv.reader(lines, delimiter=separator)
        with suppress(csv.Error):  # a field that is too long under this separator
            for number, row in zip(range(1, _TITLE_ROWS), reader, strict=False):
                # Failing names, the header is the first full row. An index column may have no name.
                merit = (
                    len(paths & set(map(column_key, row))),
                    sum(map(bool, map(str.strip, row[1:]))),
                    any(row),
                )
                candidates.append(((merit, -number), separator, row, reader.line_num))
    if not head.strip() or not candidates:
        raise InputError("It is empty. Give a file with a header and some rows.")
    (_, number), separator, header, line = max(candidates, key=lambda candidate: candidate[0])
    names, sample = [name.strip() for name in header], list[list[str]]()
    with suppress(csv.Error):
        sample.extend(filter(any, csv.reader(lines[line:], delimiter=separator)))
    # The header or the rows may end in a separator that the other lacks.
    ((width, _),) = Counter(map(len, sample or [names])).most_common(1)
    if not any(names[width:]) and not any(any(row[len(names) :]) for row in sample if len(row) == width):
        names = (names + [""] * width)[:width]
    size = len("".join(lines[:line]).encode())
    return _Layout(separator, names, -number, size, [row for row in sample if len(row) == len(names)])


def _line_end(data: bytes, before: int | None = None) -> int:
    """Where the last whole line ends. A final carriage return may still get its line feed."""
    return data.rfind(b"\n", 0, before) + 1 or data[:before].rfind(b"\r", 0, -1) + 1


def read_csv(stream: Any, wanted: Wanted, decimal: str | None, growing: bool) -> Batches:
    """Every cell stays text, so that `007` does. Offsets are row numbers as a spreadsheet shows them.

    In a growing file, a row counts once its line end is there.
    """
    data = stream.read(BLOCK).removeprefix(b"\xef\xbb\xbf")
    if b"\0" in data[:4]:
        raise UnicodeError
    layout = _layout(data if len(data) < _SAMPLE else data[: _line_end(data, _SAMPLE)], wanted)
    parse = _Parser(layout, wanted, decimal)
    data, number = data[layout.size :], layout.rows + 1
    while True:
        end = _line_end(data)
        records, rows = parse(data[:end], number) if end else (None, 0)
        # If the cut fell inside a quoted cell, cut again before the line on which that cell opens.
        while records is None and (end := _line_end(data, data[:end].replace(b'""', b"  ").rfind(b'"') + 1)):
            records, rows = parse(data[:end], number)
        if records is not None:
            data, number = data[end:], number + rows
            yield records
        if len(data) > BLOCK:
            raise InputError(_open_quote(number))
        while not (block := stream.read(BLOCK)) and growing:
            yield None
        if not block:
            break
        data += block
    if data:
        records, rows = parse(data, number)
        if records is None:
            raise InputError(_open_quote(number + rows))
        yield records


def _open_quote(row: int) -> str:
    return (
        f'Row {row:,} does not end: it opens a quote (") that is not closed, or has over 1 MiB. '
        "Close the quote, or double it if it is part of the text."
    )


class _Parser:
    """Turns a block of whole lines into records."""

    def __init__(self, layout: _Layout, wanted: Wanted, decimal: str | None) -> None:
        self._separator, names = layout.separator, layout.names
        self._chosen = {path: find_column(path, names) for path in wanted.paths or filter(None, names)}
        samples = {path: [row[at].strip() for row in layout.sample] for path, at in self._chosen.items()}
        self._respell = respellers(samples, wanted, decimal, layout.separator)
        self._names = [str(column) for column in range(len(names))]
        # With the first and the last column, a row that lacks only the wanted cells does not look empty.
        read = [str(column) for column in sorted({0, *self._chosen.values(), len(names) - 1})]
        self._convert = pyarrow.csv.ConvertOptions(
            include_columns=read, column_types=dict.fromkeys(read, pa.string())
        )

    def __call__(self, block: bytes, number: int) -> tuple[Records | None, int]:
        """The records, or None if the block ends inside a quote, and the number of rows."""
        ragged: dict[int, str] = {}

        def on_ragged(row: Any) -> str:
            ragged[row.number - 1] = row.text
            return "skip"

        # A last row that is too wide. It comes back as it is, unless an open quote swallows it.
        sentinel = self._separator * len(self._names)
        if not block.isascii():
            block.decode()  # Arrow cannot hand a ragged row over unless it is valid text
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block + b"\n" * (not block.endswith((b"\n", b"\r"))) + sentinel.encode()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=4 * BLOCK, column_names=self._names),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            self._convert,
        )
        rows = len(table) + len(ragged) - 1
        if ragged.pop(rows, None) != sentinel:
            return None, rows
        for row, text in ragged.items():
            if "\n" in text:
                raise InputError(_open_quote(number + row))
        filled = np.any([pc.binary_length(column).to_numpy() > 0 for column in table.columns], axis=0)
        cells = {path: table[str(column)].combine_chunks() for path, column in self._chosen.items()}
        table = pa.table(cells | {path: rewrite(cells[path]) for path, rewrite in self._respell.items()})
        if not ragged and filled.all():
            return numbered(np.arange(number, number + rows), table), rows
        good = np.delete(np.arange(rows), list(ragged))
        bad = [row for row, text in ragged.items() if text.strip(f"{self._separator} \t")]
        kept = np.union1d(good[filled], np.array(bad, int))
        malformed = np.isin(kept, bad)
        places = pa.array(np.searchsorted(good, kept), mask=malformed)
        return numbered(number + kept, table.take(places), malformed), rows
