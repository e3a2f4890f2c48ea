"""Windows over one attribute's counts. None expires by subtracting, so an emptied one holds exactly zero.

Everywhere here, `rows` gives each event's row in the attribute's table, which has `n_groups` rows.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.clock import MAX_STRAYS
from streamfair._columns.times import MAX_AHEAD, duration
from streamfair.errors import InputError
from streamfair.metrics.batch import NO_KEY, RETRACTED, EventBatch
from streamfair.metrics.counts import DECISIONS, LABELS, USUAL_WIDTH, WIDTH, adopt_columns, widen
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
        self._cells: Array = np.zeros((0, WIDTH))

    def add(self, batch: EventBatch, rows: Array, n_groups: int, now: Now) -> None:
        self._cells = widen(self._cells, n_groups)
        batch.add_to(self._cells, rows)

    def cells(self, n_groups: int, now: Now) -> Array:
        return widen(self._cells, n_groups).copy()

    def merge(self, other: Self, rows: Array, n_groups: int) -> None:
        self._cells = widen(self._cells, n_groups)
        np.add.at(self._cells, rows, widen(other._cells, len(rows)))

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
        self._ring = np.zeros(size, self._EVENT)
        self._ring["amount"] = self._ring["amount_label"] = np.nan  # for events restored without them
        self._seen = 0
        self._holds_late_labels = False

    def add(self, batch: EventBatch, rows: Array, n_groups: int, now: Now) -> None:
        originals = np.flatnonzero(batch.is_original)
        kept = originals[-len(self._ring) :]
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
        start = (self._seen - len(events)) % len(self._ring)
        before_wrap = min(len(events), len(self._ring) - start)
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
        if held["retracted"].any():
            held = held[~held["retracted"]]
        score = None if np.isnan(held["score"]).all() else held["score"]
        late = np.full(len(held), self._holds_late_labels)
        cells = np.zeros((n_groups, WIDTH))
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
        adopt_records(self._held, state["ring"])


def _copy_sizes(batch: EventBatch, rows: Array, events: Array, places: Array | slice) -> None:
    for name, sizes in (("multiplicity", batch.multiplicity), ("weight", batch.weight)):
        if sizes is not None:
            events[name][places] = sizes[rows]


def _sizes(held: Array) -> Array | None:
    return np.where(held == 0, 1, held) if held.any() else None


class Buckets:
    """Counts by numbered bucket: `cells[i]` belongs to `numbers[i]`, in rising order.

    Buckets are many, so they have the later columns only from the first event that needs them.
    """

    def __init__(self) -> None:
        self.numbers: Array = np.zeros(0, np.int64)
        self.cells: Array = np.zeros((0, 0, USUAL_WIDTH))

    def add(self, batch: EventBatch, rows: Array, n_groups: int, numbers: Array) -> None:
        """Count each event in the bucket that `numbers` gives it."""
        if not len(batch):
            self.cells = widen(self.cells, n_groups)
            return
        if (numbers == numbers[0]).all():
            places = self.places(numbers[:1], n_groups)
        else:
            codes, distinct = factorize(numbers)
            places = self.places(np.array(distinct), n_groups)[codes]
        self.cells = widen(self.cells, batch.width, axis=-1)
        batch.add_to(self.cells, places * n_groups + rows)

    def places(self, numbers: Array, n_groups: int) -> Array:
        """Where some distinct buckets stand in `cells`, after making room for them and for the groups."""
        self.cells = widen(self.cells, n_groups)
        if new := sorted(set(numbers.tolist()).difference(self.numbers.tolist())):
            before = np.searchsorted(self.numbers, new)
            self.numbers = np.insert(self.numbers, before, new)
            self.cells = np.ascontiguousarray(np.insert(self.cells, before, 0, axis=0))
        return np.searchsorted(self.numbers, numbers)

    def drop_through(self, number: float) -> None:
        start = np.searchsorted(self.numbers, number, "right")
        self.numbers = self.numbers[start:]
        self.cells = self.cells[start:]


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
        ahead = np.flatnonzero((self._buckets.numbers > end) & (self._buckets.numbers <= last))[::-1]
        confirmed = ahead[self._buckets.cells[ahead][..., DECISIONS].sum((1, 2)).cumsum() > MAX_STRAYS]
        if len(confirmed):
            end = self._buckets.numbers[confirmed[0]]
        return end - BUCKETS, last

    def cells(self, n_groups: int, now: Now) -> Array:
        after, last = self.shown(now)
        inside = (self._buckets.numbers > after) & (self._buckets.numbers <= last)
        cells = widen(widen(self._buckets.cells[inside].sum(0), n_groups), WIDTH, axis=-1)
        # A window that is younger than the monitor may be told to take back what it never held.
        cells[:, _COUNTS] = np.maximum(cells[:, _COUNTS], 0)
        return cells

    def merge(self, other: Self, rows: Array, n_groups: int) -> None:
        places = self._buckets.places(other._buckets.numbers, n_groups)
        theirs = widen(widen(other._buckets.cells, len(rows)), self._buckets.cells.shape[-1], axis=-1)
        self._buckets.cells = widen(self._buckets.cells, theirs.shape[-1], axis=-1)
        np.add.at(self._buckets.cells, (places[:, None], rows), theirs)

    def state(self) -> State:
        return {"numbers": self._buckets.numbers, "cells": self._buckets.cells}

    def restore(self, state: State, columns: Sequence[str]) -> None:
        self._buckets.numbers = state["numbers"].copy()
        cells = adopt_columns(state["cells"], columns)
        is_usual = state["cells"].shape[-1] <= USUAL_WIDTH and not cells[..., USUAL_WIDTH:].any()
        self._buckets.cells = cells[..., :USUAL_WIDTH].copy() if is_usual else cells
