"""The report of a period, as a page."""

from collections.abc import Iterator
from dataclasses import replace

from streamfair._columns.groups import GroupIndex
from streamfair.alerts import Accepted
from streamfair.config import Config
from streamfair.metrics.registry import IMPACT_RATIO
from streamfair.report import groups, trends
from streamfair.report.adjusted import adjusted_blocks
from streamfair.report.amounts import amount_blocks, amount_chart, favorable_amount
from streamfair.report.estimates import estimate_blocks
from streamfair.report.events import alert_table, firing_banner, tally_blocks
from streamfair.report.explanations import period_explanations, segment_blocks
from streamfair.report.local_law import law_blocks, law_table
from streamfair.report.marks import marks_of
from streamfair.report.opening import favorable_decision, favorable_values, report_opening
from streamfair.report.outcomes import funnel_blocks
from streamfair.report.page import Block, Section, Table, Text, Tile, Tiles, render
from streamfair.report.periods import period_notices, period_table
from streamfair.report.shadow import restatement_banners, shadow_blocks
from streamfair.report.verdict import STATUS_KEY, abridged, rule_text, status_tile, verdict
from streamfair.results.assessment import POOLED
from streamfair.results.record import Report
from streamfair.results.trend import thicken

_ALERTS = 200  # rows of the alert history; the JSON and the CSV have them all


def describe_period(report: Report) -> str:
    if not (report.start or report.end):
        return "All events"
    return f"From {report.start or 'the start'} to {report.end or 'the end'}, in {report.config.timezone}"


def report_page(report: Report) -> str:
    """The HTML of a report."""
    assessment = report.assessment
    sections = [Section("", _summary(report))]
    if assessment.tally.counted:
        sections += [
            Section(
                "Where each group drops out",
                [block for name, own in assessment.funnels.items() for block in funnel_blocks(name, own)],
            ),
            *(
                Section(f"By {result.title}", _attribute(report, model, name))
                for model in report.config.judged_models
                for name, result in assessment.models[model].items()
                if result.has_decisions or result.amount
            ),
            Section(
                "The learner beside production" if report.config.fields.decides else "The learner",
                [*_models(report), *shadow_blocks(assessment.comparison)],
            ),
            Section("New York City Local Law 144", law_blocks(report) if report.shows_local_law else []),
            *(Section(f"Slice {name}", _slice(report, name)) for name in assessment.slices),
        ]
    sections.append(Section("Alerts", [*alert_blocks(report, _ALERTS), *period_explanations(report)]))
    sections.append(Section("", period_table(report.period.periods)))
    sections.append(Section("What was counted", _account(report)))
    subtitle = f"{describe_period(report)}. Written on {report.written_at:%Y-%m-%d}."
    return render("Fairness report", report.title, subtitle, sections)


def _summary(report: Report) -> list[Block]:
    assessment = report.assessment
    blocks: list[Block] = [
        report_opening(assessment),
        *verdict(assessment),
        *_breach_alerts(report),
        *period_notices(report.period),
        *restatement_banners(assessment.learner),
    ]
    if not assessment.tally.counted:
        return blocks
    rate = report.overall[assessment.model].selection_rate
    note = "" if rate is None else f"{rate:.1%} were favorable"
    tiles = [Tile("Decisions", f"{assessment.tally.counted:,}", note)]
    for slice_name, result in assessment.judged():
        if slice_name == POOLED and (result.has_decisions or result.amount):
            label = f"{result.title}, all slices together" if assessment.slices else result.title
            tiles.append(status_tile(label, result, result.status))
    blocks += [Tiles(tiles), Text(STATUS_KEY)]
    if assessment.slices:
        blocks.append(Text("Pooling can hide or reverse a gap, so each slice also has its own tables below."))
    return blocks


def _n_breach_alerts(report: Report) -> int:
    """The breach alerts that were firing at some time in the period, but for those of a learner in shadow."""
    judged = report.config.judged_models
    alerts = [own.alert for own in report.firing_at_start if own.model in judged]
    began = (own for own in report.changes or () if own.model in judged and own.transition.state == "firing")
    alerts += [own.transition.alert for own in began]
    return sum(alert.kind == "breach" for alert in alerts)


def _breach_alerts(report: Report) -> Iterator[Text]:
    if n := _n_breach_alerts(report):
        text = f"Breach alerts firing in the period: {n:,}."
        if report.assessment.status != "breach":
            text += " Its totals can hide a gap in one part of it."
        yield Text(text, "breach")


def _firing_banners(report: Report) -> list[Text]:
    at_start = report.firing_at_start
    at_end = report.assessment.firing
    banners = [firing_banner(own, " throughout" if own in at_start else " at the end") for own in at_end]
    return banners + [firing_banner(own, " at the start") for own in at_start if own not in at_end]


def _acceptance(report: Report, gap: Accepted) -> Text:
    whose = f"The gap of {gap.attribute} {gap.group}"
    if gap.has_expired(report.written_at.timestamp()):
        return Text(f"{whose} was {gap}. That has expired.", "watch")
    groups_seen = GroupIndex(report.assessment.attributes[gap.attribute].groups)
    if groups_seen.find(gap.group) is None:
        return Text(f"{whose} is {gap}, but the period has no such group. Check its spelling.", "watch")
    return Text(f"{whose} is {gap}.", "accepted")


