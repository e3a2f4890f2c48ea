"""An attribute's amounts as tables, charts and words."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

from streamfair._columns.values import literal_key
from streamfair._columns.words import in_words
from streamfair.events import Amount
from streamfair.metrics import AttributeResult, Policy, Rule
from streamfair.metrics.amounts import measures
from streamfair.metrics.amounts.findings import AmountFinding, amount_form
from streamfair.metrics.amounts.measures import AMOUNT_MEASURES, DIFFERENCE, MEAN, OWN_UNITS
from streamfair.metrics.findings import p_value_text
from streamfair.metrics.registry import COUNT, Measure, Topic
from streamfair.metrics.rules import STANDARDIZED_AMOUNT
from streamfair.report import groups
from streamfair.report.charts import Line, Mark, lines
from streamfair.report.page import Block, Cell, Chart, Figure, Table, Text, Tile, figure, number
from streamfair.results.trend import Points

_LINES = 5  # in one chart


def favorable_amount(amount: Amount) -> str:
    return f"a {'higher' if amount.high_is_favorable else 'lower'} {amount.path}"


def amount_blocks(result: AttributeResult, accepted: Collection[str] = ()) -> list[Block]:
    """The means, the spread and the errors. `accepted` names the groups whose breaches are accepted."""
    summary = result.amount
    if summary is None:
        return []
    side = "Higher" if summary.high_is_favorable else "Lower"
    note = f"{side} amounts are favorable. Beside a figure is its 95% interval."
    means = _table(result, "amounts", "Amounts", note)
    badges = [groups.raw_badge(result, name, accepted, on_amount=True) for name in result.groups]
    status = "Raw status" if result.adjusted else "Status"
    rows = [[*row, badge] for row, badge in zip(means.rows, badges, strict=False)]
    blocks: list[Block] = [Table(means.title, means.note, [*means.header, status], rows)]
    if summary.extremes:
        blocks.append(Text(str(summary.extremes), "watch"))
    blocks.append(
        _table(result, "spread", "Spread of the amounts", "Percentiles may be off by one narrow bin.")
    )
    if any(group[measures.N_ERRORS] for group in result.groups.values()):
        blocks.append(
            _table(result, "errors", "Errors of the amounts", "An error is an amount less its label.")
        )
    return blocks


def _form(result: AttributeResult) -> str:
    """One format for all of an attribute's amounts, with three digits of their standard deviation."""
    return amount_form(result.amount.deviation if result.amount else None)


def _table(result: AttributeResult, topic: Topic, title: str, note: str) -> Table:
    """A column for each measure of a topic that some group has a value for."""
    shown = [
        own
        for own in AMOUNT_MEASURES.values()
        if own.topic == topic and any(group[own] is not None for group in result.groups.values())
    ]
    form = _form(result)
    if topic == "errors":
        form = amount_form(max(group["root_mean_squared_error"] or 0 for group in result.groups.values()))
    rows = [[name, *(_cell(result, name, own, form) for own in shown)] for name in result.groups if shown]
    explained = groups.meanings(own for own in shown if own.form != COUNT and topic != "spread")
    return Table(title, f"{explained} {note}".strip(), ["Group", *(own.title for own in shown)], rows)


def _cell(result: AttributeResult, name: str, measure: Measure, own_units: str) -> Cell:
    group = result.groups[name]
    value = group[measure]
    if measure.relative and result.amount and name == result.amount.reference:
        return Figure("reference") if measure is DIFFERENCE else figure(None)
    if measure is measures.P_VALUE and value is not None:
        return Figure(p_value_text(value))
    interval = None if measure is measures.RATIO else group.interval(measure)
    return figure(value, own_units if measure.form == OWN_UNITS else measure.form, interval)


