"""The dated changes to what a monitor counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, Self
from zoneinfo import ZoneInfo

from streamfair._columns.clock import Clock
from streamfair.config.tables import Config
from streamfair.state import State

# What the evidence may start afresh for, besides attributes and named outcomes.
LABEL_RULES = "the rules that need labels"
SLICES = "the slices"
LEARNER = "the learner"


@dataclass(frozen=True)
class Period:
    """The stretch of a stream that begins with a change to the config. Its times are event times."""

    after: float  # the time that the stream had reached before the change
    first: float | None  # the time of the first decision after it, once there is one
    timezone: str
    changes: tuple[str, ...]
    restarted: tuple[str, ...]  # what the evidence of alerts started afresh for, in words

    @property
    def start(self) -> float:
        return self.after if self.first is None else self.first

    @property
    def day(self) -> date:
        return datetime.fromtimestamp(self.start, ZoneInfo(self.timezone)).date()

    @property
    def first_whole_day(self) -> date:
        """The first day that has no decision from before the change."""
        return datetime.fromtimestamp(self.after, ZoneInfo(self.timezone)).date() + timedelta(1)

    def restarts(self, attribute: str, config: Config) -> bool:
        """Whether the change gave another meaning to figures of an attribute that the verdict rests on."""
        judged = {attribute, LABEL_RULES, *config.fields.outcomes}
        if config.learner and config.learner.model in config.judged_models:
            judged.add(LEARNER)
        return not judged.isdisjoint(self.restarted)

    @property
    def since(self) -> str:
        """How a sentence on the decisions after the change begins."""
        return f"Since the config changed on {self.day}"

    @property
    def text(self) -> str:
        return f"{'; '.join(self.changes)}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "from": str(self.day),
            "start": self.start,
            "changes": list(self.changes),
            "evidence_restarted": list(self.restarted),
        }

    def state(self) -> State:
        return {
            "after": self.after,
            "first": self.first,
            "timezone": self.timezone,
            "changes": self.changes,
            "restarted": self.restarted,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        changes = tuple(state["changes"])
        return cls(state["after"], state["first"], state["timezone"], changes, tuple(state["restarted"]))


def latest_restarts(periods: Sequence[Period], config: Config) -> dict[Period, list[str]]:
    """The changes that were the last to give some attributes another meaning, each with those attributes.

    New slices are such a change, since one that has the name of an old slice shares its totals.
    """
    restarts: dict[Period, list[str]] = {}
    for name in config.attributes:
        if own := [
            period for period in periods if period.restarts(name, config) or SLICES in period.restarted
        ]:
            restarts.setdefault(own[-1], []).append(name)
    return restarts


def stored_periods(checkpoint: State) -> list[Period]:
    return [Period.from_state(own) for own in checkpoint.get("changes", {}).get("periods", ())]


def time_reached(checkpoint: State) -> float | None:
    """The event time up to which a checkpoint has counted, if it has counted a decision."""
    accounts = checkpoint.get("accounts", {})
    if not accounts.get("tally", {}).get("counted"):
        return None
    stored = checkpoint["monitors"]["clock"]
    clock = Clock()
    clock.restore(stored)
    reached = clock.latest
    # The clock of format 1 moved in steps, if at all, and holds no more times until a decision is counted.
    if len(stored["recent"]) <= 1 and accounts["last_event_time"] is not None:
        reached = max(reached, accounts["last_event_time"])
    return reached if math.isfinite(reached) else float(accounts["last_read_at"])
