"""The shares of those people whom a measure counts, such as the ones with a good label or with a price.

Probabilities are calibrated among all who are decided on. Where one group is counted more often than another,
being counted says something of a person's group. Bayes' rule adds that: each share is multiplied by how often
its group is counted, which a regression on earlier events estimates.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics.counts import widen
from streamfair.state import State

_FIRST_STEP = 400  # events. Each step is as long as all before it, up to the longest.
_LONGEST_STEP = 25_600
_KEPT = 0.8  # of the sums, after a step of that length
_PRIOR = 5  # people of each group who are taken to be counted as often as everyone
_LEAST_LIFT = 0.01
_DECIMALS = 4  # of a lift, so that the rounding of sums in other batches does not show


class SubsetShares:
    """Its arrays have an entry for each row of probable groups: one, or one for each crossed group."""

    def __init__(self) -> None:
        self._n_seen = 0
        self._step_end = _FIRST_STEP
        self._grams = np.zeros((0, 0, 0))  # of the shares of all decisions
        self._counted = np.zeros((0, 0))  # the sum of the shares of those who were counted
        self._weight = np.zeros(2)  # the decisions' number and their total weight
        self._lifts = np.zeros((0, 0))  # how often each group is counted, over how often everyone is

    def update(
        self, rows: Array, shares: Array, decided: Array, counted: Array, weight: Array, is_merged: bool
    ) -> Array:
        """Each event's shares, given that it is counted. Merged events have no order, and are not cut.

        `decided` and `counted` say how many people each event adds to the decisions, and to the measure.
        """
        self._make_room(int(rows.max(initial=0)) + 1, shares.shape[1])
        lifted = np.empty_like(shares)
        start = 0
        while start < len(rows):
            step = slice(start, len(rows) if is_merged else start + self._step_end - self._n_seen)
            lifted[step] = shares[step] * self._lifts[rows[step]]
            self._add(rows[step], shares[step], decided[step], counted[step], weight[step])
            start = step.stop
            if self._n_seen >= self._step_end:
                self._end_step()
        total = lifted.sum(1, keepdims=True)
        lifted /= np.where(total > 0, total, 1)
        return lifted

    def _make_room(self, n_rows: int, n_groups: int) -> None:
        if not len(self._lifts):
            self._grams = np.zeros((0, n_groups, n_groups))
            self._counted = self._lifts = np.zeros((0, n_groups))
        self._grams = widen(self._grams, n_rows, axis=0)
        self._counted = widen(self._counted, n_rows)
        self._lifts = np.vstack([self._lifts, np.ones((len(self._counted) - len(self._lifts), n_groups))])

    def _add(self, rows: Array, shares: Array, decided: Array, counted: Array, weight: Array) -> None:
        self._n_seen += len(rows)
        self._weight += decided.sum(), decided @ weight
        for row in np.flatnonzero(np.bincount(rows)).tolist():
            own = np.flatnonzero(rows == row)
            weighted = shares[own].T * weight[own]
            self._grams[row] += (weighted * decided[own]) @ shares[own]
            self._counted[row] += weighted @ counted[own]

    def _end_step(self) -> None:
        length = min(max(self._n_seen, _FIRST_STEP), _LONGEST_STEP)
        self._step_end = self._n_seen + length
        n_decided, weight = self._weight
        for row, (gram, counted) in enumerate(zip(self._grams, self._counted, strict=True)):
            if gram.any() and counted.any():
                prior = _PRIOR * weight / n_decided
                scaled = counted * gram.sum() / counted.sum()
                lifts = np.linalg.solve(gram + prior * np.eye(len(gram)), scaled + prior)
                self._lifts[row] = np.maximum(lifts, _LEAST_LIFT).round(_DECIMALS)
        if length == _LONGEST_STEP:
            for sums in (self._grams, self._counted, self._weight):
                sums *= _KEPT

    def state(self) -> State:
        return {
            "n_seen": self._n_seen,
            "step_end": self._step_end,
            "grams": self._grams,
            "counted": self._counted,
            "weight": self._weight,
            "lifts": self._lifts,
        }

    def restore(self, state: State) -> None:
        self._n_seen = state["n_seen"]
        self._step_end = state["step_end"]
        self._grams, self._counted, self._weight, self._lifts = (
            state[name].copy() for name in ("grams", "counted", "weight", "lifts")
        )
