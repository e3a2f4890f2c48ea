"""Assess one attribute like with like."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from streamfair._columns.arrays import Array
from streamfair.metrics.adjusted.obstacles import adjusted_obstacles, undecided, untested
from streamfair.metrics.adjusted.pairs import MAX_COMPARATORS, Pairs
from streamfair.metrics.adjusted.results import AdjustedGroup, AdjustedResult, Control, Use
from streamfair.metrics.adjusted.rules import apply_adjusted_rule
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.contrasts import Scale
from streamfair.metrics.findings import Finding, Interval, by_concern, with_nulls
from streamfair.metrics.obstacles import Obstacle
from streamfair.metrics.rates import divide
from streamfair.metrics.results import overall_status
from streamfair.metrics.reversals import Reversal, are_opposed
from streamfair.metrics.rules import Status

# The figures that have an interval, each with its scale.
_GAPS: Mapping[str, Mapping[str, Scale]] = {
    "decision": {"impact_ratio": "ratio", "difference": "difference"},
    "amount": {"amount_difference": "difference"},
}


def adjust(
    groups: Comparison,
    raw_statuses: Mapping[str, Mapping[str, Status]],
    raw_findings: Sequence[Finding],
    raw_obstacles: Sequence[Obstacle],
) -> AdjustedResult:
    """`raw_statuses` holds each group's status by rule. Whatever hinders the raw verdict hinders this too."""
    policy = groups.policy
    decisions = Pairs(groups, "decision") if policy.has_decisions else None
    amounts = Pairs(groups, "amount") if policy.amount else None
    outcomes = list(filter(None, (decisions, amounts)))
    verdict = _Verdict(
        statuses={name: dict(own) for name, own in raw_statuses.items()},
        findings=[finding for finding in raw_findings if not policy.adjusts(finding.rule)],
        obstacles=list(raw_obstacles),
    )
    for pairs in outcomes:
        verdict.add(pairs, raw_obstacles)
    rows = {name: row for row, name in enumerate(groups.names)}
    return AdjustedResult(
        controls=tuple(_controls(outcomes[0])),
        method=decisions.adjuster.method if decisions else None,
        amount_method=amounts.adjuster.method if amounts else None,
        groups={name: _group(outcomes, rows[name], own) for name, own in verdict.statuses.items()},
        proxy_strength=_joint_proxy_strength(outcomes[0]),
        reversals=tuple(chain.from_iterable(map(_reversals, outcomes))),
        findings=by_concern(verdict.findings),
        closest=tuple(verdict.closest),
        obstacles=tuple(dict.fromkeys(verdict.obstacles)),
    )


@dataclass
class _Verdict:
    """It starts as the raw one, and each outcome's adjusted rules then take their places in it."""

    statuses: dict[str, dict[str, Status]]  # by group and rule
    findings: list[Finding]
    obstacles: list[Obstacle]
    closest: list[Finding] = field(default_factory=list)

    def add(self, pairs: Pairs, raw_obstacles: Sequence[Obstacle]) -> None:
        if not pairs.rules:
            return
        hindrances = [*raw_obstacles, *adjusted_obstacles(pairs)]
        self.obstacles += hindrances
        for rule in pairs.rules:
            by_row, found, unsure = apply_adjusted_rule(rule, pairs)
            for finding in found:
                (self.closest if finding.status == "ok" else self.findings).append(finding)
            if set(by_row) == {"too_few"} and not hindrances:
                self.obstacles.append(untested(rule))
            self.obstacles += [undecided(rule)] if unsure else []
            in_sight = not any(own.affects(rule) for own in hindrances)
            for row, (name, status) in enumerate(zip(pairs.groups.names, by_row, strict=True)):
                self.statuses[name][rule.name] = overall_status([status], in_sight and row not in unsure)


def _joint_proxy_strength(pairs: Pairs) -> float | None:
    fits = filter(None, (pairs.fit(*pair) for pair in pairs.with_anchor()))
    return max((fit.proxy_strength for fit in fits), default=None)


