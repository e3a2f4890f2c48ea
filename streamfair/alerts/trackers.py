"""The tests of each rule on one attribute, and the looks that feed them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Protocol

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, GroupIndex
from streamfair._columns.values import literal_text
from streamfair.alerts.accepted import Accepted
from streamfair.alerts.backstop import Backstop, Blocks
from streamfair.alerts.betting import Budget
from streamfair.alerts.breach import BreachTest
from streamfair.alerts.describing import current_gap
from streamfair.alerts.drift import DriftTest
from streamfair.alerts.events import AlertEvents, Stamps
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.looks import Outcomes
from streamfair.alerts.records import Alert, Breach, Moment, Transition
from streamfair.alerts.series import Evidence, LookSeries
from streamfair.alerts.target import RuleTarget
from streamfair.metrics import Policy, Rule
from streamfair.metrics.batch import NEW_ROUND, REPEAT_VISIT, cells_by_kind
from streamfair.metrics.counts import DECISIONS, widen
from streamfair.metrics.rates import RATES
from streamfair.state import State

DRIFT_SHARE = 0.05  # of a rule's budget


class HasGroups(Protocol):
    @property
    def groups(self) -> GroupIndex: ...


class RuleTracker:
    """One rule on one attribute: its breach test with its backstop, and a drift test if it finds drift."""

    def __init__(
        self,
        rule: Rule,
        attribute: str,
        policy: Policy,
        budget: Budget,
        accepted: Iterable[Accepted],
        finds_drift: bool,
        basis: str | None = None,
    ) -> None:
        """`basis` names whatever else than controls makes the rule's figure an estimate."""
        self.basis = basis
        self.adjusted_for = policy.controls if policy.adjusts(rule) else ()
        self._policy = policy
        self.rule = rule
        self.attribute = attribute
        self.reference = literal_text(rule.reference) or literal_text(policy.references.get(attribute))
        self._min_size = max(policy.min_group_size, 1)
        self._accepted = [gap for gap in accepted if gap.attribute == attribute and gap.applies_to(rule)]
        self._finds_drift = finds_drift
        self.breach = BreachTest(budget.part(1 - DRIFT_SHARE))
        self.backstop = Backstop()
        self.drift = DriftTest(Budget(budget.chance * DRIFT_SHARE, budget.horizon))

    @property
    def key(self) -> str:
        """The question that the evidence answers. It is kept over a restart only while this stays the same.

        Parts that have their default are left out, so a new part with a default changes no stored key.
        """
        rule = self.rule
        parts = {
            "attribute": self.attribute,
            "rule": rule.name,
            "measure": None if rule.measure == "selection_rate" else rule.measure,
            "ratio": None if rule.ratio is None else float(rule.ratio),
            "difference": None if rule.difference is None else float(rule.difference),
            "reference": self.reference,
            "controls": self.adjusted_for or None,
            "basis": self.basis,
        }
        given = {name: part for name, part in parts.items() if part is not None}
        return msgspec.json.encode(given, order="sorted").decode()

    def target(self, index: GroupIndex, now: float) -> RuleTarget:
        """The rule as it applies to these groups, with the gaps that are accepted at the time `now`."""
        rows = np.arange(FIRST_GROUP, len(index.names))
        are_groups = index.compared[FIRST_GROUP:] == rows
        comparators = are_groups if self.reference is None else rows == index.find(self.reference)
        in_force = [gap for gap in self._accepted if not gap.has_expired(now)]
        # Of several entries for one group, the widest comes last and stands.
        in_force.sort(key=lambda gap: gap.level, reverse=self.rule.ratio is not None)
        accepted = {row - FIRST_GROUP: gap for gap in in_force if (row := index.find(gap.group))}
        names = index.names[FIRST_GROUP:]
        return RuleTarget(
            self.rule,
            self.attribute,
            names,
            are_groups,
            comparators,
            self._min_size,
            accepted,
            self.adjusted_for,
        )

    def update(self, target: RuleTarget, evidence: Evidence) -> list[Transition]:
        transitions = self.breach.update(target, evidence)
        return transitions + self.drift.update(target, evidence) if self._finds_drift else transitions

    def lapse(self, at: Moment, groups: GroupIndex | None = None) -> list[Transition]:
        """End all alerts with no verdict or, given `groups`, those that name a value which is no group."""

        names = groups.group_names() if groups is not None else []

        def is_void(alert: Alert) -> bool:
            return groups is None or alert.group not in names or groups.find(alert.against) is None

        transitions = []
        for group, ladder in list(self.breach.firing.items()):
            if any(map(is_void, ladder.steps)):
                transitions += self.breach.lapse(group, at)
        for group, drift in list(self.drift.firing.items()):
            if is_void(drift):
                transitions.append(Transition("lapsed", at, self.drift.firing.pop(group)))
        for group in list(self.backstop.firing):
            if groups is None or names[FIRST_GROUP + group] is None:
                transitions.append(self.backstop.lapse(group, at))
        return transitions

    def state(self) -> State:
        return {"breach": self.breach.state(), "backstop": self.backstop.state(), "drift": self.drift.state()}

    def restore(self, state: State) -> None:
        self.breach.restore(state["breach"])
        self.backstop.restore(state["backstop"])
        self.drift.restore(state["drift"])


