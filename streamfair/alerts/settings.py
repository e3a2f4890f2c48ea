"""What the alerts of one monitor watch, and which test each rule gets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from streamfair.alerts.accepted import Accepted
from streamfair.alerts.betting import Budget
from streamfair.alerts.contrasts.tracker import ContrastRuleTracker, ContrastTracker
from streamfair.alerts.trackers import HasGroups, MeasureTracker, RateTracker, RuleTracker, good_rate
from streamfair.metrics import DENIALS, Policy, Rule

DENIALS_WEIGHT = 0.1  # of the default rule on denials in the budget, where any other rule weighs 1


@dataclass(frozen=True)
class AlertSettings:
    """A budget with a chance of 0 turns all alerts off."""

    policy: Policy
    budget: Budget
    accepted: Sequence[Accepted] = ()
    declared: Mapping[str, Sequence[str]] = field(default_factory=dict)
    finds_blind_spots: bool = True
    weighted: bool = False
    # By attribute: the one of its parts that has shares, and the names of that part's groups.
    probable: Mapping[str, tuple[str, Sequence[str]]] = field(default_factory=dict)

    def basis(self, attribute: str, rule: Rule) -> str | None:
        """What makes a rule's figure an estimate, apart from controls. It is stored with the evidence."""
        amount = self.policy.amount if rule.is_on_amount else None
        parts = [self.weighted, self.probable.get(attribute), amount and [amount.high_is_favorable]]
        return msgspec.json.encode(parts).decode() if any(parts) else None


def make_trackers(attributes: Mapping[str, HasGroups], settings: AlertSettings) -> list[MeasureTracker]:
    """Share the budget out over the rules on each attribute, and gather the rules that can share looks."""
    policy = settings.policy
    weights = {
        (name, rule): DENIALS_WEIGHT if rule == DENIALS else 1
        for name in attributes
        for rule in policy.rules_for(name)
        if policy.amount or not rule.is_on_amount
    }
    on_counts: dict[tuple[str, str], list[RuleTracker]] = defaultdict(list)
    on_estimates: dict[tuple[str, str, str | None, bool], list[RuleTracker]] = defaultdict(list)
    for (name, rule), weight in weights.items():
        budget = settings.budget.part(weight / sum(weights.values()))
        measure = rule.measure if rule.is_on_amount else good_rate(rule.measure)
        basis = settings.basis(name, rule)
        # A move in the denials is a move in the approvals, which is announced once.
        finds_drift = rule != DENIALS and basis is None
        if basis or policy.adjusts(rule):
            own = ContrastRuleTracker(rule, name, policy, budget, settings.accepted, finds_drift, basis)
            on_estimates[name, measure, own.reference, policy.adjusts(rule)].append(own)
        else:
            on_counts[name, measure].append(
                RuleTracker(rule, name, policy, budget, settings.accepted, finds_drift)
            )
    return [
        *(
            RateTracker(measure, name, attributes[name], rules)
            for (name, measure), rules in on_counts.items()
        ),
        *(
            ContrastTracker(measure, name, attributes[name], rules, settings.weighted)
            for (name, measure, *_), rules in on_estimates.items()
        ),
    ]
