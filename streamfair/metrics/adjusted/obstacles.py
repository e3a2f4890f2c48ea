"""What keeps an adjusted verdict from being `ok`, although no gap was seen."""

from collections.abc import Iterator

from streamfair.metrics.adjusted.pairs import Pairs
from streamfair.metrics.obstacles import Obstacle
from streamfair.metrics.rules import Rule

_ALL_BUT = 0.99  # the share of the people who lack a control, or of the outcome's variance that is settled
_BULK = 0.5  # the share of the decisions that may have been counted before the controls were named


def adjusted_obstacles(pairs: Pairs) -> list[Obstacle]:
    """With fewer than two groups to compare, the raw figures have said so."""
    if len(pairs.rows) < 2:
        return []
    unusable = [Obstacle("unusable_controls", text) for text in _unusable(pairs)]
    return unusable or [*_without_likes(pairs), *_settled(pairs)]


def untested(rule: Rule) -> Obstacle:
    cause = "Too few people in two groups are alike. Use fewer or coarser controls, or more decisions."
    return Obstacle("untested_rule", f"The rule {rule.name} could not be tested like with like. {cause}")


def undecided(rule: Rule) -> Obstacle:
    text = (
        f"The rule {rule.name} holds like with like only if the controls say no more about a person's group "
        "than the probabilities do. Use known groups, or probabilities that were computed with the controls."
    )
    return Obstacle("untested_rule", text)


def _what(pairs: Pairs) -> str:
    return f"{pairs.adjuster.outcome}s"


def _unusable(pairs: Pairs) -> Iterator[str]:
    adjuster = pairs.adjuster
    covered = adjuster.values[0].total / pairs.sizes.sum()
    if covered < _BULK:
        yield (
            f"{1 - covered:.0%} of the {_what(pairs)} were counted before these controls were named, "
            "and cannot be adjusted. Choose a later window or period, or audit the events again."
        )
        return
    for name, values in zip(adjuster.controls, adjuster.values, strict=True):
        if values.missing >= _ALL_BUT * values.total:
            yield f"The control {name} is missing for next to all {_what(pairs)}. Check its name."
    if adjuster.method is None:
        yield (
            "The controls have too many values to compare like with like, as when one is an id or free text. "
            "Leave that one out, or merge its values."
        )
    for place in adjuster.regression.lost if adjuster.regression and adjuster.method == "regression" else ():
        yield (
            f"The numbers of the control {adjuster.controls[place]} differ too little for their size. "
            "Subtract a constant from them."
        )
    if any(
        pairs.is_rough(row, other) for other in pairs.default_comparators for row in {*pairs.rows} - {other}
    ):
        yield (
            "The controls have too many values, or too many patterns of blanks, to follow how their numbers "
            "bear on the outcome, so the adjusted figures are rough. Use fewer controls, merge categories, "
            "or put bands in place of numbers."
        )
    for place in pairs.misread_codes:
        yield (
            f"The numbers of the control {adjuster.controls[place]} act as codes, and were read as a "
            "quantity. Name it as a category (`--category`, or `categories`)."
        )


def _without_likes(pairs: Pairs) -> Iterator[Obstacle]:
    n_groups = sum(not pairs.overlaps(*pair) for pair in pairs.with_anchor())
    if n_groups:
        is_named = pairs.groups.attribute in pairs.groups.policy.references
        text = (
            f"In {'one group' if n_groups == 1 else f'{n_groups:,} groups'}, most {_what(pairs)} have no "
            f"like in the {'reference' if is_named else 'largest'} group, so the controls leave too little "
            "to compare. A control may be an id, or restate the group. Use fewer or coarser controls, or "
            "the raw figures."
        )
        yield Obstacle("no_like", text)


def _settled(pairs: Pairs) -> Iterator[Obstacle]:
    """Among people who are alike, the outcome varies neither within the groups nor between them."""
    left = []
    for row, other in pairs.with_anchor():
        if contrast := pairs.contrast(row, other):
            within = contrast.variance * contrast.size + contrast.other_variance * contrast.other_size
            raw_gap = pairs.raw_means[row] - pairs.raw_means[other]
            raw = pairs.raw_variances[[row, other]].sum() + raw_gap**2
            left.append(within + contrast.difference**2 < (1 - _ALL_BUT) * raw)
    if left and all(left):
        text = (
            f"The controls all but settle the {_what(pairs)}, so no adjusted gap could show. Leave out a "
            "control that follows from the outcome. If they are the rule itself, judge it by the raw figures."
        )
        yield Obstacle("controls_decide", text)
