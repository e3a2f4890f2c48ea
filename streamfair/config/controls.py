"""Refuse a control that could only explain every gap away."""

from collections.abc import Callable, Mapping

from streamfair.errors import InputError
from streamfair.events import Fields, Group


def check_controls(fields: Fields, groups: Mapping[str, Group], key: Callable[[str], str]) -> None:
    """`key` gives what all spellings of a path share."""
    decision = fields.decision or (fields.scored if fields.decides else None)
    roles = [
        *((path, "a protected attribute") for group in groups.values() for path in group.paths),
        (decision and decision.path, "the decision"),
        (fields.amounts and fields.amounts.path, "the amount"),
        (fields.id, "the id"),
        (fields.person, "the person"),
        (fields.count, "the count"),
    ]
    barred = {key(path): role for path, role in roles if path}
    for control in fields.controls:
        if role := barred.get(key(control)):
            raise InputError(
                f"{control!r} is {role}, so it cannot be a control. A control is a ground on which people "
                "may be treated differently, such as the product or the income."
            )
