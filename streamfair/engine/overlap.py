"""When one source takes over from another, know by their times the decisions that both hold."""

from functools import partial
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.codes import run_starts
from streamfair._columns.times import day_numbers
from streamfair.state import State

_LATEST = 64  # seconds whose decisions are remembered; it takes as many stray times to misplace the end
_TAIL = 1_000
_NO_SPAN = (np.inf, -np.inf)
_MINUTE = 60
_TELLING = 3  # so many times on the minute show that a source has no seconds


class CountedTimes:
    """The span of the times that each source gave, and how many decisions each of the latest seconds had."""

    def __init__(self, spans: Array, seconds: Array, sizes: Array) -> None:
        self.spans = spans  # a first and a last second in each row, of which the last is the present source's
        self.seconds = seconds  # rising
        self.sizes = sizes

    @classmethod
    def empty(cls) -> Self:
        return cls(np.array([_NO_SPAN]), np.zeros(0), np.zeros(0, np.int64))

    @classmethod
    def up_to(cls, time: float) -> Self:
        """Of a state that kept only how far it had got."""
        return cls(np.floor([[-np.inf, time + 1]]), np.floor([time + 1]), np.zeros(1, np.int64))

    def add(self, times: Array) -> None:
        first, last = self.spans[-1]
        self.spans[-1] = np.floor([np.fmin.reduce(times, initial=first), np.fmax.reduce(times, initial=last)])
        # The last of a batch are usually its latest, and then none of the rest has to be sorted.
        self._add_latest(times[-_TAIL:])
        self._add_latest(times[:-_TAIL])

    def begin_span(self) -> None:
        """What is added from now on is another source's. Spans that overlap become one."""
        spans = self.spans[self.spans[:, 0] <= self.spans[:, 1]]
        firsts, lasts = np.sort(spans, axis=0).T
        is_apart = firsts[1:] > lasts[:-1]
        joined = zip([*firsts[:1], *firsts[1:][is_apart]], [*lasts[:-1][is_apart], *lasts[-1:]], strict=True)
        self.spans = np.array([*joined, _NO_SPAN])

    def covers(self, seconds: Array) -> Array:
        """Which seconds lie in a span that has ended."""
        firsts, lasts = self.spans[:-1].T
        is_covered: Array = firsts.searchsorted(seconds, "right") > lasts.searchsorted(seconds)
        return is_covered

    def _add_latest(self, times: Array) -> None:
        least = self.seconds[0] if len(self.seconds) == _LATEST else -np.inf
        late = np.floor(times[times >= least])
        if not len(late):
            return
        if (late[1:] < late[:-1]).any():
            late.sort()
        starts = run_starts(late)[-_LATEST:]
        seconds = late[starts]
        sizes = np.diff(starts, append=len(late))
        merged, places = np.unique(np.concatenate([self.seconds, seconds]), return_inverse=True)
        self.seconds = merged[-_LATEST:]
        totals = np.bincount(places, np.concatenate([self.sizes, sizes]))
        self.sizes = totals[-_LATEST:].astype(np.int64)

    def state(self) -> State:
        return {"spans": self.spans, "seconds": self.seconds, "sizes": self.sizes}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["spans"].copy(), state["seconds"].copy(), state["sizes"].copy())


class Overlap:
    """Of a new source's decisions, those inside a span of `counted` are taken to be counted already.

    In each of the latest seconds, only as many are as were counted then. So the rest of a second that
    the old source ended in is new, and a stray late time in it hides nothing but itself. If the old source
    had only dates in `timezone`, or only minutes, the same holds for those in place of seconds.
    """

    def __init__(self, counted: CountedTimes, timezone: str = "UTC", is_seen: bool = False) -> None:
        self._timezone = timezone
        self._unmet = counted  # Its sizes fall as the decisions come again.
        self._is_seen = is_seen  # whether the new source has reached back before the span's last second

    def __call__(self, times: Array) -> Array:
        """Take the times of decisions in the merged order, and tell which of them were counted."""
        unmet = self._unmet
        seconds = self._as_counted(np.floor(times))
        inside = unmet.covers(seconds)
        if not inside.any():
            return inside
        is_counted: Array = inside & (seconds < unmet.seconds[0])
        # Where decisions share their times, a source that begins in the last second is continuing it.
        is_seen = np.logical_or.accumulate(inside & (seconds < unmet.seconds[-1])) | self._is_seen
        self._is_seen = bool(is_seen[-1])
        may_repeat = is_seen if unmet.sizes.max() > 1 else inside
        for place in np.flatnonzero(np.isin(unmet.seconds, seconds)).tolist():
            again = np.flatnonzero(may_repeat & (seconds == unmet.seconds[place]))[: unmet.sizes[place]]
            is_counted[again] = True
            unmet.sizes[place] -= len(again)
        return is_counted

    def _as_counted(self, seconds: Array) -> Array:
        """Move each time in one of the old source's latest days or minutes to the time that it gave those."""
        known = self._unmet.seconds
        before: Array = known[np.maximum(np.searchsorted(known, seconds, side="right") - 1, 0)]
        days = partial(day_numbers, timezone=self._timezone)
        if (days(known) != days(known - 1)).all():
            return np.where(days(seconds) == days(before), before, seconds)
        if len(known) >= _TELLING and not (known % _MINUTE).any():
            return np.where(seconds // _MINUTE == before // _MINUTE, before, seconds)
        return seconds

    def state(self) -> State:
        return {"unmet": self._unmet.state(), "timezone": self._timezone, "is_seen": self._is_seen}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(CountedTimes.from_state(state["unmet"]), state["timezone"], state["is_seen"])
