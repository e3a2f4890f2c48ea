"""What a learner has lately achieved, beside what it was asked for."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from streamfair.learners._kernels import budget, tally
from streamfair.learners._kernels.feedback import SELECTION, Controller
from streamfair.learners.goal import RATES, Aim

# Mitigation rests at the limit, so the measured figure swings around it. This near counts as meeting it.
RATIO_ALLOWANCE = 0.02
GAP_ALLOWANCE = 0.01
STANDARD_ERRORS = 2.0  # by which a figure must miss the limit before chance is ruled out

TargetSource = Literal["given", "production", "labels", "cutoff"]
_SOURCES: dict[int, TargetSource] = {
    budget.GIVEN: "given",
    budget.PRODUCTION: "production",
    budget.LABELS: "labels",
    budget.CUTOFF: "cutoff",
}


@dataclass(frozen=True)
class Status:
    """A learner's own record of its latest 5,000 to 10,000 decisions. What is not known yet is None.

    Attributes
    ----------
    target_rate, target_source
        The overall selection rate that is held, and where it comes from. Both are None if the rate is free.
    selection_rate, group_rates
        The share of favorable decisions, overall and in each group that has had 50 of them or more.
    ratio, gap
        The lowest group's rate over the highest's, and the difference between them, in the rate that the
        learner compares. For equalized odds they are the worse of two. With no `fairness` they are about
        selection rates.
    min_ratio, tolerance
        The limit that is in force. The other is None, and so are both with no `fairness`.
    limit_met
        True if the ratio is within 0.02 of its limit or better (a gap within 0.01). False if it falls short
        by more than that and more than chance explains. None if the decisions are too few to tell.
    best_ratio
        The highest `ratio` so far, leaving out the first 5,000 decisions once there are 15,000.
    """

    target_rate: float | None
    target_source: TargetSource | None
    selection_rate: float | None
    group_rates: dict[Any, float]
    ratio: float | None
    gap: float | None
    min_ratio: float | None
    tolerance: float | None
    limit_met: bool | None
    best_ratio: float | None

    def __str__(self) -> str:
        if self.selection_rate is None:
            return "No decision has been observed yet."
        rate = f"The selection rate is {self.selection_rate:.1%}"
        if self.target_rate is not None:
            rate += f", against a target of {self.target_rate:.1%}"
        return f"{rate}. {self._verdict()}"

    def _verdict(self) -> str:
        if self.ratio is None:
            return "There are not yet two groups to compare."
        if self.tolerance is not None:
            figure = f"The gap is {self.gap:.3f}, and the tolerance of {self.tolerance:g}"
        elif self.min_ratio is not None:
            figure = f"The ratio is {self.ratio:.2f}, and the limit of {self.min_ratio:g}"
        else:
            return f"The ratio is {self.ratio:.2f}, with no mitigation."
        if self.limit_met is None:
            return f"{figure} needs more decisions to be judged."
        if self.limit_met:
            return f"{figure} is met."
        return f"{figure} is not met. The best ratio so far was {self.best_ratio:.2f}."


class _Rate(NamedTuple):
    value: float
    variance: float


def _rates(controller: Controller, rate: int, groups: Iterable[Any]) -> dict[Any, _Rate]:
    """One rate in each group that has enough events."""
    rates = {}
    for row, group in enumerate(groups, tally.FIRST_GROUP):
        value, events = tally.rate_of(controller.tallies[row, rate])
        if events >= tally.MIN_EVENTS:
            rates[group] = _Rate(value, value * (1 - value) / events)
    return rates


def _meets(aim: Aim, rates: list[_Rate]) -> bool | None:
    """Whether the groups' values of one rate are within the limit."""
    if aim.tolerance is None:
        share = aim.min_ratio - RATIO_ALLOWANCE
        gap = 0.0
    else:
        share = 1.0
        gap = aim.tolerance + GAP_ALLOWANCE
    top = max(rates)
    verdict: bool | None = True
    for rate in rates:
        shortfall = share * top.value - gap - rate.value
        if shortfall > STANDARD_ERRORS * math.sqrt(rate.variance + share**2 * top.variance):
            return False
        if shortfall > 0:
            verdict = None
    return verdict


def _limit_met(aim: Aim, compared: list[list[_Rate]]) -> bool | None:
    verdicts = [_meets(aim, rates) for rates in compared]
    if aim.fairness is None or not verdicts:
        return None
    if False in verdicts:
        return False
    return True if verdicts.count(True) == len(RATES[aim.fairness]) else None


def read_status(aim: Aim, controller: Controller, groups: list[Any]) -> Status:
    plan = controller.budget[0]
    target = aim.selection_rate
    expected, n_expected = tally.rate_of(controller.tallies[tally.TARGET, SELECTION])
    if target is None and n_expected:
        target = min(max(expected, 0.0), 1.0)
    everyone = controller.tallies[tally.TARGET + 1 :, SELECTION]
    weight = everyone["weight"].sum()

    by_rate = (_rates(controller, rate, groups) for rate in RATES[aim.fairness] or [SELECTION])
    compared = [list(rates.values()) for rates in by_rate if len(rates) > 1]
    extremes = [(min(rates).value, max(rates).value) for rates in compared]
    ratio = min((low / high for low, high in extremes if high > 0), default=None)
    earlier_best = float(controller.progress["best_ratio"][0])
    has_limit = aim.fairness is not None
    return Status(
        target_rate=target,
        target_source=_SOURCES.get(plan["source"]),
        selection_rate=float(everyone["favorable"].sum() / weight) if weight else None,
        group_rates={group: rate.value for group, rate in _rates(controller, SELECTION, groups).items()},
        ratio=ratio,
        gap=max((high - low for low, high in extremes), default=None),
        min_ratio=aim.min_ratio if has_limit and aim.tolerance is None else None,
        tolerance=aim.tolerance if has_limit else None,
        limit_met=None if ratio is None else _limit_met(aim, compared),
        best_ratio=_higher(ratio, earlier_best),
    )


def _higher(ratio: float | None, earlier: float) -> float | None:
    if math.isnan(earlier):
        return ratio
    return earlier if ratio is None else max(ratio, earlier)
