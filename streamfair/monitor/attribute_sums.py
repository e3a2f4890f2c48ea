"""One attribute's tables of sums, in a window beside each window of its counts."""

from collections.abc import Mapping, Sequence

from streamfair._columns.arrays import Array
from streamfair.metrics.sum_buckets import CellIndex, Summands, Summer
from streamfair.metrics.sum_windows import SumWindow, beside
from streamfair.metrics.sums import Sums, merge_tables
from streamfair.metrics.windows import ALL, Times, Window
from streamfair.state import State


class AttributeSums:
    def __init__(
        self,
        summers: Sequence[Summer],
        total: Window,
        decisions: Mapping[str, Window],
        late_labels: Mapping[str, Window],
    ) -> None:
        self.index = CellIndex(summers)
        self._total = beside(total, self.index)
        self._decisions = {name: beside(window, self.index) for name, window in decisions.items()}
        self._late_labels = {name: beside(window, self.index) for name, window in late_labels.items()}

    def add(self, summands: Summands, times: Times, windowed: Array | None = None) -> None:
        self._total.add(summands, times.decisions)
        if not any(summer.windowed for summer in self.index.summers.values()):
            return
        if windowed is not None:
            summands = summands[windowed]
        late = summands.batch.late
        if late is not None and late.any():
            labels = summands[late]
            for window in self._late_labels.values():
                window.add(labels, times.labels)
            summands = summands[~late]
        for window in self._decisions.values():
            window.add(summands, times.decisions)

    def sums(self, window: str, times: Times) -> dict[str, Sums]:
        if not self.index.summers:
            return {}
        if window == ALL:
            return self._total.sums(times.decisions)
        return merge_tables(
            [self._decisions[window].sums(times.decisions), self._late_labels[window].sums(times.labels)]
        )

    def _windows(self) -> list[SumWindow]:
        return [self._total, *self._decisions.values(), *self._late_labels.values()]

    def merge(self, other: "AttributeSums", spellings: Mapping[str, str]) -> None:
        for own, theirs in zip(self._windows(), other._windows(), strict=True):
            own.merge(theirs, spellings)

    def state(self) -> State:
        """It is empty if no table has ever had a cell."""
        if not self.index.state():
            return {}
        return {
            "total": self._total.state(),
            "decisions": {name: window.state() for name, window in self._decisions.items()},
            "late_labels": {name: window.state() for name, window in self._late_labels.items()},
            "cells": self.index.state(),
        }

    def restore(self, state: State) -> None:
        """Continue from a state. A window that it lacks starts empty."""
        self.index.restore(state["cells"])
        self._total.restore(state["total"])
        for name in self._decisions.keys() & state["decisions"].keys():
            self._decisions[name].restore(state["decisions"][name])
            self._late_labels[name].restore(state["late_labels"][name])
