"""Read one Parquet file, alone or as a part of a folder or a Delta table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfair._columns.arrays import Array
from streamfair.events import Records, Wanted
from streamfair_connectors.files.columns import flatten, matching_columns, select_columns
from streamfair_connectors.files.reading import numbered

_CELLS = 1_000_000  # in one batch
_MIN_ROWS = 1_024
_MANY_ROWS = 50_000  # in a row group
_CODE_BYTES = 2  # for each row of a column with few values, at most
_MIN_COLUMNS = 8  # that a batch is sized for, since the engine adds its own


@dataclass(frozen=True)
class Footer:
    """What a file says of itself without being read."""

    names: list[str]  # of its columns; those of nested fields are dotted
    row_groups: list[int]  # the number of rows in each

    @property
    def rows(self) -> int:
        return sum(self.row_groups)


@dataclass(frozen=True)
class Part:
    """A Parquet file, with what its folder or its table's log says about it. It can be pickled."""

    path: Path
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)  # as from a folder named `day=1`
    renamed: Mapping[str, str] | None = None  # by name in the file, the name of each of the table's columns
    present: Array | None = None  # for its first rows, whether each has not been deleted

    def footer(self) -> Footer:
        with self._open() as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            return Footer([*self._names(file).values(), *self.constants], sizes)

    def read(
        self, wanted: Wanted, all_names: Sequence[str] = (), row_groups: range | None = None
    ) -> Iterator[Records]:
        """The records of some row groups, or of all. Offsets are the rows' numbers in the file, from 1.

        A column that this part lacks is null. To want everything is to want `all_names`, those of all parts.
        """
        paths = wanted.paths or all_names
        with self._open(coded=self._coded_columns()) as file:
            names = self._names(file)
            stored, given = list(names), list(names.values())
            positions = {position for path in paths or given for position in matching_columns(path, given)}
            columns = [stored[position] for position in sorted(positions)]
            has = [*given, *self.constants]
            absent = {path: pa.scalar(None) for path in paths if not matching_columns(path, has)}
            # INT96, in which Spark, Hive and Impala write times, holds instants in UTC and does not say so.
            instants = {column.path for column in file.schema if column.physical_type == "INT96"}
            groups = range(file.num_row_groups) if row_groups is None else row_groups
            first = 1 + sum(file.metadata.row_group(group).num_rows for group in range(groups.start))
            size = max(_MIN_ROWS, _CELLS // max(len(columns), _MIN_COLUMNS))
            for batch in file.iter_batches(size, row_groups=list(groups), columns=columns):
                table = _as_named(flatten(pa.table(batch)), names, instants)
                arrays = [
                    pa.repeat(value, len(batch)) for value in (*self.constants.values(), *absent.values())
                ]
                table = pa.table([*table.columns, *arrays], [*table.column_names, *self.constants, *absent])
                yield self._without_deleted(select_columns(table, wanted), first)
                first += len(batch)

    def _coded_columns(self) -> list[str]:
        """The columns of text with so few values that they are best read as the codes that are stored."""
        metadata = pq.read_metadata(self.path)
        if not metadata.num_row_groups or (group := metadata.row_group(0)).num_rows < _MANY_ROWS:
            return []
        return [
            column.path_in_schema
            for column in map(group.column, range(group.num_columns))
            if column.physical_type == "BYTE_ARRAY"
            and column.has_dictionary_page
            and column.total_uncompressed_size < _CODE_BYTES * group.num_rows
        ]

    def _open(self, coded: Sequence[str] = ()) -> pq.ParquetFile:
        # Nanoseconds, the default for INT96, cannot hold a date such as 9999-12-31.
        return pq.ParquetFile(
            self.path,
            buffer_size=1 << 20,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            read_dictionary=coded,
        )

    def _names(self, file: pq.ParquetFile) -> dict[str, str]:
        """By name in the file, the name under which each column is read."""
        stored = flatten(file.schema_arrow.empty_table()).column_names
        renamed = {name: name for name in stored} if self.renamed is None else self.renamed
        return {
            name: renamed[name] for name in stored if name in renamed and renamed[name] not in self.constants
        }

    def _without_deleted(self, table: pa.Table, first: int) -> Records:
        rows = np.arange(first, first + len(table))
        if self.present is None:
            return numbered(rows, table)
        kept = np.ones(len(table), bool)
        known = self.present[first - 1 : first - 1 + len(table)]
        kept[: len(known)] = known
        return numbered(rows[kept], table.filter(kept))


def _as_named(table: pa.Table, names: Mapping[str, str], instants: set[str]) -> pa.Table:
    columns = [
        (names[name], column.cast(pa.timestamp("us", "UTC")) if name in instants else column)
        for name, column in zip(table.column_names, table.columns, strict=True)
        if name in names
    ]
    return pa.table([column for _, column in columns], [name for name, _ in columns])
