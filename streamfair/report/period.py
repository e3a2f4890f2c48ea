"""The report of a period, as a page."""

from collections.abc import Mapping
from typing import Any

from streamfair.config import Config
from streamfair.metrics import Policy
from streamfair.report import groups
from streamfair.report.events import account_tables, alert_table
from streamfair.report.groups import Figures, Trend
from streamfair.report.page import Block, Cell, Figure, Section, Table, Text, Tile, Tiles, figure, render

Record = Mapping[str, Any]
_ALERTS = 200  # rows of the alert history; the JSON and the CSV have them all
_STATUSES = (
    "ok: inside the limits. watch: outside a limit, but chance could explain it. breach: chance is unlikely "
    "to. too few: not enough decisions to compare. A dash is undefined, which is not zero."
)
_GAPS = {
    "demographic_parity_difference": "The widest difference in selection rates.",
    "demographic_parity_ratio": "The lowest selection rate over the highest.",
    "equal_opportunity_difference": "The widest difference in true positive rates.",
    "predictive_equality_difference": "The widest difference in false positive rates.",
    "equalized_odds_difference": "The larger of the differences in true and false positive rates.",
    "standardized_mean_difference": "The widest difference in mean scores, in standard deviations.",
}


def describe_period(record: Record) -> str:
    start, end, timezone = record["period"].values()
    return (
        f"From {start or 'the start'} to {end or 'the end'}, in {timezone}" if start or end else "All events"
    )


def report_page(record: Record, config: Config) -> str:
    """The HTML of a `report_record`."""
    policy = config.policy(record["model"])
    sections = [Section("", _summary(record))]
    if record["events"]["counted"]:
        sections += [
            *(Section(f"By {name}", _attribute(record, name, policy)) for name in record["attributes"]),
            Section("The learner beside production", _models(record, policy)),
            Section("New York City Local Law 144", _local_law(record, config)),
            *(
                Section(f"Slice {part}", _slice(own, policy))
                for part, own in record.get("slices", {}).items()
            ),
        ]
    if record["alerts"] is not None:
        sections.append(Section("Alerts", [alert_table(record["alerts"], config.timezone, _ALERTS)]))
    sections.append(Section("What was counted", _account(record, config)))
    subtitle = f"{describe_period(record)}. Written on {record['written_at'][:10]}."
    return render("Fairness report", record["title"], subtitle, sections)


def _summary(record: Record) -> list[Block]:
    events = record["events"]
    if not events["counted"]:
        return [Text("No decision was counted in this period, so there is nothing to assess.", "too_few")]
    parts = {"": record} | {f" in slice {part}": own for part, own in record.get("slices", {}).items()}
    statuses = {
        name + where: figures["status"]
        for where, own in parts.items()
        for name, figures in own["attributes"].items()
    }
    status = groups.worst(list(statuses.values()))
    names = [name for name, own in statuses.items() if own == status]
    listed = ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)
    verdict = {
        "breach": f"Outside a limit by more than chance explains: {listed}.",
        "watch": f"Outside a limit, though chance could explain it: {listed}.",
        "ok": "No group that is large enough to compare is outside a limit.",
        "too_few": "There are too few decisions to compare any groups.",
    }[status]
    rate = record["overall"][record["model"]]["selection_rate"]
    counted = Tile("Decisions", f"{events['counted']:,}", f"{figure(rate, '.1%').text} were favorable")
    tiles = [counted, *(groups.status_tile(name, figures) for name, figures in record["attributes"].items())]
    blocks: list[Block] = [Text(verdict, status)]
    changes = (change for change in record["alerts"] or () if change["model"] == record["model"])
    if fired := sum((change["state"], change["alert"]["kind"]) == ("firing", "breach") for change in changes):
        text = f"Breach alerts raised in the period: {fired:,}. Its totals can hide a gap in one part of it."
        blocks.append(Text(text, "breach"))
    blocks += [Tiles(tiles), Text(_STATUSES)]
    if len(parts) > 1:
        blocks.append(Text("Pooling can hide or reverse a gap, so each slice also has its own tables below."))
    return blocks


def _trend(record: Record, model: str, name: str, policy: Policy) -> Trend:
    """Without the rates that rest on too few events, which would only draw noise."""

    def steady(group: Figures) -> bool:
        return bool(group["n"] >= policy.min_group_size)

    return [
        (day, figures | {"groups": {key: group for key, group in figures["groups"].items() if steady(group)}})
        for day, figures in record["trend"]["models"][model][name].items()
    ]


def _attribute(record: Record, name: str, policy: Policy) -> list[Block]:
    figures, limit = record["attributes"][name], groups.limit_of(policy, name)
    blocks: list[Block] = [groups.selection_table(figures, limit)]
    if left_out := _not_compared(figures):
        blocks.append(Text(left_out))
    if record["trend"]:
        trend, when = _trend(record, record["model"], name, policy), f"by {record['trend']['unit']}"
        blocks += groups.group_chart(trend, figures, "impact_ratio", when, limit)
    gaps: list[list[Cell]] = [
        [
            gap.replace("_", " ").capitalize(),
            meaning,
            figure(figures[gap], bounds=figures["intervals"].get(gap)),
        ]
        for gap, meaning in _GAPS.items()
        if figures[gap] is not None
    ]
    note = f"Among groups with at least {policy.min_group_size} events behind the rate, with 95% intervals."
    return [*blocks, groups.error_table(figures), Table("Gaps", note, ["Measure", "Meaning", "Value"], gaps)]


