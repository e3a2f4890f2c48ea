"""The groups of an estimator, numbered for its kernels."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.groups import MAX_GROUPS, GroupIndex
from streamfair._columns.values import is_null, literal_text
from streamfair.base.encoding import as_key
from streamfair.base.reading import Reading
from streamfair.errors import InputError

NO_GROUP = -1
_MAX_REMEMBERED = 10 * MAX_GROUPS  # values whose codes are kept at hand


class Groups(dict[Any, int]):
    """Each group's code, under the value by which it was first met. Look values up with `find` or `admit`.

    `GroupIndex` says what a group is, so a learner mitigates the gap that a monitor measures. A value that
    is no group, or that comes after the first 1,000, is `NO_GROUP`.

    Examples
    --------
    >>> groups = Groups()
    >>> [groups.admit(value) for value in ("Female", "n/a", "female ", 7, None)]
    [0, -1, 0, 1, -1]
    >>> groups
    {'Female': 0, 7: 1}
    """

    def __init__(self, reading: Reading | None = None) -> None:
        self.set_reading(reading or Reading())

    def set_reading(self, reading: Reading) -> None:
        """Read values in another way from now on. The groups so far keep their codes."""
        self._reading = reading
        self._index = GroupIndex(declared_parts=reading.declared)
        self._code_of_row: dict[int | None, int] = {}
        self.remembered: dict[Any, int] = {None: NO_GROUP}  # the codes of recent values, for hot paths
        for group, code in self.items():
            if (row := self._admit_row(group)) is not None:
                self._code_of_row.setdefault(row, code)

    def find(self, group: Any) -> int:
        """The code of a group that has been admitted, and else `NO_GROUP`."""
        code = self.remembered.get(group)
        if code is not None:
            return code
        if self._reading.literal:
            code = self.get(group, NO_GROUP)
        else:
            code = self._code_of_row.get(self._index.find(group), NO_GROUP)
        return code if code == NO_GROUP else self._remember(group, code)

    def admit(self, group: Any) -> int:
        """The code of a group, which is given one if it is new."""
        code = self.remembered.get(group)
        if code is not None:
            return code
        code = self.find(group)
        if code == NO_GROUP and len(self) < MAX_GROUPS:
            code = self._add(group.item() if isinstance(group, np.generic) else group)
        return self._remember(group, code)

    def codes(self, column: Any, admit: bool) -> Array:
        """`admit` or `find` for each value of a column."""
        return map_distinct(column, self.admit if admit else self.find, np.int32)

    def _add(self, group: Any) -> int:
        if self._reading.literal:
            if any(map(is_null, group if isinstance(group, tuple) else [group])):
                return NO_GROUP
        elif (row := self._admit_row(group)) is not None:
            self._code_of_row[row] = len(self)
        else:
            return NO_GROUP
        return self.setdefault(group, len(self))

    def _admit_row(self, group: Any) -> int | None:
        """A value's row in the index, or None if it is no group."""
        self._index[group]  # Looking it up admits it.
        return self._index.find(group)

    def _remember(self, group: Any, code: int) -> int:
        if len(self.remembered) < _MAX_REMEMBERED:
            self.remembered[group] = code
        return code

    def state(self) -> list[Any]:
        """The groups in the order of their codes."""
        return list(self) if self._reading.literal else list(map(_storable, self))

    def restore(self, stored: Iterable[Any]) -> None:
        groups = list(map(as_key, stored))
        self.clear()
        self.update((group, code) for code, group in enumerate(groups))
        if len(self) != len(groups) or len(self) > MAX_GROUPS:
            raise InputError("The saved groups are damaged. Restore an earlier copy, or start afresh.")
        self.set_reading(self._reading)


def _storable(group: Any) -> Any:
    """A group as plain data. An object such as an interval becomes its text, which is the same group."""
    if isinstance(group, tuple):
        return tuple(map(_storable, group))
    return group if isinstance(group, str | int | float | np.number | np.bool_) else literal_text(group)
