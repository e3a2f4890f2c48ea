"""Drop repeated decisions, and join labels to decisions by id, in either order."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.clock import Clock
from streamfair.config import Config
from streamfair.events import DropReason, Events
from streamfair.events.schema import NO_DECISION, NO_ROW
from streamfair.joins.amendments import Amendment, Details, amend
from streamfair.joins.entries import EntryBody, JoinEntry, JoinStore, Retention, StoredDecision
from streamfair.joins.revisions import revise
from streamfair.metrics.batch import NO_KEY, NO_LABEL
from streamfair.state import State


class Keyed(NamedTuple):
    """Valid events of one source, with the keys of their ids and, if those are mapped, of their people."""

    events: Events
    keys: Sequence[bytes | None]
    people: Sequence[bytes | None] | None = None


class Joined(NamedTuple):
    events: Events | None  # the new decisions and late labels to count, in the merged order
    repeats: Array  # the times of the decisions that were repeats


@dataclass
class _Batch:
    """One call's records as Python objects. Rows are numbered through the decisions, and then the labels."""

    keys: list[bytes | None]
    decisions: list[StoredDecision]
    people: Sequence[bytes | None] | None
    labels: list[tuple[int, float]] = field(default_factory=list)  # each with its arrival
    changed_at: list[float] = field(default_factory=list)  # of the decisions, in a change feed


@dataclass
class _Matches:
    """What one batch has yielded so far."""

    # For each new decision: its place in the merged order, its row, and its entry's number.
    new: list[tuple[int, int, int]] = field(default_factory=list)
    early_labels: dict[int, int] = field(default_factory=dict)  # by row, the label that waited for a decision
    amendments: list[Amendment] = field(default_factory=list)


