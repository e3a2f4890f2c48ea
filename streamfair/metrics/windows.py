"""Windows over one attribute's counts. None expires by subtracting, so an emptied one holds exactly zero.

Everywhere here, `rows` gives each event's row in the attribute's table, which has `n_groups` rows.
Cells have only as many of the first columns of the counts as their events need.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import MAX_STRAYS
from streamfair._columns.times import MAX_AHEAD, duration
from streamfair.errors import InputError
from streamfair.metrics.batch import NO_KEY, NO_LABEL, RETRACTED, EventBatch
from streamfair.metrics.buckets import Buckets
from streamfair.metrics.counts import DECISIONS, LABELS, LEAST_WIDTH, adopt_columns, widen
from streamfair.state import State, adopt_records

ALL = "all"  # the name of the window that holds everything
MAX_EVENTS = 1_000_000
BUCKETS = 60  # in a span of time
_COUNTS = [*DECISIONS, *LABELS]
_BUCKETS_AHEAD = BUCKETS // 10  # that a span shows past the clock, which may trail the newest events


class Now(NamedTuple):
    """The stream's time, as a `Clock` reads it, and the wall clock's."""

    stream: float
    wall: float


class Times(NamedTuple):
    """Where the windows of decisions stand, and where those of late labels do."""

    decisions: Now
    labels: Now


class Window(Protocol):
    def add(self, batch: EventBatch, rows: Array, n_groups: int, now: Now) -> None: ...

    def cells(self, n_groups: int, now: Now) -> Array: ...

    def merge(self, other: Self, rows: Array, n_groups: int) -> None:
        """Add the counts of another window, whose groups have these rows here."""

    def state(self) -> State: ...

    def restore(self, state: State, columns: Sequence[str]) -> None:
        """Continue from a state, whose counts have these columns."""


def check_window(size: int | str) -> None:
    if isinstance(size, str):
        duration(size)
    elif not 1 <= size <= MAX_EVENTS:
        raise InputError(f"A window holds 1 to {MAX_EVENTS:,} events, not {size}. Use a span such as '7d'.")


def make_window(size: int | str) -> Window:
    if size == ALL:
        return Total()
    return Span(duration(size)) if isinstance(size, str) else LastEvents(size)


class Total:
    """Everything since the start."""

    def __init__(self) -> None:
        self._cells: Array = np.zeros((0, LEAST_WIDTH))

    def add(self, batch: EventBatch, rows: Array, n_groups: int, now: Now) -> None:
        self._cells = widen(widen(self._cells, n_groups), batch.width, axis=-1)
        batch.add_to(self._cells, rows)

    def cells(self, n_groups: int, now: Now) -> Array:
        return widen(self._cells, n_groups).copy()

    def merge(self, other: Self, rows: Array, n_groups: int) -> None:
        self._cells = widen(widen(self._cells, n_groups), other._cells.shape[-1], axis=-1)
        np.add.at(self._cells, rows, widen(widen(other._cells, len(rows)), self._cells.shape[-1], axis=-1))

    def state(self) -> State:
        return {"cells": self._cells}

    def restore(self, state: State, columns: Sequence[str]) -> None:
        self._cells = adopt_columns(state["cells"], columns)


class LastEvents:
    """The last `size` events, kept in a ring. They are all decisions, or all late labels.

    The ring grows with the events, and has only the fields that they have had.
    """

    # Each field's type, and what stands for none. Most are columns of `EventBatch`.
    _FIELDS: ClassVar[dict[str, tuple[str, float]]] = {
        "code": ("i2", 0),  # the group's row
        "decision": ("i1", 0),
        "label": ("i1", NO_LABEL),
        "score": ("f8", np.nan),
        "amount": ("f8", np.nan),
        "amount_label": ("f8", np.nan),
        "key": ("i8", NO_KEY),
        "earlier_decisions": ("i4", 0),
        "earlier_labels": ("i4", 0),
        "multiplicity": ("f8", 1),
        "weight": ("f8", 1),
        "retracted": ("?", False),
    }
    _OWN = ("code", "retracted")  # the fields that are no columns of a batch
    _REVISED = ("code", "decision", "score", "amount", "multiplicity", "weight", "retracted")

    def __init__(self, size: int) -> None:
        self.size = size
        self._ring = self._blank(("code", "decision", "label"), 0)
        self._seen = 0
        self._holds_late_labels = False

    def _blank(self, names: Collection[str], n: int) -> Array:
        """So many events with some fields, none of which has a value."""
        fields = {name: field for name, field in self._FIELDS.items() if name in names}
        dtype = np.dtype([(name, kind) for name, (kind, _) in fields.items()])
        return np.array([tuple(none for _, none in fields.values())], dtype).repeat(n)

    def _events(self, columns: Mapping[str, Array], rows: Array) -> Array:
        """Some rows of some columns, as the ring holds events. The ring gains any field that it lacks."""
        names = {*_names(self._ring), *columns}
        if len(names) > len(_names(self._ring)):
            wider = self._blank(names, len(self._ring))
            adopt_records(wider, self._ring)
            self._ring = wider
        events = self._blank(names, len(rows))
        for name, column in columns.items():
            events[name] = column[rows]
        return events

    def add(self, batch: EventBatch, rows: Array, n_groups: int, now: Now) -> None:
        given = {name: getattr(batch, name) for name in self._FIELDS if name not in self._OWN}
        columns = {"code": rows} | {name: column for name, column in given.items() if column is not None}
        originals = np.flatnonzero(batch.is_original)
        self._append(self._events(columns, originals[-self.size :]), len(originals))
        self._holds_late_labels |= batch.late is not None and bool(batch.late.any())
        if batch.key is not None and len(originals) < len(batch):
            if batch.revision is not None:
                columns["retracted"] = batch.revision == RETRACTED
            self._amend(self._events(columns, np.flatnonzero(~batch.is_original)), batch.revision is not None)

    def _append(self, events: Array, n_seen: int) -> None:
        """`events` are the last of `n_seen` more, and no more than fit."""
        self._seen += n_seen
        if len(self._ring) < min(self._seen, self.size):
            self._ring = widen(self._ring, min(2 * self._seen, self.size), axis=0)
        start = (self._seen - len(events)) % self.size
        before_wrap = min(len(events), self.size - start)
        self._ring[start : start + before_wrap] = events[:before_wrap]
        self._ring[: len(events) - before_wrap] = events[before_wrap:]

    def _amend(self, events: Array, has_revisions: bool) -> None:
        """Give each event that is still held the values of its last correction or revision."""
        last = {key: row for row, key in enumerate(events["key"].tolist())}
        places = np.flatnonzero(np.isin(self._held["key"], events["key"]))
        amended = events[[last[key] for key in self._ring["key"][places].tolist()]]
        for name in _names(events):
            if name in ("label", "amount_label") or (has_revisions and name in self._REVISED):
                self._ring[name][places] = amended[name]

    @property
    def _held(self) -> Array:
        return self._ring[: self._seen]

    def cells(self, n_groups: int, now: Now) -> Array:
        held = self._held
        if not len(held):
            return np.zeros((n_groups, LEAST_WIDTH))
        if "retracted" in _names(held):
            held = held[~held["retracted"]]
        columns = {name: held[name] for name in _names(held) if name not in self._OWN}
        batch = EventBatch(**columns, late=np.full(len(held), self._holds_late_labels))  # type: ignore[arg-type]
        cells = np.zeros((n_groups, batch.width))
        batch.add_to(cells, held["code"])
        return cells

    def merge(self, other: Self, rows: Array, n_groups: int) -> None:
        """The other window's events are taken to be the later ones."""
        held = other._held
        columns = {name: held[name] for name in _names(held)} | {"code": rows[held["code"]]}
        oldest_first = np.roll(np.arange(len(held)), -other._seen % max(len(held), 1))
        self._append(self._events(columns, oldest_first), len(held))
        self._holds_late_labels |= other._holds_late_labels

    def state(self) -> State:
        return {"ring": self._held, "seen": self._seen, "late": self._holds_late_labels}

    def restore(self, state: State, columns: Sequence[str]) -> None:
        self._seen = state["seen"]
        self._holds_late_labels = state["late"]
        self._ring = self._blank(_names(state["ring"]), min(self._seen, self.size))
        adopt_records(self._ring, state["ring"])


