"""A service's view as Prometheus text.

Series are made afresh from each view, so nothing stale lingers. What is undefined, or rests on fewer events
than the minimum group size, is left out: many people can read a Prometheus.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from streamfair._columns.arrays import Array
from streamfair._columns.times import duration
from streamfair.events import DropReason
from streamfair.metrics import Counts
from streamfair.metrics import counts as c
from streamfair.metrics.measures import GAPS
from streamfair.metrics.rules import STATUSES
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results.disclosure import FIGURES, shown_figures, shown_groups
from streamfair.results.service_snapshot import ServiceSnapshot

_OUTCOMES = ("unfavorable", "favorable")
_GAPS = (*GAPS, "demographic_parity_ratio", "equalized_odds_difference", "disparate_mistreatment")
_BOUNDED = ("selection_rate", "impact_ratio", "true_positive_rate", "false_positive_rate")
SERIES = {
    "events_total": "Records of the source, by outcome: counted, rejected, duplicate or skipped.",
    "faults_total": "Records of the source that were rejected or skipped, by reason.",
    "decisions_total": "Decisions counted since the start.",
    "window_decisions": "Decisions in a window.",
    "window_labels": "Labeled decisions in a window: the cells of the confusion matrix.",
    "hidden_decisions": "Decisions in a window whose group is too small or too far down to export.",
    "hidden_groups": "Groups that have decisions in a window and whose counts are not exported.",
    **{name: f"A group's {name.replace('_', ' ')} in a window." for name in FIGURES},
    "group_bound": "The low and high ends of the 95% interval of a group's measure.",
    **{name: f"The {name.replace('_', ' ')} between groups in a window." for name in _GAPS},
    "standardized_mean_difference": "The largest standardized difference between groups' mean scores.",
    "gap_bound": "The low and high ends of the 95% interval of a gap between groups.",
    "rule_limit": "A rule's limit.",
    "parity_status": "A group's live status under a rule: 0 too few, 1 ok, 2 watch, 3 breach.",
    "parity_evidence": "A group's progress toward a breach of a rule, from 0 to 1.",
    "parity_breach": "1 while a group is in breach of a rule. Absent while catching up.",
    "parity_drift": "1 for a while after a group's gap has moved. Absent while catching up.",
    "alert_info": "1 for each breach or drift now firing, with what it says in its labels.",
    "labels_total": "Records of the label source that are settled, by outcome.",
    "labels_waiting": "Labels that wait for their decision.",
    "decisions_pending": "Decisions that wait for their label.",
    "decisions_expired_total": "Decisions whose label did not come within the retention.",
    "conflicts_total": "Repeated decisions that differed from the first.",
    "people_missing_total": "Decisions whose person was not found.",
    "people_rejected_total": "Records of the people source that were rejected.",
    "learner_boundary": "The score at which the learner decides for a group, where that is set by group.",
    "lag_records": "Records of a partition that are not yet counted.",
    "catching_up": "1 until the end that the sources had at the start is reached.",
    "rejecting": "1 while most recent records are rejected.",
    "stale": "1 while the feed has been silent for longer than allowed.",
    "stale_after_seconds": "For how long the feed may be silent.",
    "last_event_timestamp_seconds": "The event time of the last decision counted.",
    "last_read_timestamp_seconds": "When a decision was last counted, or else the monitor's first start.",
    "last_checkpoint_timestamp_seconds": "When the state was last saved.",
}

Labels = Mapping[str, str]
Samples = Iterator[tuple[str, Labels, float | None]]


class _Collector:
    def __init__(self, view: ServiceSnapshot) -> None:
        self._view = view

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(
                f"streamfair_{name.removesuffix('_total')}",
                text,
                "counter" if name.endswith("_total") else "gauge",
            )
            for name, text in SERIES.items()
        }
        monitor = {"monitor": self._view.config.name}
        for name, labels, value in _samples(self._view):
            if value is not None:
                families[name].add_sample(f"streamfair_{name}", {**monitor, **labels}, float(value))
        return (family for family in families.values() if family.samples)


def exposition(view: ServiceSnapshot) -> bytes:
    """The body of /metrics, in the text format 0.0.4."""
    return generate_latest(_Collector(view))


def _samples(view: ServiceSnapshot) -> Samples:
    yield from _pipeline(view)
    yield from _joins(view)
    for rule in view.config.rules:
        scale = "difference" if rule.ratio is None else "ratio"
        labels = {"rule": rule.name, "measure": rule.measure, "scale": scale}
        yield "rule_limit", labels, rule.ratio or rule.difference
    for (model, part), snapshot in view.snapshots.items():
        for attribute in snapshot.counts[ALL]:
            labels = {"model": model, "attribute": attribute} | ({"slice": part} if part else {})
            yield from _Attribute(view, snapshot, labels).samples()


def _pipeline(view: ServiceSnapshot) -> Samples:
    for outcome, n in view.events.items():
        if outcome != "read":  # it is the sum of the others
            yield "events_total", {"outcome": outcome}, n
    for fault in list(DropReason)[1:]:  # Zeros too: a rate misses the rise of a series that was absent.
        yield "faults_total", {"outcome": fault.outcome, "reason": fault.name}, view.tally.get(fault.name, 0)
    for (source, partition), n in view.lag.items():
        yield "lag_records", {"source": source, "partition": str(partition)}, n
    yield "catching_up", {}, view.catching_up
    yield "rejecting", {}, view.rejecting
    yield "stale", {}, view.stale
    yield "stale_after_seconds", {}, duration(view.config.alerts.stale_after)
    yield "last_event_timestamp_seconds", {}, view.last_event_time
    yield "last_read_timestamp_seconds", {}, view.last_read_at
    yield "last_checkpoint_timestamp_seconds", {}, view.saved_at


def _joins(view: ServiceSnapshot) -> Samples:
    config, names = view.config, {}
    if config.fields.id:
        names["conflicts_total"] = "conflicts"
    if config.people is not None:
        names |= {"people_missing_total": "people_missing", "people_rejected_total": "people_rejected"}
    if config.labels is not None:
        names |= {
            "labels_waiting": "waiting",
            "decisions_pending": "pending",
            "decisions_expired_total": "expired",
        }
        for outcome, n in view.labels.items():
            if outcome not in ("read", "waiting"):
                yield "labels_total", {"outcome": outcome}, n
    for name, key in names.items():
        yield name, {}, view.joins.get(key, 0)


class _Attribute:
    """The series of one attribute of one model and slice."""

    def __init__(self, view: ServiceSnapshot, snapshot: Snapshot, labels: dict[str, str]) -> None:
        self._view, self._snapshot, self._labels = view, snapshot, labels
        self._name, self._min_size = labels["attribute"], max(snapshot.policy.min_group_size, 1)
        self._labeled = view.config.fields.label is not None
        self._declared = snapshot.declared[self._name]
        alerts = [*snapshot.breaches, *snapshot.drifts]
        self._alerts = {(a.kind, a.group, a.rule): a for a in alerts if a.attribute == self._name}
        self._rows = shown_groups(snapshot, self._name)

    def samples(self) -> Samples:
        yield from self._statuses()
        for window, tables in self._snapshot.counts.items():
            labels, counts = self._labels | {"window": window}, tables[self._name]
            yield from self._counts(counts.cells, labels)
            yield from self._figures(counts, self._snapshot.attributes(window)[self._name], labels)
        learner = self._view.config.learner
        if learner and (learner.model, learner.group) == (self._labels["model"], self._name):
            for group in self._rows:
                yield "learner_boundary", self._labels | {"group": group}, self._view.boundaries.get(group)

    def _statuses(self) -> Samples:
        for group, rules in self._snapshot.statuses(self._name).items():
            for rule, status in rules.items():
                labels = self._labels | {"group": group, "rule": rule}
                if group in self._rows or group in self._declared:
                    yield "parity_status", labels, STATUSES.index(status)
                if group in self._rows:
                    yield "parity_evidence", labels, self._snapshot.evidence.get((self._name, group, rule), 0)
                if group in self._rows and not self._view.catching_up:  # A replay must page no one.
                    yield "parity_breach", labels, status == "breach"
                    yield "parity_drift", labels, ("drift", group, rule) in self._alerts
        for (kind, group, rule), alert in self._alerts.items():
            told = {"kind": kind, "against": alert.against, "detail": str(alert)}
            yield "alert_info", self._labels | {"group": group, "rule": rule} | told, 1

    def _counts(self, cells: Array, labels: dict[str, str]) -> Samples:
        hidden = cells[:, c.DECISIONS].sum(1)
        for group, row in [*zip(c.RESERVED, (c.UNKNOWN, c.OVERFLOW), strict=True), *self._rows.items()]:
            least = self._min_size if row >= c.FIRST_GROUP else 0  # The two reserved rows name no one.
            if not 0 < hidden[row] < least:
                hidden[row] = 0
                for decision, n in zip(_OUTCOMES, cells[row, c.DECISIONS], strict=True):
                    cell = {"group": group, "decision": decision}
                    yield "window_decisions", labels | cell, n
                    if labels["window"] == ALL:
                        yield "decisions_total", self._labels | cell, n
            if self._labeled and not 0 < cells[row, c.LABELS].sum() < least:
                for (label, decision), n in zip(
                    product(_OUTCOMES, repeat=2), cells[row, c.LABELS], strict=True
                ):
                    yield "window_labels", labels | {"group": group, "label": label, "decision": decision}, n
        yield "hidden_decisions", labels, hidden.sum()
        yield "hidden_groups", labels, (hidden > 0).sum()

    def _figures(self, counts: Counts, figures: dict[str, Any], labels: dict[str, str]) -> Samples:
        for group, names in shown_figures(counts, figures, self._rows, self._min_size).items():
            own, values = labels | {"group": group}, figures["groups"][group]
            for name in names:
                if self._labeled or name != "label_coverage":
                    yield name, own, values[name]
                if name in _BOUNDED:
                    yield from _bounds("group_bound", own, name, values)
        for name in _GAPS:
            yield name, labels, figures[name]
            yield from _bounds("gap_bound", labels, name, figures)
        yield "standardized_mean_difference", labels, figures["standardized_mean_difference"]


def _bounds(series: str, labels: dict[str, str], measure: str, figures: dict[str, Any]) -> Samples:
    for bound, value in zip(("low", "high"), figures["intervals"][measure] or (), strict=False):
        yield series, labels | {"measure": measure, "bound": bound}, value
