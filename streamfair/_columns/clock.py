"""A stream's time, judged by many records so that a few stray ones cannot move it."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array

MAX_STRAYS = 20  # records in a row that move nothing, whatever their times
_BLOCK = 2 * MAX_STRAYS + 1
_RECENT = 2 * _BLOCK
# How many places later stand the records that must confirm a record's time. They share no common factor,
# so strays that come at a steady beat cannot confirm each other.
_CONFIRMED_BY = (19, 41, 64)
LOOKAHEAD = max(_CONFIRMED_BY)


class Clock:
    """Two readings of a stream's time, neither of which passes the wall clock.

    `settled` never goes back, and decides what cannot be undone, such as the end of a retention. It is the
    highest median of any block of 41 records. `latest` follows the newest records, and ends the windows.
    Neither depends on where batches were cut.
    """

    def __init__(self) -> None:
        self.settled = -np.inf
        self._recent: Array = np.zeros(0)
        self._unsettled = 0  # how many of the recent times belong to a block that is not full yet

    def advance(self, times: Array, wall_time: float) -> None:
        """Take the times of some records. NaN is no time."""
        self._settle(times[~np.isnan(times)], wall_time)

    def read_along(self, times: Array, wall_time: float) -> Array:
        """Like `advance`, but return `settled` as it stood after each of the records."""
        dated = ~np.isnan(times)
        full_blocks = (self._unsettled + np.cumsum(dated)) // _BLOCK
        readings: Array = self._settle(times[dated], wall_time)[full_blocks]
        return readings

    def _settle(self, times: Array, wall_time: float) -> Array:
        """Returns `settled` before the times, and after each block that they fill."""
        known = np.concatenate([self._recent, np.minimum(times, wall_time)])
        unsettled = known[len(self._recent) - self._unsettled :]
        n_blocks, self._unsettled = divmod(len(unsettled), _BLOCK)
        blocks = unsettled[: n_blocks * _BLOCK].reshape(n_blocks, _BLOCK)
        is_in_order = (unsettled[1:] >= unsettled[:-1]).all()
        medians = (blocks if is_in_order else np.partition(blocks, MAX_STRAYS, axis=1))[:, MAX_STRAYS]
        readings = np.maximum.accumulate(np.concatenate([[self.settled], medians]))
        self.settled = float(readings[-1])
        self._recent = known[-_RECENT:].copy()
        return readings

    @property
    def latest(self) -> float:
        """The latest recent time that is at most two interquartile ranges past the third quartile."""
        quarter = len(self._recent) // 4
        if not quarter:  # too few to tell
            return float(self._recent[-1:].max(initial=self.settled))
        ordered = np.sort(self._recent)
        first_quartile = ordered[quarter]
        third_quartile = ordered[-1 - quarter]
        fence = third_quartile + 2 * (third_quartile - first_quartile)
        return float(ordered[ordered <= fence].max(initial=self.settled))

    def catch_up_with(self, other: "Clock") -> None:
        """Take over the readings of another clock, if it is ahead."""
        if other.latest > self.latest:
            settled = max(self.settled, other.settled)
            self.restore(other.state())
            self.settled = settled

    def state(self) -> dict[str, Any]:
        return {"settled": self.settled, "recent": self._recent, "unsettled": self._unsettled}

    def restore(self, state: dict[str, Any]) -> None:
        self.settled = state["settled"]
        self._recent = state["recent"].copy()
        self._unsettled = state["unsettled"]


def confirmed_times(times: Array, following: Array) -> Array:
    """Each time of one partition's records, as far as later records confirm it.

    `following` holds the next `LOOKAHEAD` times, or fewer at the partition's end. NaN is no time, and gives
    minus infinity.

    >>> confirmed_times(np.array([1.0, 900.0, 3.0, np.nan, 2.0]), np.array([5.0])).tolist()
    [1.0, 5.0, 3.0, -inf, 2.0]
    """
    confirmed: Array = np.fmax(times, -np.inf)
    if np.isnan(times).all():
        return confirmed
    ahead = np.concatenate([times, following[:LOOKAHEAD]])
    ahead = np.concatenate([ahead, np.full(LOOKAHEAD, ahead[-1])])
    for distance in _CONFIRMED_BY:
        confirmed = np.fmin(confirmed, ahead[distance : distance + len(times)])
    return confirmed


def watermarks(confirmed: Array, reached: float) -> Array:
    """The time that a partition has reached by each of its `confirmed_times`, from `reached` before them."""
    return np.maximum.accumulate(np.maximum(confirmed, reached))
