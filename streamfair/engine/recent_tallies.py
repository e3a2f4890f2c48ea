"""Tallies of records over the latest decisions, for obstacles that must come and go with a window."""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.state import State

_MARKS_PER_STEP = 32  # A look back is then at most a sixteenth longer than was asked.


class _Noted(NamedTuple):
    """Records of one tally, whose places wait until it is known how many of their batch were repeats."""

    name: str
    n_before: Array  # the valid records before each, since the last settling
    sizes: Array


class RecentTallies:
    """A record's *place* is the number of decisions that were counted before it.

    Each tally is kept from some *marks* on, which are places that lie the further apart the older they are.

    Examples
    --------
    >>> recent = RecentTallies({}, n_counted=0)
    >>> recent.note("odd", n_before=np.array([10, 95, 99]), sizes=np.ones(3))
    >>> recent.pass_over(100)
    >>> recent.settle(n_counted=100)
    >>> recent.within(20), recent.within(100)
    ({'odd': 2}, {'odd': 3})
    """

    def __init__(self, saved: State, n_counted: int) -> None:
        self._since_marks: dict[str, Array] = dict(saved)
        self._n_counted = n_counted
        self._noted: list[_Noted] = []
        self._n_valid = 0

    def note(self, name: str, n_before: Array, sizes: Array) -> None:
        """Take records, each with the number of valid records before it in its batch, in rising order."""
        self._noted.append(_Noted(name, self._n_valid + n_before, sizes))

    def pass_over(self, n_valid: int) -> None:
        """End a batch that had so many valid records."""
        self._n_valid += n_valid

    def settle(self, n_counted: int) -> None:
        """Place what was noted. Any repeats among the valid records are taken to be spread evenly."""
        if self._since_marks or self._noted:
            marks = _marks(n_counted)
            earlier = _marks(self._n_counted).searchsorted(marks)
            since_marks = {name: np.append(own, 0)[earlier] for name, own in self._since_marks.items()}
            n_new = n_counted - self._n_counted
            valid_before = (marks - self._n_counted) * (max(self._n_valid, 1) / max(n_new, 1))
            for name, n_before, sizes in self._noted:
                sums = np.append(0, sizes.cumsum())
                since = sums[-1] - sums[n_before.searchsorted(valid_before)]
                since_marks[name] = since_marks.get(name, 0) + since
            self._since_marks = since_marks
        self._n_counted = n_counted
        self._noted = []
        self._n_valid = 0

    def within(self, n_decisions: float) -> dict[str, int]:
        """The records that came with so many of the latest decisions, as of the last settling."""
        mark = _marks(self._n_counted).searchsorted(max(self._n_counted - n_decisions, 0), "right") - 1
        return {name: round(own[mark]) for name, own in self._since_marks.items() if own[mark]}

    def state(self) -> State:
        return dict(self._since_marks)


def _marks(end: int) -> Array:
    """The last multiples of each power of two. A place that is no mark never becomes one as `end` grows."""
    steps = 2 ** np.arange(end.bit_length() + 1)[:, None]
    return np.unique(np.maximum((end // steps - np.arange(_MARKS_PER_STEP)) * steps, 0))
