"""A diagnosis in plain sentences."""

from typing import Any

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


def findings(figures: dict[str, Any]) -> list[str]:
    gap, groups = figures["gap"], figures["groups"]
    worse, better = gap["worse"], gap["better"]
    rates = f"{groups[worse]['error']:.1%} of {worse} rows and {groups[better]['error']:.1%} of {better} rows"
    if gap["significant"]:
        parts = figures["causes"]
        split = ", ".join(f"{_points(parts[cause])} from {words}" for cause, words in _CAUSES.items())
        sentences = [
            f"The classifier is wrong on {rates}: a gap of {_estimate(gap)}, more than chance explains.",
            f"The main cause is {_CAUSES[figures['cause']]}. The gap splits into about {split}.",
            f"With unlimited rows, the learning curves put the gap at {_estimate(figures['lasting_gap'])}.",
        ]
        if (level := figures["gap_with_equal_rows"]) is not None:
            sentences.append(
                f"With as few {better} rows as {worse} rows to learn from, it is {_points(level)}."
            )
            if level < figures["lasting_gap"]["low"]:
                sentences[-1] += " Trust this over the curves, which stay flat while a group is very small."
    else:
        sentences = [
            f"No error gap was found. The classifier is wrong on {rates}.",
            f"Chance explains the difference of {_estimate(gap)}.",
        ]
    sentences += [
        f"The {name.replace('_', ' ')} is {_points(other['value'])} higher for {other['worse']} "
        f"than for {other['better']}."
        for name, other in figures["other_gaps"].items()
        if other and other["significant"]
    ]
    sentences += [
        f"Where {part['description']}, the gap is {_points(part['gap'])}. That slice holds "
        f"{part['share_of_rows']:.0%} of the {worse} rows."
        for part in figures["slices"]
    ]
    sentences += [
        f"{proxy['feature']} is a proxy for the group: where {proxy['condition']}, {proxy['share']:.0%} "
        f"of rows are {proxy['group']}, against {proxy['share_overall']:.0%} overall."
        for proxy in figures["proxies"][:3]
        if proxy["strength"] >= _STRONG_PROXY
    ]
    if figures["left_out"]:
        sentences.append(f"Groups with too few rows to compare: {len(figures['left_out'])}.")
    if total := figures["sampled_from"]:
        sentences.append(f"These figures rest on a random {figures['rows']:,} of {total:,} rows.")
    return sentences


def advice(figures: dict[str, Any]) -> list[dict[str, str]]:
    gap, parts = figures["gap"], figures["causes"]
    if not gap["significant"]:
        return [{"action": "none", "text": "There is no error gap to close. Keep monitoring the decisions."}]
    steps = []
    for cause in sorted(parts, key=parts.get, reverse=True):
        if parts[cause] >= _WORTH_ACTING_ON * gap["value"]:
            action, text = _ACTIONS[cause]
            steps.append({"action": action, "text": text.format(worse=gap["worse"])})
    if figures["slices"]:
        steps[0]["text"] += f" Start where {figures['slices'][0]['description']}."
    return steps


def _estimate(gap: dict[str, float]) -> str:
    return f"{_points(gap['value'])} (between {100 * gap['low']:.1f} and {100 * gap['high']:.1f})"


def _points(share: float) -> str:
    return f"{round(100 * share, 1) + 0:.1f} points"
