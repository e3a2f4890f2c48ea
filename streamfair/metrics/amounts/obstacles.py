"""What keeps the verdict on an amount from being `ok`, although no gap was seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics.amounts.comparison import AmountComparison
from streamfair.metrics.amounts.findings import amount_form, compared_rows
from streamfair.metrics.amounts.histograms import Histogram
from streamfair.metrics.intervals import critical_value
from streamfair.metrics.obstacles import Obstacle, is_uneven
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import STANDARDIZED_AMOUNT, Rule, Status, comparisons

_BULK = 0.5  # the share of the amounts that may be missing
_FAR = 3  # widths of the middle half, past which an amount is far out (Tukey 1977)
_DOMINANT = 2  # how many times larger the far amounts must make the standard deviation
_MATCH = 0.02  # the share by which the denials and the amounts that stand in for them may differ in number
_FEW = 10  # distinct amounts, up to which they may be tiers, or codes such as 0 to -9
_SCALE = 3  # the factor across an empty stretch, past which the amounts may be on two scales
_RARE = 0.01  # the share of the amounts under which they are strays, and no scale of their own
_LIST_THEM = "list them with --no-amount, or under `ignore` in fields.amount"


@dataclass(frozen=True)
class Extremes:
    """The amounts outside `low` to `high`, which are few and make up most of the spread."""

    low: float
    high: float
    share: float

    @classmethod
    def find(cls, everyone: Histogram | None) -> Self | None:
        if everyone is None:
            return None
        for tail in (0.25, 0.1, 0.01):  # Most amounts may be one and the same, such as a fee of zero.
            first, last = everyone.means[np.searchsorted(everyone.shares.cumsum(), [tail, 1 - tail])]
            if last > first:
                low = float(first - _FAR * (last - first))
                high = float(last + _FAR * (last - first))
                share = float(everyone.shares[(everyone.means < low) | (everyone.means > high)].sum())
                dominate = everyone.variance > _DOMINANT**2 * everyone.clipped(low, high).variance
                return cls(low, high, share) if dominate else None
        return None

    def __str__(self) -> str:
        form = amount_form(self.high - self.low)
        return (
            f"The {100 * self.share:.2g}% of the amounts that lie outside {self.low:{form}} to "
            f"{self.high:{form}} make up most of the spread, and pull the means. If they are placeholders, "
            f"{_LIST_THEM}."
        )


@dataclass(frozen=True)
class AmountSummary:
    """What holds for the amounts of all of an attribute's groups.

    `reference` is the group that differences are from, and `deviation` is everyone's standard deviation.
    """

    reference: str | None
    high_is_favorable: bool
    deviation: float | None
    extremes: Extremes | None
    rules: tuple[str, ...]  # the names of those that are on the amount

    @classmethod
    def of(cls, amounts: AmountComparison) -> Self:
        reference = None if amounts.reference is None else amounts.groups.names[amounts.reference]
        deviation = amounts.everyone.variance**0.5 if amounts.everyone else None
        rules = tuple(rule.name for rule in amounts.groups.policy.amount_rules_for(amounts.groups.attribute))
        return cls(reference, amounts.high_is_favorable, deviation, Extremes.find(amounts.everyone), rules)

    def to_dict(self) -> dict[str, Any]:
        extremes = self.extremes and str(self.extremes)
        return {
            "reference": self.reference,
            "high_is_favorable": self.high_is_favorable,
            "extremes": extremes,
        }


def amount_obstacles(
    amounts: AmountComparison, summary: AmountSummary, statuses: Mapping[str, Sequence[Status]]
) -> list[Obstacle]:
    """`statuses` holds each group's status by rule."""
    if obstacles := list(_missing(amounts)):
        return obstacles
    groups = amounts.groups
    placeholders = list(_placeholders(amounts))
    borders = list(_borders(amounts.everyone))
    for rule in groups.policy.amount_rules_for(groups.attribute):
        if rule.ratio and (amounts.mean[amounts.is_compared] <= 0).any():
            text = f"The rule {rule.name} takes a ratio, and a group's mean is not above zero."
            obstacles.append(Obstacle("untested_rule", f"{text} Give its limit as a difference."))
        elif set(statuses[rule.name]) <= {"too_few"}:
            obstacles.append(_untested(rule, amounts))
        elif summary.extremes and _hides_a_gap(rule, amounts, summary.extremes, statuses[rule.name]):
            obstacles.append(_extreme(rule))
        elif not placeholders and _zeros_hide_a_gap(rule, amounts, statuses[rule.name]):
            obstacles.append(_zeros(rule))
        elif hiding := [own for own in borders if _kinds_hide_a_gap(rule, amounts, own, statuses[rule.name])]:
            obstacles.append(_two_kinds(rule, hiding[0]))
    if not obstacles and not amounts.variance[amounts.is_compared].any():
        text = (
            "The amounts do not vary within any group, or vary too little for their size. Check the column."
        )
        obstacles.append(Obstacle("untested_rule", text))
    return [*obstacles, *placeholders]


