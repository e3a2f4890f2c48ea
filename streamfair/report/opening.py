"""The sentence that a page opens with: what was decided, who fares worse, on what, against which limit."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse
from typing import NamedTuple

from streamfair._columns.values import literal_key
from streamfair._columns.words import in_words
from streamfair.alerts.records import Breach
from streamfair.config.tables import PRODUCTION, Config, model_of
from streamfair.events.fields import Outcome
from streamfair.metrics import AttributeResult, Finding, Policy, Rule
from streamfair.metrics.amounts.findings import AmountFinding
from streamfair.metrics.findings import beside_limit
from streamfair.metrics.rates import RATES
from streamfair.metrics.registry import GROUP_MEASURES
from streamfair.metrics.results import overall_status
from streamfair.metrics.rules import STATUSES, worst
from streamfair.metrics.windows import ALL
from streamfair.report.amounts import AmountGap, favorable_amount
from streamfair.report.health import window_name
from streamfair.report.page import Opening
from streamfair.results.assessment import POOLED, Assessment, in_slice
from streamfair.results.live import LiveAttribute
from streamfair.results.periods import Period
from streamfair.results.service_snapshot import ServiceSnapshot

_LISTED = 3  # favorable values


class Gap(NamedTuple):
    """Two groups' rates under a rule. `group` fares worse, unless no group trails the reference."""

    rule: Rule
    group: str
    rate: float
    against: str
    against_rate: float
    adjusted_for: tuple[str, ...] = ()

    @property
    def is_adverse(self) -> bool:
        if RATES[self.rule.measure].low_is_worse:
            return self.rate < self.against_rate
        return self.rate > self.against_rate

    @property
    def strain(self) -> float:
        """0 at parity or better, and 1 at the limit."""
        if not self.is_adverse:
            return 0
        low, high = sorted((self.rate, self.against_rate))
        if self.rule.scale == "ratio":
            return (1 - low / high) / ((1 - self.rule.limit) or 1)
        return (high - low) / (self.rule.limit or 1)

    @property
    def value_text(self) -> str:
        if self.rule.scale == "difference":
            shortfall = abs(self.rate - self.against_rate)
            return beside_limit(shortfall if self.is_adverse else 0 - shortfall, self.rule.bound)
        if self.rate == self.against_rate:
            return "1.000"
        if not self.against_rate:
            return "infinite"
        return beside_limit(self.rate / self.against_rate, self.rule.bound)

    def clause(self, attribute: str, when: str = "") -> str:
        rule = self.rule
        fares = "worse" if self.is_adverse else "no worse"
        measure = GROUP_MEASURES[rule.measure].title.lower()
        when += _among(self.adjusted_for)
        return (
            f"{self.group} ({attribute}) fares {fares} than {self.against} on {measure}{when}, at "
            f"{self.rate:.1%} against {self.against_rate:.1%}: the {rule.scale} is {self.value_text}, and "
            f"the limit is {rule.demand}"
        )


def _gap_of(finding: Finding, result: AttributeResult) -> Gap | AmountGap:
    if isinstance(finding, AmountFinding) and result.amount:
        return AmountGap(finding, result.amount.high_is_favorable)
    return Gap(
        finding.rule, finding.group, finding.rate, finding.against, finding.against_rate, finding.adjusted_for
    )


def report_opening(assessment: Assessment) -> Opening:
    """The opening of an audit or of a period's report."""
    config = assessment.config
    of_totals = worst(result.status for _, result in assessment.judged())
    for period, later in assessment.since.items():
        if later.status == assessment.status != of_totals and later.status in ("watch", "breach"):
            sentence = _leading_gap(later.judged(), config, f" since the config changed on {period.day}")
            return Opening(sentence, assessment.status)
    sentence = _leading_gap(assessment.judged(), config)
    return Opening(_with_changes(sentence, assessment.periods), assessment.status)


