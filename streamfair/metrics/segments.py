"""A segment: the decisions that meet a few conditions on other columns, and how a group fares among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec


class Range(msgspec.Struct, frozen=True):
    """Numbers, or dates as ISO text. An open end is None."""

    at_least: float | str | None
    below: float | str | None


Condition = str | Range | None  # a column's value, a range of values, or that the value is missing


class Segment(msgspec.Struct, frozen=True):
    """A group beside those that it is compared `against`, among the decisions `where` some conditions hold.

    Attributes
    ----------
    where
        By column, a value, a `Range`, or None for a missing value.
    n, selection_rate, against_n, against_selection_rate
        The decisions of each side in the segment, and the share of them that were favorable.
    impact_ratio, difference, intervals
        The group's rate over, and minus, the other, with their ordinary 95% intervals.
    impact_ratio_elsewhere
        The ratio outside the segment. It is None where too few decisions are left.
    shortfall
        How many more of the group's decisions would be favorable at the other side's rate.
    p_value
        A bound on the chance of finding so strong a segment anywhere, if the gap were the same everywhere.
    """

    where: dict[str, Condition]
    group: str
    against: str
    n: int
    selection_rate: float
    against_n: int
    against_selection_rate: float
    impact_ratio: float | None
    difference: float
    intervals: dict[str, tuple[float | None, float | None]]
    impact_ratio_elsewhere: float | None
    shortfall: int
    p_value: float | None = None

    @property
    def place(self) -> str:
        """The conditions in words."""
        return " and ".join(describe(column, condition) for column, condition in self.where.items())

    def __str__(self) -> str:
        return (
            f"Where {self.place}, {self.group} is selected at {self.selection_rate:.1%} of {self.n:,}, "
            f"and {self.against} at {self.against_selection_rate:.1%} of {self.against_n:,}."
        )

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields


@dataclass(frozen=True)
class Segments:
    """What a search found, the strongest first, in which columns, and why it passed others over.

    `person` is the column that it took to tell one person's rows, where it was given none.
    """

    segments: Sequence[Segment]
    searched: Sequence[str]
    skipped: Mapping[str, str] = field(default_factory=dict)
    person: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "segments": [segment.to_dict() for segment in self.segments],
            "segment_columns": {
                "searched": list(self.searched),
                "skipped": dict(self.skipped),
                "person": self.person,
            },
        }


def describe(column: str, condition: Condition) -> str:
    """A condition in words.

    >>> describe("income", Range(None, 25_000.0)), describe("age", Range(30, 40)), describe("region", None)
    ('income is under 25000', 'age is from 30 to under 40', 'region is missing')
    """
    if not isinstance(condition, Range):
        return f"{column} is {'missing' if condition is None else condition}"
    low = _text(condition.at_least)
    high = _text(condition.below)
    if isinstance(condition.at_least or condition.below, str):
        parts = [f"from {low}" if low else "", f"before {high}" if high else ""]
        return f"{column} is {' and '.join(filter(None, parts))}"
    if low and high:
        return f"{column} is from {low} to under {high}"
    return f"{column} is {low} or more" if low else f"{column} is under {high}"


def _text(end: float | str | None) -> str | None:
    return end if end is None or isinstance(end, str) else f"{end:.12g}"
