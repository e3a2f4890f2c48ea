"""Turn trials into looks of estimates.

Time runs in periods. At the start of each, the latest events settle all that its bets may rest on: who is
alike, how long a look is, the size of outcomes, and whom each group is compared with.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.comparators import NO_COMPARATOR
from streamfair.alerts.contrasts.evidence import ContrastEvidence, Pooled
from streamfair.alerts.contrasts.footing import Footing, heaviest_weights
from streamfair.alerts.contrasts.matching import LOOK_SIZES, Matching, plan_matching
from streamfair.alerts.contrasts.pairing import choose_anchor, choose_comparators
from streamfair.alerts.contrasts.readings import Reader
from streamfair.alerts.contrasts.subsets import SubsetShares
from streamfair.alerts.contrasts.trials import Trials
from streamfair.alerts.dispersion import LookDispersion, NeighborDispersion
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.looks import Looks, Order
from streamfair.alerts.sorted_runs import SortedRuns
from streamfair.alerts.spreading import BLOCK
from streamfair.alerts.target import RuleTarget
from streamfair.metrics import Rule
from streamfair.metrics.counts import widen
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import MEAN_AMOUNT, STANDARDIZED_AMOUNT
from streamfair.state import State

_RECENT = LOOK_SIZES[-1]  # events, from which a period is planned
_LONGEST_PERIOD = 25_600  # events. Until then, each is as long as all before it.
_LATELY = 50_000  # events, over which groups are ranked


class ContrastSeries:
    """The looks of one measure on one attribute, which all its rules with the same reference share."""

    def __init__(self, rules: Sequence[Rule], is_weighted: bool) -> None:
        self.grid = ChangePointGrid(len(Pooled._fields))
        self.subset = SubsetShares()
        self._rules = rules
        self._is_weighted = is_weighted
        self._look_dispersion = LookDispersion()
        self._neighbor_dispersion = NeighborDispersion()
        self._totals = np.zeros((0, 1))
        self._waiting: Trials | None = None
        self._sorted_runs = SortedRuns()
        self._recent: Trials | None = None
        # Of the present period.
        self._events_left = 0.0
        self._basis: Trials | None = None  # the events from which it was planned
        self._plan: tuple[Matching, Footing] | None = None
        self._anchor = NO_COMPARATOR
        self._comparators = np.zeros(0, np.intp)
        self._pace = np.zeros(0)

    def update(
        self, trials: Trials, targets: Sequence[RuleTarget], in_breach: Collection[int], is_merged: bool
    ) -> Iterator[ContrastEvidence]:
        """Merged trials have no order, so they are never cut: they close one look, or wait for more.

        The caller keeps `in_breach` up to date. Those groups keep their comparators.
        """
        waiting, as_came = self._settle(Trials.concat(self._waiting, trials), is_merged)
        self._add_groups(len(targets[0].names))
        n_settled = len(as_came)
        while (waiting.count.sum() if is_merged else len(as_came)) >= LOOK_SIZES[0]:
            if self._events_left <= 0:
                first_look = waiting if is_merged else waiting[: LOOK_SIZES[0]]
                self._begin_period(self._recent or first_look[-_RECENT:].copy(), targets, in_breach)
            size = self._planned()[0].size
            n_looks = min(len(as_came) // size, int(np.ceil(self._events_left / size)))
            if is_merged:
                n_looks = int(waiting.count.sum() >= size)
                size = len(waiting)
            if not n_looks:
                break
            taken = waiting[: n_looks * size]
            waiting = waiting[n_looks * size :]
            self._events_left -= taken.count.sum() if is_merged else len(taken)
            self._recent = Trials.concat(self._recent, taken[-_RECENT:])[-_RECENT:].copy()
            yield self._weigh(taken.in_looks(n_looks), as_came[: len(taken)].reshape(n_looks, -1), is_merged)
            as_came = as_came[len(taken) :]
        self._waiting = waiting.copy()
        if not is_merged:
            self._sorted_runs.drop(n_settled - len(as_came))

    def _settle(self, trials: Trials, is_merged: bool) -> tuple[Trials, Array]:
        """The trials with sorted runs spread, and the outcomes as they came of those that may be weighed."""
        if is_merged:
            self._sorted_runs = SortedRuns()
            return trials, trials.outcome
        order, as_came, settled_at = self._sorted_runs.settle(trials.likeliest, trials.outcome)
        ends = np.arange(1, len(settled_at) + 1) * BLOCK - 1
        if order is None and np.array_equal(ends, settled_at):
            return trials, as_came
        stamped_by = np.arange(len(trials))
        stamped_by[ends] = settled_at
        spread = trials if order is None else trials[order]
        return replace(spread, event=trials.event[stamped_by], time=trials.time[stamped_by]), as_came

    def _add_groups(self, n_groups: int) -> None:
        n_new = n_groups - len(self._comparators)
        self._comparators = np.append(self._comparators, np.full(n_new, self._anchor))
        self._pace = np.append(self._pace, np.full(n_new, 0.0 if self._is_weighted else 1.0))
        self._totals = widen(self._totals, n_groups)
        self.grid.totals = widen(self.grid.totals, n_groups)

    def _planned(self) -> tuple[Matching, Footing]:
        assert self._basis is not None
        if self._plan is None:
            self._plan = plan_matching(self._basis), self._footing(self._basis)
        return self._plan

    def _footing(self, recent: Trials) -> Footing:
        if not self._rules[0].is_on_amount:
            return Footing.for_rate(recent)
        limits = [rule.difference or 0 for rule in self._rules if rule.measure == MEAN_AMOUNT]
        return Footing.for_amount(
            recent, max(limits, default=0), self._rules[0].measure == STANDARDIZED_AMOUNT
        )

    def _begin_period(
        self, recent: Trials, targets: Sequence[RuleTarget], in_breach: Collection[int]
    ) -> None:
        self._basis = recent
        self._plan = None
        self._events_left = float(np.clip(round(self._totals.sum()), LOOK_SIZES[0], _LONGEST_PERIOD))
        grid = self.grid
        kept = grid.kept(-1)
        start = kept[grid.event[kept] <= grid.event[-1] - _LATELY].max(initial=kept[0])
        lately = Pooled(*(grid.totals[..., -1] - grid.totals[..., start]))
        if self._is_weighted:
            self._pace = np.nan_to_num(divide(lately.information, lately.noise + lately.other_noise))
        people = recent.shares * recent.count[:, None]
        sizes = np.bincount(recent.groups.ravel(), people.ravel(), len(self._comparators))
        allowed = targets[0].comparators & (sizes > 0)
        self._anchor = choose_anchor(self._anchor, sizes, allowed)
        center = self._planned()[1].center
        chosen = choose_comparators(
            targets, allowed, self._anchor, sizes, self._comparators, lately.contrast(), center
        )
        kept_groups = list(in_breach)
        chosen[kept_groups] = self._comparators[kept_groups]
        grid.totals[:, chosen != self._comparators] = 0  # A breach is described against one comparator.
        self._comparators = chosen

    def _weigh(self, trials: Trials, as_came: Array, is_merged: bool) -> ContrastEvidence:
        assert self._basis is not None
        matching, footing = self._planned()
        n_groups = len(self._comparators)
        deviations = footing.deviations(trials.outcome)
        heaviest = heaviest_weights(self._basis, trials) if self._is_weighted else trials.weight
        readings = Reader(trials, deviations, heaviest, n_groups).read(self._comparators, matching)
        looks, dispersion = self._tally(trials, deviations > 0, footing.deviations(as_came) > 0, is_merged)
        if not self.grid.numbers[-1]:  # A rule may be added to a running monitor, long after event 0.
            self.grid.event[0] = max(looks.event[0] - looks.arrived[0], 0)
            self.grid.time[0] = looks.time[0]
        pooled = Pooled.of(readings, footing.center, looks.n, looks.n[self._comparators])
        self.grid.add(np.array(pooled), looks.event, looks.time)
        totals = np.hstack([self._totals, looks.n]).cumsum(1)[:, 1:]
        self._totals = totals[:, -1:].copy()
        return ContrastEvidence(
            *(looks, totals, dispersion, self.grid, readings, footing),
            *(self._comparators, self._pace, trials.are_probable),
        )

    def _tally(self, trials: Trials, is_high: Array, was_high: Array, is_merged: bool) -> tuple[Looks, Array]:
        """The plain counts of the looks, and how many events seem to weigh as one in each.

        `was_high` is `is_high` before sorted runs were spread.
        """
        n_looks = len(trials)
        n_groups = len(self._comparators)
        groups = trials.likeliest
        cells = (groups * n_looks + np.arange(n_looks)[:, None]).ravel()

        def add_up(people: Array) -> Array:
            return np.bincount(cells, people.ravel(), n_groups * n_looks).reshape(n_groups, n_looks)

        hits = add_up(trials.count * is_high)
        n = add_up(trials.count)
        looks = Looks(hits, n, n.sum(0), trials.event[:, -1], trials.time[:, -1])
        dispersion = self._look_dispersion.update(looks)
        if not is_merged:
            order = Order.of(groups, was_high)
            if not np.array_equal(was_high, is_high):
                order = order._replace(hits=add_up(trials.count * was_high))
            from_neighbors = self._neighbor_dispersion.update(looks, order, self.grid.numbers[-1])
            dispersion = np.maximum(dispersion, from_neighbors)
        if trials.are_probable:
            expected = (trials.count[:, None] @ trials.membership(n_groups))[:, 0].T
            looks = Looks(hits, expected, looks.arrived, looks.event, looks.time)
        return looks, dispersion

    def drop_waiting(self) -> None:
        """Forget the events that no test has weighed yet."""
        self._waiting = None
        self._sorted_runs = SortedRuns()

    def state(self) -> State:
        held = {"waiting": self._waiting, "recent": self._recent, "basis": self._basis}
        return {
            **{name: trials.state() if trials else None for name, trials in held.items()},
            "sorted_runs": self._sorted_runs.state(),
            "totals": self._totals,
            "events_left": float(self._events_left),
            "anchor": self._anchor,
            "comparators": self._comparators,
            "pace": self._pace,
            "look_dispersion": self._look_dispersion.state(),
            "neighbor_dispersion": self._neighbor_dispersion.state(),
            "grid": self.grid.state(),
            "subset": self.subset.state(),
        }

    def restore(self, state: State) -> None:
        self._waiting, self._recent, self._basis = (
            state[name] and Trials.from_state(state[name]) for name in ("waiting", "recent", "basis")
        )
        self._plan = None
        self._sorted_runs.restore(state["sorted_runs"])
        self._totals = state["totals"].copy()
        self._events_left = state["events_left"]
        self._anchor = state["anchor"]
        self._comparators = state["comparators"].copy()
        self._pace = state["pace"].copy()
        self._look_dispersion.restore(state["look_dispersion"])
        self._neighbor_dispersion.restore(state["neighbor_dispersion"])
        self.grid.restore(state["grid"])
        self.subset.restore(state["subset"])
