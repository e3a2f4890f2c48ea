"""Tables of an attribute's figures, which the live page, the reports and the terminal share."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from streamfair.metrics import AttributeResult, GroupResult, Policy, registry
from streamfair.metrics.adjusted.results import AdjustedGroup
from streamfair.metrics.findings import beside_limit, p_value_text
from streamfair.metrics.rates import SELECTIVE_REASON
from streamfair.metrics.registry import GAPS, GROUP_MEASURES, IMPACT_RATIO, P_VALUE, Measure, Topic
from streamfair.metrics.results import Figures
from streamfair.metrics.rules import FOUR_FIFTHS, STATUSES, Status
from streamfair.report.page import Badge, Bar, Block, Cell, Figure, Table, Text, figure, span

_SCALE = 1.25  # the end of the small scale of impact ratios
_MANY = 12  # groups, past which a table starts with those of most concern
_DECLARE = "If one of these is a real group, declare it with --declare, or in the attribute's `values`."


def limit_of(policy: Policy, attribute: str) -> float | None:
    """The strictest limit that a rule puts on the impact ratio."""
    rules = (rule for rule in policy.rules_for(attribute) if rule.measure == registry.SELECTION_RATE.name)
    same = (None, policy.references.get(attribute))
    return max((rule.ratio for rule in rules if rule.ratio and rule.reference in same), default=None)


def by_concern(result: AttributeResult) -> list[str]:
    """The worst status first, and then the impact ratio that is most surely low."""

    def concern(name: str) -> tuple[int, float]:
        group = result.groups[name]
        _, high = group.interval(IMPACT_RATIO) or (None, None)
        return -STATUSES.index(group.status), math.inf if high is None else high

    return sorted(result.groups, key=concern)


def ratio_text(ratio: float, limit: float | None = None) -> str:
    return beside_limit(ratio, limit or FOUR_FIFTHS.limit)


def cell(figures: Figures, measure: Measure) -> Figure:
    """A measure's value beside its interval."""
    return figure(figures[measure], measure.form, figures.interval(measure))


def _tabulated(topic: Topic) -> list[Measure]:
    return [measure for measure in GROUP_MEASURES.values() if measure.topic == topic and measure.tabulated]


def _group_cell(result: AttributeResult, name: str, measure: Measure, limit: float | None = None) -> Figure:
    group = result.groups[name]
    value = group[measure]
    if value is None:
        return figure(None)
    if measure.relative and name == result.reference:  # It is not compared with itself.
        return Figure(ratio_text(value), "reference") if measure is IMPACT_RATIO else figure(None)
    if measure is IMPACT_RATIO:
        return Figure(ratio_text(value, limit), span(group.interval(measure)))
    return Figure(p_value_text(value)) if measure is P_VALUE else cell(group, measure)


def _bar(group: GroupResult, is_reference: bool, limit: float | None, tone: str) -> Cell:
    ratio = group.impact_ratio
    if ratio is None:
        return ""
    bounds = None if is_reference else group.interval(IMPACT_RATIO)
    value, low, high = (
        1 if end is None else min(end / _SCALE, 1) for end in (ratio, *(bounds or (ratio, ratio)))
    )
    return Bar(value, low, high, limit and limit / _SCALE, tone)


def badge(group: GroupResult | AdjustedGroup, is_accepted: bool) -> Badge:
    if is_accepted and group.status != "ok":
        return Badge("accepted", "breach, accepted")
    if group.status not in ("watch", "breach"):
        return Badge(group.status)
    broken = [rule for rule, status in group.rules.items() if status == group.status]
    return Badge(group.status, f"{group.status}: {', '.join(broken)}")


def raw_badge(result: AttributeResult, name: str, accepted: Collection[str], on_amount: bool) -> Badge:
    """A group's status under the rules on the amount, or under the others."""
    group = result.groups[name]
    amount_rules = result.amount.rules if result.amount else ()
    rules = {rule: status for rule, status in group.rules.items() if (rule in amount_rules) == on_amount}
    return badge(replace(group, rules=rules), name in accepted)


def meanings(measures: Iterable[Measure]) -> str:
    return " ".join(f"{own.title}: {own.meaning[0].lower()}{own.meaning[1:]}" for own in measures)