def live_opening(service: ServiceSnapshot) -> Opening:
    """The opening of a running monitor. Like the statuses, it goes by the alerts and the first window."""
    config = service.config
    attributes = [
        LiveAttribute(service, model, slice_name, name)
        for (model, slice_name), snapshot in service.snapshots.items()
        for name in config.attributes
        if model in config.judged_models and not snapshot.retired
    ]
    if not (attributes and service.account.counted):
        return Opening(_sentence(config, "none has been counted yet"), "too_few")
    if in_breach := [own for own in attributes if own.tone == "breach"]:
        return _breach_opening(max(in_breach, key=lambda own: own.slice != POOLED))
    return _quiet_opening(service, attributes)


def _quiet_opening(service: ServiceSnapshot, attributes: Sequence[LiveAttribute]) -> Opening:
    """No breach is firing, or only accepted ones are."""
    config = service.config
    pooled = [own for own in attributes if own.slice == POOLED]
    window = ALL if all(own.telling_window == ALL for own in pooled) else pooled[0].snapshot.window
    results = ((own.slice, own.one_look(window)) for own in attributes)
    sentence = _leading_gap(results, config, _within(window))
    if window == ALL:
        sentence = _with_changes(sentence, service.periods)
    in_sight = not service.stale and all(own.is_in_sight for own in pooled)
    status = overall_status((own.status for own in attributes), in_sight)
    return Opening(sentence, "accepted" if status == "breach" else status)


def _breach_opening(live: LiveAttribute) -> Opening:
    """The window's figures if it shows the gap. A window can be too short to, or can dilute a new gap."""
    config = live.service.config
    breach = live.breaches[0]
    where = in_slice(live.result().title, live.slice)
    outcome = live.result().outcome
    for finding in live.result().findings:
        if (finding.group, finding.rule.name) == (breach.group, breach.rule):
            clause = _gap_of(finding, live.result()).clause(where, _within(live.snapshot.window))
            return Opening(_sentence(config, clause, outcome), "breach")
    policy = live.snapshot.policy
    rule = next(
        own for own in (*policy.rules, *policy.amount_rules_for(live.name)) if own.name == breach.rule
    )
    return Opening(_sentence(config, _alert_clause(breach, rule, where), outcome), "breach")


def _alert_clause(breach: Breach, rule: Rule, where: str) -> str:
    when = " in the decisions that raised the alert"
    if breach.hits is not None and breach.against_hits is not None:
        rate = breach.hits / max(breach.n, 1)
        against_rate = breach.against_hits / max(breach.against_n, 1)
        return Gap(rule, breach.group, rate, breach.against, against_rate).clause(where, when)
    # An estimate has no counts from which to show the two groups' own figures.
    value = "unbounded" if breach.value is None else beside_limit(abs(breach.value), rule.bound)
    return (
        f"{breach.group} ({where}) fares worse than {breach.against} on {rule.measure.replace('_', ' ')}"
        f"{when}{_among(breach.adjusted_for)}: the {rule.scale} is {value}, and the limit is {rule.demand}"
    )


def _among(controls: Sequence[str]) -> str:
    return f", among those who are alike in {in_words(controls)}" if controls else ""


def _with_changes(sentence: str, periods: Sequence[Period]) -> str:
    """The sentence names what is favorable now, which need not hold for all that it adds up."""
    days = [period.day for period in periods if period.restarted]
    if not days:
        return sentence
    return (
        f"{sentence} Decisions from before the config changed on {days[-1]} are in these figures as they "
        "were counted then."
    )


def _within(window: str) -> str:
    return f" in the {window_name(window, 'whole stream')}"


def _sentence(config: Config, clause: str, outcome: str | None = None) -> str:
    """Say what is favorable before the clause. `outcome` is the stage or named outcome that it is about."""
    if outcome in config.fields.funnel:
        return f"Where a favorable decision means that the stage {outcome} is passed, {clause}."
    if outcome is not None:
        values = favorable_values(config.fields.outcomes[outcome], _LISTED)
        return f"Where {outcome} means that {values}, {clause}."
    model = config.models[0]
    amount = config.fields.amounts
    if model == PRODUCTION and not config.fields.decides:
        named = (
            f"{name} means that {favorable_values(own, _LISTED)}"
            for name, own in config.fields.outcomes.items()
        )
        terms = [*named, f"{favorable_amount(amount)} is favorable"] if amount else named
        return f"Where {' and '.join(terms)}, {clause}."
    if model == PRODUCTION:
        condition = favorable_decision(config)
    elif config.fields.label and not (config.learner and config.learner.flags_outliers):
        condition = f"{model} predicts that {favorable_values(config.fields.label, _LISTED)}"
    else:
        condition = f"{model} flags no outlier"
    if amount:
        condition = f"{condition}, and {favorable_amount(amount)} is favorable"
    return f"Where a favorable decision means that {condition}, {clause}."


