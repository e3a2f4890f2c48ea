"""The trackers of a service: one for each model on the whole stream, and on each slice."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import Clock
from streamfair._columns.groups import RESERVED, UNKNOWN, GroupIndex
from streamfair.alerts import Transition
from streamfair.config import Config
from streamfair.engine.absences import absences_at
from streamfair.engine.history import HistoryWriter
from streamfair.engine.outcomes import outcome_batch, reach_batch
from streamfair.engine.stream_watch import StreamWatch
from streamfair.events import Events
from streamfair.events.schema import GROUP
from streamfair.metrics import EventBatch, Policy
from streamfair.monitor import Snapshot
from streamfair.monitor.spec import MonitorSpec
from streamfair.monitor.tracker import Tracker, forget_in_state
from streamfair.state import State

MAX_SLICES = 100
UNSLICED = ""  # the name of the whole stream, which is watched beside any slices
TrackerKey = tuple[str, str]  # a model and a slice
_REACH = "\nreach"  # after an outcome's model, it names the trackers of its reach

# Shares of the false-alarm budget. A learner in shadow affects no one yet, so it gets the smaller one.
SHADOW_SHARE = 0.1
SLICES_SHARE = 0.4  # of a model's budget; the whole stream gets the rest


class MonitorSet:
    """All trackers end their windows by one clock, so the windows of a slice that falls silent empty.

    A named outcome also has trackers of its *reach*: the people who should have it, by whether they do. Its
    own windows never see a blank. These trackers have no alerts and no history.
    """

    def __init__(
        self,
        config: Config,
        saved: State,
        history: HistoryWriter | None,
        wall_clock: Callable[[], float] = time.time,
        reached: float | None = None,
    ) -> None:
        """`reached` is the event time up to which `saved` has counted."""
        self.clock = Clock()
        if saved:
            self.clock.restore(saved["clock"])
        self._config = config
        self._models = config.models
        self._history = history
        self._wall_clock = wall_clock
        self._slices = GroupIndex(limit=MAX_SLICES, stored=saved.get("slices", ()))
        self._watch = StreamWatch(config, saved.get("watch", {}))
        self._absences = absences_at(reached, config.attributes, saved)
        self._trackers: dict[TrackerKey, Tracker] = {}
        self._dormant = dict(saved.get("trackers", {}))  # Those of a removed learner wait for its return.
        for key in [key for key in self._dormant if key[0].removesuffix(_REACH) in self._models]:
            self._tracker(*key).restore(self._dormant.pop(key))
        for model in self._models:
            if (model, UNSLICED) not in self._trackers:
                self._start_whole_stream(model)
        # Slices that the config no longer has are still counted, unseen, for their decisions' late labels.
        self._is_sliced = bool(config.fields.slices) or any(name != UNSLICED for _, name in self._trackers)

    def _start_whole_stream(self, model: str) -> None:
        """Format 1 kept no counts for the whole of a sliced stream, so they start as those of the slices."""
        slices = {name: tracker for (own, name), tracker in self._trackers.items() if own == model}
        whole = self._tracker(model, UNSLICED)
        for name, tracker in slices.items():
            whole.merge(tracker)
            self._watch.adopt_slice(name, tracker.latest_time)

    def _tracker(self, model: str, slice_name: str) -> Tracker:
        if (model, slice_name) not in self._trackers:
            spec = self._spec(model, slice_name)
            self._trackers[model, slice_name] = Tracker(spec, self._wall_clock, self._absences)
        return self._trackers[model, slice_name]

    def _spec(self, model: str, slice_name: str) -> MonitorSpec:
        """A budget is paid by the event, and each event is in one slice. So every slice gets the same rate.

        What is paid at the start would be paid again for each new slice, so slices go without that.
        """
        if model.endswith(_REACH):
            return replace(
                self._config.monitor_spec(self._models[0], 0),
                controls=(),
                context=(),
                categories=(),
                accepted=(),
                policy=Policy(rules=()),
                finds_blind_spots=False,
            )
        is_first_model = model == self._models[0]
        judged = self._config.judged_models
        in_shadow = SHADOW_SHARE if len(self._models) > len(judged) else 0
        share = (1 - in_shadow) / len(judged) if model in judged else in_shadow
        if self._config.fields.slices:
            share *= 1 - SLICES_SHARE if slice_name == UNSLICED else SLICES_SHARE
        elif slice_name != UNSLICED:
            share = 0
        # Every model sees the same groups and labels, so one of them tells of those that go missing.
        spec = replace(self._config.monitor_spec(model, share), finds_blind_spots=is_first_model)
        return spec if slice_name == UNSLICED else replace(spec, early_share=0)

    def count(self, model: str, batch: EventBatch, events: Events) -> None:
        """Count a model's batch, whose groups, slices and named outcomes are in `events`."""
        n_before = self._tracker(model, UNSLICED).counted
        self._count(model, batch, events)
        if model == self._models[0]:
            self._watch.watch_outcomes(n_before, batch, events)
            for outcome_model, name in self._config.outcome_models.items():
                batches = {outcome_model: outcome_batch(name, batch, events)}
                if self._config.windows:
                    before = self._config.fields.stage_before(name)
                    batches[outcome_model + _REACH] = reach_batch(name, before, batch, events)
                for key, (own, own_events) in batches.items():
                    if len(own):
                        self._count(key, own, own_events)

    def _count(self, model: str, batch: EventBatch, events: Events) -> None:
        is_first_model = model == self._models[0]
        if is_first_model and batch.time is not None and batch.ordered:
            self.clock.advance(batch.time[batch.is_new_decision], self._wall_clock())
        if paths := self._config.fields.covariates:
            batch = replace(batch, covariates={path: events.covariate(path).with_amounts() for path in paths})
        whole = self._tracker(model, UNSLICED)
        n_before = whole.counted
        # Persons are counted over the whole stream, so that the slices' counts add up to its.
        batch = whole.persons.annotate(batch)
        if self._config.learner and model == self._config.learner.model:
            self._watch.watch_features(n_before, batch, events)
        if not self._is_sliced:
            self._add((model, UNSLICED), batch, events)
            return
        whole.add(batch, self._groups(events))
        codes = self._slices.rows_of(events.slice)
        groups = Events.of({GROUP + name: column for name, column in self._groups(events).items()})
        for code in dict.fromkeys(codes.tolist()):
            own = np.flatnonzero(codes == code)
            key = model, self._slices.names[code]
            self._add(key, self._tracker(*key).persons.annotate(batch[own]), groups[own])
        if is_first_model and self._config.fields.slices:
            self._watch.watch_slices(n_before, batch, codes, self._slices.names)

    def _groups(self, events: Events) -> dict[str, Any]:
        return {name: events.group(name) for name in self._config.groups}

    def _add(self, key: TrackerKey, batch: EventBatch, events: Events) -> None:
        tracker = self._tracker(*key)
        grouped = tracker.add(batch, self._groups(events))
        if self._history and key[0] in self._models:
            self._history.add(key, batch, grouped, keep_scores=key[0] == self._models[0])

    def restart_evidence(
        self, model: str, attributes: Collection[str], of_labels: bool, after: float
    ) -> None:
        for key, tracker in self._trackers.items():
            if key[0].removesuffix(_REACH) == model:
                tracker.restart_evidence(attributes, of_labels, after)

    def change_slices(self) -> None:
        """Retire the slices so far. What was counted without slices becomes the unknown slice's."""
        sliced = [key for key in self._trackers if key[1] != UNSLICED]
        if self._is_sliced and not sliced:
            for (model, _), whole in list(self._trackers.items()):
                if whole.counted:
                    self._tracker(model, RESERVED[UNKNOWN]).merge(whole)
                    sliced.append((model, RESERVED[UNKNOWN]))
        for key in sliced:
            self._trackers[key].retire()
            self._trackers[key].restart_evidence(self._config.attributes, False, self.clock.latest)
        self._watch.retire_all(self._slices.names)

    def set_clocks(self, decisions: Clock, labels: Clock) -> None:
        """Take the time from the runner, since merged events have no order to tell it by."""
        self.clock.restore(decisions.state())
        for tracker in self._trackers.values():
            tracker.set_clocks(decisions, labels)

    def forget(self, person_hashes: Array) -> None:
        """Erase what any tracker remembers of some persons."""
        for tracker in self._trackers.values():
            tracker.persons.forget(person_hashes)
        for state in self._dormant.values():
            forget_in_state(state, person_hashes)

    def drain_transitions(self) -> list[tuple[TrackerKey, Transition]]:
        """The alerts that began or ended since the last call, with those of the slices that now retire."""
        retiring = self._watch.retire_silent_slices(self.clock.settled)
        for (_, slice_name), tracker in self._trackers.items():
            if slice_name in retiring:
                tracker.retire()
        transitions = [
            (key, change) for key, tracker in self._trackers.items() for change in tracker.drain_transitions()
        ]
        return transitions + [((self._models[0], UNSLICED), change) for change in self._watch.drain()]

    def snapshots(self) -> dict[TrackerKey, Snapshot]:
        """In the order of the config's models, whichever of them was counted first."""
        snapshots = {
            key: tracker.snapshot(until=self.clock.latest)
            for model in self._models
            for key, tracker in self._trackers.items()
            if key[0] == model and (key[1] == UNSLICED or self._config.fields.slices)
        }
        for (model, slice_name), snapshot in snapshots.items():
            # A learner's labels are those of the stream's decisions, so they are selective when those are.
            first = snapshots.get((self._models[0], slice_name), snapshot)
            retired = slice_name in self._watch.retired
            snapshots[model, slice_name] = replace(snapshot, selective=first.selective, retired=retired)
        whole = snapshots[self._models[0], UNSLICED]
        blind_spots = [*whole.blind_spots, *self._watch.blind_spots]
        snapshots[self._models[0], UNSLICED] = replace(whole, blind_spots=blind_spots)
        return snapshots

    def reaches(self) -> dict[TrackerKey, Snapshot]:
        """The reach of each named outcome, under the outcome's model."""
        return {
            (model.removesuffix(_REACH), slice_name): tracker.snapshot(until=self.clock.latest)
            for (model, slice_name), tracker in self._trackers.items()
            if model.endswith(_REACH)
        }

    def state(self) -> State:
        return {
            "slices": self._slices.stored_names(),
            "trackers": self._dormant | {key: tracker.state() for key, tracker in self._trackers.items()},
            "clock": self.clock.state(),
            "watch": self._watch.state(),
            "absences": {name: [list(span) for span in own] for name, own in self._absences.items()},
        }
