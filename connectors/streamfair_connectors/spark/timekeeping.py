"""Tell the stream's time from the events' own order, which merged counts have lost.

Merged rows are sorted by time, where a few scattered strays would stand together and pass for the present.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import MAX_STRAYS, Clock
from streamfair.state import State

_BLOCK = 2 * MAX_STRAYS + 1  # times, of which a `Clock` takes each median
_KEPT = 5 * _BLOCK  # which is more than it looks back


class LastTimes(msgspec.Struct):
    """What a clock needs to know of some events of one task."""

    n: int  # that have a time
    times: list[float]  # of the last of them
    watermarks: list[float]
    settled_before: float  # what a clock makes of those before the last

    @classmethod
    def of(cls, times: Array, watermarks: Array, wall_time: float) -> "LastTimes":
        dated = np.flatnonzero(~np.isnan(times))
        clock = Clock()
        clock.advance(times[dated[:-_KEPT]], wall_time)
        last = dated[-_KEPT:]
        return cls(len(dated), times[last].tolist(), watermarks[last].tolist(), clock.settled)


class MergedClock:
    """Feeds a `Clock` the last events of all tasks, in the order in which one process would have met them."""

    def __init__(self, saved: State) -> None:
        self.clock = Clock()
        self.last_time: float | None = saved.get("last_time")
        if saved:
            self.clock.restore(saved["clock"])

    def advance(self, parts: Sequence[LastTimes], wall_time: float) -> None:
        """Take what the tasks of one job have seen."""
        n = sum(part.n for part in parts)
        if not n:
            return
        order = np.argsort([mark for part in parts for mark in part.watermarks], kind="stable")
        times = np.array([time for part in parts for time in part.times])[order][-_KEPT:]
        # Only whole blocks are passed over, so that the next ones begin where they would in one process.
        self.clock.advance(times[(len(times) - n) % _BLOCK :], wall_time)
        self.clock.settled = max(self.clock.settled, *(part.settled_before for part in parts))
        self.last_time = float(times[-1])

    def held_to(self, limit: float) -> Clock:
        """The clock, or one that has stopped at `limit` if that is earlier."""
        if self.clock.latest <= limit:
            return self.clock
        stopped = Clock()
        stopped.settled = min(self.clock.settled, limit)
        return stopped

    def state(self) -> State:
        return {"clock": self.clock.state(), "last_time": self.last_time}
