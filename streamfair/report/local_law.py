"""The tables of Local Law 144, as blocks."""

from streamfair.metrics.registry import DECISIONS, IMPACT_RATIO, SELECTED, SELECTION_RATE
from streamfair.report.groups import ratio_text
from streamfair.report.page import Block, Cell, Figure, Table, Text, figure, number
from streamfair.results.assessment import POOLED
from streamfair.results.local_law import Category, LawTable
from streamfair.results.record import Report


def law_blocks(report: Report) -> list[Block]:
    text = (
        "These are the figures that the law's bias audit publishes. They are not that audit, which an "
        "independent auditor makes. Each ratio divides by the highest rate."
    )
    if len(report.local_law[POOLED]) < len(report.config.attributes):
        text += " The law counts people by their stated category, so weights and probabilities give no table."
    if not report.config.intersections:
        text += (
            " The law also asks for the intersection of sex and race or ethnicity: add it with --intersect, "
            "or with intersections in the config."
        )
    return [Text(text), *(law_table(name, table) for name, table in report.local_law[POOLED].items())]


def law_table(title: str, table: LawTable) -> Table:
    header = ["Category", DECISIONS.title, "Share", SELECTED.title, SELECTION_RATE.title, IMPACT_RATIO.title]
    if table.median is not None:
        header += ["Scoring rate", "Scoring ratio"]
    rows = [[name, *_cells(category)][: len(header)] for name, category in table.groups.items()]
    if any(category.selected is None for category in table.groups.values()):  # There are no decisions.
        selection = slice(header.index(SELECTED.title), header.index(IMPACT_RATIO.title) + 1)
        del header[selection]
        for row in rows:
            del row[selection]
    return Table(title, _note(table), header, rows)


def _cells(category: Category) -> list[Cell]:
    def ratio(value: float | None) -> Figure:
        text = number(None) if value is None else ratio_text(value)
        return Figure(text, "under 2%" if category.under_2_percent else "")

    return [
        figure(category.n, ","),
        figure(category.share, ".1%"),
        figure(category.selected, ","),
        figure(category.selection_rate, ".1%"),
        ratio(category.impact_ratio),
        figure(category.scoring_rate, ".1%"),
        ratio(category.scoring_impact_ratio),
    ]


def _note(table: LawTable) -> str:
    sentences = [f"Of unknown category, and in no row: {table.unknown:,}."]
    if table.excludes_under_2_percent:
        sentences.append("As asked, a category with under 2% of the decisions is left out of the ratios.")
    elif any(category.under_2_percent for category in table.groups.values()):
        sentences.append(
            "The law permits leaving a category under 2% out of the ratios: see --exclude-under-2-percent."
        )
    if table.median is not None:
        sentences.append(
            f"The scoring rate is the share who scored strictly {table.favorable_side} "
            f"everyone's median of {table.median:,g}, which is the favorable side."
        )
        if not table.scores_are_exact:
            sentences.append(
                "The median and the scoring rates are estimates, because the scores of the period's oldest "
                "days have been thinned to a few quantiles."
            )
    return " ".join(sentences)
