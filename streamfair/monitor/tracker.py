"""Count one model's checked events by attribute and window, and run its alerts on them."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.clock import Clock
from streamfair._columns.groups import UNKNOWN
from streamfair.alerts import Transition
from streamfair.alerts.explained import make_alerts
from streamfair.errors import InputError
from streamfair.metrics import EventBatch, Rule
from streamfair.metrics.rates import RATES, selective_labels
from streamfair.metrics.registry import GROUP_MEASURES
from streamfair.metrics.windows import ALL, Now, Times
from streamfair.monitor.attribute import Attribute, Grouped
from streamfair.monitor.persons import PersonMemory
from streamfair.monitor.snapshot import Snapshot
from streamfair.monitor.spec import MonitorSpec
from streamfair.state import State

_PIECE = 200_000  # events


class Absence(NamedTuple):
    """A span of event time whose decisions an attribute did not count."""

    after: float
    until: float


class Tracker:
    """What `Monitor` and the service both count with. It checks no input and takes no lock."""

    def __init__(
        self,
        spec: MonitorSpec,
        wall_clock: Callable[[], float] = time.time,
        absences: Mapping[str, Sequence[Absence]] | None = None,
    ) -> None:
        self.spec = spec
        self.attributes = {name: Attribute(name, spec) for name in spec.attributes}
        self.alerts = make_alerts(self.attributes, spec.alert_settings(), spec.context, wall_clock)
        self.persons = PersonMemory()
        self.counted = 0
        self._wall_clock = wall_clock
        self._absences = absences or {}  # by attribute
        self._clock = Clock()
        self._label_clock = Clock()
        self._evidence_after: dict[str, float] = {}  # by attribute, the time at which it last started afresh
        self._dormant: State = {}  # restored attributes that it no longer has, kept in case they return

    def add(self, batch: EventBatch, groups: Mapping[str, Any]) -> dict[str, Grouped]:
        """Count events, given a column of groups for each attribute that is no intersection.

        Returns them as each attribute counted them.
        """
        return self.add_rows(batch, self._rows_of(groups))

    def add_in_pieces(self, batch: EventBatch, groups: Mapping[str, Any]) -> None:
        """Like `add`, for a batch of any length, whose working arrays would outgrow the processor's cache."""
        rows = self._rows_of(groups)
        for start in range(0, len(batch), _PIECE):
            piece = slice(start, start + _PIECE)
            self.add_rows(batch[piece], {name: own[piece] for name, own in rows.items()})

    def _rows_of(self, groups: Mapping[str, Any]) -> dict[str, Array]:
        return {name: self.attributes[name].groups.rows_of(groups[name]) for name in self.spec.columns}

    def add_rows(self, batch: EventBatch, column_rows: Mapping[str, Array]) -> dict[str, Grouped]:
        """Like `add`, for groups that have been looked up already."""
        batch, column_rows = self._sized(batch, column_rows)
        if self.spec.categories and batch.covariates:
            coded = {name: batch.covariate(name).as_categories() for name in self.spec.categories}
            batch = replace(batch, covariates={**batch.covariates, **coded})
        if batch.decision_visit is None:
            batch = self.persons.annotate(batch)
        rows = dict(column_rows)
        for name, parts in self.spec.attributes.items():
            if len(parts) > 1:
                rows[name] = self._intersect(name, parts, rows)
        wall_time = self._wall_clock()
        if self.spec.has_spans and batch.ordered:
            self._advance_clocks(batch, wall_time)
        times = _times(self._clock.settled, self._label_clock.settled, wall_time)
        current = self._current_rows(batch)
        grouped = {}
        for name, attribute in self.attributes.items():
            own = batch
            if (is_uncounted := _amends_uncounted(batch, self._absences.get(name, ()))) is not None:
                current[name] = ~is_uncounted & current.get(name, True)
                own = batch.without_people(is_uncounted)
            grouped[name] = attribute.add(own, rows[name], times, current.get(name))
        compared = {name: own.summands.rows for name, own in grouped.items()}
        for name in compared.keys() & current.keys():
            compared[name] = np.where(current[name], compared[name], UNKNOWN)
        self.alerts.add(batch, compared)
        self.counted += batch.n_decisions
        return grouped

    def _current_rows(self, batch: EventBatch) -> dict[str, Array]:
        """By attribute that started afresh, the rows that are no label or revision of an earlier decision.

        The others are counted in the totals alone.
        """
        if batch.decided_at is None:
            return {}
        return {
            name: batch.is_new_decision | ~(batch.decided_at <= after)
            for name, after in self._evidence_after.items()
        }

    def _sized(self, batch: EventBatch, rows: Mapping[str, Array]) -> tuple[EventBatch, Mapping[str, Array]]:
        """Leave out rows that stand for no one. From its first weight on, a tracker gives every row one."""
        if batch.weight is not None and not self.spec.weighted:
            self._start_weighing()
        if batch.weight is None and self.spec.weighted:
            batch = replace(batch, weight=np.ones(len(batch)))
        given = [sizes for sizes in (batch.multiplicity, batch.weight) if sizes is not None]
        kept = np.all([sizes != 0 for sizes in given], axis=0)
        return (batch, rows) if kept.all() else (batch[kept], {name: own[kept] for name, own in rows.items()})

    def _start_weighing(self) -> None:
        self.spec = replace(self.spec, weighted=True)
        earlier = self.alerts.state()
        self.alerts = make_alerts(
            self.attributes, self.spec.alert_settings(), self.spec.context, self._wall_clock
        )
        self.alerts.restore(earlier)

    def _advance_clocks(self, batch: EventBatch, wall_time: float) -> None:
        assert batch.time is not None
        self._clock.advance(batch.time[batch.is_new_decision], wall_time)
        if batch.late is not None:
            self._label_clock.advance(batch.time[batch.is_original & batch.late], wall_time)

    @property
    def latest_time(self) -> float:
        """The time of its latest decisions, if any window is a span of time, or else minus infinity."""
        return self._clock.latest

    def set_clocks(self, decisions: Clock, labels: Clock) -> None:
        """Take the time from the runner, since merged events have no order to tell it by."""
        self._clock.restore(decisions.state())
        self._label_clock.restore(labels.state())

    def _intersect(self, name: str, parts: tuple[str, ...], rows: Mapping[str, Array]) -> Array:
        """Look each distinct combination of groups up once."""
        names = [self.attributes[part].groups.names for part in parts]
        shape = [len(own) for own in names]
        codes, distinct = factorize(np.ravel_multi_index([rows[part] for part in parts], shape))
        combinations = zip(*np.unravel_index(np.array(distinct, np.intp), shape), strict=True)
        index = self.attributes[name].groups
        found = [
            index[tuple(own[row] for own, row in zip(names, combination, strict=True))]
            for combination in combinations
        ]
        crossed: Array = np.array(found, np.intp)[codes]
        return crossed

    def retire(self) -> None:
        """Empty the windows, and let the alerts lapse. The totals stay."""
        self.alerts.lapse()
        self._empty_windows(self.spec.attributes)

    def _empty_windows(self, attributes: Collection[str]) -> None:
        for name in attributes:
            state = _without_windows(self.attributes[name].state())
            self.attributes[name] = Attribute(name, self.spec)
            self.attributes[name].restore(state)

    def restart_evidence(self, attributes: Collection[str], of_labels: bool, after: float) -> None:
        """Start afresh at the event time `after`: on some attributes, and `of_labels` on all.

        Their windows are emptied too, since statuses go by a window, which must not mix two meanings.

        Alerts that lack a rule or an attribute drop its evidence as they are restored, so the state is passed
        through such alerts.
        """
        if not (attributes or of_labels):
            return
        self._empty_windows(self.spec.attributes if of_labels else attributes)
        self._dormant = {name: _without_windows(state) for name, state in self._dormant.items()}
        settings = self.spec.alert_settings()
        rules = tuple(rule for rule in settings.policy.rules if not (of_labels and _needs_labels(rule)))
        others = {name: own for name, own in self.attributes.items() if name not in attributes}
        fewer = replace(settings, policy=replace(settings.policy, rules=rules))
        rest = make_alerts(others, fewer, self.spec.context, self._wall_clock)
        rest.restore(self.alerts.state())
        self.alerts = make_alerts(self.attributes, settings, self.spec.context, self._wall_clock)
        self.alerts.restore(rest.state())
        self._evidence_after |= dict.fromkeys(attributes, after)

    def drain_transitions(self) -> list[Transition]:
        """The alerts that began or ended since the last call, in stream order."""
        self.alerts.update()
        return self.alerts.drain()

    def snapshot(self, window: str | None = None, until: float | None = None) -> Snapshot:
        """The counts as they stand. Spans of time end at `until`, by default the latest decision's time."""
        names = self.spec.window_names
        shown = names[0] if window is None else window
        if shown not in names:
            raise InputError(f"There is no window {window!r}. Use one of: {', '.join(names)}.")
        end = self._clock.latest if until is None else until
        times = _times(end, self._label_clock.latest, self._wall_clock())
        counts = {
            size: {name: attribute.counts(size, times) for name, attribute in self.attributes.items()}
            for size in names
        }
        self.alerts.update()
        return Snapshot(
            counts=counts,
            window=shown,
            policy=self.spec.policy,
            counted=self.counted,
            selective=any(selective_labels(total.cells) for total in counts[ALL].values()),
            declared={name: attribute.declared for name, attribute in self.attributes.items()},
            breaches=self.alerts.breaches,
            drifts=self.alerts.drifts,
            blind_spots=self.alerts.blind_spots,
            evidence=self.alerts.evidence(),
            held_gaps=self.alerts.held_gaps(),
            context=self.spec.context,
        )

    def merge(self, other: "Tracker") -> None:
        """Add the counts of a tracker with the same attributes and windows. The alerts stay as they are."""
        for name, attribute in self.attributes.items():
            attribute.merge(other.attributes[name])
        self._clock.catch_up_with(other._clock)
        self._label_clock.catch_up_with(other._label_clock)
        self.counted += other.counted

    def state(self) -> State:
        """All that has been counted. The arrays are the live ones, not copies."""
        attributes = {name: attribute.state() for name, attribute in self.attributes.items()}
        return {
            "counted": self.counted,
            "attributes": self._dormant | attributes,
            "clock": self._clock.state(),
            "label_clock": self._label_clock.state(),
            "alerts": self.alerts.state(),
            "evidence_after": dict(self._evidence_after),
            "persons": self.persons.state(),
        }

    def restore(self, state: State) -> None:
        """Continue from a state. Attributes, windows and rules that it lacks start afresh."""
        self.counted = state["counted"]
        self._dormant = dict(state["attributes"])
        for name in self.attributes.keys() & self._dormant.keys():
            self.attributes[name].restore(self._dormant.pop(name))
        self._clock.restore(state["clock"])
        self._label_clock.restore(state["label_clock"])
        self.alerts.restore(state["alerts"])
        self._evidence_after = dict(state.get("evidence_after", {}))
        if state["persons"]:
            self.persons.restore(state["persons"])


