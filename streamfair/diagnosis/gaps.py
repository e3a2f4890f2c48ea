"""Gaps between the groups of a sample, in mistakes and in favorable outcomes, and where they are widest."""

from collections.abc import Mapping

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.tables import columns_of
from streamfair.diagnosis.figures import ErrorGaps, ErrorRate, Gap, Rate, Selection
from streamfair.diagnosis.sample import Sample
from streamfair.diagnosis.subpopulations import concentrations
from streamfair.events.values import coded
from streamfair.explain import SegmentSearch
from streamfair.metrics import intervals
from streamfair.metrics.rates import divide
from streamfair.metrics.rules import comparisons
from streamfair.metrics.segments import Segment

_RATES_TESTED = 3  # three kinds of error, or three sources of favorable outcomes
_MAX_FOUND = 3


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
    segments = _segments(sample, favorable, least) if searches else []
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
    subpopulations = []
    if gap.significant:
        worse = sample.is_member(gap.worse)
        subpopulations = concentrations(sample.features, worse, sample.is_member(gap.better), wrong)
    return ErrorGaps(errors, gap, others, subpopulations)


def _segments(sample: Sample, favorable: Array, least: int) -> list[Segment]:
    columns = {str(name): column for name, column in columns_of(sample.X).items()}
    groups = coded(sample.groups, sample.names)
    found = SegmentSearch(columns, favorable).run(groups, min_size=least, declared=sample.names)
    return list(found.segments[:_MAX_FOUND])
