"""What a learner has lately achieved, beside what it was asked for."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from streamfair.learners._kernels import budget, tally
from streamfair.learners._kernels.feedback import SELECTION, Controller
from streamfair.learners.goal import RATES, Aim
from streamfair.learners.probable import StandIns
from streamfair.metrics import intervals
from streamfair.metrics.findings import beside_limit
from streamfair.metrics.rules import comparisons

# A group too small for the ratio can still be so far from the others that chance does not explain it.
MIN_SMALL_GROUP = 10  # events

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
        True if `ratio` or `gap` is within the limit. False if two groups are outside it by more than chance
        explains, even where one is too small to count in `ratio`. None if the limit is missed but chance
        could explain that, or if nothing can be compared.
    best_ratio
        The highest `ratio` so far, leaving out the first 5,000 decisions once there are 15,000.
        For probable groups, whose rates here are estimates, it is `ratio`.
    small_groups
        The groups that had some of these decisions, but too few events to count in `ratio`.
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
    small_groups: tuple[Any, ...]

    def __str__(self) -> str:
        if self.selection_rate is None:
            return "No decision has been observed yet."
        rate = f"The selection rate is {self.selection_rate:.1%}"
        if self.target_rate is not None:
            rate += f", against a target of {self.target_rate:.1%}"
        text = f"{rate}. {self._verdict()}"
        if self.small_groups and self.ratio is not None:
            text += f" Groups with too few events to count in that figure: {len(self.small_groups):,}."
        return text

    def _verdict(self) -> str:
        if self.ratio is None or self.gap is None:
            return "There are not yet two groups to compare."
        if self.tolerance is not None:
            figure = f"The gap is {beside_limit(self.gap, self.tolerance)}"
            limit = f"the tolerance of {self.tolerance:g}"
            is_within = self.gap <= self.tolerance
        elif self.min_ratio is not None:
            figure = f"The ratio is {beside_limit(self.ratio, self.min_ratio)}"
            limit = f"the limit of {self.min_ratio:g}"
            is_within = self.ratio >= self.min_ratio
        else:
            return f"The ratio is {self.ratio:.3f}, with no mitigation."
        if self.limit_met:
            return f"{figure}, so {limit} is met."
        if self.limit_met is None:
            if is_within:
                return f"{figure}, but one of the two rates cannot be compared yet."
            return f"{figure}, so {limit} is missed, though chance could explain that."
        if is_within:
            return f"{figure}, but a small group is far from the others, so {limit} is not met."
        return f"{figure}, so {limit} is not met. The best ratio so far was {self.best_ratio:.3f}."


class _Rate(NamedTuple):
    value: float
    events: float  # the effective number, if they have weights


class _Extremes(NamedTuple):
    """The lowest and the highest value of one rate, among the groups that have enough events."""

    low: float
    high: float


def _rates(
    controller: Controller, rate: int, groups: list[Any], stand_ins: StandIns | None
) -> dict[Any, _Rate]:
    """One rate in each group."""
    rates = [tally.rate_of(controller.tallies[tally.FIRST_GROUP + code, rate]) for code in range(len(groups))]
    if stand_ins:
        rates = np.transpose(stand_ins.unmix(*np.transpose(rates))).tolist()
    return {group: _Rate(*own) for group, own in zip(groups, rates, strict=True)}


def _compared(rates: dict[Any, _Rate]) -> dict[Any, float]:
    return {group: rate.value for group, rate in rates.items() if rate.events >= tally.MIN_EVENTS}


def _extremes(by_rate: list[dict[Any, _Rate]]) -> list[_Extremes]:
    compared = [_compared(rates).values() for rates in by_rate]
    return [_Extremes(min(values), max(values)) for values in compared if len(values) > 1]


def _is_within(aim: Aim, low: float, high: float) -> bool:
    if aim.tolerance is not None:
        return high - low <= aim.tolerance
    return high == 0 or low / high >= aim.min_ratio


def _clearly_misses(aim: Aim, rates: Iterable[_Rate]) -> bool:
    """Whether some two groups are outside the limit, by the intervals that `evaluate` and a service use."""
    enough = [rate for rate in rates if rate.events >= MIN_SMALL_GROUP]
    if len(enough) < 2:
        return False
    values, n = np.array(enough).T
    hits = values * n
    pairs = (hits[:, None], n[:, None], hits, n)
    z = intervals.critical_value(comparisons(len(enough)))
    if aim.tolerance is None:
        return bool((intervals.ratio(*pairs, z).high < aim.min_ratio).any())
    return bool((intervals.difference(*pairs, z).low > aim.tolerance).any())


def _limit_met(aim: Aim, by_rate: list[dict[Any, _Rate]]) -> bool | None:
    if aim.fairness is None:
        return None
    if any(_clearly_misses(aim, rates.values()) for rates in by_rate):
        return False
    extremes = _extremes(by_rate)
    if len(extremes) == len(by_rate) and all(_is_within(aim, *own) for own in extremes):
        return True
    return None


def _target_rate(aim: Aim, controller: Controller) -> float | None:
    expected, n_expected = tally.rate_of(controller.tallies[tally.TARGET, SELECTION])
    if aim.selection_rate is None and n_expected:
        return min(max(expected, 0.0), 1.0)
    return aim.selection_rate


def _small_groups(selection: dict[Any, _Rate], by_rate: list[dict[Any, _Rate]]) -> tuple[Any, ...]:
    recent = [group for group, rate in selection.items() if rate.events]
    return tuple(group for group in recent if min(own[group].events for own in by_rate) < tally.MIN_EVENTS)


def read_status(
    aim: Aim, controller: Controller, groups: list[Any], stand_ins: StandIns | None = None
) -> Status:
    everyone = controller.tallies[tally.TARGET + 1 :, SELECTION]
    weight = everyone["weight"].sum()
    selection = _rates(controller, SELECTION, groups, stand_ins)
    by_rate = [_rates(controller, rate, groups, stand_ins) for rate in RATES[aim.fairness]] or [selection]
    extremes = _extremes(by_rate)
    ratio = min((low / high for low, high in extremes if high > 0), default=None)
    has_limit = aim.fairness is not None
    return Status(
        target_rate=_target_rate(aim, controller),
        target_source=_SOURCES.get(controller.budget[0]["source"]),
        selection_rate=float(everyone["favorable"].sum() / weight) if weight else None,
        group_rates=_compared(selection),
        ratio=ratio,
        gap=max((high - low for low, high in extremes), default=None),
        min_ratio=aim.min_ratio if has_limit and aim.tolerance is None else None,
        tolerance=aim.tolerance if has_limit else None,
        limit_met=None if ratio is None else _limit_met(aim, by_rate),
        best_ratio=ratio if stand_ins else _higher(ratio, float(controller.progress["best_ratio"][0])),
        small_groups=_small_groups(selection, by_rate),
    )


def _higher(ratio: float | None, earlier: float) -> float | None:
    if math.isnan(earlier):
        return ratio
    return earlier if ratio is None else max(ratio, earlier)
