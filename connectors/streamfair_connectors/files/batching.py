"""Read a finished file on all cores, and hand it over in few batches."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.events import Records
from streamfair_connectors.files.reading import numbered

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = min(os.cpu_count() or 1, 6)  # More would only wait for the one that counts.
_BATCH_ROWS = 100_000
_MERGED_SHARE = 10  # merged rows that count as one, so that progress is still shown
_BATCH_BYTES = 8 << 20


def ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order. Threads work on the next few meanwhile.

    >>> list(ahead(len, ["a", "bc"]))
    [('a', 1), ('bc', 2)]
    """
    started = deque[tuple[Item, Future[Result]]]()
    with ThreadPoolExecutor(_THREADS, "reading") as threads:
        for item in items:
            started.append((item, threads.submit(work, item)))
            if len(started) > _THREADS + 1:
                first, result = started.popleft()
                yield first, result.result()
        for item, result in started:
            yield item, result.result()


def gathered(batches: Iterable[Records]) -> Iterator[Records]:
    """Batches joined into larger ones, since each has a fixed cost. The first stays small, for samples."""
    held: list[Records] = []
    n_rows = n_bytes = 0
    for number, batch in enumerate(batches):
        if held and _kind(batch) != _kind(held[0]):
            yield _joined(held)
            held = []
        if not held:
            n_rows = n_bytes = 0
        held.append(batch)
        n_rows += len(batch) if batch.multiplicity is None else int(batch.multiplicity.sum()) // _MERGED_SHARE
        n_bytes += batch.values.get_total_buffer_size()
        if number == 0 or n_rows >= _BATCH_ROWS or n_bytes >= _BATCH_BYTES:
            yield _joined(held)
            held = []
    if held:
        yield _joined(held)


def _kind(batch: Records) -> pa.Schema | pa.DataType:
    return batch.values.schema if isinstance(batch.values, pa.Table) else batch.values.type


def _joined(batches: list[Records]) -> Records:
    if len(batches) == 1:
        return batches[0]
    parts = [batch.values for batch in batches]
    is_table = isinstance(parts[0], pa.Table)
    values = pa.concat_tables(parts).combine_chunks() if is_table else pa.concat_arrays(parts)
    records = numbered(np.concatenate([batch.offsets for batch in batches]), values)
    return replace(
        records,
        malformed=_column(batches, "malformed", False),
        multiplicity=_column(batches, "multiplicity", 1),
    )


def _column(batches: list[Records], name: str, default: int) -> Array | None:
    columns = [getattr(batch, name) for batch in batches]
    if all(column is None for column in columns):
        return None
    pairs = zip(batches, columns, strict=True)
    return np.concatenate([np.full(len(batch), default) if own is None else own for batch, own in pairs])
