"""What executors run: the engine's own `Mapping` and `Join`, on Arrow batches.

A task yields the rows that Spark passes on, and rows that hold only a `report` for the driver.
"""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from streamfair.joins.labels import Join

from streamfair._columns.arrays import to_list
from streamfair.config.tables import Config
from streamfair.events import DropReason, Records
from streamfair.events.schema import GROUP
from streamfair.joins.erasure import Keys, hashed
from streamfair.joins.store import Body, Case, Cases
from streamfair.state import State, decode_state
from streamfair_connectors.spark.merging import merge, merge_events, merge_faults, plain, to_bytes

Read = Callable[[Iterator[pa.RecordBatch]], Iterable[tuple[str, Records]]]  # with their source's name
Lane = tuple[str, int]  # a source's name and one of its partitions
_CHUNK = 50_000
_MAX_UNSENT = 500_000  # merged rows

REPORTS = pa.schema({"report": pa.binary()})
# `prefix` is the start of the hashed id. Spark shuffles and looks up by it, as a number is quicker.
_KEYED = {"report": pa.binary(), "prefix": pa.int64(), "id": pa.binary()}
CASES = pa.schema(
    _KEYED
    | {"version": pa.int64(), "until": pa.float64(), "pending": pa.int8(), "waiting": pa.int8()}
    | {"body": pa.binary()}
)
_ORDER = ["turn", "is_label", "partition", "offset"]


class Report(msgspec.Struct):
    """All that a task tells the driver. Tables are Arrow streams."""

    counts: bytes | None = None
    faults: dict[str, bytes] = {}  # by source
    joins: dict[str, int] = {}
    repeats: bytes | None = None  # as faults
    seen: list[tuple[str, str, str, str, int]] = []  # source, role, value, its spelling, and how often
    reached: dict[Lane, tuple[float, float]] = {}  # the record time and the event time
    last: list[tuple[float, float]] = []  # the turn and the record time of the last decisions joined
    rows: int = 0  # passed on


def events_schema(config: Config) -> pa.Schema:
    """Of mapped decisions and labels that wait for the join."""
    columns = _KEYED | {"is_label": pa.bool_(), "partition": pa.int64(), "offset": pa.int64()}
    columns |= dict.fromkeys(("turn", "record_time", "time"), pa.float64())
    columns |= dict.fromkeys(("decision", "label"), pa.int8())
    columns |= {"score": pa.float64()} if config.fields.scored else {}
    columns |= {"slice": pa.string()} if config.fields.slices else {}
    # Spark gives dots and case a meaning in a column's name, so groups go by number.
    return pa.schema(columns | {f"group{i}": pa.string() for i in range(len(config.groups))})


def _fit(columns: dict[str, Any], schema: pa.Schema) -> list[pa.RecordBatch]:
    n = len(next(iter(columns.values())))
    arrays = [columns[field.name] if field.name in columns else pa.nulls(n, field.type) for field in schema]
    batches: list[pa.RecordBatch] = pa.table(arrays, schema.names).cast(schema).to_batches()
    return batches


def _send(report: Report, counts: Sequence[pa.Table], schema: pa.Schema) -> list[pa.RecordBatch]:
    report.counts = to_bytes(merge(counts)) if counts else None
    return _fit({"report": [msgspec.msgpack.encode(report)]}, schema)


def _keyed(keys: list[bytes]) -> dict[str, Any]:
    return {"prefix": np.frombuffer(b"".join(keys), "<i8")[::2].copy(), "id": pa.array(keys, pa.binary())}


@dataclass(frozen=True)
class MapTask:
    """Maps records. Without an id it merges them at once; with one it passes them on to the join."""

    config: Config
    read: Read
    salt: bytes
    turns: dict[Lane, float]  # the latest record time so far

    @property
    def schema(self) -> pa.Schema:
        return events_schema(self.config) if self.config.fields.id else REPORTS

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        config, mappings, report = self.config, self.make_mappers(config), Report()
        counts: list[pa.Table] = []
        faults: dict[str, list[pa.Table]] = {}
        for name, records in self.read(batches):
            events = mappings[name](records)
            fault = events["fault"].to_numpy()
            if name == "labels":
                unlabeled = (fault == DropReason.none) & (events["label"].to_numpy() < 0)
                fault = np.where(unlabeled, np.int8(DropReason.ignored_value), fault)
                events = events.drop_columns("fault").append_column("fault", pa.array(fault))
            faults.setdefault(name, []).append(merge_faults(events, config.timezone))
            events = events.append_column("turn", self._turns(name, events, records, report))
            events = events.filter(fault == DropReason.none) if fault.any() else events
            if len(events) and config.fields.id:
                report.rows += len(events)
                yield from _fit(self._to_join(name, events), self.schema)
            elif len(events):
                counts.append(merge_events(events, config))
            if sum(map(len, counts)) > _MAX_UNSENT:
                yield from _send(Report(), counts, self.schema)
                counts = []
        report.faults = {name: to_bytes(merge(parts)) for name, parts in faults.items()}
        report.seen = [
            (name, role, value, outcomes.spellings[value], n)
            for name, mapping in mappings.items()
            for role, outcomes in mapping.outcomes.items()
            for value, n in outcomes.seen.items()
        ]
        yield from _send(report, counts, self.schema)

    def _turns(self, name: str, events: pa.Table, records: Records, report: Report) -> pa.Array:
        """The single process's order: a partition's latest record time so far, and a file's own order."""
        if records.times is None:
            return pa.array(np.zeros(len(events)))
        turn, time = events["record_time"].to_numpy().copy(), events["time"].to_numpy()
        for partition in np.flatnonzero(np.bincount(records.partitions)).tolist():
            own, lane = records.partitions == partition, (name, partition)
            before = report.reached[lane][0] if lane in report.reached else self.turns.get(lane, 0)
            turn[own] = np.fmax.accumulate(np.fmax(turn[own], before))
            report.reached[lane] = float(turn[own][-1]), float(time[own][-3:].min())  # past a stray time
        return pa.array(turn)

    def _to_join(self, name: str, events: pa.Table) -> dict[str, Any]:
        columns = dict(zip(events.column_names, plain(events).columns, strict=True))
        columns |= _keyed(hashed(events["id"], self.salt))
        if name == "labels":
            return columns | {"is_label": np.ones(len(events), bool)}
        groups = {f"group{i}": columns[GROUP + group] for i, group in enumerate(self.config.groups)}
        return columns | groups | {"is_label": np.zeros(len(events), bool)}


