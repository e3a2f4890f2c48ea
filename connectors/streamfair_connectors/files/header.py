"""Find the header among the first rows of a sheet or a text file, below any title.

The header is the row that names the wanted columns. Where none does, it is the first full row, unless that
row reads like the ones below it.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from logging import getLogger

import pyarrow as pa
import pyarrow.compute as pc

from streamfair._columns.values import column_key
from streamfair.errors import InputError
from streamfair.events import Wanted
from streamfair_connectors.files.reading import Request, UnfinishedError, option

log = getLogger(__name__)

Row = Sequence[str]  # cells without the space around them

TITLE_ROWS = 50  # the header is looked for among this many
SAMPLE_ROWS = 300  # by which a column's usual values are known
_NAMES_SOUGHT = 3  # in one line, by a quick look for a header
_FEW_ROWS = 30  # in fewer, a value of a column may well occur only once
_NUMBER_OR_DATE = re.compile(r"[\W_]*\d[\d\W_TZeE]*")


@dataclass(frozen=True)
class Header:
    names: list[str]  # one for each column; empty for a column that has none
    rows: int  # above the first row of data


def names_found(rows: Sequence[Row], wanted: Wanted) -> list[int]:
    """For each row that could be the header, how many of the wanted columns it names."""
    keys = set(map(column_key, wanted.paths))
    return [len(keys.intersection(map(column_key, row))) if keys else 0 for row in rows[:TITLE_ROWS]]


def find_header(rows: Sequence[Row], request: Request) -> Header:
    """The header of a table that begins with `rows`. `skip_rows` and `columns` overrule the guess."""
    options = request.options
    filled = [number for number in range(options.skip_rows or 0, len(rows)) if any(rows[number])]
    if not filled:
        below = f" below row {options.skip_rows}" if options.skip_rows else ""
        raise UnfinishedError(f"It is empty{below}. Give a file with a header and some rows.")
    first = filled[0]
    if options.columns:
        names = [name.strip() for name in options.columns]
        has_header = list(map(column_key, rows[first])) == list(map(column_key, names))
        first = first + 1 if has_header else first
        return Header(_fit_to_rows(names, rows[first:]), first)
    if options.skip_rows is None:
        first = _guess_header(rows, request.wanted)
        if not request.wanted.paths and _could_be_data(rows[first], rows[first + 1 :]):
            log.warning(
                "Row %d is taken as the header, though it could be a row of data. If it is, name the columns "
                "with %s.",
                *(first + 1, option("columns")),
            )
    return Header(_fit_to_rows(list(rows[first]), rows[first + 1 :]), first + 1)


def _guess_header(rows: Sequence[Row], wanted: Wanted) -> int:
    found = names_found(rows, wanted)
    if any(found):
        # A title may name a column too, but it fills fewer cells.
        best = [number for number, n in enumerate(found) if n == max(found)]
        number = max(best, key=lambda number: _is_full(rows[number], rows))
    else:
        number = _first_full_row(rows)
    row, below = rows[number], rows[number + 1 :]
    if any(found):  # A header in another order would make the names look like values.
        below = [other for other in below if other == row or not names_columns(other, row, wanted.paths)]
    keys = set(map(column_key, wanted.paths))
    likeness = _likeness(row, below)
    is_named = any(column_key(cell) in keys and not like for cell, like in zip(row, likeness, strict=True))
    is_numbered = list(row) == [str(position) for position in range(len(row))]  # as pandas names columns
    if not is_named and not is_numbered and likeness.count(True) > likeness.count(False):
        raise InputError(
            f"It seems to have no header: row {number + 1} reads like the rows below it. Name its {len(row)} "
            f"columns with {option('columns')}. If that row is the header, give --skip-rows {number}."
        )
    return number


def _could_be_data(row: Row, below: Sequence[Row]) -> bool:
    """A word above a column of numbers is a name. Among words, only many rows can show that it is."""
    likeness = _likeness(row, below)
    for position, like in enumerate(likeness):
        if like is False and _are_numbers([other[position] for other in below if position < len(other)]):
            return False
    return len(below) < _FEW_ROWS or True in likeness or False not in likeness


def _are_numbers(column: Sequence[str]) -> bool:
    values = [value for value in column if value]
    return 2 * len([value for value in values if _NUMBER_OR_DATE.fullmatch(value)]) > len(values)


def _is_full(row: Row, rows: Sequence[Row]) -> bool:
    """Whether a row fills over half as many cells as the rows usually do."""
    counts = sorted(_filled(other) for other in rows if any(other))
    return 2 * _filled(row) > counts[len(counts) // 2]


def _filled(row: Row) -> int:
    return len(row) - list(row).count("")


def _last_filled(row: Row) -> int:
    return max((position for position, cell in enumerate(row) if cell), default=-1)


def _first_full_row(rows: Sequence[Row]) -> int:
    """The first row that reaches the last column, unless one above it is as much like a header."""
    ((last_column, _),) = Counter(_last_filled(row) for row in reversed(rows) if any(row)).most_common(1)
    candidates = []
    for number, row in enumerate(rows[:TITLE_ROWS]):
        if _is_full(row, rows):
            candidates.append(number)
            if _last_filled(row) >= last_column:
                break
    if not candidates:
        raise InputError(f"No header is among its first {TITLE_ROWS} rows. Give {option('skip_rows')}.")

    def possible_names(number: int) -> int:
        row = rows[number]
        pairs = zip(row, _likeness(row, rows[number + 1 :]), strict=True)
        return len([cell for cell, like in pairs if cell and not like])

    return max(candidates, key=possible_names)


def _likeness(row: Row, below: Sequence[Row]) -> list[bool | None]:
    """For each cell, whether it is like the values below it. None says that they give no sign."""
    others = [other for other in below[:SAMPLE_ROWS] if len(other) >= len(row)]
    if _is_repeated_header(row, others):
        others = [other for other in others if other[1:] != row[1:]]
    return [_is_like(cell, [other[position] for other in others]) for position, cell in enumerate(row)]


def _is_repeated_header(row: Row, others: Sequence[Row]) -> bool:
    """Files that were joined end to end repeat their header, and no other row shares its cells."""
    different = [other for other in others if other[1:] != row[1:]]  # the first may have a byte-order mark
    shares_a_cell = any(
        cell and cell == own for other in different for cell, own in zip(other, row, strict=False)
    )
    return bool(different) and not shares_a_cell and 3 * len(different) > 2 * len(others)


def _is_like(cell: str, column: Sequence[str]) -> bool | None:
    values = [value for value in column if value]
    if not cell or not values:
        return None
    if cell in values:
        return True
    if _are_numbers(values):
        return bool(_NUMBER_OR_DATE.fullmatch(cell))
    has_few_values = 2 * len(set(values)) <= len(values)
    return False if has_few_values else None


def _fit_to_rows(names: list[str], below: Sequence[Row]) -> list[str]:
    """The header or the rows may end in a delimiter that the other lacks."""
    rows = [row for row in below if any(row)]
    if not rows:
        return names
    ((width, _),) = Counter(map(len, rows)).most_common(1)
    usual = [row for row in rows if len(row) == width]
    if not any(names[width:]) and not any(any(row[len(names) :]) for row in usual):
        return (names + [""] * width)[:width]
    if len(usual) > 1 and all(len(row) != len(names) for row in rows):
        raise InputError(
            f"It has {len(names)} column names, but its rows have {width} cells. Check the delimiter "
            f"({option('delimiter')}), or name all {width} with --columns and pass over any header with "
            "--skip-rows."
        )
    return names


def may_name_columns(text: bytes, delimiter: str, names: Sequence[str], wanted: Collection[str]) -> bool:
    """A quick look at many lines. If it is false, so is `names_columns` for each of them.

    >>> [may_name_columns(text, ",", ["id", "Sex"], ["sex"]) for text in (b"id,f\\n", b'1,f\\nSEX,"id"\\n')]
    [False, True]
    """
    keys = _keys(names)
    needed = max(2, min(len(set(map(column_key, wanted))), len(keys) // 2 + 1, _NAMES_SOUGHT))
    spellings = keys | {name.strip() for name in names if column_key(name) in keys}
    patterns = [r"[\s_.-]+".join(map(_escaped, re.split(r"[\s_.-]+", name))) for name in spellings]
    padding = r"""[\s\pZ"'\x{feff}]*"""
    cell = f"{padding}({'|'.join(patterns)}){padding}"
    mark = _escaped(delimiter)
    pattern = rf"(^|[\r\n{mark}]){cell}(({mark}[^\n]*)?{mark}{cell}){{{needed - 1}}}($|[\r\n{mark}])"
    try:
        return bool(pc.match_substring_regex(pa.scalar(text, pa.string()), pattern, ignore_case=True).as_py())
    except pa.ArrowInvalid:  # The names are too many for one pattern.
        return True


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)


def _keys(names: Sequence[str]) -> set[str]:
    return {column_key(name) for name in names if name and not _NUMBER_OR_DATE.fullmatch(name)}


def names_columns(row: Row, names: Sequence[str], wanted: Collection[str]) -> bool:
    """Whether a later row is a header too: it has all `wanted` names, or most of the first header's."""
    keys = _keys(names)
    found = keys.intersection(column_key(cell.lstrip("\ufeff")) for cell in row)
    return len(found) > 1 and (found >= set(map(column_key, wanted)) or 2 * len(found) > len(keys))
