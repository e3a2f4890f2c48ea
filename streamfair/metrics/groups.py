"""The groups of one attribute, numbered as they appear."""

from collections.abc import Iterable
from typing import Any

from streamfair.columns import identity, spelling
from streamfair.metrics.counts import FIRST_GROUP, OVERFLOW, RESERVED, UNKNOWN

MAX_GROUPS = 1_000
AND = " & "


class Groups(dict[Any, int]):
    """Maps any spelling of a group to its row in the counts. A tuple is an intersection."""

    def __init__(self, names: Iterable[Any] = (), limit: int = MAX_GROUPS) -> None:
        self._limit = limit
        self.names = list(RESERVED)
        self._rows = {None: UNKNOWN, "unknown": UNKNOWN, "?": UNKNOWN}
        self._rows |= {name: row for row, name in enumerate(RESERVED)}
        for name in names:
            self.__missing__(name)

    def __missing__(self, value: Any) -> int:
        parts = value if isinstance(value, tuple) else (value,)
        reserved = min((self._rows.get(identity(part), FIRST_GROUP) for part in parts), default=UNKNOWN)
        name = spelling(AND.join(str(spelling(part)) for part in parts))
        row = reserved if reserved < FIRST_GROUP else self._rows.get(identity(name))
        if row is None:
            if len(self.names) - FIRST_GROUP >= self._limit:
                return OVERFLOW
            row = self._rows[identity(name)] = len(self.names)
            self.names.append(str(name))
        if len(self) < 10 * MAX_GROUPS:
            self[value] = row
        return row
