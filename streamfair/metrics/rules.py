"""Parity rules, and the policy by which counts are judged."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import msgspec

from streamfair._columns.values import literal_text
from streamfair.errors import InputError
from streamfair.metrics.rates import RATES

Status = Literal["too_few", "ok", "watch", "breach"]
STATUSES: tuple[Status, ...] = get_args(Status)  # A status is exported as its place in this order.

MEAN_AMOUNT = "mean_amount"
STANDARDIZED_AMOUNT = "standardized_amount"


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="too_few")


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A limit on how far a rate or a mean amount may differ between groups.

    Parameters
    ----------
    name
        What alerts and reports call the rule.
    measure
        The rate to compare, such as `selection_rate`, `unfavorable_rate` or `true_positive_rate`.
        For an amount it is `mean_amount`, in the amount's own units, or `standardized_amount`, in
        standard deviations.
    ratio
        The lower rate must be at least this share of the higher one.
    difference
        The rates may be at most this far apart. Give either this or `ratio`.
    attribute
        The one attribute that the rule covers. By default it covers all.
    reference
        Compare each group with this one. By default: the attribute's reference, or else every pair.
    adjusted
        Where there are controls, a rule on the selection rate, the unfavorable rate or an amount bears on
        the adjusted figure. False keeps it on the raw one.

    Examples
    --------
    >>> Rule("opportunity", "true_positive_rate", difference=0.1).demand
    'at most 0.1'
    >>> Rule("denials", "unfavorable_rate", ratio=0.5).demand
    'at most 2'
    """

    name: str
    measure: str = "selection_rate"
    ratio: float | None = None
    difference: float | None = None
    attribute: str | None = None
    reference: str | None = None
    adjusted: bool = True

    def __post_init__(self) -> None:
        if self.measure not in RATES and not self.is_on_amount:
            measures = ", ".join([*RATES, MEAN_AMOUNT, STANDARDIZED_AMOUNT])
            raise InputError(f"Rule {self.name!r}: {self.measure!r} is not one of {measures}.")
        if (self.ratio is None) == (self.difference is None):
            raise InputError(f"Rule {self.name!r}: give either a ratio or a difference as its limit.")
        self._check_limit()
        if self.reference is not None and self.attribute is None:
            raise InputError(f"Rule {self.name!r}: name the attribute that its reference belongs to.")
        msgspec.structs.force_setattr(self, "reference", literal_text(self.reference))
        msgspec.structs.force_setattr(self, self.scale, float(self.limit))  # NumPy's floats cannot be stored

    def _check_limit(self) -> None:
        if self.measure == STANDARDIZED_AMOUNT and self.scale == "ratio":
            raise InputError(f"Rule {self.name!r}: give its limit as a difference, as in difference = 0.2.")
        if self.is_on_amount and self.scale == "difference":
            if not 0 <= self.limit < math.inf:
                raise InputError(f"Rule {self.name!r}: the difference must be a number, and not negative.")
        elif not (0 < self.limit <= 1 if self.scale == "ratio" else 0 <= self.limit < 1):
            raise InputError(f"Rule {self.name!r}: the limit must lie between 0 and 1, as in ratio = 0.8.")

    @property
    def is_on_amount(self) -> bool:
        return self.measure in (MEAN_AMOUNT, STANDARDIZED_AMOUNT)

    @property
    def title(self) -> str:
        """Its measure in words."""
        return self.measure.replace("_", " ")

    @property
    def _is_floor(self) -> bool:
        return self.ratio is not None and (self.is_on_amount or RATES[self.measure].low_is_worse)

    def covers(self, attribute: str) -> bool:
        return self.attribute in (None, attribute)

    @property
    def scale(self) -> Literal["ratio", "difference"]:
        return "difference" if self.ratio is None else "ratio"

    @property
    def limit(self) -> float:
        """The `ratio` or the `difference`, whichever was given."""
        return self.ratio or self.difference or 0.0

    @property
    def bound(self) -> float:
        """The limit as it bears on the group that fares worse: 2 for a ratio of 0.5 in unfavorable rates."""
        if self.ratio is not None and not self._is_floor:
            return 1 / self.ratio
        return self.limit

    @property
    def demand(self) -> str:
        """The bound in words."""
        digits = 12 if self.is_on_amount else 4
        return f"{'at least' if self._is_floor else 'at most'} {self.bound:,.{digits}g}"


FOUR_FIFTHS = Rule("four_fifths", ratio=0.8)
# Where most decisions are favorable, four-fifths passes a group that is denied many times as often.
DENIALS = Rule("denials", "unfavorable_rate", ratio=0.5)
DEFAULT_RULES = (FOUR_FIFTHS, DENIALS)
# It judges an amount that has no rule of its own. A fifth of a standard deviation is Cohen's small effect.
AMOUNT_GAP = Rule("amount_gap", STANDARDIZED_AMOUNT, difference=0.2)


@dataclass(frozen=True)
class AmountPolicy:
    """That an amount is watched, and which way it is good for the person."""

    high_is_favorable: bool = True


@dataclass(frozen=True)
class Policy:
    """How counts are judged. `references` names, by attribute, the group to compare others with."""

    rules: Sequence[Rule] = DEFAULT_RULES
    min_group_size: int = 30
    references: Mapping[str, str] = field(default_factory=dict)
    high_scores_favor: bool = True
    in_shadow: bool = False  # whether another model's decisions settle who gets a label
    amount: AmountPolicy | None = None
    outcome: str | None = None  # the stage or named outcome that stands in for the decision
    has_decisions: bool = True  # If not, each event is counted as a favorable decision, and there is no rate.
    controls: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.min_group_size < 0:
            raise InputError(f"min_group_size is a number of events, and cannot be {self.min_group_size}.")
        # Groups are known by their text, and a group coded 0 or False is as good a reference as any.
        texts = {name: literal_text(group) for name, group in self.references.items()}
        object.__setattr__(self, "references", {name: text for name, text in texts.items() if text})
        object.__setattr__(self, "controls", tuple(dict.fromkeys(self.controls)))
        object.__setattr__(self, "rules", self._fitted(self.rules))

    def _fitted(self, rules: Sequence[Rule]) -> Sequence[Rule]:
        """The default rules give way where there are no decisions. An amount is never left without one."""
        if not self.has_decisions:
            rules = tuple(rule for rule in rules if rule not in DEFAULT_RULES)
        if self.amount and not any(rule.is_on_amount for rule in rules):
            return (*rules, AMOUNT_GAP)
        return rules

    def rules_for(self, attribute: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.covers(attribute)]

    def rate_rules_for(self, attribute: str) -> list[Rule]:
        return [rule for rule in self.rules_for(attribute) if not rule.is_on_amount]

    def amount_rules_for(self, attribute: str) -> list[Rule]:
        return [rule for rule in self.rules_for(attribute) if rule.is_on_amount]

    def adjusts(self, rule: Rule) -> bool:
        """Whether a rule bears on the adjusted figure. Rates that need labels are never adjusted."""
        is_adjustable = rule.is_on_amount or not RATES[rule.measure].needs_labels
        return bool(self.controls) and rule.adjusted and is_adjustable

    def reference_for(self, rule: Rule, attribute: str) -> str | None:
        """The group that a rule compares the others with, or None if it compares every pair."""
        return rule.reference or self.references.get(attribute)


def comparisons(n_groups: int, with_reference: bool = False) -> int:
    return n_groups - 1 if with_reference else n_groups * (n_groups - 1) // 2
