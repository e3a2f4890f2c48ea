"""What a monitor shows at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from streamfair.alerts import Blindness, Breach, Drift
from streamfair.errors import InputError
from streamfair.explain.context import with_segments
from streamfair.metrics import AttributeResult, Counts, Obstacle, Policy, assess
from streamfair.metrics.results import group_frame, overall_status
from streamfair.metrics.rules import Status
from streamfair.metrics.windows import ALL

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Snapshot:
    """A monitor's counts at one moment, by window and attribute. Figures are derived on demand.

    Examples
    --------
    >>> from streamfair import Monitor
    >>> monitor = Monitor(["sex"])
    >>> approved = [True, False] * 50 + [True, True, True, False] * 25
    >>> monitor.update_many(decision=approved, groups={"sex": ["female"] * 100 + ["male"] * 100})
    >>> snapshot = monitor.snapshot()
    >>> snapshot.results()["sex"].groups["male"].selection_rate
    0.75
    >>> snapshot.by_group["selection_rate"].to_dict()
    {'female': 0.5, 'male': 0.75}
    """

    counts: Mapping[str, Mapping[str, Counts]]
    window: str
    policy: Policy
    counted: int
    selective: bool  # whether only favorable decisions get labels
    declared: Mapping[str, frozenset[str]]
    breaches: Sequence[Breach] = ()
    drifts: Sequence[Drift] = ()
    # By attribute, group and rule: the progress toward a breach, from 0 (left out) to 1.
    evidence: Mapping[tuple[str, str, str], float] = field(default_factory=dict)
    blind_spots: Sequence[Blindness] = ()
    retired: bool = False  # whether it is of a slice that has fallen silent
    context: Sequence[str] = ()  # the columns in which the totals are searched for segments
    # By attribute, the obstacles that these counts cannot show, such as blanks in a stage.
    unseen: Mapping[str, Sequence[Obstacle]] = field(default_factory=dict)
    # The attribute, group and rule of each gap in a sorted batch of which a window may show only the end.
    held_gaps: frozenset[tuple[str, str, str]] = frozenset()

    @cached_property
    def _results(self) -> dict[str, dict[str, AttributeResult]]:
        return {}

    def results(self, window: int | str | None = None) -> Mapping[str, AttributeResult]:
        """The figures of each attribute in a window, and the verdict of one look at them."""
        window = str(window or self.window)
        if window not in self.counts:
            raise InputError(f"There is no window {window!r}. Use one of: {', '.join(self.counts)}.")
        if window not in self._results:
            self._results[window] = {
                name: with_segments(
                    assess(name, counts, self.policy, self.selective, unseen=self.unseen.get(name, ())),
                    self.counts[ALL][name],
                    self.context,
                    self.policy,
                )
                for name, counts in self.counts[window].items()
            }
        return self._results[window]

    def attributes(self, window: str | None = None) -> dict[str, Any]:
        """`results` as JSON-ready data."""
        return {name: result.to_dict() for name, result in self.results(window).items()}

    @property
    def by_group(self) -> "pd.DataFrame":
        """A row for each group and a column for each measure, as in Fairlearn. It needs pandas."""
        return group_frame(self.results().values())

    @property
    def conclusive(self) -> bool:
        """Whether enough was seen for the absence of a gap to mean something."""
        is_blind = self.blind_spots or self.held_gaps
        return not is_blind and all(result.ruling.conclusive for result in self.results().values())

    @property
    def status(self) -> Status:
        """The worst status of one look at the shown window. It is "ok" only if that look is conclusive."""
        return overall_status((result.ruling.status for result in self.results().values()), self.conclusive)

    def statuses(self, attribute: str) -> dict[str, dict[str, Status]]:
        """The live status of each group under each rule.

        It is "breach" only while the sequential test says so. Otherwise the shown window decides between
        "too_few", "ok" and "watch". No group is "ok" while the attribute's groups are turning unknown,
        or while it is outside the limit in a long sorted batch that the test has not weighed.
        """
        statuses: dict[str, dict[str, Status]] = {
            name: {rule: "watch" if status == "breach" else status for rule, status in rules.items()}
            for name, rules in self.results()[attribute].ruling.statuses.items()
        }
        for own, group, rule in self.held_gaps:
            if own == attribute and statuses.get(group, {}).get(rule) == "ok":
                statuses[group][rule] = "watch"
        if any((spot.reason, spot.attribute) == ("unknown_groups", attribute) for spot in self.blind_spots):
            for rules in statuses.values():
                rules |= {rule: "too_few" for rule, status in rules.items() if status == "ok"}
        for breach in self.breaches:
            if breach.attribute == attribute:
                # A window lacks a probable group in which none of its people has a share.
                unseen: dict[str, Status] = {
                    rule.name: "too_few" for rule in self.policy.rules_for(attribute)
                }
                statuses.setdefault(breach.group, unseen)[breach.rule] = "breach"
        return statuses

    def to_dict(self) -> dict[str, Any]:
        events = {"read": self.counted, "counted": self.counted, "rejected": 0, "duplicate": 0, "skipped": 0}
        return {
            "status": self.status,
            "conclusive": self.conclusive,
            "events": events,
            "breaches": [breach.to_dict() for breach in self.breaches],
            "drifts": [drift.to_dict() for drift in self.drifts],
            "blind_spots": [spot.to_dict() for spot in self.blind_spots],
            "window": self.window,
            "attributes": self.attributes(),
        }
