"""Let a repeat replace the decision that was counted under its id."""

from streamfair.events.schema import NO_DECISION
from streamfair.joins.amendments import Amendment, Details, amend
from streamfair.joins.entries import JoinEntry, StoredDecision
from streamfair.metrics.batch import NO_LABEL, RETRACTED, REVISED


def revise(
    place: int,
    entry: JoinEntry,
    stored: StoredDecision,
    repeat: StoredDecision,
    layout: Details,
    is_replay: bool,
) -> list[Amendment]:
    """Change a stored decision to its repeat. Returns the rows that take the old one back and count the new.

    A repeat with `NO_DECISION` withdraws the decision. One that changes nothing counted gives no rows. A
    replay of a change feed takes the decision through its past again, which overturns nothing.
    """
    assert stored.details is not None and repeat.details is not None
    details = layout.revised(stored.details, repeat.details)
    if repeat.decision == stored.decision == NO_DECISION or (
        repeat.decision == stored.decision
        and str(repeat.score) == str(stored.score)  # as text, so that two absent scores (NaN) are equal
        and layout.counted_keys(details) == layout.counted_keys(stored.details)
    ):
        return []
    retractions = _rows(place, entry, stored, RETRACTED)
    # An appeal often passes through a state that is no decision, such as "in review".
    last_outcome = stored.withdrawn if stored.decision == NO_DECISION else stored.decision
    is_overturned = {last_outcome, repeat.decision} == {0, 1} and not is_replay
    stored.withdrawn = last_outcome if repeat.decision == NO_DECISION else None
    stored.decision = repeat.decision
    stored.score = repeat.score
    stored.details = details
    additions = _rows(place, entry, stored, REVISED)
    if is_overturned:
        additions[0] = additions[0]._replace(overturned=True)
    return retractions + additions


def _rows(place: int, entry: JoinEntry, decision: StoredDecision, revision: int) -> list[Amendment]:
    """A row for the decision, and one more for its label if that came late and so is in other windows."""
    if decision.decision == NO_DECISION:
        return []
    label = decision.label if entry.body.label == NO_LABEL else entry.body.label
    row = amend(place, entry, decision, label, NO_LABEL)._replace(revision=revision)
    if row.arrival is None:
        return [row]
    return [row._replace(arrival=None, label=NO_LABEL), row]
