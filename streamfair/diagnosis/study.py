"""Why a classifier trained on a labeled sample is less accurate for one group."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.diagnosis import causes, curves, gaps, noise
from streamfair.diagnosis.experiments import FOLDS, FRACTIONS, Trials, boosting, fitter
from streamfair.diagnosis.figures import Bounds, GroupErrors, LearningCurve, Study
from streamfair.diagnosis.sample import Sample
from streamfair.metrics import intervals
from streamfair.metrics.rates import divide

_PASSES = 3  # over the rows, for the default classifier
_RIVAL_PASSES = 10  # for the classifier that shows what a better model could do


def obstacle(sample: Sample, least: int) -> str | None:
    """Why no classifier can be studied on a labeled sample, if none can."""
    if len(sample.rows_by_group(least)) < 2:
        return f"A diagnosis needs two groups with at least {least} labeled rows each."
    if sample.y.all() or not sample.y.any():
        return "Every label is the same. Check which value is the favorable one."
    return None


def study(
    sample: Sample, classifier: Any, least: int, rng: np.random.Generator, progress: Callable[[float], object]
) -> tuple[Study, Array]:
    """The study, and what the classifier predicted for each row without having seen it."""
    fit = boosting(sample, _PASSES) if classifier is None else fitter(classifier, sample)
    trials = Trials(fit, sample.y, sample.groups)
    by_size, voters = trials.study(rng, progress)
    wrong = by_size[-1]
    sizes = FRACTIONS * len(sample) * (1 - 1 / FOLDS)

    errors = gaps.error_gaps(sample, wrong, least)
    assert errors is not None  # There is no obstacle.
    worse = sample.is_member(errors.gap.worse)
    better = sample.is_member(errors.gap.better)
    found = Study(
        classifier="FairBoosting" if classifier is None else type(classifier).__name__,
        groups={
            name: _group_errors(
                voters[:, rows],
                sample.y[rows],
                noise.bounds(sample.features, sample.y, rows),
                curves.describe(sizes, by_size[:, rows]),
            )
            for name, rows in sorted(sample.rows_by_group(least).items())
        },
        gap=errors.gap,
        other_gaps=errors.other_gaps,
        lasting_gap=curves.lasting_gap(sizes, by_size[:, worse], by_size[:, better], rng),
        subpopulations=errors.subpopulations,
    )
    if found.gap.significant:
        _add_causes(found, sample, trials, rng)
    return found, sample.y ^ wrong


def _add_causes(found: Study, sample: Sample, trials: Trials, rng: np.random.Generator) -> None:
    gap = found.gap
    worse = sample.is_member(gap.worse)
    better = sample.is_member(gap.better)
    rival = Trials(boosting(sample, _RIVAL_PASSES), sample.y, sample.groups)
    equal_rows = causes.with_equal_rows(trials, worse, better, rng)
    worse_floor = causes.floor(found.groups[gap.worse], rival, sample.features, worse)
    better_floor = causes.floor(found.groups[gap.better], rival, sample.features, better)
    parts = causes.split(gap.value, equal_rows, worse_floor - better_floor, found.lasting_gap.high)
    found.gap_with_equal_rows = equal_rows
    found.causes = parts
    found.cause = max(parts, key=parts.__getitem__)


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
