"""Assess one attribute: compute every measure of the registry from its counts, and apply the rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics.adjusted.assessing import adjust
from streamfair.metrics.amounts.findings import apply_amount_rule
from streamfair.metrics.amounts.measures import ALL_GROUP_MEASURES
from streamfair.metrics.amounts.obstacles import AmountSummary, amount_obstacles
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.counts import Counts
from streamfair.metrics.findings import Finding, apply_rule, by_concern, with_nulls
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.obstacles import SEVERAL_GROUPS, Obstacle, find_obstacles
from streamfair.metrics.rates import selective_labels
from streamfair.metrics.registry import GAP_RATES, GAPS, GROUP_MEASURES, Measure
from streamfair.metrics.results import AttributeResult, Figures, GroupResult, overall_status
from streamfair.metrics.rules import DEFAULT_RULES, Policy, Status
from streamfair.metrics.several import alone_or_combined


def assess(
    attribute: str, counts: Counts, policy: Policy, selective: bool | None = None, rejected_share: float = 0
) -> AttributeResult:
    """The figures and the verdict of an attribute.

    `selective` says that only favorable decisions get labels; by default the counts tell. `rejected_share`
    is the share of the records that were meant to be counted and could not be.
    """
    if selective is None:
        selective = selective_labels(counts.cells)
    groups = Comparison(attribute, counts, policy, selective)
    statuses, findings = _apply_rules(groups)
    obstacles = find_obstacles(groups, statuses, rejected_share)
    amount = AmountSummary.of(groups.amounts) if policy.amount else None
    if amount and not obstacles:
        obstacles += tuple(amount_obstacles(groups.amounts, amount, statuses))
    each = alone_or_combined(attribute, counts)
    raw = replace(policy, controls=())
    of_each = None if each is None else assess(attribute, each, raw, selective, rejected_share)
    if of_each and of_each.status == "breach" and all(own.status != "breach" for own in findings):
        obstacles += (SEVERAL_GROUPS,)
    (gaps,) = _compute(GAPS.values(), groups, n_rows=1)
    results = _group_results(groups, statuses, obstacles)
    rules = {name: own.rules for name, own in results.items()}
    return AttributeResult(
        values=gaps.values,
        intervals=gaps.intervals,
        name=attribute,
        groups=results,
        reference=None if groups.reference is None else groups.names[groups.reference],
        unknown=_decisions(counts.cells[c.UNKNOWN]),
        non_answers=_non_answers(counts),
        overflow=_decisions(counts.cells[c.OVERFLOW]),
        left_out=_left_out(groups),
        selective=selective,
        findings=by_concern(findings),
        obstacles=obstacles,
        outcome=policy.outcome,
        amount=amount,
        has_decisions=policy.has_decisions,
        alone_or_combined=of_each,
        adjusted=adjust(groups, rules, findings, obstacles) if policy.controls else None,
    )


def _apply_rules(groups: Comparison) -> tuple[dict[str, list[Status]], list[Finding]]:
    """Each group's status by rule, and what was found."""
    statuses: dict[str, list[Status]] = {}
    findings: list[Finding] = []
    for rule in groups.policy.rules_for(groups.attribute):
        statuses[rule.name], found = (
            apply_amount_rule(rule, groups.amounts) if rule.is_on_amount else apply_rule(rule, groups)
        )
        findings += found
    return statuses, findings


def overall(counts: Counts, selective: bool | None, policy: Policy) -> GroupResult:
    """The figures of everyone together, with or without a group."""
    return assess(
        "", counts.everyone(), replace(policy, rules=DEFAULT_RULES, controls=(), references={}), selective
    ).groups["all"]


def _compute(measures: Iterable[Measure], groups: Comparison, n_rows: int) -> list[Figures]:
    """The figures of each group, or the one set of gaps."""
    values = {}
    bounds = {}
    for measure in measures:
        computed = measure.compute(groups)
        if isinstance(computed, Estimate):
            bounds[measure.name] = list(zip(with_nulls(computed.low), with_nulls(computed.high), strict=True))
            computed = computed.value
        values[measure.name] = with_nulls(computed)
    return [
        Figures(
            {name: column[row] for name, column in values.items()},
            {name: None if values[name][row] is None else column[row] for name, column in bounds.items()},
        )
        for row in range(n_rows)
    ]


def _group_results(
    groups: Comparison, statuses: Mapping[str, Sequence[Status]], obstacles: Sequence[Obstacle]
) -> dict[str, GroupResult]:
    in_sight = {rule.name: not any(own.affects(rule) for own in obstacles) for rule in groups.policy.rules}
    measures = ALL_GROUP_MEASURES if groups.policy.amount else GROUP_MEASURES
    results = {}
    for row, figures in enumerate(_compute(measures.values(), groups, len(groups.names))):
        rules = {rule: overall_status([column[row]], in_sight[rule]) for rule, column in statuses.items()}
        results[groups.names[row]] = GroupResult(figures.values, figures.intervals, rules)
    return {name: results[name] for name in sorted(results, key=str.casefold)}


def _decisions(row: Array) -> int:
    return round(float(row[c.UNFAVORABLE] + row[c.FAVORABLE]))


def _non_answers(counts: Counts) -> dict[str, int]:
    """The decisions under each spelling, the most common first."""
    sizes = {spelling: _decisions(row) for spelling, row in sorted(counts.non_answers.items())}
    return {name: sizes[name] for name in sorted(sizes, key=lambda name: -sizes[name]) if sizes[name]}


def _left_out(groups: Comparison) -> dict[str, list[str]]:
    return {
        rate: sorted(groups.names[row] for row in np.flatnonzero(~groups.is_compared(rate)))
        for rate in GAP_RATES
        if groups.counted(rate)[1].any()
    }
