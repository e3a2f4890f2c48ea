"""What is kept about each id until its retention ends.

`StoredDecision` and `EntryBody` are stored as arrays, by position, so a new field goes at the end and has
a default.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from streamfair._columns.times import duration
from streamfair.config import Config
from streamfair.events.schema import NO_DECISION
from streamfair.metrics.batch import NO_LABEL


class StoredDecision(msgspec.Struct, array_like=True, gc=False):
    slice: str | None
    decision: int | None
    score: float | None
    label: int  # the one that it came with
    details: tuple[Any, ...] | None  # what a late label will need: the time, groups and features
    served_decision: int = NO_DECISION  # by the learner
    served_score: float | None = None
    labeled_at: float | None = None  # the arrival of a late label
    withdrawn: int | None = None  # the outcome that it had when it was last withdrawn


class EntryBody(msgspec.Struct, array_like=True, gc=False):
    decisions: list[StoredDecision]  # one for each slice
    first_label: int = NO_LABEL
    label: int = NO_LABEL
    # By slice, the latest time of any revision, even of one that changed nothing or had nothing to withdraw.
    revised_at: dict[str, float] | None = None
    changed_at: tuple[float, float] | None = None  # of a table's row: its newest change, and the last to come

    def is_replay(self, changed_at: float) -> bool:
        """Whether a change feed has gone back, and this change is one that it repeats. Its time is noted."""
        if math.isnan(changed_at):
            return False
        newest, last = self.changed_at or (changed_at, changed_at)
        self.changed_at = (max(newest, changed_at), changed_at)
        return changed_at < newest or last < changed_at == newest

    def is_outdated(self, decision: StoredDecision) -> bool:
        """Whether a revision with a later time has come before. If not, this one's time is noted."""
        assert decision.details is not None
        time = decision.details[0]
        if math.isnan(time):
            return False
        latest = self.revised_at = self.revised_at or {}
        slice_key = decision.slice or ""
        latest[slice_key] = max(time, latest.get(slice_key, time))
        return bool(time < latest[slice_key])

    def is_pending(self) -> bool:
        """Whether a decision waits for its label."""
        return self.label == NO_LABEL and bool(self.decisions) and self.decisions[-1].details is not None

    def is_waiting(self) -> bool:
        """Whether a label waits for its decision."""
        return self.label != NO_LABEL and not self.decisions

    def close(self) -> None:
        """Stop waiting. What is left serves only to know a repeat."""
        for decision in self.decisions:
            decision.details = None
        if not self.decisions:
            self.first_label = self.label = NO_LABEL


class JoinEntry(msgspec.Struct, gc=False):
    number: int  # in order of creation
    key: bytes
    person: bytes | None  # the keys of all the people whom the id's decisions named, joined
    seen_at: float  # the stream's time at the id's last decision, or at its label if it has no decision
    body: EntryBody
    # As they were when the entry was last tallied.
    pending: int = 0
    waiting: int = 0


encode_body = msgspec.msgpack.Encoder().encode
decode_body = msgspec.msgpack.Decoder(EntryBody).decode


class Retention(NamedTuple):
    """For how many seconds after its `seen_at` an entry waits for its other half, and is kept at all."""

    labels: float
    ids: float

    @classmethod
    def of(cls, config: Config) -> "Retention":
        ids = duration(config.fields.id_retention)
        labels = ids if config.labels is None else duration(config.labels.retention)
        ids = max(ids, labels)
        # A revision needs the details that the end of the wait would drop.
        return cls(ids if config.fields.repeats == "latest" else labels, ids)


class JoinStore(Protocol):
    """Where a join's entries are between its batches."""

    def load(self, keys: Sequence[bytes]) -> Iterable[JoinEntry]:
        """The newest entry of each of these keys that has one. Entries of other keys may come too."""


def ended(pending: int, waiting: int) -> dict[str, int]:
    """The change to the tallies when entries stop waiting for their other half."""
    return {"pending": -pending, "expired": pending, "waiting": -waiting, "orphaned": waiting}