def forget_in_state(state: State, person_hashes: Array) -> None:
    """Erase some persons from a tracker's stored state."""
    if state["persons"]:
        memory = PersonMemory()
        memory.restore(state["persons"])
        memory.forget(person_hashes)
        state["persons"] = memory.state()


def _amends_uncounted(batch: EventBatch, absences: Sequence[Absence]) -> Array | None:
    """The labels and revisions of decisions from an attribute's absences, if there are any."""
    if batch.decided_at is None or not absences:
        return None
    inside = [(after < batch.decided_at) & (batch.decided_at <= until) for after, until in absences]
    rows: Array = np.any(inside, axis=0) & ~batch.is_new_decision
    return rows if rows.any() else None


def _without_windows(attribute: State) -> State:
    """An attribute's state, from which it is restored with its totals alone."""
    sums = attribute.get("sums")
    return attribute | {"decisions": {}, "sums": sums and sums | {"decisions": {}}}


def _needs_labels(rule: Rule) -> bool:
    return rule.measure in RATES and GROUP_MEASURES[rule.measure].topic == "labels"


def _times(decisions: float, labels: float, wall: float) -> Times:
    """Labels may run ahead of the decisions' clock but never behind it, so a dead feed's windows empty."""
    return Times(Now(decisions, wall), Now(max(decisions, labels), wall))
