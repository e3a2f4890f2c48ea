"""Where a gap is widest, and why an alert's gap changed."""

from collections.abc import Iterable, Sequence

from streamfair.alerts import Breach, Drift
from streamfair.alerts.subjects import SUBJECTS
from streamfair.explain import Explanation, Segment, Shift
from streamfair.metrics import AttributeResult
from streamfair.report import charts
from streamfair.report.page import Block, Cell, Figure, Table, Text, figure, number
from streamfair.results.assessment import in_slice
from streamfair.results.record import Report

_MAX_LISTED = 8  # columns in a sentence
_MAX_EXPLAINED = 3  # alerts on a page
_VISIBLE = 0.02  # the share from which a column has a bar of its own
_CAUSES = {"mix": "Who applies", "treatment": "Treatment"}


def segment_blocks(result: AttributeResult, when: str = "", narrow: bool = False) -> list[Block]:
    """What a search found for an attribute, and where it did not look. `narrow` gives sentences."""
    found = result.search
    if found is None:
        return []
    title = f"Where a group fares worst, by {result.name} {when}".strip()
    blocks: list[Block]
    if not found.searched:
        blocks = [Text("No column could be searched for segments.", "too_few")]
    elif not found.segments:
        text = "No segment stands out: nowhere is the gap clearly wider than it is overall."
        blocks = [Text(f"{text} Searched: {_listed(found.searched)}.")]
    elif narrow:
        sentences = (Text(f"{place}. {_sentence(own)}") for place, own in enumerate(found.segments, 1))
        blocks = [Text(""), Text(title), *sentences]
    else:
        blocks = [_segment_table(title, found.segments)]
    by_reason: dict[str, list[str]] = {}
    for column, why in found.skipped.items():
        by_reason.setdefault(why, []).append(column)
    if by_reason:
        reasons = "; ".join(f"{_listed(columns)} ({why})" for why, columns in by_reason.items())
        blocks.append(Text(f"Not searched: {reasons}."))
    if found.person is not None:
        blocks.append(
            Text(
                f"Rows with one value of {found.person} were weighed as one person's, since they keep their "
                "group and tend to one decision. If they are not, leave that column out."
            )
        )
    return blocks


def segment_banners(results: Iterable[AttributeResult]) -> list[Text]:
    """The strongest segment of each attribute. It leaves the status alone, so it must be said beside it."""
    return [
        Text(f"A segment stands out, by {result.name}. {result.segments[0]}", "watch")
        for result in results
        if result.segments
    ]


def _sentence(segment: Segment) -> str:
    text = f"{segment} The ratio is {number(segment.impact_ratio, '.2f')}"
    elsewhere = segment.impact_ratio_elsewhere
    return f"{text}." if elsewhere is None else f"{text}, and {elsewhere:.2f} elsewhere."


def _segment_table(title: str, segments: Sequence[Segment]) -> Table:
    note = (
        "The gap is wider in each segment than the overall gap explains, allowing for the search. The "
        "strongest comes first. A segment shows where to look, and not what caused the gap."
    )
    header = ["Where", "Group", "Against", "Group's rate", "Their rate", "Impact ratio", "Ratio elsewhere"]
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
    return Table(title, note, header, rows)


def _listed(columns: Sequence[str]) -> str:
    more = len(columns) - _MAX_LISTED
    return ", ".join(columns[:_MAX_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def explanation_blocks(alerts: Iterable[Breach | Drift]) -> list[Block]:
    """The explanations of the first few groups that have one."""
    return _explanations(("", alert) for alert in alerts)


def period_explanations(report: Report) -> list[Block]:
    """Those of the judged model's alerts: first the ones still firing, and then the latest."""
    began = [own for own in reversed(report.changes or ()) if own.transition.state == "firing"]
    alerts = [(own.model, own.slice, own.alert) for own in report.assessment.firing]
    alerts += [(own.model, own.slice, own.transition.alert) for own in began]
    return _explanations(
        (slice_name, alert)
        for model, slice_name, alert in alerts
        if model == report.assessment.model and isinstance(alert, Breach | Drift)
    )


def _explanations(alerts: Iterable[tuple[str, Breach | Drift]]) -> list[Block]:
    """Each alert comes after the name of its slice.

    A group is explained once for each subject, such as its amounts, and by a breach if it can be.
    """
    found: dict[tuple[str, str], list[Block]] = {}
    for slice_name, alert in sorted(alerts, key=lambda own: isinstance(own[1], Drift)):
        who = in_slice(f"{alert.attribute} {alert.group}", slice_name)
        if alert.explanation and len(found) < _MAX_EXPLAINED:
            found.setdefault((who, SUBJECTS[alert.measure]), _explanation(who, alert, alert.explanation))
    return [block for blocks in found.values() for block in blocks]


def _explanation(who: str, alert: Breach | Drift, why: Explanation) -> list[Block]:
    measure = f"{alert.measure.replace('_', ' ')} {alert.scale}"
    gap = f"{measure} of {who} against {alert.against}"
    after = number(why.after, ",.2f")
    if why.basis == "change":
        opening = f"The {gap} went from {number(why.before, ',.2f')} to {after} at about {alert.start}."
    else:
        opening = f"The {gap} is {after}."
    if why.treatment is None:
        return [Text(f"{opening} {why}")]
    shares = {"How like applicants are treated": why.treatment}
    shares |= {f"Who applies: {name}": share for name, share in why.columns.items() if abs(share) >= _VISIBLE}
    rest = 1 - sum(shares.values())
    if len(shares) == 1 or abs(rest) >= _VISIBLE:
        shares["Who applies" if len(shares) == 1 else "Who applies: other columns"] = rest
    note = (
        f"Shares of the {'change' if why.basis == 'change' else 'gap'}. Applicants are alike if they agree "
        "in the columns of `context`, so a shift in anything else shows as treatment."
    )
    title = f"Why {who} is in breach" if isinstance(alert, Breach) else f"Why the gap of {who} has moved"
    chart = charts.bars(title, note, list(shares), {"Share": [*shares.values()]}, ".0%")
    blocks: list[Block] = [Text(f"{opening} {why}"), chart]
    return [*blocks, _shift_table(why.segments, measure)] if why.segments else blocks


def _shift_table(shifts: Sequence[Shift], measure: str) -> Table:
    def beside(now: float | None, before: float | None, form: str) -> Figure:
        return Figure(number(now, form), "" if before is None else f"was {before:{form}}")

    rows: list[list[Cell]] = [
        [
            own.place,
            _CAUSES[own.cause],
            beside(own.share, own.share_before, ".0%"),
            beside(own.against_share, own.against_share_before, ".0%"),
            beside(own.gap, own.gap_before, ",.2f"),
        ]
        for own in shifts
    ]
    header = [
        "Where",
        "Cause",
        f"Share of {shifts[0].group}",
        f"Share of {shifts[0].against}",
        measure.capitalize(),
    ]
    return Table(
        "Leading segments", "A share is the part of a group's decisions that lie there.", header, rows
    )
