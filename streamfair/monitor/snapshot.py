"""What a monitor shows at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from streamfair.alerts import Breach, Drift
from streamfair.metrics import Counts, Policy, assess


@dataclass(frozen=True)
class Snapshot:
    """A monitor's counts at one moment, by window and attribute. Figures are derived on demand."""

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

    @cached_property
    def _figures(self) -> dict[str, dict[str, Any]]:
        return {}

    def attributes(self, window: str | None = None) -> dict[str, Any]:
        """The figures of each attribute in a window."""
        window = window or self.window
        if window not in self._figures:
            self._figures[window] = {
                name: assess(name, counts, self.policy, self.selective)
                for name, counts in self.counts[window].items()
            }
        return self._figures[window]

    def statuses(self, attribute: str) -> dict[str, dict[str, str]]:
        """The live status of each group under each rule.

        It is "breach" only while the sequential test says so. Otherwise the shown window decides between
        "too_few", "ok" and "watch".
        """
        statuses = {
            group: {rule: "watch" if status == "breach" else status for rule, status in row["rules"].items()}
            for group, row in self.attributes()[attribute]["groups"].items()
        }
        for breach in self.breaches:
            if breach.attribute == attribute:
                statuses[breach.group][breach.rule] = "breach"
        return statuses

    def to_dict(self) -> dict[str, Any]:
        events = {"read": self.counted, "counted": self.counted, "rejected": 0, "duplicate": 0, "skipped": 0}
        return {
            "events": events,
            "breaches": [breach.to_dict() for breach in self.breaches],
            "drifts": [drift.to_dict() for drift in self.drifts],
            "window": self.window,
            "attributes": self.attributes(),
        }
