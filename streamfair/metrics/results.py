"""The figures of a group and of an attribute. What is undefined is None, never zero."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

from streamfair.errors import InputError
from streamfair.metrics.amounts.measures import ALL_GROUP_MEASURES
from streamfair.metrics.amounts.obstacles import AmountSummary
from streamfair.metrics.findings import Finding, Interval
from streamfair.metrics.obstacles import Obstacle
from streamfair.metrics.rates import SELECTIVE_REASON
from streamfair.metrics.registry import (
    COUNT,
    DECISIONS,
    GROUP_MEASURES,
    IMPACT_RATIO,
    SELECTION_RATE,
    Measure,
)
from streamfair.metrics.rules import Status, worst
from streamfair.metrics.segments import Segment, Segments
from streamfair.settings import suggest

if TYPE_CHECKING:
    import pandas as pd

    from streamfair.metrics.adjusted.results import AdjustedResult


@dataclass(frozen=True)
class Figures:
    """The values of some measures, and the 95% intervals of those that have one, by the measures' names."""

    values: Mapping[str, float | None]
    intervals: Mapping[str, Interval | None]

    def __getitem__(self, measure: Measure | str) -> float | None:
        return self.values[self._name_of(measure)]

    def interval(self, measure: Measure | str) -> Interval | None:
        return self.intervals.get(self._name_of(measure))

    def _name_of(self, measure: Measure | str) -> str:
        name = measure if isinstance(measure, str) else measure.name
        if name not in self.values:
            raise KeyError(f"There is no measure {name!r} here. {suggest(str(name), self.values)}")
        return name

    def only(self, measures: Iterable[Measure]) -> "Figures":
        names = [measure.name for measure in measures]
        intervals = {name: self.intervals[name] for name in names if name in self.intervals}
        return Figures({name: self.values[name] for name in names}, intervals)

    def to_dict(self) -> dict[str, Any]:
        intervals = {name: bounds and list(bounds) for name, bounds in self.intervals.items()}
        return {**self.values, "intervals": intervals}


@dataclass(frozen=True)
class GroupResult(Figures):
    """One group's figures, such as `group["precision"]`, and its status under each rule."""

    rules: Mapping[str, Status]

    @property
    def n(self) -> int:
        """The number of decisions."""
        return int(self[DECISIONS] or 0)

    @property
    def selection_rate(self) -> float | None:
        return self[SELECTION_RATE]

    @property
    def impact_ratio(self) -> float | None:
        return self[IMPACT_RATIO]

    @property
    def status(self) -> Status:
        return worst(self.rules.values())

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"rules": dict(self.rules), "status": self.status}


class GroupResults(Mapping[str, GroupResult]):
    """Each group's result, in the order of their names. It is made when it is asked for, since few may be.

    `rules` has each group's statuses, in the order of the rows that `figures_of` takes.
    """

    def __init__(
        self, rules: Mapping[str, Mapping[str, Status]], figures_of: Callable[[int], Figures]
    ) -> None:
        self.rules = rules
        self._figures_of = figures_of
        self._made: dict[str, GroupResult] = {}

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(sorted(zip(self.rules, count()), key=lambda item: item[0].casefold()))

    def __getitem__(self, name: str) -> GroupResult:
        if name not in self._made:
            figures = self._figures_of(self._rows[name])
            self._made[name] = GroupResult(figures.values, figures.intervals, dict(self.rules[name]))
        return self._made[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self.rules)

    def __contains__(self, name: object) -> bool:
        return name in self.rules

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[dict[str, GroupResult]]]:
        """A copy or a pickle holds the results themselves, and none of the means of making them."""
        return dict, (dict(self),)


