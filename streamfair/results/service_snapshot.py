"""What the service shows to the outside: only ever saved state, so no counter steps back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streamfair._columns.times import duration
from streamfair.config.tables import Config
from streamfair.events.traits import Doubt
from streamfair.metrics import AttributeResult
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results.alerts import Firing
from streamfair.results.assessment import POOLED, Assessment
from streamfair.results.periods import Period, latest_restarts
from streamfair.results.shadow import Standing
from streamfair.results.tally import Tally


@dataclass(frozen=True)
class ServiceSnapshot:
    """A service at one checkpoint. It never changes, so any thread may read it."""

    config: Config = field(repr=False)
    snapshots: Mapping[tuple[str, str], Snapshot]  # by model and slice; the slice "" holds all events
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
    learner: Standing | None = None
    periods: tuple[Period, ...] = ()  # one for each change to what is counted
    doubts: Sequence[Doubt] = ()  # about the decisions in the first window

    @property
    def account(self) -> Tally:
        return Tally.of(self.config, self.tally, self.joins)

    @property
    def events(self) -> dict[str, int]:
        return self.account.events

    @property
    def reasons(self) -> dict[str, int]:
        return self.account.reasons

    @property
    def labels(self) -> Mapping[str, int]:
        return self.account.labels or {}

    @property
    def stale(self) -> bool:
        """Whether the feed has been silent for longer than the config allows."""
        return self.saved_at - self.last_read_at > duration(self.config.alerts.stale_after)

    @property
    def firing(self) -> list[Firing]:
        firing = []
        for (model, slice_name), snapshot in self.snapshots.items():
            for alerts in (snapshot.breaches, snapshot.drifts, snapshot.blind_spots):
                firing += [Firing(model, slice_name, alert) for alert in alerts]
        return firing

    def assessment(self) -> Assessment:
        """Everything counted so far, and the alerts now firing."""
        totals = {key: snapshot.counts[ALL] for key, snapshot in self.snapshots.items()}
        assessment = Assessment.of(self.config, totals, self.account, self.firing, self.learner)
        restarts = latest_restarts(self.periods, self.config).items()
        since = {period: self._first_window().only(attributes) for period, attributes in restarts}
        return replace(assessment, periods=self.periods, since=since)

    def _first_window(self) -> Assessment:
        """One look at the window that statuses go by, which a change of meaning empties."""
        slices: dict[str, dict[str, Mapping[str, AttributeResult]]] = {}
        for (model, slice_name), snapshot in self.snapshots.items():
            slices.setdefault(slice_name, {})[model] = snapshot.results()
        return Assessment(self.config, self.account, slices.pop(POOLED), slices)

    def to_dict(self) -> dict[str, Any]:
        return self.assessment().to_dict()