class Hashed(Keys):
    """Ids that `MapTask` has hashed already."""

    def __init__(self) -> None:
        pass

    def of_ids(self, ids: Any) -> list[Any]:
        return to_list(ids)


class Shard(Cases):
    """The cases of one task, which come as rows and leave as rows of a later version."""

    def __init__(self, stored: pa.Table, tally: Counter[str], labeled: bool) -> None:
        self._tally, self._labeled, self.count = tally, labeled, 0
        stored = stored.sort_by("version")
        columns = [to_list(stored[name]) for name in ("id", "until", "body")]
        latest = {key: (until, body) for key, until, body in zip(*columns, strict=True)}
        decode = msgspec.msgpack.Decoder(Body).decode
        self.open = {key: Case(0, key, None, until, decode(body)) for key, (until, body) in latest.items()}
        self._touched = list(self.open.values())
        tally.subtract({name: sum(flags) for name, flags in self._flags(self._touched).items()})

    def _flags(self, cases: list[Case]) -> dict[str, list[bool]]:
        return {
            "pending": [self._labeled and case.body.label < 0 for case in cases],
            "waiting": [not case.body.decisions for case in cases],
        }

    def load(self, keys: Sequence[bytes]) -> None:
        pass

    def save(self, now: float) -> None:
        pass

    def rows(self, version: int) -> dict[str, Any]:
        """The cases to store. One that ended, and whose id came again, is counted here as ended."""
        cases, encode = list(self.open.values()), msgspec.msgpack.Encoder().encode
        flags = self._flags(cases)
        ended = self._flags([case for case in self._touched if self.open[case.key] is not case])
        self._tally.update({name: sum(values) for name, values in flags.items()})
        self._tally.update(expired=sum(ended["pending"]), orphaned=sum(ended["waiting"]))
        stored = {"until": [case.until for case in cases], "body": [encode(case.body) for case in cases]}
        return _keyed(list(self.open)) | flags | stored | {"version": np.full(len(cases), version)}


@dataclass(frozen=True)
class JoinTask:
    """Joins the events of some ids with their stored cases, and merges the result."""

    config: Config
    saved: tuple[bytes, list[bytes]]  # the join's state
    version: int

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if not (received := list(batches)):
            return
        gc.set_threshold(200_000)  # cases hold no cycles, and looking for them takes a fifth of the time
        config, rows, tally = self.config, pa.Table.from_batches(received), Counter[str]()
        is_case = np.asarray(rows["version"].is_valid())
        cases = Shard(rows.filter(is_case), tally, config.labels is not None)
        saved: State = decode_state(*self.saved)
        joined = Join(config, cases, Hashed(), tally, saved)
        events = rows.filter(~is_case).select(events_schema(config).names[2:])
        events = events.sort_by([(name, "ascending") for name in _ORDER])
        counts, repeats = [], []
        for start in range(0, len(events), _CHUNK):
            fresh, repeated = joined(*self._sides(events.slice(start, _CHUNK)))
            if fresh is not None and len(fresh):
                counts.append(merge_events(fresh, config))
            if len(repeated):
                marked = pa.table({"fault": np.zeros(len(repeated), np.int8), "time": repeated})
                repeats.append(merge_faults(marked, config.timezone))
        yield from _fit(cases.rows(self.version), CASES)
        last = events.take(np.flatnonzero(~np.asarray(events["is_label"]))[-3:])
        stamps = np.asarray(last["record_time"])
        stamps = np.where(np.isnan(stamps), np.asarray(last["time"]), stamps)
        report = Report(joins=dict(tally), rows=len(cases.open))
        report.last = list(zip(to_list(last["turn"]), stamps.tolist(), strict=True))
        report.repeats = to_bytes(merge(repeats)) if repeats else None
        yield from _send(report, counts, CASES)

    def _sides(self, events: pa.Table) -> tuple[pa.Table | None, pa.Table | None]:
        """Decisions and labels, as `Mapping` gave them."""
        names = {f"group{i}": GROUP + group for i, group in enumerate(self.config.groups)}
        columns = {
            names.get(name, name): column.dictionary_encode() if column.type == pa.string() else column
            for name, column in zip(events.column_names, events.combine_chunks().columns, strict=True)
        }
        events, is_label = (
            pa.table(columns | {"turn": np.arange(len(events))}),
            np.asarray(events["is_label"]),
        )
        decisions, labels = (events.filter(side) if side.any() else None for side in (~is_label, is_label))
        return decisions, labels
