"""The learners of `streamfair evaluate`, as a page."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from streamfair.report import groups
from streamfair.report.charts import Line, lines
from streamfair.report.events import account_tables
from streamfair.report.page import Block, Section, Table, Text, Tile, Tiles, figure, number, render

Learners = Mapping[str, Mapping[str, Any]]
_LINES = 4  # in one chart
_DIALS = ("tolerance", "fairness_weight")
_OVER_THE_STREAM = {
    "balanced_accuracy": "The mean of the accuracies on the two outcomes, however rare one is.",
    "accuracy": "The share of decisions that matched the label.",
    "demographic_parity_difference": "The widest difference between two groups' selection rates.",
    "equal_opportunity_difference": "The widest difference in how often a good outcome was foreseen.",
    "predictive_equality_difference": "The widest difference in how often a bad outcome was missed.",
}
_GAP_OF = {
    "equal_opportunity": "equal_opportunity_difference",
    "predictive_equality": "predictive_equality_difference",
    "equalized_odds": "equalized_odds_difference",
}


def _name(measure: str) -> str:
    return groups.GAP_NAMES.get(measure, measure.replace("_", " ").capitalize())


def evaluation_page(result: Mapping[str, Any], title: str) -> str:
    """The HTML of what `engine.evaluation.evaluate` returns."""
    learners = result["learners"]
    summary: list[Block] = [groups.model_table("Over the whole stream", learners)]
    flagging = [
        Tile(
            name, number(own["outliers"]["flag_rate_ratio"]), "The lowest group's flag rate over the highest"
        )
        for name, own in learners.items()
        if "outliers" in own
    ]
    summary += [Tiles(flagging)] * bool(flagging)
    if named := [name for name, own in learners.items() if own["uses_group_to_decide"]]:
        summary.append(
            Text(f"These use the group to decide, which some laws forbid: {', '.join(named)}.", "watch")
        )
    features = [name + " (category)" * (name in result["categorical"]) for name in result["features"]]
    inputs = [
        Text(f"Features: {', '.join(features)}."),
        *account_tables(result["events"], result["reasons"], None),
    ]
    sections = [
        Section("", summary),
        Section("What fairness costs", _frontier(learners)),
        Section("Over the stream", _trends(learners)),
        Section("By group", [_group_table(learners, result["group"]), _outlier_table(learners)]),
        Section("What was used", inputs),
    ]
    subtitle = (
        f"Each learner decided on each of {result['events']['counted']:,} rows before it saw the label. "
        f"Gaps are between the groups of {result['group']}."
    )
    return render("Evaluation", title, subtitle, sections)


def _frontier(learners: Learners) -> list[Block]:
    """A line for each learner whose dial was swept, and a point for each other one."""
    families = defaultdict(list)
    for name, own in learners.items():
        families[name.split(" ")[0]].append((name, own))
    swept = [members[0][1]["settings"] for members in families.values() if len(members) > 1]
    if not swept:
        return []
    gap = _GAP_OF.get(swept[0].get("fairness"), "demographic_parity_difference")
    merit = swept[0].get("objective", "balanced_accuracy")
    series = {}
    for family, members in families.items():
        members.sort(key=lambda member: [member[1]["settings"].get(dial, 0) for dial in _DIALS])
        series[family] = Line(
            [own[gap] for _, own in members],
            [own[merit] for _, own in members],
            labels=[", ".join(dial.partition("=")[2] for dial in name.split(" ")[1:]) for name, _ in members],
        )
    note = "Each point is one run, marked with its tolerance or weight. Higher and further left is better."
    x_axis = {"title": {"text": _name(gap)}, "rangemode": "tozero", "hoverformat": ".3f"}
    y_axis = {"title": {"text": _name(merit)}}
    return [*lines("The accuracy-fairness frontier", note, series, ".1%", x_axis=x_axis, y_axis=y_axis)]


def _trends(learners: Learners) -> list[Block]:
    blocks: list[Block] = []
    names = list(learners)
    if len(names) > _LINES:
        names = [names[i * (len(names) - 1) // (_LINES - 1)] for i in range(_LINES)]
        blocks.append(Text(f"{len(names)} of the {len(learners)} learners are drawn."))
    for measure, note in _OVER_THE_STREAM.items():
        series = {
            name: Line(*([point[key] for point in learners[name]["trend"]] for key in ("event", measure)))
            for name in names
        }
        is_gap = measure in groups.GAP_NAMES
        blocks += lines(
            _name(measure),
            f"{note} Each point is a stretch of rows"
            + ", so chance alone keeps it above zero" * is_gap
            + ".",
            series,
            ".2f" if is_gap else ".1%",
            x_axis={"title": {"text": "Rows seen"}, "tickformat": ",d", "rangemode": "tozero"},
            y_axis={"rangemode": "tozero"} if is_gap else None,
        )
    return blocks


def _group_table(learners: Learners, attribute: str) -> Table:
    rates = ("selection_rate", "true_positive_rate", "false_positive_rate", "accuracy")
    rows = [
        [name, group, figure(own["n"], ","), *(figure(own[rate], ".1%") for rate in rates)]
        for name, learner in learners.items()
        for group, own in learner["attributes"][attribute]["groups"].items()
    ]
    note = "The rates behind the gaps. A gap can close because one group gains, or because another loses."
    return Table("Rates", note, ["Model", "Group", "Rows", *map(_name, rates)], rows)


def _outlier_table(learners: Learners) -> Table:
    measures = ("flag_rate", "fidelity", "average_precision")
    rows = [
        [name, group, *(figure(own[measure]) for measure in measures)]
        for name, learner in learners.items()
        for group, own in learner.get("outliers", {}).get("groups", {}).items()
    ]
    note = (
        "The share of each group that was flagged, how well the plain detector's ranking of it was "
        "kept, and how well the ranking found the unfavorable labels."
    )
    return Table("Outliers", note, ["Model", "Group", *map(_name, measures)], rows)
