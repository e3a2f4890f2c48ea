"""Fit a row with too few or too many cells to its table, where the cells that are read stay in place."""

import re
from collections.abc import Sequence

from streamfair_connectors.files.dialect import Dialect
from streamfair_connectors.files.header import Row

_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 1_000
_DIGITS = re.compile(r"\d+")


class RowFitter:
    """Knows each column by the forms of its first values, in which all digits are alike.

    Examples
    --------
    >>> fitter = RowFitter(Dialect(","), width=4, last_read=2)
    >>> fitter.learn(b"A1,f,approved,\\n")
    >>> fitter.fit(["A2", "f", "denied"])
    ['A2', 'f', 'denied', '']
    >>> fitter.fit(["A3", "f", "denied", "debt", " low income"])
    ['A3', 'f', 'denied', 'debt']
    >>> fitter.fit(["A", "4", "f", "approved", ""]) is None
    True
    """

    def __init__(self, dialect: Dialect, width: int, last_read: int) -> None:
        self._dialect = dialect
        self._width = width
        self._last_read = last_read
        self._sample = b""
        self._forms: list[set[str]] = []  # by column; found when first needed, as most files never do

    def learn(self, block: bytes) -> None:
        if room := _SAMPLE_BYTES - len(self._sample):
            self._sample += block[:room]
            self._forms = []

    def fit(self, cells: Sequence[str]) -> list[str] | None:
        """The row at the table's width, or None if it is damaged."""
        if len(cells) < 2:
            return None
        if len(cells) <= self._width:
            return [*cells, *[""] * (self._width - len(cells))]
        return list(cells[: self._width]) if self._is_in_place(cells) else None

    def _is_in_place(self, cells: Row) -> bool:
        """Whether the stray delimiters come after the last cell that is read."""
        last = self._last_read
        could_be_shifted = cells[last + 1 : last + 1 + len(cells) - self._width]
        if last == self._width - 1 and any(cell.strip() for cell in could_be_shifted):
            return False
        # A phrase that was cut at a comma goes on with a space.
        is_cut = not cells[last].startswith(" ") and cells[last + 1].startswith(" ")
        if is_cut or any(self._is_usual(cell, last) for cell in could_be_shifted):
            return False
        return self._is_usual(cells[last], last) or self._follows_a_code(cells)

    def _follows_a_code(self, cells: Row) -> bool:
        """A value may occur only in long rows, as when every denial has a reason with a comma in it."""
        before = self._last_read - 1
        if before < 0 or not self._is_usual(cells[before], before):
            return False
        is_free_text = any(not form or " " in form for form in self._forms[before])
        return not is_free_text and not self._is_usual(cells[self._last_read], before)

    def _is_usual(self, cell: str, column: int) -> bool:
        if not self._forms:
            rows = [row for row in self._dialect.rows(self._sample, _SAMPLE_ROWS) if len(row) == self._width]
            self._forms = [{_form(row[position]) for row in rows} for position in range(self._width)]
        return _form(cell) in self._forms[column]


def _form(cell: str) -> str:
    return _DIGITS.sub("0", cell.strip())
