"""Rewrite a file's numbers and dates in their standard form. What is ambiguous is never guessed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from streamfair._columns.decimals import EITHER, SPACES, by_mark, plainly_written
from streamfair._columns.features import parse_number
from streamfair.errors import InputError
from streamfair.events import timestamps, values
from streamfair.events.time_patterns import usual_times
from streamfair_connectors.files.reading import Request, option

_NUMBERS_SAMPLED = 4_096  # of each block
_STRAY_SHARE = 0.1  # of a growing column; fewer odd numbers than this do not stop the stream

_NUMERIC_ORDERS = ("%d/%m/", "%m/%d/", "%d.%m.", "%d-%m-", "%m-%d-")
_DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *(order + year for order in _NUMERIC_ORDERS for year in ("%Y", "%y")),
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y"),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_LATE_DAY = "(1[3-9]|2[0-9]|3[01])"
_MONTH = "(0?[1-9]|1[0-2])"
# The dates that can be read in only one order.
_ORDERS = {
    "day": rf"^\s*{_LATE_DAY}[/.-]{_MONTH}[/.-]\d",
    "month": rf"^\s*{_MONTH}[/.-]{_LATE_DAY}[/.-]\d",
}
_DATES_SAMPLED = 60
_SERIAL = "a spreadsheet's day number"
_SERIAL_EPOCH = datetime(1899, 12, 30)
_SERIAL_DAYS = (25_569, 80_000)  # from 1970 to 2119


@dataclass
class _Evidence:
    """What a column's numbers have shown of their decimal mark."""

    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)  # by mark, the numbers that only it explains
    examples: dict[str, str] = field(default_factory=dict)

    @property
    def marks(self) -> set[str]:
        return set(self.counts) - {EITHER}

    def add(self, column: pa.Array) -> None:
        self.rows += len(column)
        if not _has_any(column, ".,"):
            return
        marked = pc.or_(pc.match_substring(column, "."), pc.match_substring(column, ","))
        for mark, found in by_mark(column.filter(marked)[:_NUMBERS_SAMPLED]).items():
            if len(found):
                self.counts[mark] += len(found)
                self.examples.setdefault(mark, found[0].as_py().strip())


