"""What keeps the verdict on an amount from being `ok`, although no gap was seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics.amounts.comparison import AmountComparison
from streamfair.metrics.amounts.findings import amount_form, compared_rows
from streamfair.metrics.amounts.histograms import Histogram
from streamfair.metrics.intervals import critical_value
from streamfair.metrics.obstacles import Obstacle, is_uneven
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import STANDARDIZED_AMOUNT, Rule, Status, comparisons

_BULK = 0.5  # the share of the amounts that may be missing
_FAR = 3  # widths of the middle half, past which an amount is far out (Tukey 1977)
_DOMINANT = 2  # how many times larger the far amounts must make the standard deviation
_MATCH = 0.02  # the share by which the denials and the amounts that stand in for them may differ in number
_LIST_THEM = "list them with --no-amount, or under `ignore` in fields.amount"


@dataclass(frozen=True)
class Extremes:
    """The amounts outside `low` to `high`, which are few and make up most of the spread."""

    low: float
    high: float
    share: float

    @classmethod
    def find(cls, everyone: Histogram | None) -> Self | None:
        if everyone is None:
            return None
        for tail in (0.25, 0.1, 0.01):  # Most amounts may be one and the same, such as a fee of zero.
            first, last = everyone.means[np.searchsorted(everyone.shares.cumsum(), [tail, 1 - tail])]
            if last > first:
                low = float(first - _FAR * (last - first))
                high = float(last + _FAR * (last - first))
                share = float(everyone.shares[(everyone.means < low) | (everyone.means > high)].sum())
                dominate = everyone.variance > _DOMINANT**2 * everyone.clipped(low, high).variance
                return cls(low, high, share) if dominate else None
        return None

    def __str__(self) -> str:
        form = amount_form(self.high - self.low)
        return (
            f"The {100 * self.share:.2g}% of the amounts that lie outside {self.low:{form}} to "
            f"{self.high:{form}} make up most of the spread, and pull the means. If they are placeholders, "
            f"{_LIST_THEM}."
        )


@dataclass(frozen=True)
class AmountSummary:
    """What holds for the amounts of all of an attribute's groups.

    `reference` is the group that differences are from, and `deviation` is everyone's standard deviation.
    """

    reference: str | None
    high_is_favorable: bool
    deviation: float | None
    extremes: Extremes | None
    rules: tuple[str, ...]  # the names of those that are on the amount

    @classmethod
    def of(cls, amounts: AmountComparison) -> Self:
        reference = None if amounts.reference is None else amounts.groups.names[amounts.reference]
        deviation = amounts.everyone.variance**0.5 if amounts.everyone else None
        rules = tuple(rule.name for rule in amounts.groups.policy.amount_rules_for(amounts.groups.attribute))
        return cls(reference, amounts.high_is_favorable, deviation, Extremes.find(amounts.everyone), rules)

    def to_dict(self) -> dict[str, Any]:
        extremes = self.extremes and str(self.extremes)
        return {
            "reference": self.reference,
            "high_is_favorable": self.high_is_favorable,
            "extremes": extremes,
        }


def amount_obstacles(
    amounts: AmountComparison, summary: AmountSummary, statuses: Mapping[str, Sequence[Status]]
) -> list[Obstacle]:
    """`statuses` holds each group's status by rule."""
    if obstacles := list(_missing(amounts)):
        return obstacles
    groups = amounts.groups
    placeholders = list(_placeholders(amounts))
    for rule in groups.policy.amount_rules_for(groups.attribute):
        if rule.ratio and (amounts.mean[amounts.is_compared] <= 0).any():
            text = f"The rule {rule.name} takes a ratio, and a group's mean is not above zero."
            obstacles.append(Obstacle("untested_rule", f"{text} Give its limit as a difference."))
        elif set(statuses[rule.name]) <= {"too_few"}:
            obstacles.append(_untested(rule, amounts))
        elif summary.extremes and _hides_a_gap(rule, amounts, summary.extremes, statuses[rule.name]):
            obstacles.append(_extreme(rule))
        elif not placeholders and _zeros_hide_a_gap(rule, amounts, statuses[rule.name]):
            obstacles.append(_zeros(rule))
    if not obstacles and not amounts.variance[amounts.is_compared].any():
        text = (
            "The amounts do not vary within any group, or vary too little for their size. Check the column."
        )
        obstacles.append(Obstacle("untested_rule", text))
    return [*obstacles, *placeholders]


def _missing(amounts: AmountComparison) -> Iterator[Obstacle]:
    """Every favorable decision should have an amount. The unfavorable ones may have none."""
    groups = amounts.groups
    expected = groups.sizes[:, c.FAVORABLE]
    missing = np.maximum(expected - amounts.n, 0)
    which = "favorable decisions" if groups.policy.has_decisions else "events"
    remedy = "Check the amount's column. Where a blank stands for zero, write 0."
    if missing.sum() > _BULK * expected.sum():
        text = f"{missing.sum() / expected.sum():.0%} of the {which} have no amount that can be read."
        yield Obstacle("missing_amounts", f"{text} {remedy}")
    elif is_uneven(missing, expected, groups.policy.min_group_size):
        text = f"One group's {which} lack an amount far more often than the others', which could hide a gap."
        yield Obstacle("missing_amounts", f"{text} {remedy}")


