"""Notice a gap that the plain counts show, block after block, and that the breach test does not confirm.

The breach test compares groups within a look, and weighs one event of each person. So it cannot see a gap
where events are sorted by their outcome, or one that lies in people's later decisions. This check counts
every event in long blocks, and adds up by how many standard errors each block is past the limit (Page 1954).
A block that cuts through a sorted batch can show a gap that the batch lacks, so the blocks' total must agree.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.breach import BreachTest
from streamfair.alerts.events import Stamps
from streamfair.alerts.looks import Outcomes
from streamfair.alerts.records import Blindness, Breach, Moment, Transition
from streamfair.alerts.target import RuleTarget, standard_errors_past
from streamfair.metrics.counts import widen
from streamfair.state import State

BLOCK = 2_500  # events
# In standard errors. Chance seldom reaches the goal even where each person has 20 identical decisions.
_ALLOWANCE = 2  # that a block may be past the limit, and add nothing
_MOST = 15  # that one block can count
_GOAL = 60
_DOUBT = 2  # by which a rate is lowered when the highest is sought
_NO_COMPARATOR = -1


class Blocks(NamedTuple):
    """Some events by the block that they fall in. The first block may have begun earlier."""

    first: int  # the number of the first block
    last: int
    starts: Stamps  # of each block's first event among these
    counts: Array  # (groups, hits and n, blocks)

    @classmethod
    def of(cls, outcomes: Outcomes, n_groups: int) -> "Blocks":
        event, _, weights = outcomes.stamps
        first, last = (int(end - 1) // BLOCK for end in (event[0], event[-1]))
        bounds = event.searchsorted(BLOCK * np.arange(first, last + 2), "right").tolist()
        spans = [slice(start, end) for start, end in pairwise(bounds) if start < end]
        cells = 2 * outcomes.group + outcomes.is_hit
        tables = [
            np.bincount(cells[span], None if weights is None else weights[span], 2 * n_groups)
            for span in spans
        ]
        misses, hits = np.reshape(tables, (len(spans), n_groups, 2)).T
        starts = outcomes.stamps.select(np.array([span.start for span in spans]))
        return cls(first, last, starts, np.stack([hits, misses + hits], axis=1).astype(float))


class Backstop:
    """Finds the groups of one attribute whose gap under one rule goes unconfirmed."""

    def __init__(self) -> None:
        self.firing: dict[int, Blindness] = {}
        self._sums: dict[int, float] = {}  # by group, where it is positive
        self._counts_since: dict[int, Array] = {}  # by group, everyone's hits and n while its sum has been so
        self._open_number = 0
        self._open_counts = np.zeros((0, 2))
        self._comparator = _NO_COMPARATOR  # for the open block

    def update(
        self, target: RuleTarget, blocks: Blocks, test: BreachTest, changes: Sequence[Transition]
    ) -> list[Transition]:
        """`test` has weighed the same events already, and `changes` are what it made of them."""
        first, last, starts, counts = blocks
        counts = np.concatenate([widen(self._open_counts, len(counts))[..., None], counts], axis=-1)
        if first == self._open_number:
            counts[..., 1] += counts[..., 0]
            counts = counts[..., 1:]
            starts = starts.select(slice(1, None))
        self._open_number = last
        self._open_counts = counts[..., -1].copy()
        if not len(starts.event):
            return []
        excess, comparators = self._excess(target, counts[:, 0, :-1], counts[:, 1, :-1])
        transitions = []
        for group in sorted({*np.flatnonzero((excess > 0).any(1)).tolist(), *self._sums}):
            own = [change for change in changes if _is_breach_of(change, target.names[group])]
            n_steps = len(test.firing[group].steps) if group in test.firing else 0
            for block, amount in enumerate(excess[group].tolist()):
                at = starts.moment(block)
                is_confirmed = _steps_before(at, n_steps, own) > 0
                total = 0 if is_confirmed else min(self._sums.get(group, 0) + amount, _GOAL)
                transitions += self._set_sum(target, group, total, at, counts[..., block], comparators[block])
        return transitions

    def _excess(self, target: RuleTarget, hits: Array, n: Array) -> tuple[Array, Array]:
        """What each whole block adds to each group's sum, and its comparator, who led in the block before."""
        is_large = n >= target.min_size
        rate = hits / np.maximum(n, 1)
        may_lead = is_large & target.comparators[:, None]
        merit = np.where(may_lead, rate - _DOUBT * np.sqrt(0.25 / np.maximum(n, 1)), -np.inf)
        leaders = np.where(may_lead.any(0), merit.argmax(0), _NO_COMPARATOR)
        comparator = np.append(self._comparator, leaders[:-1])
        self._comparator = int(leaders[-1])
        other = comparator, np.arange(len(comparator))
        limits = np.full((len(n), 1), target.limit)
        for group, gap in target.accepted.items():
            limits[group] = gap.level
        pair_hits, pair_n = (np.array(np.broadcast_arrays(own, own[other])) for own in (hits, n))
        errors = standard_errors_past(target.line(limits), pair_hits, pair_n)
        is_compared = is_large & is_large[other] & (comparator != _NO_COMPARATOR)
        excess: Array = np.where(is_compared, np.minimum(errors, _MOST), 0) - _ALLOWANCE
        return excess, comparator

    def _set_sum(
        self, target: RuleTarget, group: int, total: float, at: Moment, counts: Array, comparator: int
    ) -> list[Transition]:
        """Take a block, in which every group had these hits and n."""
        if total <= 0:
            self._sums.pop(group, None)
            self._counts_since.pop(group, None)
            return [Transition("resolved", at, self.firing.pop(group))] if group in self.firing else []
        self._sums[group] = total
        since = widen(self._counts_since.get(group, counts[:0]), len(counts)) + counts
        self._counts_since[group] = since
        if total < _GOAL or group in self.firing:
            return []
        limit = target.accepted[group].level if group in target.accepted else target.limit
        if standard_errors_past(target.line(limit), *since[[group, comparator]].T) < _ALLOWANCE:
            return self._set_sum(target, group, 0, at, counts, comparator)
        name = target.names[group]
        summary = (
            f"{target.attribute} {name} stays past the limit of {target.rule.name} in the counts, "
            "and the test for a breach cannot confirm it"
        )
        subject = f"{name} under {target.rule.name}"
        self.firing[group] = Blindness("unconfirmed_gap", target.attribute, subject, summary, at)
        return [Transition("firing", at, self.firing[group])]

    def lapse(self, group: int, at: Moment) -> Transition:
        """End a group's alert with no verdict."""
        del self._sums[group]
        del self._counts_since[group]
        return Transition("lapsed", at, self.firing.pop(group))

    def state(self) -> State:
        return {
            "sums": dict(self._sums),
            "counts_since": dict(self._counts_since),
            "open_number": self._open_number,
            "open_counts": self._open_counts,
            "comparator": self._comparator,
            "firing": {group: alert.to_dict() for group, alert in self.firing.items()},
        }

    def restore(self, state: State) -> None:
        self._sums = dict(state["sums"])
        self._counts_since = dict(state["counts_since"])
        self._open_number = state["open_number"]
        self._open_counts = state["open_counts"].copy()
        self._comparator = state["comparator"]
        self.firing = msgspec.convert(state["firing"], dict[int, Blindness])


def _is_breach_of(change: Transition, group: str) -> bool:
    return isinstance(change.alert, Breach) and change.alert.group == group


def _steps_before(at: Moment, n_steps: int, changes: Sequence[Transition]) -> int:
    """On which step a group stood before a moment, given its step after all of its `changes`."""
    return n_steps - sum(1 if own.state == "firing" else -1 for own in changes if own.at.event >= at.event)
