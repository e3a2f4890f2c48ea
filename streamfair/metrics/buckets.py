"""Counts by numbered bucket, such as a day, with only the rows and the columns that are in use."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.counts import LEAST_WIDTH, adopt_columns, widen
from streamfair.metrics.sums import add_by_code
from streamfair.state import State

_ROWS = 2**16  # more than an attribute's table can have


class Buckets:
    """`cells` has a row for each bucket and group that has had an event, in rising order of both."""

    def __init__(self) -> None:
        self._codes: Array = np.zeros(0, np.int64)  # the bucket's number times `_ROWS`, plus the group's row
        self.cells: Array = np.zeros((0, LEAST_WIDTH))

    @property
    def numbers(self) -> Array:
        return self._codes // _ROWS

    @property
    def rows(self) -> Array:
        return self._codes % _ROWS

    def add(self, batch: EventBatch, rows: Array, n_groups: int, numbers: Array) -> None:
        """Count each event in the bucket that `numbers` gives it."""
        if not len(batch):
            return
        distinct = numbers[:1]
        pairs = rows  # of a place in `distinct` and a row, as one number
        if (numbers != numbers[0]).any():
            codes, values = factorize(numbers)
            distinct = np.array(values)
            pairs = codes * n_groups + rows
        places = np.bincount(pairs)
        used = np.flatnonzero(places)
        places[used] = self._make_room(distinct[used // n_groups] * _ROWS + used % n_groups, batch.width)
        batch.add_to(self.cells, places[pairs])

    def _make_room(self, codes: Array, width: int) -> Array:
        """Where some distinct codes stand in `cells`, once it has rows for them and so many columns."""
        self.cells = widen(self.cells, width, axis=-1)
        places = np.searchsorted(self._codes, codes)
        is_new = np.searchsorted(self._codes, codes, "right") == places
        if not is_new.any():
            return places
        new = np.sort(codes[is_new])
        before = np.searchsorted(self._codes, new)
        self._codes = np.insert(self._codes, before, new)
        self.cells = np.ascontiguousarray(np.insert(self.cells, before, 0, axis=0))
        return np.searchsorted(self._codes, codes)

    def between(self, after: float, last: float) -> slice:
        """The rows of `cells` in the buckets past `after`, up to `last`. Either may be infinite."""
        limit = 2**62 // _ROWS
        ends = [(int(min(max(number, -limit), limit)) + 1) * _ROWS for number in (after, last)]
        return slice(*np.searchsorted(self._codes, ends).tolist())

    def total(self, after: float, last: float, n_groups: int) -> Array:
        """Each group's cells, added over the buckets past `after`, up to `last`."""
        inside = self.between(after, last)
        return add_by_code(self._codes[inside] % _ROWS, self.cells[inside], n_groups)

    def drop_through(self, number: float) -> None:
        kept = self.between(number, np.inf)
        self._codes = self._codes[kept]
        self.cells = self.cells[kept]

    def merge(self, other: "Buckets", rows: Array) -> None:
        """Add the counts of other buckets, whose groups have these rows here."""
        codes, owners = np.unique(other.numbers * _ROWS + rows[other.rows], return_inverse=True)
        places = self._make_room(codes, other.cells.shape[-1])
        np.add.at(self.cells, places[owners], widen(other.cells, self.cells.shape[-1], axis=-1))

    def state(self) -> State:
        return {"codes": self._codes, "cells": self.cells}

    def restore(self, state: State, columns: Sequence[str]) -> None:
        self._codes = state["codes"].copy()
        self.cells = adopt_columns(state["cells"], columns)
