"""Merge the partitions of several sources into one order that does not depend on how they are polled.

Each event has a watermark: the time that its partition had reached by then. Events are merged by watermark,
then source, partition and offset, and wait only for a partition that has unread records.
"""

import os
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import LOOKAHEAD, confirmed_times, watermarks
from streamfair._columns.codes import run_starts
from streamfair.engine.connectors import Sink, Source
from streamfair.engine.dead_letters import send_rejected
from streamfair.engine.mappers import Reader
from streamfair.events import Events, Records
from streamfair.state import State

_MAX_HELD = 50_000  # events of one partition, past which it is paused until the others catch up
_MAX_RUNS = 50  # in one batch, past which it is cheaper to sort it by partition
_MIN_AHEAD = 2_000  # records in a batch, below which another thread gains nothing
_MAPPING = ThreadPoolExecutor(os.cpu_count(), "mapping")  # It starts a thread only when there is work.


class MergeKey(NamedTuple):
    watermark: float
    source: int  # its place among the config's sources
    partition: int


class _Run(NamedTuple):
    """Consecutive events of one partition, each with a time."""

    events: Events
    times: Array


class _Ahead(NamedTuple):
    """Records that another thread maps."""

    records: Records
    first_offsets: dict[int, int]  # by partition
    events: Future[Events]


class _Partition:
    """The events of one partition that have been read, and not yet released."""

    def __init__(self) -> None:
        self.reached = -np.inf
        self._unconfirmed: deque[_Run] = deque()  # with record times, which later records must confirm
        self._ready: deque[_Run] = deque()  # with watermarks

    def append(self, events: Events, times: Array) -> None:
        self._unconfirmed.append(_Run(events, times))

    def confirm(self, at_end: bool) -> None:
        """Give watermarks to the runs that enough records follow, or to all if no more are there."""
        n_following = sum(len(run.times) for run in self._unconfirmed)
        while self._unconfirmed:
            n_following -= len(self._unconfirmed[0].times)
            if n_following < LOOKAHEAD and not at_end:
                return
            events, times = self._unconfirmed.popleft()
            following = [run.times[:LOOKAHEAD] for run in islice(self._unconfirmed, LOOKAHEAD)]
            confirmed = confirmed_times(times, np.concatenate([np.zeros(0), *following]))
            if events.has("id") and (confirmed < times).any():  # Only the join reads it.
                events = events.with_columns({"confirmed_time": confirmed})
            marks = _by_record(watermarks(confirmed, self.reached), events.offset)
            self.reached = float(marks[-1])
            self._ready.append(_Run(events, marks))

    @property
    def is_full(self) -> bool:
        return sum(len(run.times) for run in self._ready) > _MAX_HELD

    def release(self, limit: float, inclusive: bool) -> list[_Run]:
        released = []
        while self._ready:
            events, marks = self._ready[0]
            n = int(marks.searchsorted(limit, "right" if inclusive else "left"))
            if n < len(marks):
                if n:
                    released.append(_Run(events[:n], marks[:n]))
                    self._ready[0] = _Run(events[n:], marks[n:])
                break
            released.append(self._ready.popleft())
        return released

    @property
    def first_offset(self) -> int | None:
        runs = self._ready or self._unconfirmed
        return int(runs[0].events[:1].offset[0]) if runs else None


def _by_record(marks: Array, offsets: Array) -> Array:
    """Give the rows of one record its last row's watermark, so that no checkpoint falls between them."""
    is_last = np.append(offsets[1:] != offsets[:-1], True)
    if is_last.all():
        return marks
    last_rows = np.flatnonzero(is_last)
    return np.repeat(marks[last_rows], np.diff(last_rows, prepend=-1))


def _first_offsets(records: Records) -> dict[int, int]:
    starts = run_starts(records.partitions)[::-1]
    return dict(zip(records.partitions[starts].tolist(), records.offsets[starts].tolist(), strict=True))


