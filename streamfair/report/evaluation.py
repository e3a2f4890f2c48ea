"""An evaluation, as a page and as a summary for the terminal."""

from collections import defaultdict
from collections.abc import Mapping

from streamfair.metrics.rates import RATES
from streamfair.metrics.registry import (
    ACCURACY,
    BALANCED_ACCURACY,
    GAPS,
    GROUP_MEASURES,
    PARITY_RATIO,
    SELECTION_RATE,
    Measure,
)
from streamfair.report import groups
from streamfair.report.charts import Line, lines
from streamfair.report.events import tally_blocks
from streamfair.report.page import (
    Badge,
    Block,
    Cell,
    Figure,
    Opening,
    Section,
    Table,
    Text,
    figure,
    number,
    render,
    span,
)
from streamfair.results.changes import Approvals, Change, Replacement
from streamfair.results.conclusion import against_limit, best_of
from streamfair.results.evaluation import INCUMBENT, Evaluation, ModelResult

Learners = Mapping[str, ModelResult]
_LINES = 4  # in one chart
_BARS = "▁▂▃▄▅▆▇█"
_DIALS = ("min_ratio", "tolerance", "fairness_weight")
_SELECTION_GAP = GAPS["demographic_parity_difference"]
_TPR_GAP = GAPS["equal_opportunity_difference"]
_FPR_GAP = GAPS["predictive_equality_difference"]
_GAP_OF_FAIRNESS = {
    "equal_opportunity": _TPR_GAP,
    "predictive_equality": _FPR_GAP,
    "equalized_odds": GAPS["equalized_odds_difference"],
}
_STANDINGS = {
    True: Badge("ok", "met"),
    None: Badge("watch", "missed, maybe by chance"),
    False: Badge("breach", "not met"),
}
_SHARE = ".1%"


def evaluation_page(result: Evaluation, title: str) -> str:
    """The HTML of an evaluation. It opens with the best model and the conclusion."""
    sections = [
        Section("", [_opening(result), Text(result.conclusion, "info"), *_cautions(result)]),
        _comparison(result),
        Section("What fairness costs", _frontier(result.learners)),
        Section("Over the whole stream", [_model_table(result), *_trends(result.learners)]),
        Section("By group", [_group_table(result), *_not_compared(result), _outlier_table(result.learners)]),
        Section("What was used", [*_features(result), *tally_blocks(result.tally)]),
    ]
    return render("Evaluation", title, _task(result), sections)


def evaluation_summary(result: Evaluation) -> list[Section]:
    """What the terminal shows. It ends with the conclusion."""
    sparklines = (_sparklines(result.learners, measure) for measure in (ACCURACY, _SELECTION_GAP, _TPR_GAP))
    inputs = [*tally_blocks(result.tally), Text(_task(result)), *_features(result), *_not_compared(result)]
    return [
        Section("", inputs),
        Section(
            "Over the whole stream", [_model_table(result), *sparklines, _outlier_table(result.learners)]
        ),
        _comparison(result),
        Section("", [*_cautions(result), Text(result.conclusion, "info")]),
    ]


def _opening(result: Evaluation) -> Opening:
    if not result.comparisons:
        rows = f"{result.tally.counted:,} rows"
        return Opening(
            f"Each model flagged outliers among {rows}, and none is judged by a limit on {result.group}.",
            "too_few",
            "not judged",
        )
    best = best_of(list(result.comparisons.values()), searches=result.baseline == INCUMBENT)
    task = f"predicts whether {result.label} is {' or '.join(result.label_favorable)}"
    standing = against_limit(best)
    text = f"Where {best.model} {task}{_who_trails(result, best)}: {standing[0].lower()}{standing[1:]}"
    badge = _standing(best)
    return Opening(text, badge.status, f"limit {badge.text}")


def _standing(own: Replacement) -> Badge:
    return Badge("too_few", "not tested") if own.verdict.reached is None else _STANDINGS[own.verdict.met]


def _who_trails(result: Evaluation, own: Replacement) -> str:
    """The clause about the group that fares worst on the first rate that the model's limit is about."""
    measure = GROUP_MEASURES[own.verdict.limit.rates[0]]
    if measure is SELECTION_RATE:
        rates = {name: change.after for name, change in own.groups.items()}
        when = ""
    else:
        groups = result.learners[own.model].attributes[result.group].groups
        rates = {name: groups[name][measure] for name in own.groups}
        when = " over the whole stream"
    known = {name: rate for name, rate in rates.items() if rate is not None}
    if len(known) < 2:
        return ""
    worst, *_, best = sorted(known, key=known.__getitem__, reverse=not RATES[measure.name].low_is_worse)
    return (
        f", {worst} ({result.group}) fares worst on {measure.title.lower()}{when}, at {known[worst]:.1%} "
        f"against {known[best]:.1%} for {best}"
    )


