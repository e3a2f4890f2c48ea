"""Refuse to give figures for input that was plainly read wrongly, and say what else deserves a look."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from streamfair._columns.groups import MAX_GROUPS
from streamfair._columns.values import canonical_key
from streamfair.engine.references import pooled_counts
from streamfair.errors import InputError
from streamfair.events import EventMapper, Outcome
from streamfair.events.fields import FurthestStage, canonical_keys
from streamfair.events.outcomes import OutcomeCoder
from streamfair.events.reasons import REMEDIES, UNDECIDED
from streamfair.events.schema import OUTCOME
from streamfair.events.traits import Doubt
from streamfair.metrics.counts import DECISIONS, FIRST_GROUP, OVERFLOW, Counts
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.results.tally import Tally
from streamfair.results.unseen import unevenly_rejected

_HOPELESS = 20  # unlisted values, past which the rest of the file cannot make a decision's column right
_MAX_LISTED = 12
_UNREADABLE = ("too_large", "too_deep", "malformed", "wrong_type")
_PAIRS = (("yes", "no"), ("y", "n"), ("1", "0"), ("good", "bad"))  # by canonical key: true is 1
_OPPOSITES = dict(_PAIRS) | {second: first for first, second in _PAIRS}


def check_early(mapper: EventMapper) -> None:
    """Stop reading as soon as the decisions' column has proved to be the wrong one."""
    coder = mapper.outcomes.get("decision")
    if coder and coder.spec.unfavorable is None and len(coder.unlisted) >= _HOPELESS:
        check_outcomes(mapper)


def check_outcomes(mapper: EventMapper) -> None:
    """Raise unless the favorable values occur, and the unfavorable decisions are known."""
    if funnel := mapper.fields.furthest_stage:
        _check_stages_occur(funnel, mapper.outcomes[OUTCOME + str(funnel.order[1])])
    for outcome in mapper.outcomes.values():
        if outcome.unlisted and not outcome.favored:
            raise InputError(outcome.absence())
    for role, coder in mapper.outcomes.items():
        if role != "label" and is_ambiguous(coder):
            raise InputError(
                f"{_other_values(coder)} Name the unfavorable ones with --unfavorable; the rest are then "
                "left out and counted."
            )
    decisions = mapper.outcomes.get("decision")
    if decisions and _lacks_unfavorable(decisions):
        raise InputError(
            f"{_absent_unfavorable(decisions)} List each as unfavorable, or as one to leave out."
        )


def _check_stages_occur(funnel: FurthestStage, first: OutcomeCoder) -> None:
    """A stage that is misspelt would leave out everyone who got just that far."""
    absent = [stage for stage in funnel.order if canonical_key(stage) not in first.seen]
    if absent and first.unlisted:
        raise InputError(
            f"The stage {absent[0]!r} never occurs in {funnel.path!r}, but these others do: "
            f"{first.listing(first.unlisted)}. List each as a stage, or as a value to leave out."
        )


def outcome_notes(mapper: EventMapper) -> list[str]:
    first_rows = sorted((row, reason) for reason, (_, row) in mapper.first_rejected.items())
    notes = [f"The first {reason} is at row {row:,}." for row, reason in first_rows]
    for role, coder in mapper.outcomes.items():
        if absence := coder.absence():
            notes.append(absence)
        if _lacks_unfavorable(coder):
            notes.append(_absent_unfavorable(coder))
        if coder.unlisted and coder.spec.unfavorable is not None:
            fate = "Counted without a label" if role == "label" else "Left out"
            notes.append(f"{fate} for their {coder.spec.path!r}: {coder.listing(coder.unlisted)}.")
    for reader in mapper.amounts.values():
        if reader.unreadable:
            listing = ", ".join(f"{text!r} ({n:,})" for text, n in reader.unreadable.most_common())
            notes.append(f"Counted without their {reader.path!r}, which is no number: {listing}.")
    return list(dict.fromkeys(notes))


def check_amounts(mapper: EventMapper, has_amounts: bool, has_labels: bool) -> None:
    """Raise if an amount is mapped and no event has one, or if some are left out for an open decimal mark."""
    for own in mapper.amounts.values():
        if own.doubtful:
            raise InputError(
                f"In {own.path!r}, {own.doubtful!r} could be read two ways. Name the decimal mark with "
                "--decimal, or with `decimal` in fields.amount."
            )
    labels = mapper.amounts.get("amount_label")
    if labels and labels.unreadable and not has_labels:
        raise InputError(
            f"No value of {labels.path!r} is a number, as an amount's label must be. For a yes-or-no label, "
            "give --label-favorable."
        )
    reader = mapper.amounts.get("amount")
    if reader and not has_amounts:
        examples = ", ".join(map(repr, reader.unreadable)) or "nothing but blanks and placeholders"
        raise InputError(f"No value of {reader.path!r} is an amount. It holds {examples}. Check the column.")


def is_ambiguous(coder: OutcomeCoder) -> bool:
    """Whether only the favorable values were named, and several others have occurred."""
    return coder.spec.unfavorable is None and len(coder.unlisted) > 1