def selection_table(
    result: AttributeResult,
    limit: float | None,
    title: str = "Selection rates",
    accepted: Collection[str] = (),
) -> Table:
    measures = _tabulated("decisions")
    after_ratio = measures.index(IMPACT_RATIO) + 1
    names = by_concern(result) if len(result.groups) > _MANY else result.groups
    rows = []
    for name in names if result.has_decisions else ():
        group = result.groups[name]
        cells: list[Cell] = [_group_cell(result, name, measure, limit) for measure in measures]
        status = raw_badge(result, name, accepted, on_amount=False)
        cells.insert(after_ratio, _bar(group, name == result.reference, limit, status.status))
        rows.append([name, *cells, status])
    titles = [measure.title for measure in measures]
    titles.insert(after_ratio, "")
    note = (
        f"{meanings([registry.SELECTION_RATE, IMPACT_RATIO, P_VALUE])} Beside a figure is its 95% interval."
    )
    if len(result.groups) > 2:
        note += " The ratios' intervals hold for all groups at once."
    return Table(title, note, ["Group", *titles, "Raw status" if result.adjusted else "Status"], rows)


def topic_table(result: AttributeResult, topic: Topic, title: str, narrow: bool = False) -> Table:
    """A column for each measure of a topic that some group has a value for."""
    groups = result.groups
    measures = [own for own in _tabulated(topic) if any(group[own] is not None for group in groups.values())]

    def shown(name: str, measure: Measure) -> Cell:
        if narrow and measure.form == registry.PERCENT:
            return figure(groups[name][measure], ".2%")
        return _group_cell(result, name, measure)

    rows = [[name, *(shown(name, measure) for measure in measures)] for name in groups if measures]
    note = meanings(own for own in measures if own.form != registry.COUNT)
    return Table(title, note, ["Group", *(own.title for own in measures)], rows)


def has_labels(result: AttributeResult) -> bool:
    return any(group[registry.LABELED] for group in result.groups.values())


def error_tables(result: AttributeResult, narrow: bool = False) -> list[Block]:
    """A `narrow` table has two decimals in place of intervals."""
    if not result.has_decisions:
        return []
    if not has_labels(result):
        return [Text("There are no error rates: they need enough decisions whose true outcome is known.")]
    table = topic_table(result, "labels", "Error rates", narrow)
    return [table, Text(SELECTIVE_REASON)] if result.selective else [table]


def score_table(result: AttributeResult) -> Table:
    return topic_table(result, "scores", "Scores")


def revision_tables(result: AttributeResult) -> list[Block]:
    """Who gains and loses by appeals and corrections, if any decision was overturned."""
    measures = _tabulated("revisions")
    if not any(group[measure] for group in result.groups.values() for measure in measures):
        return []
    measures.insert(0, registry.DECISIONS)
    rows: list[list[Cell]] = [
        [name, *(cell(group, measure) for measure in measures)] for name, group in result.groups.items()
    ]
    note = "Revisions that changed the outcome. All other figures count each decision as it now stands."
    return [Table("Revisions", note, ["Group", *(measure.title for measure in measures)], rows)]


def gap_table(result: AttributeResult, least: int) -> Table:
    rows: list[list[Cell]] = [
        [gap.title, gap.meaning, cell(result, gap)]
        for gap in GAPS.values()
        if gap.tabulated and result[gap] is not None
    ]
    note = f"Among groups with at least {least} events behind the rate, with 95% intervals."
    return Table("Gaps", note, ["Measure", "Meaning", "Value"], rows)


def not_compared(result: AttributeResult) -> list[Block]:
    """The decisions without a group, and the non-answers among them."""
    counts = {"of unknown group": result.unknown, "past the limit on groups": result.overflow}
    listed = " and ".join(f"{n:,} {words}" for words, n in counts.items() if n)
    blocks: list[Block] = [Text(f"Counted, but not compared: {listed}.")] if listed else []
    if result.non_answers:
        spellings = "; ".join(f'"{spelling}" ({n:,})' for spelling, n in result.non_answers.items())
        blocks.append(Text(f"Non-answers counted as unknown: {spellings}. {_DECLARE}"))
    return blocks


def model_table(
    title: str,
    models: Mapping[str, Mapping[str, float | None]],
    statuses: Mapping[str, Status] | None = None,
) -> Table:
    """By model, the values of everyone's headline rates and of the headline gaps."""
    measures: Sequence[Measure] = (*registry.HEADLINE_RATES, *registry.HEADLINE_GAPS)
    header = ["Model", *(measure.title for measure in measures)]
    rows: list[list[Cell]] = [
        [model, *(figure(values[measure.name], measure.form) for measure in measures)]
        for model, values in models.items()
    ]
    if statuses is not None:
        header.append("Status")
        rows = [[*row, Badge(statuses[model])] for model, row in zip(models, rows, strict=True)]
    note = "Rates are over everyone. Each gap is the widest between two groups."
    return Table(title, note, header, rows)
