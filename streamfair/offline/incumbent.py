"""The user's own model, and other cut-offs on its score."""

from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP
from streamfair.config import PRODUCTION, Config
from streamfair.errors import InputError
from streamfair.events.outcomes import FAVORABLE, UNFAVORABLE
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.comparison import Comparison
from streamfair.offline import probable
from streamfair.offline.survey import Choices, Survey
from streamfair.offline.trials import Model
from streamfair.results.evaluation import INCUMBENT

COMMON_CUT_OFF = "common cut-off"
_MAX_CUT_OFFS = 500  # that are tried


def top(n: int, *rankings: Array) -> Array:
    """The decisions that favor the `n` highest. Later rankings break the ties, and in the end lots do."""
    lots = np.random.default_rng(0).random(len(rankings[0]))
    highest_first = np.lexsort([lots, *reversed(rankings)])[::-1]
    decisions = np.zeros(len(lots), np.int8)
    decisions[highest_first[:n]] = FAVORABLE
    return decisions


def find_incumbent(config: Config, survey: Survey, selection_rate: float | None) -> Model:
    """The file's own decisions. A bare score is cut at `selection_rate`, or the share of good labels."""
    model = Model(INCUMBENT, survey.stream, config.policy(PRODUCTION))
    score = config.fields.scored
    ranking = model.ranking
    if score is None or ranking is None:
        return model
    if not np.isfinite(ranking).any():
        raise InputError(f"{score.path!r} holds no numbers. Name the model's score with --score.")
    if config.fields.decision:
        # The decisions show which end of the score is the favorable one.
        is_high = _goes_with(ranking, survey.stream.decision)
        return replace(model, policy=replace(model.policy, high_scores_favor=is_high))
    if score.cut_off is not None:
        return model
    labels = survey.label[survey.label != NO_LABEL]
    if not len(labels) or not _goes_with(ranking, survey.label):
        raise InputError(
            f"High values of {score.path!r} do not go with favorable labels. Say which scores are favorable, "
            "with --favorable-below X or --favorable-above X."
        )
    n = round(len(survey) * (selection_rate or float(labels.mean())))
    return replace(model, choices=Choices(top(n, ranking), survey.stream.score))


def _goes_with(ranking: Array, outcomes: Array) -> bool:
    """Whether the favorable outcomes have the higher scores."""
    good, bad = (ranking[(outcomes == code) & np.isfinite(ranking)] for code in (FAVORABLE, UNFAVORABLE))
    return not (len(good) and len(bad)) or bool(good.mean() >= bad.mean())


def common_cut_off(incumbent: Model, survey: Survey, attribute: str, min_ratio: float) -> Model | None:
    """One cut-off for everyone on the incumbent's score, as near to its selection rate as `min_ratio` allows.

    Some cut-off always does, if only by selecting everyone with a score. Failing that, it is the best one.
    """
    ranking = incumbent.ranking
    if ranking is None:
        return None
    scores = ranking[np.isfinite(ranking)]
    cuts = np.unique(np.quantile(scores, np.linspace(0, 1, _MAX_CUT_OFFS), method="lower"))
    rates = np.array(_group_rates(cuts, ranking, incumbent, survey, attribute))
    if len(rates) < 2:
        return None
    ratios = rates.min(0) / np.maximum(rates.max(0), np.finfo(float).tiny)
    distances = np.abs(_shares_from(cuts, ranking) - incumbent.choices.decision.mean())
    cut = cuts[np.where(ratios >= min(min_ratio, ratios.max()), distances, np.inf).argmin()]
    words = f"{cut:g} or more" if incumbent.policy.high_scores_favor else f"{-cut:zg} or less"
    return replace(
        incumbent,
        name=COMMON_CUT_OFF,
        choices=Choices((ranking >= cut).view(np.int8), incumbent.choices.score),
        cut_off=f"scores of {words} as favorable",
    )


def _group_rates(
    cuts: Array, ranking: Array, incumbent: Model, survey: Survey, attribute: str
) -> list[Array]:
    """For each group that is compared, its selection rate at each cut-off."""
    if attribute in survey.probable:
        counts = survey.count(attribute, incumbent.choices, range(len(survey)))
        names = probable.compared_names(Comparison(attribute, counts, incumbent.policy, selective=False))
        rates = probable.rates_from(cuts, ranking, survey, attribute)
        return [rates[name] for name in names]
    groups = survey.indexes[attribute].compared[survey.groups[attribute]]
    sizes = np.bincount(groups)
    compared = [
        row for row in range(FIRST_GROUP, len(sizes)) if sizes[row] >= incumbent.policy.min_group_size
    ]
    return [_shares_from(cuts, ranking[groups == row]) for row in compared]


def _shares_from(cuts: Array, ranking: Array) -> Array:
    """For each cut-off, the share of the scores at or above it."""
    return 1 - np.searchsorted(np.sort(ranking), cuts) / len(ranking)