def _missing(amounts: AmountComparison) -> Iterator[Obstacle]:
    """Every favorable decision should have an amount. The unfavorable ones may have none."""
    groups = amounts.groups
    expected = groups.sizes[:, c.FAVORABLE]
    missing = np.maximum(expected - amounts.n, 0)
    which = "favorable decisions" if groups.policy.has_decisions else "events"
    remedy = (
        "Check the amount's column. Where a blank stands for zero, write 0. If only some people get an "
        "amount, assess their records alone."
    )
    if missing.sum() > _BULK * expected.sum():
        text = (
            f"{missing.sum() / expected.sum():.0%} of the {which} have no amount that can be read, or were "
            "counted before the amount was mapped."
        )
        yield Obstacle("missing_amounts", f"{text} {remedy}")
    elif is_uneven(missing, expected, groups.policy.min_group_size):
        text = f"One group's {which} lack an amount far more often than the others', which could hide a gap."
        yield Obstacle("missing_amounts", f"{text} {remedy}")


def _untested(rule: Rule, amounts: AmountComparison) -> Obstacle:
    policy = amounts.groups.policy
    reference = policy.reference_for(rule, amounts.groups.attribute)
    needed = "two groups" if reference is None else f"the reference {reference!r} and another group"
    cause = f"It needs {needed} with {max(policy.min_group_size, 2):,} amounts each."
    return Obstacle("untested_rule", f"The rule {rule.name} could not be tested. {cause}")


def _extreme(rule: Rule) -> Obstacle:
    remedy = "assess them apart from the others"
    if rule.measure == STANDARDIZED_AMOUNT:
        remedy = "set a limit in the amount's own units"
    return Obstacle(
        "extreme_amounts",
        f"Extreme amounts could hide a gap among the others from the rule {rule.name}. If they are "
        f"placeholders, {_LIST_THEM}. If they are real, {remedy}.",
    )


def _hides_a_gap(
    rule: Rule, amounts: AmountComparison, extremes: Extremes, statuses: Sequence[Status]
) -> bool:
    """Whether a group that is `ok` would be outside the limit if the extreme amounts were pulled in."""
    if not any(amounts.histograms) or amounts.groups.policy.adjusts(rule):
        rows, _ = compared_rows(rule, amounts)
        return _is_blurred(rule, amounts, rows)  # No histogram holds the figures that are judged.
    clipped = [own and own.clipped(extremes.low, extremes.high) for own in amounts.histograms]
    return _would_be_outside(rule, amounts, clipped, statuses)


def _zeros(rule: Rule) -> Obstacle:
    return Obstacle(
        "placeholder_amounts",
        f"Amounts of 0 or less could hide a gap among the others from the rule {rule.name}. If they stand "
        f"for no amount, as for the denied, {_LIST_THEM}. If they are real, also assess the records whose "
        "amounts are above 0 alone.",
    )


def _zeros_hide_a_gap(rule: Rule, amounts: AmountComparison, statuses: Sequence[Status]) -> bool:
    """A 0 or a -1 below all other amounts may be a denial, unless there is one amount for each approval."""
    groups = amounts.groups
    everyone = amounts.everyone
    if everyone is None or not _are_few(everyone.means[everyone.means <= 0]):
        return False
    has_no_denied = round(amounts.n.sum()) == round(groups.sizes[:, c.FAVORABLE].sum())
    if groups.policy.has_decisions and has_no_denied and everyone.means[0] == 0:
        return False
    return _gap_lies_between(0, np.inf, rule, amounts, statuses)


def _are_few(amounts: Array) -> bool:
    return 0 < len(np.unique(amounts)) <= _FEW


def _two_kinds(rule: Rule, border: float) -> Obstacle:
    return Obstacle(
        "extreme_amounts",
        f"The amounts are of two kinds, far below and far above {border:{amount_form(border)}}, which could "
        f"hide a gap within one kind from the rule {rule.name}. If some are placeholders, {_LIST_THEM}. If "
        "they are on two scales, convert them. If both are real, set a limit in the amount's own units.",
    )


def _borders(everyone: Histogram | None) -> Iterator[float]:
    """The middles of empty stretches that part the positive amounts into two kinds.

    One is far wider than either kind. Another is wide as a ratio, since yearly pay spreads over more than
    the stretch down to hourly pay.
    """
    if everyone is None or len(everyone := everyone.between(0, np.inf)) < 2:
        return
    last, first = everyone.means[:-1], everyone.means[1:]
    middles = (last + first) / 2
    below = everyone.shares.cumsum()[:-1]
    balance = below * (1 - below)
    place = ((first - last) ** 2 * balance).argmax()
    kinds = everyone.between(0, middles[place]), everyone.between(middles[place], np.inf)
    if all(kind and first[place] - last[place] > _FAR * kind.variance**0.5 for kind in kinds):
        yield float(middles[place])
    place = (np.diff(np.log(everyone.means)) ** 2 * balance).argmax()
    if first[place] > _SCALE * last[place] and _RARE < below[place] < 1 - _RARE:
        yield float(middles[place])


