"""What a group is. Monitors, learners and readers all number their groups with `GroupIndex`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct, to_list
from streamfair._columns.non_answers import is_non_answer
from streamfair._columns.several import combined, is_list, listed_values, parts_of
from streamfair._columns.values import literal_key, literal_text

# Two rows come before the groups, and are never compared.
UNKNOWN = 0  # there is no group
OVERFLOW = 1  # the group came after the limit was reached
FIRST_GROUP = 2
RESERVED = ("(unknown)", "(overflow)")

MAX_GROUPS = 1_000
AND = " & "  # between the parts of an intersection's name
_ANY = "(any)"  # stands for the other parts, where one part of an intersection is declared
_MAX_NON_ANSWERS = 100  # spellings with a row of their own
_MAX_REMEMBERED = 10 * MAX_GROUPS  # raw values whose rows are kept at hand


def declared_keys(declared: Iterable[Any]) -> frozenset[str]:
    """The keys by which `is_group` knows the values that a user has declared to be groups."""
    return frozenset(filter(None, map(literal_key, declared)))


def in_place(part: str, position: int, n_parts: int) -> str:
    """How to declare a value for one part of an intersection, and not for the others.

    >>> in_place("NA", 0, 2), in_place("NA", 1, 3)
    ('NA & (any)', '(any) & NA & (any)')
    """
    before = [_ANY] if position > 0 else []
    after = [_ANY] if position < n_parts - 1 else []
    return AND.join([*before, part, *after])


@lru_cache(maxsize=100_000)
def is_group(name: str, declared: frozenset[str] = frozenset()) -> bool:
    """Whether a name is a group: neither it nor any part of it is a non-answer, unless that was declared."""
    if literal_key(name) in declared:
        return True
    parts = name.split(AND)
    return all(
        not declared.isdisjoint(declared_keys([part, in_place(part, position, len(parts))]))
        for position, part in enumerate(parts)
        if is_non_answer(part)
    )


class GroupIndex(dict[Any, int]):
    """Gives each group of one attribute a row, whatever its spelling. A tuple is an intersection.

    Looking a value up admits it. Each spelling of a non-answer gets a row too, so that it can be listed
    with its count, and become a group if it is declared later. `compared` sends those rows to `UNKNOWN`.

    Parameters
    ----------
    declared
        Groups that have a row from the start, and are groups even if they look like non-answers.
    limit
        Groups past this many share the row `OVERFLOW`.
    stored
        An earlier index's `stored_names()`. They keep their rows. Where an earlier release told two
        spellings of a group apart, the later row is compared as the first.
    declared_parts
        For an intersection, the groups that were declared for the attributes that it crosses, `in_place`.
    combines
        Whether a value may name several groups, as a list or as `Black;White` in any order.

    Examples
    --------
    >>> index = GroupIndex()
    >>> [index[value] for value in ("Female", "female ", "male", "n/a", None)]
    [2, 2, 3, 4, 0]
    >>> index.names[2:], index.compared.tolist()
    (['Female', 'male', 'n/a'], [0, 1, 2, 3, 0])
    """

    def __init__(
        self,
        declared: Iterable[Any] = (),
        limit: int = MAX_GROUPS,
        stored: Iterable[str] = (),
        declared_parts: Iterable[Any] = (),
        combines: bool = False,
    ) -> None:
        declared = list(declared)
        self.names = list(RESERVED)
        self.declared_keys = declared_keys([*declared, *declared_parts])
        self._limit = limit
        self._combines = combines
        self._rows: dict[str | None, int] = {None: UNKNOWN, RESERVED[UNKNOWN]: UNKNOWN}
        self._rows[RESERVED[OVERFLOW]] = OVERFLOW
        self._first_rows: dict[str | None, int] = {}  # by the key of the name as it stands
        self._compared = [UNKNOWN, OVERFLOW]
        self._n_groups = 0
        for name in stored:
            self._append(name)
        for value in declared:
            self.__missing__(value)

    def __missing__(self, value: Any) -> int:
        row = self._known_row(value)
        if row is None:
            row = self._admit(_name_of(self._tidy(value)))
        if len(self) < _MAX_REMEMBERED:
            self[value] = row
        return row

    def _tidy(self, value: Any) -> Any:
        is_combined = self._combines and parts_of(value) is not None
        return combined(value, self.declared_keys) if is_combined else value

    def hashable(self, value: Any) -> Any:
        """A list of groups as text, by which it can be looked up. Other values stay as they are."""
        return self._tidy(value) if is_list(value) else value

    def _known_row(self, value: Any) -> int | None:
        if not isinstance(value, tuple):
            return self._rows.get(literal_key(self._tidy(value)))
        part_rows = [self._rows.get(literal_key(part)) for part in value]
        for reserved in (UNKNOWN, OVERFLOW):
            if reserved in part_rows:
                return reserved
        return self._rows.get(literal_key(_name_of(value)))

    def _admit(self, name: str) -> int:
        if is_group(name, self.declared_keys):
            return self._append(name) if self._n_groups < self._limit else OVERFLOW
        n_non_answers = len(self.names) - FIRST_GROUP - self._n_groups
        return self._append(name) if n_non_answers < _MAX_NON_ANSWERS else UNKNOWN

    def _append(self, name: str) -> int:
        row = len(self.names)
        first = self._first_rows.setdefault(literal_key(name), row)
        self.names.append(name)
        self._rows.setdefault(literal_key(self._tidy(name)), row)
        # A long name was cut, and `literal_key` cuts it anew. This is the key of the value that it came from.
        self._rows.setdefault(name.casefold(), row)
        if first != row:
            self._compared.append(self._compared[first])
        elif is_group(name, self.declared_keys):
            self._n_groups += 1
            self._compared.append(row)
        else:
            self._compared.append(UNKNOWN)
        return row

    def rows_of(self, column: Any) -> Array:
        """The row of each value of a column, admitting those that are new."""
        try:
            return map_distinct(column, self.__getitem__, np.intp)
        except (TypeError, pa.ArrowException):  # Lists cannot be hashed.
            return map_distinct(list(map(self.hashable, listed_values(column))), self.__getitem__, np.intp)

    def find(self, value: Any) -> int | None:
        """The row of a group, or None if it is not a group or has not been seen. It admits nothing."""
        row = self._known_row(value)
        return row if row is not None and self.is_compared(row) else None

    def is_compared(self, row: int) -> bool:
        return self._compared[row] >= FIRST_GROUP

    @property
    def compared(self) -> Array:
        """For each row, the row that it is compared as: its own, or `UNKNOWN` for a non-answer."""
        return np.array(self._compared, np.intp)

    @property
    def has_non_answers(self) -> bool:
        return self._n_groups < len(self.names) - FIRST_GROUP

    def group_names(self) -> list[str | None]:
        """For each row, the name of its group, or None if the row is not compared as itself."""
        rows = enumerate(self._compared)
        return [self.names[row] if row == compared >= FIRST_GROUP else None for row, compared in rows]

    def stored_names(self) -> list[str]:
        return self.names[FIRST_GROUP:]


def _name_of(value: Any) -> str:
    if isinstance(value, tuple):
        value = AND.join(str(literal_text(part)) for part in value)
    return str(literal_text(value))


def members(columns: list[Any]) -> Any:
    """One column of groups from the columns of the attributes that an intersection crosses."""
    if len(columns) == 1:
        return columns[0]
    return list(zip(*map(to_list, columns), strict=True))
