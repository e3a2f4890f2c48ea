"""The alerts of a monitor that has context: each breach and each drift gains its explanation."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, UNKNOWN
from streamfair.alerts.alert_set import AlertSet
from streamfair.alerts.context import ContextMemory, Slotted
from streamfair.alerts.explaining import Explainer
from streamfair.alerts.records import Blindness, Breach, Drift, Transition
from streamfair.alerts.settings import AlertSettings
from streamfair.alerts.subjects import SUBJECTS, Subject, first_decisions, outcomes
from streamfair.alerts.trackers import HasGroups
from streamfair.explain.explanation import Explanation
from streamfair.explain.fences import Fences
from streamfair.explain.slots import SAMPLE, Slots
from streamfair.metrics import EventBatch
from streamfair.state import State

STEP = SAMPLE  # decisions from one remembered moment to the next. The first step only sets the ranges.
_REVIEW = 256 * STEP  # decisions from one review of the explanations to the next; it divides an epoch
# Early on they come sooner, or the moments around a short time before a breach would have thinned out.
# The first comes soon enough that little is lost if it renews the slots.
_EARLY_REVIEWS = (10 * STEP, *range(_REVIEW // 4, 2 * _REVIEW, _REVIEW // 4))
# The books of codes are revised at each review, and at these numbers of decisions, while they grow fastest.
_EARLY_REVISIONS = tuple(STEP * steps for steps in (1, 2, 4, 7, 16, 24, 32, 48))
_SETTLING = 4_000  # events after an alarm, and at least twice its delay, until its explanation is final
_MAX_ENDED = 100  # cases that are kept for reports

Topic = tuple[str, str, str, str]  # a kind of alert, an attribute, a group and a rule
CaseKey = tuple[str, str, str, str, int]  # and the event of the alarm
_Alert = TypeVar("_Alert", bound=Breach | Drift)


class Case(msgspec.Struct):
    """One alert. Its time before reaches back to `not_before`, when its group last changed its step."""

    settles_at: int
    not_before: int
    explanation: Explanation | None = None
    explained_at: int = 0
    is_final: bool = False

    def needs_standings_kept(self, position: int) -> bool:
        """Standings that took in a change of treatment would pass it off as one of mix."""
        if self.explanation is None:
            return position < self.settles_at
        return self.explanation.basis == "change" and not self.is_final

    def settle(self, position: int) -> None:
        """A standing gap whose cause cannot be told stays open, since more codes will come to be known."""
        why = self.explanation
        is_told = why is not None and (why.basis == "change" or why.mix is not None)
        self.is_final = is_told and position >= self.settles_at


class ExplainedAlertSet(AlertSet):
    """An explanation draws on all events so far until a review finds it settled, and then stays as it is.

    Reviews fall on fixed numbers of decisions, so neither batches nor restarts have a say in what it says.
    """

    def __init__(
        self,
        attributes: Mapping[str, HasGroups],
        settings: AlertSettings,
        columns: Sequence[str],
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        super().__init__(attributes, settings, wall_clock)
        self._columns = sorted(set(columns))
        self._policy = settings.policy
        self._slots = Slots(self._columns)
        self._fences = Fences()
        self._memories = {
            key: ContextMemory(of_amounts=key[1] == "amounts") for key in _remembered(attributes, settings)
        }
        self._n_decisions = 0
        self._cases: dict[CaseKey, Case] = {}
        self._moved_at: dict[Topic, int] = {}
        self._n_explained = 0  # of the transitions that wait to be drained

    @property
    def _position(self) -> int:
        return self._now.event + (self._n_held if self._held_counts is None else int(self._held_counts.sum()))

    def add(self, batch: EventBatch, groups: Mapping[str, Array]) -> None:
        counted = self._n_decisions + np.cumsum(np.append(0, _sizes(batch)), dtype=np.int64)
        events = self._position + np.cumsum(_n_events(batch))
        due = _stops(self._n_decisions, int(counted[-1]))
        for start, end in pairwise([0, *np.searchsorted(counted, due).tolist(), len(batch)]):
            part = batch[start:end] if due else batch
            own = {name: rows[start:end] for name, rows in groups.items()}
            self._remember(part, own, counted[start : end + 1], events[start:end])
            if batch.ordered:
                super().add(part, own)
                self._review_if_due(int(counted[end]))
        if not batch.ordered:
            super().add(batch, groups)
            self._review_if_due(int(counted[-1]))

    def _remember(
        self, batch: EventBatch, groups: Mapping[str, Array], counted: Array, events: Array
    ) -> None:
        """`counted` has the decisions before the first row and after each, and `events` each row's number."""
        steps = counted // STEP
        ends = events[np.diff(steps) > 0]
        subjects = {subject for _, subject in self._memories}
        by_subject = {subject: outcomes(subject, batch, self._fences) for subject in subjects}
        is_used = np.any([own.is_counted for own in by_subject.values()], 0)
        used = slice(None) if is_used.all() else np.flatnonzero(is_used)
        batch = batch if is_used.all() else batch[used]
        slots = np.array([self._slots(name, batch.covariate(name)) for name in self._columns])
        slotted = Slotted(batch, slots, steps[:-1][used] - steps[0], events[used])
        for (name, subject), memory in self._memories.items():
            is_counted, values = by_subject[subject]
            rows = np.where(is_counted & (steps[:-1] > 0), groups[name], UNKNOWN)
            memory.add(slotted, rows[used], values[used], self._slots, ends)

    def _review_if_due(self, n_decisions: int) -> None:
        before, self._n_decisions = self._n_decisions, n_decisions
        if not _stops(before, n_decisions):
            return
        self.update()
        self._explain_transitions()
        is_review = bool(_reviews(before, n_decisions))
        if is_review and self._renew_slots():
            return
        firing = self._firing()
        if is_review:
            self._review(firing)
        unsettled = {
            _memory_key(alert) for alert in firing if self._case(alert).needs_standings_kept(self._position)
        }
        for key, memory in self._memories.items():
            memory.revise_books(self._slots, keeps_standings=key in unsettled)

    def _firing(self) -> list[Breach | Drift]:
        return [*self.breaches, *self.drifts]

    def _review(self, firing: Sequence[Breach | Drift]) -> None:
        for alert in firing:
            self._case(alert).settle(self._position)
        kept = set(map(_case_key, firing))
        ended = [key for key in self._cases if key not in kept]
        for key in ended[:-_MAX_ENDED]:
            del self._cases[key]

    def _renew_slots(self) -> bool:
        """Start the memory afresh if its ranges tell too little apart, and say whether it did."""
        fresh = self._slots.renewed(np.sum([memory.amounts() for memory in self._memories.values()], 0))
        if fresh is None:
            return False
        self._slots = fresh
        for memory in self._memories.values():
            memory.clear()
        return True

    def _explain_transitions(self) -> None:
        for place in range(self._n_explained, len(self._transitions)):
            change = self._transitions[place]
            alert = change.alert
            if isinstance(alert, Blindness):
                continue
            if change.state == "firing":
                self._transitions[place] = replace(change, alert=self._explained(alert))
            if change.state == "firing" or isinstance(alert, Breach):  # A drift ends by time alone.
                self._moved_at[_topic(alert)] = change.at.event
        self._n_explained = len(self._transitions)

    def _case(self, alert: Breach | Drift) -> Case:
        raised = alert.raised.event
        moved_at = self._moved_at.get(_topic(alert), 0)
        wait = max(_SETTLING, 2 * (raised - alert.start.event))
        return self._cases.setdefault(
            _case_key(alert), Case(raised + wait, moved_at if moved_at < raised else 0)
        )

    def _explained(self, alert: _Alert) -> _Alert:
        case = self._case(alert)
        if not case.is_final and case.explained_at != self._position:
            case.explained_at = self._position
            case.explanation = self._explanation(alert, case.not_before) or case.explanation
        return replace(alert, explanation=case.explanation)

    def _explanation(self, alert: Breach | Drift, not_before: int) -> Explanation | None:
        key = _memory_key(alert)
        if key not in self._memories:
            return None
        memory = self._memories[key]
        memory.cover(self._slots.n_slots)
        rows = map(self._attributes[alert.attribute].groups.find, (alert.group, alert.against))
        pair = [row - FIRST_GROUP for row in rows if row and row - FIRST_GROUP < memory.n_groups]
        if len(pair) < 2:
            return None
        return Explainer(alert, pair, memory, self._slots, self._policy).explain(not_before)

    @property
    def breaches(self) -> list[Breach]:
        self._explain_transitions()
        return [self._explained(breach) for breach in super().breaches]

    @property
    def drifts(self) -> list[Drift]:
        self._explain_transitions()
        return [self._explained(drift) for drift in super().drifts]

    def drain(self) -> list[Transition]:
        self._explain_transitions()
        self._n_explained = 0
        return super().drain()

    def state(self) -> State:
        self.update()
        self._firing()  # Reports read the explanations from the state.
        context = {
            "slots": self._slots.state(),
            "fences": self._fences.state(),
            "memories": {key: memory.state() for key, memory in self._memories.items()},
            "n_decisions": self._n_decisions,
            "cases": {key: msgspec.to_builtins(case) for key, case in self._cases.items()},
            "moved_at": dict(self._moved_at),
        }
        return super().state() | {"context": context}

    def restore(self, state: State) -> None:
        """With other columns, or for a memory that the state lacks, context is remembered from now on."""
        super().restore(state)
        self._n_explained = len(state["transitions"])
        context = state.get("context")
        if context is None or list(context["slots"]["columns"]) != self._columns:
            return
        self._cases = {key: msgspec.convert(case, Case) for key, case in context["cases"].items()}
        self._moved_at = dict(context["moved_at"])
        if not (stored := context["memories"]):
            return
        self._n_decisions = context["n_decisions"]
        self._slots.restore(context["slots"])
        self._fences.restore(context["fences"])
        for key, memory in self._memories.items():
            memory.restore(stored.get(key) or next(iter(stored.values())))
            if key not in stored:  # All memories keep the same moments.
                memory.clear()


