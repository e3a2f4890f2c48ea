"""An attribute's figures over time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, Self

from streamfair.metrics import AttributeResult, Counts, Policy, assess, registry
from streamfair.metrics.amounts.measures import DIFFERENCE, MEAN, N_AMOUNTS
from streamfair.metrics.counts import DECISIONS
from streamfair.metrics.results import Figures, GroupResult
from streamfair.results.history import HistoryRange

Points = Sequence[tuple[str, AttributeResult]]  # by time
_MOST_POINTS = 62  # past which the unit grows
_FIRST_DAYS: dict[str, Callable[[date], date]] = {
    "day": lambda day: day,
    "week": lambda day: day - timedelta(day.weekday()),
    "month": lambda day: day.replace(day=1),
    "year": lambda day: day.replace(month=1, day=1),
}
_GROUP_MEASURES = (
    registry.DECISIONS,
    registry.SELECTED,
    registry.LABELED,
    registry.IMPACT_RATIO,
    registry.SELECTION_RATE,
    registry.TRUE_POSITIVE_RATE,
    registry.FALSE_POSITIVE_RATE,
)


def point(
    name: str, counts: Counts, policy: Policy, selective: bool, reference: str | None
) -> AttributeResult:
    """The figures of one point in a chart, whose ratios all divide by the rate of the same group.

    If each point chose its own reference, a group would be drawn at parity with itself whenever the group
    that it trails had few decisions.
    """
    references = {} if reference is None else {name: reference}
    return assess(name, counts, replace(policy, rules=(), controls=(), references=references), selective)


@dataclass(frozen=True)
class Trend:
    """By model and attribute, the counts of each day, week, month or year, under its first date."""

    unit: str
    counts: Mapping[str, Mapping[str, Mapping[date, Counts]]]
    policies: Mapping[str, Policy]  # by model
    selective: bool

    @classmethod
    def of(cls, period: HistoryRange, selective: bool) -> Self | None:
        """The trend of a period, if it has two days."""
        days = period.active_days
        if len(days) < 2:
            return None
        fitting = (unit for unit, first in _FIRST_DAYS.items() if len(set(map(first, days))) <= _MOST_POINTS)
        unit = next(fitting, "year")
        config = period.config
        counts = {
            model: {name: _merge(period.days.get((model, name), {}), unit) for name in config.attributes}
            for model in config.models
        }
        return cls(unit, counts, {model: config.policy(model) for model in config.models}, selective)

    def points(self, model: str, name: str, reference: str | None = None) -> Points:
        return [
            (str(day), point(name, counts, self.policies[model], self.selective, reference))
            for day, counts in self.counts[model][name].items()
        ]

    def adjusted_points(self, model: str, name: str, reference: str) -> Points:
        """Points whose groups have their adjusted impact ratios in place of the raw ones."""
        policy = replace(self.policies[model], rules=(), references={name: reference})
        points = []
        for day, counts in self.counts[model][name].items():
            result = assess(name, counts, policy, self.selective)
            assert result.adjusted is not None
            groups = {
                group: GroupResult({**result.groups[group].values, **own.values}, own.intervals, {})
                for group, own in result.adjusted.groups.items()
                if own.least_behind.get("impact_ratio", 0) >= policy.min_group_size
            }
            points.append((str(day), replace(result, groups=groups)))
        return points

    def figures(self, model: str, name: str) -> Points:
        """Each point as an audit of it alone would give it."""
        return self.points(model, name, self.policies[model].references.get(name))

    def to_dict(self) -> dict[str, Any]:
        models = {
            model: {
                name: {day: _to_dict(result) for day, result in self.figures(model, name)} for name in own
            }
            for model, own in self.counts.items()
        }
        return {"unit": self.unit, "models": models}


def kept_figures(result: AttributeResult) -> tuple[Figures, dict[str, Figures]]:
    """The gaps, and each group's figures, that a trend keeps.

    A reference that no other group was large enough to be compared with gets no impact ratio.
    """
    measures = (*_GROUP_MEASURES, N_AMOUNTS, MEAN, DIFFERENCE) if result.amount else _GROUP_MEASURES
    groups = {name: group.only(measures) for name, group in result.groups.items()}
    if result.reference is not None and result[registry.PARITY_RATIO] is None:
        own = groups[result.reference]
        blank = {registry.IMPACT_RATIO.name: None}
        groups[result.reference] = Figures({**own.values, **blank}, {**own.intervals, **blank})
    return result.only(registry.HEADLINE_GAPS), groups


def _to_dict(result: AttributeResult) -> dict[str, Any]:
    gaps, groups = kept_figures(result)
    plain = {name: figures.to_dict() for name, figures in groups.items()}
    return {"reference": result.reference, **gaps.to_dict(), "groups": plain}


def thicken(
    days: Mapping[date, Counts], groups: Sequence[str], least: int, finest: str = "day"
) -> tuple[str, dict[date, Counts]]:
    """The days merged into the finest unit in which most points have `least` decisions of each group.

    A chart of thin days would be empty. If no unit will do, it is the `finest`.
    """

    def is_thick(counts: Counts) -> bool:
        rows = map(counts.find, groups)
        return all(row is not None and counts.cells[row, DECISIONS].sum() >= least for row in rows)

    units = list(_FIRST_DAYS)
    for unit in units[units.index(finest) :]:
        merged = _merge(days, unit)
        if len(merged) > 1 and 2 * sum(map(is_thick, merged.values())) > len(merged):
            return unit, merged
    return finest, _merge(days, finest)


def _merge(days: Mapping[date, Counts], unit: str) -> dict[date, Counts]:
    parts = defaultdict(list)
    for day in sorted(days):
        parts[_FIRST_DAYS[unit](day)].append(days[day])
    return {first: Counts.merge(own) for first, own in parts.items()}
