"""The diagnosis: from a table to its gaps, their causes and what to do."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamfair.base.events import MISSING
from streamfair.base.validation import check_range
from streamfair.diagnosis import findings, gaps, noise
from streamfair.diagnosis.figures import ErrorGaps, Figures, Selection, Source, Study
from streamfair.diagnosis.proxies import Proxies
from streamfair.diagnosis.sample import Sample, draw_sample
from streamfair.diagnosis.study import obstacle, study
from streamfair.errors import InputError

_STUDY_KEYS = [field.encode_name for field in msgspec.structs.fields(Study)]


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. Printing it gives the findings and the advice."""

    _figures: Figures

    @property
    def cause(self) -> str | None:
        """`"too_few_rows"`, `"model"`, `"noise"`, or None when the classifier has no error gap."""
        study = self._figures.study
        return None if study is None else study.cause

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON. Rates are shares of 1, and what is undefined is None.

        ::

          rows          how many were used
          sampled_from  how many they were drawn from, or None if all were used
          unlabeled, unknown     rows set aside for having neither label nor decision, or no group
          left_out      {name: n} of the groups too small to compare
          selection     {decisions, labels, classifier}, as far as there are such outcomes, each {
              groups: {name: {n, rate}}     the share of favorable outcomes
              gap, ratio                    like the gap below; the worse group has the lower rate
              segments}                     as in `audit --explain`; the classifier's are not sought
          decision_errors        {groups: {name: {n, error}}, gap, other_gaps, slices} of yours, or None
          classifier    its name. Without labels, this and the keys down to slices are None.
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
          proxies_together       {group, strength, auc, rows, features: [{feature, share}]} on held-out rows
          findings      [sentence]
          advice        [{action, text}], most useful first
                            action is collect_rows, add_features, change_model, review_segment,
                            review_selection, review_errors or none
        """
        # The round trip turns NumPy's numbers into Python's, and NaN into None.
        encoded = msgspec.json.encode(self._figures, enc_hook=lambda value: value.tolist())
        figures = msgspec.json.decode(encoded, type=dict[str, Any])
        study: dict[str, Any] = figures.pop("study") or dict.fromkeys(_STUDY_KEYS)
        return figures | study

    def __str__(self) -> str:
        return "\n".join([*self._figures.findings, *(step.text for step in self._figures.advice)])


def diagnose(
    X: Any,
    y: Any = None,
    *,
    group: Any,
    decision: Any = None,
    declared: Iterable[Any] = (),
    classifier: Any = None,
    min_group_size: int = 30,
    max_rows: int = 300_000,
    seed: int = 0,
    progress: Callable[[float], object] = lambda share: None,
) -> Diagnosis:
    """Say where and why one group fares worse, in your decisions, the labels or a classifier's predictions.

    With labels, fresh copies of the classifier are trained about 50 times on parts of the table, and each
    row is predicted only by copies that never saw it.

    Parameters
    ----------
    X
        The features: a frame, an Arrow table, a 2-D array or a dict of columns. Leave the group out.
    y
        True where the label is favorable. Rows with neither a label nor a decision are set aside.
    group
        Each row's group; a tuple is an intersection. Rows with no group, or with a non-answer such as
        "unknown", are set aside.
    decision
        True where your own decision was favorable. With it, the labels may be left out.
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
    sample = draw_sample(X, y, decision, group, declared, max_rows, rng)
    least = max(min_group_size, noise.NEIGHBORS + 1)
    decided = sample.only(sample.decisions != MISSING)
    labeled = sample.only(sample.labels != MISSING)

    selection: dict[Source, Selection | None] = {
        "decisions": gaps.selection(decided, decided.decisions == 1, least),
        "labels": gaps.selection(labeled, labeled.y, least),
    }
    if decision is not None and selection["decisions"] is None:
        raise InputError(f"A diagnosis needs two groups with at least {least} decisions each.")
    found = None
    not_studied = obstacle(labeled, least)
    if not_studied is None:
        found, predicted = study(labeled, classifier, least, rng, progress)
        selection["classifier"] = gaps.selection(labeled, predicted, least, searches=False)
    elif decision is None:
        raise InputError(not_studied)

    proxies = Proxies(sample)
    judged = labeled if decision is None else decided
    counts = np.bincount(judged.groups, minlength=len(sample.names))
    sizes = dict(zip(sample.names, counts.tolist(), strict=True))
    figures = Figures(
        rows=len(sample),
        sampled_from=sample.n_usable if sample.n_usable > len(sample) else None,
        unlabeled=sample.n_unlabeled,
        unknown=sample.n_unknown,
        left_out={name: size for name, size in sizes.items() if size < least},
        study=found,
        selection={source: own for source, own in selection.items() if own is not None},
        decision_errors=_decision_errors(labeled.only(labeled.decisions != MISSING), least),
        proxies=proxies.alone(),
        proxies_together=proxies.together(),
    )
    figures.findings = findings.findings(figures)
    if y is not None and not_studied:
        figures.findings.append(f"No classifier was trained. {not_studied}")
    figures.advice = findings.advice(figures)
    progress(1.0)
    return Diagnosis(figures)


def _decision_errors(sample: Sample, least: int) -> ErrorGaps | None:
    """Mistakes cannot be measured unless both favorable and unfavorable decisions have labels."""
    if np.bincount(sample.decisions, minlength=2).min() < least:
        return None
    return gaps.error_gaps(sample, sample.decisions != sample.labels, least)
