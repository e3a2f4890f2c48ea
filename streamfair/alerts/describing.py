"""The figures of a breach: when it began, how wide it was at the alarm, and how wide it is now."""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.records import Breach
from streamfair.alerts.series import Evidence
from streamfair.alerts.target import Line, RuleTarget

_CURRENT_EVENTS = 500  # of the smaller group, on which the current gap rests


def describe_breach(
    target: RuleTarget, evidence: Evidence, pair: tuple[int, int], look: int, not_before: float, limit: float
) -> Breach:
    """The breach that a group and its comparator raise in a look.

    It starts at the point of the grid since which the pair stands the most standard errors past the limit.
    """
    grid = evidence.grid
    alarm = look - len(evidence.looks)
    starts, good, n = _counts_since(grid, pair, alarm)
    is_large = n.min(0) >= target.min_size
    began = grid.event[starts]
    is_candidate = is_large & (began >= min(not_before, began[is_large][-1]))
    best = np.where(is_candidate, standard_errors_past(target.line(limit), good, n), -np.inf).argmax()
    n = n[:, best]
    hits = target.measured(good[:, best], n)
    value = target.value(hits, n)
    _, low, high = target.gap(hits / evidence.dispersion[look], n / evidence.dispersion[look])
    return Breach(
        rule=target.rule.name,
        measure=target.rule.measure,
        scale=target.scale,
        attribute=target.attribute,
        group=target.names[pair[0]],
        against=target.names[pair[1]],
        value=value,
        interval=(low, high),
        start=grid.moment(starts[best]),
        raised=grid.moment(alarm),
        limit=limit,
        hits=int(hits[0]),
        n=int(n[0]),
        against_hits=int(hits[1]),
        against_n=int(n[1]),
        current=value,
    )


def current_gap(target: RuleTarget, grid: ChangePointGrid, breach: Breach) -> float | None:
    """The gap over the pair's latest events, which reach back no further than the start of the breach."""
    starts, good, n = _counts_since(grid, _pair(target, breach), -1)
    is_far_enough = (n.min(0) >= _CURRENT_EVENTS) | (grid.event[starts] <= breach.start.event)
    latest = np.flatnonzero(is_far_enough).max(initial=0)
    return target.value(target.measured(good[:, latest], n[:, latest]), n[:, latest])


def counts_since_alarm(
    target: RuleTarget, grid: ChangePointGrid, breach: Breach, end: int
) -> tuple[Array, Array] | None:
    """The pair's hits and n from the alarm to a point of the grid, if they are enough to compare."""
    starts, good, n = _counts_since(grid, _pair(target, breach), end)
    later = np.flatnonzero((grid.event[starts] >= breach.raised.event) & (n.min(0) >= target.min_size))
    if not len(later):
        return None
    return target.measured(good[:, later[0]], n[:, later[0]]), n[:, later[0]]


def _pair(target: RuleTarget, breach: Breach) -> tuple[int, int]:
    return target.names.index(breach.group), target.names.index(breach.against)


def _counts_since(grid: ChangePointGrid, pair: tuple[int, int], end: int) -> tuple[Array, Array, Array]:
    """The points before `end`, and the pair's hits and n since each, of shape (2, points)."""
    starts = grid.kept(end)[:-1]
    totals = grid.totals[:, list(pair)]
    hits, n = totals[..., [end]] - totals[..., starts]
    return starts, hits, n


def standard_errors_past(line: Line, hits: Array, n: Array) -> Array:
    """By how many a group is past a line. The first axis of the counts holds it and its comparator."""
    rate, other_rate = (hits + 0.5) / (n + 1)
    pooled = (hits.sum(0) + 0.5) / (n.sum(0) + 1)
    variance = pooled * (1 - pooled) * (1 / (n[0] + 1) + line.slope**2 / (n[1] + 1))
    score: Array = (line.floor(other_rate) - rate) / np.sqrt(variance)
    return score
