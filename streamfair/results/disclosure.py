"""What a running service may show of its groups. Many people can read /metrics and the live page.

A group is named once it has reached the minimum size, or if it is declared. A figure is shown while the
events behind it reach that size. The spelling of a non-answer is treated as the name of a group is.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import AttributeResult, Counts, Finding, GroupResult, Policy
from streamfair.metrics import counts as c
from streamfair.metrics.adjusted.results import AdjustedResult
from streamfair.metrics.amounts.measures import AMOUNT_MEASURES
from streamfair.metrics.deferred import Deferred
from streamfair.metrics.registry import GROUP_MEASURES, Measure
from streamfair.metrics.reversals import Reversal
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot

LARGEST = 50  # groups shown for an attribute, besides those that are declared or in an alert
_UNNAMED = "a group that is not shown"
_Pair = TypeVar("_Pair", Finding, Reversal)


def shown_groups(snapshot: Snapshot, attribute: str) -> list[str]:
    """The groups that may have figures. Other declared groups show a name and a status."""
    totals = snapshot.counts[ALL][attribute]
    sizes = totals.sizes
    rows = c.FIRST_GROUP + np.flatnonzero(sizes[c.FIRST_GROUP :] >= _least(snapshot.policy))
    large = [totals.groups[row] for row in rows[np.argsort(-sizes[rows], kind="stable")].tolist()]
    shown = {
        *large[:LARGEST],
        *snapshot.declared[attribute].intersection(large),
        *(alert.group for alert in (*snapshot.breaches, *snapshot.drifts) if alert.attribute == attribute),
    }
    return [group for group in totals.groups if group in shown]


def named_groups(snapshot: Snapshot, attribute: str) -> frozenset[str]:
    return snapshot.declared[attribute].union(shown_groups(snapshot, attribute))


def has_figures(counts: Counts, policy: Policy) -> bool:
    """Whether any group has enough decisions or labels for a figure to be shown or compared."""
    columns = [own for own in (*c.DECISIONS, *c.LABELS, c.N_ERRORS) if own < counts.held.shape[-1]]
    return bool(counts.held[c.FIRST_GROUP :, columns].sum(1).max(initial=0) >= _least(policy))


def may_show_count(n: float, policy: Policy) -> bool:
    """Whether the cells of a group that add up to `n` may be shown. Zeros tell of no one."""
    return not 0 < n < _least(policy)


def disclose(
    result: AttributeResult, counts: Counts, policy: Policy, names: Collection[str]
) -> AttributeResult:
    """The result of `counts` with only the named groups, and only the figures that may be shown."""
    least = _least(policy)
    rows = dict(zip(counts.groups, counts.cells, strict=True))
    amount = result.amount
    measures = _anchored(GROUP_MEASURES.values(), rows.get(result.reference or ""), least)
    if amount:
        measures += _anchored(AMOUNT_MEASURES.values(), rows.get(amount.reference or ""), least)
        amount = replace(amount, reference=amount.reference and _named(amount.reference, names))

    return replace(
        result,
        groups={
            name: _disclose_group(result.groups[name], rows[name], measures, least)
            for name in result.groups
            if name in names
        },
        alone_or_combined=None,  # Beside the groups' own figures, it would tell of small combinations.
        reference=result.reference and _named(result.reference, names),
        amount=amount,
        non_answers={spelling: n for spelling, n in result.non_answers.items() if n >= least},
        left_out={
            rate: [name for name in groups if name in names] for rate, groups in result.left_out.items()
        },
        findings=Deferred(lambda: _with_names(result.findings, names)),
        adjusted=result.adjusted and _disclose_adjusted(result.adjusted, names, least),
    )


def _with_names(pairs: Iterable[_Pair], names: Collection[str]) -> tuple[_Pair, ...]:
    return tuple(
        replace(own, group=_named(own.group, names), against=_named(own.against, names)) for own in pairs
    )


def _disclose_adjusted(adjusted: AdjustedResult, names: Collection[str], least: int) -> AdjustedResult:
    """A figure is shown while enough people who are alike stand behind it, in both groups."""
    groups = {}
    for name, group in adjusted.groups.items():
        if name in names:
            hidden = dict.fromkeys(figure for figure, n in group.least_behind.items() if n < least)
            intervals = {figure: None if figure in hidden else own for figure, own in group.intervals.items()}
            groups[name] = replace(group, values={**group.values, **hidden}, intervals=intervals)
    return replace(
        adjusted,
        groups=groups,
        reversals=_with_names(adjusted.reversals, names),
        findings=_with_names(adjusted.findings, names),
        closest=_with_names(adjusted.closest, names),
    )


def hidden_sizes(counts: Counts, policy: Policy, names: Collection[str]) -> list[int]:
    """The number of decisions of each group that has some, and whose counts may not be shown."""
    sizes = counts.sizes[c.FIRST_GROUP :].round().astype(int).tolist()
    return [
        n
        for group, n in zip(counts.groups[c.FIRST_GROUP :], sizes, strict=True)
        if n and not (group in names and may_show_count(n, policy))
    ]


def _named(group: str, names: Collection[str]) -> str:
    return group if group in names else _UNNAMED


def _least(policy: Policy) -> int:
    return max(policy.min_group_size, 1)


def _anchored(measures: Iterable[Measure], reference: Array | None, least: int) -> list[Measure]:
    """Those that need no reference group, and those for which its cells hold enough events."""
    return [
        own
        for own in measures
        if not own.relative or (reference is not None and reference.take(own.rests_on).sum() >= least)
    ]


def _disclose_group(group: GroupResult, cells: Array, measures: list[Measure], least: int) -> GroupResult:
    """Of `measures`, those are shown for which the group's cells hold enough events."""
    counted = cells.tolist()
    shown = {own.name for own in measures if sum([counted[column] for column in own.rests_on]) >= least}
    return replace(
        group,
        values={name: value if name in shown else None for name, value in group.values.items()},
        intervals={name: bounds if name in shown else None for name, bounds in group.intervals.items()},
    )
