"""Evaluate fairer models on a file or a frame, beside the unmitigated learner or the user's own model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from streamfair._columns.arguments import listed
from streamfair._columns.values import column_key, literal_text
from streamfair.config import Config, LearnerConfig
from streamfair.engine.proxies import find_proxies, refuse_restatements
from streamfair.errors import InputError
from streamfair.events import Fields
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.rates import selective_labels
from streamfair.offline import arguments, lineup, outputs, sanity_checks, size_checks
from streamfair.offline.arguments import Names, Probabilities, Values
from streamfair.offline.features import labeled_config, with_clear_label
from streamfair.offline.incumbent import common_cut_off, find_incumbent
from streamfair.offline.inputs import Data, FileOptions, FilePath, as_source, find_column, title_of
from streamfair.offline.lineup import Lineup
from streamfair.offline.model_results import model_result
from streamfair.offline.replacements import Judge
from streamfair.offline.scan import Progress, no_progress
from streamfair.offline.survey import CLUMPED, SORTED, Choices, Survey
from streamfair.offline.trials import Model, run_trials
from streamfair.results.evaluation import INCUMBENT, UNMITIGATED, Evaluation, Proxy
from streamfair.results.tally import Tally

Numbers = float | Sequence[float]
Monotone = Mapping[str, int] | Literal["auto", False]
_MAX_DROPPED = 3  # proxies, without each of which the learner is tried
_MANY_UNLABELED = 0.05
_PROBABLE = (
    "The groups are only probable, so their rates are estimated by regression on the probabilities. That "
    "holds if those are calibrated, and if no feature is something that they were computed from, such as a "
    "surname or a ZIP code. Leave such a feature out with --ignore."
)


def evaluate(
    data: Data,
    *,
    groups: Names | None = None,
    label: str | None = None,
    label_favorable: Values | None = None,
    label_unfavorable: Values | None = None,
    score: str | None = None,
    favorable_above: float | None = None,
    favorable_below: float | None = None,
    decision: str | None = None,
    favorable: Values | None = None,
    unfavorable: Values | None = None,
    leave_out: Values | None = None,
    bins: Mapping[str, Sequence[float]] | None = None,
    declare: Mapping[str, Values] | None = None,
    non_answers: Mapping[str, Values] | None = None,
    probabilities: Mapping[str, Probabilities] | None = None,
    min_group_size: int | None = None,
    ignore: Names | None = None,
    learners: Names | None = None,
    preprocess: Names | None = None,
    fairness: str | None = None,
    selection_rate: float | None = None,
    min_ratio: Numbers | None = None,
    monotone: Monotone | None = None,
    objective: str | None = None,
    tolerance: Numbers | None = None,
    fairness_weight: Numbers | None = None,
    sweep: bool = False,
    keep_order: bool = False,
    out: FilePath | None = None,
    title: str | None = None,
    progress: Progress = no_progress,
    **reading: Unpack[FileOptions],
) -> Evaluation:
    """Show what fairer models would do. Each decides on a row, and only then learns from it.

    The parameters are the options of `streamfair evaluate`. Every column that has no other role, and is not
    ignored, is a feature.

    Parameters
    ----------
    data
        A path, a pandas, polars or Arrow frame, or a dict of columns.
    groups, bins, declare, non_answers, probabilities, min_group_size
        The protected attributes, as in `audit`. Several are mitigated as their intersection.
    label, label_favorable, label_unfavorable
        The true outcome, which the learners predict.
    score, favorable_above, favorable_below, decision, favorable, unfavorable, leave_out
        Your own model, as in `audit`. It becomes the incumbent that the others are compared with.
    learners, preprocess
        What to run. By default, `fair-boosting` runs beside `unmitigated`.
    fairness, selection_rate, min_ratio, monotone, objective, tolerance, fairness_weight
        The learners' parameters. Several values of `min_ratio`, `tolerance` or `fairness_weight` are each
        tried, and `sweep` tries a range of tolerances.
    keep_order
        Learn in the rows' own order, even if they are sorted by outcome or by group.
    out, title
        An HTML file to write, and what it calls the data.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.choice(["female", "male"], 10_000)
    >>> income, tenure = rng.normal(size=(2, 10_000)) + 0.8 * (sex == "male")
    >>> repaid = income + rng.normal(size=10_000) > 0.5
    >>> columns = {"sex": sex, "income": income, "tenure": tenure, "repaid": repaid}
    >>> result = evaluate(columns, groups=["sex"], label="repaid", label_favorable=[True])
    >>> list(result.learners)
    ['unmitigated', 'fair-boosting']
    >>> change = result.comparisons["fair-boosting"]
    >>> change.has_equal_rates, change.groups["female"].clearly_rises
    (True, True)
    """
    fields = Fields(
        label=arguments.make_label(label, label_favorable, label_unfavorable),
        decision=arguments.make_decision(decision, favorable, unfavorable, leave_out),
        score=arguments.make_score(score, favorable_above, favorable_below),
    )
    attributes = arguments.make_groups(groups, bins, declare, non_answers, probabilities=probabilities)
    if min_ratio is not None and (tolerance is not None or sweep):
        raise InputError("Give either --min-ratio, or --tolerance or --sweep: a learner has one limit.")
    unbinned = [group.path for group in attributes.values() if not group.bins]
    texts = set(map(column_key, filter(None, [label, decision, *unbinned, *listed(ignore)])))
    with as_source(data, reading, holds_numbers=lambda key: key not in texts) as source:
        config = labeled_config(source, fields, attributes, listed(ignore), min_group_size)
        if out:
            outputs.check_out(Path(out), config, outputs.PAGE_SUFFIXES)
        dials = {
            "fairness": listed(fairness),
            "selection_rate": listed(selection_rate),
            "min_ratio": listed(min_ratio),
            "monotone": _directions(monotone, config),
            "objective": listed(objective),
            "tolerance": listed(tolerance) or (lineup.SWEEP if sweep else ()),
            "fairness_weight": listed(fairness_weight),
        }
        named = {name: values for name, values in dials.items() if values}
        result = _evaluate(config, Lineup(listed(learners), listed(preprocess), named), keep_order, progress)
    if out:
        from streamfair.report import evaluation_page

        outputs.write_text(Path(out), evaluation_page(result, title or title_of(data)))
    return result


def _directions(monotone: Monotone | None, config: Config) -> tuple[Any, ...]:
    assert config.learner
    if not isinstance(monotone, Mapping):
        return listed(monotone)
    return ({find_column(name, config.learner.features): sign for name, sign in monotone.items()},)


def _evaluate(config: Config, asked: Lineup, keep_order: bool, progress: Progress) -> Evaluation:
    assert config.learner
    specs = asked.learners(config.learner)
    has_incumbent = bool(config.fields.decision or config.fields.score)
    # Beside an incumbent, what the learners are to do depends on a first pass without them.
    survey, models = run_trials(config, [] if has_incumbent else specs, False, progress)
    if (clear := with_clear_label(config, survey.mapper)) is not config:
        return _evaluate(clear, asked, keep_order, progress)
    size_checks.check_sizes(survey.tally, survey.mapper)
    proxies = _checked_proxies(survey)
    clumpings = survey.clumpings()
    shuffle = not keep_order and max(clumpings.values()) >= SORTED
    selection_rate = asked.dials.get("selection_rate", [None])[0]
    if has_incumbent:
        specs = _challengers(specs, find_incumbent(config, survey, selection_rate), proxies)
    if has_incumbent or shuffle:
        survey, models = run_trials(config, specs, shuffle, progress)
    if has_incumbent:
        incumbent = find_incumbent(config, survey, selection_rate)
        recut = common_cut_off(incumbent, survey, config.learner.group, asked.min_ratio)
        models = [incumbent, *models, *([recut] if recut else [])]
    notes = [*sanity_checks.outcome_notes(survey.mapper), *_order_notes(clumpings, shuffle)]
    if survey.probable:
        notes.append(_PROBABLE)
    return _summarize(config, asked, survey, models, proxies, shuffle, notes)


def _checked_proxies(survey: Survey) -> list[Proxy]:
    nobody = Choices(np.zeros(len(survey), np.int8), None)
    for attribute in survey.indexes:
        sanity_checks.check_groups(attribute, survey.count(attribute, nobody, range(len(survey))))
    proxies = find_proxies(survey.sample, survey.mapper)
    refuse_restatements(proxies, "Leave it out with --ignore.")
    return proxies


def _challengers(
    specs: Sequence[LearnerConfig], incumbent: Model, proxies: Sequence[Proxy]
) -> list[LearnerConfig]:
    """The learners at the incumbent's selection rate, and the first fair one without each strong proxy."""
    rate = float(incumbent.choices.decision.mean())
    if rate in (0, 1):
        who = "everyone" if rate else "no one"
        raise InputError(f"The incumbent favors {who}. Check its cut-off, or the values named as favorable.")
    held = [lineup.holding_rate(spec, rate) for spec in specs]
    fair = [spec for spec in held if spec.model != UNMITIGATED and len(spec.features) > 1]
    return held + [lineup.without(spec, own.feature) for spec in fair[:1] for own in proxies[:_MAX_DROPPED]]


