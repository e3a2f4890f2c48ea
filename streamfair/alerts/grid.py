"""Running totals at past moments, where a change may have begun."""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.records import Moment
from streamfair.metrics.counts import widen
from streamfair.state import State

_KEPT_FOR = 8  # a point whose number divides by 2**k is kept for this many times 2**k points


class ChangePointGrid:
    """Totals of shape (columns, groups, points), with the event number and the time of each point.

    Points thin out with age. About four are kept for each doubling of age, and which ones depends only on
    how many were ever added.
    """

    def __init__(self, n_columns: int) -> None:
        self.totals = np.zeros((n_columns, 0, 1))
        self.numbers = np.zeros(1, np.int64)
        self.event = np.zeros(1)
        self.time = np.zeros(1)

    def add(self, amounts: Array, event: Array, time: Array) -> None:
        """Add a point after each of the amounts, which have the shape (columns, groups, new points)."""
        self._thin()
        totals = widen(self.totals, amounts.shape[1])
        self.totals = np.concatenate([totals, amounts], axis=-1)
        # Adding one at a time keeps the rounding the same however many points come at once.
        latest = self.totals[..., len(self.numbers) - 1 :]
        latest.cumsum(-1, out=latest)
        self.numbers = np.concatenate([self.numbers, self.numbers[-1] + 1 + np.arange(len(event))])
        self.event = np.concatenate([self.event, event])
        self.time = np.concatenate([self.time, time])

    def moment(self, point: int) -> Moment:
        return Moment.at(self.event[point], self.time[point])

    def kept(self, newest: int) -> Array:
        """The points that are kept, or were kept when `newest` was the last."""
        return self.are_kept(newest).nonzero()[0]

    def are_kept(self, newest: Array | int) -> Array:
        """The same as a mask, which has a row for each of several `newest`."""
        age = self.numbers[newest, None] - self.numbers
        power_of_two = self.numbers & -self.numbers  # the largest that divides each number
        are_kept: Array = (age >= 0) & ((age // _KEPT_FOR < power_of_two) | (self.numbers == 0))
        return are_kept

    def end_at(self, point: int) -> None:
        """Take back the points after this one, which the last `add` made."""
        self._keep(slice(point + 1))

    def _thin(self) -> None:
        self._keep(self.kept(-1))

    def _keep(self, points: Array | slice) -> None:
        self.totals = self.totals[..., points]
        self.numbers = self.numbers[points]
        self.event = self.event[points]
        self.time = self.time[points]

    def state(self) -> State:
        self._thin()
        return {"totals": self.totals, "numbers": self.numbers, "event": self.event, "time": self.time}

    def restore(self, state: State) -> None:
        self.totals = state["totals"].copy()
        self.numbers = state["numbers"].copy()
        self.event = state["event"].copy()
        self.time = state["time"].copy()
