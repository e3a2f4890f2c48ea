"""A service's snapshot as Prometheus text.

Series are made afresh each time, so nothing stale lingers. What is undefined, or rests on fewer events
than the minimum group size, is left out: many people can read a Prometheus.
"""

from collections.abc import Iterator, Mapping
from itertools import product

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from streamfair._columns.arrays import Array
from streamfair._columns.times import duration
from streamfair.alerts import Breach
from streamfair.events import DropReason
from streamfair.events.reasons import CONSEQUENCES
from streamfair.metrics import counts as c
from streamfair.metrics.obstacles import REASONS
from streamfair.metrics.registry import GAPS, GROUP_MEASURES, Measure
from streamfair.metrics.results import Figures
from streamfair.metrics.rules import STATUSES
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results.assessment import POOLED
from streamfair.results.disclosure import may_show_count, shown_groups
from streamfair.results.live import LiveAttribute
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair_connectors.prometheus_learner import LEARNER_SERIES, learner_samples

_OUTCOMES = ("unfavorable", "favorable")
_GROUP_MEASURES = [measure for measure in GROUP_MEASURES.values() if measure.exported]
_GAPS = [gap for gap in GAPS.values() if gap.exported]
_JOIN_SERIES = {
    "conflicts": "conflicts_total",
    "revised": "revised_total",
    "halves_waiting": "halves_waiting",
    "halves_repeated": "halves_repeated_total",
    "pending": "decisions_pending",
    "expired": "decisions_expired_total",
    "people_missing": "people_missing_total",
    "people_rejected": "people_rejected_total",
}
SERIES = {
    "events_total": "Records of the source, by outcome: counted, rejected, duplicate or skipped.",
    "faults_total": "Records of the source that were rejected or skipped, by reason.",
    "set_aside_total": "Decisions that were counted without a faulty field, by fault.",
    "decisions_total": "Decisions counted since the start, each as it first came.",
    "overturned_total": "Revisions that changed a decision's outcome, by the outcome that they gave.",
    "window_decisions": "Decisions in a window.",
    "window_labels": "Labeled decisions in a window: the cells of the confusion matrix.",
    "window_non_answers": "Decisions of unknown group in a window that came under one spelling, such as NA.",
    "hidden_decisions": "Decisions in a window whose group is too small or too far down to export.",
    "hidden_groups": "Groups that have decisions in a window and whose counts are not exported.",
    **{measure.name: f"{measure.title}. {measure.meaning}" for measure in (*_GROUP_MEASURES, *_GAPS)},
    "group_bound": "The low and high ends of the 95% interval of a group's measure.",
    "gap_bound": "The low and high ends of the 95% interval of a gap between groups.",
    "obstacle": "1 while too little is seen of an attribute to call it ok, by reason.",
    "reference_missing": "1 while a named reference has never occurred, although other groups have.",
    "rule_limit": "A rule's limit.",
    "parity_status": "A group's live status under a rule: 0 too few, 1 ok, 2 watch, 3 breach.",
    "parity_evidence": "A group's progress toward a breach of a rule, from 0 to 1.",
    "parity_breach": "1 while a group is in a breach that is not accepted. Absent while catching up.",
    "parity_accepted": "1 while a group is in a breach that is accepted. Absent while catching up.",
    "parity_breach_step": "0 outside a breach, 1 in one, and one more each time it gets clearly worse.",
    "alert_value": "The ratio or difference of a group in breach, over its latest decisions.",
    "blind_spot": "1 for each thing that the monitor has lost sight of. Absent while catching up.",
    "slice_retired": "1 while a slice has fallen silent and is no longer watched.",
    "parity_drift": "1 for a while after a group's gap has moved. Absent while catching up.",
    "alert_info": "1 for each breach or drift now firing, with what it says in its labels.",
    "labels_total": "Records of the label source that are settled, by outcome.",
    "labels_waiting": "Labels that wait for their decision.",
    "decisions_pending": "Decisions that wait for their label.",
    "decisions_expired_total": "Decisions whose label did not come within the retention.",
    "conflicts_total": "Repeated decisions that differed from the first.",
    "revised_total": "Repeated decisions that replaced the one before.",
    "halves_waiting": "Requests and responses that wait for their other half.",
    "halves_repeated_total": "Requests and responses that came more than once.",
    "people_missing_total": "Decisions whose person was not found.",
    "people_rejected_total": "Records of the people source that were rejected.",
    "learner_boundary": "The score at which the learner decides for a group, where that is set by group.",
    **LEARNER_SERIES,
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
    def __init__(self, service: ServiceSnapshot) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        families = {
            name: Metric(
                f"streamfair_{name.removesuffix('_total')}",
                text,
                "counter" if name.endswith("_total") else "gauge",
            )
            for name, text in SERIES.items()
        }
        config = self._service.config
        monitor = {**config.prometheus.labels, "monitor": config.name}
        for name, labels, value in _samples(self._service):
            if value is not None:
                families[name].add_sample(f"streamfair_{name}", {**monitor, **labels}, float(value))
        return (family for family in families.values() if family.samples)


def exposition(service: ServiceSnapshot) -> bytes:
    """The body of /metrics, in the text format 0.0.4."""
    return generate_latest(_Collector(service))


def _samples(service: ServiceSnapshot) -> Samples:
    yield from _pipeline(service)
    yield from _joins(service)
    yield from learner_samples(service)
    for rule in service.config.rules:
        yield "rule_limit", {"rule": rule.name, "measure": rule.measure, "scale": rule.scale}, rule.limit
    for (model, slice_name), snapshot in service.snapshots.items():
        yield from _sight(service, snapshot, _model_labels(model, slice_name))
        for name in snapshot.counts[ALL]:
            yield from _Attribute(LiveAttribute(service, model, slice_name, name)).samples()


def _model_labels(model: str, slice_name: str) -> dict[str, str]:
    return {"model": model} if slice_name == POOLED else {"model": model, "slice": slice_name}


def _sight(service: ServiceSnapshot, snapshot: Snapshot, labels: dict[str, str]) -> Samples:
    if "slice" in labels:
        yield "slice_retired", labels, snapshot.retired
    if not service.catching_up:
        for spot in snapshot.blind_spots:
            about = {"reason": spot.reason, "attribute": spot.attribute, "subject": spot.subject}
            yield "blind_spot", labels | about | {"detail": str(spot)}, 1


def _pipeline(service: ServiceSnapshot) -> Samples:
    tally = service.account
    for outcome, n in tally.events.items():
        if outcome != "read":  # It is the sum of the others.
            yield "events_total", {"outcome": outcome}, n
    # Zeros too: a rate misses the rise of a series that was absent.
    for reason in DropReason:
        if reason is not DropReason.none:
            labels = {"outcome": reason.outcome, "reason": reason.name}
            yield "faults_total", labels, tally.reasons.get(reason.name, 0)
    for fault in CONSEQUENCES:
        yield "set_aside_total", {"fault": fault}, tally.set_aside.get(fault, 0)
    for (source, partition), n in service.lag.items():
        yield "lag_records", {"source": source, "partition": str(partition)}, n
    yield "catching_up", {}, service.catching_up
    yield "rejecting", {}, service.rejecting
    yield "stale", {}, service.stale
    yield "stale_after_seconds", {}, duration(service.config.alerts.stale_after)
    yield "last_event_timestamp_seconds", {}, service.last_event_time
    yield "last_read_timestamp_seconds", {}, service.last_read_at
    yield "last_checkpoint_timestamp_seconds", {}, service.saved_at


def _joins(service: ServiceSnapshot) -> Samples:
    for name, n in service.account.joins.items():
        yield _JOIN_SERIES[name], {}, n
    for outcome, n in service.labels.items():
        if outcome == "waiting":
            yield "labels_waiting", {}, n
        elif outcome != "read":
            yield "labels_total", {"outcome": outcome}, n


class _Attribute:
    """The series of one attribute of one model and slice."""

    def __init__(self, live: LiveAttribute) -> None:
        self._live = live
        self._service = live.service
        self._snapshot = live.snapshot
        self._labels = _model_labels(live.model, live.slice) | {"attribute": live.name}
        self._has_labels = live.service.config.fields.label is not None
        self._rows = shown_groups(live.snapshot, live.name)

    def samples(self) -> Samples:
        live = self._live
        config = self._service.config
        yield from self._alerts()
        if not self._snapshot.retired:
            yield from self._statuses()
            yield from self._obstacles()
        for window in self._snapshot.counts:
            yield from self._figures(window)
            # The pool's counts beside those of its slices would double every sum.
            if not (config.fields.slices and live.slice == POOLED):
                yield from self._counts(window)
        if config.learner and (config.learner.model, config.learner.group) == (live.model, live.name):
            for group in self._rows:
                yield "learner_boundary", self._labels | {"group": group}, self._service.boundaries.get(group)

    def _statuses(self) -> Samples:
        live = self._live
        for group, rules in live.statuses.items():
            for rule, status in rules.items():
                labels = self._labels | {"group": group, "rule": rule}
                if group in live.named_groups:
                    yield "parity_status", labels, STATUSES.index(status)
                if group in self._rows:
                    yield "parity_evidence", labels, self._snapshot.evidence.get((live.name, group, rule), 0)

    def _alerts(self) -> Samples:
        name = self._live.name
        breaches = {(own.group, own.rule): own for own in self._live.breaches}
        drifts = {(own.group, own.rule): own for own in self._snapshot.drifts if own.attribute == name}
        for alert in (*breaches.values(), *drifts.values()):
            labels = self._labels | {"group": alert.group, "rule": alert.rule, "kind": alert.kind}
            yield "alert_info", labels | {"against": alert.against, "detail": str(alert)}, 1
        for (group, rule_name), firing in breaches.items():
            yield "alert_value", self._labels | {"group": group, "rule": rule_name}, firing.current
        if self._service.catching_up:  # A replay must page no one.
            return
        for group, rule in product(self._rows, self._snapshot.policy.rules_for(name)):
            labels = self._labels | {"group": group, "rule": rule.name}
            yield from _breach(breaches.get((group, rule.name)), labels)
            yield "parity_drift", labels, (group, rule.name) in drifts

    def _obstacles(self) -> Samples:
        name = self._live.name
        present = {obstacle.reason for obstacle in self._live.obstacles}
        for reason in REASONS:
            if reason in present:
                yield "obstacle", self._labels | {"reason": reason}, 1
        policy = self._snapshot.policy
        if any(policy.reference_for(rule, name) for rule in policy.rules_for(name)):
            ever = {obstacle.reason for obstacle in self._snapshot.results(ALL)[name].obstacles}
            yield "reference_missing", self._labels, "missing_reference" in ever

    def _counts(self, window: str) -> Samples:
        labels = self._labels | {"window": window}
        cells = self._snapshot.counts[window][self._live.name].cells
        hidden = cells[:, c.DECISIONS].sum(1)
        reserved = {c.RESERVED[row]: row for row in (c.UNKNOWN, c.OVERFLOW)}  # These name no one.
        for group, row in (reserved | self._rows).items():
            if group in reserved or may_show_count(hidden[row], self._snapshot.policy):
                hidden[row] = 0
                for decision, n in zip(_OUTCOMES, cells[row, c.DECISIONS], strict=True):
                    yield "window_decisions", labels | {"group": group, "decision": decision}, n
            if window == ALL:
                yield from self._counters(group, cells[row], group in reserved)
            confusion = cells[row, c.LABELS]
            if self._has_labels and (
                group in reserved or may_show_count(confusion.sum(), self._snapshot.policy)
            ):
                for (label, decision), n in zip(product(_OUTCOMES, repeat=2), confusion, strict=True):
                    yield "window_labels", labels | {"group": group, "label": label, "decision": decision}, n
        yield "hidden_decisions", labels, hidden.sum()
        yield "hidden_groups", labels, (hidden > 0).sum()
        for spelling, n in self._live.result(window).non_answers.items():
            yield "window_non_answers", labels | {"spelling": spelling}, n

    def _counters(self, group: str, cells: Array, is_reserved: bool) -> Samples:
        """A counter must never fall, so a revision leaves the first decision where it was counted."""
        first = cells.take(c.DECISIONS) - cells.take(c.REVISIONS)
        if not (is_reserved or may_show_count(first.sum(), self._snapshot.policy)):
            return
        for decision, n, n_overturned in zip(_OUTCOMES, first, cells.take(c.OVERTURNED), strict=True):
            labels = self._labels | {"group": group, "decision": decision}
            yield "decisions_total", labels, n
            if self._service.config.fields.repeats == "latest":
                yield "overturned_total", labels, n_overturned

    def _figures(self, window: str) -> Samples:
        labels = self._labels | {"window": window}
        result = self._live.result(window)
        measures = [own for own in _GROUP_MEASURES if self._has_labels or own.topic != "labels"]
        for name, group in result.groups.items():
            yield from _measures(group, measures, labels | {"group": name}, "group_bound")
        yield from _measures(result, _GAPS, labels, "gap_bound")


def _breach(breach: Breach | None, labels: Labels) -> Samples:
    is_accepted = breach is not None and breach.accepted is not None
    yield "parity_breach", labels, breach is not None and not is_accepted
    yield "parity_accepted", labels, is_accepted
    yield "parity_breach_step", labels, 0 if breach is None else breach.step


def _measures(
    figures: Figures, measures: list[Measure], labels: dict[str, str], bound_series: str
) -> Samples:
    for measure in measures:
        yield measure.name, labels, figures[measure]
        if measure.bounds_exported and (interval := figures.interval(measure)):
            for bound, value in zip(("low", "high"), interval, strict=True):
                yield bound_series, labels | {"measure": measure.name, "bound": bound}, value
