"""Drop repeated decisions, and join labels to decisions by id, in either order."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import Clock
from streamfair.config import Config
from streamfair.events import DropReason, Events
from streamfair.events.schema import NO_DECISION, NO_ROW
from streamfair.joins.batch import JoinBatch, Keyed, merged_order
from streamfair.joins.carried import always_carried
from streamfair.joins.entries import UNMAPPED, JoinStore, Retention
from streamfair.joins.hashing import key_prefixes
from streamfair.metrics.batch import NO_KEY, NO_LABEL
from streamfair.state import State


class Joined(NamedTuple):
    events: Events | None  # the new decisions and late labels to count, in the merged order
    repeats: Events | None  # the decisions that were repeats


class LabelJoin:
    """Turns decisions and labels into the events to count.

    An entry has outlived a retention only if both the stream's clock and the time of the record that meets it
    say so, and that time counts only as far as the records after it confirm it. So neither a stray time nor a
    backlog that is out of order loses a label or a repeat.

    `tally` counts the labels by outcome, the conflicts, the revisions, and what is pending or waiting.
    """

    def __init__(
        self,
        config: Config,
        store: JoinStore,
        tally: Counter[str],
        saved: State,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.retention = Retention.of(config)
        self.clock = Clock()
        if saved:
            self.clock.restore(saved["clock"])
        self.next_number: int = saved.get("next_number", 0)
        self._config = config
        self._store = store
        self._tally = tally
        self._wall_clock = wall_clock
        self._learner = config.learner.model if config.learner else None
        # What another learner decided is of no use to this one.
        is_same_learner = saved and saved["learner"] == self._learner
        self._served_from: int = saved["served_from"] if is_same_learner else self.next_number
        self._slices = list(config.fields.slices)
        self._slicing: int = saved.get("slicing", 0)
        if saved.get("slices", self._slices) != self._slices:
            self._slicing += 1
        self._last: JoinBatch | None = None  # until the store has its entries

    def __call__(self, decisions: Keyed | None, labels: Keyed | None) -> Joined:
        self.flush()
        sides = [side.events for side in (decisions, labels) if side is not None]
        order = merged_order(sides)
        batch = self._last = JoinBatch(self._config, self._store, decisions, labels, order)
        ages_at, seen_at = self._times(sides, order, len(decisions.events) if decisions else 0)
        self.next_number = batch.match(ages_at, seen_at, self.next_number, self._slicing, self._tally)
        if decisions is None:
            return Joined(self._with_amendments(None, batch), None)
        rows = order[batch.new_places]
        is_repeat = decisions.events.drop_reason == DropReason.none  # A withdrawal is tallied as skipped.
        is_repeat[rows] = False
        new = decisions.events if len(rows) == len(decisions.events) else decisions.events[rows]
        stored_in = batch.new_rows
        numbers = np.where(stored_in == NO_ROW, NO_KEY, batch.numbers_of(stored_in))
        new = new.with_columns(self._labels("", batch.new_labels) | {"key": numbers})
        repeats = decisions.events[is_repeat] if is_repeat.any() else None
        return Joined(self._with_amendments(new, batch), repeats)

    def _times(self, sides: Sequence[Events], order: Array, n_decisions: int) -> tuple[Array, Array]:
        """In the merged order: the time at which each record judges an entry's age, and its own `seen_at`."""
        wall_time = self._wall_clock()
        own = np.concatenate([np.where(np.isnan(s.record_time), s.time, s.record_time) for s in sides])[order]
        # Only decisions move the clock, so labels that are read ahead of them wait as long as it takes.
        clock = self.clock.read_along(np.where(order < n_decisions, own, np.nan), wall_time)
        # A record with no time at all is kept as if it were of now, and ends nothing.
        ages_at = np.minimum(clock, np.fmax(own, -np.inf))
        if any(side.has("confirmed_time") for side in sides):
            confirmed = np.concatenate([side.confirmed_time for side in sides])[order]
            ages_at = np.where(np.isfinite(confirmed), np.minimum(ages_at, confirmed), ages_at)
        # The clock trails, so a stray early time waits from where its partition had got to.
        reached = np.maximum(own, np.concatenate([side.watermark for side in sides])[order])
        return ages_at, np.maximum(clock, np.fmin(reached, wall_time))

    def _labels(self, prefix: str, labels: Array) -> dict[str, Array]:
        """The events' columns for labels as entries hold them."""
        is_absent = np.isnan(labels)
        if self._config.fields.amount_label:
            return {f"{prefix}label": np.where(is_absent, NO_LABEL, 1), f"{prefix}amount_label": labels}
        return {f"{prefix}label": np.where(is_absent, NO_LABEL, labels).astype(np.int8)}

    def _with_amendments(self, new: Events | None, batch: JoinBatch) -> Events | None:
        if not len(batch.amendments):
            return new
        amended = self._amended(batch)
        if new is None:
            return amended
        order = np.argsort(np.concatenate([batch.new_places, batch.amendments["place"]]), kind="stable")
        final_rows = np.empty_like(order)
        final_rows[order] = np.arange(len(order))
        is_stored = batch.new_rows != NO_ROW
        origins = np.full(batch.n_rows, NO_ROW)
        origins[batch.new_rows[is_stored]] = final_rows[: len(new)][is_stored]
        amended = amended.with_columns({"origin": origins[batch.amendments["row"]]})
        return Events.concat([new.with_columns({"decided_at": new.time}), amended])[order]

    def _amended(self, batch: JoinBatch) -> Events:
        own = batch.amendments
        numbers = batch.numbers_of(own["row"])
        served = batch.served_decisions[own["row"]]
        columns: dict[str, Any] = {
            **batch.carried.to_events(own["details"], always_carried(self._config)),
            **self._labels("", own["label"]),
            **self._labels("previous_", own["previous_label"]),
            "decision": np.where(own["decision"] == UNMAPPED, np.int8(NO_DECISION), own["decision"]),
            "score": own["score"],
            "key": numbers,
            # A correction goes where its first label went: with the decision, if that label was not late.
            "late": own["is_late"],
            "time": np.where(own["is_late"], own["labeled_at"], own["time"]),
            "decided_at": own["time"],
            "served_decision": np.where(numbers >= self._served_from, served, np.int8(NO_DECISION)),
            "served_score": batch.served_scores[own["row"]],
        }
        if (people := key_prefixes(batch.people_of(own["row"]))).any():
            columns["person_hash"] = people
        if own["revision"].any():
            columns |= {"revision": own["revision"], "overturned": own["overturned"]}
        return Events.of(columns)

    def remember_served(self, decisions: Array, scores: Array) -> None:
        """Keep what the learner made of the last call's new decisions, for when their labels come."""
        assert self._last
        self._last.remember_served(decisions, scores)

    def flush(self) -> None:
        """Give the store the last call's entries."""
        if self._last:
            self._store.put(self._last.entries())
            self._last = None

    def state(self) -> State:
        return {
            "next_number": self.next_number,
            "clock": self.clock.state(),
            "slices": self._slices,
            "slicing": self._slicing,
            "learner": self._learner,
            "served_from": self._served_from,
        }
