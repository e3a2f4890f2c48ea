"""Gaps between the groups of a sample, in mistakes and in favorable outcomes, and where they are widest."""

from collections.abc import Mapping

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.tables import columns_of
from streamfair.diagnosis.figures import ErrorGaps, ErrorRate, Gap, Rate, Selection, Subpopulation
from streamfair.diagnosis.sample import Sample
from streamfair.events.values import coded
from streamfair.explain import SegmentSearch
from streamfair.metrics import intervals
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import comparisons
from streamfair.metrics.segments import Condition, Segment, describe

_RATES_TESTED = 3  # three kinds of error, or three sources of favorable outcomes
_MAX_FOUND = 3
_MIN_ROWS = 15  # of each group in a subpopulation


def widest_gap(compared: Mapping[str, Array], is_bad: Array, among: Array, least: int) -> Gap | None:
    """The pair whose gap is most surely wide. The bounds hold for all pairs and three rates at once."""
    outcomes = {name: is_bad[rows[among[rows]]] for name, rows in compared.items()}
    names = [name for name in compared if len(outcomes[name]) >= least]
    if len(names) < 2:
        return None
    hits = np.array([outcomes[name].sum() for name in names])
    n = np.array([len(outcomes[name]) for name in names])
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


def selection(sample: Sample, favorable: Array, least: int, searches: bool = True) -> Selection | None:
    """Each group's share of favorable outcomes, or None if there are not two groups to compare."""
    compared = sample.rows_by_group(least)
    gap = widest_gap(compared, ~favorable, np.ones(len(sample), bool), least)
    if gap is None:
        return None
    rates = {name: Rate(len(rows), favorable[rows].mean()) for name, rows in sorted(compared.items())}
    segments = _search(sample, favorable, np.ones(len(sample), bool), None, least) if searches else []
    worse, better = (np.asarray(rates[name].rate) for name in (gap.worse, gap.better))
    return Selection(rates, gap, float(divide(worse, better)), segments)


def error_gaps(sample: Sample, wrong: Array, least: int) -> ErrorGaps | None:
    """The gaps in the mistakes on a labeled sample, or None if there are not two groups to compare."""
    compared = sample.rows_by_group(least)
    gap = widest_gap(compared, wrong, np.ones(len(sample), bool), least)
    if gap is None:
        return None
    others = {
        "false_positive_rate": widest_gap(compared, wrong, ~sample.y, least),
        "false_negative_rate": widest_gap(compared, wrong, sample.y, least),
    }
    errors = {name: ErrorRate(len(rows), wrong[rows].mean()) for name, rows in sorted(compared.items())}
    return ErrorGaps(errors, gap, others, _subpopulations(sample, wrong, gap) if gap.significant else [])


def _subpopulations(sample: Sample, wrong: Array, gap: Gap) -> list[Subpopulation]:
    is_worse = sample.is_member(gap.worse)
    found = []
    for segment in _search(sample, ~wrong, is_worse | sample.is_member(gap.better), gap.better, _MIN_ROWS):
        worse = ErrorRate(segment.n, 1 - segment.selection_rate)
        better = ErrorRate(segment.against_n, 1 - segment.against_selection_rate)
        width = worse.error - better.error
        share = segment.n / is_worse.sum()
        description = " and ".join(_condition(*item) for item in segment.where.items())
        found.append(Subpopulation(description, worse, better, width, share, share * width / gap.value))
    return found


def _condition(column: str, condition: Condition) -> str:
    return f"{column} = {condition}" if isinstance(condition, str) else describe(column, condition)


def _search(
    sample: Sample, favorable: Array, among: Array, reference: str | None, least: int
) -> list[Segment]:
    columns = {str(name): column for name, column in columns_of(sample.X).items()}
    groups = coded(np.where(among, sample.groups, len(sample.names)), [*sample.names, None])
    found = SegmentSearch(columns, favorable).run(
        groups, reference=reference, min_size=least, declared=sample.names
    )
    return list(found.segments[:_MAX_FOUND])
