"""A diagnosis, as a page."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from streamfair.metrics.segments import Segment
from streamfair.report.charts import COLORS, Line, bars, lines
from streamfair.report.page import (
    Block,
    Figure,
    Opening,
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
_SOURCES = {"decisions": "Your decisions", "labels": "Labels", "classifier": "Classifier"}
_RATES = {"False positives": "false_positive_rate", "False negatives": "false_negative_rate"}
_PARTS = {"Bias and noise": "bias_and_noise", "Variance": "variance"}
_PROXIES = 10


def diagnosis_page(figures: Figures, title: str) -> str:
    """The HTML of a `Diagnosis.to_dict()`."""
    sections = [
        Section("", _summary(figures)),
        Section("Who gets the favorable outcome", _selection(figures)),
    ]
    if figures["decision_errors"]:
        sections.append(Section("The errors of your decisions", _decision_errors(figures["decision_errors"])))
    if figures["classifier"]:
        sections += [
            Section("Where the classifier's errors come from", _errors(figures)),
            Section("Would more rows help?", _curves(figures)),
            Section("Where its error gap is widest", _subpopulations(figures)),
        ]
    sections += [
        Section("Features that give the group away", [*_together(figures), *_proxies(figures["proxies"])]),
        Section("What to do", [Text(step["text"], "info") for step in figures["advice"]]),
    ]
    return render("Diagnosis", title, _describe_rows(figures), sections)


def diagnosis_summary(figures: Figures) -> list[Section]:
    """What the terminal shows of a file's diagnosis."""
    inputs = [Text(_describe_rows(figures)), Text(f"Features: {', '.join(figures['features'])}")]
    return [
        Section("", inputs),
        Section("", [_rates_table(figures), *([_errors_table(figures)] if figures["classifier"] else [])]),
        Section("Findings", [Text(f"- {sentence}") for sentence in figures["findings"]]),
        Section("What to do", [Text(f"- {step['text']}") for step in figures["advice"]]),
    ]


def _describe_rows(figures: Figures) -> str:
    sample = f", drawn at random from {figures['sampled_from']:,}" if figures["sampled_from"] else ""
    lacking = "label" if "decisions" not in figures["selection"] else "decision or label"
    text = (
        f"It rests on {figures['rows']:,} rows{sample}. Set aside: {figures['unlabeled']:,} with no "
        f"{lacking}, and {figures['unknown']:,} with no group."
    )
    if figures["classifier"]:
        text += f" Copies of {figures['classifier']} were tested on labeled rows that they had not seen."
    return text


def _task(figures: Figures) -> str:
    """What was decided, and what the classifier predicts, as far as the columns are known."""
    task = ""
    if figures.get("decision"):
        task += f"Your decision is favorable where {figures['decision']}. "
    if figures["classifier"] and figures.get("label"):
        task += (
            f"The classifier predicts whether {figures['label']} is {_listed(figures['label_favorable'])}. "
        )
    return task


def _listed(values: Sequence[object]) -> str:
    return " or ".join(map(str, values))


def _summary(figures: Figures) -> list[Block]:
    first, *others = figures["findings"]
    text = f"{_task(figures)}{first} No limit applies here: any gap beyond chance is reported."
    is_clear = figures["advice"][0]["action"] == "none"
    opening = Opening(text, "ok", "no gap found") if is_clear else Opening(text, "watch", "to review")
    tiles = [Tiles(_tiles(figures))] if figures["cause"] and "decisions" not in figures["selection"] else []
    return [opening, *tiles, *map(Text, others)]


def _tiles(figures: Figures) -> list[Tile]:
    def points(label: str, own: Figures) -> Tile:
        value, low, high = (f"{100 * own[key]:z.1f}" for key in ("value", "low", "high"))
        return Tile(label, value, f"Percentage points, between {low} and {high}")

    gap = figures["gap"]
    groups = figures["groups"]
    tiles = [
        Tile(f"Error for {name}", f"{groups[name]['error']:.1%}", f"Of {groups[name]['n']:,} rows")
        for name in (gap["worse"], gap["better"])
    ]
    return [*tiles, points("Gap", gap), points("With unlimited rows", figures["lasting_gap"])]


