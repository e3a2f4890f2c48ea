"""Tell a new edition of a file, which repeats its rows, from the file that follows it after a rotation."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from streamfair.events import Records, Wanted
from streamfair.events.documents import DocumentReader
from streamfair_connectors.files.content import CheckedFile
from streamfair_connectors.files.formats import read_file
from streamfair_connectors.files.reading import Request

_ROWS = 200_000  # of each file that are compared
_MANY = 0.3  # of the distinct rows of the shorter file
_FEW_ROWS = 100  # a sequel's first rows may match the last ones before it, from the same second


def may_repeat_rows(old: Path, new: Path, request: Request) -> bool:
    """Only the wanted values are compared, so another layout or an export's own date makes no difference."""
    old_rows, new_rows = set(_row_hashes(old, request)), set(_row_hashes(new, request))
    return len(old_rows & new_rows) > _MANY * min(len(old_rows), max(len(new_rows), _FEW_ROWS))


def _row_hashes(path: Path, request: Request) -> list[int]:
    hashes: list[int] = []
    with path.open("rb", buffering=0) as handle:
        for batch in read_file(CheckedFile(path, handle, follow=False), replace(request, growing=True)):
            if not isinstance(batch, Records) or len(hashes) >= _ROWS:
                break
            hashes += map(hash, _rows(batch, request.wanted))
    return hashes[:_ROWS]


def _rows(records: Records, wanted: Wanted) -> Iterable[object]:
    if isinstance(records.values, pa.Table):
        return zip(*(column.to_pylist() for column in records.values.columns), strict=True)
    columns = DocumentReader(wanted.paths).read(records.values).columns.values()
    has_values = any(value is not None for column in columns for value in column)
    return zip(*columns, strict=True) if has_values else list(records.values.to_pylist())
