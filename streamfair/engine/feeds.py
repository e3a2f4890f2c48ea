"""Merge the partitions of several sources into one order that does not depend on how they are polled."""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa

from streamfair.columns import Array
from streamfair.engine.config import Config, Labels, Side
from streamfair.engine.connectors import Sink, Source, connect
from streamfair.events import Fault, Mapping, Records
from streamfair.state import State

_MAX_HELD = 50_000  # rows of one partition, past which it is paused until the others catch up
_ENGINE_KEYS = {"source": (), "labels": Labels.__struct_fields__, "people": Side.__struct_fields__}
Place = tuple[float, int, int]  # in the merged order: record time, source, partition


class Feed:
    """A source, its mapping, and the mapped rows that wait for their turn."""

    def __init__(self, config: Config, name: str, mapping: Mapping, group: str | None) -> None:
        self.name, self.mapping = name, mapping
        table = getattr(config, name)
        self.source: Source = connect(
            "sources", table, name, mapping.wanted, group, others=_ENGINE_KEYS[name]
        )
        self.dead_letters: Sink | None = None
        self._held: pa.Table | None = None
        self._reached: dict[int, float] = {}  # by partition, the latest record time so far

    def read(self) -> None:
        partitions, sizes = np.unique(self._column("partition"), return_counts=True)
        records = self.source.poll(partitions[sizes > _MAX_HELD].tolist())
        if records is None:
            return
        events = self.mapping(records)
        if self.dead_letters:
            self._send_rejected(self.dead_letters, records, events["fault"].to_numpy())
        turn = events["record_time"].to_numpy().copy()
        for partition in np.flatnonzero(np.bincount(records.partitions)).tolist():
            own = records.partitions == partition
            turn[own] = np.fmax.accumulate(np.fmax(turn[own], self._reached.get(partition, -np.inf)))
            self._reached[partition] = float(turn[own][-1])
        if self.mapping.wanted.keyed:
            turn[:], self._reached = -np.inf, {}  # a table is read to its end before the events that need it
        events = events.append_column("turn", pa.array(turn))
        self._held = events if self._held is None else pa.concat_tables([self._held, events])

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

    def _column(self, name: str) -> Array:
        return np.zeros(0, int) if self._held is None else self._held[name].to_numpy()

    def limits(self, rank: int) -> list[Place]:
        """The places that nothing may pass, since a partition with unread records could still go there."""
        unread = self.source.unread().items()
        return [(self._reached.get(partition, -np.inf), rank, partition) for partition, n in unread if n]

    def release(self, rank: int, limit: Place) -> pa.Table | None:
        """The held rows up to `limit`, in order."""
        if self._held is None:
            return None
        turn, partitions, held = self._column("turn"), self._column("partition"), self._held
        ties = partitions <= limit[2] if rank == limit[1] else rank < limit[1]
        due = (turn < limit[0]) | ((turn == limit[0]) & ties)
        self._held = None if due.all() else held.take(np.flatnonzero(~due))
        if self._held is None and (partitions == partitions[0]).all():
            return held
        rows = np.flatnonzero(due)
        return held.take(rows[np.lexsort((partitions[rows], turn[rows]))]) if len(rows) else None

    def positions(self) -> dict[int, int]:
        """By partition, the offset of the first record that has not been released."""
        partitions, first = np.unique(self._column("partition"), return_index=True)
        held = zip(partitions.tolist(), self._column("offset")[first].tolist(), strict=True)
        return self.source.positions | dict(held)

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
