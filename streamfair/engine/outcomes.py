"""Turn a batch of the stream's events into the batch of one named outcome."""

from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.events import Events
from streamfair.events.schema import NO_DECISION
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import NO_LABEL, RETRACTED, REVISED


def outcome_batch(name: str, batch: EventBatch, events: Events) -> tuple[EventBatch, Events]:
    """The events that have the outcome, with that as their decision. Labels and amounts are not theirs."""
    outcomes = events.outcome(name)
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
