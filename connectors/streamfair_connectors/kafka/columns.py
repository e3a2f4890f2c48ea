"""Make columns of the records in some batches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.spans import NO_SPAN, cut
from streamfair.events import Records
from streamfair.events.decoding import readable
from streamfair_connectors.kafka import walk
from streamfair_connectors.kafka.clients import Batch, Parts
from streamfair_connectors.kafka.record_batch import RecordBatch


class Run(NamedTuple):
    """Consecutive batches of one partition, without compression."""

    partition: int
    start: int  # the offset before which records are left out
    batches: Sequence[RecordBatch]


def to_columns(runs: Sequence[Run], parts: Parts) -> Batch:
    """A record that was too large to read is marked as malformed."""
    batches = [batch for run in runs for batch in run.batches]
    if not batches:
        return Batch()
    *numbers, _, bodies = zip(*batches, strict=True)
    offsets, counts, epochs, times, has_one_time = np.array(numbers, np.int64)
    is_read = np.array([body is not None for body in bodies])
    read = [body for body in bodies if body is not None]
    sizes = np.fromiter(map(len, read), np.int64, len(read))
    data = pa.allocate_buffer(sizes.sum())  # `bytes.join` would take twice as long, for its fresh pages.
    pa.FixedSizeBufferWriter(data).writelines(read)
    found, headers = walk.walk(data, sizes, counts[is_read], parts.headers)
    malformed = None
    if not is_read.all():
        malformed = np.repeat(~is_read, counts)
        found = _with_stand_ins(found, malformed)

    run_counts = np.add.reduceat(counts, np.cumsum([0, *(len(run.batches) for run in runs[:-1])]))
    own_times = np.where(np.repeat(has_one_time, counts), 0, found[walk.TIME])
    records = Records(
        partitions=np.repeat([run.partition for run in runs], run_counts),
        offsets=np.repeat(offsets, counts) + found[walk.OFFSET],
        values=cut(data, found[walk.VALUE], found[walk.VALUE_END]),
        times=(np.repeat(times, counts) + own_times) / 1000,
        keys=cut(data, found[walk.KEY], found[walk.KEY_END]) if parts.keys else None,
        headers=_headers(data, headers, found[walk.N_HEADERS]) if parts.headers else None,
        malformed=malformed,
    )
    is_due = records.offsets >= np.repeat([run.start for run in runs], run_counts)
    if not is_due.all():
        records = records[is_due]
    return Batch(records or None, np.repeat(epochs, counts)[is_due])


def _with_stand_ins(found: Array, is_unread: Array) -> Array:
    """Put in records with no content, at the offsets and times of their batches."""
    whole = np.full((walk.N_FIELDS, len(is_unread)), NO_SPAN)
    whole[[walk.OFFSET, walk.TIME, walk.N_HEADERS]] = 0
    whole[:, ~is_unread] = found
    return whole


def _headers(data: pa.Buffer, headers: Array, counts: Array) -> pa.Array:
    """Kafka's protocol wants names in UTF-8, but brokers take any. Other bytes are spelled out."""
    names = readable(cut(data, headers[walk.NAME], headers[walk.NAME_END]))
    contents = cut(data, headers[walk.CONTENT], headers[walk.CONTENT_END]).cast(pa.binary())
    return pa.MapArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), names, contents)