def _untested(rule: Rule, amounts: AmountComparison) -> Obstacle:
    policy = amounts.groups.policy
    reference = policy.reference_for(rule, amounts.groups.attribute)
    needed = "two groups" if reference is None else f"the reference {reference!r} and another group"
    cause = f"It needs {needed} with {max(policy.min_group_size, 2):,} amounts each."
    return Obstacle("untested_rule", f"The rule {rule.name} could not be tested. {cause}")


def _extreme(rule: Rule) -> Obstacle:
    remedy = "assess them apart from the others"
    if rule.measure == STANDARDIZED_AMOUNT:
        remedy = "set a limit in the amount's own units"
    return Obstacle(
        "extreme_amounts",
        f"Extreme amounts could hide a gap among the others from the rule {rule.name}. If they are "
        f"placeholders, {_LIST_THEM}. If they are real, {remedy}.",
    )


def _hides_a_gap(
    rule: Rule, amounts: AmountComparison, extremes: Extremes, statuses: Sequence[Status]
) -> bool:
    """Whether a group that is `ok` would be outside the limit if the extreme amounts were pulled in."""
    if not any(amounts.histograms) or amounts.groups.policy.adjusts(rule):
        rows, _ = compared_rows(rule, amounts)
        return _is_blurred(rule, amounts, rows)  # No histogram holds the figures that are judged.
    clipped = [own and own.clipped(extremes.low, extremes.high) for own in amounts.histograms]
    return _would_be_outside(rule, amounts, clipped, statuses)


def _zeros(rule: Rule) -> Obstacle:
    return Obstacle(
        "placeholder_amounts",
        f"Amounts of 0 could hide a gap among the others from the rule {rule.name}. If they are no price, as "
        f"for those who were denied, {_LIST_THEM}. If they are real, assess the others apart.",
    )


def _zeros_hide_a_gap(rule: Rule, amounts: AmountComparison, statuses: Sequence[Status]) -> bool:
    """A price of zero may be a gift or a denial, unless the denied are known to have no price."""
    groups = amounts.groups
    everyone = amounts.everyone
    if amounts.high_is_favorable or everyone is None or 0 not in everyone.means or not everyone.means.any():
        return False
    if groups.policy.has_decisions and round(amounts.n.sum()) <= round(groups.sizes[:, c.FAVORABLE].sum()):
        return False
    if not any(amounts.histograms):  # Probable groups have none, so it is enough that the zeros could.
        return 0 < _DOMINANT**2 * everyone.without_zeros().variance < everyone.variance
    shares = np.array([own.shares[own.means != 0].sum() if own else np.nan for own in amounts.histograms])
    priced = [
        own.without_zeros() if own and n > groups.policy.min_group_size else None
        for own, n in zip(amounts.histograms, amounts.n * shares, strict=True)
    ]
    return _would_be_outside(rule, amounts, priced, statuses, sizes=amounts.means.n * shares)


def _would_be_outside(
    rule: Rule,
    amounts: AmountComparison,
    shapes: Sequence[Histogram | None],
    statuses: Sequence[Status],
    sizes: Array | None = None,
) -> bool:
    """Whether a group that is `ok` would be outside the limit if the groups had these histograms.

    Given the histograms' effective `sizes`, a gap that chance could make between equal groups is none.
    """
    rows, others = compared_rows(rule, amounts)
    means, variances = np.array([(own.mean, own.variance) if own else (np.nan, np.nan) for own in shapes]).T
    z = critical_value(comparisons(len(rows), len(others) < len(rows)))
    rows = rows[[statuses[row] == "ok" for row in rows]][:, None]
    shortfall: Array = (means[others] - means[rows]) * (1 if amounts.high_is_favorable else -1)
    allowed: Array | float = rule.limit
    if rule.ratio:
        allowed = (1 - rule.limit) * np.maximum(means[rows], means[others])
    elif rule.measure == STANDARDIZED_AMOUNT:
        n = amounts.n
        pooled = (n[rows] * variances[rows] + n[others] * variances[others]) / (n[rows] + n[others])
        allowed = rule.limit * np.sqrt(pooled)
    if sizes is not None:
        errors = divide(variances, sizes)
        allowed = np.maximum(allowed, z * np.sqrt(errors[rows] + errors[others]))
    return bool((shortfall > allowed).any())


def _is_blurred(rule: Rule, amounts: AmountComparison, rows: Array) -> bool:
    """Whether extreme amounts widen the limit, or leave some mean unsure by more than the limit."""
    if rule.measure == STANDARDIZED_AMOUNT:
        return True
    allowed = (1 - rule.limit) * amounts.mean[rows] if rule.ratio else rule.limit
    return bool((critical_value() * np.sqrt(amounts.means.error_variance[rows]) > allowed).any())


def _placeholders(amounts: AmountComparison) -> Iterator[Obstacle]:
    """A price of zero for everyone who was denied would make the most denied group look the best treated."""
    groups = amounts.groups
    everyone = amounts.everyone
    if everyone is None or not groups.policy.has_decisions or amounts.high_is_favorable:
        return
    totals = c.in_weights(groups.counts.cells).sum(0)
    denials = divide(totals[c.UNFAVORABLE], totals[c.AMOUNT_WEIGHT])
    zeros = everyone.shares[everyone.means == 0].sum()
    if zeros and abs(zeros - denials) <= _MATCH * denials:
        text = (
            f"As many amounts are 0 as decisions are unfavorable. If those zeros are no price, {_LIST_THEM}."
        )
        yield Obstacle("placeholder_amounts", text)
