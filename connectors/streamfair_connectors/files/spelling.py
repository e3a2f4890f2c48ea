"""Rewrite a CSV file's numbers and dates in their standard form. What is ambiguous is never guessed."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from streamfair.errors import InputError
from streamfair.events import Wanted, timestamps, values

Respell = Callable[[pa.Array], pa.Array]

_SPACES = " \u00a0\u202f'"
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
# By decimal mark, the numbers that can be written with it.
_NUMBERS = {
    mark: rf"^\s*[+-]?([1-9]\d{{0,2}}({thousands}\d{{3}})+|\d*)([{mark}]\d+)?([eE][+-]?\d+)?\s*$"
    for mark, thousands in _THOUSANDS.items()
}
_DATES = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *(
        order.replace("Y", year)
        for order in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
        for year in "Yy"
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_SERIAL = "a spreadsheet's day number"


def respellers(
    samples: Mapping[str, Sequence[str]], wanted: Wanted, decimal: str | None, separator: str
) -> dict[str, Respell]:
    """By column, a function that rewrites it, chosen from a sample of its cells."""
    marks = {path: _marks(samples[path]) for path in wanted.numbers}
    elsewhere = {mark for found in marks.values() for mark in found if mark}
    rewrites: dict[str, Respell] = {}
    for path, found in marks.items():
        choices = {decimal} if decimal else found.keys() - {""} or elsewhere
        # With no evidence, 1.234 is a fraction, except among semicolons, and 1,234 could be either.
        doubtful = found.get("", "") if "," in found.get("", "") or separator == ";" else ""
        if len(choices) != 1 and (example := doubtful or found.get(",")):
            raise InputError(
                f"In {path!r}, {example!r} could be read two ways. Name the decimal mark with --decimal, "
                "or `decimal` in the config."
            )
        rewrites[path] = partial(_numbers, "," if choices == {","} else ".")
    if wanted.time and (pattern := _date_pattern(wanted.time, samples[wanted.time])):
        rewrites[wanted.time] = partial(values.text, meaning=partial(_iso, pattern))
    return rewrites


def _marks(sample: Sequence[str]) -> dict[str, str]:
    """An example of each decimal mark that a cell proves; under "", one that fits both."""
    found: dict[str, str] = {}
    for cell in dict.fromkeys(cell for cell in sample if "," in cell or "." in cell):
        fits = [mark for mark, pattern in _NUMBERS.items() if re.match(pattern, cell)]
        if fits:
            found.setdefault("" if len(fits) > 1 else fits[0], cell)
    return found


def _numbers(mark: str, column: pa.Array) -> pa.Array:
    data = bytes(column.buffers()[2] or b"")
    if mark == "." and not any(separator.encode()[-1] in data for separator in f",{_SPACES}"):
        return column
    bare = pc.replace_substring(pc.replace_substring_regex(column, _THOUSANDS[mark], ""), mark, ".")
    return pc.if_else(pc.match_substring_regex(column, _NUMBERS[mark]), bare, column)


def _date_pattern(path: str, sample: Sequence[str]) -> str | None:
    """The one pattern that fits the most cells, or None where the standard reading does."""
    cells = list(dict.fromkeys(filter(None, sample)))
    cells = cells[:: len(cells) // 60 + 1] + cells[-1:]
    standard = int((timestamps.times(cells, "UTC") >= 3e7).sum())  # from 1971: 45306 and 20240115 are days
    if 2 * standard > len(cells):
        return None
    fits = {pattern: sum(_iso(pattern, cell) != cell for cell in cells) for pattern in [*_DATES, _SERIAL]}
    best = [pattern for pattern, n in fits.items() if n == max(fits.values()) and 2 * n > len(cells)]
    if len(best) > 1:
        raise InputError(
            f"In {path!r}, {cells[0]!r} could be {best[0]} or {best[1]}. Say which with --time-format, or "
            "`time_format` in the config, and add the time of day if there is one, as in ' %H:%M'."
        )
    return best[0] if best else None


def _iso(pattern: str, cell: str | None) -> str | None:
    text = (cell or "").strip()
    if pattern == _SERIAL:
        days = values.number(text.replace(",", "."))
        return (
            str(datetime(1899, 12, 30) + timedelta(seconds=round(days * 86_400)))
            if 25_569 <= days < 80_000
            else cell
        )
    for clock in _CLOCKS if ":" in text else _CLOCKS[:1]:
        with suppress(ValueError):
            if pattern != "%Y%m%d" or len(text) >= 8:
                return datetime.strptime(text, pattern + clock).isoformat()
    return cell
