"""Remember who has been decided on, so that a person's events can weigh as one."""

from dataclasses import replace
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.non_answers import MISSING_IDS
from streamfair._columns.values import literal_text
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import FIRST_VISIT, NEW_ROUND, NO_LABEL, NO_PERSON, REPEAT_VISIT
from streamfair.state import State

REMEMBERED = 1_000_000  # events, at least; at twice as many the older half is dropped
_MAX_NEWER = 65_536  # entries of the small index, which is the one that each batch rewrites
_NEVER = -1
_ERASED = 0  # the fingerprint that stands in for a forgotten person's
_BLOCK = 2_000  # events, after which a round may end
_DRIED_UP = 0.1  # a block's first visits, as a share of the best block's, under which a round ends


def person_hash(person: Any) -> int:
    """The same number for every spelling of an id, such as 7, 7.0 and "7". A missing id is no person."""
    text = literal_text(person)
    if text is None or text.lower() in MISSING_IDS:
        return NO_PERSON
    return int.from_bytes(
        blake2b(text.encode(errors="backslashreplace"), digest_size=8).digest(), signed=True
    )


def _fingerprints(person: Array) -> Array:
    """The low 32 bits of each hash. One person in 2,000 at most is taken for another, and loses weight."""
    return person.astype(np.uint32)


class _Index(NamedTuple):
    """Fingerprints in rising order, with the position of each event, which rises among equal ones."""

    fingerprints: Array
    positions: Array

    @classmethod
    def of(cls, fingerprints: Array, positions: Array) -> "_Index":
        order = np.argsort(fingerprints, kind="stable")
        return cls(fingerprints[order], positions[order])

    def then(self, later: "_Index") -> "_Index":
        return _Index.of(*map(np.concatenate, zip(self, later, strict=True)))

    def find(self, fingerprints: Array) -> tuple[Array, Array]:
        """How often each occurs, and its last position."""
        ends = self.fingerprints.searchsorted(fingerprints, "right")
        n = ends - self.fingerprints.searchsorted(fingerprints)
        last = np.full(len(n), _NEVER)
        last[n > 0] = self.positions[ends[n > 0] - 1]
        return n, last


_EMPTY = _Index(np.zeros(0, np.uint32), np.zeros(0, np.int64))


