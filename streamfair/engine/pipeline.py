"""The stages that events pass between the merge and the checkpoint: pair, screen, join, count, decide."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.times import duration
from streamfair.config import PRODUCTION, Config
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.connectors import Sink
from streamfair.events import DropReason, EventMapper, Events, FieldFault
from streamfair.events.reasons import WITHDRAWING
from streamfair.joins.batch import Keyed, in_steps
from streamfair.joins.erasure import ErasureList
from streamfair.joins.hashing import IdHasher, key_prefixes
from streamfair.joins.matching import LabelJoin
from streamfair.joins.pairs import Pairing, erase_from_halves
from streamfair.joins.people import PeopleJoin
from streamfair.joins.store import SqliteJoinStore
from streamfair.state import State
from streamfair.state.store import Store

if TYPE_CHECKING:
    from streamfair.engine.shadow import ShadowLearner


class Pipeline:
    """Takes each batch of released events through the stages that the config asks for."""

    def __init__(
        self,
        config: Config,
        store: Store,
        checkpointer: Checkpointer,
        mapper: EventMapper,
        output: Sink | None,
    ) -> None:
        saved = checkpointer.saved
        tally = checkpointer.accounts.joins
        self._config = config
        self._checkpointer = checkpointer
        self._accounts = checkpointer.accounts
        self._output = output
        self._db = store.db
        self._hasher = IdHasher(store.salt)
        saved_join = saved.get("join", {})
        self._entries = SqliteJoinStore(store.db, tally, saved_join.get("store", {}))
        self.erasures = ErasureList(store, self._entries, maps_people=config.fields.person is not None)

        self._pairing: Pairing | None = None
        if config.source_format.is_paired:
            self._pairing = Pairing(mapper, store.db, self._hasher, tally, saved.get("pairing", {}))

        self.people: PeopleJoin | None = None
        if config.people is not None:
            self.people = PeopleJoin(config.groups, store.db, self._hasher, tally)

        self._join: LabelJoin | None = None
        if config.fields.id is not None:
            self._join = LabelJoin(config, self._entries, tally, saved_join.get("matching", {}))
            if config.fields.person is not None and self._entries.people_from is None:
                self._entries.people_from = self._join.next_number

        self.shadow: ShadowLearner | None = None
        if config.learner is not None:
            from streamfair.engine import shadow  # It brings in Numba.

            self.shadow = shadow.ShadowLearner(config, saved.pop("learner", {}))
        self._dormant_learner = saved.get("learner", {})  # A removed learner waits for its return.

    def process(self, released: Mapping[str, Events]) -> None:
        """Take the events of each source, by the name of its table."""
        source = released.get("source")
        while source and source.has("takes_over") and source.takes_over.any():
            first = int(source.takes_over.argmax())
            self._process({**released, "source": source[:first]})
            self._checkpointer.periods.expect_overlap()
            source = source[first:]
            source = source.with_columns({"takes_over": source.takes_over & (np.arange(len(source)) > 0)})
            released = {"source": source}
        self._process(released)

    def _process(self, released: Mapping[str, Events]) -> None:
        if self.people and "people" in released:
            self.people.update(self._mark_forgotten(released["people"], are_people=True))
        decisions = self._pair(self._pairing, released) if self._pairing else released.get("source")
        if decisions:
            decisions = self._screen_decisions(decisions)
        labels = self._screen_labels(released["labels"]) if "labels" in released else None
        if decisions and self.people:
            decisions = self.people.join(decisions)
        for step in in_steps(decisions, labels) if self._join else [(decisions, labels)]:
            if events := self._match(*step):
                self._count(events)

    def _count(self, events: Events) -> None:
        if self._config.fields.is_judged:
            self._checkpointer.count(PRODUCTION, events.to_batch(), events)
        if self.shadow:
            self._decide(self.shadow, events)

    def _pair(self, pairing: Pairing, released: Mapping[str, Events]) -> Events | None:
        parts = [released[name] for name in ("requests", "source") if name in released]
        if not parts:
            return None
        halves = Events.concat(parts)
        return pairing(halves[np.argsort(halves.watermark, kind="stable")])

    def give_up_on_halves(self) -> None:
        """Count all halves that still wait as unpaired. It is for sources that are finished for good."""
        if self._pairing:
            self._pairing.save()
            self._accounts.note_source_records(self._pairing.expire(np.inf))

    def _mark_forgotten(self, events: Events, are_people: bool = False) -> Events:
        forgotten = self.erasures.find_forgotten(events, are_people)
        if not forgotten.any():
            return events
        reasons = np.where(forgotten, np.int8(DropReason.forgotten), events.drop_reason)
        return events.with_columns({"drop_reason": reasons})

    def _screen_decisions(self, events: Events) -> Events:
        events = self._mark_forgotten(events)
        self._accounts.note_source_records(events)
        kept = events.drop_reason == DropReason.none
        deleted_before = self._entries.deleted_before if self._join else np.inf
        if (repeats := self._checkpointer.periods.counted_before(events, deleted_before)) is not None:
            self._accounts.note_repeats(events.time[repeats], events.multiplicity[repeats])
            kept &= ~repeats
        if self._config.fields.repeats == "latest":
            kept |= np.isin(events.drop_reason, WITHDRAWING) & np.asarray(events.id.is_valid())
        return events.without_traits()[kept]

    def _screen_labels(self, events: Events) -> Events:
        events = self._mark_forgotten(events)
        self._accounts.note_label_records(events)
        return events.without_traits()[events.drop_reason == DropReason.none]

    def _match(self, decisions: Events | None, labels: Events | None) -> Events | None:
        people = None
        if decisions and decisions.has("person"):
            people = self._hasher.person_keys(decisions.person)
            decisions = decisions.with_columns({"person_hash": key_prefixes(people)})
        if self._join is None or not (decisions or labels):
            return decisions
        if decisions:
            decisions = self._mark_too_late(decisions)
        joined = self._join(self._keyed(decisions, people), self._keyed(labels))
        if joined.repeats:
            self._accounts.note_repeats(joined.repeats.time, joined.repeats.multiplicity)
        return joined.events

    def _mark_too_late(self, decisions: Events) -> Events:
        too_late = decisions.record_time < self._entries.deleted_before
        faults = np.where(too_late, np.uint16(FieldFault.too_late), np.uint16(0))
        return decisions.with_columns({"field_faults": decisions.field_faults | faults})

    def _keyed(self, events: Events | None, people: Array | None = None) -> Keyed | None:
        if not events:
            return None
        has_moved = events.has("former_id") and events.former_id.null_count < len(events)
        former_keys = self._hasher.decision_keys(events.former_id) if has_moved else None
        return Keyed(events, self._hasher.decision_keys(events.id), people, former_keys)

    def _decide(self, shadow: "ShadowLearner", events: Events) -> None:
        batch, events = shadow.step(events)
        batch = replace(batch, amount=None)
        if self._config.fields.decides:
            batch = replace(batch, production_decision=events.decision, overturned=None)
        self._checkpointer.count(shadow.model, batch, events)
        new = batch[batch.is_new_decision]
        assert new.score is not None
        if self._join:
            self._join.remember_served(new.decision, new.score)
        shadow.screen.add(events, batch.is_new_decision)
        if self._output:
            shadow.send(self._output, new, events[batch.is_new_decision])

    def _save_halves(self, pairing: Pairing) -> None:
        pairing.save()
        if not self._checkpointer.catching_up:
            before = pairing.clock.settled - duration(self._config.source_format.pair_retention)
            self._accounts.note_source_records(pairing.expire(before))

    def save(self) -> State:
        """Write the joins' tables and return the rest of the state. Call it in a transaction."""
        if self.people:
            self.people.save()
        if self._pairing:
            self._save_halves(self._pairing)
        join = {}
        if self._join:
            self._join.flush()
            self._entries.save()
            # A backlog need not be in order of time, so what it still holds may need any entry.
            if not self._checkpointer.catching_up:
                self._entries.expire(self._join.clock.settled, self._join.retention)
            join = {"matching": self._join.state(), "store": self._entries.state()}
        if len(erased := self.erasures.erase()):
            self._checkpointer.monitors.forget(key_prefixes(erased))
            if self._pairing:
                erase_from_halves(self._db, self._hasher, self._pairing.state(), erased)
        return {
            "pairing": self._pairing.state() if self._pairing else {},
            "join": join,
            "people": self.people.attributes if self.people else None,
            "learner": self.shadow.state() if self.shadow else self._dormant_learner,
        }
