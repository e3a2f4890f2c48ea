"""Count people who are in several groups in each of them: each group *alone or in combination*."""

from functools import lru_cache

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import AND
from streamfair._columns.several import parts_of
from streamfair._columns.values import literal_key
from streamfair.metrics.counts import FIRST_GROUP, RESERVED, WIDTH, Counts


def alone_or_combined(attribute: str, counts: Counts) -> Counts | None:
    """The counts of each single group with all of its combinations. They overlap, and so have no total.

    They are None for an intersection, and where no one is in several groups.

    >>> counts = Counts((*RESERVED, "Black", "black;White"), np.ones((4, WIDTH)))
    >>> each = alone_or_combined("race", counts)
    >>> each.groups[2:], each.cells[2:, 0].tolist()
    (('Black', 'White'), [2.0, 1.0])
    """
    if AND in attribute or not any(map(_is_combination, counts.groups)):
        return None
    rows = list(zip(counts.groups[FIRST_GROUP:], counts.cells[FIRST_GROUP:], strict=True))
    combinations = [(parts, cells) for name, cells in rows if (parts := parts_of(name)) and cells.any()]
    if not combinations:
        return None
    names: dict[str | None, str] = {}
    sums: dict[str | None, Array] = {}
    for parts, cells in [*(([name], cells) for name, cells in rows if not parts_of(name)), *combinations]:
        for part in parts:
            key = literal_key(part)
            names.setdefault(key, part)
            sums[key] = sums.get(key, 0) + cells
    return Counts((*RESERVED, *names.values()), np.array([*np.zeros((FIRST_GROUP, WIDTH)), *sums.values()]))


@lru_cache(maxsize=100_000)
def _is_combination(group: str) -> bool:
    return bool(parts_of(group))
