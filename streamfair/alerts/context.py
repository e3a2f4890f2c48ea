"""What a monitor remembers of its context, so that it can compare the times before and after any change.

For each group it keeps the sums by slot at past moments, which thin out with age, and how often each two
slots went together lately. Its size does not grow with the stream, but for a few moments in each doubling.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP
from streamfair.alerts.grid import ChangePointGrid
from streamfair.explain.evidence import Sides
from streamfair.metrics import EventBatch
from streamfair.metrics.counts import widen
from streamfair.state import State

MAX_GROUPS = 40  # of an attribute; the breaches of later ones have no explanation
EPOCH = 4_096  # moments. The grid keeps the start of an epoch for several more, since this is a power of two.
_PLAIN_SUMS = 2  # for each slot: the unfavorable and the favorable amount
_WEIGHTED_SUMS = 4  # and then the people and the squared weights


class Slotted(NamedTuple):
    """Decisions, with their slots in each column."""

    batch: EventBatch
    slots: Sequence[Array]
    step: Array  # how many new moments come before each decision

    def only(self, rows: Array) -> "Slotted":
        return Slotted(self.batch[rows], [own[rows] for own in self.slots], self.step[rows])


class ContextMemory:
    """One attribute's context. Groups are numbered from 0, and a moment is a place in the grid."""

    def __init__(self) -> None:
        self.grid = ChangePointGrid(0)  # Its columns run over the kinds of sums, and within each the slots.
        self._latest = np.zeros(
            (_PLAIN_SUMS, 0, 0)
        )  # by kind, slot and group, the sums since the last moment
        # By group, slot and slot, the amounts of this epoch and of the one before.
        self._pairs = np.zeros((0, 0, 0))
        self._earlier_pairs = np.zeros((0, 0, 0))

    def add(self, decisions: Slotted, rows: Array, n_slots: int, ends: Array) -> None:
        """Add decisions, given their groups' rows. They must not reach past the end of an epoch.

        `ends` has the event numbers of the moments that they complete.
        """
        is_kept = (rows >= FIRST_GROUP) & (rows < FIRST_GROUP + MAX_GROUPS)
        if not is_kept.all():
            decisions = decisions.only(is_kept)
        batch, slots, step = decisions
        groups = rows[is_kept] - FIRST_GROUP
        self._make_room(batch.weight is not None, n_slots, int(groups.max(initial=-1)) + 1)
        self._add_pairs(batch, groups, slots)
        sums = self._sums(batch, groups * (len(ends) + 1) + step, slots, len(ends) + 1)
        sums[..., 0] += self._latest
        self._latest = sums[..., -1].copy()
        if len(ends):
            amounts = sums[..., :-1].reshape(len(sums) * n_slots, self.n_groups, len(ends))
            self.grid.add(amounts, ends, np.zeros(len(ends)))
            if self.grid.numbers[-1] % EPOCH == 0:
                self._earlier_pairs = self._pairs
                self._pairs = np.zeros_like(self._pairs)

    def _make_room(self, is_weighted: bool, n_slots: int, n_groups: int) -> None:
        shape = self._latest.shape
        if (shape[0] == _WEIGHTED_SUMS or not is_weighted) and shape[1] == n_slots and shape[2] >= n_groups:
            return

        def grown(sums: Array) -> Array:
            if is_weighted and len(sums) == _PLAIN_SUMS:  # So far, every weight was 1.
                sums = np.concatenate([sums, [sums.sum(0), sums.sum(0)]])
            return widen(widen(sums, n_slots, 1), n_groups, 2)

        totals = grown(self._totals())
        self.grid.totals = totals.reshape(len(totals) * n_slots, *totals.shape[2:])
        self._latest = grown(self._latest)
        for axis, size in enumerate([n_groups, n_slots, n_slots]):
            self._pairs = widen(self._pairs, size, axis)
            self._earlier_pairs = widen(self._earlier_pairs, size, axis)

    def _totals(self) -> Array:
        """By kind, slot, group and moment."""
        return self.grid.totals.reshape(*self._latest.shape, len(self.grid.event))

    def _add_pairs(self, batch: EventBatch, groups: Array, slots: Sequence[Array]) -> None:
        n_slots = self._pairs.shape[1]
        flat = self._pairs.reshape(-1)
        starts = [(groups * n_slots + own) * n_slots for own in slots[:-1]]
        for first, second in combinations(range(len(slots)), 2):
            np.add.at(flat, starts[first] + slots[second], batch.decision_amounts)

    def _sums(self, batch: EventBatch, places: Array, slots: Sequence[Array], n_steps: int) -> Array:
        """By kind, slot, group and step. `places` runs over the last two."""
        n_kinds, n_slots, n_groups = self._latest.shape
        sums = np.zeros((n_kinds, n_slots * n_groups * n_steps))
        by_outcome = batch.decision.astype(np.intp) * sums.shape[1]
        for own in slots:
            cells = own * (n_groups * n_steps) + places
            np.add.at(sums.reshape(-1), by_outcome + cells, batch.decision_amounts)
            if n_kinds == _WEIGHTED_SUMS:
                np.add.at(sums[-2], cells, batch.decision_counts)
                np.add.at(sums[-1], cells, batch.decision_squares)
        return sums.reshape(n_kinds, n_slots, n_groups, n_steps)

    @property
    def n_groups(self) -> int:
        return int(self._latest.shape[2])

    def last_moment_by(self, event: float) -> int:
        moments = self.grid.kept(-1)
        return int(moments[self.grid.event[moments] <= event].max(initial=0))

    def first_moment_from(self, event: float) -> int:
        """It is the latest, if there is none."""
        moments = self.grid.kept(-1)
        return int(moments[self.grid.event[moments] >= event].min(initial=moments[-1]))

    def between(self, groups: Sequence[int], start: int, end: int | None = None) -> Sides:
        """The sums of two groups by slot, from one moment to another or else until now."""
        totals = self._totals()
        last = totals[..., -1] + self._latest if end is None else totals[..., end]
        unfavorable, favorable, *weighted = (last - totals[..., start])[..., groups].swapaxes(1, 2)
        amount = unfavorable + favorable
        people, squares = weighted or (amount, amount)
        return Sides(people, amount, favorable, squares)

    def amounts(self, n_slots: int) -> Array:
        """By slot, the amount of all that is remembered."""
        sums = (self._totals()[..., -1] + self._latest)[:_PLAIN_SUMS]
        return widen(sums.sum((0, 2)), n_slots, 0)

    def pairs(self, group: int) -> Array:
        """How often each two slots went together, since the moment `pairs_since`."""
        pairs: Array = self._pairs[group] + self._earlier_pairs[group]
        return pairs

    @property
    def pairs_since(self) -> int:
        return int(np.searchsorted(self.grid.numbers, (self.grid.numbers[-1] // EPOCH - 1) * EPOCH))

    def clear(self) -> None:
        """Forget every decision, and keep the moments."""
        self.grid.totals = np.zeros((0, 0, len(self.grid.event)))
        self._latest = np.zeros((_PLAIN_SUMS, 0, 0))
        self._pairs = np.zeros((0, 0, 0))
        self._earlier_pairs = np.zeros((0, 0, 0))

    def state(self) -> State:
        return {
            "grid": self.grid.state(),
            "latest": self._latest,
            "pairs": self._pairs,
            "earlier_pairs": self._earlier_pairs,
        }

    def restore(self, state: State) -> None:
        self.grid.restore(state["grid"])
        self._latest = np.array(state["latest"])
        self._pairs = np.array(state["pairs"])
        self._earlier_pairs = np.array(state["earlier_pairs"])
