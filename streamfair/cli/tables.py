"""Show the blocks of a report on the terminal. Charts, and the notes that explain tables, are for pages."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from streamfair.cli.console import say, show_table
from streamfair.report.page import (
    UNDEFINED,
    Badge,
    Bar,
    Block,
    Cell,
    Figure,
    Link,
    Section,
    Table,
    Text,
    Tiles,
)

if TYPE_CHECKING:
    from streamfair.results.assessment import Assessment
    from streamfair.results.record import Report

_NARROWEST = 9  # characters, into which a column's name can be wrapped
_PADDING = 2
_STYLES = {"ok": "green", "breach": "bold red"} | dict.fromkeys(
    ("watch", "drift", "blindness", "too_few"), "yellow"
)


def show_assessment(assessment: "Assessment") -> None:
    from streamfair.report.summary import assessment_sections

    show(assessment_sections(assessment))


def show_report(report: "Report") -> None:
    from streamfair.report.summary import report_sections

    show(report_sections(report))


def show(sections: Iterable[Section]) -> None:
    for place, section in enumerate(section for section in sections if section.blocks):
        if place:
            say()
        if section.title:
            say(section.title, "bold")
        for block in section.blocks:
            _show_block(block)


def _show_block(block: Block) -> None:
    match block:
        case Text(text, status):
            say(text, _STYLES.get(status or ""))
        case Tiles(tiles):
            for tile in tiles:
                say(f"{tile.label}: {_plain(tile.value)}. {tile.note}", _STYLES.get(tile.status or ""))
        case Table(rows=rows) if rows:
            _show_table(block)


def _show_table(table: Table) -> None:
    titled = zip(table.header, zip(*table.rows, strict=True), strict=True)
    columns = [(name, cells) for name, cells in titled if name]  # A column of bars has no name.
    texts = _fit([cells for _, cells in columns])
    words = takewhile(lambda column: not isinstance(column[1][0], Figure), columns)
    if table.title:
        say()
        say(table.title)
    left = len(list(words)) or len(columns)
    show_table([name for name, _ in columns], zip(*texts, strict=True), left=left)


def _fit(columns: Sequence[Sequence[Cell]]) -> list[list[str]]:
    """The columns as text. On a narrow terminal, only the last column with intervals keeps them."""
    texts = [[_text(cell) for cell in cells] for cells in columns]
    bare = [
        [_text(Figure(cell.text) if isinstance(cell, Figure) else cell) for cell in cells]
        for cells in columns
    ]
    if sys.stdout.isatty() and _width(texts) > shutil.get_terminal_size().columns:
        with_intervals = [place for place, own in enumerate(texts) if own != bare[place]]
        for place in with_intervals[:-1]:
            texts[place] = bare[place]
    return texts


def _width(columns: Iterable[Iterable[str]]) -> int:
    return sum(max(_NARROWEST, *map(len, texts)) + _PADDING for texts in columns)


def _plain(text: str) -> str:
    return "-" if text == UNDEFINED else text


def _text(cell: Cell) -> str:
    match cell:
        case Figure(text, aside):
            return f"{_plain(text)} ({aside})" if aside else _plain(text)
        case Badge(status, text):
            return text or status
        case Bar():
            return ""
        case Link():
            return cell.text
        case _:
            return cell
