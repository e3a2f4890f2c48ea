"""A producer's batch of records, which is expanded whole or, if it is too large for that, in parts."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from kafka.record.util import decode_varint

from streamfair_connectors.kafka import compression
from streamfair_connectors.kafka.walk import MAX_VARINT_BYTES, MISCOUNTED, MORE

MAX_RECORDS = 1_000_000  # in a batch that is expanded whole

_PART_BYTES = 1 << 20  # after which a part takes no further record
_FLAG_BYTES = 1  # at the start of a record, before its time and its offset


class RecordBatch(NamedTuple):
    """Records that were written together. Their offsets and times count from the batch's."""

    offset: int
    n_records: int
    epoch: int
    time: int  # in milliseconds
    has_one_time: bool  # the broker's, which stands for the records' own
    codec: int
    body: memoryview | None  # None stands for one record that is too large to read

    def expanded(self) -> "RecordBatch | None":
        """The batch without its compression, or None if it must be read in `parts`."""
        if self.n_records > MAX_RECORDS:
            return None
        if not self.codec or self.body is None:
            return self
        body = compression.expand(self.codec, self.body)
        return None if body is None else self._replace(codec=0, body=memoryview(body))

    def parts(self) -> Iterator["RecordBatch"]:
        """The same records as small batches without compression. Raises ValueError if the body is corrupt."""
        assert self.body is not None
        records: list[bytes] = []
        n_bytes = 0
        with compression.expanding(self.codec, self.body) as file:
            for _ in range(self.n_records):
                size_bytes = _read_varint(file)
                size = decode_varint(size_bytes)[0]
                is_too_large = size > compression.MAX_EXPANDED
                if records and (is_too_large or n_bytes >= _PART_BYTES):
                    yield self._part(records)
                    records = []
                    n_bytes = 0
                if is_too_large:
                    yield self._skip_record(file, size)
                else:
                    records.append(size_bytes + _read(file, size))
                    n_bytes += len(records[-1])
            if file.read(1):
                raise ValueError(MISCOUNTED)
        if records:
            yield self._part(records)

    def _part(self, records: list[bytes]) -> "RecordBatch":
        return self._replace(n_records=len(records), codec=0, body=memoryview(b"".join(records)))

    def _skip_record(self, file: pa.NativeFile, size: int) -> "RecordBatch":
        """Read past a record, and give a batch with no body at its offset and time."""
        start = _read(file, min(size, compression.PIECE))
        for at in range(len(start), size, compression.PIECE):
            _read(file, min(size - at, compression.PIECE))
        own_time, at = decode_varint(start, _FLAG_BYTES)
        own_offset, _ = decode_varint(start, at)
        time = self.time if self.has_one_time else self.time + own_time
        return self._replace(offset=self.offset + own_offset, n_records=1, time=time, codec=0, body=None)


def _read(file: pa.NativeFile, size: int) -> bytes:
    data: bytes = file.read(max(size, 0))
    if len(data) != size or not data:
        raise ValueError(MISCOUNTED)
    return data


def _read_varint(file: pa.NativeFile) -> bytes:
    data = _read(file, 1)
    while data[-1] & MORE and len(data) < MAX_VARINT_BYTES:
        data += _read(file, 1)
    return data
