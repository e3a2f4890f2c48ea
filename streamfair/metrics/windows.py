"""Windows over one attribute's counts. None of them subtracts, so an emptied window holds exactly zero."""

from typing import Protocol

import numpy as np

from streamfair.columns import Array, factorize
from streamfair.errors import InputError
from streamfair.metrics.counts import WIDTH, Rows, widen
from streamfair.state import State
from streamfair.times import Clock, duration

MAX_EVENTS = 1_000_000
BUCKETS = 60


class Window(Protocol):
    def add(self, rows: Rows, codes: Array, n_groups: int) -> None: ...
    def cells(self, n_groups: int) -> Array: ...
    def state(self) -> State: ...
    def restore(self, state: State) -> None: ...


def make_window(size: int | str) -> Window:
    return Span(duration(size)) if isinstance(size, str) else LastEvents(size)


class Total:
    """Everything since the start."""

    def __init__(self) -> None:
        self._cells = np.zeros((0, WIDTH))

    def add(self, rows: Rows, codes: Array, n_groups: int) -> None:
        self._cells = widen(self._cells, n_groups)
        rows.add_to(self._cells, codes)

    def cells(self, n_groups: int) -> Array:
        return widen(self._cells, n_groups).copy()

    def state(self) -> State:
        return {"cells": self._cells}

    def restore(self, state: State) -> None:
        self._cells = state["cells"]


class LastEvents:
    """The last `size` events, kept in a ring."""

    _ROW = np.dtype([("code", "i2"), ("decision", "i1"), ("label", "i1"), ("score", "f8"), ("key", "i8")])

    def __init__(self, size: int) -> None:
        if not 1 <= size <= MAX_EVENTS:
            raise InputError(
                f"A window holds 1 to {MAX_EVENTS:,} events, not {size}. Use a span such as '7d'."
            )
        self._ring = np.zeros(size, self._ROW)
        self._seen = 0
        self._late = False

    def add(self, rows: Rows, codes: Array, n_groups: int) -> None:
        size, new = len(self._ring), np.flatnonzero(rows.first)
        self._seen += len(new)
        self._late = rows.late is not None and bool(rows.late.any())
        new = new[-size:]
        places = np.arange(self._seen - len(new), self._seen) % size
        self._ring["code"][places] = codes[new]
        for name, absent in (("decision", 0), ("label", -1), ("score", np.nan), ("key", -1)):
            column = getattr(rows, name)
            self._ring[name][places] = absent if column is None else column[new]
        if rows.key is not None and not rows.first.all():
            fixes = dict(zip(rows.key[~rows.first].tolist(), rows.label[~rows.first].tolist(), strict=True))
            found = np.flatnonzero(np.isin(self._ring["key"][: self._seen], list(fixes)))
            self._ring["label"][found] = [fixes[key] for key in self._ring["key"][found].tolist()]

    def cells(self, n_groups: int) -> Array:
        held, cells = self._ring[: self._seen], np.zeros((n_groups, WIDTH))
        score = None if np.isnan(held["score"]).all() else held["score"]
        rows = Rows(held["decision"], held["label"], score, late=np.full(len(held), self._late))
        rows.add_to(cells, held["code"])
        return cells

    def state(self) -> State:
        return {"ring": self._ring[: self._seen], "seen": self._seen, "late": self._late}

    def restore(self, state: State) -> None:
        self._seen, self._late = state["seen"], state["late"]
        self._ring[: self._seen] = state["ring"]


class Buckets:
    """Counts by numbered bucket: `cells[i]` belongs to `numbers[i]`, in rising order."""

    def __init__(self) -> None:
        self.numbers = np.zeros(0, np.int64)
        self.cells = np.zeros((0, 0, WIDTH))

    def add(self, rows: Rows, codes: Array, n_groups: int, numbers: Array) -> None:
        self.cells = widen(self.cells, n_groups)
        which, distinct = (0, numbers[:1]) if (numbers == numbers[:1]).all() else factorize(numbers)
        new = sorted(set(map(int, distinct)).difference(self.numbers.tolist()))
        if new:
            before = np.searchsorted(self.numbers, new)
            self.numbers = np.insert(self.numbers, before, new)
            self.cells = np.ascontiguousarray(np.insert(self.cells, before, 0, axis=0))
        if len(rows):
            rows.add_to(self.cells, np.searchsorted(self.numbers, distinct)[which] * n_groups + codes)


class Span:
    """A span of event time, which moves in sixtieths of its length."""

    def __init__(self, seconds: int) -> None:
        self._step = seconds / BUCKETS
        self._buckets = Buckets()
        self._clock = Clock()

    def add(self, rows: Rows, codes: Array, n_groups: int) -> None:
        assert rows.time is not None
        numbers = np.floor(rows.time / self._step)
        self._clock.advance(numbers[rows.first])
        closed = self._clock.now - BUCKETS
        if (numbers <= closed).any():
            is_open = numbers > closed
            rows, codes, numbers = rows[is_open], codes[is_open], numbers[is_open]
        buckets = self._buckets
        start = np.searchsorted(buckets.numbers, closed, "right")
        buckets.numbers, buckets.cells = buckets.numbers[start:], buckets.cells[start:]
        buckets.add(rows, codes, n_groups, numbers.astype(np.int64))

    def cells(self, n_groups: int) -> Array:
        # The last event is trusted until the next one. Buckets far past it wait for the clock to get there.
        numbers, now = self._buckets.numbers, max(self._clock.now, self._clock.recent[-1])
        end = numbers[numbers <= now + BUCKETS / 10].max(initial=0)
        inside = (numbers > end - BUCKETS) & (numbers <= end)
        return widen(self._buckets.cells[inside].sum(0), n_groups)

    def state(self) -> State:
        return {"numbers": self._buckets.numbers, "cells": self._buckets.cells, "clock": self._clock.state()}

    def restore(self, state: State) -> None:
        self._buckets.numbers, self._buckets.cells = state["numbers"], state["cells"]
        self._clock.restore(state["clock"])
