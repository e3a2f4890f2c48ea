"""Tell the stream's time from the events' own order, which merged counts have lost.

Merged rows are sorted by time, where a few scattered strays would stand together and pass for the present.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import MAX_STRAYS, Clock
from streamfair.state import State

_KEPT = 10 * MAX_STRAYS  # times, which is more than a `Clock` looks back


class LastTimes(msgspec.Struct):
    """What a clock needs to know of some consecutive events."""

    settled: float
    times: list[float]
    watermarks: list[float]

    @classmethod
    def of(cls, times: Array, watermarks: Array, wall_time: float) -> "LastTimes":
        clock = Clock()
        clock.advance(times, wall_time)
        last = np.flatnonzero(~np.isnan(times))[-_KEPT:]
        return cls(clock.settled, times[last].tolist(), watermarks[last].tolist())


class MergedClock:
    """Follows the last events of all tasks, in the order in which one process would have counted them."""

    def __init__(self, saved: State) -> None:
        self._settled: float = saved.get("settled", -np.inf)
        self.times: Array = saved.get("times", np.zeros(0))

    def advance(self, parts: Sequence[LastTimes]) -> None:
        """Take what the tasks of one job have seen."""
        times = np.array([time for part in parts for time in part.times])
        order = np.argsort([mark for part in parts for mark in part.watermarks], kind="stable")
        self.times = np.concatenate([self.times, times[order]])[-_KEPT:]
        self._settled = max([self._settled, *(part.settled for part in parts)])

    def read(self, limit: float) -> Clock:
        """A clock that has seen the events, and stands no later than `limit`."""
        clock = Clock()
        clock.settled = min(self._settled, limit)
        clock.advance(self.times, limit)
        self._settled = max(self._settled, clock.settled)
        return clock

    def state(self) -> State:
        return {"settled": self._settled, "times": self.times}
