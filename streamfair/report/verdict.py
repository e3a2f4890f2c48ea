"""A verdict in words: the rule, its limit, the figure that broke it and the p-value, or why there is none."""

from collections.abc import Iterable, Sequence

from streamfair.metrics import AttributeResult, Rule
from streamfair.metrics.adjusted.results import AdjustedResult
from streamfair.metrics.registry import SELECTION_RATE
from streamfair.report.adjusted import adjusted_banners
from streamfair.report.amounts import amount_tile
from streamfair.report.explanations import segment_banners
from streamfair.report.groups import ratio_text
from streamfair.report.outcomes import drop_out_banners
from streamfair.report.page import Text, Tile, number
from streamfair.results.assessment import Assessment, in_slice

_MOST = 6  # sentences of one kind
_OPENINGS = {"breach": "Breach", "watch": "Watch"}
STATUS_KEY = (
    "ok: inside the limits. watch: outside a limit, but chance could explain it. breach: chance is unlikely "
    "to. too few: too little was seen to say. Rates are about the favorable outcome. A dash is undefined, "
    "which is not zero."
)


def rule_text(rule: Rule) -> str:
    """What a rule asks of the group that fares worse.

    >>> rule_text(Rule("denials", "unfavorable_rate", ratio=0.5))
    'unfavorable rate ratio at most 2'
    """
    return f"{rule.title} {rule.scale} {rule.demand}"


def limits_text(rules: Iterable[Rule]) -> str:
    return "; ".join(f"{rule.name}, {rule_text(rule)}" for rule in rules)


def abridged(banners: Sequence[Text], others: str) -> list[Text]:
    """The first few banners, and one that counts the rest."""
    rest = banners[_MOST:]
    return [*banners[:_MOST], Text(f"{others}: {len(rest):,}.", rest[0].status)] if rest else list(banners)


def finding_banners(results: Iterable[tuple[str, AttributeResult]]) -> list[Text]:
    """The worst finding under each rule, for each slice and attribute. Breaches come first."""
    banners = []
    for slice_name, result in results:
        for rule in dict.fromkeys(finding.rule for finding in result.findings):
            first, *others = (finding for finding in result.findings if finding.rule == rule)
            text = f"{_OPENINGS[first.status]}, by {in_slice(result.title, slice_name)}. {first}"
            if first.status == "watch":
                text += " Allowing for chance, the gap may still be inside the limit."
            if others:
                text += f" Other groups outside this limit: {len(others):,}."
            banners.append(Text(text, first.status))
    return abridged(sorted(banners, key=lambda banner: banner.status != "breach"), "Other findings")


def verdict(assessment: Assessment) -> list[Text]:
    if not assessment.tally.counted:
        return [Text("No decision was counted, so there is nothing to assess.", "too_few")]
    unseen = [Text(f"Too little was seen to say ok. {text}", "too_few") for text in assessment.obstacles]
    since = [
        Text(f"{period.since}. {banner.text}", banner.status)
        for period, later in assessment.since.items()
        for banner in finding_banners(later.judged())
    ]
    banners = [*finding_banners(assessment.judged()), *since, *abridged(unseen, "Other obstacles")]
    rules = assessment.config.applied_rules
    if not rules:
        return [*banners, Text("The config has no rules, so nothing is judged.", "too_few")]
    drop_outs = [text for name, own in assessment.funnels.items() for text in drop_out_banners(name, own)]
    inside = f"No group that is large enough to compare is outside a limit ({limits_text(rules)})."
    if assessment.config.fields.controls:
        inside = f"Like with like, n{inside[1:]}"
    notes = adjusted_banners(assessment.attributes.values())
    notes += [
        Text(f"By {name}. {found[0]}", "watch") for name, found in assessment.reversals.items() if found
    ]
    return [
        *(banners or [Text(inside, "ok")]),
        *notes,
        *abridged(drop_outs, "Other groups that drop out"),
        *segment_banners(assessment.attributes.values()),
    ]


def _adjusted_tile(label: str, adjusted: AdjustedResult, status: str) -> Tile:
    if not adjusted.closest:
        return Tile(label, number(None), "No adjusted figure yet.", status)
    own = adjusted.closest[0]
    note = f"{own.measure.title} {own.rule.scale} of {own.group} against {own.against}, like with like"
    return Tile(label, own.value_text, note, status)


def status_tile(label: str, result: AttributeResult, status: str) -> Tile:
    """The figure that broke a rule, or else the lowest impact ratio of a group that is large enough."""
    if result.findings:
        finding = result.findings[0]
        rule = finding.rule
        note = (
            f"{rule.title.capitalize()} {rule.scale} of {finding.group} against {finding.against}"
            f"{', like with like' if finding.adjusted_for else ''}. "
            f"The rule {rule.name} asks for {rule.demand}."
        )
        return Tile(label, finding.value_text, note, status)
    if result.adjusted:
        return _adjusted_tile(label, result.adjusted, status)
    if result.amount and not result.has_decisions:
        return amount_tile(label, result, status)
    left_out = {result.reference, *result.left_out.get(SELECTION_RATE.name, ())}
    ratios = {
        name: group.impact_ratio
        for name, group in result.groups.items()
        if group.impact_ratio is not None and name not in left_out
    }
    if not ratios:
        return Tile(label, number(None), "No impact ratio yet.", status)
    name = min(ratios, key=ratios.__getitem__)
    return Tile(label, ratio_text(ratios[name]), f"Impact ratio of {name} against {result.reference}", status)
