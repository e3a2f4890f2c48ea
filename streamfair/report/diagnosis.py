"""A diagnosis, as a page."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamfair.report.charts import COLORS, Line, bars, lines
from streamfair.report.page import (
    Block,
    Figure,
    Section,
    Table,
    Text,
    Tile,
    Tiles,
    figure,
    number,
    render,
    span,
)

Figures = Mapping[str, Any]
_CAUSES = {"too_few_rows": "Too few rows", "model": "The model", "noise": "Unpredictable labels"}
_BOUNDS = {
    "nearest_neighbor": "Nearest neighbor",
    "mahalanobis": "Mahalanobis",
    "bhattacharyya": "Bhattacharyya",
}
_PROXIES = 10


def diagnosis_page(figures: Figures, title: str) -> str:
    """The HTML of a `Diagnosis.to_dict()`."""
    sections = [
        Section("", _summary(figures)),
        Section("Where the errors come from", _errors(figures)),
        Section("Would more rows help?", _curves(figures)),
        Section("Where the gap is widest", _subpopulations(figures)),
        Section("Features that give the group away", _proxies(figures["proxies"][:_PROXIES])),
        Section("What to do", [Text(step["text"], "info") for step in figures["advice"]]),
    ]
    return render("Diagnosis", title, describe_rows(figures), sections)


def describe_rows(figures: Figures) -> str:
    sample = f", drawn at random from {figures['sampled_from']:,}" if figures["sampled_from"] else ""
    task = ""
    if "label" in figures:
        task = (
            f"The classifier predicts whether {figures['label']} is {_listed(figures['label_favorable'])}. "
        )
    return (
        f"{task}Copies of {figures['classifier']} were tested on {figures['rows']:,} rows that they had not "
        f"seen{sample}. Set aside: {figures['unlabeled']:,} with no label, and {figures['unknown']:,} with "
        "no group."
    )


def _listed(values: Sequence[object]) -> str:
    return " or ".join(map(str, values))


def _summary(figures: Figures) -> list[Block]:
    gap, groups = figures["gap"], figures["groups"]

    def points(label: str, own: Figures) -> Tile:
        value, low, high = (f"{round(100 * own[key], 1) + 0:.1f}" for key in ("value", "low", "high"))
        return Tile(label, value, f"Percentage points, between {low} and {high}")

    tiles = [
        Tile(f"Error for {name}", f"{groups[name]['error']:.1%}", f"Of {groups[name]['n']:,} rows")
        for name in (gap["worse"], gap["better"])
    ]
    tiles.append(points("Gap", gap))
    if gap["significant"]:
        tiles.append(points("With unlimited rows", figures["lasting_gap"]))
    first, *others = figures["findings"]
    return [Text(first, "watch" if gap["significant"] else "ok"), Tiles(tiles), *map(Text, others)]


def _errors(figures: Figures) -> list[Block]:
    groups = figures["groups"]
    blocks: list[Block] = []
    if causes := figures["causes"]:
        note = "The shares of the gap that more rows, another model, or neither would close."
        shares = [causes[cause] / figures["gap"]["value"] for cause in _CAUSES]
        blocks.append(bars("The causes of the gap", note, list(_CAUSES.values()), {"Share": shares}, ".0%"))
    names = _drawn(figures)
    parts = {"Bias and noise": "bias_and_noise", "Variance": "variance"}
    note = (
        "Variance is the error due to the luck of the training sample. Bias and noise is what a vote "
        "of many such models still gets wrong."
    )
    values = {part: [groups[name][key] for name in names] for part, key in parts.items()}
    blocks.append(bars("Each group's error", note, names, values, ".1%"))
    rates = {
        "False positive rate": "false_positive_rate",
        "False negative rate": "false_negative_rate",
    } | parts
    rows = [
        [
            name,
            figure(own["n"], ","),
            figure(own["error"], ".1%", own["error_interval"]),
            *(figure(own[key], "z.1%") for key in rates.values()),
        ]
        for name, own in groups.items()
    ]
    note = "A false positive is a favorable prediction that was wrong. Under the error is its 95% interval."
    blocks.append(Table("Error rates", note, ["Group", "Rows", "Error", *rates], rows))
    rows = [
        [name, *(Figure(span(own["noise_bounds"][kind], ".1%") or number(None)) for kind in _BOUNDS)]
        for name, own in groups.items()
    ]
    note = (
        "Three estimates of the error that no model could avoid with these features. The last two assume "
        "roughly normal features."
    )
    return [*blocks, Table("Noise bounds", note, ["Group", *_BOUNDS.values()], rows)]


def _drawn(figures: Figures) -> list[str]:
    """The two groups of the gap, and then the largest."""
    largest = sorted(figures["groups"], key=lambda name: -figures["groups"][name]["n"])
    return list(dict.fromkeys([figures["gap"]["worse"], figures["gap"]["better"], *largest]))[: len(COLORS)]


def _curves(figures: Figures) -> list[Block]:
    curves = {name: own["learning_curve"] for name, own in figures["groups"].items()}
    series = {name: Line(curves[name]["sizes"], curves[name]["errors"]) for name in _drawn(figures)}
    note = "Each group's error as the training data grows. A flat curve gains little from more rows."
    x_axis = {"type": "log", "title": {"text": "Training rows"}, "tickformat": ",d", "dtick": "D2"}
    rows = []
    for name, curve in curves.items():
        tenfold = curve["scale"] * (10 * curve["sizes"][-1]) ** -curve["exponent"] + curve["limit"]
        rows.append(
            [name, *(figure(error, ".1%") for error in (curve["errors"][-1], tenfold, curve["limit"]))]
        )
    header = ["Group", "Error now", "With ten times the rows", "With unlimited rows"]
    return [
        *lines("Learning curves", note, series, ".1%", x_axis=x_axis, y_axis={"rangemode": "tozero"}),
        Table("Projected error", "From an inverse power law fitted to each curve.", header, rows),
    ]


def _subpopulations(figures: Figures) -> list[Block]:
    gap = figures["gap"]
    if not figures["slices"]:
        return [Text("No part of the population stands out from the rest.")] if gap["significant"] else []
    rows = [
        [
            part["description"],
            *(figure(part[side]["error"], ".1%") for side in ("worse", "better")),
            *(figure(part[share], ".0%") for share in ("share_of_rows", "share_of_gap")),
        ]
        for part in figures["slices"]
    ]
    note = f"Where the gap is wider than elsewhere. Shares are of the {gap['worse']} rows."
    header = [
        "Subpopulation",
        f"Error for {gap['worse']}",
        f"Error for {gap['better']}",
        "Share of rows",
        "Share of gap",
    ]
    return [Table("Subpopulations", note, header, rows)]


def _proxies(proxies: list[Figures]) -> list[Block]:
    if not proxies:
        return [Text("No single feature tells much about the group.")]
    rows = [
        [
            proxy["feature"],
            f"Where {proxy['condition']}, {proxy['share']:.0%} are {proxy['group']}, "
            f"against {proxy['share_overall']:.0%} overall.",
            figure(proxy["strength"], ".2f"),
        ]
        for proxy in proxies
    ]
    note = (
        "A model can act on the group through these, without being told the group. Strength runs from 0, "
        "which tells nothing, to 1, which gives the group away."
    )
    return [Table("Proxies", note, ["Feature", "Most telling condition", "Strength"], rows)]
