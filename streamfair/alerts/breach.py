"""The sequential test of a rule.

Each group stands on a step: 0 inside the limit, 1 in breach, and one more each time that its gap gets clearly
worse. One wealth bets that the group is past the next step's limit. In a breach, a second bets that it is
back inside the limit of its present step. When either reaches its goal the group moves, and both restart.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.betting import BET_SIZES, Bets, Budget, Wealth
from streamfair.alerts.fading import LOG_ZERO, log_or_zero
from streamfair.alerts.ladder import Ladder
from streamfair.alerts.looks import LOOK
from streamfair.alerts.records import Moment, Transition
from streamfair.alerts.series import Evidence
from streamfair.alerts.target import Line, RuleTarget
from streamfair.state import State

# Events. A breach that lasts is resolved by mistake at most once in this many, so alerts do not flap whatever
# the budget. It lapses when its group has not been compared for as long.
PATIENCE = 1_000_000
_MAX_PAYMENT_TO_RESOLVE = 0.05
# Events before the first alarm. In fewer, the looks cannot show that events repeat.
_MIN_EVENTS = 300
_STAYS, _RESOLVES, _LAPSES = range(3)
_SIZES = BET_SIZES[:, None, None]


class _Terms(NamedTuple):
    """What holds for every group in some looks."""

    comparator: Array  # (groups, looks), for the bet on the next step
    may_move: Array  # (groups, looks)
    log_payment_to_fire: Array
    log_payment_to_resolve: Array
    log_goal: Array


class BreachTest:
    """Finds the groups of one attribute that break one rule. `firing` holds those that do."""

    def __init__(self, budget: Budget) -> None:
        self.firing: dict[int, Ladder] = {}
        self._budget = budget
        self._n_events = 0.0
        self._to_fire = Wealth()
        self._to_resolve = Wealth()
        self._next_limit = np.zeros(0)  # against which `_to_fire` was won; NaN where there is no next step
        self._moved_at = np.zeros(0)  # the event at which each group last changed its step
        self._aimed_at = np.zeros(0)  # the same for its next limit; it matters only within one `update`
        self._compared_at = np.zeros(0)  # in a breach, the event at which the group last met its comparator

    def update(self, target: RuleTarget, evidence: Evidence) -> list[Transition]:
        looks = evidence.looks
        self._add_groups(target, start=looks.event[0] - looks.arrived[0])
        self._aimed_at = self._moved_at.copy()
        for group in self.firing:
            self._aim(target, group)
        n_before = self._n_events
        self._n_events += looks.n.sum()
        if not self.firing and not evidence.may_break(target.line(target.limit)):
            return []
        terms = self._terms(target, evidence, n_before)
        groups = np.arange(len(looks.n))
        rises = self._bet_to_fire(target, evidence, terms, groups)
        falls = self._bet_to_resolve(target, evidence, terms, groups)
        transitions = []
        for group in sorted({*np.flatnonzero(rises.any(1)).tolist(), *self.firing}):
            transitions += self._climb(target, evidence, terms, group, rises[group], falls[group])
        return transitions

    def _climb(
        self, target: RuleTarget, evidence: Evidence, terms: _Terms, group: int, rises: Array, falls: Array
    ) -> list[Transition]:
        """Make a group's moves in order. A bet that a move changes is run again over the remaining looks."""
        looks = evidence.looks
        own = np.array([group])
        transitions: list[Transition] = []
        while True:
            look = int(np.flatnonzero(rises | (falls != _STAYS)).min(initial=len(looks)))
            ladder = self.firing.get(group) or Ladder(group)
            revised = ladder.revise(target, evidence, after=self._aimed_at[group], before=look)
            if revised is not None:
                self._aimed_at[group] = looks.event[revised]
            elif look == len(looks):
                return transitions
            elif rises[look]:
                other = terms.comparator[group, look]
                transitions.append(ladder.rise(target, evidence, other, look, since=self._moved_at[group]))
                self.firing[group] = ladder
            elif falls[look] == _LAPSES:
                transitions += self.lapse(group, looks.moment(look))
            else:
                transitions.append(ladder.fall(looks.moment(look)))
                if not ladder.steps:
                    del self.firing[group]
            if revised is None:
                self._start_step(group, looks.moment(look))
                [falls] = self._bet_to_resolve(target, evidence, terms, own)
            self._aim(target, group)
            [rises] = self._bet_to_fire(target, evidence, terms, own)

    def _add_groups(self, target: RuleTarget, start: float) -> None:
        if n_new := len(target.names) - len(self._moved_at):
            self._to_fire.add_groups(n_new)
            self._to_resolve.add_groups(n_new)
            first_event = self._moved_at.min() if len(self._moved_at) else start
            self._next_limit = np.append(self._next_limit, np.full(n_new, target.limit))
            self._moved_at = np.append(self._moved_at, np.full(n_new, min(first_event, start)))
            self._compared_at = np.append(self._compared_at, np.zeros(n_new))

    def _aim(self, target: RuleTarget, group: int) -> None:
        """Set the limit of a group's next step. Wealth that was won against another limit is void."""
        limit = self.firing[group].next_limit(target) if group in self.firing else target.limit
        if limit != self._next_limit[group]:
            self._next_limit[group] = limit
            self._to_fire.reset(group)

    def _terms(self, target: RuleTarget, evidence: Evidence, n_before: float) -> _Terms:
        n = evidence.looks.n
        n_events = n.sum(0)
        is_large = evidence.is_large(target.min_size) & target.are_groups[:, None]
        allowed = is_large & target.comparators[:, None]
        # The budget of a look goes to the groups in it, so the parts shrink as groups appear.
        to_fire = self._budget.payments(n_before, n_events) / np.maximum(np.count_nonzero(n, axis=0), 1)
        return _Terms(
            comparator=evidence.choose(allowed, target.line(target.limit)),
            may_move=is_large & (evidence.totals.sum(0) >= _MIN_EVENTS),
            log_payment_to_fire=log_or_zero(to_fire),
            log_payment_to_resolve=log_or_zero(np.minimum(n_events / PATIENCE, _MAX_PAYMENT_TO_RESOLVE)),
            # With d times the variance, it takes d times the evidence to get from a payment to an alarm.
            log_goal=(evidence.dispersion - 1) * -self._log_payment(),
        )

    def _log_payment(self) -> float:
        return float(np.log(self._budget.steady(LOOK)))

    def _bet_to_fire(self, target: RuleTarget, evidence: Evidence, terms: _Terms, groups: Array) -> Array:
        """After which looks each of `groups` is shown to be past its next limit."""
        limits = self._next_limit[groups, None]
        has_next = ~np.isnan(limits)
        line = target.line(np.where(has_next, limits, target.limit))
        pairs = evidence.meet(groups, terms.comparator[groups])
        is_due = evidence.looks.event > self._aimed_at[groups, None]
        bets = pairs.is_met & is_due & has_next & pairs.can_fall_below(line)
        won = _play(
            self._to_fire, groups, line, _SIZES, pairs, bets, terms.log_payment_to_fire, terms.log_goal
        )
        rises: Array = won & terms.may_move[groups]
        return rises

    def _bet_to_resolve(self, target: RuleTarget, evidence: Evidence, terms: _Terms, groups: Array) -> Array:
        """After each look, whether each of `groups` stays, is back inside its limit, or is gone."""
        event = evidence.looks.event
        falls = np.full((len(groups), len(event)), _STAYS)
        rows = [row for row, group in enumerate(groups.tolist()) if group in self.firing]
        if not rows:
            return falls
        groups = groups[rows]
        breaches = [self.firing[group].steps[-1] for group in groups]
        line = target.line(np.array([[breach.limit] for breach in breaches]))
        named = np.array([[target.names.index(breach.against)] for breach in breaches])
        pairs = evidence.meet(groups, named)
        bets = pairs.is_met & (event > self._moved_at[groups, None])
        payment = terms.log_payment_to_resolve
        won = _play(self._to_resolve, groups, line, -_SIZES, pairs, bets, payment, terms.log_goal)
        compared_at = np.maximum.accumulate(np.where(bets, event, self._compared_at[groups, None]), axis=1)
        self._compared_at[groups] = compared_at[:, -1]
        falls[rows] = np.where(won, _RESOLVES, np.where(event - compared_at >= PATIENCE, _LAPSES, _STAYS))
        return falls

    def lapse(self, group: int, at: Moment) -> list[Transition]:
        """End a group's breaches with no verdict."""
        self._start_step(group, at)
        steps = self.firing.pop(group).steps
        self._next_limit[group] = steps[0].limit
        return [Transition("lapsed", at, breach) for breach in reversed(steps)]

    def _start_step(self, group: int, at: Moment) -> None:
        self._to_fire.reset(group)
        self._to_resolve.reset(group)
        self._moved_at[group] = self._aimed_at[group] = self._compared_at[group] = at.event

    def drop_wealth(self) -> None:
        """Begin to gather evidence afresh. Breaches go on firing."""
        self._to_fire.reset(slice(None))
        self._to_resolve.reset(slice(None))

    def progress(self) -> Array:
        """How far each group has come toward an alarm, from 0 to 1 on a logarithmic scale."""
        progress: Array = np.clip(1 - self._to_fire.log_total() / self._log_payment(), 0, 0.999)
        progress[list(self.firing)] = 1
        return progress

    def state(self) -> State:
        return {
            "n_events": float(self._n_events),
            "to_fire": self._to_fire.state(),
            "to_resolve": self._to_resolve.state(),
            "next_limit": self._next_limit,
            "moved_at": self._moved_at,
            "compared_at": self._compared_at,
            "firing": {group: ladder.state() for group, ladder in self.firing.items()},
        }

    def restore(self, state: State) -> None:
        self._n_events = state["n_events"]
        self._to_fire.restore(state["to_fire"])
        self._to_resolve.restore(state["to_resolve"])
        self._next_limit = state["next_limit"].copy()
        self._moved_at = state["moved_at"].copy()
        self._aimed_at = self._moved_at.copy()
        self._compared_at = state["compared_at"].copy()
        self.firing = {group: Ladder.from_state(group, own) for group, own in state["firing"].items()}


def _play(
    wealth: Wealth,
    groups: Array,
    line: Line,
    sizes: Array,
    pairs: Bets,
    bets: Array,
    log_payment: Array,
    log_goal: Array,
) -> Array:
    """Bet in the looks that `bets` marks. Returns those of them after which the wealth is at its goal."""
    if not bets.any():
        return bets
    returns = pairs.log_returns(line, sizes)
    returns[:, ~bets] = 0
    won: Array = bets & wealth.bet(groups, returns, np.where(bets, log_payment, LOG_ZERO), log_goal)
    return won
