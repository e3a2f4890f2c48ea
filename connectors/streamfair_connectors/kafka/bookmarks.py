"""Tell whether a partition still holds what was read from it, and if not, where the two part.

A partition is a log. It can lose its tail, when a replica that was behind becomes the leader or a backup is
restored, and then grow again, so that the same offsets hold other records. Each record carries the leader
epoch in which it was written, and epochs only rise along a log. A record from a later epoch at an offset that
was already read therefore shows the loss, and the first such record shows where it began (KIP-320). A cluster
that is restored whole uses its epochs again, so a bookmark also has a checksum.
"""

import time
import zlib
from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.clients import Batch, Parts, Status, UnavailableError
from streamfair_connectors.kafka.fetcher import Fetcher


class Bookmark(NamedTuple):
    """A place in a partition, up to which no record was written after `epoch`."""

    offset: int
    epoch: int
    checksum: int | None = None  # of the record there, if it was read


def last_bookmarks(batch: Batch) -> dict[int, Bookmark]:
    """By partition, the bookmark of its last record in a batch."""
    if batch.records is None:
        return {}
    return _bookmarks(batch, np.flatnonzero(np.diff(batch.records.partitions, append=-1)))


def _first_bookmarks(batch: Batch) -> dict[int, Bookmark]:
    if batch.records is None:
        return {}
    return _bookmarks(batch, np.flatnonzero(np.diff(batch.records.partitions, prepend=-1)))


def _bookmarks(batch: Batch, rows: Array) -> dict[int, Bookmark]:
    records = batch.records
    assert records is not None and records.times is not None
    bookmarks = {}
    for row in rows.tolist():
        content = records.times[row].astype("<f8").tobytes() + (records.values[row].as_py() or b"")
        bookmark = Bookmark(int(records.offsets[row]), int(batch.epochs[row]), zlib.crc32(content))
        bookmarks[int(records.partitions[row])] = bookmark
    return bookmarks


class LogProbe:
    """Compares a topic with bookmarks by reading single records. It takes over the fetcher's assignment."""

    def __init__(self, fetcher: Fetcher, status: Status, starts: Mapping[int, int]) -> None:
        self._fetcher = fetcher
        self._status = status
        self._starts = starts

    def rewrites(self, bookmarks: Mapping[int, Bookmark], positions: Mapping[int, int]) -> dict[int, int]:
        """For each partition that lost a part that was read, the offset from which it may be unread."""
        comparable = {p: mark for p, mark in bookmarks.items() if self._can_compare(p, mark)}
        found = self._records_from({p: mark.offset for p, mark in comparable.items()})
        rewrites = {p: self._rewritten_from(p, mark, found.get(p)) for p, mark in comparable.items()}
        up_to_bookmarks = {p: offset for p, offset in rewrites.items() if offset is not None}
        return self._refills(comparable, positions) | up_to_bookmarks

    def _refills(self, bookmarks: Mapping[int, Bookmark], positions: Mapping[int, int]) -> dict[int, int]:
        """Markers and aborted records can lie between the last record and the position, and be lost too."""
        skipped_from = {
            p: mark.offset + 1
            for p, mark in bookmarks.items()
            if mark.checksum is not None and mark.offset + 1 < positions.get(p, 0)
        }
        found = self._records_from(skipped_from)
        unread_from = {p: found[p].offset if p in found else self._status.ends[p] for p in skipped_from}
        return {p: offset for p, offset in unread_from.items() if offset < positions[p]}

    def _can_compare(self, partition: int, mark: Bookmark) -> bool:
        if partition not in self._starts or mark.offset < self._starts[partition]:
            return False
        return mark.checksum is not None or mark.epoch != self._status.epochs[partition]

    def _rewritten_from(self, partition: int, mark: Bookmark, found: Bookmark | None) -> int | None:
        """`found` is the first record that is now at or after the bookmark."""
        is_there = found is not None and found.offset == mark.offset
        if found is not None and is_there and _agrees(found, mark):
            return None
        end = self._status.ends[partition]
        if self._status.epochs[partition] > mark.epoch:
            newer = self._first_newer(partition, mark)
            if newer <= mark.offset:
                return newer
        if is_there or end <= mark.offset:
            return self._starts[partition]  # The epochs do not say where the log changed.
        return None  # Compaction took the record, or the offset is that of a transaction's marker.

    def _first_newer(self, partition: int, mark: Bookmark) -> int:
        """The offset of the first record from a later epoch, or the end. Exact only up to the bookmark."""
        start = self._starts[partition]
        end = self._status.ends[partition]

        def record_from(offset: int) -> Bookmark | None:
            return self._records_from({partition: offset}).get(partition)

        def only_newer_from(offset: int) -> bool:
            record = record_from(offset)
            return record is None or record.epoch > mark.epoch

        # A loss is short as a rule, so search backwards in growing steps before halving.
        high = min(mark.offset + 1, end)
        step = 1
        while high - step >= start and only_newer_from(high - step):
            high -= step
            step *= 2
        low = max(start, high - step + 1)
        record = record_from(low + bisect_left(range(low, high), True, key=only_newer_from))
        return end if record is None else record.offset

    def _records_from(self, offsets: Mapping[int, int]) -> dict[int, Bookmark]:
        """By partition, the first record at or after an offset, if there is one."""
        ends = self._status.ends
        waiting = {p for p, offset in offsets.items() if offset < ends[p]}
        self._fetcher.assign({p: offsets[p] for p in waiting})
        found: dict[int, Bookmark] = {}
        deadline = time.monotonic() + clients.CONNECT_SECONDS
        while waiting:
            batch = self._fetcher.read(0.05, 1, Parts())
            found = _first_bookmarks(batch) | found
            done = {p for p in waiting if p in found or batch.passed.get(p, 0) >= ends[p]}
            self._fetcher.drop(done)
            waiting -= done
            if done or batch.passed or self._fetcher.has_batches:
                deadline = time.monotonic() + clients.CONNECT_SECONDS
            elif time.monotonic() > deadline:
                raise UnavailableError("no record came in time")
        self._fetcher.assign({})
        return found


def _agrees(found: Bookmark, mark: Bookmark) -> bool:
    return found.epoch <= mark.epoch if mark.checksum is None else found == mark
