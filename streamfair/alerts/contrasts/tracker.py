"""The rules on one estimated measure of one attribute, and the looks that feed them."""

from collections.abc import Sequence
from dataclasses import fields

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, GroupIndex
from streamfair._columns.shares import named
from streamfair.alerts.contrasts.series import ContrastSeries
from streamfair.alerts.contrasts.target import ContrastTarget
from streamfair.alerts.contrasts.trials import Trials
from streamfair.alerts.events import AlertEvents, Stamps
from streamfair.alerts.records import Transition
from streamfair.alerts.target import RuleTarget
from streamfair.alerts.trackers import HasGroups, MeasureTracker, RuleTracker, outcomes_of
from streamfair.metrics.batch import is_late
from streamfair.metrics.counts import DECISIONS
from streamfair.metrics.rates import RATES


class ProbableGroups:
    """The groups of an attribute whose rows each stand for several probable groups."""

    def __init__(self, attribute: HasGroups, part: str, names: Sequence[str]) -> None:
        self.part = part  # the attribute that has the shares: this one, or one that it crosses
        self._attribute = attribute
        self._names = names
        self._rows: list[str] = []
        self._index = GroupIndex()
        self._numbers = np.zeros((0, len(names)), np.int32)

    @property
    def groups(self) -> GroupIndex:
        rows = self._attribute.groups.names[FIRST_GROUP:]
        if rows != self._rows:
            self._rows = rows
            names = [named(row, name) for row in rows for name in self._names]
            self._index = GroupIndex(declared=names)
            found = [self._index[name] for name in names]
            self._numbers = np.array(found, np.int32).reshape(len(rows), -1) - FIRST_GROUP
        return self._index

    def numbers(self, rows: Array) -> Array:
        """The numbers of the groups that each row stands for. They are negative past the limit on groups."""
        assert self.groups
        if len(self._numbers) == 1:
            return np.broadcast_to(self._numbers, (len(rows), len(self._names)))
        return self._numbers.T.take(rows - FIRST_GROUP, axis=1).T


class ContrastRuleTracker(RuleTracker):
    """One rule on an estimate. Its drift test, if it has one, is on the plain counts."""

    def target(self, index: GroupIndex, now: float) -> RuleTarget:
        plain = super().target(index, now)
        amount = self._policy.amount
        return ContrastTarget(
            **{field.name: getattr(plain, field.name) for field in fields(plain)},
            high_amounts_favor=amount is None or amount.high_is_favorable,
        )


class ContrastTracker(MeasureTracker):
    """The rules of one attribute that share a measure, a reference and their controls."""

    series: ContrastSeries

    def __init__(
        self, measure: str, name: str, attribute: HasGroups, rules: Sequence[RuleTracker], is_weighted: bool
    ) -> None:
        series = ContrastSeries([own.rule for own in rules], is_weighted)
        super().__init__(measure, name, attribute, rules, series)

    @property
    def key(self) -> tuple[str, str]:
        first = self.rules[0]
        basis = [self.measure, first.reference, first.adjusted_for, first.basis]
        return self.name, msgspec.json.encode(basis).decode()

    def update(
        self, events: AlertEvents, stamps: Stamps, is_selective: Array | None, now: float
    ) -> list[Transition]:
        targets = [rule.target(self._attribute.groups, now) for rule in self.rules]
        if not targets[0].names:
            return []
        trials, is_counted, visit = self._trials(events, stamps, is_selective, targets[0])
        is_merged = stamps.multiplicity is not None
        in_breach = self._groups_in_breach()
        changes: list[list[Transition]] = [[] for _ in self.rules]
        for span, is_evidence in self._rounds(is_counted, visit, is_merged):
            in_round = trials[span] if is_evidence.all() else trials[span][np.flatnonzero(is_evidence)]
            for evidence in self.series.update(in_round, targets, in_breach, is_merged):
                for rule, target, own in zip(self.rules, targets, changes, strict=True):
                    own += rule.update(target, evidence)
                in_breach.clear()
                in_breach |= self._groups_in_breach()
        return [change for own in changes for change in own]

    def _groups_in_breach(self) -> set[int]:
        return {group for rule in self.rules for group in rule.breach.firing}

    def _trials(
        self, events: AlertEvents, stamps: Stamps, is_selective: Array | None, target: RuleTarget
    ) -> tuple[Trials, Array, Array]:
        """Every event as a trial, which of them count, and which kind of visit each is."""
        measures = events.measures
        assert measures is not None
        if target.rule.is_on_amount:
            outcome = measures.amount if target.low_is_worse else -measures.amount
            is_counted = ~np.isnan(outcome) & ~is_late(events.kind)
            visit = events.decision_visit
        else:
            is_counted, is_good, visit = outcomes_of(self.measure, events, is_selective)
            outcome = is_good.astype(float)
        rows = events.groups[self.name].astype(np.intp)
        is_counted &= rows >= FIRST_GROUP
        if isinstance(self._attribute, ProbableGroups):
            groups = self._attribute.numbers(np.maximum(rows, FIRST_GROUP))
            shares = measures.shares[self._attribute.part]
            is_counted &= groups[:, -1] >= 0
            if target.rule.is_on_amount or RATES[self.measure].among != DECISIONS:
                is_decided = (rows >= FIRST_GROUP) & ~is_late(events.kind)
                shares = self.series.subset.update(
                    rows=np.maximum(rows - FIRST_GROUP, 0),
                    shares=shares,
                    decided=measures.count * is_decided,
                    counted=measures.count * is_counted,
                    weight=measures.weight,
                    is_merged=stamps.multiplicity is not None,
                )
        else:
            groups = (rows - FIRST_GROUP)[:, None]
            shares = np.broadcast_to(1.0, (len(rows), 1))
        controls = slice(None if self.rules[0].adjusted_for else 0)
        trials = Trials(
            *(outcome, groups, shares, measures.weight, measures.count),
            *(measures.numbers[:, controls], measures.levels[:, controls], stamps.event, stamps.time),
        )
        return trials, is_counted, visit
