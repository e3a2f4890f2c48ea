"""The series of one monitor's snapshot, which a service and a `Collector` both export.

What is undefined, or rests on fewer events than the minimum group size, is left out: many people can read a
Prometheus.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts import Breach
from streamfair.metrics import Rule
from streamfair.metrics import counts as c
from streamfair.metrics.obstacles import REASONS
from streamfair.metrics.registry import Measure
from streamfair.metrics.results import Figures
from streamfair.metrics.rules import STATUSES
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results.disclosure import has_figures, may_show_count, shown_groups
from streamfair.results.live import AttributeView
from streamfair_connectors.prometheus.adjusted import adjusted_samples
from streamfair_connectors.prometheus.series import (
    EXPORTED_AMOUNTS,
    EXPORTED_GAPS,
    EXPORTED_MEASURES,
    Labels,
    Samples,
)

_OUTCOMES = ("unfavorable", "favorable")


@dataclass(frozen=True)
class Scope:
    """What decides which of a snapshot's series exist, besides the snapshot."""

    has_labels: bool
    has_counts: bool = True
    has_revisions: bool = False
    catching_up: bool = False
    rejecting: bool = False


def rule_samples(rules: Iterable[Rule]) -> Samples:
    for rule in rules:
        yield "rule_limit", {"rule": rule.name, "measure": rule.measure, "scale": rule.scale}, rule.limit


def snapshot_samples(snapshot: Snapshot, labels: dict[str, str], scope: Scope) -> Samples:
    """`labels` name the snapshot's model and slice."""
    if not scope.catching_up:
        for spot in snapshot.blind_spots:
            about = {"reason": spot.reason, "attribute": spot.attribute, "subject": spot.subject}
            yield "blind_spot", labels | about | {"detail": str(spot)}, 1
    for name in snapshot.counts[ALL]:
        yield from _Attribute(AttributeView(snapshot, name, scope.rejecting), labels, scope).samples()


class _Attribute:
    """The series of one attribute of one model and slice."""

    def __init__(self, live: AttributeView, labels: dict[str, str], scope: Scope) -> None:
        self._live = live
        self._scope = scope
        self._snapshot = live.snapshot
        self._labels = labels | {"attribute": live.name}
        self._shown = shown_groups(live.snapshot, live.name)

    def samples(self) -> Samples:
        yield from self._alerts()
        if not self._snapshot.retired:
            yield from self._statuses()
            yield from self._obstacles()
        for window in self._snapshot.counts:
            if has_figures(self._snapshot.counts[window][self._live.name], self._snapshot.policy):
                yield from self._figures(window)
            if self._scope.has_counts:
                yield from self._counts(window)

    def _statuses(self) -> Samples:
        live = self._live
        for group in sorted(live.named_groups, key=str.casefold):
            for rule, status in live.statuses.get(group, {}).items():
                labels = self._labels | {"group": group, "rule": rule}
                yield "parity_status", labels, STATUSES.index(status)
                if group in self._shown:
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
        if self._scope.catching_up:  # A replay must page no one.
            return
        for group, rule in product(self._shown, self._snapshot.policy.rules_for(name)):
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
        counts = self._snapshot.counts[window][self._live.name]
        # Probable groups have rows only where someone has a share in them. The others get a row of zeros.
        cells = np.vstack([counts.cells, np.zeros(c.WIDTH)])
        hidden = np.append(counts.sizes, 0)
        rows = {group: row for row, group in enumerate(counts.groups)}
        reserved = {c.RESERVED[row]: row for row in (c.UNKNOWN, c.OVERFLOW)}  # These name no one.
        for group, row in (reserved | {group: rows.get(group, -1) for group in self._shown}).items():
            if group in reserved or may_show_count(hidden[row], self._snapshot.policy):
                hidden[row] = 0
                for decision, n in self._by_decision(cells[row, c.DECISIONS]):
                    yield "window_decisions", labels | {"group": group, "decision": decision}, n
            if window == ALL:
                yield from self._counters(group, cells[row], group in reserved)
            confusion = cells[row, c.LABELS]
            if self._scope.has_labels and (
                group in reserved or may_show_count(confusion.sum(), self._snapshot.policy)
            ):
                for (label, decision), n in zip(product(_OUTCOMES, repeat=2), confusion, strict=True):
                    yield "window_labels", labels | {"group": group, "label": label, "decision": decision}, n
        yield "hidden_decisions", labels, hidden.sum()
        yield "hidden_groups", labels, (hidden > 0).sum()
        if counts.non_answers:
            for spelling, n in self._live.result(window).non_answers.items():
                yield "window_non_answers", labels | {"spelling": spelling}, n

    def _counters(self, group: str, cells: Array, is_reserved: bool) -> Samples:
        """A counter must never fall, so a revision leaves the first decision where it was counted."""
        first = cells.take(c.DECISIONS) - cells.take(c.REVISIONS)
        if not (is_reserved or may_show_count(first.sum(), self._snapshot.policy)):
            return
        for decision, n in self._by_decision(first):
            yield "decisions_total", self._labels | {"group": group, "decision": decision}, n
        for decision, n in self._by_decision(cells.take(c.OVERTURNED)) if self._scope.has_revisions else ():
            yield "overturned_total", self._labels | {"group": group, "decision": decision}, n

    def _by_decision(self, counts: Array) -> Iterable[tuple[str, float]]:
        if not self._snapshot.policy.has_decisions:
            return [("none", counts.sum())]
        return zip(_OUTCOMES, counts, strict=True)

    def _figures(self, window: str) -> Samples:
        labels = self._labels | {"window": window}
        result = self._live.result(window)
        measures = [own for own in EXPORTED_MEASURES if self._scope.has_labels or own.topic != "labels"]
        if result.amount:
            measures += EXPORTED_AMOUNTS
        for name, group in result.groups.items():
            yield from _measures(group, measures, labels | {"group": name}, "group_bound")
        yield from _measures(result, EXPORTED_GAPS, labels, "gap_bound")
        if result.adjusted:
            yield from adjusted_samples(result.adjusted, labels)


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