def _not_compared(figures: Figures) -> str:
    kinds = {"unknown": "of unknown group", "overflow": "past the limit on groups"}
    counts = [f"{figures[kind]:,} {words}" for kind, words in kinds.items() if figures[kind]]
    return f"Counted, but not compared: {' and '.join(counts)}." if counts else ""


def _models(record: Record, policy: Policy) -> list[Block]:
    models = {record["model"]: record, **record.get("models", {})}
    blocks: list[Block] = []
    for name in record["attributes"] if len(models) > 1 else ():
        figures = {model: record["overall"][model] | own["attributes"][name] for model, own in models.items()}
        blocks.append(groups.model_table(f"By {name}", figures))
        if record["trend"]:
            trends = {model: _trend(record, model, name, policy) for model in models}
            when = f"{name} by {record['trend']['unit']}"
            blocks += groups.model_chart(trends, groups.limit_of(policy, name), when)
    return blocks


def _local_law(record: Record, config: Config) -> list[Block]:
    text = (
        "These are the figures that the law's bias audit publishes. They are not that audit, which an "
        "independent auditor makes. Each ratio divides by the highest rate. A group with under 2% of the "
        "decisions is shown, but left out of the ratios."
    )
    if not config.intersections:
        text += (
            " The law also asks for the intersection of sex and race or ethnicity: add it with --intersect, "
            "or with `intersections` in the config."
        )
    return [Text(text), *(_law_table(name, table) for name, table in record["local_law_144"].items())]


def _law_table(title: str, table: Figures) -> Table:
    scored = table["median"] is not None

    def ratio(group: Figures, name: str) -> Figure:
        if group[name] is None:
            return Figure(figure(None).text, "under 2%" * group["under_2_percent"])
        return Figure(groups.ratio_text(group[name]))

    rows = [
        [
            name,
            figure(group["n"], ","),
            figure(group["share"], ".1%"),
            figure(group["selected"], ","),
            figure(group["selection_rate"], ".1%"),
            ratio(group, "impact_ratio"),
            *[figure(group["scoring_rate"], ".1%"), ratio(group, "scoring_impact_ratio")] * scored,
        ]
        for name, group in table["groups"].items()
    ]
    note = f"Of unknown category, and in no row: {table['unknown']:,}."
    if scored:
        note += (
            f" The scoring rate is the share who scored strictly {table['favorable_side']} "
            f"everyone's median of {table['median']:,g}, which is the favorable side."
        )
    header = ["Category", "Decisions", "Share", "Selected", "Selection rate", "Impact ratio"]
    return Table(title, note, header + ["Scoring rate", "Scoring ratio"] * scored, rows)


def _slice(own: Record, policy: Policy) -> list[Block]:
    blocks: list[Block] = []
    for name, figures in own["attributes"].items():
        blocks.append(groups.selection_table(figures, groups.limit_of(policy, name), f"By {name}"))
        if any(group["labeled"] for group in figures["groups"].values()):
            blocks.append(groups.error_table(figures))
        blocks.append(_law_table(f"Local Law 144, {name}", own["local_law_144"][name]))
    return blocks


def _account(record: Record, config: Config) -> list[Block]:
    fields, facts = config.fields, []
    for role, outcome in (("decision", fields.decision), ("label", fields.label)):
        if outcome:
            values = outcome.favorable if isinstance(outcome.favorable, tuple) else (outcome.favorable,)
            facts.append([f"Favorable {role}", f"{outcome.path} is {' or '.join(map(str, values))}"])
    if (score := fields.scored) and score.cut_off is not None:
        side = "above" if score.favors_high else "below"
        facts.append(["Favorable decision", f"{score.path} is strictly {side} {score.cut_off:g}"])
    for rule in config.policy(record["model"]).rules:
        limit = f"ratio at least {rule.ratio}" if rule.ratio else f"difference at most {rule.difference}"
        where = f", for {rule.attribute or 'every attribute'}" + f", against {rule.reference}" * bool(
            rule.reference
        )
        facts.append([f"Rule {rule.name}", f"{rule.measure.replace('_', ' ')} {limit}{where}"])
    facts += [["Model assessed", record["model"]], ["Config hash", record["config_hash"]]]
    for source, offsets in record["offsets"].items():
        reached = ", ".join(f"partition {partition} at {offset:,}" for partition, offset in offsets.items())
        facts.append([f"Next offsets of {source}", reached])
    note = "The hash covers all of the config that bears on the figures. Offsets say how far reading had got."
    return [
        *(Text(f"Records were lost. {lost['text']}", "watch") for lost in record["lost"]),
        *account_tables(record["events"], record["reasons"], record.get("labels")),
        Table("How it was counted", note, ["Item", "Value"], facts),
        Text("This report assesses recorded decisions against the limits above. It is no legal finding."),
    ]
