"""The one-look test of a rule on an adjusted figure."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamfair.metrics.adjusted.pairs import Pairs
from streamfair.metrics.adjusted.results import AdjustedAmountFinding, AdjustedFinding
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.findings import Finding
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import RATES
from streamfair.metrics.rules import STANDARDIZED_AMOUNT, STATUSES, Rule, Status

_ROUNDING = 1e-9  # the share of a limit by which rounding can put a gap that is equal to it outside


class _Standing(NamedTuple):
    """A group against another under one rule. `excess` is how far it is past the limit."""

    status: Status
    excess: float
    other: int
    contrast: Contrast
    gap: Estimate  # as a finding shows it
    could_break: bool  # the limit, with the gap stretched

    @property
    def concern(self) -> tuple[int, float]:
        return STATUSES.index(self.status), self.excess


def apply_adjusted_rule(rule: Rule, pairs: Pairs) -> tuple[list[Status], list[Finding], list[int]]:
    """Each group's status, what was found, and the rows that are `ok` only if their gap is not stretched.

    Where nothing was found, the pair that is closest stands for it, as `ok`.
    """
    groups = pairs.groups
    statuses: list[Status] = ["too_few"] * len(groups.names)
    reference = groups.policy.reference_for(rule, groups.attribute)
    z = pairs.critical_value(reference is not None)
    worst: dict[int, _Standing] = {}
    could_break = set()
    for other in pairs.comparators(reference):
        for row in pairs.rows:
            if other != row and (standing := _standing(rule, pairs, row, other, z)):
                worst[row] = max(worst.get(row, standing), standing, key=lambda own: own.concern)
                statuses[other] = "ok"
                could_break |= {row} if standing.could_break else set()
    for row, standing in worst.items():
        statuses[row] = standing.status
    outside = [row for row in worst if statuses[row] != "ok"]
    closest = sorted(worst, key=lambda row: worst[row].excess)[-1:]
    findings = [_finding(rule, pairs, row, worst[row]) for row in outside or closest]
    return statuses, findings, sorted(could_break.difference(outside))


def _standing(rule: Rule, pairs: Pairs, row: int, other: int, z: float) -> _Standing | None:
    contrast = pairs.contrast(row, other)
    if contrast is None:
        return None
    if rule.is_on_amount:
        low_is_worse = pairs.groups.amounts.high_is_favorable
        if rule.ratio and min(contrast.mean, contrast.other_mean) <= 0:
            return None
    else:
        low_is_worse = RATES[rule.measure].low_is_worse
        contrast = contrast if low_is_worse else contrast.opposite()
    unit = 1.0
    if rule.measure == STANDARDIZED_AMOUNT:
        unit = float(pairs.groups.amounts.pooled_deviation(np.array(row), np.array(other))) or np.nan

    def measured(of: Contrast) -> Estimate:
        return Estimate(*(np.asarray(part).reshape(()) / unit for part in of.gap(rule.scale, z)))

    ordered = contrast if low_is_worse else contrast.swapped()
    lower_first = measured(ordered)
    floor = rule.limit * (1 - _ROUNDING) if rule.ratio else -rule.limit * (1 + _ROUNDING)
    excess = float(np.nan_to_num(floor - lower_first.value, nan=-np.inf))
    status: Status = "ok" if excess <= 0 else "breach" if lower_first.high < floor else "watch"
    is_as_shown = low_is_worse or (rule.is_on_amount and rule.ratio)
    could_break = bool(measured(ordered.stretched()).value < floor)
    shown = lower_first if is_as_shown else measured(contrast)
    return _Standing(status, excess, other, contrast, shown, could_break)


def _finding(rule: Rule, pairs: Pairs, row: int, standing: _Standing) -> Finding:
    contrast = standing.contrast
    value, low, high = (float(part) if np.isfinite(part) else None for part in standing.gap)
    kind = AdjustedAmountFinding if rule.is_on_amount else AdjustedFinding
    finding = kind(
        rule=rule,
        status=standing.status,
        group=pairs.groups.names[row],
        against=pairs.groups.names[standing.other],
        rate=contrast.shown_means[0],
        against_rate=contrast.shown_means[1],
        value=value,
        interval=(low, high),
        p_value=contrast.p_value(),
    )
    return replace(finding, adjusted_for=pairs.groups.policy.controls)
