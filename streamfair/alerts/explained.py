"""The alerts of a monitor that has context: each breach of a rule on decisions gains its explanation."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, UNKNOWN
from streamfair.alerts.alert_set import AlertSet
from streamfair.alerts.context import ContextMemory, Slotted
from streamfair.alerts.explaining import BreachExplainer
from streamfair.alerts.records import Breach, Transition
from streamfair.alerts.settings import AlertSettings
from streamfair.alerts.trackers import HasGroups
from streamfair.explain.explanation import Explanation
from streamfair.explain.slots import SAMPLE, Slots
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import REPEAT_VISIT
from streamfair.metrics.counts import DECISIONS
from streamfair.metrics.rates import RATES
from streamfair.state import State

STEP = SAMPLE  # decisions from one remembered moment to the next. The first step only sets the ranges.
_REVIEW = 256 * STEP  # decisions from one review of the explanations to the next; it divides an epoch
# Early on they come sooner, or the moments around a short time before a breach would have thinned out.
# The first comes soon enough that little is lost if it renews the slots.
_EARLY_REVIEWS = (10 * STEP, *range(_REVIEW // 4, 2 * _REVIEW, _REVIEW // 4))
_SETTLING = 4_000  # events after an alarm, and at least twice its delay, until its explanation is final
_MAX_ENDED = 100  # cases that are kept for reports

Topic = tuple[str, str, str]  # an attribute, a group and a rule
CaseKey = tuple[str, str, str, int]  # and the event of the alarm


class Case(msgspec.Struct):
    """One breach. Its time before reaches back to `not_before`, when its group last changed its step."""

    raised: int
    not_before: int
    explanation: Explanation | None = None
    explained_at: int = 0
    is_final: bool = False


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
        self._min_size = settings.policy.min_group_size
        self._slots = Slots(self._columns)
        self._memories = {name: ContextMemory() for name in attributes}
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
        due = _reviews(self._n_decisions, int(counted[-1]))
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
        step = steps[:-1]
        is_counted = np.diff(counted) > 0
        if not is_counted.all():
            batch = batch[is_counted]
            step = step[is_counted]
            groups = {name: rows[is_counted] for name, rows in groups.items()}
        slots = [self._slots(name, batch.covariate(name)) for name in self._columns]
        decisions = Slotted(batch, slots, step - steps[0])
        for name, memory in self._memories.items():
            memory.add(decisions, np.where(step > 0, groups[name], UNKNOWN), self._slots.n_slots, ends)

    def _review_if_due(self, n_decisions: int) -> None:
        is_due = bool(_reviews(self._n_decisions, n_decisions))
        self._n_decisions = n_decisions
        if not is_due:
            return
        self.update()
        self._explain_transitions()
        if self._renew_slots():
            return
        firing = self.breaches
        for breach in firing:
            case = self._case(breach)
            wait = max(_SETTLING, 2 * (breach.raised.event - breach.start.event))
            case.is_final = case.explanation is not None and self._position >= case.raised + wait
        kept = set(map(_case_key, firing))
        ended = [key for key in self._cases if key not in kept]
        for key in ended[:-_MAX_ENDED]:
            del self._cases[key]

    def _renew_slots(self) -> bool:
        """Start the memory afresh if its ranges tell too little apart, and say whether it did."""
        n_slots = self._slots.n_slots
        amounts = sum((memory.amounts(n_slots) for memory in self._memories.values()), np.zeros(n_slots))
        fresh = self._slots.renewed(amounts)
        if fresh is None:
            return False
        self._slots = fresh
        for memory in self._memories.values():
            memory.clear()
        return True

    def _explain_transitions(self) -> None:
        for place in range(self._n_explained, len(self._transitions)):
            change = self._transitions[place]
            if isinstance(change.alert, Breach):
                if change.state == "firing":
                    self._transitions[place] = replace(change, alert=self._explained(change.alert))
                self._moved_at[_topic(change.alert)] = change.at.event
        self._n_explained = len(self._transitions)

    def _case(self, breach: Breach) -> Case:
        moved_at = self._moved_at.get(_topic(breach), 0)
        new = Case(breach.raised.event, not_before=moved_at if moved_at < breach.raised.event else 0)
        return self._cases.setdefault(_case_key(breach), new)

    def _explained(self, breach: Breach) -> Breach:
        case = self._case(breach)
        if not case.is_final and case.explained_at != self._position:
            case.explained_at = self._position
            case.explanation = self._explanation(breach, case.not_before) or case.explanation
        return replace(breach, explanation=case.explanation)

    def _explanation(self, breach: Breach, not_before: int) -> Explanation | None:
        memory = self._memories[breach.attribute]
        rows = map(self._attributes[breach.attribute].groups.find, (breach.group, breach.against))
        pair = [row - FIRST_GROUP for row in rows if row and row - FIRST_GROUP < memory.n_groups]
        if len(pair) < 2 or breach.measure not in RATES or RATES[breach.measure].among != DECISIONS:
            return None
        return BreachExplainer(breach, pair, memory, self._slots.layout(), self._min_size).explain(not_before)

    @property
    def breaches(self) -> list[Breach]:
        self._explain_transitions()
        return [self._explained(breach) for breach in super().breaches]

    def drain(self) -> list[Transition]:
        self._explain_transitions()
        self._n_explained = 0
        return super().drain()

    def state(self) -> State:
        self.update()
        self._explain_transitions()
        for breach in super().breaches:  # Reports read the explanations from the state.
            self._explained(breach)
        context = {
            "slots": self._slots.state(),
            "memories": {name: memory.state() for name, memory in self._memories.items()},
            "n_decisions": self._n_decisions,
            "cases": {key: msgspec.to_builtins(case) for key, case in self._cases.items()},
            "moved_at": dict(self._moved_at),
        }
        return super().state() | {"context": context}

    def restore(self, state: State) -> None:
        """With other columns, or for an attribute that the state lacks, context is remembered from now on."""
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
        for name, memory in self._memories.items():
            memory.restore(stored.get(name) or next(iter(stored.values())))
            if name not in stored:  # All attributes keep the same moments.
                memory.clear()


def make_alerts(
    attributes: Mapping[str, HasGroups],
    settings: AlertSettings,
    context: Sequence[str],
    wall_clock: Callable[[], float],
) -> AlertSet:
    """Alerts that explain their breaches, if there is context to do it by."""
    if context and settings.budget.chance:
        return ExplainedAlertSet(attributes, settings, context, wall_clock)
    return AlertSet(attributes, settings, wall_clock)


def stored_explanation(state: State, breach: Breach) -> Explanation | None:
    """The latest explanation of a breach that the stored state of some alerts has."""
    case = state.get("context", {}).get("cases", {}).get(_case_key(breach))
    return None if case is None else msgspec.convert(case, Case).explanation


def _reviews(after: int, through: int) -> list[int]:
    """The numbers of decisions at which reviews fall."""
    regular = range((after // _REVIEW + 1) * _REVIEW, through + 1, _REVIEW)
    return sorted({*regular, *(n for n in _EARLY_REVIEWS if after < n <= through)})


def _topic(breach: Breach) -> Topic:
    return breach.attribute, breach.group, breach.rule


def _case_key(breach: Breach) -> CaseKey:
    return (*_topic(breach), breach.raised.event)


def _sizes(batch: EventBatch) -> Array:
    """How far each row moves the steps on. As in the tests, only a person's first decision counts."""
    is_counted = batch.is_new_decision
    if batch.decision_visit is not None:
        is_counted = is_counted & (batch.decision_visit != REPEAT_VISIT)
    if batch.multiplicity is None:
        return is_counted
    return np.where(is_counted, np.minimum(batch.multiplicity, STEP), 0)  # A row completes one step at most.


def _n_events(batch: EventBatch) -> Array:
    """How far each row moves the alerts' count of events on."""
    if batch.multiplicity is None:
        return batch.is_original
    return np.where(batch.is_original, batch.multiplicity, 0)
