"""A funnel as a table, a chart and the sentences that say where a group drops out."""

from collections.abc import Sequence

from streamfair.metrics.funnel import Funnel, Passage
from streamfair.report.charts import Line, category_axis, lines
from streamfair.report.groups import ratio_text
from streamfair.report.page import Block, Cell, Chart, Figure, Table, Text, figure

_LINES = 8  # in the chart


def drop_out_banners(attribute: str, funnel: Funnel) -> list[Text]:
    """A sentence for each group that is clearly behind at some stage, the furthest behind first."""
    stages = {name: stage for name in funnel.groups if (stage := funnel.drops_out_at(name))}
    banners = []
    for name in sorted(stages, key=lambda name: funnel.groups[name][stages[name]].ratio or 0):
        stage = stages[name]
        own = funnel.groups[name][stage]
        reference = funnel.groups[funnel.reference or ""][stage]
        text = (
            f"{name} ({attribute}) drops out most at {stage}: {own.rate:.1%} of those who reach it pass, "
            f"against {reference.rate:.1%} for {funnel.reference}."
        )
        banners.append(Text(text, "info"))
    return banners


def funnel_blocks(
    attribute: str, funnel: Funnel, with_counts: bool = True, order: Sequence[str] = ()
) -> list[Block]:
    """A running service's windows hold other people at each stage, so its page goes without the counts.

    Colors go by `order`, as in the page's other charts.
    """
    rows: list[list[Cell]] = [
        [
            name,
            *(_cell(own, name == funnel.reference) for own in passages.values()),
            funnel.drops_out_at(name) or "",
        ]
        for name, passages in funnel.groups.items()
    ]
    note = "The share who passed each stage, among those who have an outcome in it."
    if funnel.reference:
        note += f" Beside it is its ratio to the share of {funnel.reference}."
    header = ["Group", *funnel.stages, "Drops out most at"]
    blocks: list[Block] = [
        Table(f"Stages by {attribute}", note, header, rows),
        *_chart(attribute, funnel, order),
    ]
    return [*blocks, _counts(funnel)] if with_counts else blocks


def _cell(own: Passage, is_reference: bool) -> Figure:
    if own.rate is None or own.ratio is None:
        return figure(own.rate, ".1%")
    return Figure(f"{own.rate:.1%}", "reference" if is_reference else ratio_text(own.ratio))


def _counts(funnel: Funnel) -> Table:
    def cell(own: Passage) -> Figure:
        return Figure(
            f"{own.passed:,} of {own.n:,}",
            f"{own.no_outcome:,} more with no outcome" if own.no_outcome else "",
        )

    rows: list[list[Cell]] = [[name, *map(cell, own.values())] for name, own in funnel.groups.items()]
    note = "Those with no outcome passed the stage before, and are waiting, have left or were not recorded."
    return Table("Who passed", note, ["Group", *funnel.stages], rows)


def _chart(attribute: str, funnel: Funnel, order: Sequence[str]) -> list[Chart]:
    places = list(range(len(funnel.stages)))
    largest = sorted(funnel.groups, key=lambda name: -funnel.groups[name][funnel.stages[0]].n)[:_LINES]
    series = {
        name: Line(places, [own.rate for own in passages.values()])
        for name, passages in funnel.groups.items()
        if name in largest
    }
    note = "A group drops out where its line falls under the others."
    x_axis = category_axis(funnel.stages)
    return lines(
        f"Share who pass each stage, by {attribute}", note, series, ".0%", x_axis=x_axis, order=order
    )
