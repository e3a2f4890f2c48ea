"""Tables and charts of an attribute's figures, which the live page and the reports share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from streamfair.metrics import Policy
from streamfair.metrics.rules import STATUSES
from streamfair.report.charts import Line, lines
from streamfair.report.page import (
    Badge,
    Bar,
    Block,
    Cell,
    Chart,
    Figure,
    Table,
    Text,
    Tile,
    figure,
    number,
    p_value,
    span,
)

Figures = Mapping[str, Any]  # of an attribute, as `assess` gives them
Trend = Sequence[tuple[str, Figures]]  # by time
GAP_NAMES = {
    "demographic_parity_ratio": "Impact ratio",
    "demographic_parity_difference": "Selection gap",
    "equal_opportunity_difference": "True positive gap",
    "predictive_equality_difference": "False positive gap",
}
_MODEL_COLORS = ("#3d4654", "#009e73")
_MEANINGS = {
    "impact_ratio": "Each group's selection rate over the highest, or the reference's.",
    "selection_rate": "The share of each group's decisions that were favorable.",
    "true_positive_rate": "How often people with a good outcome got the favorable decision.",
    "false_positive_rate": "How often people with a bad outcome got the favorable decision.",
}
_LINES = 5  # in one chart
_BANDS = 3  # lines, past which only one has a band
_SCALE = 1.25  # the end of the small scale of impact ratios


def limit_of(policy: Policy, attribute: str) -> float | None:
    """The strictest limit that a rule puts on the impact ratio."""
    rules = (rule for rule in policy.rules if rule.covers(attribute) and rule.measure == "selection_rate")
    same = (None, policy.references.get(attribute))
    return max((rule.ratio for rule in rules if rule.ratio and rule.reference in same), default=None)


def worst(statuses: Sequence[str]) -> str:
    return max(statuses, key=STATUSES.index, default="too_few")


def _by_concern(figures: Figures) -> list[str]:
    """The worst status first, and then the impact ratio that is most surely low."""

    def concern(name: str) -> tuple[int, float]:
        group = figures["groups"][name]
        _, high = group["intervals"]["impact_ratio"] or (None, None)
        return -STATUSES.index(group["status"]), math.inf if high is None else high

    return sorted(figures["groups"], key=concern)


def status_tile(label: str, figures: Figures) -> Tile:
    """The lowest impact ratio among the groups that are large enough, and whose it is."""
    left_out = {figures["reference"], *figures["left_out"].get("selection_rate", ())}
    ratios = {
        name: group["impact_ratio"]
        for name, group in figures["groups"].items()
        if group["impact_ratio"] is not None and name not in left_out
    }
    if not ratios:
        return Tile(label, number(None), "No impact ratio yet.", figures["status"])
    name = min(ratios, key=ratios.__getitem__)
    note = f"Impact ratio of {name} against {figures['reference']}"
    return Tile(label, ratio_text(ratios[name]), note, figures["status"])


def ratio_text(ratio: float) -> str:
    """A ratio just under a round limit must not read as the limit itself.

    >>> ratio_text(0.6137), ratio_text(0.8), ratio_text(0.79996)
    ('0.614', '0.800', '0.799960')
    """
    return number(ratio, ".6f" if ratio < round(ratio, 3) == round(ratio, 1) < 1 else ".3f")


def selection_table(figures: Figures, limit: float | None, title: str = "Selection rates") -> Table:
    groups, reference = figures["groups"], figures["reference"]
    scored = any(group["standardized_mean_difference"] is not None for group in groups.values())
    rows = []
    for name in _by_concern(figures) if len(groups) > 12 else groups:
        group, own = groups[name], name == reference
        ratio, bounds = group["impact_ratio"], None if own else group["intervals"]["impact_ratio"]
        shown, bar = figure(None), None
        if ratio is not None:
            shown = Figure(ratio_text(ratio), "reference" if own else span(bounds))
            ends = (ratio, *(bounds or (ratio, ratio)))
            value, low, high = (1 if end is None else min(end / _SCALE, 1) for end in ends)
            bar = Bar(value, low, high, limit and limit / _SCALE, group["status"])
        failed = [rule for rule, status in group["rules"].items() if status == group["status"]]
        named = len(group["rules"]) > 1 and group["status"] in ("watch", "breach")
        rows.append(
            [
                name,
                figure(group["n"], ","),
                figure(group["selection_rate"], ".1%", group["intervals"]["selection_rate"]),
                shown,
                bar or "",
                p_value(None if own else group["p_value"]),
                *[figure(None if own else group["standardized_mean_difference"], "z.2f")] * scored,
                Badge(group["status"], f"{group['status']}: {', '.join(failed)}" * named),
            ]
        )
    note = (
        "The selection rate is the share of a group's decisions that were favorable, and the impact ratio "
        f"divides it by that of {reference or 'the reference group'}. Beside each is its 95% interval. The "
        "p-value is the chance of so large a difference between two equal groups."
    )
    note += " It takes one pair alone, while the ratios' intervals hold for all at once." * (len(groups) > 2)
    note += " SMD is the difference in mean scores, in standard deviations." * scored
    header = [
        "Group",
        "Decisions",
        "Selection rate",
        "Impact ratio",
        "",
        "p-value",
        *["SMD"] * scored,
        "Status",
    ]
    return Table(title, note, header, rows)


def error_table(figures: Figures) -> Block:
    if not any(group["labeled"] for group in figures["groups"].values()):
        return Text("There are no error rates: they need enough decisions whose true outcome is known.")
    rates = {
        "True positive rate": "true_positive_rate",
        "False positive rate": "false_positive_rate",
        "Precision": "precision",
        "Accuracy": "accuracy",
    }
    rows = [
        [
            name,
            figure(group["labeled"], ","),
            figure(group["label_coverage"], ".1%"),
            *(figure(group[rate], ".1%", group["intervals"][rate]) for rate in rates.values()),
        ]
        for name, group in figures["groups"].items()
    ]
    note = figures["error_rates_undefined"] or (
        "The true positive rate is how often people whose outcome was good got the favorable decision, and "
        "the false positive rate is how often the others did."
    )
    note += " Precision is how often a favorable decision was right. Coverage is the share that has a label."
    return Table("Error rates", note, ["Group", "Labeled", "Coverage", *rates], rows)


def trend_point(figures: Figures) -> Figures:
    """The few figures that a trend keeps."""

    def only(own: Figures, names: Sequence[str]) -> dict[str, Any]:
        bounds = {name: own["intervals"][name] for name in names if name in own["intervals"]}
        return {name: own[name] for name in names} | {"intervals": bounds}

    groups = {
        name: only(own, ["n", "selected", "labeled", *_MEANINGS]) for name, own in figures["groups"].items()
    }
    return only(figures, ["reference", *GAP_NAMES]) | {"groups": groups}


def _line(trend: Trend, name: str, measure: str, banded: bool) -> Line:
    values, bounds = [], []
    for _, figures in trend:
        group = figures["groups"].get(name)
        values.append(group and group[measure])
        # The reference's ratio is 1 by definition, and so has no interval.
        exact = (measure, name) == ("impact_ratio", figures["reference"])
        bounds.append((1, 1) if exact else group and group["intervals"][measure])
    return Line([time for time, _ in trend], values, bounds * banded)


def group_chart(
    trend: Trend, now: Figures, measure: str, when: str, limit: float | None = None
) -> list[Chart]:
    """A line for each group, or else for those that are of most concern `now`."""
    ranked = [name for name in _by_concern(now) if now["groups"][name]["n"]]
    banded = ranked if len(ranked) <= _BANDS else ranked[:1]
    series = {
        name: _line(trend, name, measure, name in banded) for name in now["groups"] if name in ranked[:_LINES]
    }
    note = _MEANINGS[measure] + " Bands are 95% intervals."
    note += f" These are the {_LINES} groups of most concern." * (len(ranked) > _LINES)
    title = f"{measure.replace('_', ' ').capitalize()}, {when}"
    return lines(title, note, series, ".2f" if measure == "impact_ratio" else ".1%", limit)


def model_chart(trends: Mapping[str, Trend], limit: float | None, when: str) -> list[Chart]:
    measure = "demographic_parity_ratio"
    series = {
        model: Line(
            [time for time, _ in trend],
            [figures[measure] for _, figures in trend],
            [figures["intervals"][measure] for _, figures in trend],
        )
        for model, trend in trends.items()
    }
    note = "Each model's lowest selection rate over its highest. The learner decides on the same events."
    return lines(f"Learner beside production, {when}", note, series, limit=limit, colors=_MODEL_COLORS)


def model_table(title: str, models: Mapping[str, Figures]) -> Table:
    """Each model's figures hold those of everyone together, as well as the gaps."""
    rates = {
        "selection_rate": "Selection rate",
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
    }
    judged = all("status" in own for own in models.values())
    rows: list[list[Cell]] = [
        [
            name,
            *(figure(own[rate], ".1%") for rate in rates),
            *(figure(own[gap]) for gap in GAP_NAMES),
            *([Badge(own["status"])] if judged else []),
        ]
        for name, own in models.items()
    ]
    note = (
        "Rates are over everyone. The impact ratio is the lowest selection rate over the highest, and "
        "each gap is the widest between two groups: parity is a ratio of 1 and gaps of 0."
    )
    return Table(title, note, ["Model", *rates.values(), *GAP_NAMES.values(), *["Status"] * judged], rows)