def _task(result: Evaluation) -> str:
    gaps = f"Gaps are between the groups of {result.group}."
    rows = f"each of {result.tally.counted:,} rows"
    if result.label is None:
        return f"Each model decided on {rows}, with no label. {gaps}"
    good = " or ".join(result.label_favorable)
    return f"For {rows}, each learner predicted whether {result.label} is {good} before it saw that. {gaps}"


def _features(result: Evaluation) -> list[Block]:
    names = [f"{name}*" if name in result.categorical else name for name in result.features]
    blocks: list[Block] = [Text(f"Features (* is a category): {', '.join(names) or 'none'}.")]
    if result.proxies:
        listed = ", ".join(f"{own.feature} ({own.strength:.0%} of {own.attribute})" for own in result.proxies)
        blocks.append(Text(f"Strong proxies, with how much of a group they explain: {listed}."))
    return blocks


def _not_compared(result: Evaluation) -> list[Block]:
    return groups.not_compared(next(iter(result.learners.values())).attributes[result.group])


def _cautions(result: Evaluation) -> list[Text]:
    cautions = list(result.notes)
    if named := [name for name, own in result.learners.items() if own.uses_group_to_decide]:
        cautions.append(f"These use the group to decide, which some laws forbid: {', '.join(named)}.")
    return [Text(caution, "watch") for caution in cautions]


def _model_table(result: Evaluation) -> Table:
    return groups.model_table("", {name: own.headline.values for name, own in result.learners.items()})


def _comparison(result: Evaluation) -> Section:
    changes = list(result.comparisons.values())
    if not changes:
        return Section("", [])
    beside = f"Beside {result.baseline}" if result.baseline else "Once trained"
    blocks = comparison_tables(changes)
    if any(own.baseline_recut for own in changes):
        blocks.append(
            Text(
                f"Where the rates differed, the scores of {result.baseline} were cut anew to select as many."
            )
        )
    return Section(f"{beside}, over the last {changes[0].rows:,} rows", blocks)


def comparison_tables(changes: list[Replacement]) -> list[Block]:
    """What changes overall and for each group, and what the labels leave open."""
    blocks: list[Block] = [_change_table(changes), _gain_table(changes)]
    if any(own.approvals and own.approvals.unverifiable for own in changes):
        blocks.append(_approval_table(changes))
    return blocks


def _before_and_after(change: Change, form: str) -> Figure:
    after = number(change.after, form)
    return Figure(after if change.before is None else f"{change.before:{form}} to {after}")


def _difference(change: Change, form: str) -> Figure:
    return figure(change.difference, f"+z{form}", change.interval)


def _change_table(changes: list[Replacement]) -> Table:
    rows: list[list[Cell]] = [
        [
            own.model,
            _before_and_after(own.selection_rate, _SHARE),
            _before_and_after(own.impact_ratio, ".3f"),
            _difference(own.impact_ratio, ".3f"),
            _before_and_after(own.accuracy, _SHARE),
            _difference(own.accuracy, _SHARE),
            _standing(own),
        ]
        for own in changes
    ]
    header = ["Model", "Selection rate", "Impact ratio", "Change", "Accuracy", "Change", "Limit"]
    note = (
        "Each figure goes from the baseline's to the model's, on the same rows. Changes have 95% intervals. "
        "With small groups, chance can explain even a wide miss of the limit."
    )
    return Table("What changes", note, header, rows)


def _gain_table(changes: list[Replacement]) -> Table:
    rows: list[list[Cell]] = [
        [own.model, name, figure(rate.before, _SHARE), figure(rate.after, _SHARE), _difference(rate, _SHARE)]
        for own in changes
        for name, rate in own.groups.items()
    ]
    note = "At one overall selection rate, a gap can close only if the lower group gains."
    return Table("Each group's selection rate", note, ["Model", "Group", "Before", "After", "Change"], rows)


def _approval_table(changes: list[Replacement]) -> Table:
    def precision(approvals: Approvals | None) -> Figure:
        if approvals is None or not approvals.unverifiable:
            return figure(approvals.precision_bounds[0] if approvals else None, _SHARE)
        return Figure(span(approvals.precision_bounds, _SHARE))

    rows: list[list[Cell]] = [
        [
            own.model,
            figure(own.approvals.unverifiable, _SHARE),
            precision(own.baseline_approvals),
            precision(own.approvals),
        ]
        for own in changes
        if own.approvals
    ]
    note = "An approval without a label may have been good or bad, so the precision is known within bounds."
    header = ["Model", "Unverifiable approvals", "Precision before", "Precision after"]
    return Table("What the labels can tell", note, header, rows)


