"""Gaps that someone has reviewed and decided to live with for a while."""

import math
from datetime import UTC, date, datetime

import msgspec

from streamfair.errors import InputError
from streamfair.metrics import Rule


class Accepted(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A known gap of one group. Its breach is listed, but notifies no one until it gets worse or expires.

    Parameters
    ----------
    attribute, group
        Whose gap it is.
    ratio, difference
        The level that is accepted, in the terms of the rule's own limit. Give one of the two.
    reason
        Why it is accepted. Reports show this.
    until
        The last day on which it is accepted, in UTC.
    rule
        The name of the rule. By default, the rules on the selection rate.
    outcome
        In a config, the stage or named outcome that it holds for. By default, the stream's own decision.

    Examples
    --------
    >>> gap = Accepted(attribute="sex", group="female", ratio=0.7, reason="Case 114", until=date(2027, 6, 30))
    >>> print(gap)
    accepted to a ratio of 0.7 until 2027-06-30 (Case 114)
    """

    attribute: str
    group: str | int
    reason: str
    until: date
    ratio: float | None = None
    difference: float | None = None
    rule: str | None = None
    outcome: str | None = None

    def __post_init__(self) -> None:
        which = f"The accepted gap of {self.attribute} {self.group}"
        if (self.ratio is None) == (self.difference is None):
            raise InputError(f"{which} needs either a ratio or a difference as its level.")
        is_in_units = self.rule is not None and self.scale == "difference"  # An amount's may be any size.
        if not 0 < self.level < (math.inf if is_in_units else 1):
            raise InputError(f"{which} needs a level between 0 and 1, as in ratio = 0.7.")
        if not self.reason.strip():
            raise InputError(f"{which} needs a reason, which reports will show.")
        if type(self.until) is not date:
            raise InputError(f"{which} needs a date as `until`, not {self.until!r}.")

    @property
    def scale(self) -> str:
        return "difference" if self.ratio is None else "ratio"

    @property
    def level(self) -> float:
        return self.ratio or self.difference or 0.0

    def applies_to(self, rule: Rule) -> bool:
        """Whether it names the rule, and accepts more than the rule does."""
        named = rule.measure == "selection_rate" if self.rule is None else rule.name == self.rule
        if not (named and rule.covers(self.attribute)):
            return False
        if self.ratio is not None:
            return rule.ratio is not None and self.level < rule.ratio
        is_possible = rule.is_on_amount or self.level < 1
        return rule.difference is not None and self.level > rule.difference and is_possible

    def has_expired(self, now: float) -> bool:
        return datetime.fromtimestamp(now, UTC).date() > self.until

    def __str__(self) -> str:
        return f"accepted to a {self.scale} of {self.level:g} until {self.until} ({self.reason})"
