"""Where the looks of counted rows end.

Such rows come as tables, with one row for a group's approvals and another for its denials. A look that held
only a part of a table would show a gap that is not there.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.looks import LOOK

PAUSE = 1  # seconds of event time between two rows, from which they belong to different tables
PATIENCE = 60  # seconds by the wall clock, after which no more of a table is expected
MAX_ROWS = 2_000  # of a look, in which one table that is cut no longer matters


def look_ends(times: Array, counts: Array) -> list[int]:
    """The rows before which looks end: after a table of several rows, once a look has enough people.

    >>> look_ends(np.array([0, 0, 60, 60, 120, 120, 180]), np.array([90, 20, 5, 5, 70, 70, 500]))
    [2, 6]
    """
    is_pause = np.abs(np.diff(times)) >= PAUSE
    table_ends = np.flatnonzero(is_pause[1:] & ~is_pause[:-1]) + 2
    people_before = np.concatenate([[0], counts.cumsum()])
    people_at_ends = people_before[table_ends]
    ends = [0]
    while True:
        table = people_at_ends.searchsorted(people_before[ends[-1]] + LOOK)
        end = int(table_ends[table : table + 1].min(initial=ends[-1] + MAX_ROWS))
        if end >= len(times):
            return ends[1:]
        ends.append(end)
