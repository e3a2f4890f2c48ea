"""The series that set a service's learner beside production, over all slices."""

from collections.abc import Iterator, Mapping

from streamfair.results.changes import Replacement
from streamfair.results.live import live_comparison
from streamfair.results.service_snapshot import ServiceSnapshot

LEARNER_SERIES = {
    "learner_overall_rate_change": "The learner's overall selection rate less production's.",
    "learner_rate_change": "A group's selection rate under the learner less that under production.",
    "learner_limit_met": "1 if the learner meets its limit, 0 if it clearly does not. Absent in between.",
    "learner_best_ratio": "The highest ratio that the learner has held over a few thousand decisions.",
    "learner_unverifiable_share": "The share of the learner's favorable decisions that have no label.",
    "learner_precision_bound": "The ends between which the learner's precision lies, whatever those labels.",
    "learner_restating_feature": "1 for each feature of the learner that restates a protected attribute.",
}

_Samples = Iterator[tuple[str, Mapping[str, str], float | None]]


def learner_samples(service: ServiceSnapshot) -> _Samples:
    spec = service.config.learner
    if spec is None or service.learner is None:
        return
    model = {"model": spec.model}
    labels = model | {"attribute": spec.group}
    for own in service.learner.restatements:
        yield "learner_restating_feature", model | {"attribute": own.attribute, "subject": own.feature}, 1
    yield "learner_best_ratio", labels, service.learner.best_ratio
    approvals = None  # They are counted since the start, so every window has the same.
    for window in service.config.monitor_spec(spec.model).window_names:
        if comparison := live_comparison(service, window):
            yield from _changes(comparison.change, labels | {"window": window})
            approvals = comparison.change.approvals
    if approvals:
        yield "learner_unverifiable_share", model, approvals.unverifiable
        for bound, value in zip(("low", "high"), approvals.precision_bounds, strict=True):
            yield "learner_precision_bound", model | {"bound": bound}, value


def _changes(change: Replacement, labels: dict[str, str]) -> _Samples:
    yield "learner_overall_rate_change", labels, change.selection_rate.difference
    yield "learner_limit_met", labels, change.verdict.met
    for group, rate in change.groups.items():
        yield "learner_rate_change", labels | {"group": group}, rate.difference