def with_opposite(coder: OutcomeCoder) -> Outcome | None:
    """An ambiguous label with `no` as its unfavorable value, if `yes` is its favorable one; and so on.

    Among other numbers, 0 and 1 are counts and not opposites.
    """
    opposites = {_OPPOSITES.get(key or "") for key in canonical_keys(coder.spec.favorable)}
    found = [key for key in coder.unlisted if key in opposites]
    if not found or any(key.isdecimal() for key in coder.unlisted if key not in found):
        return None
    return replace(coder.spec, unfavorable=tuple(found))


def ambiguous_label(coder: OutcomeCoder) -> str:
    return f"{_other_values(coder)} Name the unfavorable ones with --label-unfavorable."


def _other_values(coder: OutcomeCoder) -> str:
    return f"{coder.spec.path!r} has several other values: {coder.listing(coder.unlisted)}."


def _lacks_unfavorable(coder: OutcomeCoder) -> bool:
    """Whether no unfavorable value has occurred while unlisted ones have, as when it is misspelt."""
    listed = canonical_keys(coder.spec.unfavorable)
    return bool(listed and coder.unlisted) and listed.isdisjoint(coder.seen)


def _absent_unfavorable(coder: OutcomeCoder) -> str:
    others = coder.listing(coder.unlisted)
    return f"No unfavorable value occurs in {coder.spec.path!r}, but these others do: {others}."


def check_counted(tally: Mapping[str, int]) -> None:
    """Raise if nothing was counted, or if most records could not even be read."""
    events = Tally(tally).events
    n_unreadable = sum(tally.get(reason, 0) for reason in _UNREADABLE)
    if events["rejected"] and (not events["counted"] or n_unreadable > events["read"] / 2):
        raise InputError(describe_rejections(tally))
    if not events["counted"]:
        skipped = ", ".join(f"{n:,} {reason}" for reason, n in Tally(tally).reasons.items())
        why = f" ({skipped})" if skipped else ""
        raise InputError(f"There are no events to count{why}. Check the input.")


def check_doubts(doubts: Iterable[Doubt]) -> None:
    """Raise if the figures would add up unlike things."""
    if texts := [doubt.text for doubt in doubts]:
        raise InputError(" ".join(texts))


def check_run(before: Mapping[str, int], after: Mapping[str, int]) -> None:
    """Raise if a service has rejected records and counted none: in this run, or since its state began."""
    for tally in (Counter(after) - Counter(before), after):
        events = Tally(tally).events
        if events["rejected"] and not (events["counted"] or events["duplicate"]):
            raise InputError(f"{describe_rejections(tally)} `streamfair check` shows examples.")


def describe_rejections(tally: Mapping[str, int]) -> str:
    events = Tally(tally).events
    reason = max(REMEDIES, key=lambda reason: tally.get(reason, 0))
    return (
        f"{events['rejected']:,} of {events['read']:,} events were rejected, most as {reason}: "
        f"{REMEDIES[reason]}."
    )


def check_overflow(attribute: str, counts: Counts) -> None:
    if counts.cells[OVERFLOW].any():
        raise InputError(
            f"{attribute!r} has over {MAX_GROUPS:,} groups. Check that it is not an id, or cut its numbers "
            "with --bins. If they are the chances of being in a group, use --probabilities."
        )


def check_groups(attribute: str, counts: Counts) -> None:
    """Raise if an attribute has too many groups, or if no one has any."""
    check_overflow(attribute, counts)
    if not counts.cells[FIRST_GROUP:].any():
        sizes = {name: int(cells.take(DECISIONS).sum()) for name, cells in counts.non_answers.items()}
        raise InputError(describe_no_groups(attribute, sizes))


def check_even_rejections(snapshot: ServiceSnapshot) -> None:
    """Raise if all that keeps an audit from `ok` is that rows without a listed decision fall on one group."""
    others = {name: n for name, n in snapshot.tally.items() if not name.startswith(UNDECIDED)}
    if others == snapshot.tally or dataclasses.replace(snapshot, tally=others).assessment().status != "ok":
        return
    fields = snapshot.config.fields
    if fields.scored and fields.scored.cut_off is not None:
        lack = "no usable score"
        remedy = "Give them the score that they were treated as having, or take them out."
    else:
        lack = "a decision that is blank or not listed"
        remedy = 'List each value as favorable, unfavorable or one to leave out (--leave-out "" for a blank).'
    for name, path in (("count", fields.count), ("weight", fields.weight)):
        if path is not None:
            lack += f", or have no usable {name}"
    for attribute, counts in pooled_counts(snapshot).items():
        if found := unevenly_rejected(counts, snapshot.account.undecided(attribute)):
            raise InputError(
                f"{found.n:,} of the {found.n + found.n_counted:,.0f} rows of {attribute} {found.group!r} "
                f"have {lack}, far more than in the other groups, and they could be its denials. {remedy}"
            )


def describe_no_groups(attribute: str, non_answers: Mapping[str, int]) -> str:
    if not non_answers:
        return f"No event has a group for {attribute!r}. Check its path."
    commonest = sorted(non_answers, key=lambda name: -non_answers[name])[:_MAX_LISTED]
    listed = ", ".join(f"{name!r} ({non_answers[name]:,})" for name in commonest)
    return (
        f"No event has a group for {attribute!r}. Its values are {listed}. Bins need numbers, so leave them "
        "out for bands such as 25-34. Declare a value that is a real group."
    )
