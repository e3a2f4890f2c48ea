"""Turn a batch of the stream's events into the batches of one named outcome: its own, and its reach."""

from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.events import Events
from streamfair.events.outcomes import FAVORABLE
from streamfair.events.schema import NO_DECISION
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import NO_LABEL, RETRACTED, REVISED


def outcome_batch(name: str, batch: EventBatch, events: Events) -> tuple[EventBatch, Events]:
    """The events that have the outcome, with that as their decision. Labels and amounts are not theirs."""
    return _batch_of(events.outcome(name), batch, events)


def reach_batch(
    name: str, before: str | None, batch: EventBatch, events: Events
) -> tuple[EventBatch, Events]:
    """Those who passed any stage `before`. Their decision is whether they have the outcome."""
    has_outcome = (events.outcome(name) != NO_DECISION).view(np.int8)
    if before is not None:
        has_outcome = np.where(events.outcome(before) == FAVORABLE, has_outcome, np.int8(NO_DECISION))
    return _batch_of(has_outcome, replace(batch, person=None), events)


def _batch_of(outcomes: Array, batch: EventBatch, events: Events) -> tuple[EventBatch, Events]:
    is_counted = (outcomes != NO_DECISION) & (batch.decision_counts != 0)
    revision = overturned = None
    if batch.revision is not None:
        revision, overturned = _revisions(batch, outcomes)
    own = replace(
        batch,
        decision=outcomes,
        label=np.full(len(batch), NO_LABEL, np.int8),
        previous_label=None,
        late=None,
        score=None,
        amount=None,
        amount_label=None,
        previous_amount_label=None,
        revision=revision,
        overturned=overturned,
    )
    return own[is_counted], events[is_counted]


def _revisions(batch: EventBatch, outcomes: Array) -> tuple[Array, Array]:
    """A revision that brings the outcome for the first time is a new decision, which the alerts must see."""
    assert batch.revision is not None and batch.key is not None
    rows = np.flatnonzero(batch.decision_counts)
    before, after = rows[:-1], rows[1:]
    is_pair = (batch.revision[before] == RETRACTED) & (batch.revision[after] == REVISED)
    is_pair &= batch.key[before] == batch.key[after]
    before, after = before[is_pair], after[is_pair]
    is_first = outcomes[before] == NO_DECISION
    revision = batch.revision.copy()
    revision[after[is_first]] = 0
    overturned = np.zeros(len(batch), bool)
    overturned[after] = ~is_first & (outcomes[before] != outcomes[after])
    return revision, overturned
