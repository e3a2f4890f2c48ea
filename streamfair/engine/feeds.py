"""Merge the partitions of several sources into one order that does not depend on how they are polled."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfair.columns import Array
from streamfair.engine.config import Config, Labels, Side
from streamfair.engine.connectors import Sink, Source, connect
from streamfair.events import Fault, Mapping, Records
from streamfair.state import State

_MAX_HELD = 50_000  # rows of one partition, past which it is paused until the others catch up
_MAX_RUNS = 50  # in one batch, past which it is cheaper to sort it by partition
_ENGINE_KEYS = {"source": (), "labels": Labels.__struct_fields__, "people": Side.__struct_fields__}
Place = tuple[float, int, int]  # in the merged order: record time, source, partition


class _Run(NamedTuple):
    events: pa.Table  # consecutive rows of one partition
    turn: Array  # the latest record time up to each


class Feed:
    """A source, its mapping, and the mapped rows that wait for their turn."""

    def __init__(self, config: Config, name: str, mapping: Mapping, group: str | None) -> None:
        self.name, self.mapping = name, mapping
        table = getattr(config, name)
        self.source: Source = connect(
            "sources", table, name, mapping.wanted, group, others=_ENGINE_KEYS[name]
        )
        self.dead_letters: Sink | None = None
        self._held: dict[int, deque[_Run]] = defaultdict(deque)  # by partition
        self._reached: dict[int, float] = {}  # by partition, the latest record time so far

    def read(self) -> None:
        full = [p for p, runs in self._held.items() if sum(len(run.turn) for run in runs) > _MAX_HELD]
        records = self.source.poll(full)
        if records is None:
            return
        events, partitions = self.mapping(records), records.partitions
        if self.dead_letters:
            self._send_rejected(self.dead_letters, records, events["fault"].to_numpy())
        if np.count_nonzero(np.diff(partitions)) > _MAX_RUNS:
            events = events.take(order := np.argsort(partitions, kind="stable"))
            partitions = partitions[order]
        # A table of rows by key is read to its end before the events that need it.
        times = (
            np.full(len(events), np.nan) if self.mapping.wanted.keyed else events["record_time"].to_numpy()
        )
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(partitions)) + 1).tolist(), len(events)]):
            partition = int(partitions[start])
            turn = np.fmax.accumulate(np.fmax(times[start:end], self._reached.get(partition, -np.inf)))
            self._reached[partition] = float(turn[-1])
            self._held[partition].append(_Run(events[start:end], turn))

    def _send_rejected(self, sink: Sink, records: Records, faults: Array) -> None:
        values = records.originals or records.values
        for row in np.flatnonzero(faults >= Fault.too_large).tolist():
            value = (
                values[row]
                if isinstance(values, list)
                else msgspec.json.encode(values[row : row + 1].to_pylist()[0])
            )
            notes = {
                "reason": Fault(faults[row]).name,
                "source": self.name,
                "partition": records.partitions[row],
                "offset": records.offsets[row],
            }
            headers = [(f"streamfair.{name}", str(note).encode()) for name, note in notes.items()]
            sink.send(records.keys[row] if records.keys else None, value or b"", headers)

    def limits(self, rank: int) -> list[Place]:
        """The places that nothing may pass, since a partition with unread records could still go there."""
        unread = self.source.unread().items()
        return [(self._reached.get(partition, -np.inf), rank, partition) for partition, n in unread if n]

    def release(self, rank: int, limit: Place) -> pa.Table | None:
        """The held rows up to `limit`, in order."""
        due: list[_Run] = []
        for partition, runs in sorted(self._held.items()):
            ties = (rank, partition) <= limit[1:]
            while runs and (n := int(runs[0].turn.searchsorted(limit[0], "right" if ties else "left"))):
                events, turn = runs.popleft()
                due.append(_Run(events[:n], turn[:n]))
                if n < len(turn):
                    runs.appendleft(_Run(events[n:], turn[n:]))
        if not due:
            return None
        turn = np.concatenate([run.turn for run in due])
        events = pa.concat_tables(run.events for run in due).append_column("turn", pa.array(turn))
        return events if (turn[1:] >= turn[:-1]).all() else events.take(np.argsort(turn, kind="stable"))

    def positions(self) -> dict[int, int]:
        """By partition, the offset of the first record that has not been released."""
        held = {p: runs[0].events["offset"][0].as_py() for p, runs in self._held.items() if runs}
        return self.source.positions | held

    def lag(self) -> dict[int, int]:
        saved, read = self.positions(), self.source.positions
        return {p: n + read.get(p, 0) - saved.get(p, 0) for p, n in self.source.unread().items()}

    def state(self) -> State:
        return {"positions": self.positions(), "memo": self.source.memo}


def release(feeds: Sequence[Feed]) -> dict[str, pa.Table]:
    """By source, the rows whose turn has come. Their `turn` column orders them across the sources."""
    limits = [limit for rank, feed in enumerate(feeds) for limit in feed.limits(rank)]
    limit = min(limits, default=(np.inf, len(feeds), 0))
    released = {feed.name: feed.release(rank, limit) for rank, feed in enumerate(feeds)}
    return {name: events for name, events in released.items() if events is not None}