def _order_notes(clumpings: Mapping[str, float], shuffled: bool) -> list[str]:
    column = max(clumpings, key=clumpings.__getitem__)
    if shuffled:
        return [
            f"The rows are sorted by {column!r}, which a learner would exploit, so they were shuffled. "
            "--keep-order keeps their order."
        ]
    if clumpings[column] < CLUMPED:
        return []
    return [
        f"Neighboring rows share their {column!r} far more often than by chance. Unless the rows are in "
        "order of time, shuffle them: their order sways the learners' figures."
    ]


def _summarize(
    config: Config,
    asked: Lineup,
    survey: Survey,
    models: Sequence[Model],
    proxies: Sequence[Proxy],
    shuffled: bool,
    notes: Sequence[str],
) -> Evaluation:
    assert config.learner
    attribute = config.learner.group
    by_name = {model.name: model for model in models}
    baseline = by_name.get(INCUMBENT) or by_name.get(UNMITIGATED)
    selective = config.fields.decides and selective_labels(
        survey.count(attribute, survey.stream, range(len(survey))).cells
    )
    judge = Judge(survey, attribute, baseline, selective)
    rivals = [model for model in models if model is not baseline and not model.flags_outliers]
    label = config.fields.label
    return Evaluation(
        tally=Tally(survey.tally),
        label=label.path if label else None,
        label_favorable=[str(literal_text(value)) for value in listed(label and label.favorable)],
        group=attribute,
        features=config.learner.features,
        categorical=survey.categorical,
        learners={model.name: model_result(model, survey, attribute, selective) for model in models},
        baseline=baseline.name if baseline else None,
        comparisons={model.name: judge.compare(model, asked.limit(model.settings)) for model in rivals},
        proxies=proxies,
        shuffled=shuffled,
        notes=[*notes, *_label_notes(config, survey, selective)],
    )


def _label_notes(config: Config, survey: Survey, selective: bool) -> list[str]:
    if selective:
        return [
            "Only the incumbent's approvals have labels. So no accuracy is given, and another model's "
            "precision is known only within bounds."
        ]
    unlabeled = np.mean(survey.label == NO_LABEL)
    if config.fields.label is None or config.fields.decides or unlabeled < _MANY_UNLABELED:
        return []
    return [
        f"{unlabeled:.0%} of the rows have no label, and accuracy is measured on the others. If only "
        "approved cases get one, that flatters the learners: name the decision with --decision."
    ]
