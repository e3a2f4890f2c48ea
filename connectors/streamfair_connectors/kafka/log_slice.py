"""Split what a broker sends of one partition into its batches of committed records.

The format is described at https://kafka.apache.org/documentation/#recordbatch.
"""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatch
from kafka.record.util import calc_crc32c

from streamfair_connectors.kafka.clients import NO_EPOCH
from streamfair_connectors.kafka.record_batch import RecordBatch

_START = struct.Struct(">qi4xb")  # of a batch in any format: an offset, the size of the rest, and the format
_SIZE_ENDS = 12  # the place from which that size counts
_FORMAT = 2
_HEADER = DefaultRecordBatch.HEADER_STRUCT
_CHECKED_FROM = DefaultRecordBatch.ATTRIBUTES_OFFSET
_CODEC = DefaultRecordBatch.CODEC_MASK
_HAS_BROKERS_TIME = DefaultRecordBatch.TIMESTAMP_TYPE_MASK
_IS_TRANSACTIONAL = DefaultRecordBatch.TRANSACTIONAL_MASK
_IS_MARKER = DefaultRecordBatch.CONTROL_MASK
_NO_TIME = -1


class Aborted(NamedTuple):
    """A transaction whose records must be left out."""

    first_offset: int
    producer: int


class LogSlice:
    """The batches in one answer to a fetch. Raises ValueError if one is corrupt.

    Attributes
    ----------
    start
        The offset that was asked for. The first batch may begin before it.
    end
        The offset after the last whole batch, even if that is a marker, is aborted or was compacted.
    batches
        Those that hold committed records, and that `pop` has not given yet.
    """

    def __init__(self, data: bytes, start: int, aborted: Iterable[Aborted]) -> None:
        self.start = start
        self.end = start
        self.n_bytes = len(data)
        self.batches: deque[RecordBatch] = deque()
        self._parts: Iterator[RecordBatch] = iter(())  # the rest of a large batch, after `batches[0]`
        self._to_abort = deque(sorted(aborted))
        self._aborting: set[int] = set()  # producers
        try:
            for version, batch in _whole_batches(memoryview(data)):
                if version == _FORMAT:
                    self._add(batch)
                else:
                    self._add_old(batch, version)
        except (struct.error, IndexError, AssertionError) as error:
            raise ValueError("a batch is cut short") from error

    def pop(self) -> RecordBatch:
        """The next batch without its compression, or the next part of one that is too large for that."""
        batch = self.batches.popleft()
        expanded = batch.expanded()
        if expanded is None:
            self._parts = chain(batch.parts(), self._parts)
            expanded = next(self._parts)
        if following := next(self._parts, None):
            self.batches.appendleft(following)
        return expanded

    def _add(self, batch: memoryview) -> None:
        offset, _, epoch, _, checksum, flags, last, first_time, last_time, producer, _, _, n_records = (
            _HEADER.unpack_from(batch)
        )
        if calc_crc32c(batch[_CHECKED_FROM:]) != checksum or n_records < 0:
            raise ValueError(f"the batch at offset {offset:,} fails its checksum")
        self.end = max(self.end, offset + last + 1)
        while self._to_abort and self._to_abort[0].first_offset <= offset + last:
            self._aborting.add(self._to_abort.popleft().producer)
        if flags & _IS_MARKER:
            if n_records and producer in self._aborting and _is_abort_marker(batch):
                self._aborting.remove(producer)
        elif n_records and not (flags & _IS_TRANSACTIONAL and producer in self._aborting):
            has_one_time = bool(flags & _HAS_BROKERS_TIME)
            time = last_time if has_one_time else first_time
            body = batch[_HEADER.size :]
            self.batches.append(
                RecordBatch(offset, n_records, epoch, time, has_one_time, flags & _CODEC, body)
            )

    def _add_old(self, batch: memoryview, version: int) -> None:
        """A log keeps what was written in the formats before Kafka 0.11. It is put into the present one."""
        old = LegacyRecordBatch(batch, version)
        if not old.validate_crc():
            raise ValueError(f"the batch at offset {old.base_offset:,} fails its checksum")
        self.end = max(self.end, old.base_offset + 1)  # In these formats it is the last record's.
        for record in old:
            builder = DefaultRecordBatchBuilder(_FORMAT, 0, False, -1, -1, -1, batch_size=0)
            builder.append(0, 0, record.key, record.value, [])
            body = memoryview(builder.build())[_HEADER.size :]
            time = _NO_TIME if record.timestamp is None else record.timestamp
            self.batches.append(RecordBatch(record.offset, 1, NO_EPOCH, time, True, 0, body))


def _is_abort_marker(batch: memoryview) -> bool:
    """A marker ends its producer's transaction, and its one record says how."""
    return bool(next(iter(DefaultRecordBatch(batch))).abort)


def _whole_batches(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each with its format. The broker cuts the last one off where the fetch is full."""
    at = 0
    while at + _START.size <= len(data):
        _, size, version = _START.unpack_from(data, at)
        end = at + _SIZE_ENDS + size
        if end < at + _START.size or not 0 <= version <= _FORMAT:
            raise ValueError("a batch is in no known format")
        if end > len(data):
            return
        yield version, data[at:end]
        at = end
