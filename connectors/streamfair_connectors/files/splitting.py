"""Split a block of delimited text into cells. It keeps no state, so several threads may do it at once."""

import csv
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamfair.events.records import MAX_BYTES
from streamfair_connectors.files.dialect import Dialect
from streamfair_connectors.files.mending import DAMAGED, is_utf_8, is_well_quoted
from streamfair_connectors.files.merging import Kinds


@dataclass(frozen=True)
class Parsed:
    table: pa.Table  # the rows of the right width
    ragged: dict[int, str]  # the others, by position
    may_hold_header: bool = False
    kinds: Kinds | None = None  # if the table has only the first row of each

    def __len__(self) -> int:
        if self.kinds is not None:
            return int(self.kinds.counts.sum())
        return len(self.table) + len(self.ragged)


class Splitter:
    """For the rows below a header of these `names`. A table's columns are named by their `positions`."""

    def __init__(self, dialect: Dialect, names: list[str], positions: Collection[int]) -> None:
        self._dialect = dialect
        self._names = names
        self._positions = list(positions)
        cased = {spell(name) for name in names for spell in (str, str.lower, str.upper, str.title)}
        self._spellings = {start + name for name in cased for start in ("", " ", "\ufeff")} - {"", " "}
        self._spellings.add(names[0])  # even if it is empty, as above the index that pandas writes
        self._is_initial = np.zeros(256, bool)
        self._is_initial[[name.encode()[0] for name in self._spellings if name]] = True
        # With the first and the last column, a row that lacks only the wanted cells does not look empty.
        read = [str(position) for position in sorted({0, len(names) - 1, *positions})]
        self._convert = pyarrow.csv.ConvertOptions(
            include_columns=read, column_types=dict.fromkeys(read, pa.string()), check_utf8=False
        )

    def parse_merged(self, blocks: list[bytes]) -> Parsed | None:
        """Parse one row of each kind, if the blocks are plain and all of their rows are sure to be data."""
        from streamfair_connectors.files.alike import alike_lines  # It brings in Numba.

        alike = alike_lines(blocks, self._dialect, len(self._names), self._positions)
        if alike is None or not all(map(is_utf_8, blocks)):
            return None
        parsed = self.parse(alike.lines)
        if parsed.may_hold_header or parsed.ragged:
            return None
        # Whether such a row is empty depends on cells that were not compared.
        lengths = [pc.binary_length(parsed.table[str(position)]).to_numpy() for position in self._positions]
        return replace(parsed, kinds=alike.kinds) if np.any(lengths, axis=0).all() else None

    def parse_sound(self, block: bytes) -> Parsed | None:
        """Parse a block that plainly has no stray quote or byte, as most have not. For any other, None."""
        if not is_utf_8(block):
            return None
        if self._dialect.quote.encode() not in block:
            return self.parse(block)
        # An empty row is added, which a quote that is open on the last line would swallow.
        block += b"\r\n"
        parsed = self.parse(block)
        spans_lines = len(parsed) != _count_lines(block)
        if spans_lines and (parsed.ragged or not is_well_quoted(block, self._dialect)):
            return None
        return replace(parsed, table=parsed.table[:-1])

    def parse(self, block: bytes) -> Parsed:
        ragged: dict[int, str] = {}

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            ragged[row.number - 1] = row.text
            return "skip"

        if not block:
            return Parsed(pa.schema(self._convert.column_types).empty_table(), ragged)
        names = [str(position) for position in range(len(self._names))]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + MAX_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char=self._dialect.quote,
                escape_char=self._dialect.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            self._convert,
        )
        return Parsed(table, ragged, self._may_hold_header(table, ragged))

    def _may_hold_header(self, table: pa.Table, ragged: dict[int, str]) -> bool:
        """A quick look, which spares most blocks the reading of all their cells."""
        if any(len(self._spellings.intersection(self.cells(text))) > 1 for text in ragged.values()):
            return True
        first = table["0"].combine_chunks()
        if not first.buffers()[2] or "" in self._spellings:
            suspects = first
        else:  # Their first bytes rule out most cells.
            starts = np.frombuffer(first.buffers()[1], np.int32, len(first))
            initials = np.frombuffer(first.buffers()[2], np.uint8).take(starts, mode="clip")
            suspects = first.filter(self._is_initial.take(initials))
        return bool(pc.is_in(suspects, pa.array(self._spellings)).true_count)

    def cells(self, row: str) -> list[str]:
        with suppress(csv.Error):
            if not row.startswith(DAMAGED):
                return next(self._dialect.reader([row]), [])
        return []


def _count_lines(block: bytes) -> int:
    """A line ends in a line feed, a carriage return, or both."""
    data = np.frombuffer(block, np.uint8)
    is_feed = data == ord("\n")
    if block.find(b"\r") == len(block) - 2:  # only the added row has one
        return int(np.count_nonzero(is_feed))
    lone_returns = (data[:-1] == ord("\r")) & ~is_feed[1:]
    return int(np.count_nonzero(is_feed) + np.count_nonzero(lone_returns))
