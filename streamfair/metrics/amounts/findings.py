"""The one-look test of a rule on an amount, and what it finds."""

import math
from dataclasses import dataclass

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import intervals
from streamfair.metrics.amounts.comparison import AmountComparison
from streamfair.metrics.amounts.measures import MEAN
from streamfair.metrics.findings import Finding, beside_limit, p_value_text, with_nulls
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.registry import Measure
from streamfair.metrics.rules import STANDARDIZED_AMOUNT, Rule, Status, comparisons

_DIGITS = 3  # of a difference, to which amounts are shown
_MAX_DECIMALS = 15
_ROUNDING = 1e-9  # the share of a limit by which rounding can put a gap that is equal to it outside


@dataclass(frozen=True)
class AmountFinding(Finding):
    """A group whose mean amount is outside a limit. `rate` and `against_rate` are the two means.

    `value` is the group's mean minus the other's, in units or in standard deviations. Under a ratio it is
    the lower mean over the higher one.
    """

    @property
    def measure(self) -> Measure:
        return MEAN

    @property
    def excess(self) -> float:
        """How far the gap lies past the limit, as a share of the gap."""
        if self.value is None:
            return 1.0
        return self.rule.limit - self.value if self.rule.ratio else 1 - self.rule.limit / abs(self.value)

    @property
    def value_text(self) -> str:
        if self.value is None:
            return "infinite"
        if self.rule.ratio or self.rule.measure == STANDARDIZED_AMOUNT:
            return beside_limit(abs(self.value), self.rule.limit)
        return format(abs(self.value), self._form(abs(abs(self.value) - self.rule.limit) or math.inf))

    def _form(self, margin: float = math.inf) -> str:
        return amount_form(min(abs(self.rate - self.against_rate), 10 ** (_DIGITS - 1) * margin))

    @property
    def means_text(self) -> str:
        return f"{self.rate:{self._form()}} against {self.against_rate:{self._form()}}"

    @property
    def gap_text(self) -> str:
        """The value, with its unit unless that is the amount's."""
        is_standardized = self.rule.measure == STANDARDIZED_AMOUNT and self.value is not None
        return f"{self.value_text} standard deviations" if is_standardized else self.value_text

    def __str__(self) -> str:
        rule = self.rule
        return (
            f"The mean amount of {self.group} is {self.means_text} for {self.against}. The {rule.scale} is "
            f"{self.gap_text}, and the rule {rule.name} asks for {rule.demand} (p-value "
            f"{p_value_text(self.p_value)})."
        )


def amount_form(scale: float | None) -> str:
    """The format that shows three digits of a difference as large as `scale`.

    >>> format(4.87513, amount_form(0.108)), format(52345.6, amount_form(1800))
    ('4.875', '52,346')
    """
    if not scale or not math.isfinite(scale):
        return "z,.2f"
    return f"z,.{min(max(_DIGITS - 1 - math.floor(math.log10(abs(scale))), 0), _MAX_DECIMALS)}f"


def compared_rows(rule: Rule, amounts: AmountComparison) -> tuple[Array, Array]:
    """The rows that a rule judges, and those that it compares them with."""
    groups = amounts.groups
    rows = np.flatnonzero(amounts.is_compared & (amounts.mean > 0) if rule.ratio else amounts.is_compared)
    reference = groups.policy.reference_for(rule, groups.attribute)
    return rows, rows if reference is None else rows[rows == groups.row_of(reference)]


def apply_amount_rule(rule: Rule, amounts: AmountComparison) -> tuple[list[Status], list[Finding]]:
    """Each group's status, from one simultaneous look at all the comparisons, and what was found."""
    statuses: list[Status] = ["too_few"] * len(amounts.rows)
    rows, others = compared_rows(rule, amounts)
    if len(rows) < 2 or not len(others):
        return statuses, []
    z = intervals.critical_value(comparisons(len(rows), len(others) < len(rows)))
    gaps = _gaps(rule, amounts, rows[:, None], others, z)
    excess, least_excess = _excesses(rule, gaps, amounts.high_is_favorable)
    findings: list[Finding] = []
    for place, row in enumerate(rows.tolist()):
        is_sure = least_excess[place] > 0
        gives_status = is_sure if is_sure.any() else excess[place] > 0
        if not gives_status.any():
            statuses[row] = "ok"
            continue
        statuses[row] = "breach" if is_sure.any() else "watch"
        other = int(np.where(gives_status, excess[place], -np.inf).argmax())
        figures = np.array([own[place, other] for own in gaps])
        value, low, high = with_nulls(np.where(np.isinf(figures), np.nan, figures))
        findings.append(
            AmountFinding(
                rule=rule,
                status=statuses[row],
                group=amounts.groups.names[row],
                against=amounts.groups.names[others[other]],
                rate=float(amounts.mean[row]),
                against_rate=float(amounts.mean[others[other]]),
                value=value,
                interval=(low, high),
                p_value=float(amounts.p_values(rows[[place]], others[[other]])[0]),
            )
        )
    return statuses, findings


def _gaps(rule: Rule, amounts: AmountComparison, rows: Array, others: Array, z: float) -> Estimate:
    """The figures that a finding shows. Between groups whose amounts do not vary, any gap is infinite."""
    if rule.ratio:
        return amounts.ratio(*((rows, others) if amounts.high_is_favorable else (others, rows)), z)
    difference = amounts.difference(rows, others, z)
    if rule.measure != STANDARDIZED_AMOUNT:
        return difference
    is_flat = amounts.pooled_deviation(rows, others) == 0
    flat_gap = np.where(difference.value == 0, 0, np.copysign(np.inf, difference.value))
    return Estimate(*(np.where(is_flat, flat_gap, own) for own in amounts.standardized(rows, others, z)))


def _excesses(rule: Rule, gaps: Estimate, high_is_favorable: bool) -> tuple[Array, Array]:
    """By how much a group fares worse than the limit allows, and the least that this could be."""
    if rule.ratio:
        floor = rule.limit * (1 - _ROUNDING)
        return floor - gaps.value, floor - gaps.high
    limit = rule.limit * (1 + _ROUNDING)
    return (
        (-gaps.value - limit, -gaps.high - limit)
        if high_is_favorable
        else (gaps.value - limit, gaps.low - limit)
    )
