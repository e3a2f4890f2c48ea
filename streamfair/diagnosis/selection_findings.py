"""What a diagnosis says of who gets the favorable outcome, in plain sentences."""

from streamfair.diagnosis.figures import Advice, Figures, Selection, Source
from streamfair.metrics.rules import FOUR_FIFTHS

_OPENINGS: dict[Source, str] = {
    "decisions": "Your decisions are favorable for",
    "labels": "The labels are favorable for",
    "classifier": "The classifier selects",
}
_NAMES: dict[Source, str] = {"decisions": "your decisions", "labels": "the labels"}


def findings(figures: Figures) -> list[str]:
    """The gap in the user's own decisions is always told. The others are told if there is one."""
    sentences = []
    for source, selection in figures.selection.items():
        if source == "decisions" or selection.gap.significant or _may_differ(selection):
            sentences.append(_of_the_gap(source, selection))
        for segment in selection.segments:
            sentences.append(
                f"Where {segment.place}, {_NAMES[source]} are favorable for {segment.selection_rate:.1%} of "
                f"{segment.n:,} {segment.group} rows, and {segment.against_selection_rate:.1%} of "
                f"{segment.against_n:,} {segment.against} rows."
            )
    return sentences


def _of_the_gap(source: Source, selection: Selection) -> str:
    pair = _pair(selection)
    rates = " and ".join(f"{selection.groups[name].rate:.1%} of {name} rows" for name in pair)
    worse, better = (selection.groups[name].rate for name in pair)
    if worse == better:
        return f"{_OPENINGS[source]} {rates}."
    chance = "more than chance explains" if selection.gap.significant else "which chance could explain"
    return f"{_OPENINGS[source]} {rates}: a ratio of {worse / better:.2f}, {chance}."


def _pair(selection: Selection) -> tuple[str, str]:
    """The worse and the better group of the surest gap or, if none is sure, of the widest."""
    if selection.gap.significant:
        return selection.gap.worse, selection.gap.better
    ranked = sorted(selection.groups, key=lambda name: selection.groups[name].rate)
    return ranked[0], ranked[-1]


def _may_differ(selection: Selection) -> bool:
    """Whether the rates are far apart, but on too few rows to be sure."""
    assert FOUR_FIFTHS.ratio is not None
    worse, better = (selection.groups[name].rate for name in _pair(selection))
    return not selection.gap.significant and worse < FOUR_FIFTHS.ratio * better


def advice(figures: Figures) -> list[Advice]:
    """What to do, most useful first. It is empty only if no rates differ, anywhere."""
    steps = [
        Advice(
            "review_segment",
            f"Review {_NAMES[source]} where {selection.segments[0].place}: {selection.segments[0].group} "
            "fares worse there than elsewhere.",
        )
        for source, selection in figures.selection.items()
        if selection.segments
    ]
    differing = [(source, own) for source, own in figures.selection.items() if own.gap.significant]
    if differing:
        source, selection = differing[0]
        steps.append(Advice("review_selection", _review(source, selection, figures)))
    elif doubtful := [own for own in figures.selection.values() if _may_differ(own)]:
        worse, _ = _pair(doubtful[0])
        text = f"Collect more rows: {worse} is selected less often, on too few rows to be sure."
        steps.append(Advice("collect_rows", text))
    return steps


def _review(source: Source, selection: Selection, figures: Figures) -> str:
    worse = selection.gap.worse
    labels = figures.selection.get("labels")
    if source == "labels":
        return (
            f"Check how the labels of {worse} came about: a model trained on them tends to repeat their gap. "
            "`streamfair evaluate` shows what mitigating it costs."
        )
    beyond = ""
    if labels and not labels.gap.significant and not _may_differ(labels):
        beyond = ", which the labels do not explain"
    return (
        f"Find why {worse} is selected less often{beyond}. `streamfair audit --control` compares like with "
        "like, and `streamfair evaluate` shows what a fairer model would do."
    )