def _outcome_tables(measure: str) -> tuple[list[bool], list[bool]]:
    """For each kind of event: whether a rate counts it, and whether it is then good for the group."""
    rate = RATES[measure]
    hits, n = rate.counts(cells_by_kind())
    good = hits if rate.low_is_worse else n - hits
    return (n > 0).tolist(), (good > 0).tolist()


_TABLES = {measure: _outcome_tables(measure) for measure in RATES}


def good_rate(measure: str) -> str:
    """The rate of the good outcome: the measure itself, or its complement if a high rate is the worse."""
    alike = (name for name, rate in RATES.items() if rate.low_is_worse and _TABLES[name] == _TABLES[measure])
    return next(alike, measure)


def outcomes_of(measure: str, events: AlertEvents, is_selective: Array | None) -> tuple[Array, Array, Array]:
    """Which events a rate counts, which of them are good for the group, and which kind of visit each is.

    `is_selective` marks the events that came while next to no denial was getting a label.
    """
    rate = RATES[measure]
    kind = events.kind.astype(np.intp)
    is_counted, is_good = (np.array(table)[kind] for table in _TABLES[measure])
    if is_selective is not None and rate.needs_labeled_denials:
        is_counted &= ~is_selective
    return is_counted, is_good, events.decision_visit if rate.among == DECISIONS else events.label_visit


class Series(Protocol):
    grid: ChangePointGrid

    def drop_waiting(self) -> None: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