class Speller:
    """Learns how each column is spelled from the first rows that show it, wherever they are."""

    def __init__(self, request: Request, delimiter: str = ",") -> None:
        self._request = request
        self._delimiter = delimiter
        self._evidence = {path: _Evidence() for path in request.wanted.numbers}
        self._marks: dict[str, str] = dict.fromkeys(request.wanted.numbers, request.options.decimal or ".")
        self._assumed: set[str] = set()  # the columns in which 1.234 was read as a fraction, on no evidence
        self._undecided_time = request.wanted.time
        self._date_pattern: str | None = None
        self._orders = Counter[str]()  # the dates with the day first, and with the month

    def learn(self, cells: Mapping[str, pa.Array]) -> None:
        """Look at the next rows. It is an error if they could be read in two ways."""
        if self._request.options.decimal is None:
            undecided = [path for path in self._evidence if self._is_undecided(path)]
            for path in undecided:
                self._evidence[path].add(cells[path])
            for path in undecided:
                self._marks[path] = self._choose_mark(path)
        if self._undecided_time:
            self._learn_dates(self._undecided_time, cells[self._undecided_time])
        if (self._date_pattern or "").startswith(_NUMERIC_ORDERS) and (time := self._request.wanted.time):
            self._check_one_order(time, cells[time])

    def respell(self, cells: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        columns = dict(cells)
        for path, mark in self._marks.items():
            columns[path] = _standard_numbers(cells[path], mark, is_known=self._is_known(path))
        if self._date_pattern and (path := self._request.wanted.time or ""):
            columns[path] = _standard_dates(cells[path], self._date_pattern)
        return columns

    def _is_undecided(self, path: str) -> bool:
        marks = self._evidence[path].marks
        return not marks or (path in self._assumed and "." not in marks)

    def _possible_marks(self, path: str) -> set[str]:
        """Those that the column has shown, or else those of the other columns."""
        return self._evidence[path].marks or set().union(*(other.marks for other in self._evidence.values()))

    def _is_known(self, path: str) -> bool:
        evidence = self._evidence[path]
        has_mark = bool(self._request.options.decimal or self._possible_marks(path))
        return has_mark or "," not in evidence.examples.get(EITHER, "")

    def _choose_mark(self, path: str) -> str:
        evidence, marks = self._evidence[path], self._possible_marks(path)
        if path in self._assumed:
            self._check_assumption(path)
            return "."
        if len(marks) == 1:
            return marks.pop()
        # With no evidence, 1.234 is a fraction, except among semicolons, and 1,234 could be either.
        either = evidence.examples.get(EITHER, "")
        if len(evidence.marks) > 1:
            odd = min(".,", key=evidence.counts.__getitem__)
        elif "," in either or (either and self._delimiter == ";"):
            odd = EITHER
        else:
            if either:
                self._assumed.add(path)
            return "."
        if not self._request.growing or evidence.counts[odd] > _STRAY_SHARE * evidence.rows:
            raise InputError(
                f"In {path!r}, {evidence.examples[odd]!r} could be read two ways. Name the decimal mark with "
                f"{option('decimal')}."
            )
        return "," if odd == "." else "."

    def _check_assumption(self, path: str) -> None:
        """Numbers that were handed over cannot be read anew when decimal commas show after all."""
        evidence = self._evidence[path]
        witnesses = [evidence] if evidence.marks else self._evidence.values()
        commas = sum(witness.counts[","] for witness in witnesses)
        tolerated = _STRAY_SHARE * (evidence.counts[EITHER] + evidence.counts["."])
        if commas > (tolerated if self._request.growing else 0):
            raise InputError(
                f"In {path!r}, {evidence.examples[EITHER]!r} was read as a fraction, but later numbers have "
                f"decimal commas. Name the mark with {option('decimal')}. If it is the comma, what a monitor "
                "has counted so far is wrong: set another [state] path to count afresh."
            )

    def _check_one_order(self, path: str, column: pa.Array) -> None:
        """Where both orders occur, nothing tells which one 01/02 is in. A single slip costs only its time."""
        for order, pattern in _ORDERS.items():
            self._orders[order] += pc.match_substring_regex(column, pattern).true_count
        tolerated = _STRAY_SHARE * self._orders.total() if self._request.growing else 0
        if min(self._orders.values()) > max(tolerated, 1):
            raise InputError(
                f"In {path!r}, {self._orders['day']:,} dates have the day first and "
                f"{self._orders['month']:,} the month, so one such as 01/02 could be either. Write them all "
                f"in one order, or name the right one with {option('time_format')}."
            )

    def _learn_dates(self, path: str, column: pa.Array) -> None:
        cells = pc.utf8_trim_whitespace(column.unique())
        cells = cells.filter(pc.not_equal(cells, ""))
        sample = cells[:: len(cells) // _DATES_SAMPLED + 1].to_pylist() + cells[-1:].to_pylist()
        if not sample:
            return
        is_standard = 2 * (timestamps.times(sample, "UTC") >= 0).sum() > len(sample)
        self._date_pattern = None if is_standard else _date_pattern(path, sample)
        if is_standard or self._date_pattern or len(cells) >= _DATES_SAMPLED:
            self._undecided_time = None


def _has_any(column: pa.Array, characters: str) -> bool:
    """A quick look at a text column's bytes. It may say yes for a character that ends in the same byte."""
    data = bytes(column.buffers()[2] or b"")
    return any(character.encode()[-1] in data for character in characters)


def _standard_numbers(column: pa.Array, mark: str, is_known: bool) -> pa.Array:
    """Numbers with a decimal point and nothing between the thousands. Other cells stay as they are."""
    if not is_known or (mark == "." and not _has_any(column, f",{SPACES}")):
        return column
    return plainly_written(column, mark)


def _standard_dates(column: pa.Array, pattern: str) -> pa.Array:
    """`_iso` for a whole column. Times of day make most cells distinct, so Arrow reads those that it can."""
    stamps = pa.nulls(len(column), pa.timestamp("s"))
    for clock in _CLOCKS[1:] if _has_any(column, ":") else ():
        if stamps.null_count:
            stamps = pc.coalesce(stamps, usual_times(column, pattern + clock))
    others = values.text(pc.if_else(stamps.is_null(), column, None), partial(_iso, pattern))
    return pc.coalesce(pc.replace_substring(stamps.cast(pa.string()), " ", "T"), others.cast(pa.string()))


def _date_pattern(path: str, cells: Sequence[str]) -> str | None:
    """The one pattern that fits the most cells, if it fits over half."""
    fits = {
        pattern: len([cell for cell in cells if _iso(pattern, cell) != cell])
        for pattern in [*_DATES, _SERIAL]
    }
    most = max(fits.values())
    if 2 * most <= len(cells):
        return None
    first, *others = [pattern for pattern in fits if fits[pattern] == most]
    if others:
        raise InputError(
            f"In {path!r}, {cells[0]!r} could be {first} or {others[0]}. Say which with "
            f"{option('time_format')}, and add the time of day if there is one, as in ' %H:%M'."
        )
    return first


def _iso(pattern: str, cell: str | None) -> str | None:
    """A date in ISO 8601, or the cell as it is if the pattern does not fit."""
    text = (cell or "").strip()
    if pattern == _SERIAL:
        days = parse_number(text.replace(",", "."))
        if not _SERIAL_DAYS[0] <= days < _SERIAL_DAYS[1]:
            return cell
        return str(_SERIAL_EPOCH + timedelta(seconds=round(days * 86_400)))
    if pattern == "%Y%m%d" and len(text) < len("YYYYMMDD"):
        return cell
    # A month's name may be short in one row and long in the next.
    for date in dict.fromkeys([pattern, pattern.replace("%b", "%B")]):
        for clock in _CLOCKS if ":" in text else _CLOCKS[:1]:
            with suppress(ValueError):
                return datetime.strptime(text, date + clock).isoformat()
    return cell
