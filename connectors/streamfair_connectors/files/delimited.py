"""Read delimited text. Cells stay text, so that `007` does, and rows are numbered as in a spreadsheet."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from logging import getLogger
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamfair._columns.arrays import Array, one_chunk
from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair_connectors.files.batching import ahead, gathered
from streamfair_connectors.files.columns import check_identical, choose_columns, differing_rows
from streamfair_connectors.files.dialect import Dialect, find_dialect, split_lines
from streamfair_connectors.files.header import (
    SAMPLE_ROWS,
    TITLE_ROWS,
    Header,
    find_header,
    may_name_columns,
    names_columns,
)
from streamfair_connectors.files.mending import mend
from streamfair_connectors.files.ragged import RowFitter
from streamfair_connectors.files.reading import Batches, Pause, Request, UnfinishedError, numbered, option
from streamfair_connectors.files.spelling import Speller
from streamfair_connectors.files.splitting import Parsed, Splitter
from streamfair_connectors.files.text import Text, wrong_encoding

log = getLogger(__name__)

_HEAD = 1 << 18  # bytes in which the header is looked for
_TITLE_SO_FAR = 2  # rows; a growing file with no more than these may have its header still to come
_MERGED_AT_ONCE = 8  # blocks that a thread takes when it merges their lines
_SPLIT_AT_ONCE = 2  # and when it does not
_STRAY_SHARE = 0.01  # of the rows; if more of them have bad bytes, the encoding is wrong


def read_delimited(text: Text, request: Request) -> Batches:
    """Find the dialect and the header, and read the rows below it."""
    block = text.take_lines()
    # A growing file's last line may be half a header. A finished file's needs no line end.
    head = block if request.growing else block + text.rest
    if len(head) > _HEAD and not request.options.skip_rows:
        head = head[: head.find(b"\n", _HEAD) + 1 or None]
    dialect = find_dialect(head, request)
    rows = dialect.rows(head, (request.options.skip_rows or 0) + TITLE_ROWS + SAMPLE_ROWS)
    try:
        header = find_header(rows, request)
        _check_decoded(header, request)
        parser = Parser(dialect, header, request)
    except InputError as error:
        filled = [row for row in rows if any(row)]
        if request.growing and not filled:
            return
        if request.growing and len(filled) <= _TITLE_SO_FAR:
            raise UnfinishedError(str(error)) from None
        raise
    top = _length_of_rows(head, dialect, header.rows)
    text.rest = (block + text.rest)[top:]
    yield from read_rows(text, parser, request)


def _check_decoded(header: Header, request: Request) -> None:
    try:
        "".join(header.names).encode()
    except UnicodeError:
        raise wrong_encoding(request.options.encoding) from None


def _length_of_rows(head: bytes, dialect: Dialect, rows: int) -> int:
    """How many bytes the first rows take."""
    reader = dialect.reader(split_lines(dialect.tidy(head)))
    list(islice(reader, rows))
    return sum(map(len, head.splitlines(keepends=True)[: reader.line_num]))


def read_rows(
    text: Text, parser: "Parser", request: Request, tidy: Callable[[bytes], bytes] = bytes
) -> Batches:
    """Read from the first row of data on. `tidy` rewrites each block of whole lines first."""
    while True:
        while request.growing and (lines := text.take_lines()):
            yield from parser.read(parser.held + tidy(lines), is_last=False)
        if not request.growing:
            yield from gathered(parser.read_all(map(tidy, iter(text.take_lines, b""))))
        last = parser.held + tidy(text.rest + b"\n") if text.rest else parser.held
        if not request.growing:
            if last:
                yield from parser.read(last, is_last=True)
            return
        pause = parser.preview(last)
        size = len(text.rest)
        yield pause
        while not (lines := text.take_lines()) and len(text.rest) == size and request.growing:
            yield pause
        text.rest = lines + text.rest


class _Split(NamedTuple):
    """What a thread made of some blocks in a row."""

    splitter: Splitter  # that it used
    merged: Parsed | None  # all the blocks together, with one row of each kind
    by_block: list[Parsed | None]  # None for one that is still to be parsed


class Parser:
    """Turns blocks of whole lines into records, and keeps count of the rows."""

    def __init__(self, dialect: Dialect, header: Header, request: Request) -> None:
        self.held = b""  # the last block's lines from a quote that is still open, to be given again
        self._dialect = dialect
        self._request = request
        self._next_row = header.rows + 1
        self._undecodable = 0
        self._speller = Speller(request, dialect.delimiter)
        self._use_header(header.names, request.wanted)

    def _use_header(self, names: list[str], wanted: Wanted) -> None:
        self._names = names
        self._chosen = _choose(names, wanted)
        last_read = max(map(max, self._chosen.values()), default=0)
        self._fitter = RowFitter(self._dialect, len(names), last_read)
        self._last_column = pa.array([], pa.string())  # some of its values, if it is wanted
        self._splitter = Splitter(self._dialect, names, set().union(*self._chosen.values()))

    def read_all(self, blocks: Iterator[bytes]) -> Iterator[Records]:
        """Like `read` for each block in turn, while other threads split the next ones."""
        # The first block is read alone, since a sample needs no more, and all of its rows are looked at.
        for block in islice(blocks, 1):
            yield from self.read(self.held + block, is_last=False)
        length = _MERGED_AT_ONCE if self._request.merges_lines else _SPLIT_AT_ONCE
        stretches = iter(lambda: list(islice(blocks, length)), [])
        for stretch, split in ahead(self._split, stretches):
            if split.merged is not None and self._can_use(split):
                yield self._take(stretch[0], split.merged)
                continue
            for block, parsed in zip(stretch, split.by_block, strict=True):
                usable = parsed if self._can_use(split) else None
                yield from self.read(self.held + block, is_last=False, parsed=usable)

    def _split(self, stretch: list[bytes]) -> _Split:
        """It runs on another thread, ahead of the rows that have been read."""
        splitter = self._splitter
        blocks = list(map(self._dialect.tidy, stretch))
        if self._request.merges_lines and (merged := splitter.parse_merged(blocks)):
            return _Split(splitter, merged, [None] * len(blocks))
        return _Split(splitter, None, list(map(splitter.parse_sound, blocks)))

    def _can_use(self, split: _Split) -> bool:
        """The work was in vain if it began inside a quote, or below another header."""
        return not self.held and split.splitter is self._splitter

    def read(self, block: bytes, is_last: bool, parsed: Parsed | None = None) -> Iterator[Records]:
        """The records of a block, but for those that it leaves in `held`."""
        block = self._dialect.tidy(block)
        self.held = b""
        if parsed is None:
            parsed = self._splitter.parse_sound(block)
        if parsed is None:
            mended = mend(block, self._dialect, len(self._names), is_last)
            block = mended.block
            parsed = self._splitter.parse(block)
            self.held = mended.rest
            self._note_undecodable(mended.undecodable, len(parsed))
        while header := self._other_header(block, parsed):
            above = block[: _length_of_rows(block, self._dialect, header.rows - 1)]
            yield self._take(above, self._splitter.parse(above))
            self._change_header(header.names)
            block = block[_length_of_rows(block, self._dialect, header.rows) :]
            parsed = self._splitter.parse(block)
        yield self._take(block, parsed)

    def _take(self, block: bytes, parsed: Parsed) -> Records:
        self._fitter.learn(block)
        parsed = self._fitted(parsed)
        if not len(self._last_column):
            self._look_at_first_rows(parsed.table)
        records = self._records(parsed, learn=True)
        self._next_row += len(parsed)
        return records

    def _fitted(self, parsed: Parsed) -> Parsed:
        """Move into the table the ragged rows whose wanted cells are in place."""
        rows = {
            at: row
            for at, text in parsed.ragged.items()
            if (row := self._fitter.fit(self._splitter.cells(text)))
        }
        if not rows:
            return parsed
        table = parsed.table
        added = pa.table({name: [row[int(name)] for row in rows.values()] for name in table.column_names})
        places = np.concatenate([np.delete(np.arange(len(parsed)), list(parsed.ragged)), list(rows)])
        ragged = {at: text for at, text in parsed.ragged.items() if at not in rows}
        return replace(parsed, table=pa.concat_tables([table, added]).take(np.argsort(places)), ragged=ragged)

    def _other_header(self, block: bytes, parsed: Parsed) -> Header | None:
        """The first header with other columns or another order, as in exports that were joined end to end."""
        if not parsed.may_hold_header:
            return None
        if not may_name_columns(block, self._dialect.delimiter, self._names, self._chosen):
            return None  # as where some values are spelled like a column's name
        for number, row in enumerate(self._dialect.rows(block, len(parsed)), start=1):
            if names_columns(row, self._names, self._chosen):
                names = [cell.lstrip("\ufeff") for cell in row]
                if any(new != old for new, old in zip_longest(names, self._names, fillvalue="")):
                    return Header(names, number)
        return None

    def _change_header(self, names: list[str]) -> None:
        try:
            self._use_header(names, Wanted(list(self._chosen)))
        except InputError as error:
            raise InputError(f"Row {self._next_row:,} is another header. {error}") from None
        path = self._request.options.path
        log.warning("%s: row %d is another header, and the rows below it follow that.", path, self._next_row)
        self._next_row += 1

    def preview(self, unended: bytes) -> Pause:
        """What the last row of a growing file would be if it ended here."""
        if not unended.strip():
            return Pause()
        parsed = self._splitter.parse_sound(self._dialect.tidy(unended))
        if parsed is None or parsed.ragged or len(parsed) != 1:
            return Pause(self._next_row)
        return Pause(
            self._next_row, self._records(parsed, learn=False), self._looks_whole(parsed.table, unended)
        )

    def _looks_whole(self, row: pa.Table, line: bytes) -> bool:
        """Whether the last cell is unread, or quoted, or a value seen before that begins no other."""
        last = len(self._names) - 1
        is_read = any(last in positions for positions in self._chosen.values())
        if not is_read or line.endswith((b"\r\n", f"{self._dialect.quote}\n".encode())):
            return True
        cell = row[str(last)][0].as_py()
        alike = self._last_column.filter(pc.starts_with(self._last_column, cell))
        return bool(alike.unique().to_pylist() == [cell])

    def _look_at_first_rows(self, table: pa.Table) -> None:
        self._last_column = table[str(len(self._names) - 1)].combine_chunks()
        if not self._request.resumed:
            for path, positions in self._chosen.items():
                check_identical(path, [table[str(position)] for position in positions])

    def _note_undecodable(self, count: int, rows: int) -> None:
        """Tell a stray byte, which costs its row, from a wrong encoding, which could cost a whole group."""
        if not count:
            return
        is_first = not self._undecodable
        self._undecodable += count
        are_many = self._undecodable > _STRAY_SHARE * (self._next_row + rows)
        if self._request.growing:
            is_wrong = are_many and count > 1 and not len(self._last_column) and not self._request.resumed
        else:
            is_wrong = (are_many or self._undecodable > 1) and not self._request.resumed
        options = self._request.options
        if is_wrong:
            raise wrong_encoding(options.encoding)
        if is_first:
            log.warning(
                "%s has bytes that are not %s, and rows with them are rejected as malformed. If it is in "
                "another encoding, name that with %s.",
                *(options.path, options.encoding, option("encoding")),
            )

    def _records(self, parsed: Parsed, learn: bool) -> Records:
        table = parsed.table
        cells = {path: one_chunk(table[str(positions[0])]) for path, positions in self._chosen.items()}
        differing = np.zeros(len(table), bool)
        for positions in self._chosen.values():
            if len(positions) > 1:
                differing |= differing_rows([table[str(position)] for position in positions])
        if learn:
            self._learn(cells, len(table))
        values = pa.table(self._speller.respell(cells))
        if parsed.kinds is not None:
            records = numbered(self._next_row + parsed.kinds.firsts, values, differing)
            return replace(records, multiplicity=parsed.kinds.counts)
        is_data = self._is_data(parsed)
        if not parsed.ragged and is_data.all() and not differing.any():
            return numbered(np.arange(self._next_row, self._next_row + len(table)), values)
        # Positions in the block: of the table's rows, of the malformed rows, and of all that are handed over.
        regular = np.delete(np.arange(len(parsed)), list(parsed.ragged))
        blank = f"{self._dialect.delimiter} \t"
        bad = [*regular[differing], *(row for row, text in parsed.ragged.items() if text.strip(blank))]
        kept = np.union1d(regular[is_data], np.array(bad, int))
        malformed = np.isin(kept, bad)
        in_table = pa.array(np.searchsorted(regular, kept), mask=malformed)
        return numbered(self._next_row + kept, values.take(in_table), malformed)

    def _learn(self, cells: dict[str, pa.Array], rows: int) -> None:
        """Rows that an earlier run counted come first, so that a change of spelling after them shows."""
        counted = self._request.counted_rows + 1 - self._next_row
        if 0 < counted < rows:
            self._speller.learn({path: column[:counted] for path, column in cells.items()})
            cells = {path: column[counted:] for path, column in cells.items()}
        self._speller.learn(cells)

    def _is_data(self, parsed: Parsed) -> Array:
        """Which rows are neither empty nor the header again, as in files that were joined end to end."""
        table = parsed.table
        is_empty = np.ones(len(table), bool)
        is_header = np.full(len(table), parsed.may_hold_header and table.num_columns > 1)
        for position, column in zip(table.column_names, table.columns, strict=True):
            if is_empty.any():
                is_empty &= pc.binary_length(column).to_numpy() == 0
            if is_header.any():
                is_header &= np.asarray(pc.ends_with(column, self._names[int(position)]))
        for row in np.flatnonzero(is_header).tolist():
            cells = table[row : row + 1].to_pylist()[0]
            is_header[row] = all(cell.lstrip("\ufeff ") == self._names[int(at)] for at, cell in cells.items())
        is_data: Array = ~is_empty & ~is_header
        return is_data


def _choose(names: list[str], wanted: Wanted) -> dict[str, list[int]]:
    try:
        return choose_columns(names, wanted)
    except InputError as error:
        if len(names) > 1:
            raise
        raise InputError(f"{error} If the file has several columns, give {option('delimiter')}.") from None
