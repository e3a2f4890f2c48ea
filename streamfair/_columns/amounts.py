"""How a price, a limit or pay is read, in the engine and in the Python API alike."""

import math
import re
from typing import Any

from streamfair._columns.features import parse_number
from streamfair._columns.values import display_text

MAX_AMOUNT = 1e15  # Past it, a float no longer holds whole units.
SYMBOLS = "$£€¥₹%"
PERCENT = "%"
NO_UNIT = "no unit"
_SYNONYMS = {
    **{"US$": "$", "USD": "$", "GBP": "£", "EUR": "€", "JPY": "¥", "INR": "₹"},
    **{"C$": "CAD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD"},
}
ANY_UNIT = rf"(?:[A-Z]{{0,2}}\$|[{SYMBOLS}]|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR)"
_WITH_UNIT = re.compile(rf"([+-]?)\s*({ANY_UNIT})?\s*([+-]?[\d.,' ]*\d)\s*({ANY_UNIT})?")
_POINT_UNITS = ("$", "£", "¥", "US$", "USD", "GBP", "JPY")  # In front, these come with a decimal point.
_COMMA_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# By decimal mark, the numbers that can be written with it.
_NUMBERS = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{other}' ]\d{{3}})+|\d*)([{mark}]\d+)?")
    for mark, other in (".,", ",.")
}


def split_unit(text: str) -> tuple[str, str]:
    """The number in a text, and the currency or percent sign beside it. Brackets mean a negative number.

    >>> [split_unit(text) for text in ("$1,200", "4,5 %", "(€30)", "Exempt")]
    [('1200', '$'), ('4,5', '%'), ('-30', '€'), ('Exempt', '')]
    """
    signed = text.replace("\N{MINUS SIGN}", "-")
    if signed.startswith("(") and signed.endswith(")"):
        signed = f"-{signed[1:-1]}"
    match = _WITH_UNIT.fullmatch(signed)
    if not match:
        return text, ""
    sign, before, number, after = match.groups("")
    if before in _POINT_UNITS and _COMMA_THOUSANDS.fullmatch(number):
        number = number.replace(",", "")
    return sign + number, before or after


def unit_of(value: Any) -> str:
    """A value's unit, under one name for all its spellings.

    >>> [unit_of(value) for value in ("USD 5", "$5", "4.5 %", 4.5)]
    ['$', '$', '%', 'no unit']
    """
    unit = split_unit(display_text(value) or "")[1] if isinstance(value, str) else ""
    return _SYNONYMS.get(unit, unit) or NO_UNIT


def is_doubtful(number: str, unit: str) -> bool:
    """Whether its one mark could be decimal or stand between thousands, as in `1,200` or `€1.200`."""
    return bool(_EITHER.fullmatch(number)) and ("," in number or unit not in ("", "%", *_POINT_UNITS))


def read_amount(value: Any, decimal: str | None = None) -> float:
    """An amount as a float, which is NaN where there is none and infinity where it cannot be read.

    `decimal` is the mark, where the value leaves it open.

    >>> [read_amount(value) for value in ("$1,200.50", "4.5%", "1.200,50 €", "n/a", "Exempt", "1,200", 1e30)]
    [1200.5, 4.5, 1200.5, nan, inf, inf, inf]
    """
    amount = value if type(value) is float else _parse(display_text(value), decimal)
    return math.inf if abs(amount) > MAX_AMOUNT else amount


def read_quantity(text: str) -> float:
    """As `read_amount`, where no decimal mark can be named: money has no thousandths, a percent no thousands.

    >>> [read_quantity(text) for text in ("52.000 €", "€52,000", "4,125%", "52,000")]
    [52000.0, 52000.0, 4.125, inf]
    """
    number, unit = split_unit(display_text(text) or "")
    if not (unit and is_doubtful(number, unit)):
        return read_amount(text)
    return read_amount(text, "," if unit == PERCENT or "." in number else ".")


def _parse(text: str | None, decimal: str | None) -> float:
    if text is None or text.lower() == "na":
        return math.nan
    if not math.isnan(plain := parse_number(text)):
        return plain
    number, unit = split_unit(text)
    marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(number)]
    if is_doubtful(number, unit):
        marks = [decimal] if decimal else []
    if not marks or not number[-1].isdigit():
        return math.inf
    return float(re.sub(rf"[^\d+\-{marks[0]}]", "", number).replace(",", "."))
