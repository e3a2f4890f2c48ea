"""Read a sheet of an Excel or OpenDocument workbook, through calamine. The sheet is held in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from streamfair.errors import InputError
from streamfair.settings import suggest
from streamfair_connectors.files.columns import check_identical, choose_columns
from streamfair_connectors.files.header import SAMPLE_ROWS, TITLE_ROWS, Row, find_header, names_found
from streamfair_connectors.files.reading import Batches, Request, UnfinishedError, numbered, option
from streamfair_connectors.files.spelling import Speller

_BATCH = 20_000  # rows


def read_workbook(path: Path, request: Request) -> Batches:
    """Rows are numbered as the sheet shows them. A formula gives the value that was saved with it."""
    try:
        with path.open("rb") as file:
            sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), request)
    except PasswordError:
        raise InputError("It is a workbook with a password. Save a copy without one.") from None
    except CalamineError:
        raise UnfinishedError(
            "It is a zip archive, or a spreadsheet that is damaged or not whole. Unpack it, or save it again."
        ) from None
    top = _first_rows(sheet, (request.options.skip_rows or 0) + TITLE_ROWS + SAMPLE_ROWS)
    header = find_header(top, request)
    chosen = choose_columns(header.names, request.wanted)
    numbers = Speller(replace(request, wanted=replace(request.wanted, time=None)))
    dates = Speller(replace(request, wanted=replace(request.wanted, numbers=())))
    rows = islice(enumerate(_rows(sheet), start=1), header.rows, None)
    filled = ((number, row) for number, row in rows if row.count("") < len(row))
    while batch := list(islice(filled, _BATCH)):
        typed_in, shown = {}, {}
        for name, positions in chosen.items():
            copies = [
                pa.array([_text(row[position]) for _, row in batch], pa.string()) for position in positions
            ]
            check_identical(name, copies)
            shown[name] = copies[0]
            is_text = [isinstance(row[positions[0]], str) for _, row in batch]
            typed_in[name] = pc.if_else(is_text, copies[0], None)
        # Only text can have a decimal comma: the number 1.234 is never a thousand and more.
        numbers.learn(typed_in)
        cells = {name: pc.coalesce(text, shown[name]) for name, text in numbers.respell(typed_in).items()}
        dates.learn(cells)
        yield numbered(np.array([number for number, _ in batch]), pa.table(dates.respell(cells)))


def _choose_sheet(workbook: CalamineWorkbook, request: Request) -> CalamineSheet:
    """The sheet that is named, or else the only visible one that has the wanted columns."""
    if request.options.sheet is not None:
        name = _sheet_name(str(request.options.sheet), workbook.sheet_names)
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    visible = [
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in visible if sheet.height]
    if not sheets:
        raise InputError(
            f"Its visible sheets are empty. To read a hidden one, name it with {option('sheet')}."
        )
    merits = [
        (max(names_found(_first_rows(sheet, TITLE_ROWS), request.wanted)), min(sheet.height, sheet.width) > 1)
        for sheet in sheets
    ]
    best = [sheet for sheet, merit in zip(sheets, merits, strict=True) if merit == max(merits)]
    if len(best) > 1:
        listed = ", ".join(repr(sheet.name) for sheet in best)
        raise InputError(
            f"It has several sheets that could be meant: {listed}. Name one with {option('sheet')}."
        )
    return best[0]


def _sheet_name(given: str, names: Sequence[str]) -> str:
    for name in names:
        if name.strip().casefold() == given.strip().casefold():
            return name
    if given.isdecimal() and 1 <= int(given) <= len(names):
        return names[int(given) - 1]
    raise InputError(f"There is no sheet {given!r}. {suggest(given, names)}")


def _rows(sheet: CalamineSheet) -> Iterator[Sequence[object]]:
    """From the sheet's first row, and from its first column that has a value."""
    return iter(sheet.iter_rows() if sheet.height else ())


def _first_rows(sheet: CalamineSheet, limit: int) -> list[Row]:
    return [[_text(cell).strip() for cell in row] for row in islice(_rows(sheet), limit)]


def _text(cell: object) -> str:
    """A cell as the spreadsheet would export it, so that its type does not depend on its neighbors."""
    if isinstance(cell, float):
        # Spreadsheets show 15 digits, so that 0.1 * 7 is 0.7 and not above it.
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return cell.isoformat() if isinstance(cell, date) else str(cell)