class LabelJoin:
    """Turns decisions and labels into the events to count.

    An entry has outlived a retention only if both the stream's clock and the time of the record that meets it
    say so. So neither a stray time nor a backlog that is out of order loses a label or a repeat.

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
        self._store = store
        self._tally = tally
        self._wall_clock = wall_clock
        self._revises = config.fields.repeats == "latest"
        self._is_change_feed = config.source_format.format == "debezium"
        self._details = Details(config, saved.get("layout", ()))
        self._learner = config.learner.model if config.learner else None
        # What another learner decided is of no use to this one.
        is_same_learner = saved and saved["learner"] == self._learner
        self._served_from: int = saved["served_from"] if is_same_learner else self.next_number
        self._open: dict[bytes, JoinEntry] = {}  # the entries in memory, by key
        self._changed: list[JoinEntry] = []
        self._newest: list[StoredDecision] = []

    def __call__(self, decisions: Keyed | None, labels: Keyed | None) -> Joined:
        sides = [side for side in (decisions, labels) if side is not None]
        stored = [] if decisions is None else self._details.to_stored(decisions.events)
        keys = list(chain.from_iterable(side.keys for side in sides))
        self._load(keys)
        order = np.argsort(np.concatenate([side.events.watermark for side in sides]), kind="stable")
        ages_at, seen_at = self._times([side.events for side in sides], order, len(stored))
        batch = _Batch(keys, stored, decisions.people if decisions else None)
        if decisions is not None and self._is_change_feed:
            batch.changed_at = decisions.events.changed_at.tolist()
        if labels is not None:
            batch.labels = list(zip(labels.events.label.tolist(), labels.events.time.tolist(), strict=True))
        matches = self._match(batch, zip(order.tolist(), ages_at, seen_at, strict=True))
        return self._assemble(decisions, stored, matches)

    def _match(self, batch: _Batch, records: Iterable[tuple[int, float, float]]) -> _Matches:
        """Take each record in the merged order: its row, and its two times as `_times` gives them."""
        matches = _Matches()
        n_decisions = len(batch.decisions)
        longest_wait = self.retention.labels
        for place, (row, now, seen) in enumerate(records):
            key = batch.keys[row]
            if key is None:
                matches.new.append((place, row, NO_KEY))
                continue
            entry = self._open.get(key)
            if entry is None or now - entry.seen_at > longest_wait:
                entry = self._renew(entry, key, now, seen)
            if row >= n_decisions:
                matches.amendments += self._take_label(place, entry, *batch.labels[row - n_decisions])
                continue
            if seen > entry.seen_at:
                entry.seen_at = seen
            if batch.people:
                _link(entry, batch.people[row])
            body = entry.body
            decision = batch.decisions[row]
            if (body.decisions or self._revises) and self._take_repeat(
                matches, place, entry, batch, row, seen
            ):
                continue
            if decision.decision == NO_DECISION:  # It withdraws nothing that was counted.
                continue
            if body.label != NO_LABEL:
                self._meet_early_label(matches, place, row, entry, decision)
            body.decisions.append(decision)
            matches.new.append((place, row, entry.number))
        return matches

    def _load(self, keys: Sequence[bytes | None]) -> None:
        for entry in self._store.load(list(filter(None, keys))):
            if entry.key not in self._open:
                self._open[entry.key] = entry
                self._changed.append(entry)

    def _times(
        self, sides: Sequence[Events], order: Array, n_decisions: int
    ) -> tuple[list[float], list[float]]:
        """In the merged order: the time at which each record judges an entry's age, and its own `seen_at`."""
        wall_time = self._wall_clock()
        own = np.concatenate([np.where(np.isnan(s.record_time), s.time, s.record_time) for s in sides])[order]
        # Only decisions move the clock, so labels that are read ahead of them wait as long as it takes.
        clock = self.clock.read_along(np.where(order < n_decisions, own, np.nan), wall_time)
        # A record with no time at all is kept as if it were of now, and ends nothing.
        ages_at = np.minimum(clock, np.nan_to_num(own, nan=-np.inf))
        seen_at = np.maximum(clock, np.fmin(own, wall_time))
        return ages_at.tolist(), seen_at.tolist()

    def _renew(self, entry: JoinEntry | None, key: bytes, now: float, seen: float) -> JoinEntry:
        """The entry to go on with, for a key that has none or whose wait is over."""
        if entry is not None:
            self._tally.update(expired=entry.body.is_pending(), orphaned=entry.body.is_waiting())
            entry.body.close()
            if entry.body.decisions and now - entry.seen_at <= self.retention.ids:
                return entry
        entry = self._open[key] = JoinEntry(self.next_number, key, None, seen, EntryBody([]))
        self.next_number += 1
        self._changed.append(entry)
        return entry

    def _take_repeat(
        self, matches: _Matches, place: int, entry: JoinEntry, batch: _Batch, row: int, seen: float
    ) -> bool:
        """Returns False if it is the first of its id and slice, and no later revision has overtaken it.

        A change feed's order is trusted, and its row is one decision whatever becomes of its slice.
        """
        new = batch.decisions[row]
        is_replay = self._is_change_feed and entry.body.is_replay(batch.changed_at[row])
        if self._revises and not self._is_change_feed and entry.body.is_outdated(new):
            return True
        old = next(
            (own for own in entry.body.decisions if self._is_change_feed or own.slice == new.slice), None
        )
        if old is None:
            return False
        if self._revises and old.details and new.details:
            matches.amendments += self._revise(place, entry, old, new, seen, is_replay)
        # Scores are compared as text, so that two absent ones (NaN) are equal.
        elif (old.decision, str(old.score), old.label) != (new.decision, str(new.score), new.label):
            self._tally["conflicts"] += 1
        return True

    def _revise(
        self,
        place: int,
        entry: JoinEntry,
        old: StoredDecision,
        new: StoredDecision,
        seen: float,
        is_replay: bool,
    ) -> list[Amendment]:
        """A label that comes with a repeat is a late label, or a correction, like any other."""
        amendments = revise(place, entry, old, new, self._details, is_replay)
        if amendments and not is_replay:
            self._tally["revised"] += 1
        body = entry.body
        if new.label != NO_LABEL:
            if body.label == NO_LABEL:
                body.first_label = body.label = old.label
            amendments += self._take_label(place, entry, new.label, seen)
        return amendments

    def _meet_early_label(
        self, matches: _Matches, place: int, row: int, entry: JoinEntry, decision: StoredDecision
    ) -> None:
        """The decision is counted with the id's first label, and then with any correction of it."""
        body = entry.body
        matches.early_labels[row] = body.first_label
        if not body.decisions:
            self._tally["joined"] += 1
        if body.label != body.first_label and decision.details:
            matches.amendments.append(amend(place, entry, decision, body.label, body.first_label))

    def _take_label(self, place: int, entry: JoinEntry, label: int, arrival: float) -> list[Amendment]:
        body = entry.body
        previous = body.label
        if label == previous:
            self._tally["duplicate"] += 1
            return []
        decisions = [decision for decision in body.decisions if decision.details]
        if body.decisions and not decisions:  # They no longer have groups to count a label under.
            self._tally["orphaned"] += 1
            return []
        is_joined = bool(decisions)
        # A withdrawn decision is counted with its label if it ever comes back.
        decisions = [decision for decision in decisions if decision.decision != NO_DECISION]
        body.label = label
        if previous != NO_LABEL:
            self._tally["corrected"] += 1
        else:
            body.first_label = label
            if is_joined:
                self._tally["joined"] += 1
            for decision in decisions:
                decision.labeled_at = arrival
        return [amend(place, entry, own, label, previous) for own in decisions]

    def _assemble(self, decisions: Keyed | None, stored: list[StoredDecision], matches: _Matches) -> Joined:
        places, rows, numbers = np.array(matches.new, np.int64).reshape(-1, 3).T
        self._newest = [stored[row] for row in rows.tolist()]
        if decisions is None:
            return Joined(self._with_amendments(None, places, matches.amendments), np.zeros(0))
        labels = decisions.events.label.copy()
        labels[list(matches.early_labels)] = list(matches.early_labels.values())
        is_repeat = decisions.events.drop_reason == DropReason.none  # A withdrawal is tallied as skipped.
        is_repeat[rows] = False
        repeats = decisions.events.time[is_repeat]
        new = decisions.events if len(rows) == len(stored) else decisions.events[rows]
        new = new.with_columns({"label": labels[rows], "key": numbers})
        return Joined(self._with_amendments(new, places, matches.amendments), repeats)

    def _with_amendments(
        self, new: Events | None, places: Array, amendments: list[Amendment]
    ) -> Events | None:
        if not amendments:
            return new
        amended = self._details.to_events(amendments, self._served_from)
        if new is None:
            return amended
        order = np.argsort(np.concatenate([places, [own.place for own in amendments]]), kind="stable")
        final_rows = dict(zip(map(id, self._newest), np.argsort(order).tolist(), strict=False))
        origins = [final_rows.get(id(own.decision), NO_ROW) for own in amendments]
        parts = [new.with_columns({"decided_at": new.time}), amended.with_columns({"origin": origins})]
        return Events.concat(parts)[order]

    def remember_served(self, decisions: Array, scores: Array) -> None:
        """Keep what the learner made of the last call's new decisions, for when their labels come."""
        if not self._details.are_kept:
            return
        for stored, decision, score in zip(self._newest, decisions.tolist(), scores.tolist(), strict=True):
            stored.served_decision = decision
            stored.served_score = score

    def take_changes(self) -> list[JoinEntry]:
        """The entries that the store must now be given. A key may have an ended one and then a new one."""
        changed = self._changed
        pending = waiting = 0
        for entry in changed:
            pending -= entry.pending
            waiting -= entry.waiting
            entry.pending = int(entry.body.is_pending())
            entry.waiting = int(entry.body.is_waiting())
            pending += entry.pending
            waiting += entry.waiting
        self._tally.update(pending=pending, waiting=waiting)
        self._changed = []
        self._open.clear()
        return changed

    def state(self) -> State:
        return {
            "next_number": self.next_number,
            "clock": self.clock.state(),
            "layout": self._details.layout,
            "learner": self._learner,
            "served_from": self._served_from,
        }


def _link(entry: JoinEntry, person: bytes | None) -> None:
    """Anyone whom a row of an id names must be able to erase it, so an entry joins the keys of them all."""
    if person is not None and person not in (entry.person or b""):
        entry.person = (entry.person or b"") + person
