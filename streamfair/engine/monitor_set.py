"""The trackers of a service: one for each model and slice."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from streamfair._columns.clock import Clock
from streamfair._columns.groups import GroupIndex
from streamfair.alerts import Transition
from streamfair.config import Config
from streamfair.engine.history import HistoryWriter
from streamfair.events import Events
from streamfair.events.schema import GROUP
from streamfair.metrics import EventBatch
from streamfair.monitor import Snapshot
from streamfair.monitor.tracker import Tracker
from streamfair.state import State

MAX_SLICES = 100
UNSLICED = ""  # the name of the one slice of a config without slices
TrackerKey = tuple[str, str]  # a model and a slice


class MonitorSet:
    """All trackers end their windows by one clock, so the windows of a slice that falls silent empty."""

    def __init__(
        self,
        config: Config,
        saved: State,
        history: HistoryWriter | None,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.clock = Clock()
        if saved:
            self.clock.restore(saved["clock"])
        self._config = config
        self._models = config.models
        self._history = history
        self._wall_clock = wall_clock
        self._slices = GroupIndex(limit=MAX_SLICES, stored=saved.get("slices", ()))
        self._trackers: dict[TrackerKey, Tracker] = {}
        self._dormant = dict(saved.get("trackers", {}))  # Those of a removed learner wait for its return.
        for key in [key for key in self._dormant if key[0] in self._models]:
            self._tracker(*key).restore(self._dormant.pop(key))
        if not config.fields.slices:
            for model in self._models:
                self._tracker(model, UNSLICED)

    def _tracker(self, model: str, slice_name: str) -> Tracker:
        if (model, slice_name) not in self._trackers:
            # The n-th slice to appear gets 1 / (n (n + 1)) of the false-alarm budget, and those add up to 1.
            n = 1 + sum(own == model for own, _ in self._trackers)
            share = 1 if slice_name == UNSLICED else 1 / (n * (n + 1))
            spec = self._config.monitor_spec(model, share / len(self._models))
            self._trackers[model, slice_name] = Tracker(spec, self._wall_clock)
        return self._trackers[model, slice_name]

    def count(self, model: str, batch: EventBatch, events: Events) -> None:
        """Count a model's batch, whose groups and slices are in `events`."""
        is_first_model = model == self._models[0]
        if is_first_model and batch.time is not None:
            self.clock.advance(batch.time[batch.is_new_decision], self._wall_clock())
        for slice_name, own_batch, own_events in self._by_slice(batch, events):
            tracker = self._tracker(model, slice_name)
            rows = tracker.add(own_batch, {name: own_events.group(name) for name in self._config.groups})
            if self._history:
                self._history.add((model, slice_name), tracker, own_batch, rows, keep_scores=is_first_model)

    def _by_slice(self, batch: EventBatch, events: Events) -> Iterator[tuple[str, EventBatch, Events]]:
        if not self._config.fields.slices:
            yield UNSLICED, batch, events
            return
        codes = self._slices.rows_of(events.slice)
        groups = Events.of({GROUP + name: events.group(name) for name in self._config.groups})
        for code in dict.fromkeys(codes.tolist()):
            own = np.flatnonzero(codes == code)
            yield self._slices.names[code], batch[own], groups[own]

    def drain_transitions(self) -> list[tuple[TrackerKey, Transition]]:
        return [
            (key, change) for key, tracker in self._trackers.items() for change in tracker.drain_transitions()
        ]

    def snapshots(self) -> dict[TrackerKey, Snapshot]:
        snapshots = {
            key: tracker.snapshot(until=self.clock.latest) for key, tracker in self._trackers.items()
        }
        for (model, slice_name), snapshot in snapshots.items():
            # A learner's labels are those of the stream's decisions, so they are selective when those are.
            first = snapshots.get((self._models[0], slice_name), snapshot)
            snapshots[model, slice_name] = replace(snapshot, selective=first.selective)
        return snapshots

    def state(self) -> State:
        return {
            "slices": self._slices.stored_names(),
            "trackers": self._dormant | {key: tracker.state() for key, tracker in self._trackers.items()},
            "clock": self.clock.state(),
        }
