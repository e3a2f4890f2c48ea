"""Alerts with the model and the slice that they belong to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from streamfair.alerts import Blindness, Breach, Drift, Transition
from streamfair.alerts.explained import stored_explanation
from streamfair.state import State


@dataclass(frozen=True)
class Firing:
    """An alert that has begun and not ended."""

    model: str
    slice: str
    alert: Breach | Drift | Blindness

    def to_dict(self) -> dict[str, Any]:
        where = {"model": self.model, "slice": self.slice} if self.slice else {"model": self.model}
        return where | self.alert.to_dict()


@dataclass(frozen=True)
class AlertChange:
    """An alert began or ended."""

    model: str
    slice: str
    transition: Transition

    @classmethod
    def from_journal(cls, entry: Mapping[str, Any]) -> Self:
        return cls(entry["model"], entry["slice"], msgspec.convert(entry, Transition))

    def explained(self, trackers: Mapping[tuple[str, str], State]) -> "AlertChange":
        """With the latest explanation in the stored trackers. The journal has only that at the alarm."""
        alert = self.transition.alert
        tracker = trackers.get((self.model, self.slice))
        if not (tracker and isinstance(alert, Breach | Drift) and self.transition.state == "firing"):
            return self
        explanation = stored_explanation(tracker["alerts"], alert) or alert.explanation
        alert = msgspec.structs.replace(alert, explanation=explanation)
        return AlertChange(self.model, self.slice, msgspec.structs.replace(self.transition, alert=alert))

    def to_dict(self) -> dict[str, Any]:
        transition = msgspec.json.decode(msgspec.json.encode(self.transition))
        return {"model": self.model, "slice": self.slice, **transition}


def still_firing(changes: Iterable[AlertChange]) -> list[Firing]:
    """The alerts that some changes, in their order, leave firing. Of a breach's steps, the highest."""
    steps: dict[tuple[str, ...], dict[int, Firing]] = defaultdict(dict)
    for change in changes:
        alert = change.transition.alert
        own = steps[change.model, change.slice, *topic(alert)]
        step = alert.step if isinstance(alert, Breach) else 1
        if change.transition.state == "firing":
            own[step] = Firing(change.model, change.slice, alert)
        else:
            own.pop(step, None)
    return [own[max(own)] for own in steps.values() if own]


def topic(alert: Breach | Drift | Blindness) -> tuple[str, ...]:
    """What an alert is about: its kind, its attribute, whom it concerns, and its rule or reason."""
    if isinstance(alert, Blindness):
        return alert.kind, alert.attribute, alert.subject, alert.reason
    return alert.kind, alert.attribute, alert.group, alert.rule
