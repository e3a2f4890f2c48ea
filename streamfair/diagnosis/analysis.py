"""The diagnosis: from a labeled table to the gap, its causes and what to do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.tables import columns_of
from streamfair.base.validation import check_range
from streamfair.diagnosis import causes, curves, findings, noise
from streamfair.diagnosis.experiments import FOLDS, FRACTIONS, Trials, boosting, fitter
from streamfair.diagnosis.features import Feature
from streamfair.diagnosis.figures import Bounds, Figures, Gap, GroupErrors, LearningCurve
from streamfair.diagnosis.proxies import find_proxies
from streamfair.diagnosis.sample import Sample, draw_sample
from streamfair.diagnosis.subpopulations import concentrations
from streamfair.errors import InputError
from streamfair.metrics import intervals
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import comparisons

_PASSES = 3  # over the rows, for the default classifier
_RIVAL_PASSES = 10  # for the classifier that shows what a better model could do
_RATES_TESTED = 3  # the error, and the false positive and false negative rates


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. Printing it gives the findings and the advice."""

    _figures: Figures

    @property
    def cause(self) -> str | None:
        """`"too_few_rows"`, `"model"`, `"noise"`, or None when there is no gap."""
        return self._figures.cause

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON. Rates are shares of 1, and what is undefined is None.

        ```
        classifier    its name
        rows          how many were used
        sampled_from  how many they were drawn from, or None if all were used
        unlabeled, unknown     rows set aside for having no label, or no group
        left_out      {name: n} of the groups too small to compare
        groups        {name: {
            n, error, error_interval: [low, high], false_positive_rate, false_negative_rate,
            variance, bias_and_noise      these two add up to error; variance can be below 0
            instability                   the share of decisions that change with the training sample
            noise_bounds: {nearest_neighbor, mahalanobis, bhattacharyya}     each [low, high]
            learning_curve: {sizes, errors, scale, exponent, limit}}}
                          error at n training rows (of all groups) = scale * n ** -exponent + limit
        gap           {worse, better, value, low, high, p_value, significant} for the error
        other_gaps    {false_positive_rate, false_negative_rate}, each like gap, or None
        lasting_gap   {value, low, high}: the gap that more rows will not close
        gap_with_equal_rows    the gap when the better group is cut to the worse one's size, or None
        causes        {too_few_rows, model, noise}, which add up to the gap; None with no gap
        cause         the largest of them; None with no gap
        slices        [{description, worse: {n, error}, better: {n, error}, gap,
                        share_of_rows, share_of_gap}]      shares of the worse group's rows and of the gap
                          these are subpopulations, and have nothing to do with a config's slices
        proxies       [{feature, strength, condition, group, share, share_overall}], strongest first
                          strength runs from 0 (tells nothing) to 1 (gives the group away)
        findings      [sentence]
        advice        [{action, text}], most useful first
                          action is collect_rows, add_features, change_model or none
        ```
        """
        # The round trip turns NumPy's numbers into Python's, and NaN into None.
        encoded = msgspec.json.encode(self._figures, enc_hook=lambda value: value.tolist())
        return msgspec.json.decode(encoded, type=dict[str, Any])

    def __str__(self) -> str:
        return "\n".join([*self._figures.findings, *(step.text for step in self._figures.advice)])


def diagnose(
    X: Any,
    y: Any,
    *,
    group: Any,
    declared: Iterable[Any] = (),
    classifier: Any = None,
    min_group_size: int = 30,
    max_rows: int = 300_000,
    seed: int = 0,
    progress: Callable[[float], object] = lambda share: None,
) -> Diagnosis:
    """Say why a classifier is less accurate for one group, and what to do about it.

    Fresh copies of the classifier are trained about 50 times on parts of the table, and each row is
    predicted only by copies that never saw it.

    Parameters
    ----------
    X
        The features: a frame, an Arrow table, a 2-D array or a dict of columns. Leave the group out.
    y
        True where the label is favorable. Rows with a missing label are set aside.
    group
        Each row's group; a tuple is an intersection. Rows with no group, or with a non-answer such as
        "unknown", are set aside.
    declared
        Values that are groups although they look like non-answers.
    classifier
        Ours, River's, or anything with scikit-learn's `fit` and `predict`. It is left untouched.
        The default is `learners.FairBoosting` for accuracy alone, with up to three passes over the rows.
    min_group_size
        Smaller groups are trained on, but not compared.
    max_rows
        A longer table is sampled down to this.
    progress
        Called now and then with the share of the work that is done.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, group = rng.normal(size=(4_000, 3)), rng.choice(["a", "b"], 4_000)
    >>> mislabeled = (group == "b") & (rng.random(4_000) < 0.2)
    >>> diagnosis = diagnose(X, (X[:, 0] > 0) ^ mislabeled, group=group)
    >>> diagnosis.cause, diagnosis.to_dict()["gap"]["worse"]
    ('noise', 'b')

    References
    ----------
    Chen, Johansson and Sontag. Why is my classifier discriminatory? NeurIPS 2018.
    """
    check_range("max_rows", max_rows, 100, 10**9)
    rng = np.random.default_rng(seed)
    sample = draw_sample(X, y, group, declared, max_rows, rng)
    least = max(min_group_size, noise.NEIGHBORS + 1)
    rows_by_group = {name: np.flatnonzero(sample.is_member(name)) for name in sample.names}
    compared = {name: rows for name, rows in rows_by_group.items() if len(rows) >= least}
    _check_enough(sample, len(compared), least)

    features = [Feature.of(name, column) for name, column in columns_of(sample.X).items()]
    fit = boosting(sample, _PASSES) if classifier is None else fitter(classifier, sample)
    trials = Trials(fit, sample.y, sample.groups)
    by_size, voters = trials.study(rng, progress)
    wrong = by_size[-1]
    sizes = FRACTIONS * len(sample.y) * (1 - 1 / FOLDS)

    gap = _gap(compared, wrong, np.ones(len(wrong), bool), least)
    assert gap is not None  # Two groups have enough rows.
    worse = sample.is_member(gap.worse)
    better = sample.is_member(gap.better)
    figures = Figures(
        classifier="FairBoosting" if classifier is None else type(classifier).__name__,
        rows=len(sample.y),
        sampled_from=sample.n_usable if sample.n_usable > len(sample.y) else None,
        unlabeled=sample.n_unlabeled,
        unknown=sample.n_unknown,
        left_out={name: len(rows) for name, rows in rows_by_group.items() if name not in compared},
        groups={
            name: _group_errors(
                voters[:, rows],
                sample.y[rows],
                noise.bounds(features, sample.y, rows),
                curves.describe(sizes, by_size[:, rows]),
            )
            for name, rows in sorted(compared.items())
        },
        gap=gap,
        other_gaps={
            "false_positive_rate": _gap(compared, wrong, ~sample.y, least),
            "false_negative_rate": _gap(compared, wrong, sample.y, least),
        },
        lasting_gap=curves.lasting_gap(sizes, by_size[:, worse], by_size[:, better], rng),
        proxies=find_proxies(features, sample.groups, sample.names),
    )
    if gap.significant:
        _add_causes(figures, sample, features, trials, rng)
        figures.subpopulations = concentrations(features, worse, better, wrong)
    figures.findings = findings.findings(figures)
    figures.advice = findings.advice(figures)
    progress(1.0)
    return Diagnosis(figures)


def _check_enough(sample: Sample, n_compared: int, least: int) -> None:
    if n_compared < 2:
        raise InputError(f"A diagnosis needs two groups with at least {least} labeled rows each.")
    if sample.y.all() or not sample.y.any():
        raise InputError("Every label is the same. Check which value is the favorable one.")


def _add_causes(
    figures: Figures, sample: Sample, features: list[Feature], trials: Trials, rng: np.random.Generator
) -> None:
    gap = figures.gap
    worse = sample.is_member(gap.worse)
    better = sample.is_member(gap.better)
    rival = Trials(boosting(sample, _RIVAL_PASSES), sample.y, sample.groups)
    equal_rows = causes.with_equal_rows(trials, worse, better, rng)
    worse_floor = causes.floor(figures.groups[gap.worse], rival, features, worse)
    better_floor = causes.floor(figures.groups[gap.better], rival, features, better)
    parts = causes.split(gap.value, equal_rows, worse_floor - better_floor, figures.lasting_gap.high)
    figures.gap_with_equal_rows = equal_rows
    figures.causes = parts
    figures.cause = max(parts, key=parts.__getitem__)


def _group_errors(
    voters: Array, y: Array, noise_bounds: dict[str, Bounds], curve: LearningCurve
) -> GroupErrors:
    """One group's error and its parts, from the mistakes of several models. The first saw all rows."""
    wrong = voters[0]
    most_are_wrong = voters.mean(0) > 0.5
    error = intervals.rate(wrong.sum(), np.array(len(y)), intervals.critical_value())
    return GroupErrors(
        n=len(y),
        error=float(error.value),
        error_interval=(float(error.low), float(error.high)),
        false_positive_rate=float(divide(wrong[~y].sum(), (~y).sum())),
        false_negative_rate=float(divide(wrong[y].sum(), y.sum())),
        variance=wrong.mean() - most_are_wrong.mean(),
        bias_and_noise=most_are_wrong.mean(),
        instability=(voters != most_are_wrong).mean(),
        noise_bounds=noise_bounds,
        learning_curve=curve,
    )


def _gap(compared: dict[str, Array], wrong: Array, among: Array, least: int) -> Gap | None:
    """The pair whose gap is most surely wide. The bounds hold for all pairs and all three rates at once."""
    mistakes = {name: wrong[rows[among[rows]]] for name, rows in compared.items()}
    names = [name for name in compared if len(mistakes[name]) >= least]
    if len(names) < 2:
        return None
    hits = np.array([mistakes[name].sum() for name in names])
    n = np.array([len(mistakes[name]) for name in names])
    tests = _RATES_TESTED * comparisons(len(names))
    pairs = intervals.difference(hits[:, None], n[:, None], hits, n, intervals.critical_value(tests))
    candidates = np.where((pairs.value >= 0) & ~np.eye(len(n), dtype=bool), pairs.low, -np.inf)
    worse, better = np.unravel_index(candidates.argmax(), candidates.shape)
    p_value = intervals.p_values(hits, n, hits[better], n[better])[worse]
    return Gap(
        worse=names[worse],
        better=names[better],
        value=pairs.value[worse, better],
        low=pairs.low[worse, better],
        high=pairs.high[worse, better],
        p_value=np.minimum(tests * p_value, 1),
        significant=bool(pairs.low[worse, better] > 0),
    )
