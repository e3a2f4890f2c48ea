"""Where one group stands against a rule: on no step, or on the last of its breaches."""

import math

import msgspec
import numpy as np

from streamfair.alerts.describing import describe_breach, since_alarm
from streamfair.alerts.records import Breach, Moment, Transition
from streamfair.alerts.series import Evidence
from streamfair.alerts.target import Gap, RuleTarget
from streamfair.state import State

_REVISE_EVERY = 2_000  # of the group's own events
_MIN_REVISION = 0.02  # A revision costs the evidence gathered so far, so small ones are not made.


class Ladder:
    """A group's breaches: the first broke the rule, and each later one was clearly worse than the last."""

    def __init__(self, group: int) -> None:
        self.steps: list[Breach] = []
        self._group = group
        self._revised_limit: float | None = None

    def next_limit(self, target: RuleTarget) -> float:
        """The level past which the group takes another step. It is NaN where the gap can get no worse."""
        if not self.steps:
            return target.limit
        breach = self.steps[-1]
        if accepted := target.acceptance(self._group, breach):
            return accepted.level
        return self._revised_limit or target.worse_limit(Gap(breach.value, *breach.interval), breach.limit)

    def rise(self, target: RuleTarget, evidence: Evidence, other: int, look: int, since: float) -> Transition:
        """Take a step, for a gap against `other` that began no earlier than the event `since`."""
        breach = describe_breach(target, evidence, (self._group, other), look, since, self.next_limit(target))
        accepted = target.acceptance(self._group, breach)
        self.steps.append(msgspec.structs.replace(breach, step=len(self.steps) + 1, accepted=accepted))
        self._revised_limit = None
        return Transition("firing", breach.raised, self.steps[-1])

    def fall(self, at: Moment) -> Transition:
        self._revised_limit = None
        return Transition("resolved", at, self.steps.pop())

    def revise(self, target: RuleTarget, evidence: Evidence, after: float, before: int) -> int | None:
        """Move the next limit nearer if the gap proves narrower than at the alarm, which overstates it.

        Returns the look at which that happens, if it is after the event `after` and before the look `before`.
        """
        if not self.steps or target.acceptance(self._group, self.steps[-1]):
            return None
        looks = evidence.looks
        totals = evidence.totals[self._group]
        is_due = totals // _REVISE_EVERY > (totals - looks.n[self._group]) // _REVISE_EVERY
        breach = self.steps[-1]
        present = self.next_limit(target)
        for look in np.flatnonzero((is_due & (looks.event > after))[:before]).tolist():
            since = since_alarm(target, evidence.grid, breach, look - len(looks))
            if since is None:
                continue
            stretches, place = since
            # The interval can only move the limit further away, so it is not needed unless the value passes.
            value = stretches.value(place)
            if _is_much_nearer(target, target.worse_limit(Gap(value, value, value), breach.limit), present):
                limit = target.worse_limit(stretches.gap(place), breach.limit)
                if _is_much_nearer(target, limit, present):
                    self._revised_limit = limit
                    return int(look)
        return None

    def state(self) -> State:
        return {"steps": [breach.to_dict() for breach in self.steps], "revised_limit": self._revised_limit}

    @classmethod
    def from_state(cls, group: int, state: State) -> "Ladder":
        ladder = cls(group)
        ladder.steps = msgspec.convert(state["steps"], list[Breach])
        ladder._revised_limit = state["revised_limit"]
        return ladder


def _is_much_nearer(target: RuleTarget, limit: float, present: float) -> bool:
    if math.isnan(limit) or math.isnan(present):
        return not math.isnan(limit)
    return target.is_past(present, limit) and abs(present - limit) >= _MIN_REVISION
