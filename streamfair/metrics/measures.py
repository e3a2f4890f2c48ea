"""Assess one attribute: compute every measure of the registry from its counts, and apply the rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics.adjusted.assessing import adjust
from streamfair.metrics.amounts.findings import apply_amount_rule
from streamfair.metrics.amounts.measures import ALL_GROUP_MEASURES
from streamfair.metrics.amounts.obstacles import AmountSummary, amount_obstacles
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.counts import Counts
from streamfair.metrics.deferred import Deferred
from streamfair.metrics.findings import Finding, apply_rule, by_concern
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.obstacles import SEVERAL_GROUPS, Obstacle, find_obstacles
from streamfair.metrics.rates import selective_labels
from streamfair.metrics.registry import GAP_RATES, GAPS, GROUP_MEASURES, Measure
from streamfair.metrics.results import AttributeResult, Figures, GroupResult, GroupResults, overall_status
from streamfair.metrics.rules import DEFAULT_RULES, Policy, Status
from streamfair.metrics.several import alone_or_combined


def assess(
    attribute: str,
    counts: Counts,
    policy: Policy,
    selective: bool | None = None,
    rejected_share: float = 0,
    unseen: Sequence[Obstacle] = (),
) -> AttributeResult:
    """The figures and the verdict of an attribute.

    `selective` says that only favorable decisions get labels; by default the counts tell. `rejected_share`
    is the share of the records that were meant to be counted and could not be. `unseen` holds the obstacles
    that these counts cannot show.
    """
    if selective is None:
        selective = selective_labels(counts.cells)
    groups = Comparison(attribute, counts, policy, selective)
    statuses, findings = _apply_rules(groups)
    obstacles = find_obstacles(groups, statuses, rejected_share)
    amount = AmountSummary.of(groups.amounts) if policy.amount else None
    if amount and not obstacles:
        obstacles += tuple(amount_obstacles(groups.amounts, amount, statuses))
    obstacles += tuple(unseen)
    each = alone_or_combined(attribute, counts)
    raw = replace(policy, controls=())
    of_each = None if each is None else assess(attribute, each, raw, selective, rejected_share, unseen)
    if of_each and of_each.status == "breach" and all(own.status != "breach" for own in findings):
        obstacles += (SEVERAL_GROUPS,)
    gaps = _FigureTable(GAPS.values(), groups).row(0)
    results = _group_results(groups, statuses, obstacles)
    return AttributeResult(
        values=gaps.values,
        intervals=gaps.intervals,
        name=attribute,
        groups=results,
        reference=None if groups.reference is None else groups.names[groups.reference],
        unknown=_decisions(counts.held[c.UNKNOWN]),
        non_answers=_non_answers(counts),
        overflow=_decisions(counts.held[c.OVERFLOW]),
        left_out=_left_out(groups),
        selective=selective,
        findings=Deferred(lambda: by_concern(findings)),
        obstacles=obstacles,
        outcome=policy.outcome,
        amount=amount,
        has_decisions=policy.has_decisions,
        alone_or_combined=of_each,
        adjusted=adjust(groups, results.rules, findings, obstacles) if policy.controls else None,
    )


def _apply_rules(groups: Comparison) -> tuple[dict[str, list[Status]], Sequence[Finding]]:
    """Each group's status by rule, and what was found."""
    statuses: dict[str, list[Status]] = {}
    findings: list[Sequence[Finding]] = []
    for rule in groups.policy.rules_for(groups.attribute):
        statuses[rule.name], found = (
            apply_amount_rule(rule, groups.amounts) if rule.is_on_amount else apply_rule(rule, groups)
        )
        findings.append(found)
    return statuses, Deferred(lambda: chain(*findings))


def overall(counts: Counts, selective: bool | None, policy: Policy) -> GroupResult:
    """The figures of everyone together, with or without a group."""
    return assess(
        "", counts.everyone(), replace(policy, rules=DEFAULT_RULES, controls=(), references={}), selective
    ).groups["all"]


class _FigureTable:
    """Some measures for each group, or the one row of gaps. All are computed when the first row is read."""

    def __init__(self, measures: Iterable[Measure], groups: Comparison) -> None:
        self._measures = measures
        self._groups = groups

    @cached_property
    def _columns(self) -> tuple[list[str], list[str], list[Array]]:
        """The measures' names, those with intervals, and the columns: first values, then bounds."""
        computed = {measure.name: measure.compute(self._groups) for measure in self._measures}
        estimates = {name: own for name, own in computed.items() if isinstance(own, Estimate)}
        values = [own.value if isinstance(own, Estimate) else own for own in computed.values()]
        bounds = [bound for own in estimates.values() for bound in (own.low, own.high)]
        return list(computed), list(estimates), [np.atleast_1d(column) for column in (*values, *bounds)]

    def row(self, row: int) -> Figures:
        names, estimated, columns = self._columns
        numbers = [None if (number := column.item(row)) != number else number for column in columns]
        values = dict(zip(names, numbers, strict=False))
        bounds = zip(numbers[len(names) :: 2], numbers[len(names) + 1 :: 2], strict=True)
        intervals = {
            name: None if values[name] is None else own for name, own in zip(estimated, bounds, strict=True)
        }
        return Figures(values, intervals)


def _group_results(
    groups: Comparison, statuses: Mapping[str, Sequence[Status]], obstacles: Sequence[Obstacle]
) -> GroupResults:
    in_sight = {rule.name: not any(own.affects(rule) for own in obstacles) for rule in groups.policy.rules}
    rows = list(zip(*statuses.values(), strict=True)) or [()] * len(groups.names)
    # Few combinations of statuses occur, so groups share them.
    rules = {
        row: {
            rule: overall_status([status], in_sight[rule]) for rule, status in zip(statuses, row, strict=True)
        }
        for row in set(rows)
    }
    measures = ALL_GROUP_MEASURES if groups.policy.amount else GROUP_MEASURES
    by_group = dict(zip(groups.names, map(rules.__getitem__, rows), strict=True))
    return GroupResults(by_group, _FigureTable(measures.values(), groups).row)


def _decisions(row: Array) -> int:
    return round(float(row[c.UNFAVORABLE] + row[c.FAVORABLE]))


def _non_answers(counts: Counts) -> dict[str, int]:
    """The decisions under each spelling, the most common first."""
    sizes = {spelling: _decisions(row) for spelling, row in sorted(counts.non_answers.items())}
    return {name: sizes[name] for name in sorted(sizes, key=lambda name: -sizes[name]) if sizes[name]}


def _left_out(groups: Comparison) -> dict[str, list[str]]:
    return {
        rate: sorted(compress(groups.names, (~groups.is_compared(rate)).tolist()))
        for rate in GAP_RATES
        if groups.counted(rate)[1].any()
    }
