"""The diagnosis: from a labeled table to the gap, its causes and what to do."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from streamfair.columns import Array, translate
from streamfair.diagnosis import curves, findings, noise, slices
from streamfair.diagnosis.experiments import FOLDS, FRACTIONS, RESAMPLES, Trials, boosting, fitter
from streamfair.diagnosis.features import Feature, take
from streamfair.errors import InputError
from streamfair.learners.compiled import check_range
from streamfair.learners.encoding import columns_of, length
from streamfair.metrics import inputs, intervals
from streamfair.metrics.counts import FIRST_GROUP, OVERFLOW
from streamfair.metrics.groups import MAX_GROUPS, Groups
from streamfair.metrics.intervals import p_values
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import comparisons

_SMALLER = 0.8  # between groups nearer in size, cutting one down would only measure chance


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. Printing it gives the findings and the advice."""

    _figures: dict[str, Any]

    @property
    def cause(self) -> str | None:
        """`"too_few_rows"`, `"model"`, `"noise"`, or None when there is no gap."""
        cause: str | None = self._figures["cause"]
        return cause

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
        proxies       [{feature, strength, condition, group, share, share_overall}], strongest first
                          strength runs from 0 (tells nothing) to 1 (gives the group away)
        findings      [sentence]
        advice        [{action, text}], most useful first
                          action is collect_rows, add_features, change_model or none
        ```
        """
        return deepcopy(self._figures)

    def __str__(self) -> str:
        return "\n".join([*self._figures["findings"], *(step["text"] for step in self._figures["advice"])])


def diagnose(
    X: Any,
    y: Any,
    *,
    group: Any,
    classifier: Any = None,
    min_group_size: int = 30,
    max_rows: int = 300_000,
    seed: int = 0,
    progress: Callable[[float], object] | None = None,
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
        Each row's group; a tuple is an intersection. Rows with a missing group are set aside.
    classifier
        Ours, River's, or anything with scikit-learn's `fit` and `predict`. It is left untouched.
        The default is `learners.FairBoosting` with no fairness constraint.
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
    rng, coder = np.random.default_rng(seed), Groups()
    length(columns_of(X) | {"y": y, "group": group})
    labels, codes = inputs.outcomes(y, "label"), translate(group, coder.__getitem__, np.intp)
    usable = np.flatnonzero((labels >= 0) & (codes >= FIRST_GROUP))
    rows = rng.permutation(usable)[:max_rows]
    present, groups, sizes = np.unique(codes[rows], return_inverse=True, return_counts=True)
    names, truth = [coder.names[code] for code in present], labels[rows] == 1
    least = max(min_group_size, noise.NEIGHBORS + 1)
    members = {name: groups == code for code, name in enumerate(names) if sizes[code] >= least}
    if (codes == OVERFLOW).any():
        raise InputError(f"There are over {MAX_GROUPS:,} groups. Bin the attribute, or name another.")
    if len(members) < 2:
        raise InputError(f"A diagnosis needs two groups with at least {least} labeled rows each.")
    if truth.all() or not truth.any():
        raise InputError("Every label is the same. Check which value is the favorable one.")
    if not columns_of(X):
        raise InputError("There are no features to diagnose. Pass at least one column in X.")

    X = take(X, rows)
    features = [Feature.of(name, column) for name, column in columns_of(X).items()]
    fit = boosting(X, truth, groups, 3) if classifier is None else fitter(classifier, X, truth, groups)
    trials = Trials(fit, truth, groups)
    runs = [partial(trials.thinned, fraction) for fraction in FRACTIONS] + [trials.resampled] * RESAMPLES
    mistakes = np.empty((len(runs), len(rows)), bool)
    for done, run in enumerate(runs):
        mistakes[done] = run(rng)
        if progress:
            progress((done + 1) / (len(runs) + 2))
    by_size, voters = mistakes[: len(FRACTIONS)], mistakes[len(FRACTIONS) - 1 :]
    wrong, trained = by_size[-1], FRACTIONS * len(rows) * (1 - 1 / FOLDS)

    gap = _gap(members, wrong, np.ones(len(rows), bool), least)
    worse, better = members[gap["worse"]], members[gap["better"]]
    figures: dict[str, Any] = {
        "classifier": "FairBoosting" if classifier is None else type(classifier).__name__,
        "rows": len(rows),
        "sampled_from": len(usable) if len(usable) > len(rows) else None,
        "unlabeled": (labels < 0).sum(),
        "unknown": (labels >= 0).sum() - len(usable),
        "left_out": {name: size for name, size in zip(names, sizes, strict=True) if name not in members},
        "groups": {
            name: _errors(voters[:, mask], truth[mask])
            | {
                "noise_bounds": noise.bounds(features, truth, np.flatnonzero(mask)),
                "learning_curve": curves.describe(trained, by_size[:, mask]),
            }
            for name, mask in sorted(members.items())
        },
        "gap": gap,
        "other_gaps": {
            "false_positive_rate": _gap(members, wrong, ~truth, least) or None,
            "false_negative_rate": _gap(members, wrong, truth, least) or None,
        },
        "lasting_gap": curves.lasting_gap(trained, by_size[:, worse], by_size[:, better], rng),
        "gap_with_equal_rows": None,
        "causes": None,
        "cause": None,
        "slices": [],
        "proxies": slices.proxies(features, groups, names),
    }
    if gap["significant"]:
        own = Trials(boosting(X, truth, groups, 10), truth, groups)
        floors = [
            min(
                figures["groups"][name]["error"],
                figures["groups"][name]["bias_and_noise"],
                own.alone(members[name]).mean(),
                noise.vote_error(features, truth, np.flatnonzero(members[name])),
            )
            for name in (gap["worse"], gap["better"])
        ]
        if worse.sum() < _SMALLER * better.sum():
            level = trials.thinned(worse.sum() / better.sum(), rng, only=better)
            figures["gap_with_equal_rows"] = level[worse].mean() - level[better].mean()
        figures["causes"] = causes = _split(figures, floors[0] - floors[1])
        figures["cause"] = max(causes, key=causes.__getitem__)
        figures["slices"] = slices.concentrations(features, worse, better, wrong)
    figures |= {"findings": findings.findings(figures), "advice": findings.advice(figures)}
    if progress:
        progress(1.0)
    # The round trip turns NumPy's numbers into Python's, and NaN into None.
    return Diagnosis(msgspec.json.decode(msgspec.json.encode(figures, enc_hook=lambda value: value.tolist())))


def _errors(voters: Array, y: Array) -> dict[str, Any]:
    """One group's error and its parts, from the mistakes of several models. The first saw all rows."""
    wrong, vote = voters[0], voters.mean(0) > 0.5
    error = intervals.rate(wrong.sum(), np.array(len(y)), intervals.critical_value())
    return {
        "n": len(y),
        "error": error.value,
        "error_interval": error[1:],
        "false_positive_rate": divide(wrong[~y].sum(), (~y).sum()),
        "false_negative_rate": divide(wrong[y].sum(), y.sum()),
        "variance": wrong.mean() - vote.mean(),
        "bias_and_noise": vote.mean(),
        "instability": (voters != vote).mean(),
    }


def _gap(members: dict[str, Array], wrong: Array, among: Array, least: int) -> dict[str, Any]:
    """The pair whose gap is most surely wide. The bounds hold for all pairs and all three rates at once."""
    names = [name for name, mask in members.items() if (mask & among).sum() >= least]
    if len(names) < 2:
        return {}
    hits, n = np.array([[(members[name] & rows).sum() for name in names] for rows in (among & wrong, among)])
    tests = 3 * comparisons(len(names))
    pairs = intervals.difference(hits[:, None], n[:, None], hits, n, intervals.critical_value(tests))
    candidates = np.where((pairs.value >= 0) & ~np.eye(len(n), dtype=bool), pairs.low, -np.inf)
    a, b = np.unravel_index(candidates.argmax(), candidates.shape)
    value, low, high = (part[a, b] for part in pairs)
    return {
        "worse": names[a],
        "better": names[b],
        "value": value,
        "low": low,
        "high": high,
        "p_value": np.minimum(tests * p_values(hits, n, hits[b], n[b])[a], 1),
        "significant": low > 0,
    }


def _split(figures: dict[str, Any], between_floors: float) -> dict[str, float]:
    """Share the gap out, from the most direct evidence to the least.

    What goes when both groups have equally few rows is due to rows. What then goes with the best model
    for each group is due to the model. What the learning curves surely close is again due to rows.
    """
    gap, level = figures["gap"]["value"], figures["gap_with_equal_rows"]
    level = gap if level is None else min(max(level, 0.0), gap)
    floor = min(max(between_floors, 0.0), level)
    noisy = min(max(figures["lasting_gap"]["high"], 0.0), floor)
    return {"too_few_rows": gap - level + floor - noisy, "model": level - floor, "noise": noisy}
