"""Tell a new edition of a file, which repeats its rows, from the file that follows it after a rotation."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

import pyarrow as pa

from streamfair.events import Records, Wanted
from streamfair.events.documents import DocumentReader
from streamfair_connectors.files.content import CheckedFile
from streamfair_connectors.files.formats import read_file
from streamfair_connectors.files.reading import Request

_ROWS = 200_000  # of each file that are compared
_RUN_LENGTHS = (1, 4, 16, 32)  # rows; where single rows recur by chance, runs of them do not
_MANY = 0.3  # of the shorter file
_FEWEST = 3
_CHANCE = 1e-4  # that files with no row in common are taken for editions


class Overlap(Enum):
    none = auto()
    unclear = auto()  # many rows look the same, as they might by chance
    certain = auto()


def find_overlap(old: Path, new: Path, request: Request) -> Overlap:
    """Only the wanted values are compared, so another layout or an export's own date makes no difference."""
    old_rows, new_rows = _row_hashes(old, request), _row_hashes(new, request)
    overlap = Overlap.none
    for length in _RUN_LENGTHS:
        old_runs, new_runs = Counter(_runs(old_rows, length)), set(_runs(new_rows, length))
        shared = len(new_runs & old_runs.keys())
        if shared <= _MANY * min(len(old_runs), len(new_runs)):
            break
        if shared >= _FEWEST and _log_chance(old_runs, len(new_runs), shared) / length < math.log(_CHANCE):
            return Overlap.certain
        overlap = Overlap.unclear
    return overlap


def _log_chance(old_runs: Counter[int], drawn: int, shared: int) -> float:
    """Chernoff's bound on `shared` of `drawn` unrelated runs being among the old ones.

    One run is among them about as often as an old run has a twin there, which is Good and Turing's estimate.
    """
    twins = sum(count for count in old_runs.values() if count > 1)
    expected = drawn * (twins + 1) / (old_runs.total() + 1)
    return shared * math.log(math.e * expected / shared)


def _runs(rows: list[int], length: int) -> list[int]:
    return [hash(tuple(rows[start : start + length])) for start in range(len(rows) - length + 1)]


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
