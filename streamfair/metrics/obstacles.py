"""What keeps a verdict from being `ok`, although no gap was seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from streamfair._columns.arrays import Array
from streamfair._columns.shares import MAX_UNUSABLE, PROBABILITY_RULE, UNUSABLE
from streamfair.metrics import counts as c
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.rates import SELECTIVE_REASON, divide
from streamfair.metrics.registry import GROUP_MEASURES
from streamfair.metrics.rules import Rule, Status

Reason = Literal[
    "rejected",
    "no_group",
    "small_groups",
    "missing_reference",
    "nothing_compared",
    "untested_rule",
    "one_outcome",
    "imprecise_groups",
    "bad_probabilities",
    "several_groups",
    "missing_outcomes",
    "missing_amounts",
    "extreme_amounts",
    "placeholder_amounts",
    "no_like",
    "unusable_controls",
    "controls_decide",
    "mixed_units",
    "misread_feed",
    "config_changed",
]
REASONS: tuple[Reason, ...] = get_args(Reason)
_BULK = 0.5  # the share of the records that may go uncompared
_IMPRECISE = 0.05  # the share of the people that may be in groups whose estimates are too unsure to compare
_UNEVEN = 0.15  # by which the share that lacks a value may be larger in one part than in the rest
_ONE_OUTCOME = "Check the values that are listed as favorable and unfavorable."


@dataclass(frozen=True)
class Obstacle:
    """Why too little was seen to say `ok`. `text` has the cause and remedy, but no name from the data."""

    reason: Reason
    text: str

    @property
    def affects_every_rule(self) -> bool:
        """The other obstacles show in the statuses of the rules that they affect."""
        is_unseen = self.reason in ("rejected", "no_group", "small_groups", "bad_probabilities")
        return is_unseen or self.reason in (
            "one_outcome",
            "missing_outcomes",
            "misread_feed",
            "config_changed",
        )

    @property
    def is_about_amounts(self) -> bool:
        """These affect the rules on the amount."""
        return self.reason in ("missing_amounts", "extreme_amounts", "placeholder_amounts", "mixed_units")

    def affects(self, rule: Rule) -> bool:
        """Whether it keeps every group from `ok` under a rule."""
        is_about_controls = self.reason in ("unusable_controls", "controls_decide")
        return self.affects_every_rule or is_about_controls or (rule.is_on_amount and self.is_about_amounts)


SEVERAL_GROUPS = Obstacle(
    "several_groups",
    "A group is in breach once the people who are in several groups count in each of them. See the figures "
    "alone or in combination, which an audit and a report give.",
)
_ONE_SIDED = Obstacle(
    "no_group",
    "The group is missing far more often with one decision than with the other, so the groups' rates are "
    "wrong and could hide a gap. Fill in the groups, which merged cells or a join with customers alone leave "
    "blank. Or declare a value that is a real group, or remove the records that are not about people.",
)


def is_uneven(missing: Array, expected: Array, least: int) -> bool:
    """Whether one part lacks a value at least `least` times, and far more often than the rest do."""
    of_others = divide(missing.sum() - missing, expected.sum() - expected)
    return bool(((missing >= max(least, 1)) & (divide(missing, expected) > of_others + _UNEVEN)).any())


def find_obstacles(
    groups: Comparison, statuses: Mapping[str, Sequence[Status]], rejected_share: float
) -> tuple[Obstacle, ...]:
    """`statuses` holds each group's status by rule. Records that were skipped on purpose play no part."""
    obstacles = [*_bad_probabilities(groups)] or _unseen_bulk(groups, rejected_share) or _one_sided(groups)
    obstacles += [*_missing_references(groups), *_imprecise(groups)]
    if obstacles or not groups.policy.has_decisions:
        return tuple(obstacles)
    if groups.is_compared("selection_rate").sum() < 2:
        least = groups.policy.min_group_size
        text = f"Nothing could be compared: fewer than two groups have {least:,} decisions."
        return (Obstacle("nothing_compared", text),)
    return (*_one_outcome(groups, rejected_share), *_untested_rules(groups, statuses))


def _bad_probabilities(groups: Comparison) -> Iterator[Obstacle]:
    """Of percents that are taken for fractions, the large ones are unusable, and the small ones misread."""
    counts = groups.counts
    n = sum(cells.take(c.DECISIONS).sum() for name, cells in counts.non_answers.items() if UNUSABLE in name)
    if n and (share := n / max(counts.sizes.sum(), 1)) > MAX_UNUSABLE:
        text = f"The probabilities of {share:.0%} of the decisions cannot be used. {PROBABILITY_RULE}"
        yield Obstacle("bad_probabilities", text)


def _unseen_bulk(groups: Comparison, rejected_share: float) -> list[Obstacle]:
    """A few records may stand for most of the population."""
    counts = groups.counts
    obstacles = list(_unseen(groups, rejected_share, counts.sizes, "records"))
    if obstacles or groups.estimates is None:
        return obstacles
    weights = c.in_weights(counts.cells)[:, c.DECISIONS].sum(1)
    return list(_unseen(groups, rejected_share, weights, "weighted records"))


