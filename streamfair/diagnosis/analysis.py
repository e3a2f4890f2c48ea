"""The diagnosis: from a labeled table to the gap, its causes and what to do."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.groups import MAX_GROUPS, GroupIndex
from streamfair.base.tables import aligned, columns_of
from streamfair.base.validation import check_range
from streamfair.diagnosis import causes, curves, findings, noise, slices
from streamfair.diagnosis.experiments import FOLDS, FRACTIONS, Trials, boosting, fitter
from streamfair.diagnosis.features import Feature, take
from streamfair.errors import InputError
from streamfair.metrics import inputs, intervals
from streamfair.metrics.counts import FIRST_GROUP, OVERFLOW
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import comparisons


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
        Each row's group; a tuple is an intersection. Rows with a missing group are set aside.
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
    rng, coder = np.random.default_rng(seed), GroupIndex()
    given, _ = aligned(columns_of(X), {"y": y, "group": group})
    y = given["y"]
    group = given["group"]
    labels, codes = inputs.outcomes(y, "label"), map_distinct(group, coder.__getitem__, np.intp)
    usable = np.flatnonzero((labels >= 0) & (codes >= FIRST_GROUP))
    rows = rng.permutation(usable)[:max_rows]
    present, groups, sizes = np.unique(codes[rows], return_inverse=True, return_counts=True)
    names, truth = [coder.names[code] for code in present], labels[rows] == 1
    least = max(min_group_size, noise.NEIGHBORS + 1)
    members = {name: np.flatnonzero(groups == g) for g, name in enumerate(names) if sizes[g] >= least}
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
    fit = boosting(X, truth, groups, passes=3) if classifier is None else fitter(classifier, X, truth, groups)
    trials = Trials(fit, truth, groups)
    by_size, voters = trials.study(rng, progress)
    wrong, trained = by_size[-1], FRACTIONS * len(rows) * (1 - 1 / FOLDS)

    gap = _gap(members, wrong, np.ones(len(rows), bool), least)
    worse, better = (groups == names.index(gap[side]) for side in ("worse", "better"))
    figures: dict[str, Any] = {
        "classifier": "FairBoosting" if classifier is None else type(classifier).__name__,
        "rows": len(rows),
        "sampled_from": len(usable) if len(usable) > len(rows) else None,
        "unlabeled": (labels < 0).sum(),
        "unknown": (labels >= 0).sum() - len(usable),
        "left_out": {name: size for name, size in zip(names, sizes, strict=True) if name not in members},
        "groups": {
            name: _errors(voters[:, own], truth[own])
            | {
                "noise_bounds": noise.bounds(features, truth, own),
                "learning_curve": curves.describe(trained, by_size[:, own]),
            }
            for name, own in sorted(members.items())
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
        rival = Trials(boosting(X, truth, groups, passes=10), truth, groups)
        level = causes.with_equal_rows(trials, worse, better, rng)
        high = causes.floor(figures["groups"][gap["worse"]], rival, features, worse)
        low = causes.floor(figures["groups"][gap["better"]], rival, features, better)
        parts = causes.split(gap["value"], level, high - low, figures["lasting_gap"]["high"])
        figures |= {"gap_with_equal_rows": level, "causes": parts, "cause": max(parts, key=parts.__getitem__)}
        figures["slices"] = slices.concentrations(features, worse, better, wrong)
    figures |= {"findings": findings.findings(figures), "advice": findings.advice(figures)}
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
    mistakes = {name: wrong[own[among[own]]] for name, own in members.items()}
    names = [name for name in members if len(mistakes[name]) >= least]
    if len(names) < 2:
        return {}
    hits, n = np.array([(mistakes[name].sum(), len(mistakes[name])) for name in names]).T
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
        "p_value": np.minimum(tests * intervals.p_values(hits, n, hits[b], n[b])[a], 1),
        "significant": low > 0,
    }
