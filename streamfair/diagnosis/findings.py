"""A diagnosis in plain sentences."""

from streamfair.diagnosis import selection_findings
from streamfair.diagnosis.figures import Advice, ErrorGaps, Figures, Gap, LastingGap, Study
from streamfair.metrics.proxies import STRONG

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
_PROXIES_NAMED = 3
_CARRIERS_NAMED = 5


def findings(figures: Figures) -> list[str]:
    """The classifier's error gap leads, unless it has none or the user's own decisions are known."""
    study = figures.study
    sentences = selection_findings.findings(figures)
    if figures.decision_errors:
        sentences += _of_the_decisions(figures.decision_errors)
    elif {"decisions", "labels"} <= figures.selection.keys():
        sentences.append("The errors of your decisions cannot be measured: too few of one kind have labels.")
    if study:
        own = [*_of_the_gap(study), *_of_other_gaps(study, "The classifier's")]
        sentences = own + sentences if _error_gap_leads(figures) else sentences + own
    sentences += _of_the_proxies(figures)
    if figures.left_out:
        sentences.append(f"Groups with too few rows to compare: {len(figures.left_out)}.")
    if figures.sampled_from:
        sentences.append(f"These figures rest on a random {figures.rows:,} of {figures.sampled_from:,} rows.")
    return sentences


def _error_gap_leads(figures: Figures) -> bool:
    return bool(figures.study and figures.study.cause) and "decisions" not in figures.selection


def _of_the_decisions(errors: ErrorGaps) -> list[str]:
    gap = errors.gap
    rates = " and ".join(
        f"{errors.groups[name].error:.1%} of {name} rows" for name in (gap.worse, gap.better)
    )
    chance = "more than chance explains" if gap.significant else "which chance could explain"
    return [
        f"Your decisions are wrong on {rates}: a gap of {_estimate(gap)}, {chance}.",
        *_of_other_gaps(errors, "Their"),
    ]


def _of_other_gaps(errors: ErrorGaps | Study, whose: str) -> list[str]:
    sentences = [
        f"{whose} {name.replace('_', ' ')} is {_points(other.value)} higher for {other.worse} "
        f"than for {other.better}."
        for name, other in errors.other_gaps.items()
        if other and other.significant
    ]
    return sentences + [
        f"Where {part.description}, the error gap is {_points(part.gap)}. That subpopulation holds "
        f"{part.share_of_rows:.0%} of the {errors.gap.worse} rows."
        for part in errors.subpopulations
    ]


def _of_the_proxies(figures: Figures) -> list[str]:
    sentences = []
    joint = figures.proxies_together
    if joint and joint.strength >= STRONG:
        carriers = ", ".join(carrier.feature for carrier in joint.features[:_CARRIERS_NAMED])
        sentences.append(
            f"Together the features explain {joint.strength:.0%} of who is {joint.group}, on held-out rows "
            f"(AUC {joint.auc:.2f})." + (f" It is carried most by {carriers}." if carriers else "")
        )
    return sentences + [
        f"{proxy.feature} is a proxy that alone explains {proxy.strength:.0%}: where {proxy.condition}, "
        f"{proxy.share:.0%} of rows are {proxy.group}, against {proxy.share_overall:.0%} overall."
        for proxy in figures.proxies[:_PROXIES_NAMED]
        if proxy.strength >= STRONG
    ]


def _of_the_gap(study: Study) -> list[str]:
    gap = study.gap
    rates = " and ".join(f"{study.groups[name].error:.1%} of {name} rows" for name in (gap.worse, gap.better))
    if study.causes is None or study.cause is None:
        return [
            f"No error gap was found in the classifier, which is wrong on {rates}.",
            f"Chance explains the difference of {_estimate(gap)}.",
        ]
    split = ", ".join(f"{_points(study.causes[cause])} from {words}" for cause, words in _CAUSES.items())
    sentences = [
        f"The classifier is wrong on {rates}: a gap of {_estimate(gap)}, more than chance explains.",
        f"The main cause is {_CAUSES[study.cause]}. The gap splits into about {split}.",
        f"With unlimited rows, the learning curves put the gap at {_estimate(study.lasting_gap)}.",
    ]
    level = study.gap_with_equal_rows
    if level is not None:
        sentence = f"With as few {gap.better} rows as {gap.worse} rows to learn from, it is {_points(level)}."
        if level < study.lasting_gap.low:
            sentence += " Trust this over the curves, which stay flat while a group is very small."
        sentences.append(sentence)
    return sentences


def advice(figures: Figures) -> list[Advice]:
    """What to do, most useful first. It is to do nothing only if all groups were compared, and fare alike."""
    steps = selection_findings.advice(figures)
    steps += _on_errors(figures.decision_errors, "your decisions'")
    if study := figures.study:
        own = _on_causes(study) or _on_errors(study, "the classifier's")
        steps = own + steps if _error_gap_leads(figures) else steps + own
    if steps:
        return steps
    if figures.left_out:
        text = "Collect more rows of the groups that are too small to compare. The others fare alike."
        return [Advice("collect_rows", text)]
    return [Advice("none", "No gap was found, overall or in any segment. Keep monitoring the decisions.")]


def _on_errors(errors: ErrorGaps | Study | None, whose: str) -> list[Advice]:
    gaps = {"error_rate": errors.gap, **errors.other_gaps} if errors else {}
    for name, gap in gaps.items():
        if gap and gap.significant:
            text = f"Review {whose} mistakes on {gap.worse}, whose {name.replace('_', ' ')} is higher."
            return [Advice("review_errors", text)]
    return []


def _on_causes(study: Study) -> list[Advice]:
    parts = study.causes or {}
    steps = []
    for cause in sorted(parts, key=parts.__getitem__, reverse=True):
        if parts[cause] >= _WORTH_ACTING_ON * study.gap.value:
            action, text = _ACTIONS[cause]
            steps.append(Advice(action, text.format(worse=study.gap.worse)))
    if study.subpopulations:
        steps[0].text += f" Start where {study.subpopulations[0].description}."
    return steps


def _estimate(gap: Gap | LastingGap) -> str:
    return f"{_points(gap.value)} (between {100 * gap.low:.1f} and {100 * gap.high:.1f})"


def _points(share: float) -> str:
    return f"{100 * share:z.1f} points"
