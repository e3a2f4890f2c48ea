"""What an alert says."""

from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import Rule, intervals


class Moment(msgspec.Struct, frozen=True):
    """A place in the stream: the decisions and late labels counted so far, and the event time if known."""

    event: int
    time: float | None

    @classmethod
    def at(cls, place: Array) -> "Moment":
        return cls(int(place[0]), float(place[1]) or None)

    def __str__(self) -> str:
        if self.time is None:
            return f"event {self.event:,}"
        return f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M} UTC"


class Alert(msgspec.Struct, frozen=True, tag_field="kind"):
    """`value` is the group's rate over, or minus, that of `against`, from `start` to `raised`.

    `interval` is its ordinary 95% interval. What is undefined or unbounded is None.
    """

    rule: str
    measure: str
    scale: Literal["ratio", "difference"]
    attribute: str
    group: str
    against: str
    value: float | None
    interval: tuple[float | None, float | None]
    start: Moment
    raised: Moment

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields

    def _describe(self, detail: str) -> str:
        low, high = map(_show, self.interval)
        return (
            f"{self.rule}: {self.attribute} {self.group} against {self.against}, "
            f"{self.measure.replace('_', ' ')} {self.scale} {_show(self.value)} ({low} to {high}), "
            f"{detail}, since about {self.start}"
        )


class Breach(Alert, frozen=True, tag="breach"):
    """A rule's limit is broken. The counts run from the estimated start to the alarm."""

    limit: float
    hits: int
    n: int
    against_hits: int
    against_n: int

    def __str__(self) -> str:
        return self._describe(f"{self.hits:,} of {self.n:,} to {self.against_hits:,} of {self.against_n:,}")


class Drift(Alert, frozen=True, tag="drift"):
    """A gap has moved from `before`, whether or not it is inside its limit."""

    before: float | None

    def __str__(self) -> str:
        return self._describe(f"moved from {_show(self.before)}")


class Transition(msgspec.Struct, frozen=True):
    """An alert began or ended. It has "lapsed" when its group or its rule went away."""

    state: Literal["firing", "resolved", "lapsed"]
    at: Moment
    alert: Breach | Drift

    def __str__(self) -> str:
        return f"{self.alert.kind.title()} {self.state}. {self.alert}"


class Subject(NamedTuple):
    """One rule on one attribute."""

    rule: Rule
    attribute: str
    names: list[str]
    reference: int | None  # the row of the named reference, or -1 until that group is seen
    min_size: int

    def gap(self, own: Array, other: Array) -> list[float | None]:
        """The value and bounds of the gap between two (hits, n) pairs."""
        compare = intervals.difference if self.rule.ratio is None else intervals.ratio
        estimate = compare(own[0], own[1], other[0], other[1], intervals.critical_value())
        return [part.item() if np.isfinite(part) else None for part in estimate]

    def fields(self, group: int, against: int, own: Array, other: Array, places: Array) -> dict[str, Any]:
        """The fields that all alerts share. `places` are those of the start and of the alarm."""
        value, *bounds = self.gap(own, other)
        scale = "difference" if self.rule.ratio is None else "ratio"
        who = self.attribute, self.names[group], self.names[against]
        fields = self.rule.name, self.rule.measure, scale, *who, value, tuple(bounds), *map(Moment.at, places)
        return dict(zip(Alert.__struct_fields__, fields, strict=True))


def _show(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3g}"
