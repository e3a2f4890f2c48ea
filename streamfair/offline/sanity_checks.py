"""Refuse to give figures for a file that was plainly read wrongly."""

from collections.abc import Mapping as Dict
from typing import TYPE_CHECKING, Any

from streamfair.errors import InputError

if TYPE_CHECKING:
    from streamfair.events import EventMapper

_FEW = 20  # values of an outcome, past which the rest of the file cannot make it right


def vet_outcomes(mapping: "EventMapper", finished: bool) -> list[str]:
    """Raise if favorable and unfavorable cannot be told apart. Return what deserves a note."""
    notes = [f"The first {reason} is at row {row:,}." for reason, (_, row) in mapping.first_rejected.items()]
    for role, outcomes in mapping.outcomes.items():
        others, absence = outcomes.unlisted, outcomes.absence()
        if not finished and (outcomes.spec.unfavorable is not None or len(others) < _FEW):
            continue
        if absence and others and not outcomes.favored:
            raise InputError(absence)
        if outcomes.spec.unfavorable is None and len(others) > 1:
            flag = "--unfavorable" if role == "decision" else "--label-unfavorable"
            raise InputError(
                f"{outcomes.spec.path!r} has several other values: {outcomes.listing(others)}. "
                f"Name the unfavorable ones with {flag}; the rest are then left out and counted."
            )
        notes += [absence] if absence else []
        if others and outcomes.spec.unfavorable is not None:
            notes.append(f"Left out for their {outcomes.spec.path!r}: {outcomes.listing(others)}.")
    return notes


def vet_events(result: Dict[str, Any]) -> None:
    from streamfair.events.reasons import REMEDIES

    events = result["events"]
    if events["rejected"] > events["counted"] + events["duplicate"]:
        reason = max(REMEDIES, key=lambda reason: result["reasons"].get(reason, 0))
        raise InputError(
            f"{events['rejected']:,} of {events['read']:,} events were rejected, most as {reason}: "
            f"{REMEDIES[reason]}."
        )
    if not events["counted"]:
        skipped = ", ".join(f"{n:,} {reason}" for reason, n in result["reasons"].items())
        raise InputError(
            f"There are no events to count{f' ({skipped})' if skipped else ''}. Check the input."
        )


def vet_groups(name: str, overflow: float) -> None:
    from streamfair._columns.groups import MAX_GROUPS

    if overflow:
        raise InputError(
            f"{name!r} has over {MAX_GROUPS:,} groups. Check that it is not an id, "
            "or cut its numbers with --bins."
        )
