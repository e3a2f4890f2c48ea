"""An assessment or a report in short, as the terminal shows it."""

from streamfair.metrics import AttributeResult, Policy
from streamfair.report import groups
from streamfair.report.adjusted import adjusted_blocks
from streamfair.report.amounts import amount_blocks
from streamfair.report.estimates import estimate_blocks
from streamfair.report.events import firing_banner, tally_blocks
from streamfair.report.explanations import segment_blocks
from streamfair.report.opening import report_opening
from streamfair.report.outcomes import funnel_blocks
from streamfair.report.page import Block, Section, Text
from streamfair.report.period import alert_blocks, describe_period, lost_banners
from streamfair.report.periods import period_notices, period_table
from streamfair.report.shadow import restatement_banners, shadow_blocks
from streamfair.report.verdict import STATUS_KEY, finding_banners, verdict
from streamfair.results.assessment import POOLED, Assessment, in_slice
from streamfair.results.record import Report

_ALERTS = 10


def assessment_sections(assessment: Assessment) -> list[Section]:
    """The account, each attribute's tables, and last the verdict, where a terminal leaves the eye."""
    alerts = [firing_banner(firing) for firing in assessment.firing]
    changes = Section("", period_table(assessment.periods))
    return [*_figures(assessment), Section("Alerts", alerts), changes, _verdict(assessment)]


def report_sections(report: Report) -> list[Section]:
    heading = Section(report.title, [Text(f"{describe_period(report)}.")])
    assessment = report.assessment
    if not assessment.tally.counted:
        advice = Text("No decision was counted in this period. Check --from and --to.", "watch")
        return [heading, Section("", [*tally_blocks(assessment.tally), advice])]
    more = f"Config hash {report.period.fingerprint}. --out writes the full report, with the trend."
    return [
        heading,
        *_figures(assessment),
        Section("Alerts", alert_blocks(report, _ALERTS)),
        Section("", [*period_table(report.period.periods), *period_notices(report.period)]),
        _verdict(assessment),
        Section("", [*lost_banners(report), Text(more)]),
    ]


def _verdict(assessment: Assessment) -> Section:
    opening = Text(report_opening(assessment).text)
    return Section(f"Verdict: {assessment.status}", [opening, *verdict(assessment), Text(STATUS_KEY)])


def _figures(assessment: Assessment) -> list[Section]:
    sections = [Section("", tally_blocks(assessment.tally))]
    for slice_name, models in {POOLED: assessment.models, **assessment.slices}.items():
        for model, results in models.items():
            for name, result in results.items():
                subject = f"{name}, {model}" if assessment.config.learner else name
                subject = result.title if result.outcome else subject
                blocks = _attribute(result, assessment.config.policy(model))
                if model not in assessment.config.judged_models:  # The verdict tells the others' findings.
                    blocks += finding_banners([(slice_name, result.ruling)])
                if result.has_decisions or result.amount:
                    sections.append(
                        Section(f"{in_slice(subject, slice_name)}: {result.ruling.status}", blocks)
                    )
    sections += [Section("", funnel_blocks(name, own)) for name, own in assessment.funnels.items()]
    learner = [*shadow_blocks(assessment.comparison), *restatement_banners(assessment.learner)]
    return [*sections, Section("The learner", learner)]


def _attribute(result: AttributeResult, policy: Policy) -> list[Block]:
    return [
        groups.selection_table(result, groups.limit_of(policy, result.name), title=""),
        *amount_blocks(result),
        *groups.not_compared(result),
        *adjusted_blocks(result, groups.limit_of(policy, result.name)),
        *estimate_blocks(result, groups.limit_of(policy, result.name)),
        *(groups.error_tables(result, narrow=True) if groups.has_labels(result) else ()),
        *groups.revision_tables(result),
        groups.gap_table(result, policy.min_group_size),
        *segment_blocks(result, narrow=True),
    ]
