"""Gather single events, so that they too are counted in batches."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import UNKNOWN
from streamfair.errors import InputError
from streamfair.metrics import EventBatch, inputs
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.counts import round_scores
from streamfair.monitor.tracker import Tracker

_CAPACITY = 65_536  # events

# Each combination of late, decision and label has a number: its row in this table.
_OUTCOMES = np.array(list(product((0, 1), (0, 1), (NO_LABEL, 0, 1))), np.int8)


def _numbers_by_label(late: int, decision: int) -> dict[Any, int]:
    rows = _OUTCOMES.tolist()
    return {label: rows.index([late, decision, code]) for label, code in inputs.OUTCOMES.items()}


# Looking an event up here, by late, decision and label, also checks the usual values of all three.
OUTCOME_NUMBERS = [{decision: _numbers_by_label(late, decision) for decision in (0, 1)} for late in (0, 1)]


def outcome_number(late: bool, decision: Any, label: Any) -> int:
    """The number of values that `OUTCOME_NUMBERS` lacks, such as a label of NaN. Bad ones are refused."""
    outcomes = [int(late), inputs.outcome(decision, "decision"), inputs.outcome(label, "label")]
    number: int = _OUTCOMES.tolist().index(outcomes)
    return number


class EventBuffer:
    """Events as flat lists of numbers, which are the quickest thing to append to."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self.row_finders = [
            (name, tracker.attributes[name].groups.__getitem__) for name in tracker.spec.columns
        ]
        self._width = len(self.row_finders) + 1
        self.capacity = _CAPACITY * self._width
        # For each event: its row in each attribute, and then its outcome number.
        self.numbers: list[int] = []
        # For each event that has them: its place in `numbers`, its score and its time.
        self.measured: list[float] = []

    def __len__(self) -> int:
        return len(self.numbers) // self._width

    def finish_groups(self, groups: Mapping[str, Any]) -> None:
        """Go on with an event for which an attribute was absent, or whose group could not be looked up."""
        self._tracker.spec.check_attributes(groups)
        done = len(self.numbers) % self._width
        for name, find_row in self.row_finders[done:]:
            try:
                self.numbers.append(find_row(groups[name]) if name in groups else UNKNOWN)
            except TypeError:
                kind = type(groups[name]).__name__
                raise InputError(f"The group of {name!r} is a {kind}. Give one value, or None.") from None

    def drop_unfinished(self) -> None:
        del self.numbers[len(self) * self._width :]

    def flush(self) -> None:
        """Count the events in the tracker."""
        if not self.numbers:
            return
        numbers = np.fromiter(self.numbers, np.intp, len(self.numbers)).reshape(-1, self._width)
        scores, times = self._scores_and_times()
        self.numbers.clear()
        self.measured.clear()
        late, decision, label = _OUTCOMES.T.take(numbers[:, -1], axis=1)
        batch = EventBatch(decision, label, scores, times, late=late.astype(bool) if late.any() else None)
        self._tracker.add_rows(batch, dict(zip(self._tracker.spec.columns, numbers.T, strict=False)))

    def _scores_and_times(self) -> tuple[Array | None, Array | None]:
        if not self.measured:
            return None, None
        measured = np.fromiter(self.measured, float, len(self.measured)).reshape(-1, 3)
        scores, times = columns = np.full((2, len(self)), np.nan)
        columns[:, measured[:, 0].astype(np.intp) // self._width] = measured[:, 1:].T
        return None if np.isnan(scores).all() else round_scores(scores), times
