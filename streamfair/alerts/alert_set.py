"""All the alerts of one monitor: every rule on every attribute, under one false-alarm budget."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, UNKNOWN
from streamfair.alerts import tables
from streamfair.alerts.blindness import BlindSpots, Topic
from streamfair.alerts.contrasts.tracker import ContrastTracker, ProbableGroups
from streamfair.alerts.events import AlertEvents, Stamps
from streamfair.alerts.looks import LOOK
from streamfair.alerts.measures import Measures
from streamfair.alerts.records import Blindness, Breach, Drift, Moment, Transition
from streamfair.alerts.settings import AlertSettings, make_trackers
from streamfair.alerts.trackers import HasGroups, RateTracker, RuleTracker
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import KINDS, cells_by_kind, is_labeled, is_late
from streamfair.metrics.rates import RATES, are_selective
from streamfair.state import State

MAX_TRANSITIONS = 10_000  # kept for a caller that never drains them
_MAX_HELD_EVENTS = 65_536
_MAX_HELD_BATCHES = 1_000


class AlertSet:
    """Holds events back, and weighs them in bulk up to the last whole hundred whenever alerts are read."""

    def __init__(
        self,
        attributes: Mapping[str, HasGroups],
        settings: AlertSettings,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._attributes = dict(attributes) | {
            name: ProbableGroups(attributes[name], *own)
            for name, own in settings.probable.items()
            if name in attributes
        }
        self._wall_clock = wall_clock
        self._is_on = settings.budget.chance > 0
        self._rates = make_trackers(self._attributes, settings) if self._is_on else []
        self._rules = [rule for rate in self._rates for rule in rate.rules]
        self._finds_blind_spots = self._is_on and settings.finds_blind_spots
        expected = _expected_groups(self._rules, settings.declared)
        self._expected = {own: expected[own] for own in expected if own.attribute not in settings.probable}
        self._needs_measures = any(isinstance(rate, ContrastTracker) for rate in self._rates)
        self._controls = settings.policy.controls
        self._n_shares = {part: len(names) for part, names in settings.probable.values()}
        self._blind_spots = BlindSpots()
        self._held: list[AlertEvents] = []
        self._n_held = 0
        self._held_counts: Array | None = None  # of the held rows, from the first row that has a count
        self._counted_at = wall_clock()
        self._now = Moment(0, None)
        self._production_kinds = np.zeros(len(KINDS))  # how many events of each kind there have been
        self._transitions: deque[Transition] = deque(maxlen=MAX_TRANSITIONS)

    def add(self, batch: EventBatch, groups: Mapping[str, Array]) -> None:
        """Take events and their groups' rows. A batch that is not ordered is one look."""
        if not self._is_on:
            return
        events = AlertEvents.of(batch, groups, self._measures(batch))
        if not batch.ordered:
            multiplicity = np.ones(len(batch)) if batch.multiplicity is None else batch.multiplicity
            self._weigh(events, multiplicity[batch.is_original])
            return
        if batch.multiplicity is not None or self._held_counts is not None:
            self._hold_counts(batch)
        self._held.append(events)
        self._n_held += len(events)
        if self._n_held >= _MAX_HELD_EVENTS or len(self._held) >= _MAX_HELD_BATCHES:
            self._weigh_held()

    def _hold_counts(self, batch: EventBatch) -> None:
        earlier = np.ones(self._n_held) if self._held_counts is None else self._held_counts
        counts = np.ones(len(batch)) if batch.multiplicity is None else batch.multiplicity
        self._held_counts = np.concatenate([earlier, counts[batch.is_original]])
        self._counted_at = self._wall_clock()

    def end_table(self) -> None:
        """Weigh all counted rows that are held, since their last table is whole."""
        if self._held_counts is not None and self._n_held:
            self._weigh_held()
            self._weigh(self._held.pop(), self._held_counts)
            self._held_counts = np.zeros(0)
            self._n_held = 0

    def _measures(self, batch: EventBatch) -> Measures | None:
        return Measures.of(batch, self._controls, self._n_shares) if self._needs_measures else None

    def is_due(self, n_more: int) -> bool:
        """Whether alerts could change if that many more events were added."""
        least = LOOK if self._held_counts is None else 1
        return self._is_on and self._n_held + n_more >= least

    def update(self) -> None:
        """Bring the alerts up to date with the events and with the date."""
        if self.is_due(0):
            self._weigh_held()
        now = self._wall_clock()
        if now - self._counted_at >= tables.PATIENCE:
            self.end_table()
        for rate in self._rates:
            self._transitions += [Transition("firing", self._now, breach) for breach in rate.review(now)]

    def _weigh_held(self) -> None:
        events = AlertEvents.concat(self._held)
        counts = self._held_counts
        ends = [len(events) // LOOK * LOOK] if counts is None else tables.look_ends(events.time, counts)
        n_whole = max(ends, default=0)
        self._held = [events[np.arange(n_whole, len(events))]]  # A slice would keep all of them in memory.
        self._n_held -= n_whole
        self._held_counts = None if counts is None else counts[n_whole:].copy()
        for start, end in pairwise([0, *ends]):
            self._weigh(events[start:end], None if counts is None else counts[start:end])

    def _weigh(self, events: AlertEvents, multiplicity: Array | None) -> None:
        if not len(events):
            return
        stamps = Stamps.after(self._now.event, events.time, multiplicity)
        self._now = stamps.moment(-1)
        is_selective = None
        if any(RATES[rate.measure].needs_labeled_denials for rate in self._rates if rate.measure in RATES):
            is_selective = self._find_selective(events.production_kind, multiplicity)
        transitions = self._find_blind_spots(events, stamps) if self._finds_blind_spots else []
        now = self._wall_clock()
        for rate in self._rates:
            transitions += rate.update(events, stamps, is_selective, now)
        self._transitions += sorted(transitions, key=lambda change: (change.at.event, _order(change.alert)))

    def _find_selective(self, kinds: Array, multiplicity: Array | None) -> Array:
        """Which events came while only approvals were getting labels, as judged after each hundred."""
        size = LOOK if multiplicity is None else len(kinds)
        n_blocks = len(kinds) // size
        places = np.repeat(np.arange(n_blocks) * len(KINDS), size) + kinds
        counts = np.bincount(places, multiplicity, n_blocks * len(KINDS)).reshape(n_blocks, len(KINDS))
        running = self._production_kinds + counts.cumsum(0)
        self._production_kinds = running[-1].copy()
        return np.repeat(are_selective(running @ cells_by_kind()), size)

    def _find_blind_spots(self, events: AlertEvents, stamps: Stamps) -> list[Transition]:
        spots = self._blind_spots
        transitions = spots.watch_presence(
            Topic("silent_labels"), "no label has come", is_labeled(events.kind), stamps
        )
        late = is_late(events.kind)
        if late.any():
            events = events[~late]
            stamps = stamps.select(~late)
        for name, rows in events.groups.items():
            topic = Topic("unknown_groups", name)
            transitions += spots.watch_share(topic, f"{name} is unknown", rows == UNKNOWN, stamps)
        for topic, is_reference in self._expected.items():
            row = self._attributes[topic.attribute].groups.find(topic.subject)
            is_present = np.zeros(len(events), bool) if row is None else events.groups[topic.attribute] == row
            role = "reference" if is_reference else "declared"
            what = f"{topic.attribute} {topic.subject}, a {role} group, has not appeared"
            transitions += spots.watch_presence(topic, what, is_present, stamps, is_required=is_reference)
        return transitions

    def lapse(self) -> None:
        """End every alert with no verdict. Evidence that has led to none yet is kept."""
        self.update()
        for rule in self._rules:
            self._transitions += rule.lapse(self._now)
        for topic in self._blind_spots.topics:
            self._transitions += self._blind_spots.drop(topic, self._now)

    @property
    def breaches(self) -> list[Breach]:
        now = self._wall_clock()
        return sorted((breach for rate in self._rates for breach in rate.breaches(now)), key=_order)

    @property
    def drifts(self) -> list[Drift]:
        return sorted((drift for rule in self._rules for drift in rule.drift.firing.values()), key=_order)

    @property
    def blind_spots(self) -> list[Blindness]:
        unconfirmed = (spot for rule in self._rules for spot in rule.backstop.firing.values())
        return [*self._blind_spots.firing.values(), *sorted(unconfirmed, key=_order)]

    def evidence(self) -> dict[tuple[str, str, str], float]:
        """By attribute, group and rule, the progress toward a breach from 0, which is left out, to 1."""
        evidence = {}
        for rule in self._rules:
            names = self._attributes[rule.attribute].groups.group_names()[FIRST_GROUP:]
            for name, progress in zip(names, rule.breach.progress().round(3).tolist(), strict=False):
                if name is not None and progress:
                    evidence[rule.attribute, name, rule.rule.name] = progress
        return evidence

    def held_gaps(self) -> frozenset[tuple[str, str, str]]:
        now = self._wall_clock()
        plain = (rate for rate in self._rates if isinstance(rate, RateTracker))
        return frozenset(gap for rate in plain for gap in rate.held_gaps(now))

    def drain(self) -> list[Transition]:
        transitions = list(self._transitions)
        self._transitions.clear()
        return transitions

    def state(self) -> State:
        if self._held:
            self._weigh_held()
        measures = self._held[0].measures if self._n_held else None
        return {
            "event": self._now.event,
            "time": self._now.time,
            "held": self._held[0].state() if self._n_held else None,
            "held_measures": measures and {self._layout: measures.state()},
            "held_counts": self._held_counts,
            "production_kinds": self._production_kinds,
            "series": {rate.key: rate.series.state() for rate in self._rates},
            "rules": {rule.key: rule.state() for rule in self._rules},
            "blind_spots": self._blind_spots.state(),
            "transitions": msgspec.to_builtins(list(self._transitions)),
        }

    def restore(self, state: State) -> None:
        """Continue from a state. New or changed rules start afresh, and alerts that no longer apply lapse."""
        self._now = Moment(state["event"], state["time"])
        self._held = [self._restore_held(state)] if state["held"] else []
        self._n_held = sum(map(len, self._held))
        self._held_counts = state.get("held_counts")
        self._production_kinds = state["production_kinds"].copy()
        self._transitions.clear()
        self._transitions += msgspec.convert(state["transitions"], list[Transition])
        for rate in self._rates:
            if rate.key in state["series"]:
                rate.series.restore(state["series"][rate.key])
        saved_rules = dict(state["rules"])
        for rule in self._rules:
            if rule.key in saved_rules:
                rule.restore(saved_rules.pop(rule.key))
                self._transitions += rule.lapse(self._now, self._attributes[rule.attribute].groups)
        for removed in saved_rules.values():
            self._transitions += [Transition("lapsed", self._now, alert) for alert in _stored_alerts(removed)]
        self._blind_spots.restore(state["blind_spots"])
        for topic in self._blind_spots.topics:
            if not self._is_watched(topic):
                self._transitions += self._blind_spots.drop(topic, self._now)

    @property
    def _layout(self) -> str:
        """What the columns of its measures stand for."""
        return msgspec.json.encode([self._controls, self._n_shares]).decode()

    def _restore_held(self, state: State) -> AlertEvents:
        """Events that were held under other settings have no amounts, controls or shares."""
        events = AlertEvents.from_state(state["held"], list(self._attributes))
        stored = (state.get("held_measures") or {}).get(self._layout)
        if stored and self._needs_measures:
            return replace(events, measures=Measures.from_state(stored))
        return replace(events, measures=self._measures(EventBatch.of_kinds(events.kind)))

    def _is_watched(self, topic: Topic) -> bool:
        unknown_groups = [Topic("unknown_groups", name) for name in self._attributes]
        return self._finds_blind_spots and topic in (Topic("silent_labels"), *unknown_groups, *self._expected)


def _expected_groups(
    rules: Iterable[RuleTracker], declared: Mapping[str, Sequence[str]]
) -> dict[Topic, bool]:
    """The groups whose absence is a blind spot, and whether each is a reference."""
    groups = {Topic("missing_group", name, group): False for name in declared for group in declared[name]}
    return groups | {
        Topic("missing_group", rule.attribute, rule.reference): True for rule in rules if rule.reference
    }


def _stored_alerts(rule: State) -> list[Breach | Drift | Blindness]:
    breaches = [breach for ladder in rule["breach"]["firing"].values() for breach in ladder["steps"]]
    others = [*rule["drift"]["firing"].values(), *rule["backstop"]["firing"].values()]
    return msgspec.convert([*breaches, *others], list[Breach | Drift | Blindness])


def _order(alert: Breach | Drift | Blindness) -> tuple[str, ...]:
    if isinstance(alert, Blindness):
        return alert.attribute, alert.reason, alert.subject, alert.kind
    return alert.attribute, alert.rule, alert.group, alert.kind
