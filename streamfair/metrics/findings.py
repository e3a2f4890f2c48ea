"""The one-look test of a rule, and what it finds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import intervals
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.deferred import Deferred
from streamfair.metrics.rates import RATES, rate_difference, rate_ratio
from streamfair.metrics.registry import GROUP_MEASURES, Measure
from streamfair.metrics.rules import Rule, Status, comparisons

Interval = tuple[float | None, float | None]  # None where it has no bound
_SMALLEST_P = 0.001  # that is written out


@dataclass(frozen=True)
class Finding:
    """A group outside a rule's limit. As text it names the rule, its limit, the figure and the p-value.

    `value` is the group's rate over, or minus, that of `against`, as in an alert. A ratio to zero is None.
    """

    rule: Rule
    status: Status
    group: str
    against: str
    rate: float
    against_rate: float
    value: float | None
    interval: Interval
    p_value: float
    adjusted_for: tuple[str, ...] = ()  # the controls

    @property
    def measure(self) -> Measure:
        return GROUP_MEASURES[self.rule.measure]

    @property
    def excess(self) -> float:
        """How far the gap lies past the limit, on the scale of the rule's `ratio` or `difference`."""
        low, high = sorted((self.rate, self.against_rate))
        return self.rule.limit - low / high if self.rule.scale == "ratio" else high - low - self.rule.limit

    @property
    def value_text(self) -> str:
        return "infinite" if self.value is None else beside_limit(abs(self.value), self.rule.bound)

    def __str__(self) -> str:
        rule = self.rule
        return (
            f"The {self.measure.title.lower()} of {self.group} is {self.rate:.1%} against "
            f"{self.against_rate:.1%} for {self.against}. The {rule.scale} is {self.value_text}, and the "
            f"rule {rule.name} asks for {rule.demand} (p-value {p_value_text(self.p_value)})."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "rule": self.rule.name,
            "measure": self.rule.measure,
            "scale": self.rule.scale,
            "limit": self.rule.limit,
            "group": self.group,
            "against": self.against,
            "rate": self.rate,
            "against_rate": self.against_rate,
            "value": self.value,
            "interval": list(self.interval),
            "p_value": self.p_value,
            "text": str(self),
        }


def by_concern(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The breaches first, and then the widest gaps."""
    return tuple(sorted(findings, key=lambda own: (own.status != "breach", -own.excess, own.group)))


def beside_limit(value: float, limit: float) -> str:
    """A value with three decimals, or with more if it would read as the limit without being it.

    >>> beside_limit(0.6137, 0.8), beside_limit(0.8, 0.8), beside_limit(0.79996, 0.8)
    ('0.614', '0.800', '0.799960')
    """
    return f"{value:.6f}" if value != limit and round(value, 3) == round(limit, 3) else f"{value:.3f}"


def p_value_text(p_value: float) -> str:
    return f"< {_SMALLEST_P}" if p_value < _SMALLEST_P else f"{p_value:.3f}"


def apply_rule(rule: Rule, groups: Comparison) -> tuple[list[Status], Sequence[Finding]]:
    """Each group's status, from one simultaneous look at all the comparisons, and what was found."""
    statuses: list[Status] = ["too_few"] * len(groups.names)
    rows = np.flatnonzero(groups.is_compared(rule.measure))
    reference = groups.policy.reference_for(rule, groups.attribute)
    others = rows if reference is None else rows[rows == groups.row_of(reference)]
    if len(rows) < 2 or not len(others):
        return statuses, []
    for row in rows.tolist():
        statuses[row] = "ok"

    z = intervals.critical_value(comparisons(len(rows), reference is not None))
    others = groups.contenders(rule.measure, others, z)
    hits, n = groups.counted(rule.measure)
    # A rate of zero has the same ratio to every other. The best off come first, and so win such ties.
    rates = hits[others] / n[others]
    others = others[np.argsort(-rates if RATES[rule.measure].low_is_worse else rates, kind="stable")]

    # Whether a gap is outside the limit depends on the counts alone, and how surely on the trials.
    gap = rate_ratio if rule.scale == "ratio" else rate_difference
    excess = _excess(rule, gap(*_pairs(rule, hits, n, rows, others)))
    is_outside = (excess > 0).any(1)
    outside = rows[is_outside]
    if not len(outside):
        return statuses, []
    pairs = _pairs(rule, *groups.trials(rule.measure), outside, others)
    mildest = (
        intervals.ratio(*pairs, z).high if rule.scale == "ratio" else intervals.difference(*pairs, z).low
    )
    is_sure = _excess(rule, mildest) > 0
    is_breach = np.asarray(is_sure.any(1))

    # A group is named against the one that it is furthest from, among those that give it its status.
    gives_status = np.where(is_breach[:, None], is_sure, excess[is_outside] > 0)
    against = others[np.where(gives_status, excess[is_outside], -np.inf).argmax(1)]
    for row, breaches in zip(outside.tolist(), is_breach.tolist(), strict=True):
        statuses[row] = "breach" if breaches else "watch"
    return statuses, Deferred(lambda: _findings(rule, groups, outside, against, statuses, z))


def _pairs(
    rule: Rule, hits: Array, n: Array, rows: Array, others: Array
) -> tuple[Array, Array, Array, Array]:
    """Each row with each other one, so ordered that faring worse lowers a ratio or raises a difference."""
    own = (hits[rows, None], n[rows, None])
    other = (hits[others], n[others])
    own_comes_first = RATES[rule.measure].low_is_worse == (rule.scale == "ratio")
    return (*own, *other) if own_comes_first else (*other, *own)


def _excess(rule: Rule, gaps: Array) -> Array:
    return rule.limit - gaps if rule.scale == "ratio" else gaps - rule.limit


def _findings(
    rule: Rule, groups: Comparison, rows: Array, against: Array, statuses: list[Status], z: float
) -> list[Finding]:
    def paired(hits: Array, n: Array) -> tuple[Array, Array, Array, Array]:
        return hits[rows], n[rows], hits[against], n[against]

    hits, n = groups.counted(rule.measure)
    trials = paired(*groups.trials(rule.measure))
    gap = rate_ratio if rule.scale == "ratio" else rate_difference
    estimate = intervals.ratio if rule.scale == "ratio" else intervals.difference
    value = with_nulls(gap(*paired(hits, n)))
    _, low, high = map(with_nulls, estimate(*trials, z))
    p_values = intervals.p_values(*trials)
    return [
        Finding(
            rule=rule,
            status=statuses[row],
            group=groups.names[row],
            against=groups.names[other],
            rate=float(hits[row] / n[row]),
            against_rate=float(hits[other] / n[other]),
            value=value[i],
            interval=(low[i], high[i]),
            p_value=float(p_values[i]),
        )
        for i, (row, other) in enumerate(zip(rows, against, strict=True))
    ]


def with_nulls(values: Array) -> list[float | None]:
    """Plain numbers, with None for NaN."""
    return [None if value != value else value for value in np.atleast_1d(values).tolist()]