def make_alerts(
    attributes: Mapping[str, HasGroups],
    settings: AlertSettings,
    context: Sequence[str],
    wall_clock: Callable[[], float],
) -> AlertSet:
    """Alerts that explain themselves, if there is context to do it by."""
    if context and settings.budget.chance and _remembered(attributes, settings):
        return ExplainedAlertSet(attributes, settings, context, wall_clock)
    return AlertSet(attributes, settings, wall_clock)


def stored_explanation(state: State, alert: Breach | Drift) -> Explanation | None:
    """The latest explanation of an alert that the stored state of some alerts has."""
    case = state.get("context", {}).get("cases", {}).get(_case_key(alert))
    return None if case is None else msgspec.convert(case, Case).explanation


def _remembered(attributes: Iterable[str], settings: AlertSettings) -> list[tuple[str, Subject]]:
    """Each attribute whose events have a group, with each subject of its rules."""
    return [
        (name, subject)
        for name in attributes
        if name not in settings.probable
        for subject in dict.fromkeys(SUBJECTS.get(rule.measure) for rule in settings.policy.rules_for(name))
        if subject and (subject != "amounts" or settings.policy.amount)
    ]


def _reviews(after: int, through: int) -> list[int]:
    """The numbers of decisions at which reviews fall."""
    regular = range((after // _REVIEW + 1) * _REVIEW, through + 1, _REVIEW)
    return sorted({*regular, *(n for n in _EARLY_REVIEWS if after < n <= through)})


def _stops(after: int, through: int) -> list[int]:
    """Those at which reviews or revisions do."""
    return sorted({*_reviews(after, through), *(n for n in _EARLY_REVISIONS if after < n <= through)})


def _memory_key(alert: Breach | Drift) -> tuple[str, Subject] | None:
    return (alert.attribute, SUBJECTS[alert.measure]) if alert.measure in SUBJECTS else None


def _topic(alert: Breach | Drift) -> Topic:
    return alert.kind, alert.attribute, alert.group, alert.rule


def _case_key(alert: Breach | Drift) -> CaseKey:
    return (*_topic(alert), alert.raised.event)


def _sizes(batch: EventBatch) -> Array:
    """How far each row moves the steps on."""
    is_counted = first_decisions(batch)
    if batch.multiplicity is None:
        return is_counted
    return np.where(is_counted, np.minimum(batch.multiplicity, STEP), 0)  # A row completes one step at most.


def _n_events(batch: EventBatch) -> Array:
    """How far each row moves the alerts' count of events on."""
    if batch.multiplicity is None:
        return batch.is_original
    return np.where(batch.is_original, batch.multiplicity, 0)
