"""A service's learner beside production, as blocks for the live page, the report and the terminal."""

from streamfair.report.evaluation import comparison_tables
from streamfair.report.page import Block, Text
from streamfair.results.shadow import ShadowComparison, Standing


def restatement_banners(standing: Standing | None) -> list[Text]:
    return [Text(str(own), "breach") for own in standing.restatements] if standing else []


def shadow_blocks(comparison: ShadowComparison | None, when: str = "") -> list[Block]:
    """The tables, and last the conclusion. `when` names a window."""
    if comparison is None:
        return []
    scope = f"By {comparison.attribute}, over the learner's {comparison.change.rows:,} decisions"
    if when:
        scope += f" ({when}). What the labels can tell of approvals is counted since the start"
    return [Text(f"{scope}."), *comparison_tables([comparison.change]), Text(comparison.conclusion, "info")]
