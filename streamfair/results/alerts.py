"""Alerts with the model and the slice that they belong to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from streamfair.alerts import Breach, Drift, Transition


@dataclass(frozen=True)
class Firing:
    """An alert that has begun and not ended."""

    model: str
    slice: str
    alert: Breach | Drift

    def to_dict(self) -> dict[str, Any]:
        where = {"model": self.model, "slice": self.slice} if self.slice else {"model": self.model}
        return where | self.alert.to_dict()


@dataclass(frozen=True)
class Change:
    """An alert began or ended."""

    model: str
    slice: str
    transition: Transition

    @classmethod
    def from_journal(cls, entry: Mapping[str, Any]) -> Self:
        return cls(entry["model"], entry["slice"], msgspec.convert(entry, Transition))

    def to_dict(self) -> dict[str, Any]:
        transition = msgspec.json.decode(msgspec.json.encode(self.transition))
        return {"model": self.model, "slice": self.slice, **transition}


def still_firing(changes: Iterable[Change]) -> list[Firing]:
    """The alerts that some changes, in their order, leave firing."""
    firing = {}
    for change in changes:
        alert = change.transition.alert
        key = (change.model, change.slice, alert.kind, alert.attribute, alert.group, alert.rule)
        if change.transition.state == "firing":
            firing[key] = Firing(change.model, change.slice, alert)
        else:
            firing.pop(key, None)
    return list(firing.values())