def _kinds_hide_a_gap(
    rule: Rule, amounts: AmountComparison, border: float, statuses: Sequence[Status]
) -> bool:
    return _is_relative(rule) and any(
        _gap_lies_between(low, high, rule, amounts, statuses) for low, high in ((0, border), (border, np.inf))
    )


def _is_relative(rule: Rule) -> bool:
    """Whether the limit goes by the spread or the mean, so that amounts of another kind can widen it."""
    return bool(rule.ratio) or rule.measure == STANDARDIZED_AMOUNT


def _gap_lies_between(
    low: float, high: float, rule: Rule, amounts: AmountComparison, statuses: Sequence[Status]
) -> bool:
    """Whether a group that is `ok` would be outside the limit if there were only the amounts in a range."""
    everyone = amounts.everyone
    if everyone is None or not (inside := everyone.between(low, high)):
        return False
    policy = amounts.groups.policy
    n_inside = amounts.n.sum() * inside.weights.sum() / everyone.weights.sum()
    is_swamped = n_inside > policy.min_group_size and 0 < _DOMINANT**2 * inside.variance < everyone.variance
    if not any(amounts.histograms):  # Probable groups have none, so it is enough that there could be one.
        return bool(is_swamped)
    if is_swamped and policy.adjusts(rule) and _is_relative(rule) and not _are_few(inside.means):
        return True  # Nor does any hold the adjusted figures. A few tiers are left to the raw ones.
    return _would_be_outside_between(low, high, rule, amounts, statuses)


def _would_be_outside_between(
    low: float, high: float, rule: Rule, amounts: AmountComparison, statuses: Sequence[Status]
) -> bool:
    """The same by each group's own histogram, where it has enough amounts in the range."""
    parts = [own and own.between(low, high) for own in amounts.histograms]
    pairs = zip(parts, amounts.histograms, strict=True)
    shares = np.array(
        [part.weights.sum() / own.weights.sum() if part and own else np.nan for part, own in pairs]
    )
    is_large = amounts.n * shares > amounts.groups.policy.min_group_size
    shapes = [part if is_kept else None for part, is_kept in zip(parts, is_large, strict=True)]
    return _would_be_outside(rule, amounts, shapes, statuses, sizes=amounts.means.n * shares)


def _would_be_outside(
    rule: Rule,
    amounts: AmountComparison,
    shapes: Sequence[Histogram | None],
    statuses: Sequence[Status],
    sizes: Array | None = None,
) -> bool:
    """Whether a group that is `ok` would be outside the limit if the groups had these histograms.

    Given the histograms' effective `sizes`, a gap that chance could make between equal groups is none.
    """
    rows, others = compared_rows(rule, amounts)
    means, variances = np.array([(own.mean, own.variance) if own else (np.nan, np.nan) for own in shapes]).T
    z = critical_value(comparisons(len(rows), len(others) < len(rows)))
    rows = rows[[statuses[row] == "ok" for row in rows]][:, None]
    shortfall: Array = (means[others] - means[rows]) * (1 if amounts.high_is_favorable else -1)
    allowed: Array | float = rule.limit
    if rule.ratio:
        allowed = (1 - rule.limit) * np.maximum(means[rows], means[others])
    elif rule.measure == STANDARDIZED_AMOUNT:
        n = amounts.n
        pooled = (n[rows] * variances[rows] + n[others] * variances[others]) / (n[rows] + n[others])
        allowed = rule.limit * np.sqrt(pooled)
    if sizes is not None:
        errors = divide(variances, sizes)
        allowed = np.maximum(allowed, z * np.sqrt(errors[rows] + errors[others]))
    return bool((shortfall > allowed).any())


def _is_blurred(rule: Rule, amounts: AmountComparison, rows: Array) -> bool:
    """Whether extreme amounts widen the limit, or leave some mean unsure by more than the limit."""
    if rule.measure == STANDARDIZED_AMOUNT:
        return True
    allowed = (1 - rule.limit) * amounts.mean[rows] if rule.ratio else rule.limit
    return bool((critical_value() * np.sqrt(amounts.means.error_variance[rows]) > allowed).any())


def _placeholders(amounts: AmountComparison) -> Iterator[Obstacle]:
    """A price of zero for everyone who was denied would make the most denied group look the best treated."""
    groups = amounts.groups
    everyone = amounts.everyone
    if everyone is None or not groups.policy.has_decisions or amounts.high_is_favorable:
        return
    totals = c.in_weights(groups.counts.cells).sum(0)
    denials = divide(totals[c.UNFAVORABLE], totals[c.AMOUNT_WEIGHT])
    zeros = everyone.shares[everyone.means == 0].sum()
    if zeros and abs(zeros - denials) <= _MATCH * denials:
        text = (
            f"As many amounts are 0 as decisions are unfavorable. If those zeros are no price, {_LIST_THEM}."
        )
        yield Obstacle("placeholder_amounts", text)
