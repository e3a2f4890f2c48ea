"""Name each event's group and slice, after aliases and bins."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.features import parse_number
from streamfair._columns.groups import RESERVED, UNKNOWN, declared_keys
from streamfair._columns.non_answers import is_non_answer
from streamfair._columns.several import combined
from streamfair._columns.values import display_text, literal_key, literal_text
from streamfair.events import values
from streamfair.events.fields import Group

# The numbers that surveys and public files use for "not asked", "refused" and "not known".
_NEGATIVE_CODES = (-1, -7, -8, -9, -77, -88, -99, -999, -9999)
_HIGH_CODES = (777, 888, 997, 998, 999, 1111, 7777, 8888, 9997, 9998, 9999, 88888, 99999, 999999, 9999999)
# Ways to write a band of numbers. `low` and `high` belong to it, and `above` and `below` do not.
_BANDS = [
    re.compile(pattern.replace("N", r"\d+(?:\.\d+)?"), re.IGNORECASE)
    for pattern in (
        r"(?P<low>N) ?(?:-|\u2013|to) ?(?P<high>N)",
        r"(?P<low>N) ?(?:\+|(?:and|or) (?:over|older|above|more))",
        r"(?:>=|\u2265) ?(?P<low>N)",
        r"(?:>|over|above) ?(?P<above>N)",
        r"(?:<=|\u2264) ?(?P<high>N)",
        r"(?:<|under|below) ?(?P<below>N)",
    )
]
_FAR = 5  # times the highest edge, past which a high code cannot be meant as a value


def group_names(column: Any, group: Group) -> pa.Array:
    """The name of each value's group. A non-answer keeps its spelling, so that it can be listed."""
    if group.bins:
        return _binned(column, group)
    aliases = group.alias_names
    declared = declared_keys(group.declared)

    def renamed(text: str) -> str:
        return aliases.get(literal_key(text), text)

    def name_of(value: Any) -> str | None:
        name = combined(value, declared, renamed)
        return aliases.get(literal_key(value)) or (name and renamed(name))

    return values.text(column, name_of)


def _binned(column: Any, group: Group) -> pa.Array:
    amounts = values.numbers(column)
    places = np.searchsorted(group.bins, amounts, "right")
    names: list[str | None] = [*group.bin_names]
    unplaced = np.flatnonzero(~np.isfinite(amounts) | _is_code(amounts, group))
    if len(unplaced):
        own = [column[row] for row in unplaced] if isinstance(column, list) else column.take(unplaced)
        codes, distinct = factorize(own)
        places[unplaced] = len(names) + codes
        names += [_other_name(value, group) for value in distinct]
    return values.coded(places, names)


def _is_code(amounts: Array, group: Group) -> Array:
    """Which numbers are codes for a non-answer. A number that is listed under `values` never is."""
    codes = [code for code in _HIGH_CODES if code > _FAR * group.bins[-1] > 0]
    if group.bins[0] > 0:
        codes += _NEGATIVE_CODES
    meant = set(map(parse_number, group.values))
    outside = np.flatnonzero((amounts < 0) | (amounts > _FAR * group.bins[-1]))
    is_code = np.zeros(len(amounts), bool)
    is_code[outside] = np.isin(amounts[outside], [code for code in codes if code not in meant])
    return is_code


def _other_name(value: Any, group: Group) -> str | None:
    """The bin of a band that lies within one, or else a non-answer that shows which value fits none."""
    text = literal_text(value)
    if text is None or is_non_answer(text):
        return text
    if np.isfinite(parse_number(text)):
        return f"unknown (code {text})"
    band = next(filter(None, (pattern.fullmatch(text) for pattern in _BANDS)), None)
    if band is None:
        return f"unknown ({text} is no number)"
    ends = {name: float(end) for name, end in band.groupdict().items()}
    first = bisect_right(group.bins, ends.get("low", ends.get("above", -np.inf)))
    last = bisect_right(group.bins, ends.get("high", np.inf))
    if "below" in ends:
        last = bisect_left(group.bins, ends["below"])
    return group.bin_names[first] if first == last else f"unknown ({text} spans several bins)"


def slice_names(columns: Sequence[Any]) -> pa.Array:
    first, *others = map(_slice_part, columns)
    if not others:
        return values.text(first, display_text)
    codes, distinct = factorize(first)
    combinations = [[value] for value in distinct]
    for column in others:
        own_codes, own = factorize(column)
        codes, pairs = factorize(codes * len(own) + own_codes)
        combinations = [[*combinations[pair // len(own)], own[pair % len(own)]] for pair in pairs]
    names = [" / ".join(display_text(part) or RESERVED[UNKNOWN] for part in parts) for parts in combinations]
    return values.coded(codes, names)


def _slice_part(column: Any) -> Any:
    """Python takes True for 1, so in a list whichever came first in a batch would name both."""
    if not isinstance(column, list) or bool not in set(map(type, column)):
        return column
    return [display_text(value) if isinstance(value, bool) else value for value in column]
