"""What the service shows to the outside: only ever saved state, so no counter steps back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamfair._columns.times import duration
from streamfair.config.tables import Config
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results.figures import by_field_fault, by_outcome, by_reason, figures, label_outcomes


@dataclass(frozen=True)
class ServiceSnapshot:
    """A service at one checkpoint. It never changes, so any thread may read it."""

    config: Config = field(repr=False)
    snapshots: Mapping[tuple[str, str], Snapshot]  # by model and slice; without slices, the one slice is ""
    tally: Mapping[str, int]  # of the source's records: counted, duplicate, and each fault
    # Of the labels: joined, corrected, duplicate, rejected, skipped, orphaned, waiting. Of the decisions:
    # pending, expired, conflicts, people_missing. Of the people: people_rejected. Absent means none.
    joins: Mapping[str, int]
    lag: Mapping[tuple[str, int], int]  # records not yet counted, by source, labels or people, and partition
    catching_up: bool  # until the end that the sources had at the start is reached
    rejecting: bool  # most of the recent records were rejected
    last_event_time: float | None  # the event time of the last decision counted
    last_read_at: float  # the wall-clock time at which a decision was last counted, or else the start
    saved_at: float
    boundaries: Mapping[str, float] = field(default_factory=dict)  # of the learner, by group

    @property
    def events(self) -> dict[str, int]:
        return by_outcome(self.tally)

    @property
    def reasons(self) -> dict[str, int]:
        return by_reason(self.tally)

    @property
    def labels(self) -> dict[str, int]:
        return label_outcomes(self.joins)

    @property
    def stale(self) -> bool:
        """Whether the feed has been silent for longer than the config allows."""
        return self.saved_at - self.last_read_at > duration(self.config.alerts.stale_after)

    def to_dict(self) -> dict[str, Any]:
        """Everything counted so far, and the alerts now firing."""
        alerts = {
            kind: [
                {"model": model} | ({"slice": part} if part else {}) | alert.to_dict()
                for (model, part), snapshot in self.snapshots.items()
                for alert in getattr(snapshot, kind)
            ]
            for kind in ("breaches", "drifts")
        }
        result: dict[str, Any] = {"events": self.events, "reasons": self.reasons}
        result["set_aside"] = by_field_fault(self.tally)
        if self.config.fields.id:
            result["conflicts"] = self.joins.get("conflicts", 0)
        if self.config.labels is not None:
            result["labels"] = self.labels
            result |= {name: self.joins.get(name, 0) for name in ("pending", "expired")}
        if self.config.people is not None:
            result |= {name: self.joins.get(name, 0) for name in ("people_missing", "people_rejected")}
        totals = {key: snapshot.counts[ALL] for key, snapshot in self.snapshots.items()}
        return result | alerts | figures(self.config, totals)