def _frontier(learners: Learners) -> list[Block]:
    """A line for each learner whose dial was swept, and a point for each other one."""
    families: dict[str, list[ModelResult]] = defaultdict(list)
    for name, own in learners.items():
        family = " ".join(word for word in name.split(" ") if word.partition("=")[0] not in _DIALS)
        families[family].append(own)
    swept = [members[0].settings for members in families.values() if len(members) > 1]
    if not swept:
        return []
    gap = _GAP_OF_FAIRNESS.get(swept[0].get("fairness", ""), _SELECTION_GAP)
    merit = GROUP_MEASURES[swept[0].get("objective", ACCURACY.name)]
    series = {}
    for family, members in families.items():
        members.sort(key=_dial_values)
        marks = [", ".join(f"{value:g}" for value in _dial_values(own)) for own in members]
        series[family] = Line(
            [own.headline[gap] for own in members], [own.headline[merit] for own in members], labels=marks
        )
    note = "Each point is one run, marked with its limit or weight. Higher and further left is better."
    x_axis = {"title": {"text": gap.title}, "rangemode": "tozero", "hoverformat": ".3f"}
    y_axis = {"title": {"text": merit.title}}
    return [*lines("The accuracy-fairness frontier", note, series, _SHARE, x_axis=x_axis, y_axis=y_axis)]


def _dial_values(own: ModelResult) -> list[float]:
    return [own.settings[dial] for dial in _DIALS if dial in own.settings]


def _trends(learners: Learners) -> list[Block]:
    blocks: list[Block] = []
    names = list(learners)
    if len(names) > _LINES:
        names = [names[i * (len(names) - 1) // (_LINES - 1)] for i in range(_LINES)]
        blocks.append(Text(f"{len(names)} of the {len(learners)} models are drawn."))
    for measure in (ACCURACY, BALANCED_ACCURACY, PARITY_RATIO, _SELECTION_GAP, _TPR_GAP, _FPR_GAP):
        series = {
            name: Line([point.event for point in learners[name].trend], _along(learners[name], measure))
            for name in names
        }
        is_gap = measure.name in GAPS
        noise = ", so chance alone keeps it from parity" if is_gap else ""
        blocks += lines(
            measure.title,
            f"{measure.meaning} Each point is a stretch of rows{noise}.",
            series,
            ".2f" if is_gap else _SHARE,
            x_axis={"title": {"text": "Rows seen"}, "tickformat": ",d", "rangemode": "tozero"},
            y_axis={"rangemode": "tozero"} if is_gap else None,
        )
    return blocks


def _along(own: ModelResult, measure: Measure) -> list[float | None]:
    return [point.headline[measure] for point in own.trend]


def _sparklines(learners: Learners, measure: Measure) -> Table:
    trends = {name: _along(own, measure) for name, own in learners.items()}
    known = [value for trend in trends.values() for value in trend if value is not None]
    if not known:
        return Table("", "", [], [])
    low = 0 if measure.name in GAPS else min(known)
    scale = (len(_BARS) - 1) / ((max(known) - low) or 1)
    rows = [
        [name, "".join(" " if value is None else _BARS[round((value - low) * scale)] for value in trend)]
        for name, trend in trends.items()
    ]
    return Table(measure.title, "", ["Model", f"Along the stream, from {low:.2f} to {max(known):.2f}"], rows)


def _group_table(result: Evaluation) -> Table:
    names = ("n", "selection_rate", "true_positive_rate", "false_positive_rate", "accuracy")
    measures = [GROUP_MEASURES[name] for name in names]
    rows: list[list[Cell]] = [
        [model, name, *(figure(group[measure], measure.form) for measure in measures)]
        for model, own in result.learners.items()
        for name, group in own.attributes[result.group].groups.items()
    ]
    note = "The rates behind the gaps, over the whole stream."
    return Table("Rates", note, ["Model", "Group", *(measure.title for measure in measures)], rows)


def _outlier_table(learners: Learners) -> Table:
    titles = {"flag_rate": "Flag rate", "fidelity": "Fidelity", "average_precision": "Average precision"}
    rows: list[list[Cell]] = [
        [model, name, *(figure(group[key]) for key in titles), figure(own.outliers["flag_rate_ratio"])]
        for model, own in learners.items()
        if own.outliers
        for name, group in own.outliers["groups"].items()
    ]
    note = (
        "The share of each group that was flagged, how well the plain detector's ranking of it was kept, how "
        "well the ranking found the unfavorable labels, and the lowest flag rate over the highest."
    )
    return Table("Outliers", note, ["Model", "Group", *titles.values(), "Flag-rate ratio"], rows)
