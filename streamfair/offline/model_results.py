"""One model's figures over all the rows of a survey, and along them."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamfair import anomaly
from streamfair.events.outcomes import UNFAVORABLE
from streamfair.metrics import Counts, assess
from streamfair.metrics.measures import overall
from streamfair.metrics.registry import HEADLINE_RATES
from streamfair.metrics.results import AttributeResult, Figures
from streamfair.offline.survey import Survey
from streamfair.offline.trials import Model
from streamfair.results.evaluation import INCUMBENT, ModelResult, TrendPoint

_MAX_POINTS = 60  # along the stream
_SHORTEST_STRETCH = 250  # rows
_IS_OUTLIER = np.array([True, False, None])  # by label: unfavorable, favorable, none
# Measured on the approvals that have labels, these flatter a model that also approves others.
_UNVERIFIABLE = ("precision", "predictive_parity_difference")


def model_result(model: Model, survey: Survey, attribute: str, selective: bool) -> ModelResult:
    """`selective` says that only the incumbent's approvals have labels."""

    def count(name: str, rows: range) -> Counts:
        # A flag does not predict the label, so a detector has no accuracy.
        return survey.count(name, model.choices, rows, labeled=not model.flags_outliers)

    def judge(name: str, counts: Counts) -> AttributeResult:
        result = assess(name, counts, replace(model.policy, controls=()), selective)
        return _without_precision(result) if selective and model.name != INCUMBENT else result

    def headline(counts: Counts) -> Figures:
        rates = overall(counts, selective, model.policy).only(HEADLINE_RATES)
        gaps = judge(attribute, counts)
        return Figures({**rates.values, **gaps.values}, {**rates.intervals, **gaps.intervals})

    totals = {name: count(name, range(len(survey))) for name in survey.indexes}
    return ModelResult(
        settings=model.settings,
        uses_group_to_decide=model.uses_group_to_decide,
        headline=headline(totals[attribute]),
        attributes={name: judge(name, counts) for name, counts in totals.items()},
        trend=[TrendPoint(rows.stop, headline(count(attribute, rows))) for rows in _stretches(len(survey))],
        outliers=_outliers(model, survey, attribute) if model.flags_outliers else None,
    )


def _stretches(n_rows: int) -> list[range]:
    length = _SHORTEST_STRETCH
    while n_rows > _MAX_POINTS * length:
        length *= 2
    return [range(start, min(start + length, n_rows)) for start in range(0, n_rows, length)]


def _without_precision(result: AttributeResult) -> AttributeResult:
    def blanked(figures: Figures) -> dict[str, Any]:
        blanks = {name: None for name in _UNVERIFIABLE if name in figures.values}
        return {"values": {**figures.values, **blanks}, "intervals": {**figures.intervals, **blanks}}

    groups = {name: replace(own, **blanked(own)) for name, own in result.groups.items()}
    return replace(result, groups=groups, **blanked(result))


def _outliers(model: Model, survey: Survey, attribute: str) -> dict[str, Any]:
    index = survey.indexes[attribute]
    return anomaly.assess(
        model.choices.decision == UNFAVORABLE,
        model.choices.score,
        group=np.array(index.group_names())[survey.groups[attribute]],
        declared=index.declared_keys,
        base_scores=model.plain_scores,
        outliers=_IS_OUTLIER[survey.label],
    )
