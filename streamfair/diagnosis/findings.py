"""A diagnosis in plain sentences."""

from streamfair.diagnosis.figures import Advice, Figures, Gap, LastingGap

_CAUSES = {
    "too_few_rows": "too few rows",
    "model": "a model that does not fit the group",
    "noise": "labels that these features cannot predict",
}
_ACTIONS = {
    "too_few_rows": (
        "collect_rows",
        "Collect more rows of {worse}: the classifier has had too few to learn from.",
    ),
    "model": (
        "change_model",
        "Change the model: these features allow a lower error for {worse} than this classifier reaches.",
    ),
    "noise": (
        "add_features",
        "Add features that explain the outcome for {worse}, and check how its labels were recorded: "
        "neither more rows nor the other models tried would close this part of the gap.",
    ),
}
_WORTH_ACTING_ON = 0.25  # of the gap
_STRONG_PROXY = 0.1
_PROXIES_NAMED = 3


def findings(figures: Figures) -> list[str]:
    sentences = _of_the_gap(figures)
    sentences += [
        f"The {name.replace('_', ' ')} is {_points(other.value)} higher for {other.worse} "
        f"than for {other.better}."
        for name, other in figures.other_gaps.items()
        if other and other.significant
    ]
    sentences += [
        f"Where {part.description}, the gap is {_points(part.gap)}. That subpopulation holds "
        f"{part.share_of_rows:.0%} of the {figures.gap.worse} rows."
        for part in figures.subpopulations
    ]
    sentences += [
        f"{proxy.feature} is a proxy for the group: where {proxy.condition}, {proxy.share:.0%} "
        f"of rows are {proxy.group}, against {proxy.share_overall:.0%} overall."
        for proxy in figures.proxies[:_PROXIES_NAMED]
        if proxy.strength >= _STRONG_PROXY
    ]
    if figures.left_out:
        sentences.append(f"Groups with too few rows to compare: {len(figures.left_out)}.")
    if figures.sampled_from:
        sentences.append(f"These figures rest on a random {figures.rows:,} of {figures.sampled_from:,} rows.")
    return sentences


def _of_the_gap(figures: Figures) -> list[str]:
    gap = figures.gap
    rates = " and ".join(
        f"{figures.groups[name].error:.1%} of {name} rows" for name in (gap.worse, gap.better)
    )
    if figures.causes is None or figures.cause is None:
        return [
            f"No error gap was found. The classifier is wrong on {rates}.",
            f"Chance explains the difference of {_estimate(gap)}.",
        ]
    split = ", ".join(f"{_points(figures.causes[cause])} from {words}" for cause, words in _CAUSES.items())
    sentences = [
        f"The classifier is wrong on {rates}: a gap of {_estimate(gap)}, more than chance explains.",
        f"The main cause is {_CAUSES[figures.cause]}. The gap splits into about {split}.",
        f"With unlimited rows, the learning curves put the gap at {_estimate(figures.lasting_gap)}.",
    ]
    level = figures.gap_with_equal_rows
    if level is not None:
        sentence = f"With as few {gap.better} rows as {gap.worse} rows to learn from, it is {_points(level)}."
        if level < figures.lasting_gap.low:
            sentence += " Trust this over the curves, which stay flat while a group is very small."
        sentences.append(sentence)
    return sentences


def advice(figures: Figures) -> list[Advice]:
    """What to do, most useful first."""
    parts = figures.causes
    if parts is None:
        return [Advice("none", "There is no error gap to close. Keep monitoring the decisions.")]
    steps = []
    for cause in sorted(parts, key=parts.__getitem__, reverse=True):
        if parts[cause] >= _WORTH_ACTING_ON * figures.gap.value:
            action, text = _ACTIONS[cause]
            steps.append(Advice(action, text.format(worse=figures.gap.worse)))
    if figures.subpopulations:
        steps[0].text += f" Start where {figures.subpopulations[0].description}."
    return steps


def _estimate(gap: Gap | LastingGap) -> str:
    return f"{_points(gap.value)} (between {100 * gap.low:.1f} and {100 * gap.high:.1f})"


def _points(share: float) -> str:
    return f"{100 * share:z.1f} points"
