"""Whole columns of text whose numbers have decimal commas, or marks between their thousands."""

from typing import NamedTuple

import pyarrow as pa

SPACES = " \u00a0\u202f'\u2019"
EITHER = "either"  # in place of a mark, for a number such as 1,234
_THOUSANDS = {".": f"[,{SPACES}]", ",": f"[.{SPACES}]"}
# By decimal mark, the numbers that can be written with it.
_NUMBERS = {
    mark: rf"^\s*[+-]?([1-9]\d{{0,2}}({thousands}\d{{3}})+|\d*)([{mark}]\d+)?([eE][+-]?\d+)?\s*$"
    for mark, thousands in _THOUSANDS.items()
}


class Marks(NamedTuple):
    """What a column shows of its decimal mark."""

    shown: dict[str, str]  # by mark, a number that only it explains
    open: str | None  # a number such as 1,234, which fits both and is not plain

    @classmethod
    def of(cls, text: pa.Array | pa.ChunkedArray) -> "Marks":
        """
        >>> Marks.of(pa.array(["1,234", "0,5", "Exempt", None]))
        Marks(shown={',': '0,5'}, open='1,234')
        """
        import pyarrow.compute as pc

        numbers = by_mark(text)
        either = numbers.pop(EITHER)
        either = either.filter(pc.match_substring(either, ","))
        shown = {mark: own[0].as_py() for mark, own in numbers.items() if len(own)}
        return cls(shown, either[0].as_py() if len(either) else None)


def by_mark(text: pa.Array | pa.ChunkedArray) -> dict[str, pa.Array | pa.ChunkedArray]:
    """The numbers that only a decimal point explains, those that only a comma does, and the rest."""
    import pyarrow.compute as pc

    point, comma = (pc.match_substring_regex(text, _NUMBERS[mark]) for mark in ".,")
    fitting = {".": pc.and_not(point, comma), ",": pc.and_not(comma, point), EITHER: pc.and_(point, comma)}
    return {mark: text.filter(fits) for mark, fits in fitting.items()}


def plainly_written(text: pa.Array | pa.ChunkedArray, mark: str) -> pa.Array | pa.ChunkedArray:
    """Numbers with a decimal point and nothing between the thousands. Other values stay as they are.

    >>> plainly_written(pa.array(["1.234,5", "52.000", "n/a"]), ",").to_pylist()
    ['1234.5', '52000', 'n/a']
    """
    import pyarrow.compute as pc

    bare = pc.replace_substring(pc.replace_substring_regex(text, _THOUSANDS[mark], ""), mark, ".")
    return pc.if_else(pc.match_substring_regex(text, _NUMBERS[mark]), bare, text)