def _unseen(groups: Comparison, rejected_share: float, masses: Array, what: str) -> Iterator[Obstacle]:
    """Where most was not compared, name the largest cause. `masses` has the size of each row."""
    sizes = masses[c.FIRST_GROUP :]
    is_small = groups.total(c.DECISIONS) < max(groups.policy.min_group_size, 1)
    is_compared = groups.is_compared("selection_rate") if groups.policy.has_decisions else ~is_small
    counted = masses.sum()
    per_decision = (1 - rejected_share) / (counted or 1)
    no_group = (counted - sizes.sum()) * per_decision
    # With under two groups to compare, their being small is told as `nothing_compared`.
    small = sizes[is_small].sum() * per_decision if is_compared.sum() > 1 else 0
    unseen = rejected_share + no_group + small
    if round(unseen, 12) <= _BULK:
        return
    most = f"{unseen:.0%} of the {what} could not be compared, mostly because they"
    if rejected_share >= max(no_group, small):
        yield Obstacle(
            "rejected", f"{most} were rejected or undated. The counts of what was left out say why."
        )
    elif no_group >= small:
        remedy = "Check the attribute's column and bins, or declare a value that is a real group."
        yield Obstacle("no_group", f"{most} have no group. {remedy}")
    else:
        remedy = "Merge the groups, or lower the minimum size."
        least = groups.policy.min_group_size
        yield Obstacle("small_groups", f"{most} are in groups of under {least:,} decisions. {remedy}")


def _one_sided(groups: Comparison) -> list[Obstacle]:
    """If the denied lack a group and the approved do not, every group's rate tends to 100%."""
    cells = groups.counts.cells
    people = cells[:, c.DECISIONS]
    weights = c.in_weights(cells)[:, c.DECISIONS]
    weights *= people.sum() / (weights.sum() or 1)
    least = groups.policy.min_group_size
    is_one_sided = any(is_uneven(own[: c.FIRST_GROUP].sum(0), own.sum(0), least) for own in (people, weights))
    return [_ONE_SIDED] if is_one_sided else []


def _imprecise(groups: Comparison) -> Iterator[Obstacle]:
    """Groups that have enough people, and whose rates the weights or the probabilities cannot pin down."""
    if groups.estimates is None:
        return
    sizes = groups.total(c.DECISIONS)
    is_unsure = ~groups.is_precise(groups.estimates.size(c.DECISIONS))
    is_unsure &= sizes >= groups.policy.min_group_size
    weights = c.in_weights(groups.sizes)[:, c.DECISIONS].sum(1)
    share = max(own[is_unsure].sum() / (own.sum() or 1) for own in (sizes, weights))
    if share <= _IMPRECISE:
        return
    cause = "a few rows have most of their weight. Check the weights, or trim the largest."
    if groups.estimates.is_probable:
        cause = (
            "their probabilities are too alike from person to person to tell them apart. Use sharper "
            "probabilities, fewer groups or more decisions."
        )
    yield Obstacle(
        "imprecise_groups", f"{share:.0%} of the people are in groups that cannot be compared: {cause}"
    )


def _absent_references(groups: Comparison) -> list[str]:
    """The named references that have no decision, while other groups do."""
    policy = groups.policy
    sizes = groups.total(c.DECISIONS)
    named = [policy.references.get(groups.attribute)]
    named += [rule.reference for rule in policy.rules_for(groups.attribute)]
    rows = {name: groups.row_of(name) for name in named if name is not None}
    return [name for name, row in rows.items() if sizes.any() and (row is None or not sizes[row])]


def _missing_references(groups: Comparison) -> Iterator[Obstacle]:
    for name in _absent_references(groups):
        text = f"The reference {name!r} never occurs, so no group is compared with it. Check its spelling."
        yield Obstacle("missing_reference", text)


def _one_outcome(groups: Comparison, rejected_share: float) -> Iterator[Obstacle]:
    totals = groups.counts.cells.sum(0)
    if not totals[c.FAVORABLE]:
        yield Obstacle("one_outcome", f"No decision is favorable, so there is no ratio. {_ONE_OUTCOME}")
    elif rejected_share and not totals[c.UNFAVORABLE]:
        text = f"No decision is unfavorable, and the rejected records may be the denials. {_ONE_OUTCOME}"
        yield Obstacle("one_outcome", text)


def _untested_rules(groups: Comparison, statuses: Mapping[str, Sequence[Status]]) -> Iterator[Obstacle]:
    policy = groups.policy
    for rule in policy.rate_rules_for(groups.attribute):
        if set(statuses[rule.name]) != {"too_few"}:
            continue
        reference = policy.reference_for(rule, groups.attribute)
        needed = "two groups" if reference is None else f"the reference {reference!r} and another group"
        rate = GROUP_MEASURES[rule.measure].title.lower()
        cause = f"It needs {needed} with {policy.min_group_size:,} events behind their {rate}."
        if not groups.is_measurable(rule.measure):
            cause = SELECTIVE_REASON
        yield Obstacle("untested_rule", f"The rule {rule.name} could not be tested. {cause}")