def _rates_table(figures: Figures) -> Table:
    sources = figures["selection"]
    names = dict.fromkeys(name for own in sources.values() for name in own["groups"])
    rows = [
        [name, *(figure(own["groups"].get(name, {}).get("rate"), ".1%") for own in sources.values())]
        for name in names
    ]
    return Table("Share favorable", "", ["Group", *(_SOURCES[source] for source in sources)], rows)


def _selection(figures: Figures) -> list[Block]:
    rows = [
        [
            msgspec.convert(segment, Segment).place,
            _SOURCES[source],
            segment["group"],
            figure(segment["n"], ","),
            figure(segment["selection_rate"], ".1%"),
            segment["against"],
            figure(segment["against_selection_rate"], ".1%"),
        ]
        for source, own in figures["selection"].items()
        for segment in own["segments"]
    ]
    header = ["Segment", "In", "Group", "Rows", "Favorable", "Compared with", "Their share"]
    note = "Where a group fares worse than its overall gap explains, allowing for the search."
    return [_rates_table(figures), *([Table("Segments", note, header, rows)] if rows else [])]


def _decision_errors(errors: Figures) -> list[Block]:
    rows = [
        [name, figure(own["n"], ","), figure(own["error"], ".1%")] for name, own in errors["groups"].items()
    ]
    note = "The share of your labeled decisions that differ from their label."
    return [Table("Errors", note, ["Group", "Rows", "Error"], rows), *_subpopulations(errors)]


def _errors_table(figures: Figures) -> Table:
    rows = [
        [
            name,
            figure(own["n"], ","),
            figure(own["error"], ".1%", own["error_interval"]),
            *(figure(own[key], "z.1%") for key in (_RATES | _PARTS).values()),
        ]
        for name, own in figures["groups"].items()
    ]
    note = "A false positive is a favorable prediction that was wrong. With the error is its 95% interval."
    return Table("The classifier's error rates", note, ["Group", "Rows", "Error", *_RATES, *_PARTS], rows)


def _errors(figures: Figures) -> list[Block]:
    groups = figures["groups"]
    blocks: list[Block] = []
    if causes := figures["causes"]:
        note = "The shares of the gap that more rows, another model, or neither would close."
        shares = [causes[cause] / figures["gap"]["value"] for cause in _CAUSES]
        blocks.append(bars("The causes of the gap", note, list(_CAUSES.values()), {"Share": shares}, ".0%"))
    names = _drawn(figures)
    note = (
        "Variance is the error due to the luck of the training sample. Bias and noise is what a vote "
        "of many such models still gets wrong."
    )
    values = {part: [groups[name][key] for name in names] for part, key in _PARTS.items()}
    blocks.append(bars("Each group's error", note, names, values, ".1%"))
    blocks.append(_errors_table(figures))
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


def _together(figures: Figures) -> list[Block]:
    joint = figures["proxies_together"]
    if joint is None:
        return []
    text = Text(
        f"On {joint['rows']:,} held-out rows, all the features together explain {joint['strength']:.0%} of "
        f"who is {joint['group']}, with an AUC of {joint['auc']:.2f}."
    )
    carriers = {own["feature"]: own["share"] for own in joint["features"][:_PROXIES]}
    if not carriers:
        return [text]
    note = "Each feature's share of what the prediction loses when features are shuffled, one at a time."
    return [
        text,
        bars("Which features carry it", note, list(carriers), {"Share": list(carriers.values())}, ".0%"),
    ]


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
        for proxy in proxies[:_PROXIES]
    ]
    note = (
        "A model can act on the group through these, without being told the group. Strength is the share "
        "of who is in a group that the feature explains alone, from 0 to 1."
    )
    return [Table("Proxies", note, ["Feature", "Most telling condition", "Strength"], rows)]
