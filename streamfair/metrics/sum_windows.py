"""Windows over one attribute's tables of sums. Each stands beside a window over its counts."""

from collections import deque
from collections.abc import Mapping
from typing import Protocol, Self

import numpy as np

from streamfair.metrics.sum_buckets import CellIndex, SumBuckets, Summands
from streamfair.metrics.sums import Sums
from streamfair.metrics.windows import LastEvents, Now, Span, Window
from streamfair.state import State

STEPS = 20  # in which the sums of a last-N window move
_MAX_WAITING = 64  # batches


class SumWindow(Protocol):
    def add(self, summands: Summands, now: Now) -> None: ...

    def sums(self, now: Now) -> dict[str, Sums]: ...

    def merge(self, other: Self, spellings: Mapping[str, str]) -> None: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def beside(window: Window, index: CellIndex) -> SumWindow:
    windowed = SumBuckets(index, [name for name, summer in index.summers.items() if summer.windowed])
    if isinstance(window, Span):
        return SpanSums(windowed, window)
    if isinstance(window, LastEvents):
        return LastSums(windowed, window.size)
    return TotalSums(SumBuckets(index, list(index.summers)))


class TotalSums:
    """Everything since the start, in one bucket."""

    def __init__(self, buckets: SumBuckets) -> None:
        self._buckets = buckets

    def add(self, summands: Summands, now: Now) -> None:
        self._buckets.add([(0, summands)])

    def sums(self, now: Now) -> dict[str, Sums]:
        return self._buckets.sums()

    def merge(self, other: Self, spellings: Mapping[str, str]) -> None:
        self._buckets.merge(other._buckets, spellings)

    def state(self) -> State:
        return self._buckets.state()

    def restore(self, state: State) -> None:
        self._buckets.restore(state)


class SpanSums(TotalSums):
    """The events that a span of time holds, in the same buckets."""

    def __init__(self, buckets: SumBuckets, span: Span) -> None:
        super().__init__(buckets)
        self._span = span

    def add(self, summands: Summands, now: Now) -> None:
        self._buckets.drop_through(self._span.last_closed(now))
        is_open, numbers = self._span.buckets_of(summands.batch, now)
        self._buckets.add(summands[is_open].by_bucket(numbers))

    def sums(self, now: Now) -> dict[str, Sums]:
        return self._buckets.sums(*self._span.shown(now))


class LastSums:
    """The last `size` events and up to a twentieth more, as they first came: sums cannot be amended singly.

    Batches wait until the sums are read, since most of a fast stream has left the window by then.
    """

    def __init__(self, buckets: SumBuckets, size: int) -> None:
        self._buckets = buckets
        self._size = size
        self._step = max(size // STEPS, 1)
        self._seen = 0
        self._waiting: deque[tuple[int, Summands]] = deque()  # each with the number of its first event

    @property
    def _first_bucket(self) -> int:
        return max(self._seen - self._size, 0) // self._step

    def add(self, summands: Summands, now: Now) -> None:
        originals = np.flatnonzero(summands.batch.is_original)
        kept = originals[-(self._size + self._step) :]
        self._seen += len(originals)
        self._waiting.append((self._seen - len(kept), summands[kept]))  # a copy, which no caller can change
        while len(self._waiting) > 1 and self._waiting[1][0] <= self._first_bucket * self._step:
            self._waiting.popleft()
        if len(self._waiting) > _MAX_WAITING:
            self._take_waiting()

    def _take_waiting(self) -> None:
        parts = []
        for first, summands in self._waiting:
            numbers = (first + np.arange(len(summands.batch))) // self._step
            is_inside = numbers >= self._first_bucket
            parts += summands[is_inside].by_bucket(numbers[is_inside])
        self._waiting.clear()
        self._buckets.drop_through(self._first_bucket - 1)
        self._buckets.add(parts)

    def sums(self, now: Now) -> dict[str, Sums]:
        self._take_waiting()
        return self._buckets.sums()

    def merge(self, other: Self, spellings: Mapping[str, str]) -> None:
        """The other window's events are taken to be the later ones, from the next bucket on."""
        other._take_waiting()
        shift = int(np.ceil(self._seen / self._step))
        self._buckets.merge(other._buckets, spellings, shift)
        self._seen = shift * self._step + other._seen

    def state(self) -> State:
        self._take_waiting()
        return {"seen": self._seen, "tables": self._buckets.state()}

    def restore(self, state: State) -> None:
        self._seen = state["seen"]
        self._waiting.clear()
        self._buckets.restore(state["tables"])
