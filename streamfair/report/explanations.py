"""Where a gap is widest, and why an alert's gap changed."""

from collections.abc import Iterable, Sequence

from streamfair.metrics import AttributeResult
from streamfair.metrics.segments import Segment
from streamfair.report.page import Block, Cell, Figure, Table, Text, figure, number

_HEADER = ["Where", "Group", "Against", "Group's rate", "Their rate", "Impact ratio", "Ratio elsewhere"]
_MAX_LISTED = 8  # columns in a sentence


def segment_blocks(result: AttributeResult) -> list[Block]:
    """What a search found for an attribute, and where it did not look."""
    found = result.search
    if found is None:
        return []
    if not found.searched:
        blocks: list[Block] = [Text("No column could be searched for segments.", "too_few")]
    elif found.segments:
        note = (
            "The gap is wider in each segment than the overall gap explains, allowing for the search. The "
            "strongest comes first. A segment shows where to look, and not what caused the gap."
        )
        blocks = [_segment_table(f"Where a group fares worst, by {result.name}", note, found.segments)]
    else:
        text = "No segment stands out: nowhere is the gap clearly wider than it is overall."
        blocks = [Text(f"{text} Searched: {_listed(found.searched)}.")]
    by_reason: dict[str, list[str]] = {}
    for column, why in found.skipped.items():
        by_reason.setdefault(why, []).append(column)
    if by_reason:
        reasons = "; ".join(f"{_listed(columns)} ({why})" for why, columns in by_reason.items())
        blocks.append(Text(f"Not searched: {reasons}."))
    return blocks


def segment_banners(results: Iterable[AttributeResult]) -> list[Text]:
    """The strongest segment of each attribute. It leaves the status alone, so it must be said beside it."""
    return [
        Text(f"A segment stands out, by {result.name}. {result.segments[0]}", "watch")
        for result in results
        if result.segments
    ]


def _segment_table(title: str, note: str, segments: Sequence[Segment]) -> Table:
    rows: list[list[Cell]] = [
        [
            own.place,
            own.group,
            own.against,
            Figure(number(own.selection_rate, ".1%"), f"of {own.n:,}"),
            Figure(number(own.against_selection_rate, ".1%"), f"of {own.against_n:,}"),
            figure(own.impact_ratio, ".2f", own.intervals["impact_ratio"]),
            figure(own.impact_ratio_elsewhere, ".2f"),
        ]
        for own in segments
    ]
    return Table(title, note, _HEADER, rows)


def _listed(columns: Sequence[str]) -> str:
    more = len(columns) - _MAX_LISTED
    return ", ".join(columns[:_MAX_LISTED]) + (f" and {more:,} more" if more > 0 else "")
