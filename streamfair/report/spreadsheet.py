"""A report as one long table, with a figure in each row."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache, partial
from typing import NamedTuple

from streamfair.alerts import Blindness, Breach, Drift
from streamfair.config.tables import model_of
from streamfair.metrics import AttributeResult
from streamfair.metrics.adjusted.results import AdjustedResult
from streamfair.metrics.rates import SELECTIVE_REASON
from streamfair.metrics.results import Figures
from streamfair.report.events import local
from streamfair.results.alerts import topic
from streamfair.results.assessment import POOLED
from streamfair.results.record import Report
from streamfair.results.trend import Trend, kept_figures

# What a spreadsheet would run. Some split cells at a semicolon or a tab whatever the quotes say.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")


class Row(NamedTuple):
    table: str
    model: str = ""
    slice: str = ""
    attribute: str = ""
    group: str = ""
    time: str = ""
    measure: str = ""
    value: object = None
    low: float | None = None
    high: float | None = None


def report_csv(report: Report) -> str:
    """An undefined figure is an empty cell. Text that looks like a formula gets an apostrophe before it."""
    text = io.StringIO()
    text.write("\N{BYTE ORDER MARK}")  # Without it, Excel does not read UTF-8.
    inert = cache(partial(_FORMULA.sub, r"\1'"))
    writer = csv.writer(text)
    writer.writerow(Row._fields)
    for rows in (
        _account(report),
        _results(report),
        _funnels(report),
        _local_law(report),
        _trend(report.trend),
        _alerts(report),
    ):
        writer.writerows([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def _values(place: Row, values: Mapping[str, object]) -> Iterator[Row]:
    return (place._replace(measure=name, value=value) for name, value in values.items())


def _figures(place: Row, figures: Figures) -> Iterator[Row]:
    for name, value in figures.values.items():
        low, high = figures.interval(name) or (None, None)
        yield place._replace(measure=name, value=value, low=low, high=high)


def _account(report: Report) -> Iterator[Row]:
    assessment = report.assessment
    tally = assessment.tally
    about = {
        "title": report.title,
        "written_at": report.written_at.isoformat(timespec="seconds"),
        "config_hash": report.period.fingerprint,
        "from": report.start,
        "to": report.end,
        "timezone": report.config.timezone,
        "status": assessment.status,
        "conclusive": assessment.conclusive,
        "undated": tally.undated,
    }
    yield from _values(Row("report"), about)
    yield from _values(Row("events"), tally.events)
    yield from _values(Row("reasons"), tally.reasons)
    yield from _values(Row("set_aside"), tally.set_aside)
    yield from _values(Row("labels"), tally.labels or {})
    for source, offsets in report.period.offsets.items():
        yield from _values(Row("offsets"), {f"{source} partition {p}": n for p, n in offsets.items()})
    for period in report.period.periods:
        yield from (Row("config_changes", measure=str(period.day), value=text) for text in period.changes)
    for text in report.lost:
        yield Row("lost", value=text)


def _results(report: Report) -> Iterator[Row]:
    for model, everyone in report.overall.items():
        yield from _figures(Row("overall", model), everyone)
    for slice_name, models in {POOLED: report.assessment.models, **report.assessment.slices}.items():
        for model, results in models.items():
            for name, result in results.items():
                yield from _attribute(Row("attributes", model, slice_name, name), result)
    for name, found in report.assessment.reversals.items():
        place = Row("reversals", report.assessment.model, attribute=name)
        yield from (place._replace(group=own.group, measure=own.measure, value=str(own)) for own in found)


def _attribute(place: Row, result: AttributeResult) -> Iterator[Row]:
    about = {
        "unknown": result.unknown,
        "overflow": result.overflow,
        "reference": result.reference,
        "error_rates_undefined": SELECTIVE_REASON if result.selective else None,
        "status": result.status,
    }
    yield from _values(place, about)
    if result.amount:
        yield from _values(place._replace(table="amount"), result.amount.to_dict())
    for segment in result.segments:
        own = place._replace(table="segments", group=segment.group)
        low, high = segment.intervals["impact_ratio"]
        measure = f"impact_ratio where {segment.place}"
        yield own._replace(measure=measure, value=segment.impact_ratio, low=low, high=high)
    yield from _figures(place, result)
    for name, group in result.groups.items():
        yield from _figures(place._replace(group=name), group)
        yield place._replace(group=name, measure="status", value=group.status)
    for name, group in result.alone_or_combined.groups.items() if result.alone_or_combined else ():
        yield from _figures(place._replace(table="alone_or_combined", group=name), group)
    for spelling, n in result.non_answers.items():
        yield place._replace(table="non_answers", group=spelling, measure="n", value=n)
    for finding in result.findings:
        measure = f"{finding.rule.name} {finding.status}"
        yield place._replace(table="findings", group=finding.group, measure=measure, value=str(finding))
    yield from _values(place._replace(table="obstacles"), {own.reason: own.text for own in result.obstacles})
    if result.adjusted:
        yield from _adjusted(place._replace(table="adjusted"), result.adjusted)


def _adjusted(place: Row, adjusted: AdjustedResult) -> Iterator[Row]:
    about = ("status", "method", "amount_method", "unmatched", "proxy_strength", "proxy_note")
    yield from _values(place, {name: getattr(adjusted, name) for name in about})
    for name, group in adjusted.groups.items():
        yield from _figures(place._replace(group=name), group)
        yield place._replace(group=name, measure="status", value=group.status)
    for finding in adjusted.findings:
        measure = f"{finding.rule.name} {finding.status}"
        yield place._replace(group=finding.group, measure=measure, value=str(finding))
    for reversal in adjusted.reversals:
        yield place._replace(group=reversal.group, measure="reversal", value=str(reversal))
    yield from _values(place, {own.reason: own.text for own in adjusted.obstacles})
    for control in adjusted.controls:
        yield from _values(place._replace(table="controls", group=control.name), control.to_dict())


def _funnels(report: Report) -> Iterator[Row]:
    for name, funnel in report.assessment.funnels.items():
        place = Row("funnels", report.assessment.model, attribute=name)
        yield place._replace(measure="reference", value=funnel.reference)
        for group, passages in funnel.groups.items():
            yield place._replace(group=group, measure="drops_out_at", value=funnel.drops_out_at(group))
            for stage, passage in passages.items():
                yield from _values(place._replace(model=model_of(stage), group=group), asdict(passage))


def _local_law(report: Report) -> Iterator[Row]:
    for slice_name, tables in report.local_law.items():
        for name, table in tables.items():
            place = Row("local_law_144", report.assessment.model, slice_name, name)
            about = asdict(table)
            del about["groups"]
            yield from _values(place, about)
            for group, category in table.groups.items():
                yield from _values(place._replace(group=group), asdict(category))


def _trend(trend: Trend | None) -> Iterator[Row]:
    if trend is None:
        return
    for model, attributes in trend.counts.items():
        for name in attributes:
            for day, result in trend.figures(model, name):
                place = Row("trend", model, attribute=name, time=day)
                gaps, groups = kept_figures(result)
                yield place._replace(measure="reference", value=result.reference)
                yield from _figures(place, gaps)
                for group, figures in groups.items():
                    yield from _figures(place._replace(group=group), figures)


def _alerts(report: Report) -> Iterator[Row]:
    for gap in report.config.accepted:
        yield Row(
            "accepted", attribute=gap.attribute, group=str(gap.group), measure=gap.scale, value=str(gap)
        )
    for firing in report.firing_at_start:
        yield _alert(firing.model, firing.slice, firing.alert, "firing at the start")
    for change in report.changes or ():
        transition = change.transition
        time = "" if transition.at.time is None else local(transition.at.time, report.config.timezone)
        yield _alert(change.model, change.slice, transition.alert, transition.state)._replace(time=time)


def _alert(model: str, slice_name: str, alert: Breach | Drift | Blindness, state: str) -> Row:
    kind, attribute, group, _ = topic(alert)
    return Row("alerts", model, slice_name, attribute, group, measure=f"{kind} {state}", value=str(alert))