@dataclass(frozen=True, repr=False)
class AttributeResult(Figures):
    """One attribute's groups, its gaps, such as `result["equalized_odds_difference"]`, and its verdict.

    Attributes
    ----------
    reference
        The group that impact ratios divide by.
    unknown, overflow
        The decisions without a group, and those whose group came after the limit on groups was reached.
    non_answers
        The part of `unknown` that came under each spelling, such as `NA`. The rest was null or blank.
    left_out
        By rate, the groups that are too small to be compared on it.
    selective
        Whether only favorable decisions get labels, which leaves error rates undefined.
    findings
        The groups that are outside a limit, the worst first.
    obstacles
        What keeps the status from being `ok`, whatever the gaps.
    outcome
        The stage or named outcome that the figures are about, or None for the stream's own decision.
    amount, has_decisions
        With an amount, what holds for all groups' amounts, and whether there are decisions beside it.
    alone_or_combined
        Where some people are in several groups, the figures with those counted in each of their groups.
    adjusted
        With controls, the figures and the verdict among people who are alike. All else here is raw.

    Examples
    --------
    >>> from streamfair import Monitor
    >>> monitor = Monitor(["sex"])
    >>> sex = ["female"] * 500 + ["male"] * 500 + ["N/A"] * 20
    >>> approved = [True] * 150 + [False] * 350 + [True] * 250 + [False] * 270
    >>> monitor.update_many(decision=approved, groups={"sex": sex})
    >>> result = monitor.snapshot().results()["sex"]
    >>> result.status, result.groups["female"].impact_ratio, result.non_answers
    ('breach', 0.6, {'N/A': 20})
    >>> result.findings[0].rule.name, result.findings[0].against
    ('four_fifths', 'male')
    """

    name: str
    groups: Mapping[str, GroupResult]
    reference: str | None
    unknown: int
    non_answers: Mapping[str, int]
    overflow: int
    left_out: Mapping[str, list[str]]
    selective: bool
    findings: Sequence[Finding]
    obstacles: tuple[Obstacle, ...]
    outcome: str | None = field(default=None, kw_only=True)
    amount: AmountSummary | None = field(default=None, kw_only=True)
    has_decisions: bool = field(default=True, kw_only=True)
    alone_or_combined: "AttributeResult | None" = field(default=None, kw_only=True)
    adjusted: "AdjustedResult | None" = field(default=None, kw_only=True)
    # What searches other columns for segments, which is done only when they are asked for.
    searcher: Callable[[], Segments] | None = field(default=None, compare=False, kw_only=True)

    @cached_property
    def search(self) -> Segments | None:
        """The segments, with the columns that were searched and passed over. None if there is no search."""
        return self.searcher() if self.searcher else None

    @property
    def segments(self) -> Sequence[Segment]:
        """Where a group fares worst, the strongest first. It takes `explain=True` or `context`."""
        return self.search.segments if self.search else ()

    @property
    def title(self) -> str:
        """The attribute, and the outcome if it is a named one."""
        return self.name if self.outcome is None else f"{self.name} at {self.outcome}"

    @cached_property
    def ruling(self) -> "AttributeResult":
        """The result that verdicts go by: with controls, its statuses and their reasons are adjusted."""
        adjusted = self.adjusted
        if adjusted is None:
            return self
        groups = {name: replace(own, rules=adjusted.groups[name].rules) for name, own in self.groups.items()}
        return replace(self, groups=groups, findings=adjusted.findings, obstacles=adjusted.obstacles)

    @property
    def conclusive(self) -> bool:
        """Whether enough was seen for the absence of a gap to mean something."""
        return not self.obstacles

    @property
    def status(self) -> Status:
        return overall_status(
            {own for rules in self.statuses.values() for own in rules.values()}, self.conclusive
        )

    @property
    def statuses(self) -> Mapping[str, Mapping[str, Status]]:
        """By group and rule. It works out none of the groups' figures."""
        if isinstance(self.groups, GroupResults):
            return self.groups.rules
        return {name: group.rules for name, group in self.groups.items()}

    @property
    def by_group(self) -> "pd.DataFrame":
        """A row for each group and a column for each measure, as in Fairlearn."""
        return group_frame([self])

    def __repr__(self) -> str:
        sentences = [f"{self.title}: {self.status}.", *self.explanation]
        if self.adjusted:
            sentences += [f"Like with like: {self.adjusted.status}.", *self.ruling.explanation]
        return " ".join(dict.fromkeys(sentences))

    @property
    def explanation(self) -> list[str]:
        """Why the status is not `ok`: the worst finding, and each obstacle."""
        return [*map(str, self.findings[:1]), *(obstacle.text for obstacle in self.obstacles)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "groups": {name: group.to_dict() for name, group in self.groups.items()},
            "unknown": self.unknown,
            "non_answers": dict(self.non_answers),
            "overflow": self.overflow,
            "reference": self.reference,
            **super().to_dict(),
            "left_out": dict(self.left_out),
            "error_rates_undefined": SELECTIVE_REASON if self.selective else None,
            "status": self.status,
            "findings": [finding.to_dict() for finding in self.findings],
            "obstacles": [{"reason": own.reason, "text": own.text} for own in self.obstacles],
            **({"adjusted": self.adjusted.to_dict()} if self.adjusted else {}),
            **({"amount": self.amount.to_dict()} if self.amount else {}),
            **({"alone_or_combined": self.alone_or_combined.to_dict()} if self.alone_or_combined else {}),
            **(self.search.to_dict() if self.search else {}),
        }


def overall_status(statuses: Iterable[Status], conclusive: bool) -> Status:
    """The worst of some statuses. A gap that was seen stands in any case, but `ok` needs sight."""
    status = worst(statuses)
    return "too_few" if status == "ok" and not conclusive else status


def _column_types(results: Sequence[AttributeResult]) -> dict[str, type]:
    """A count is a float only where it may be undefined, as those of decisions are beside an amount alone."""
    measures = ALL_GROUP_MEASURES if any(result.amount for result in results) else GROUP_MEASURES
    groups = [group for result in results for group in result.groups.values()]
    return {
        name: int if measure.form == COUNT and all(own[name] is not None for own in groups) else float
        for name, measure in measures.items()
    }


def group_frame(results: Iterable[AttributeResult]) -> "pd.DataFrame":
    """The groups' figures and statuses. The index is the group, or with several attributes, both."""
    try:
        import pandas as pd
    except ImportError:
        raise InputError("by_group needs pandas. Run `pip install pandas`, or use to_dict().") from None
    results = list(results)
    rows = [
        {"attribute": result.name, "group": name, **group.values, "status": group.status}
        for result in results
        for name, group in result.groups.items()
    ]
    types = _column_types(results)
    frame = pd.DataFrame(rows, columns=["attribute", "group", *types, "status"]).astype(types)
    if adjusted := [own.adjusted.groups[name] for own in results if own.adjusted for name in own.groups]:
        figures = pd.DataFrame([own.values for own in adjusted], dtype=float)
        frame = frame.join(figures.assign(status=[own.status for own in adjusted]).add_prefix("adjusted_"))
    if len(results) > 1:
        return frame.set_index(["attribute", "group"])
    return frame.drop(columns="attribute").set_index("group").rename_axis(results[0].name)
