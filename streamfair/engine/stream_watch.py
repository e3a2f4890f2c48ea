"""The blind spots that no single tracker can see: slices, features and outcomes that go missing."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.times import duration
from streamfair.alerts import Blindness, Transition
from streamfair.alerts.blindness import BlindSpots, Topic
from streamfair.alerts.breach import PATIENCE
from streamfair.alerts.events import Stamps, known_times
from streamfair.alerts.records import Moment
from streamfair.config import Config
from streamfair.events import Events
from streamfair.events.schema import CATEGORY, NO_DECISION, NUMBER
from streamfair.metrics import EventBatch
from streamfair.state import State


def _slice_topic(name: str) -> Topic:
    return Topic("silent_slice", subject=name)


class StreamWatch:
    """A slice that is silent while others go on raises an alert, and retires once that has lasted."""

    def __init__(self, config: Config, saved: State) -> None:
        self._is_on = config.alerts.false_alarm_chance > 0
        self._retire_after = duration(config.alerts.retire_after)
        self._features = config.learner.features if config.learner and self._is_on else ()
        self._outcomes = list(config.fields.named_outcomes) if self._is_on else []
        self._checks = BlindSpots()
        self._transitions: list[Transition] = []
        self._now = Moment(0, None)
        self._last_times: dict[str, float] = {}  # of each slice that has not retired; 0 is unknown
        self.retired: set[str] = set()
        if saved:
            self._restore(saved)

    def adopt_slice(self, name: str, last_time: float) -> None:
        """Watch a slice that was counted before the watch began."""
        self._last_times[name] = max(last_time, 0)

    def _stamps(self, n_before: int, batch: EventBatch) -> Stamps:
        decisions = batch.is_new_decision
        multiplicity = None if batch.multiplicity is None else batch.multiplicity[decisions]
        stamps = Stamps.after(n_before, known_times(batch)[decisions], multiplicity)
        if decisions.any():
            self._now = stamps.moment(-1)
        return stamps

    def watch_features(self, n_before: int, batch: EventBatch, events: Events) -> None:
        stamps = self._stamps(n_before, batch)
        for path in self._features:
            no_number = np.isnan(events.column(NUMBER + path).to_numpy())
            is_missing = no_number & events.column(CATEGORY + path).is_null().to_numpy()
            topic = Topic("missing_feature", subject=path)
            what = f"the learner's feature {path} is missing"
            self._transitions += self._checks.watch_share(
                topic, what, is_missing[batch.is_new_decision], stamps
            )

    def watch_outcomes(self, n_before: int, batch: EventBatch, events: Events) -> None:
        """A stage may come as a revision, so each revised decision counts as a chance to see it."""
        if not self._outcomes:
            return
        is_decision = batch.decision_counts > 0
        multiplicity = None if batch.multiplicity is None else batch.multiplicity[is_decision]
        stamps = Stamps.after(n_before, known_times(batch)[is_decision], multiplicity)
        for name in self._outcomes:
            is_present = events.outcome(name)[is_decision] != NO_DECISION
            topic = Topic("missing_outcome", subject=name)
            self._transitions += self._checks.watch_presence(
                topic, f"no outcome of {name} has come", is_present, stamps
            )

    def watch_slices(self, n_before: int, batch: EventBatch, codes: Array, names: Sequence[str]) -> None:
        """`codes` gives each event's place in `names`."""
        stamps = self._stamps(n_before, batch)
        codes = codes[batch.is_new_decision]
        present = {names[code] for code in np.flatnonzero(np.bincount(codes)).tolist()}
        self.retired -= present
        for code, name in enumerate(names):
            is_present = codes == code
            watched = slice(None)
            if name not in self._last_times and name in present:  # It is watched from its first decision.
                watched = slice(int(is_present.argmax()), None)
            if name in present:
                self._last_times[name] = float(stamps.time[is_present][-1])
            if name in self._last_times:
                what = f"the slice {name} has not appeared"
                self._transitions += self._checks.watch_presence(
                    _slice_topic(name), what, is_present[watched], stamps.select(watched), is_required=True
                )

    def retire_silent_slices(self, now: float) -> set[str]:
        """Returns the slices that retire at the stream's time `now`."""
        retiring = set()
        for topic in self._checks.firing:
            if topic.reason == "silent_slice":
                last_time = self._last_times[topic.subject]
                is_long_ago = last_time > 0 and now - last_time >= self._retire_after
                if is_long_ago or self._checks.absent_for(topic) >= PATIENCE:
                    retiring.add(topic.subject)
                    del self._last_times[topic.subject]
                    self._transitions += self._checks.drop(topic, self._now)
        self.retired |= retiring
        return retiring

    def retire_all(self, names: Sequence[str]) -> None:
        """Stop expecting any slice. Those with these names stand as retired until they come again."""
        for topic in self._checks.topics:
            if topic.reason == "silent_slice":
                self._transitions += self._checks.drop(topic, self._now)
        self._last_times = {}
        self.retired = set(names)

    @property
    def blind_spots(self) -> list[Blindness]:
        return list(self._checks.firing.values()) if self._is_on else []

    def drain(self) -> list[Transition]:
        transitions = self._transitions if self._is_on else []
        self._transitions = []
        return transitions

    def state(self) -> State:
        """The transitions have been drained by the time of a checkpoint."""
        return {
            "checks": self._checks.state(),
            "event": self._now.event,
            "time": self._now.time,
            "last_times": dict(self._last_times),
            "retired": sorted(self.retired),
        }

    def _restore(self, saved: State) -> None:
        self._checks.restore(saved["checks"])
        self._now = Moment(saved["event"], saved["time"])
        self._last_times = dict(saved["last_times"])
        self.retired = set(saved["retired"])
        watched = {"missing_feature": self._features, "missing_outcome": self._outcomes}
        for topic in self._checks.topics:
            if topic.reason in watched and topic.subject not in watched[topic.reason]:
                self._transitions += self._checks.drop(topic, self._now)
