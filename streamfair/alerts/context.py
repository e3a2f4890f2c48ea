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
from streamfair.explain.codes import CodeBook, Draws, codes_of
from streamfair.explain.evidence import Sides, hefts_of
from streamfair.explain.slots import Slots
from streamfair.metrics import EventBatch
from streamfair.metrics.counts import widen
from streamfair.state import State

MAX_GROUPS = 40  # of an attribute; the alerts of later ones have no explanation
EPOCH = 4_096  # moments. The grid keeps the start of an epoch for several more, since this is a power of two.
# The kinds of sums for each slot. The first two serve until there are weights, and the last is for amounts.
_AMOUNT, _OUTCOME, _PEOPLE, _SQUARES, _FAVORABLE_SQUARES, _SQUARED_OUTCOME = range(6)


class Slotted(NamedTuple):
    """Events with their slots."""

    batch: EventBatch
    slots: Array  # by column and event
    step: Array  # how many new moments come before each
    number: Array  # in the stream

    def only(self, rows: Array) -> "Slotted":
        return Slotted(self.batch[rows], self.slots[:, rows], self.step[rows], self.number[rows])


class ContextMemory:
    """One attribute's context for one subject.

    Groups are numbered from 0, and a moment is a place in the grid. Outcomes are 0 or 1, unless it is
    `of_amounts`.
    """

    def __init__(self, of_amounts: bool = False) -> None:
        self._least_kinds = (_SQUARED_OUTCOME if of_amounts else _OUTCOME) + 1
        self.grid = ChangePointGrid(0)  # Its columns run over the kinds of sums, and within each the slots.
        self.clear()

    def clear(self) -> None:
        """Forget every event, and keep the moments."""
        self.grid.totals = np.zeros((0, 0, len(self.grid.event)))
        # By kind, slot and group, the sums since the last moment.
        self._latest = np.zeros((self._least_kinds, 0, 0))
        # By group, slot and slot, the amounts of this epoch and of the one before.
        self._pairs = np.zeros((0, 0, 0))
        self._earlier_pairs = np.zeros((0, 0, 0))
        self.books: dict[str, CodeBook] = {}  # by column

    def add(self, events: Slotted, rows: Array, outcomes: Array, slots: Slots, ends: Array) -> None:
        """Add events, given their groups' rows. They must not reach past the end of an epoch.

        `ends` has the event numbers of the moments that they complete.
        """
        is_kept = (rows >= FIRST_GROUP) & (rows < FIRST_GROUP + MAX_GROUPS)
        if not is_kept.all():
            events, rows, outcomes = events.only(is_kept), rows[is_kept], outcomes[is_kept]
        groups = rows.astype(np.intp) - FIRST_GROUP
        batch = events.batch
        people = np.ones(len(batch)) if batch.multiplicity is None else batch.multiplicity.astype(float)
        amounts = people if batch.weight is None else people * batch.weight
        tiers = self._enter_codes(events, groups, amounts, outcomes, slots)
        own_slots = np.vstack([events.slots, *tiers]) if tiers else events.slots
        self._make_room(batch.weight is not None, slots.n_slots, int(groups.max(initial=-1)) + 1)
        terms = [amounts, amounts * outcomes]
        if len(self._latest) > _PEOPLE:
            squares = amounts if batch.weight is None else amounts * batch.weight
            terms += [people, squares, squares * outcomes]
        if len(self._latest) > _SQUARED_OUTCOME:
            terms.append(terms[_OUTCOME] * outcomes)
        sums = self._tally(own_slots, groups, events.step, np.array(terms), len(ends) + 1)
        sums[..., 0] += self._latest
        self._latest = sums[..., -1].copy()
        if len(ends):
            amounts = sums[..., :-1].reshape(len(sums) * slots.n_slots, self.n_groups, len(ends))
            self.grid.add(amounts, ends, np.zeros(len(ends)))
            if self.grid.numbers[-1] % EPOCH == 0:
                self._earlier_pairs = self._pairs
                self._pairs = np.zeros_like(self._pairs)

    def _enter_codes(
        self, events: Slotted, groups: Array, amounts: Array, outcomes: Array, slots: Slots
    ) -> list[Array]:
        """Enter events in the open books, and give the slots of their tiers."""
        books = {name: book for name, book in self.books.items() if book.is_open}
        if not books:
            return []
        draws = Draws.of(events.number)
        tiers = []
        for name, book in books.items():
            codes = codes_of(events.batch.covariate(name))
            book.add(codes, groups, draws, amounts, outcomes)
            if book.has_standings:
                tiers.append(slots.first_tiers()[name] + book.tiers(codes, draws))
        return tiers

    def revise_books(self, slots: Slots, keeps_standings: bool) -> None:
        for name, is_text in slots.may_hold_codes().items():
            book = self.books.setdefault(name, CodeBook())
            book.revise(is_text, keeps_standings)
            if book.has_standings:
                slots.give_tiers(name)

    def cover(self, n_slots: int) -> None:
        """Make room for slots that were given out since the last events."""
        self._make_room(False, n_slots, self.n_groups)

    def _make_room(self, is_weighted: bool, n_slots: int, n_groups: int) -> None:
        shape = self._latest.shape
        gains_weights = is_weighted and shape[0] <= _PEOPLE
        if not gains_weights and shape[1] == n_slots and shape[2] >= n_groups:
            return

        def grown(sums: Array) -> Array:
            if gains_weights:  # So far, every weight was 1.
                sums = sums[[_AMOUNT, _OUTCOME, _AMOUNT, _AMOUNT, _OUTCOME]]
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

    def _tally(self, slots: Array, groups: Array, step: Array, terms: Array, n_steps: int) -> Array:
        """Add to the pairs, and give the sums of the terms by kind, slot, group and step."""
        n_kinds, n_slots, n_groups = self._latest.shape
        starts = (groups * n_slots + slots) * n_slots
        for first, second in combinations(range(len(slots)), 2):
            np.add.at(self._pairs.reshape(-1), starts[first] + slots[second], terms[_AMOUNT])
        sums = np.zeros((n_kinds, n_slots * n_groups * n_steps))
        for cells in slots * (n_groups * n_steps) + groups * n_steps + step:
            for own, term in zip(sums, terms, strict=True):
                np.add.at(own, cells, term)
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
        amount, outcome, *weighted = self._between(groups, start, end)
        people, squares = weighted[:2] or (amount, amount)
        return Sides(people, amount, outcome, squares)

    def deviation(self, groups: Sequence[int], start: int, slots: Array) -> float:
        """The standard deviation of the amounts within two groups since a moment, by one column's slots."""
        sums = self._between(groups, start, None)[..., slots].sum(-1)
        variation = sums[_SQUARED_OUTCOME] - np.square(sums[_OUTCOME]) / sums[_AMOUNT]
        return float(np.sqrt(max(variation.sum(), 0) / sums[_AMOUNT].sum()))

    def hefts(self, groups: Sequence[int], start: int, slots: Array) -> Array | None:
        """Those of two groups' decisions since a moment, if they have weights."""
        sums = self._between(groups, start, None)[..., slots].sum(-1)
        if len(sums) != _FAVORABLE_SQUARES + 1:
            return None
        whole, favorable = sums[[_AMOUNT, _SQUARES]], sums[[_OUTCOME, _FAVORABLE_SQUARES]]
        return hefts_of(*np.stack([whole - favorable, favorable], 1))

    def _between(self, groups: Sequence[int], start: int, end: int | None) -> Array:
        totals = self._totals()
        last = totals[..., -1] + self._latest if end is None else totals[..., end]
        sums: Array = (last - totals[..., start])[..., groups].swapaxes(1, 2)
        return sums

    def amounts(self) -> Array:
        """By slot, the amount of all that is remembered."""
        amounts: Array = (self._totals()[..., -1] + self._latest)[_AMOUNT].sum(-1)
        return amounts

    def pairs(self, group: int) -> Array:
        """How often each two slots went together, since the moment `pairs_since`."""
        pairs: Array = self._pairs[group] + self._earlier_pairs[group]
        return pairs

    @property
    def pairs_since(self) -> int:
        return int(np.searchsorted(self.grid.numbers, (self.grid.numbers[-1] // EPOCH - 1) * EPOCH))

    def state(self) -> State:
        return {
            "grid": self.grid.state(),
            "latest": self._latest,
            "pairs": self._pairs,
            "earlier_pairs": self._earlier_pairs,
            "books": {name: book.state() for name, book in self.books.items()},
        }

    def restore(self, state: State) -> None:
        self.grid.restore(state["grid"])
        self._latest = np.array(state["latest"])
        self._pairs = np.array(state["pairs"])
        self._earlier_pairs = np.array(state["earlier_pairs"])
        self.books = {name: CodeBook.from_state(own) for name, own in state["books"].items()}
