"""Tell whether a stream sorts each group's run by something that goes with the outcome, such as a score.

No short stretch of such a run looks sorted, so only the runs before it can show that it may be.
"""

from typing import NamedTuple, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.codes import run_starts
from streamfair.state import State

_CLEAR = 3  # standard errors of a trend
_SLIGHT = 0.05  # a correlation of outcome and place that is no trend, however long the run
_TELLING = 30  # changes of outcome, with which a run that has no trend shows that the stream is not sorted
_NO_GROUP = -1


class RunSums(NamedTuple):
    """Each array has an item for each run."""

    n: Array
    total: Array  # of the outcomes
    squares: Array
    moment: Array  # the sum of each outcome times its place in the run
    n_changes: Array

    @classmethod
    def of(cls, outcomes: Array, is_change: Array, starts: Array) -> Self:
        n = np.diff(starts, append=len(outcomes))
        values = outcomes.astype(float)
        total = np.add.reduceat(values, starts)
        squares = total if outcomes.dtype == bool else np.add.reduceat(values**2, starts)
        values *= np.arange(len(values), dtype=float)
        moment = np.add.reduceat(values, starts) - starts * total
        return cls(n, total, squares, moment, np.add.reduceat(is_change, starts, dtype=np.int32))

    @property
    def has_trend(self) -> Array:
        """Whether the outcome goes with its place more than it would in a shuffled run."""
        covariance = self.moment - self.total * (self.n - 1) / 2
        spread = self.squares - self.total**2 / np.maximum(self.n, 1)
        by_chance = spread * self.n * (self.n + 1) / 12  # the variance of the covariance
        least = np.maximum(_CLEAR**2, _SLIGHT**2 * self.n)
        has_trend: Array = (spread > 0) & (covariance**2 > least * by_chance)
        return has_trend


class RunTrends:
    """Runs are suspect at first, and after one with a trend, until one is seen to have none.

    Examples
    --------
    >>> group = np.repeat([[0], [1], [0]], 100, axis=1)
    >>> outcomes = np.array([np.arange(100) % 2, np.arange(100) // 50, np.zeros(100)])
    >>> RunTrends().find_suspects(group, outcomes).tolist()
    [True, False, True]
    """

    def __init__(self) -> None:
        self._is_suspect = True
        self._open_group = _NO_GROUP
        self._open_sums = np.zeros(len(RunSums._fields))

    def find_suspects(self, group: Array, outcomes: Array) -> Array:
        """Take events of shape (blocks, events in a block), and tell which blocks have a suspect run."""
        is_change = np.diff(outcomes, prepend=outcomes[:, :1]) != 0
        starts = run_starts(group.ravel())
        sums = np.array(RunSums.of(outcomes.ravel(), is_change.ravel(), starts))
        if group[0, 0] == self._open_group:
            RunSums(*sums).moment[0] += RunSums(*self._open_sums).n * RunSums(*sums).total[0]
            sums[:, 0] += self._open_sums
        else:
            sums = np.column_stack([self._open_sums, sums])
        ended = RunSums(*sums[:, :-1])
        verdicts = np.append(self._is_suspect, ended.has_trend)
        is_telling = verdicts | np.append(True, ended.n_changes >= _TELLING)
        is_suspect = verdicts[np.maximum.accumulate(is_telling * np.arange(len(verdicts)))][-len(starts) :]
        self._is_suspect = bool(is_suspect[-1])
        self._open_group = int(group[-1, -1])
        self._open_sums = sums[:, -1].copy()
        block_starts = np.arange(len(group) + 1) * group.shape[1]
        first_run = starts.searchsorted(block_starts[:-1], "right") - 1
        n_suspects = np.append(0, is_suspect.cumsum())
        return np.asarray(n_suspects[starts.searchsorted(block_starts[1:])] > n_suspects[first_run])

    def state(self) -> State:
        return {"is_suspect": self._is_suspect, "open_group": self._open_group, "open_sums": self._open_sums}

    def restore(self, state: State) -> None:
        self._is_suspect = state["is_suspect"]
        self._open_group = state["open_group"]
        self._open_sums = state["open_sums"].copy()
