"""The closing words of an evaluation: who gains, what it costs, and whether the limit was met."""

from collections.abc import Sequence

from streamfair.metrics.findings import beside_limit
from streamfair.results.changes import Approvals, Change, Replacement, Verdict

_MOVED = 0.001  # the change in a group's rate from which it is said to gain or lose
_MAX_NAMED = 3  # groups that gain, and groups that lose
_NOTABLE = 0.01  # the share of unverifiable approvals from which they are spoken of


def conclude(comparisons: Sequence[Replacement], searches: bool) -> str:
    """The sentences about the best model. With `searches`, the baseline is the user's own model."""
    if not comparisons:
        return "No model was compared: a detector's flags are no decisions on the label."
    best = best_of(comparisons, searches)
    sentences = []
    if searches:
        sentences.append(_search_result(best))
    elif len(comparisons) > 1 and best.verdict.met:
        sentences.append(f"Of those that meet their limit, {best.model} is the most accurate.")
    sentences.append(describe(best))
    for other in comparisons:
        if other.cut_off and other is not best:
            sentences.append(_common_cut_off(other))
    if best.baseline is None:
        sentences.append("To see who gains and what it costs, add the learner `unmitigated`.")
    return " ".join(sentences)


def best_of(comparisons: Sequence[Replacement], searches: bool) -> Replacement:
    alternatives = [own for own in comparisons if searches and _is_less_discriminatory(own)]
    return max(alternatives or comparisons, key=_merit)


def describe(own: Replacement) -> str:
    """The sentences about one model."""
    sentences = [_who_gains(own), *_cost(own), against_limit(own)]
    if own.uses_group_to_decide:
        sentences.append("It uses the group to decide, which some laws forbid.")
    return " ".join(sentences)


def _merit(own: Replacement) -> tuple[bool, bool, int, float]:
    """Equal rates come first, then a sure gain, then the limit. Short of it the ratio decides."""
    standing = {True: 2, None: 1, False: 0}[own.verdict.met]
    quality = own.accuracy.after
    if quality is None and own.approvals:
        quality = own.approvals.precision_bounds[0]
    last = quality if own.verdict.met else own.impact_ratio.after
    return own.has_equal_rates, own.verdict.met or own.impact_ratio.clearly_rises, standing, last or 0


def _is_less_discriminatory(own: Replacement) -> bool:
    return own.has_equal_rates and own.impact_ratio.clearly_rises


def _search_result(best: Replacement) -> str:
    if _is_less_discriminatory(best):
        price = ", at a cost in accuracy" if best.accuracy.clearly_falls else ""
        return f"A less discriminatory alternative to the incumbent was found{price}: {best.model}."
    return (
        "None of the alternatives that were tried has a clearly higher impact ratio than the incumbent at "
        f"the same selection rate. The best is {best.model}."
    )


def _who_gains(own: Replacement) -> str:
    rate = own.selection_rate
    if own.baseline is None:
        return f"{own.model} selects {rate.after:.1%} overall."
    if own.has_equal_rates:
        opening = f"At the same overall selection rate as {own.baseline}, {rate.after:.1%}, {own.model}"
    else:
        opening = (
            f"Selecting {rate.after:.1%} overall where {own.baseline} selects {rate.before:.1%}, {own.model}"
        )
    moves = {name: change.difference or 0 for name, change in own.groups.items()}
    ranked = sorted(moves, key=lambda name: -abs(moves[name]))
    gains = [name for name in ranked if moves[name] >= _MOVED]
    losses = [name for name in ranked if moves[name] <= -_MOVED]
    return f"{opening} lifts {_moves(own, gains)}, and lowers {_moves(own, losses)}."


def _moves(own: Replacement, names: Sequence[str]) -> str:
    told = [f"{name} from {own.groups[name].before:.1%} to {own.groups[name].after:.1%}" for name in names]
    if len(told) > _MAX_NAMED:
        told[_MAX_NAMED:] = [f"{len(told) - _MAX_NAMED:,} more"]
    if len(told) > 1:
        return f"{', '.join(told[:-1])} and {told[-1]}"
    return told[0] if told else "no group"


def _cost(own: Replacement) -> list[str]:
    sentences = []
    if own.accuracy.after is not None:
        sentences.append(_accuracy(own.accuracy))
    if _is_nearer_to_random(own):
        sentences.append(
            f"That is nearer to selecting at random, which would give {own.random_accuracy:.1%}, than to "
            f"{own.baseline}."
        )
    approvals = own.approvals
    if approvals and (approvals.unverifiable >= _NOTABLE or own.accuracy.after is None):
        beside = ""
        if own.baseline_approvals:
            beside = f", against {_precision(own.baseline_approvals)} for {own.baseline}"
        sentences.append(
            f"{approvals.unverifiable:.0%} of its approvals have no label and cannot be verified, so its "
            f"precision is {_precision(approvals)}{beside}."
        )
    return sentences


def _is_nearer_to_random(own: Replacement) -> bool:
    before = own.accuracy.before
    after = own.accuracy.after
    if before is None or after is None or own.random_accuracy is None:
        return False
    return own.accuracy.clearly_falls and after - own.random_accuracy < before - after


def _accuracy(accuracy: Change) -> str:
    if accuracy.difference is None or accuracy.interval is None:
        return f"Its accuracy is {accuracy.after:.1%}."
    low, high = accuracy.interval
    return (
        f"Accuracy goes from {accuracy.before:.1%} to {accuracy.after:.1%}, a change of "
        f"{100 * accuracy.difference:+z.1f} points ({100 * low:+z.1f} to {100 * high:+z.1f})."
    )


def _precision(approvals: Approvals) -> str:
    low, high = (f"{bound:.1%}" for bound in approvals.precision_bounds)
    return low if low == high else f"between {low} and {high}"


def against_limit(own: Replacement) -> str:
    verdict = own.verdict
    limit = verdict.limit
    if verdict.reached is None and limit.rates != ("selection_rate",):
        return (
            "The limit could not be tested: an error rate needs enough labels in two groups, for denials as "
            "well as for approvals."
        )
    if verdict.reached is None:
        return "The limit could not be tested: fewer than two groups have enough rows to be compared."
    reached = beside_limit(verdict.reached, limit.value)
    is_impact_ratio = limit.rates == ("selection_rate",) and limit.scale == "ratio"
    if is_impact_ratio and own.impact_ratio.before is not None:
        figure = f"The impact ratio goes from {own.impact_ratio.before:.3f} to {reached}"
    elif is_impact_ratio:
        figure = f"The impact ratio is {reached}"
    else:
        rates = " and ".join(rate.replace("_", " ") for rate in limit.rates)
        figure = f"The worst {limit.scale} between groups in {rates} is {reached}"
    return f"{figure}, {_standing(verdict)}."


def _standing(verdict: Verdict) -> str:
    limit = f"the limit of {verdict.limit.value:g}"
    if verdict.met is None:
        return f"so {limit} is missed, though chance could explain that"
    return f"so {limit} is met" if verdict.met else f"so {limit} is not met"


def _common_cut_off(own: Replacement) -> str:
    rate = own.selection_rate
    return (
        f"A common cut-off, with {own.cut_off}, selects {rate.after:.1%} instead of {rate.before:.1%}, at an "
        f"impact ratio of {own.impact_ratio.after or 0:.3f}."
    )
