"""Windows over one attribute's counts. None expires by subtracting, so an emptied one holds exactly zero.

Everywhere here, `rows` gives each event's row in the attribute's table, which has `n_groups` rows.
Cells have only as many of the first columns of the counts as their events need.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import MAX_STRAYS
from streamfair._columns.times import MAX_AHEAD, duration
from streamfair.errors import InputError
from streamfair.metrics.batch import NO_KEY, RETRACTED, EventBatch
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
    """The last `size` events, kept in a ring. They are all decisions, or all late labels."""

    _EVENT = np.dtype(
        [
            ("code", "i2"),
            ("decision", "i1"),
            ("label", "i1"),
            ("score", "f8"),
            ("amount", "f8"),
            ("amount_label", "f8"),
            ("key", "i8"),
            ("earlier_decisions", "i4"),
            ("earlier_labels", "i4"),
            ("retracted", "?"),
            ("multiplicity", "f8"),  # Zero is none, in this and the next.
            ("weight", "f8"),
        ]
    )

    def __init__(self, size: int) -> None:
        self.size = size
        self._ring = np.zeros(0, self._EVENT)  # It grows with the events, up to `size`.
        self._seen = 0
        self._holds_late_labels = False

    def add(self, batch: EventBatch, rows: Array, n_groups: int, now: Now) -> None:
        originals = np.flatnonzero(batch.is_original)
        kept = originals[-self.size :]
        events = np.zeros(len(kept), self._EVENT)
        events["code"] = rows[kept]
        events["decision"] = batch.decision[kept]
        events["label"] = batch.label[kept]
        events["score"] = np.nan if batch.score is None else batch.score[kept]
        events["amount"] = np.nan if batch.amount is None else batch.amount[kept]
        events["amount_label"] = np.nan if batch.amount_label is None else batch.amount_label[kept]
        events["key"] = NO_KEY if batch.key is None else batch.key[kept]
        if batch.earlier_decisions is not None and batch.earlier_labels is not None:
            events["earlier_decisions"] = batch.earlier_decisions[kept]
            events["earlier_labels"] = batch.earlier_labels[kept]
        _copy_sizes(batch, kept, events, slice(None))
        self._append(events, len(originals))
        self._holds_late_labels |= batch.late is not None and bool(batch.late.any())
        if batch.key is not None and len(originals) < len(batch):
            self._amend(batch[~batch.is_original], rows[~batch.is_original])

    def _append(self, events: Array, n_seen: int) -> None:
        """`events` are the last of `n_seen` more, and no more than fit."""
        self._seen += n_seen
        if len(self._ring) < min(self._seen, self.size):
            self._ring = widen(self._ring, min(2 * self._seen, self.size), axis=0)
        start = (self._seen - len(events)) % self.size
        before_wrap = min(len(events), self.size - start)
        self._ring[start : start + before_wrap] = events[:before_wrap]
        self._ring[: len(events) - before_wrap] = events[before_wrap:]

    def _amend(self, batch: EventBatch, rows: Array) -> None:
        """Give each event that is still held the values of its last correction or revision."""
        assert batch.key is not None
        last = {key: row for row, key in enumerate(batch.key.tolist())}
        places = np.flatnonzero(np.isin(self._held["key"], batch.key))
        amended = np.array([last[key] for key in self._ring["key"][places].tolist()], np.intp)
        self._ring["label"][places] = batch.label[amended]
        if batch.amount_label is not None:
            self._ring["amount_label"][places] = batch.amount_label[amended]
        if batch.revision is not None:
            self._ring["retracted"][places] = batch.revision[amended] == RETRACTED
            self._ring["code"][places] = rows[amended]
            _copy_sizes(batch, amended, self._ring, places)
            self._ring["decision"][places] = batch.decision[amended]
            self._ring["score"][places] = np.nan if batch.score is None else batch.score[amended]
            self._ring["amount"][places] = np.nan if batch.amount is None else batch.amount[amended]

    @property
    def _held(self) -> Array:
        return self._ring[: self._seen]

    def cells(self, n_groups: int, now: Now) -> Array:
        held = self._held
        if not len(held):
            return np.zeros((n_groups, LEAST_WIDTH))
        if held["retracted"].any():
            held = held[~held["retracted"]]
        score = None if np.isnan(held["score"]).all() else held["score"]
        late = np.full(len(held), self._holds_late_labels)
        batch = EventBatch(
            held["decision"],
            held["label"],
            score,
            amount=None if np.isnan(held["amount"]).all() else held["amount"],
            amount_label=None if np.isnan(held["amount_label"]).all() else held["amount_label"],
            multiplicity=_sizes(held["multiplicity"]),
            weight=_sizes(held["weight"]),
            late=late,
            earlier_decisions=held["earlier_decisions"],
            earlier_labels=held["earlier_labels"],
        )
        cells = np.zeros((n_groups, batch.width))
        batch.add_to(cells, held["code"])
        return cells

    def merge(self, other: Self, rows: Array, n_groups: int) -> None:
        """The other window's events are taken to be the later ones."""
        events = np.roll(other._held, -other._seen % max(len(other._held), 1))  # oldest first
        events["code"] = rows[events["code"]]
        self._append(events, len(events))
        self._holds_late_labels |= other._holds_late_labels

    def state(self) -> State:
        return {"ring": self._held, "seen": self._seen, "late": self._holds_late_labels}

    def restore(self, state: State, columns: Sequence[str]) -> None:
        self._seen = state["seen"]
        self._holds_late_labels = state["late"]
        self._ring = np.zeros(min(self._seen, self.size), self._EVENT)
        self._ring["amount"] = self._ring["amount_label"] = np.nan  # for events stored without them
        adopt_records(self._held, state["ring"])


def _copy_sizes(batch: EventBatch, rows: Array, events: Array, places: Array | slice) -> None:
    for name, sizes in (("multiplicity", batch.multiplicity), ("weight", batch.weight)):
        if sizes is not None:
            events[name][places] = sizes[rows]


def _sizes(held: Array) -> Array | None:
    return np.where(held == 0, 1, held) if held.any() else None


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