def _controls(pairs: Pairs) -> Iterator[Control]:
    adjuster = pairs.adjuster
    names = pairs.groups.names
    largest = list(pairs.with_anchor())[:MAX_COMPARATORS]
    numeric = adjuster.regression.numeric if adjuster.regression else range(len(adjuster.controls))
    for place, (name, values) in enumerate(zip(adjuster.controls, adjuster.values, strict=True)):
        used_as: Use = "categories"
        if values.numbers and place in numeric and adjuster.method in ("bands", "regression"):
            used_as = "bands" if adjuster.method == "bands" else "number"
        strengths = [adjuster.proxy_strength(place, names[row], names[other]) for row, other in largest]
        stray_text = values.categories if values.categories < values.numbers else 0
        strength = max(filter(None, strengths), default=None)
        yield Control(name, used_as, round(values.missing), round(stray_text), strength)


@dataclass
class _Figures:
    """The parts of an `AdjustedGroup`, as they are gathered."""

    values: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, Interval | None] = field(default_factory=dict)
    least_behind: dict[str, float] = field(default_factory=dict)

    def add(self, pairs: Pairs, row: int) -> None:
        """Add a group's figures beside the reference's on one outcome."""
        outcome = pairs.adjuster.outcome
        gaps = _GAPS[outcome]
        rates = ("selection_rate", "reference_rate", "p_value") if outcome == "decision" else ()
        self.values |= dict.fromkeys([*gaps, *rates])
        self.intervals |= dict.fromkeys(gaps)
        if row == pairs.reference:
            self.values |= {name: 1.0 if scale == "ratio" else 0.0 for name, scale in gaps.items()}
            self.least_behind |= dict.fromkeys(gaps, pairs.sizes[row])
            return
        fit = None if pairs.reference is None else pairs.fit(row, pairs.reference)
        if fit is None or fit.contrast is None:
            return
        z = pairs.critical_value(pairs.groups.attribute in pairs.groups.policy.references)
        for name, scale in gaps.items():
            value, low, high = (with_nulls(part)[0] for part in fit.contrast.gap(scale, z))
            self.values[name] = value
            self.intervals[name] = None if value is None else (low, high)
        self.values |= zip(rates, (*fit.contrast.shown_means, fit.contrast.p_value()), strict=False)
        self.least_behind |= dict.fromkeys([*gaps, *rates], fit.least_matched)


def _group(outcomes: Sequence[Pairs], row: int, rules: Mapping[str, Status]) -> AdjustedGroup:
    figures = _Figures()
    people = outcomes[0].people(row)
    n, unmatched = map(round, people) if people else (None, None)
    figures.values = {"n": n, "unmatched": unmatched}
    figures.least_behind = {"n": n or 0, "unmatched": unmatched or n or 0}
    for pairs in outcomes:
        figures.add(pairs, row)
    return AdjustedGroup(figures.values, figures.intervals, rules, figures.least_behind)


def _reversals(pairs: Pairs) -> Iterator[Reversal]:
    reference = pairs.reference
    groups = pairs.groups
    is_amount = pairs.adjuster.outcome == "amount"
    errors = groups.amounts.means.error_variance if is_amount else _rate_variances(pairs)
    sign = -1 if is_amount and not groups.amounts.high_is_favorable else 1
    for row in pairs.rows if reference in pairs.rows else ():
        assert reference is not None
        if row != reference and (contrast := pairs.contrast(row, reference)):
            raw = float(pairs.raw_means[row] - pairs.raw_means[reference])
            adjusted = float(contrast.difference)
            if are_opposed(raw, errors[row] + errors[reference], adjusted, float(contrast.gap_variance())):
                measure = "mean_amount" if is_amount else "selection_rate"
                names = groups.names[row], groups.names[reference]
                yield Reversal(*names, measure, raw, adjusted, sign * raw < 0, groups.policy.controls)


def _rate_variances(pairs: Pairs) -> Array:
    return divide(pairs.raw_variances, pairs.groups.trials("selection_rate")[1])