def amount_chart(
    points: Points,
    now: AttributeResult,
    when: str,
    least: int,
    order: Sequence[str] = (),
    marks: Sequence[Mark] = (),
) -> list[Chart]:
    """The mean amounts over time, of the groups of most concern `now`."""
    if now.amount is None:
        return []

    def line(name: str) -> Line:
        own = [result.groups.get(name) for _, result in points]
        own = [group if group and (group[measures.N_AMOUNTS] or 0) >= least else None for group in own]
        bounds = [group.interval(MEAN) if group else None for group in own]
        return Line([time for time, _ in points], [group[MEAN] if group else None for group in own], bounds)

    drawn = list(dict.fromkeys([now.amount.reference, *groups.by_concern(now)]))[:_LINES]
    series = {name: line(name) for name in now.groups if name in drawn}
    note = f"{MEAN.meaning} Bands are 95% intervals."
    form = _form(now).removeprefix("z")  # which Plotly does not know
    return lines(f"{MEAN.title}, {when}", note, series, form, order=order, marks=marks)


def amount_tile(label: str, result: AttributeResult, status: str) -> Tile:
    """The least favorable difference of a group that is large enough."""
    assert result.amount is not None
    sign = 1 if result.amount.high_is_favorable else -1
    differences = {
        name: difference
        for name, group in result.groups.items()
        if (difference := group[DIFFERENCE]) is not None
        and name != result.amount.reference
        and group.status != "too_few"
    }
    if not differences:
        return Tile(label, number(None), "No difference in amounts yet.", status)
    name = min(differences, key=lambda name: sign * differences[name])
    note = f"Mean amount of {name} less that of {result.amount.reference}"
    return Tile(label, number(differences[name], _form(result)), note, status)


class AmountGap(NamedTuple):
    """Two groups' mean amounts under a rule, as a page's opening tells of them."""

    finding: AmountFinding
    high_is_favorable: bool

    @classmethod
    def widest(cls, rule: Rule, result: AttributeResult, policy: Policy) -> Iterator[Self]:
        """That of the group which fares worst, among those that are inside the limit."""
        assert result.amount is not None
        against = result.amount.reference or ""
        means = {
            name: mean
            for name, group in result.groups.items()
            if group.rules[rule.name] != "too_few" and (mean := group[MEAN]) is not None
        }
        named = policy.reference_for(rule, result.name) or against
        if against not in means or len(means) < 2 or literal_key(named) != literal_key(against):
            return
        sign = 1 if result.amount.high_is_favorable else -1
        name = min(means.keys() - {against}, key=lambda name: (sign * means[name], name))
        group = result.groups[name]
        value = group[measures.STANDARDIZED if rule.measure == STANDARDIZED_AMOUNT else DIFFERENCE] or 0
        if rule.ratio:
            value = min(means[name], means[against]) / max(means[name], means[against])
        finding = AmountFinding(
            rule, "ok", name, against, means[name], means[against], value, (None, None), 1
        )
        yield cls(finding, result.amount.high_is_favorable)

    @property
    def is_adverse(self) -> bool:
        own = self.finding
        return own.rate < own.against_rate if self.high_is_favorable else own.rate > own.against_rate

    @property
    def strain(self) -> float:
        """0 at parity or better, and 1 at the limit."""
        rule = self.finding.rule
        value = self.finding.value
        if not self.is_adverse or value is None:
            return float("inf") if self.is_adverse else 0
        return (1 - value) / ((1 - rule.limit) or 1) if rule.ratio else abs(value) / (rule.limit or 1)

    def clause(self, attribute: str, when: str = "") -> str:
        own = self.finding
        fares = "worse" if self.is_adverse else "no worse"
        if own.adjusted_for:
            when += f", among those who are alike in {in_words(own.adjusted_for)}"
        clause = (
            f"{own.group} ({attribute}) fares {fares} than {own.against} on the mean amount{when}, "
            f"at {own.means_text}"
        )
        if not self.is_adverse:
            return clause
        return f"{clause}: the {own.rule.scale} is {own.gap_text}, and the limit is {own.rule.demand}"
