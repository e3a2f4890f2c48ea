"""A Parquet file or folder, cut into pieces that executors read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair_connectors.files.formats import translate_errors
from streamfair_connectors.files.parquet import Part
from streamfair_connectors.files.parts import column_names, list_parts

_PIECE_ROWS = 2_000_000  # at most for one task, unless a row group has more


class RowGroups(NamedTuple):
    part: Part
    numbers: range


@dataclass
class Piece:
    """What one task reads."""

    runs: list[RowGroups] = field(default_factory=list)
    n_rows: int = 0

    def add(self, part: Part, row_group: int, n_rows: int) -> None:
        first = row_group
        if self.runs and self.runs[-1].part is part:
            first = self.runs.pop().numbers.start
        self.runs.append(RowGroups(part, range(first, row_group + 1)))
        self.n_rows += n_rows


def split_folder(path: Path, wanted: Wanted, n_tasks: int) -> list[Piece]:
    """Pieces of whole row groups, in the order in which one process reads them."""
    try:
        with translate_errors():
            parts = list_parts(path.absolute())
            footers = [part.footer() for part in parts]
        if not parts:
            raise InputError("It holds no files.")
        column_names(footers, wanted)  # It says which column is missing.
    except InputError as error:
        raise InputError(f"With --spark, audit reads a Parquet file or folder. {path}: {error}") from None
    size = min(_PIECE_ROWS, 1 + sum(footer.rows for footer in footers) // n_tasks)
    pieces: list[Piece] = []
    for part, footer in zip(parts, footers, strict=True):
        for row_group, n_rows in enumerate(footer.row_groups):
            if not pieces or pieces[-1].n_rows >= size:
                pieces.append(Piece())
            pieces[-1].add(part, row_group, n_rows)
    return pieces


@dataclass(frozen=True)
class ReadPieces:
    """Reads the pieces whose numbers it is given, on an executor. Each piece is a partition."""

    pieces: Mapping[int, Piece]
    wanted: Wanted

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, Records]]:
        for batch in batches:
            for number in batch["id"].to_pylist():
                for records in self._read(number):
                    yield "source", records

    def _read(self, number: int) -> Iterator[Records]:
        n_read = 0
        for part, row_groups in self.pieces[number].runs:
            for records in filter(len, part.read(self.wanted, row_groups=row_groups)):
                offsets = n_read + np.arange(len(records))
                n_read += len(records)
                yield replace(records, partitions=np.full(len(records), number), offsets=offsets)
