"""What a monitor counts and how it judges the counts, apart from any counts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np

from streamfair._columns.groups import GroupIndex, in_place
from streamfair._columns.values import literal_text
from streamfair.alerts import Accepted
from streamfair.alerts.betting import EARLY_SHARE, Budget
from streamfair.alerts.settings import AlertSettings
from streamfair.errors import InputError
from streamfair.explain.context import ContextSummer
from streamfair.explain.slots import MAX_COLUMNS
from streamfair.metrics import Counts, Policy, Rule
from streamfair.metrics.adjusted.method import MAX_CONTROLS, control_summers
from streamfair.metrics.amounts.histograms import COARSE, FINE
from streamfair.metrics.counts import WIDTH
from streamfair.metrics.rules import AmountPolicy
from streamfair.metrics.shares import ShareSummer
from streamfair.metrics.sum_buckets import Summer
from streamfair.metrics.windows import ALL, check_window
from streamfair.state import State


@dataclass(frozen=True)
class MonitorSpec:
    """The settings of one monitor. `Monitor` documents them."""

    attributes: Mapping[str, tuple[str, ...]]  # each with those that it crosses, or with itself alone
    windows: tuple[int | str, ...] = ()  # besides the totals
    policy: Policy = field(default_factory=Policy)
    declared: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    false_alarm_chance: float = 0.05
    per_events: int = 1_000_000
    accepted: tuple[Accepted, ...] = ()
    early_share: float = EARLY_SHARE
    finds_blind_spots: bool = True
    high_amounts_favor: bool = True  # for a `Monitor`, whose policy gains an amount when the first comes
    controls: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()  # the controls and context whose numbers are codes
    probable: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the groups that have shares
    weighted: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "policy", replace(self.policy, controls=self.controls))
        self._check_controls()
        rules = self.policy.rules
        self.check_attributes([*self.policy.references, *self.declared, *(rule.attribute for rule in rules)])
        if len({rule.name for rule in rules}) < len(rules):
            raise InputError("Two rules have the same name. Give each its own.")
        if not (0 <= self.false_alarm_chance < 1 and self.per_events >= 1):
            raise InputError(
                f"false_alarm_chance ({self.false_alarm_chance}) must lie between 0 and 1, and per_events "
                f"({self.per_events}) be at least 1, as in 0.05 and 1_000_000."
            )
        self._check_probable()
        if len(self.context) > MAX_COLUMNS:
            raise InputError(f"context takes up to {MAX_COLUMNS} columns. Keep those that bear on decisions.")
        for size in self.windows:
            check_window(size)
        self.check_attributes(gap.attribute for gap in self.accepted)
        for gap in self.accepted:
            if not any(map(gap.applies_to, rules)):
                named = "rule on the selection rate" if gap.rule is None else f"rule named {gap.rule!r}"
                raise InputError(
                    f"The accepted gap of {gap.attribute} {gap.group} fits no rule: there is no {named} that "
                    f"covers {gap.attribute} with a {gap.scale} stricter than {gap.level:g}. Set its `rule`, "
                    "and give its level in that rule's terms."
                )

    def _check_controls(self) -> None:
        if not all(isinstance(name, str) for name in self.controls) or len(self.controls) > MAX_CONTROLS:
            raise InputError(f'Name up to {MAX_CONTROLS} controls as text, as in controls=["product"].')
        for name in self.attributes.keys() & self.controls:
            raise InputError(f"{name!r} is a protected attribute, so it cannot be a control.")
        for name in set(self.categories) - set(self.covariates):
            raise InputError(f"{name!r} is named as a category, so name it as a control or as context too.")

    def _check_probable(self) -> None:
        self.check_attributes(self.probable)
        for name, parts in self.attributes.items():
            if len(self.probable.keys() & parts) > 1:
                raise InputError(
                    f"{name} crosses two attributes that have probabilities, which do not say how the two "
                    "go together. Give the probabilities of the combinations as one attribute."
                )

    def probable_part(self, attribute: str) -> str | None:
        """The attribute that has probabilities: this one, or one that it crosses."""
        return next((part for part in self.attributes[attribute] if part in self.probable), None)

    def check_attributes(self, names: Iterable[str | None]) -> None:
        for name in names:
            if name is not None and name not in self.attributes:
                raise InputError(f"There is no attribute {name!r}. Use one of: {', '.join(self.attributes)}.")

    @property
    def columns(self) -> list[str]:
        """The attributes that are no intersection, and so need a column of groups."""
        return [name for name, parts in self.attributes.items() if len(parts) == 1]

    @property
    def covariates(self) -> tuple[str, ...]:
        """The controls and the context, each once."""
        return tuple(dict.fromkeys([*self.controls, *self.context]))

    @property
    def has_spans(self) -> bool:
        """Whether any window is a span of time."""
        return any(isinstance(size, str) for size in self.windows)

    @property
    def window_names(self) -> list[str]:
        return [*map(str, self.windows), ALL]

    def group_index(self, attribute: str, stored: Iterable[str] = ()) -> GroupIndex:
        """An index for the groups of an attribute, which starts with the stored and the declared ones."""
        parts = self.attributes[attribute]
        declared = self._declared_names()
        of_parts = [
            in_place(group, position, len(parts))
            for position, part in enumerate(parts)
            for group in declared.get(part, ())
        ]
        return GroupIndex(
            self.declared.get(attribute, ()), stored=stored, declared_parts=of_parts, combines=len(parts) == 1
        )

    def summers(self, attribute: str) -> list[Summer]:
        """What says how events add to each of an attribute's tables of sums."""
        summers: list[Summer] = []
        if part := self.probable_part(attribute):
            summers.append(ShareSummer(part, self.probable[part]))
        if self.policy.has_decisions and not self.probable_part(attribute):
            summers += map(ContextSummer, dict.fromkeys(self.context))
        if self.policy.amount:
            summers += [FINE, COARSE] if self.windows else [FINE]
        return summers + control_summers(self.policy, (part, self.probable[part]) if part else None)

    def alert_settings(self) -> AlertSettings:
        budget = Budget(self.false_alarm_chance, self.per_events, self.early_share)
        parts = {name: self.probable_part(name) for name in self.attributes}
        probable = {name: (part, self.probable[part]) for name, part in parts.items() if part}
        declared = self._declared_names()
        return AlertSettings(
            self.policy, budget, self.accepted, declared, self.finds_blind_spots, self.weighted, probable
        )

    def _declared_names(self) -> dict[str, list[str]]:
        return {name: list(filter(None, map(literal_text, groups))) for name, groups in self.declared.items()}

    def empty_counts(self, attribute: str) -> Counts:
        """The declared groups of an attribute, with no events."""
        names = self.group_index(attribute).names
        return Counts(tuple(names), np.zeros((len(names), WIDTH)))

    def state(self) -> State:
        return {
            "attributes": dict(self.attributes),
            "windows": self.windows,
            "rules": msgspec.to_builtins(self.policy.rules),
            "min_group_size": self.policy.min_group_size,
            "references": dict(self.policy.references),
            "high_scores_favor": self.policy.high_scores_favor,
            "amount": self.policy.amount and {"high_is_favorable": self.policy.amount.high_is_favorable},
            "has_decisions": self.policy.has_decisions,
            "high_amounts_favor": self.high_amounts_favor,
            "declared": self._declared_names(),
            "false_alarm_chance": self.false_alarm_chance,
            "per_events": self.per_events,
            "accepted": msgspec.to_builtins(self.accepted),
            "controls": self.controls,
            "context": self.context,
            "categories": self.categories,
            "probable": dict(self.probable),
            "weighted": self.weighted,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        rules = msgspec.convert(state["rules"], tuple[Rule, ...])
        return cls(
            attributes={name: tuple(parts) for name, parts in state["attributes"].items()},
            windows=tuple(state["windows"]),
            policy=Policy(
                rules,
                state["min_group_size"],
                state["references"],
                state["high_scores_favor"],
                amount=state["amount"] and AmountPolicy(state["amount"]["high_is_favorable"]),
                has_decisions=state["has_decisions"],
            ),
            high_amounts_favor=state["high_amounts_favor"],
            declared={name: tuple(groups) for name, groups in state["declared"].items()},
            false_alarm_chance=state["false_alarm_chance"],
            per_events=state["per_events"],
            accepted=msgspec.convert(state["accepted"], tuple[Accepted, ...]),
            controls=tuple(state.get("controls", ())),
            categories=tuple(state.get("categories", ())),
            context=tuple(state.get("context", ())),
            probable={name: tuple(groups) for name, groups in state.get("probable", {}).items()},
            weighted=state.get("weighted", False),
        )