class VisitLog:
    """The persons of one kind of event, in order.

    The alerts weigh only each person's first visit in a round. A round ends when new persons have dried up,
    so that a fixed set of customers is watched too, or when it is `REMEMBERED` events old.
    """

    def __init__(self) -> None:
        self._log: list[Array] = [_EMPTY.fingerprints]  # It only grows at its end, so checkpoints stay small.
        self._start = 0  # the position of its first event
        self._end = 0
        self._older = self._newer = _EMPTY
        self._round_start = 0
        self._first_visits = 0  # in the present block
        self._most_first_visits = 0  # in any block of the round

    def add(self, person: Array) -> tuple[Array, Array]:
        """For each event: how many earlier ones its person has, and which kind of visit it is."""
        parts = []
        fingerprints = _fingerprints(person)
        while len(fingerprints):
            room = self._start + 2 * REMEMBERED - self._end
            n_earlier, previous = self._append(fingerprints[:room])
            parts.append((n_earlier, self._visits(previous)))
            fingerprints = fingerprints[room:]
            if self._end - self._start == 2 * REMEMBERED:
                self._start += REMEMBERED
                self._reindex(self._whole_log()[REMEMBERED:].copy())
        n_earlier, visits = map(np.concatenate, zip(*parts, strict=True))
        return n_earlier, visits

    def _append(self, fingerprints: Array) -> tuple[Array, Array]:
        """Returns the number of each event's predecessors, and the position of the last of them."""
        new = _Index.of(fingerprints, self._end + np.arange(len(fingerprints)))
        n_older, last_older = self._older.find(new.fingerprints)
        n_newer, last_newer = self._newer.find(new.fingerprints)
        n_in_batch = np.arange(len(fingerprints)) - new.fingerprints.searchsorted(new.fingerprints)
        n_earlier, previous = np.empty((2, len(fingerprints)), np.int64)
        rows = new.positions - self._end
        n_earlier[rows] = n_older + n_newer + n_in_batch
        previous[rows] = np.where(n_in_batch, np.roll(new.positions, 1), np.maximum(last_older, last_newer))
        self._log.append(fingerprints)
        self._end += len(fingerprints)
        self._newer = self._newer.then(new)
        if len(self._newer.positions) >= _MAX_NEWER:
            self._older = self._older.then(self._newer)
            self._newer = _EMPTY
            self._whole_log()
        return n_earlier, previous

    def _visits(self, previous: Array) -> Array:
        """Classify the last events that were appended, block by block."""
        visits = np.empty(len(previous), np.int8)
        first = self._end - len(previous)
        position = first
        while position < self._end:
            block_end = (position // _BLOCK + 1) * _BLOCK
            rows = slice(position - first, block_end - first)
            is_first = previous[rows] < self._round_start
            visits[rows] = np.where(is_first, FIRST_VISIT, REPEAT_VISIT)
            if position == self._round_start > 0:
                visits[rows.start] = NEW_ROUND
            self._first_visits += int(np.count_nonzero(is_first))
            if block_end <= self._end:
                self._close_block(block_end)
            position = block_end
        return visits

    def _close_block(self, end: int) -> None:
        self._most_first_visits = max(self._most_first_visits, self._first_visits)
        if self._first_visits < _DRIED_UP * self._most_first_visits or end - self._round_start >= REMEMBERED:
            self._round_start = end
            self._most_first_visits = 0
        self._first_visits = 0

    def _whole_log(self) -> Array:
        if len(self._log) > 1:
            self._log = [np.concatenate(self._log)]
        return self._log[0]

    def _reindex(self, log: Array) -> None:
        self._log = [log]
        self._end = self._start + len(log)
        self._older = _Index.of(log, np.arange(self._start, self._end))
        self._newer = _EMPTY

    def forget(self, person: Array) -> None:
        log = self._whole_log()
        self._reindex(np.where(np.isin(log, _fingerprints(person)), np.uint32(_ERASED), log))

    def state(self) -> State:
        return {
            "log": self._whole_log(),
            "start": self._start,
            "round_start": self._round_start,
            "first_visits": self._first_visits,
            "most_first_visits": self._most_first_visits,
        }

    def restore(self, state: State) -> None:
        self._start = state["start"]
        self._reindex(state["log"].copy())
        self._round_start = state["round_start"]
        self._first_visits = state["first_visits"]
        self._most_first_visits = state["most_first_visits"]


class PersonMemory:
    """Decisions and labels have a log each, since a first label may not be for the first decision."""

    def __init__(self) -> None:
        self._decisions = VisitLog()
        self._labels = VisitLog()

    def annotate(self, batch: EventBatch) -> EventBatch:
        """The batch with its persons' earlier events. Counts that it has already are kept."""
        if batch.person is None:
            return batch
        is_known = batch.person != NO_PERSON
        is_label = batch.is_original & (batch.label != NO_LABEL)
        n_decisions, decision_visit = _add(self._decisions, batch.person, is_known & batch.is_new_decision)
        n_labels, label_visit = _add(self._labels, batch.person, is_known & is_label)
        if batch.earlier_decisions is None:
            batch = replace(batch, earlier_decisions=n_decisions, earlier_labels=n_labels)
        return replace(batch, decision_visit=decision_visit, label_visit=label_visit)

    def forget(self, person: Array) -> None:
        self._decisions.forget(person)
        self._labels.forget(person)

    def state(self) -> State:
        return {"decisions": self._decisions.state(), "labels": self._labels.state()}

    def restore(self, state: State) -> None:
        self._decisions.restore(state["decisions"])
        self._labels.restore(state["labels"])


def _add(log: VisitLog, person: Array, is_logged: Array) -> tuple[Array, Array]:
    n_earlier = np.zeros(len(person), np.int32)
    visits = np.full(len(person), FIRST_VISIT, np.int8)
    if is_logged.any():
        n_earlier[is_logged], visits[is_logged] = log.add(person[is_logged])
    return n_earlier, visits
