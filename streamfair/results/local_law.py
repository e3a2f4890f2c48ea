"""The tables of New York City's Local Law 144 (6 RCNY 5-301)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.values import literal_key
from streamfair.metrics import Counts
from streamfair.metrics import counts as c
from streamfair.metrics.amounts import histograms as amount_histograms
from streamfair.metrics.findings import with_nulls
from streamfair.metrics.rates import RATES, divide, rate_ratio
from streamfair.results.assessment import POOLED, pool
from streamfair.results.history import HistoryRange
from streamfair.state.histograms import merge_histograms

_SMALL_PERCENT = 2  # of the decisions, under which the law lets a category be left out of the ratios


@dataclass(frozen=True)
class Category:
    """One row. The scoring rate is the share of its scores strictly on the favorable side of the median."""

    n: int
    share: float | None
    under_2_percent: bool
    selected: int | None
    scored: int
    beyond_median: int
    selection_rate: float | None
    impact_ratio: float | None
    scoring_rate: float | None
    scoring_impact_ratio: float | None


@dataclass(frozen=True)
class LawTable:
    """One attribute's categories. Each ratio divides by the highest rate.

    The median is of everyone's scores, those of unknown category included. It and the scoring rates are
    estimates unless `scores_are_exact`, because old days keep only a few quantiles of their scores.
    """

    median: float | None
    favorable_side: Literal["above", "below"]
    scores_are_exact: bool
    excludes_under_2_percent: bool
    unknown: int
    overflow: int
    groups: Mapping[str, Category]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def local_law_144(
    period: HistoryRange, slice_name: str = POOLED, exclude_small: bool = False
) -> dict[str, LawTable]:
    """The table of each attribute. With `exclude_small`, a category under 2% gets no ratio and sets none.

    The law counts applicants by their stated category, so weights and probabilities give no table.
    """
    config = period.config
    model = config.models[0]
    policy = config.policy(model)
    amount = None if config.fields.scored else policy.amount  # It stands in for a score.
    favors_high = amount.high_is_favorable if amount else policy.high_scores_favor
    spec = config.monitor_spec(model)
    tables = {}
    for name, counts in pool(config, period.tables, model, slice_name).items():
        if spec.weighted or spec.probable_part(name):
            continue
        histograms = [
            pair
            for (own_slice, attribute), groups in period.scores.items()
            if attribute == name and slice_name in (POOLED, own_slice)
            for pair in groups.items()
        ]
        if policy.amount and _has_large_offset(counts):
            histograms = []
        median, beyond = _split_at_median(histograms, favors_high)
        scored = Counter[str | None]()
        for group, scores in histograms:
            scored[literal_key(group)] += int(scores["n"].sum())
        sizes = counts.cells[:, c.DECISIONS].sum(1)
        tables[name] = LawTable(
            median=median,
            favorable_side="above" if favors_high else "below",
            scores_are_exact=period.scores_are_exact,
            excludes_under_2_percent=exclude_small,
            unknown=int(sizes[c.UNKNOWN]),
            overflow=int(sizes[c.OVERFLOW]),
            groups=_categories(counts, beyond, scored, exclude_small, policy.has_decisions),
        )
    return tables


def _has_large_offset(counts: Counts) -> bool:
    """Whether the amounts differ too little for their size, so that four digits cannot find their median."""
    everyone = amount_histograms.pool(amount_histograms.read_histograms(counts.sums).values())
    return everyone is not None and bool(np.isnan(everyone.quantiles(np.array([0.5]), n=1)).any())


def _split_at_median(
    histograms: Sequence[tuple[str, Array]], favors_high: bool
) -> tuple[float | None, Counter[str | None]]:
    """Everyone's median, and by the key of each group, the number of scores on its favorable side."""
    beyond = Counter[str | None]()
    everyone = merge_histograms(scores for _, scores in histograms)
    # By a stray time, a revision may take back a score from before the attribute was added.
    everyone = everyone[everyone["n"] > 0]
    if not len(everyone):
        return None, beyond
    ranks = everyone["n"].cumsum()
    # No score lies between the two middle ones, so comparing with them is comparing with the median.
    middle = everyone["score"][np.searchsorted(ranks, [(ranks[-1] + 1) // 2, ranks[-1] // 2 + 1])]
    for group, scores in histograms:
        is_beyond = scores["score"] > middle[0] if favors_high else scores["score"] < middle[1]
        beyond[literal_key(group)] += int(scores["n"][is_beyond].sum())
    # The histograms hold single precision, which is enough to get the four digits back.
    median = c.round_scores(middle.astype(float)).mean()
    return float(f"{median:.10g}"), beyond


def _categories(
    counts: Counts,
    beyond: Counter[str | None],
    n_scored: Counter[str | None],
    exclude_small: bool,
    has_decisions: bool,
) -> dict[str, Category]:
    names = counts.groups[c.FIRST_GROUP :]
    cells = counts.cells[c.FIRST_GROUP :]
    total = counts.cells[:, c.DECISIONS].sum()
    selected, n = RATES["selection_rate"].counts(cells)
    scored = np.array([n_scored[literal_key(name)] for name in names], float)
    better = np.array([beyond[literal_key(name)] for name in names], float)
    is_small = 100 * n < _SMALL_PERCENT * total
    has_ratio = ~is_small if exclude_small else np.ones(len(names), bool)
    shares = with_nulls(divide(n, total))
    selection_rates, impact_ratios = _rates_and_ratios(
        selected, n if has_decisions else np.zeros(len(n)), has_ratio
    )
    scoring_rates, scoring_ratios = _rates_and_ratios(better, scored, has_ratio)
    return {
        names[row]: Category(
            n=int(n[row]),
            share=shares[row],
            under_2_percent=bool(is_small[row]),
            selected=int(selected[row]) if has_decisions else None,
            scored=int(scored[row]),
            beyond_median=int(better[row]),
            selection_rate=selection_rates[row],
            impact_ratio=impact_ratios[row],
            scoring_rate=scoring_rates[row],
            scoring_impact_ratio=scoring_ratios[row],
        )
        for row in sorted(range(len(names)), key=lambda row: names[row].casefold())
    }


def _rates_and_ratios(
    hits: Array, n: Array, has_ratio: Array
) -> tuple[list[float | None], list[float | None]]:
    rates = divide(hits, n)
    ratios = np.full(len(n), np.nan)
    rows = np.flatnonzero(has_ratio & (n > 0))
    if len(rows) > 1:
        highest = rows[rates[rows].argmax()]
        ratios[rows] = rate_ratio(hits[rows], n[rows], hits[highest], n[highest])
    return with_nulls(rates), with_nulls(ratios)