def _names(records: Array) -> tuple[str, ...]:
    return records.dtype.names or ()


class Span:
    """A span of event time, which moves in sixtieths of its length."""

    def __init__(self, seconds: int) -> None:
        self._step = seconds / BUCKETS
        self._buckets = Buckets()

    def _bucket(self, time: float) -> float:
        return float(np.floor(time / self._step))

    def last_closed(self, now: Now) -> float:
        """The newest bucket that the span has left behind."""
        return self._bucket(now.stream) - BUCKETS

    def buckets_of(self, batch: EventBatch, now: Now) -> tuple[Array, Array]:
        """Which events the span can take, and the bucket of each of those."""
        assert batch.time is not None
        numbers = np.floor(batch.time / self._step)
        is_open = (numbers > self.last_closed(now)) & (batch.time <= now.wall + MAX_AHEAD)
        return is_open, (numbers if is_open.all() else numbers[is_open]).astype(np.int64)

    def add(self, batch: EventBatch, rows: Array, n_groups: int, now: Now) -> None:
        """`now.stream` must never go back, since the buckets that it has left behind are dropped."""
        self._buckets.drop_through(self.last_closed(now))
        is_open, numbers = self.buckets_of(batch, now)
        if len(numbers) < len(batch):
            batch = batch[is_open]
            rows = rows[is_open]
        self._buckets.add(batch, rows, n_groups, numbers)

    def shown(self, now: Now) -> tuple[float, float]:
        """The bucket before the first that is shown, and the last that is."""
        end = self._bucket(now.stream)
        last = min(end + _BUCKETS_AHEAD, self._bucket(now.wall))
        # Where more events are ahead of the clock than could be strays, as in unordered rows, they end it.
        ahead = self._buckets.between(end, last)
        is_confirmed = self._buckets.cells[ahead, DECISIONS].sum(1)[::-1].cumsum() > MAX_STRAYS
        if is_confirmed.any():
            end = self._buckets.numbers[ahead][::-1][is_confirmed][0]
        return end - BUCKETS, last

    def cells(self, n_groups: int, now: Now) -> Array:
        cells = self._buckets.total(*self.shown(now), n_groups)
        # A window that is younger than the monitor may be told to take back what it never held.
        counts = [column for column in _COUNTS if column < cells.shape[-1]]
        cells[:, counts] = np.maximum(cells[:, counts], 0)
        return cells

    def merge(self, other: Self, rows: Array, n_groups: int) -> None:
        self._buckets.merge(other._buckets, rows)

    def state(self) -> State:
        return self._buckets.state()

    def restore(self, state: State, columns: Sequence[str]) -> None:
        self._buckets.restore(state, columns)
