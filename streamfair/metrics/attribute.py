"""One protected attribute: its groups, and their counts in every window."""

from collections.abc import Iterable, Sequence
from typing import Any

from streamfair.columns import Array
from streamfair.metrics.counts import FIRST_GROUP, Counts, Rows
from streamfair.metrics.groups import Groups
from streamfair.metrics.windows import Total, make_window
from streamfair.state import State

ALL = "all"


class Attribute:
    def __init__(self, windows: Sequence[int | str], declared: Iterable[Any] = ()) -> None:
        self.groups = Groups(declared)
        self.declared = frozenset(self.groups.names[FIRST_GROUP:])
        self._total = Total()
        # Late labels move on a clock of their own, or they would only ever meet closed windows.
        self._windows = {str(size): (make_window(size), make_window(size)) for size in windows}

    def add(self, rows: Rows, codes: Array) -> None:
        n_groups = len(self.groups.names)
        self._total.add(rows, codes, n_groups)
        if not self._windows:
            return
        sides = [(rows, codes)]
        if rows.late is not None and rows.late.any():
            sides = [(rows[side], codes[side]) for side in (~rows.late, rows.late)]
        for pair in self._windows.values():
            for window, side in zip(pair, sides, strict=False):
                window.add(*side, n_groups)

    def counts(self, window: str = ALL) -> Counts:
        names = tuple(self.groups.names)
        if window == ALL:
            return Counts(names, self._total.cells(len(names)))
        decisions, labels = self._windows[window]
        return Counts(names, decisions.cells(len(names)) + labels.cells(len(names)))

    def state(self) -> State:
        windows = {name: [window.state() for window in pair] for name, pair in self._windows.items()}
        return {"groups": self.groups.names[FIRST_GROUP:], "total": self._total.state(), "windows": windows}

    def restore(self, state: State) -> None:
        """Continue from a state. A window that it lacks starts empty."""
        self.groups = Groups([*state["groups"], *sorted(self.declared)])
        self.declared = frozenset(self.groups.names[self.groups[name]] for name in self.declared)
        self._total.restore(state["total"])
        for name, pair in self._windows.items():
            for window, saved in zip(pair, state["windows"].get(name, ()), strict=False):
                window.restore(saved)
