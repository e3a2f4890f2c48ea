"""The series of a running service: its pipeline, its joins, and each of its models and slices."""

from dataclasses import replace

from streamfair._columns.times import duration
from streamfair.events import DropReason
from streamfair.events.reasons import CONSEQUENCES
from streamfair.results.assessment import POOLED
from streamfair.results.disclosure import shown_groups
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair_connectors.prometheus.attribute import Scope, rule_samples, snapshot_samples
from streamfair_connectors.prometheus.learner import learner_samples
from streamfair_connectors.prometheus.series import Samples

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


def service_samples(service: ServiceSnapshot) -> Samples:
    yield from _pipeline(service)
    yield from _joins(service)
    yield from learner_samples(service)
    yield from rule_samples(service.config.applied_rules)
    for model, slice_name in service.snapshots:
        yield from _model(service, model, slice_name)


def _model(service: ServiceSnapshot, model: str, slice_name: str) -> Samples:
    config = service.config
    # A copy takes the results that it works out away with it, so those of all slices are never held at once.
    snapshot = replace(service.snapshots[model, slice_name])
    labels = {"model": model}
    if slice_name != POOLED:
        labels["slice"] = slice_name
        yield "slice_retired", labels, snapshot.retired
    scope = Scope(
        has_labels=config.fields.label is not None and model not in config.outcome_models,
        # The pool's counts beside those of its slices would double every sum.
        has_counts=not (config.fields.slices and slice_name == POOLED),
        has_revisions=config.fields.repeats == "latest",
        catching_up=service.catching_up,
        rejecting=service.rejecting,
    )
    yield from snapshot_samples(snapshot, labels, scope)
    if config.learner and config.learner.model == model:
        for group in shown_groups(snapshot, config.learner.group):
            about = {"attribute": config.learner.group, "group": group}
            yield "learner_boundary", labels | about, service.boundaries.get(group)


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
    if service.periods:
        yield "period_start_timestamp_seconds", {}, service.periods[-1].start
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
