"""People who are in several groups of one attribute. Their combination is a group, with one name."""

import ast
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.non_answers import is_non_answer
from streamfair._columns.values import literal_key, literal_text

SEPARATOR = ";"
# Commas and slashes stand within names, as in "White, not Hispanic", and so does the semicolon of "&amp;".
_BETWEEN = re.compile(r"(?<!&amp);|\|")
_MAX_LIST = 2_000  # characters of a list that is written as text
_MAX_CODE = 9  # Two rising numbers in brackets are codes of groups up to this, and else the ends of a band.


def is_list(value: Any) -> bool:
    return isinstance(value, list | set | frozenset | np.ndarray)


def parts_of(value: Any) -> list[str] | None:
    """The values in a list, or in text that stands for one. It is None for a single value.

    >>> parts_of("White; black"), parts_of('["a", null, "b|c"]'), parts_of("White, not Hispanic")
    (['White', 'black'], ['a', 'b', 'c'], None)
    """
    if isinstance(value, str):
        value = _written_list(value.strip()) if value.lstrip().startswith("[") else value
    if is_list(value):
        return [part for item in value for part in parts_of(item) or filter(None, [literal_text(item)])]
    if isinstance(value, str) and _BETWEEN.search(value):
        return list(filter(None, map(literal_text, _BETWEEN.split(value))))
    return None


def _written_list(text: str) -> list[Any] | str:
    """A list as JSON or Python writes it. Other text, such as the band `[25, 40]`, stays as it is."""
    if len(text) <= _MAX_LIST:
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                items = read(text)
                if isinstance(items, list) and not _is_band(items):
                    return items
    return text


def _is_band(items: list[Any]) -> bool:
    if len(items) != 2 or not all(isinstance(item, int | float) for item in items):
        return False
    low, high = items
    return bool(low < high and high > _MAX_CODE)


def listed_values(column: Any) -> list[Any]:
    """The values of a column of any library, which may be lists."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        column = column.to_pylist()
    return list(column.to_list() if hasattr(column, "to_list") else column)


def combined(
    value: Any, declared: Collection[str | None] = (), rename: Callable[[str], str] = str
) -> str | None:
    """The name of a value's group. Several are sorted, each stands once, and non-answers give way to answers.

    `declared` holds the keys of real groups that look like non-answers, and `rename` applies aliases.

    >>> combined("White; black"), combined(["white", "NA", "White"]), combined([]), combined("Asian")
    ('black;White', 'white', None, 'Asian')
    """
    parts = parts_of(value)
    if parts is None:
        return literal_text(value)
    by_key: dict[str, str] = {}
    for part in map(rename, parts):
        by_key.setdefault(str(literal_key(part)), part)
    answers = [key for key in sorted(by_key) if key in declared or not is_non_answer(by_key[key])]
    return literal_text(SEPARATOR.join(by_key[key] for key in answers or sorted(by_key)[:1]))
