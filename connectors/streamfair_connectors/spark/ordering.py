"""Give each event the watermark that it has in one process, wherever Spark cuts its batches."""

from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.clock import LOOKAHEAD, confirmed_times, watermarks
from streamfair.events import Events
from streamfair_connectors.spark.rows import from_bytes, to_bytes


class Partition(NamedTuple):
    source: str  # the name of its table in the config
    number: int


class Progress(msgspec.Struct, frozen=True):
    """How far a partition has got."""

    watermark: float = -np.inf
    event_time: float = -np.inf
    unconfirmed: bytes | None = None  # its last events, whose watermarks depend on records still to come


class PartitionOrder:
    """Takes one partition's events, valid or not, and gives them back once later ones confirm their times."""

    def __init__(self, progress: Progress) -> None:
        self._watermark = progress.watermark
        self._event_time = progress.event_time
        self._unconfirmed = [from_bytes(progress.unconfirmed)] if progress.unconfirmed else []

    def push(self, events: Events) -> Events | None:
        self._unconfirmed.append(events)
        return self._confirm(LOOKAHEAD)

    def flush(self) -> Events | None:
        """The rest, at the partition's present end."""
        return self._confirm(0)

    def _confirm(self, n_kept: int) -> Events | None:
        n = sum(map(len, self._unconfirmed)) - n_kept
        if n <= 0:
            return None
        events = Events.concat(self._unconfirmed)
        offsets = events.offset
        if n_kept:  # The rows of one record stay together, and share the watermark of its last.
            n = int(offsets.searchsorted(offsets[n]))
        if not n:
            return None
        self._unconfirmed = [events[n:]] if n_kept else []
        times = confirmed_times(events.record_time[:n], events.record_time[n:])
        marks = watermarks(times, self._watermark)
        marks = marks[offsets.searchsorted(offsets[:n], "right") - 1]
        self._watermark = float(marks[-1])
        confirmed = events[:n]
        last_times = np.nan_to_num(confirmed.time[-LOOKAHEAD:], nan=self._event_time, neginf=-np.inf)
        self._event_time = float(np.sort(last_times)[len(last_times) // 2])  # a median, which strays miss
        return confirmed.with_columns({"confirmed_time": times, "watermark": marks})

    def progress(self) -> Progress:
        unconfirmed = to_bytes(Events.concat(self._unconfirmed)) if self._unconfirmed else None
        return Progress(self._watermark, self._event_time, unconfirmed)
