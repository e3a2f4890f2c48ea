"""One protected attribute: its groups, and their counts in every window."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import Counts, EventBatch
from streamfair.metrics.counts import COLUMNS, widen
from streamfair.metrics.shares import spread
from streamfair.metrics.sum_buckets import Summands
from streamfair.metrics.windows import ALL, Times, Window, make_window
from streamfair.monitor.attribute_sums import AttributeSums
from streamfair.monitor.spec import MonitorSpec
from streamfair.state import State


class Grouped(NamedTuple):
    """A batch as an attribute counted it."""

    rows: Array  # of each event, where each spelling of a non-answer has its own
    summands: Summands


class Attribute:
    """Late labels have windows of their own, which they fill by their arrival.

    Filed under their decision's time, they would only ever meet windows that have closed.
    """

    def __init__(self, name: str, spec: MonitorSpec) -> None:
        self._name = name
        self._spec = spec
        self.groups = spec.group_index(name)
        self._total = make_window(ALL)
        self._decisions = {str(size): make_window(size) for size in spec.windows}
        self._late_labels = {str(size): make_window(size) for size in spec.windows}
        self._sums = AttributeSums(spec.summers(name), self._total, self._decisions, self._late_labels)

    @property
    def declared(self) -> frozenset[str]:
        """The declared groups, as they are spelled in the counts."""
        rows = map(self.groups.find, self._spec.declared.get(self._name, ()))
        return frozenset(self.groups.names[row] for row in rows if row is not None)

    def add(self, batch: EventBatch, rows: Array, times: Times, windowed: Array | None = None) -> Grouped:
        """Count events, given each one's row in `groups`. The windows take the `windowed` ones, or all."""
        self._total.add(batch, rows, len(self.groups.names), times.decisions)
        if windowed is None:
            self._add_to_windows(batch, rows, times)
        elif windowed.any():
            self._add_to_windows(batch[windowed], rows[windowed], times)
        compared = self.groups.compared[rows] if self.groups.has_non_answers else rows
        summands = Summands(self._sums.index, batch, compared, self.groups.names)
        if self._sums.index.summers and len(batch):
            self._sums.add(summands, times, windowed)
        return Grouped(rows, summands)

    def _add_to_windows(self, batch: EventBatch, rows: Array, times: Times) -> None:
        n_groups = len(self.groups.names)
        if not self._decisions:
            return
        late = batch.late
        if late is not None and late.any():
            labels = batch[late]
            for window in self._late_labels.values():
                window.add(labels, rows[late], n_groups, times.labels)
            batch = batch[~late]
            rows = rows[~late]
        for window in self._decisions.values():
            window.add(batch, rows, n_groups, times.decisions)

    def counts(self, window: str, times: Times) -> Counts:
        n_groups = len(self.groups.names)
        if window == ALL:
            cells = self._total.cells(n_groups, times.decisions)
        else:
            cells = self._decisions[window].cells(n_groups, times.decisions)
            late = self._late_labels[window].cells(n_groups, times.labels)
            cells = widen(cells, late.shape[-1], axis=-1)
            cells[:, : late.shape[-1]] += late
        counts = Counts.from_rows(self.groups.names, cells, self.groups.declared_keys)
        return spread(replace(counts, sums=self._sums.sums(window, times)))

    def _windows(self) -> list[Window]:
        return [self._total, *self._decisions.values(), *self._late_labels.values()]

    def merge(self, other: "Attribute") -> None:
        """Add the counts of an attribute that has the same windows."""
        rows = np.array([self.groups[name] for name in other.groups.names])
        for own, theirs in zip(self._windows(), other._windows(), strict=True):
            own.merge(theirs, rows, len(self.groups.names))
        spellings = {name: self.groups.names[row] for name, row in zip(other.groups.names, rows, strict=True)}
        self._sums.merge(other._sums, spellings)

    def state(self) -> State:
        return {
            "columns": COLUMNS,
            "groups": self.groups.stored_names(),
            "total": self._total.state(),
            "decisions": {name: window.state() for name, window in self._decisions.items()},
            "late_labels": {name: window.state() for name, window in self._late_labels.items()},
            "sums": self._sums.state(),
        }

    def restore(self, state: State) -> None:
        """Continue from a state. A window that it lacks starts empty."""
        columns = state["columns"]
        self.groups = self._spec.group_index(self._name, state["groups"])
        self._total.restore(state["total"], columns)
        for name in self._decisions.keys() & state["decisions"].keys():
            self._decisions[name].restore(state["decisions"][name], columns)
            self._late_labels[name].restore(state["late_labels"][name], columns)
        if state.get("sums"):
            self._sums.restore(state["sums"])
