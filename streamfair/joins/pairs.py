"""Pair each request with its response, in either order and across partitions and restarts."""

import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.clock import Clock
from streamfair.events import DropReason, EventMapper, Events, Records, values
from streamfair.events.documents import Decoded
from streamfair.events.formats.halves import PAIR_ID, Half
from streamfair.events.formats.inference import PAYLOAD_ID
from streamfair.events.formats.rows import numbered_ids
from streamfair.joins.hashing import IdHasher
from streamfair.state import State

_TABLE = (
    "CREATE TABLE IF NOT EXISTS halves (key BLOB PRIMARY KEY, seen_at REAL, body BLOB) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS halves_by_time ON halves (seen_at)",
)
_FORGOTTEN = "@forgotten"  # the one path of a row that has been erased
_PAIRED = b""  # what is stored of two halves that have met, so that a repeat of one is known as such
_decode_half = msgspec.msgpack.Decoder(Half).decode


class _Stored(NamedTuple):
    seen_at: float
    body: bytes


class _Pair(NamedTuple):
    row: int  # of the half that came second
    id: str
    request: Half
    response: Half


class Pairing:
    """Makes a decision of each row of a request and its response. A half waits on disk for the other.

    `tally` counts the `halves_waiting`, and the `halves_repeated`, which came once more. A repeat waits
    too, in case its id is being used again, but is not missed if it stays alone.
    """

    def __init__(
        self,
        mapper: EventMapper,
        db: sqlite3.Connection,
        hasher: IdHasher,
        tally: Counter[str],
        saved: State,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.clock = Clock()
        if saved:
            self.clock.restore(saved["clock"])
        self._mapper = mapper
        self._db = db
        self._hasher = hasher
        self._tally = tally
        self._wall_clock = wall_clock
        self._changed: dict[bytes, _Stored] = {}  # since the last save
        for statement in _TABLE:
            db.execute(statement)

    def __call__(self, halves: Events) -> Events:
        """Take events from a `HalfReader`. Returns the paired rows, and the records that held no half."""
        is_half = halves.drop_reason == DropReason.none
        pairs = self._pair(halves[is_half])
        parts = [halves[~is_half]]
        if pairs:
            parts.append(self._to_events(halves[is_half], pairs))
        return Events.concat(parts)

    def _pair(self, halves: Events) -> list[_Pair]:
        wall_time = self._wall_clock()
        times = np.fmin(halves.record_time, wall_time)
        seen_at = np.maximum(self.clock.read_along(times, wall_time), times).tolist()
        decoded = list(map(_decode_half, halves.half.to_pylist()))
        keys = self._hasher.decision_keys(
            pa.array([f"{own.scope}\n{own.id}" for own in decoded], pa.string())
        )
        pairs = []
        for row, (key, half) in enumerate(zip(keys.tolist(), decoded, strict=True)):
            stored = self._find(key)
            other = _decode_half(stored) if stored else None
            if other is None:
                half.is_repeat = stored == _PAIRED
                self._changed[key] = _Stored(seen_at[row], msgspec.msgpack.encode(half))
                self._tally["halves_repeated" if half.is_repeat else "halves_waiting"] += 1
            elif other.is_request == half.is_request:
                self._tally["halves_repeated"] += 1
            else:
                self._changed[key] = _Stored(seen_at[row], _PAIRED)
                if not other.is_repeat:
                    self._tally["halves_waiting"] -= 1
                request, response = (half, other) if half.is_request else (other, half)
                pairs.append(_Pair(row, half.id, request, response))
        return pairs

    def _find(self, key: bytes) -> bytes | None:
        if key in self._changed:
            return self._changed[key].body
        stored = self._db.execute("SELECT body FROM halves WHERE key = ?", [key]).fetchone()
        return stored[0] if stored else None

    def _to_events(self, halves: Events, pairs: Sequence[_Pair]) -> Events:
        rows = []
        reasons = []
        sizes = []
        for _, _, request, response in pairs:
            if len(request.rows) == len(response.rows) > 0:
                own = [asked | answered for asked, answered in zip(request.rows, response.rows, strict=True)]
                reason = DropReason.none
            else:
                own = response.rows or [{}]
                reason = (
                    DropReason.no_rows if len(request.rows) == len(response.rows) else DropReason.unequal_rows
                )
            rows += own
            reasons += [DropReason.forgotten if _FORGOTTEN in row else reason for row in own]
            sizes.append(len(own))
        pair_of = np.repeat(np.arange(len(pairs)), sizes)
        parents = np.array([pair.row for pair in pairs])[pair_of]
        decoded = self._decoded(rows, np.array(reasons, np.int8), parents)
        shared_ids = [pairs[number].id for number in pair_of.tolist()]
        decoded.columns[PAIR_ID] = shared_ids
        if (path := self._mapper.fields.id) and (path.startswith("@") or path.endswith(f".{PAYLOAD_ID}")):
            decoded.columns[path] = numbered_ids(values.ids(decoded.columns[path]).to_pylist(), pair_of)
        has_times = not np.isnan(halves.record_time).all()
        records = Records(
            halves.partition, halves.offset, pa.table({}), halves.record_time if has_times else None
        )
        return self._mapper.check(decoded, records).with_columns({"watermark": halves.watermark[parents]})

    def _decoded(self, rows: list[dict[str, object]], reasons: Array, parents: Array) -> Decoded:
        decoded = Decoded({}, reasons, {}, parents)
        for path in self._mapper.wanted.paths:
            column = decoded.columns[path] = [row.get(path) for row in rows]
            if misshapen := [row for row, value in enumerate(column) if isinstance(value, list)]:
                decoded.wrong_types[path] = misshapen
                for row in misshapen:
                    column[row] = None
        return decoded

    def state(self) -> State:
        fields = self._mapper.fields
        return {"clock": self.clock.state(), "id_path": fields.id, "person_path": fields.person}

    def save(self) -> None:
        """Call it in a transaction."""
        rows = [(key, *stored) for key, stored in self._changed.items()]
        self._db.executemany("REPLACE INTO halves VALUES (?, ?, ?)", rows)
        self._changed.clear()

    def expire(self, before: float) -> Events:
        """Give up on the saved halves that came before a time. Returns their rows, each with its reason."""
        ended = self._db.execute(
            "DELETE FROM halves WHERE seen_at < ? RETURNING seen_at, body", [before]
        ).fetchall()
        stored = [(seen_at, _decode_half(body)) for seen_at, body in ended if body != _PAIRED]
        unpaired = [(seen_at, half) for seen_at, half in stored if not half.is_repeat]
        self._tally["halves_waiting"] -= len(unpaired)
        reasons = [DropReason.no_response if own.is_request else DropReason.no_request for _, own in unpaired]
        sizes = np.array([max(len(half.rows), 1) for _, half in unpaired], np.intp)
        times = np.array([seen_at for seen_at, _ in unpaired], float)
        return Events.of(
            {"time": times.repeat(sizes), "drop_reason": np.array(reasons, np.int8).repeat(sizes)}
        )


def _scalar(value: Any) -> Any:
    return None if isinstance(value, list) else value


def erase_from_halves(db: sqlite3.Connection, hasher: IdHasher, saved: State, erased: Array) -> None:
    """Empty the stored rows whose person or id has one of these keys. `saved` is the pairing's state."""
    erased_keys = set(erased.tolist())
    for key, body in db.execute("SELECT key, body FROM halves WHERE body != ?", [_PAIRED]).fetchall():
        half = _decode_half(body)
        people = hasher.person_keys(values.ids([_scalar(row.get(saved["person_path"])) for row in half.rows]))
        ids = [_scalar(row.get(saved["id_path"])) for row in half.rows]
        if saved["id_path"] == PAIR_ID:
            ids = numbered_ids([half.id] * len(ids), np.zeros(len(ids), np.intp))
        own_keys = zip(people.tolist(), hasher.decision_keys(values.ids(ids)).tolist(), strict=True)
        found = [row for row, keys in enumerate(own_keys) if not erased_keys.isdisjoint(keys)]
        for row in found:
            half.rows[row] = {_FORGOTTEN: True}
        if len(found) == len(half.rows):
            half.id = ""  # The other half brings it again.
        if found:
            db.execute("UPDATE halves SET body = ? WHERE key = ?", [msgspec.msgpack.encode(half), key])