class MeasureTracker(ABC):
    """One measure on one attribute, with the rules that share its looks."""

    def __init__(
        self, measure: str, name: str, attribute: HasGroups, rules: Sequence[RuleTracker], series: Series
    ) -> None:
        self.measure = measure
        self.name = name
        self.rules = rules
        self.series = series
        self._attribute = attribute

    @property
    def key(self) -> tuple[str, str]:
        """What its looks are stored under."""
        return self.name, self.measure

    @abstractmethod
    def update(
        self, events: AlertEvents, stamps: Stamps, is_selective: Array | None, now: float
    ) -> list[Transition]: ...

    def _rounds(self, is_counted: Array, visit: Array, is_merged: bool) -> Iterator[tuple[slice, Array]]:
        """Each round's events, and which are a person's first in it. Evidence ends with its round."""
        new_rounds = np.flatnonzero(visit == NEW_ROUND).tolist()
        if new_rounds and is_merged:
            self.drop_evidence()  # Merged counts cannot be cut into two rounds.
            return
        is_evidence = is_counted & (visit != REPEAT_VISIT)
        for number, (start, end) in enumerate(pairwise([0, *new_rounds, len(visit)])):
            if number:
                self.drop_evidence()
            yield slice(start, end), is_evidence[start:end]

    def drop_evidence(self) -> None:
        """Start afresh, so that no test holds two events of a person who now counts again."""
        self.series.drop_waiting()
        for rule in self.rules:
            rule.breach.drop_wealth()
            rule.drift.drop_history()

    def review(self, now: float) -> list[Breach]:
        """Apply the gaps accepted at `now`. Returns the breaches that are accepted no longer."""
        unaccepted = []
        for rule in self._rules_in_breach():
            target = rule.target(self._attribute.groups, now)
            for group, ladder in rule.breach.firing.items():
                steps = ladder.steps
                accepted = target.acceptance(group, steps[-1])
                was_accepted = steps[-1].accepted
                steps[-1] = msgspec.structs.replace(steps[-1], accepted=accepted)
                if was_accepted and not accepted:
                    unaccepted.append(steps[-1])
        return unaccepted

    def breaches(self, now: float) -> list[Breach]:
        """The highest step of each group in breach, with its current gap."""
        breaches = []
        for rule in self._rules_in_breach():
            target = rule.target(self._attribute.groups, now)
            for ladder in rule.breach.firing.values():
                breach = ladder.steps[-1]
                current = current_gap(target, self.series.grid, breach)
                breaches.append(msgspec.structs.replace(breach, current=current))
        return breaches

    def _rules_in_breach(self) -> list[RuleTracker]:
        return [rule for rule in self.rules if rule.breach.firing]


class RateTracker(MeasureTracker):
    """One plain rate, with the rules that are on it or on its complement."""

    series: LookSeries

    def __init__(self, measure: str, name: str, attribute: HasGroups, rules: Sequence[RuleTracker]) -> None:
        super().__init__(measure, name, attribute, rules, LookSeries())

    def update(
        self, events: AlertEvents, stamps: Stamps, is_selective: Array | None, now: float
    ) -> list[Transition]:
        is_counted, is_good, visit = outcomes_of(self.measure, events, is_selective)
        rows = events.groups[self.name]
        is_counted &= rows >= FIRST_GROUP
        outcomes = Outcomes(rows - FIRST_GROUP, is_good, stamps)
        index = self._attribute.groups
        n_groups = len(index.names) - FIRST_GROUP
        targets = [rule.target(index, now) for rule in self.rules]
        changes: list[list[Transition]] = [[] for _ in self.rules]
        for span, is_evidence in self._rounds(is_counted, visit, stamps.multiplicity is not None):
            for evidence in self.series.update(outcomes.select(span).where(is_evidence), n_groups):
                for rule, target, own in zip(self.rules, targets, changes, strict=True):
                    own += rule.update(target, evidence)
        if is_counted.any():
            blocks = Blocks.of(outcomes.where(is_counted), n_groups)
            for rule, target, own in zip(self.rules, targets, changes, strict=True):
                own += rule.backstop.update(target, blocks, rule.breach, own)
        return [change for own in changes for change in own]

    def held_gaps(self, now: float) -> Iterator[tuple[str, str, str]]:
        """The attribute, group and rule of each gap in a long sorted batch that has not been weighed."""
        index = self._attribute.groups
        if (counts := self.series.unweighed_counts()) is None:
            return
        hits, n = widen(counts, len(index.names) - FIRST_GROUP).T
        rate = hits / np.maximum(n, 1)
        for rule in self.rules:
            target = rule.target(index, now)
            is_compared = target.are_groups & (n >= target.min_size)
            floor = target.line(target.limit).floor(rate[is_compared & target.comparators].max(initial=0))
            for group in np.flatnonzero(is_compared & (rate < floor)).tolist():
                yield self.name, target.names[group], rule.rule.name