class OrderedSource:
    """A source, its mapper, and the mapped events that wait for their turn.

    While there is a backlog, another thread maps each batch, and the caller goes on to count the one before
    and to poll for the next. That thread has the mapper to itself until the next `read` or `settle`.
    """

    def __init__(self, name: str, source: Source, mapper: Reader, dead_letters: Sink | None) -> None:
        self.name = name
        self.source = source
        self._mapper = mapper
        self._dead_letters = dead_letters
        self._partitions: dict[int, _Partition] = defaultdict(_Partition)
        self._unfinished: list[int] = []  # the partitions with unread records
        self._went_back = False  # whether the last poll lost records, or began a log or a file afresh
        self._ahead: _Ahead | None = None

    def read(self) -> None:
        """Poll the source once."""
        if events := self._poll([number for number, held in self._partitions.items() if held.is_full]):
            self._hold(events)
        self._unfinished = [number for number, n in self._unread().items() if n]
        for number, held in self._partitions.items():
            held.confirm(at_end=self._went_back or number not in self._unfinished)

    def settle(self) -> None:
        """Wait until no other thread uses the mapper."""
        if self._ahead:
            wait([self._ahead.events])

    def _poll(self, paused: list[int]) -> Events | None:
        """The events that are mapped by now. That is all of them if the source is at its end or went back."""
        before = dict(self.source.positions)
        records = self.source.poll(paused)
        after = self.source.positions
        self._went_back = bool(self.source.gaps) or any(after.get(n, -1) < at for n, at in before.items())
        mapped = [(self._ahead.records, self._ahead.events.result())] if self._ahead else []
        self._ahead = None
        has_more = not self._went_back and any(self.source.unread().values())
        if records and has_more and len(records) >= _MIN_AHEAD:
            self._ahead = _Ahead(records, _first_offsets(records), _MAPPING.submit(self._mapper, records))
        elif records:
            mapped.append((records, self._mapper(records)))
        if self._dead_letters:
            for own_records, events in mapped:
                send_rejected(self._dead_letters, self.name, own_records, events)
        return Events.concat([events for _, events in mapped]) if mapped else None

    def _unread(self) -> dict[int, int]:
        """A partition is not finished while some of its records are being mapped."""
        return self.source.unread() | dict.fromkeys(self._ahead.first_offsets if self._ahead else (), 1)

    def _hold(self, events: Events) -> None:
        if len(run_starts(events.partition)) > _MAX_RUNS:
            events = events[np.argsort(events.partition, kind="stable")]
        partitions = events.partition
        # People have no times, so they are read to their end before any decision that could need them.
        times = np.full(len(events), np.nan) if self._mapper.wanted.keyed else events.record_time
        for start, end in pairwise([*run_starts(partitions).tolist(), len(events)]):
            self._partitions[int(partitions[start])].append(events[start:end], times[start:end])

    @property
    def at_end(self) -> bool:
        return not self._unfinished

    def limits(self, rank: int) -> list[MergeKey]:
        """The places that nothing may pass, since a partition with unread records could still go there."""
        return [MergeKey(self._partitions[number].reached, rank, number) for number in self._unfinished]

    def release(self, rank: int, limit: MergeKey) -> Events | None:
        """The held events up to `limit`, in order and with their watermarks."""
        if self._went_back:  # The held offsets are of the earlier log, so none may be saved as a position.
            limit = MergeKey(np.inf, rank + 1, 0)
        runs = []
        for number, held in sorted(self._partitions.items()):
            runs += held.release(limit.watermark, inclusive=(rank, number) <= (limit.source, limit.partition))
        if self._went_back:
            self._partitions.clear()
        if not runs:
            return None
        marks = np.concatenate([run.times for run in runs])
        events = Events.concat([run.events for run in runs]).with_columns({"watermark": marks})
        return events if (marks[1:] >= marks[:-1]).all() else events[np.argsort(marks, kind="stable")]

    def positions(self) -> dict[int, int]:
        """By partition, the offset of the first record that has not been released."""
        held = {number: partition.first_offset for number, partition in self._partitions.items()}
        ahead = self._ahead.first_offsets if self._ahead else {}
        return self.source.positions | ahead | {number: at for number, at in held.items() if at is not None}

    def lag(self) -> dict[int, int]:
        """By partition, about how many records have not been released."""
        released = self.positions()
        read = self.source.positions
        return {
            number: n + max(read.get(number, 0) - released.get(number, 0), 0)
            for number, n in self.source.unread().items()
        }

    def state(self) -> State:
        return {"positions": self.positions(), "memo": self.source.memo}


def release(sources: Sequence[OrderedSource]) -> dict[str, Events]:
    """By source, the events whose turn has come. Their watermarks order them across the sources."""
    limits = [limit for rank, source in enumerate(sources) for limit in source.limits(rank)]
    limit = min(limits, default=MergeKey(np.inf, len(sources), 0))
    released = {source.name: source.release(rank, limit) for rank, source in enumerate(sources)}
    return {name: events for name, events in released.items() if events is not None}