def alert_blocks(report: Report, most: int) -> list[Block]:
    """The alerts that were firing when the period began and ended, the accepted gaps, and the changes."""
    accepted = [_acceptance(report, gap) for gap in report.config.accepted]
    if report.changes is None:
        return [*accepted]
    banners = _firing_banners(report)
    blocks: list[Block] = [*abridged(banners, "Other alerts firing"), *accepted]
    if report.changes or not banners:
        blocks.append(alert_table(report.changes, report.config.timezone, most))
    if report.assessment.status == "breach" and not _n_breach_alerts(report):
        text = (
            "This report takes a single look at the period, and finds a breach. An alert allows for being "
            "checked all the time, so it needs more evidence, and had not yet gathered it."
        )
        blocks.append(Text(text))
    return blocks


def lost_banners(report: Report) -> list[Text]:
    return [Text(f"Records were lost. {text}", "watch") for text in report.lost]


def _attribute(report: Report, model: str, name: str) -> list[Block]:
    result = report.assessment.models[model][name]
    least = report.config.min_group_size
    limit = groups.limit_of(report.config.policy(model), name)
    blocks = [groups.selection_table(result, limit), *amount_blocks(result), *groups.not_compared(result)]
    blocks += adjusted_blocks(result, limit)
    blocks += estimate_blocks(result, limit)
    if report.trend:
        days = report.period.days.get((model, name), {})
        unit, counts = thicken(days, trends.leading_groups(result), least, report.trend.unit)
        trend = replace(report.trend, counts={model: {name: counts}})
        points = trend.points(model, name, result.reference)
        marks = marks_of(report.period, model, name)
        blocks += trends.group_chart(points, result, IMPACT_RATIO, f"by {unit}", least, limit, marks=marks)
        if result.adjusted and result.reference:
            alike = trend.adjusted_points(model, name, result.reference)
            when = f"like with like, by {unit}"
            blocks += trends.group_chart(alike, result, IMPACT_RATIO, when, least, limit, marks=marks)
        blocks += amount_chart(points, result, f"by {unit}", least, marks=marks)
    return [
        *blocks,
        *segment_blocks(result),
        *groups.error_tables(result),
        groups.score_table(result),
        *groups.revision_tables(result),
        groups.gap_table(result, least),
    ]


def _models(report: Report) -> list[Block]:
    outcomes = report.config.outcome_models
    models = {model: own for model, own in report.assessment.models.items() if model not in outcomes}
    if len(models) < 2:
        return []
    blocks: list[Block] = []
    for name in report.assessment.attributes:
        values = {
            model: {**report.overall[model].values, **own[name].values} for model, own in models.items()
        }
        statuses = {model: own[name].ruling.status for model, own in models.items()}
        blocks.append(groups.model_table(f"By {name}", values, statuses))
        if report.trend:
            points = {model: report.trend.points(model, name) for model in models}
            limit = groups.limit_of(report.config.policy(report.assessment.model), name)
            marks = marks_of(report.period, report.assessment.model, name)
            blocks += trends.model_chart(points, limit, f"{name} by {report.trend.unit}", marks)
    return blocks


def _slice(report: Report, slice_name: str) -> list[Block]:
    model = report.assessment.model
    blocks: list[Block] = []
    models = report.assessment.slices[slice_name]
    for result in (own for model in report.config.judged_models for own in models[model].values()):
        name = result.name
        limit = groups.limit_of(report.config.policy(model), name)
        blocks.append(groups.selection_table(result, limit, f"By {result.title}"))
        blocks += amount_blocks(result)
        blocks += adjusted_blocks(result, limit)
        blocks += [Text(obstacle.text) for obstacle in result.ruling.obstacles]
        blocks += groups.not_compared(result)
        if groups.has_labels(result):
            blocks += groups.error_tables(result)
        if report.shows_local_law and result.outcome is None:
            blocks.append(law_table(f"Local Law 144, {name}", report.local_law[slice_name][name]))
    return blocks


def _settings(config: Config, model: str) -> Iterator[list[str]]:
    if condition := favorable_decision(config, most=None):
        yield ["Favorable decision", condition]
    for name, outcome in config.fields.named_outcomes.items():
        yield [f"Favorable at {name}", favorable_values(outcome)]
    if amount := config.fields.amounts:
        yield ["Favorable amount", favorable_amount(amount)]
    if label := config.fields.label:
        yield ["Favorable label", favorable_values(label)]
    for rule in config.applied_rules:
        text = f"{rule_text(rule)}, for {rule.attribute or 'every attribute'}"
        yield [f"Rule {rule.name}", f"{text}, against {rule.reference}" if rule.reference else text]
    if config.fields.controls:
        yield ["Controls", ", ".join(config.fields.controls)]
    yield ["Model assessed", model]


def _account(report: Report) -> list[Block]:
    facts = [*_settings(report.config, report.assessment.model), ["Config hash", report.period.fingerprint]]
    for source, offsets in report.period.offsets.items():
        reached = ", ".join(f"partition {partition} at {offset:,}" for partition, offset in offsets.items())
        facts.append([f"Next offsets of {source}", reached])
    note = "The hash covers all of the config that bears on the figures. Offsets say how far reading had got."
    return [
        *lost_banners(report),
        *tally_blocks(report.assessment.tally),
        Table("How it was counted", note, ["Item", "Value"], facts),
        Text("This report assesses recorded decisions against the limits above. It is no legal finding."),
    ]