def favorable_decision(config: Config, most: int | None = _LISTED) -> str | None:
    """The condition under which the stream's own decision is favorable, if it has decisions."""
    fields = config.fields
    if fields.decision:
        return favorable_values(fields.decision, most)
    if (score := fields.scored) and score.cut_off is not None:
        return f"{score.path} is strictly {'above' if score.favors_high else 'below'} {score.cut_off:g}"
    if fields.funnel:
        return f"the last stage, {list(fields.funnel)[-1]}, is passed"
    return None


def favorable_values(outcome: Outcome, most: int | None = None) -> str:
    """The condition under which an outcome is favorable.

    >>> favorable_values(Outcome(path="grade", favorable=("A", "B", "C", "D")), most=2)
    'grade is A or B or one of 2 more'
    """
    values = outcome.favorable if isinstance(outcome.favorable, tuple) else (outcome.favorable,)
    named = [str(value) for value in values[:most]]
    if len(values) > len(named):
        named.append(f"one of {len(values) - len(named)} more")
    return f"{outcome.path} is {' or '.join(named)}"


def _leading_gap(results: Iterable[tuple[str, AttributeResult]], config: Config, when: str = "") -> str:
    """The sentence about the surest finding, or with none, about the pooled gap that is nearest its limit.

    Each result comes after the name of its slice.
    """
    ranked = []
    for slice_name, result in results:
        gaps = [(finding.status, _gap_of(finding, result)) for finding in result.findings[:1]]
        if slice_name == POOLED and not gaps:
            gaps = [("ok", gap) for gap in _widest_gaps(result, config.policy(_model(config, result)))]
        where = in_slice(result.title, slice_name)
        ranked += [
            (STATUSES.index(status), gap.strain, _sentence(config, gap.clause(where, when), result.outcome))
            for status, gap in gaps
        ]
    if ranked:
        return max(ranked)[-1]
    if not config.applied_rules:
        return _sentence(config, "no group is judged, since there are no rules")
    return _sentence(config, "too little was seen to compare any two groups against a limit")


def _model(config: Config, result: AttributeResult) -> str:
    return config.models[0] if result.outcome is None else model_of(result.outcome)


def _widest_gaps(result: AttributeResult, policy: Policy) -> Iterator[Gap | AmountGap]:
    """Under each rule, the widest gap between the groups that are large enough to be compared."""
    if result.adjusted:
        yield from (_gap_of(own, result) for own in result.adjusted.closest)
    for rule in filterfalse(policy.adjusts, policy.amount_rules_for(result.name)):
        yield from AmountGap.widest(rule, result, policy)
    for rule in filterfalse(policy.adjusts, policy.rate_rules_for(result.name)):
        yield from _widest_rate_gap(rule, result, policy)


def _widest_rate_gap(rule: Rule, result: AttributeResult, policy: Policy) -> Iterator[Gap]:
    rates = {
        name: rate
        for name, group in result.groups.items()
        if group.rules[rule.name] != "too_few" and (rate := group[rule.measure]) is not None
    }
    worst_first = sorted(rates, key=rates.__getitem__, reverse=not RATES[rule.measure].low_is_worse)
    reference = policy.reference_for(rule, result.name)
    others = [name for name in rates if literal_key(name) == literal_key(reference)]
    if len(rates) < 2 or (reference and not others):
        return
    against = others[0] if reference else worst_first[-1]
    group = next(name for name in worst_first if name != against)
    yield Gap(rule, group, rates[group], against, rates[against])
