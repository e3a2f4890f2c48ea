"""The figures of a breach: when it began, how wide it was at the alarm, and how wide it is now."""

import numpy as np

from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.records import Breach
from streamfair.alerts.series import Evidence
from streamfair.alerts.target import RuleTarget, Stretches

_CURRENT_EVENTS = 500  # of the smaller group, on which the current gap rests


def describe_breach(
    target: RuleTarget, evidence: Evidence, pair: tuple[int, int], look: int, not_before: float, limit: float
) -> Breach:
    """The breach that a group and its comparator raise in a look.

    It starts at the point of the grid since which the pair stands the most standard errors past the limit.
    """
    grid = evidence.grid
    alarm = look - len(evidence.looks)
    stretches = target.stretches(grid, pair, alarm)
    is_large = stretches.n.min(0) >= target.min_size
    began = grid.event[stretches.starts]
    is_candidate = is_large & (began >= min(not_before, began[is_large][-1]))
    best = int(np.where(is_candidate, stretches.errors_past(target.line(limit)), -np.inf).argmax())
    value = stretches.value(best)
    _, low, high = stretches.gap(best, evidence.dispersion[look])
    hits, against_hits = stretches.hits(best) or (None, None)
    return Breach(
        rule=target.rule.name,
        measure=target.rule.measure,
        scale=target.scale,
        attribute=target.attribute,
        group=target.names[pair[0]],
        against=target.names[pair[1]],
        value=value,
        interval=(low, high),
        start=grid.moment(stretches.starts[best]),
        raised=grid.moment(alarm),
        limit=limit,
        hits=hits,
        n=round(stretches.n[0, best]),
        against_hits=against_hits,
        against_n=round(stretches.n[1, best]),
        current=value,
        adjusted_for=target.adjusted_for,
    )


def current_gap(target: RuleTarget, grid: ChangePointGrid, breach: Breach) -> float | None:
    """The gap over the pair's latest events, which reach back no further than the start of the breach."""
    stretches = target.stretches(grid, _pair(target, breach), -1)
    reaches_start = grid.event[stretches.starts] <= breach.start.event
    is_far_enough = (stretches.n.min(0) >= _CURRENT_EVENTS) | reaches_start
    return stretches.value(int(np.flatnonzero(is_far_enough).max(initial=0)))


def since_alarm(
    target: RuleTarget, grid: ChangePointGrid, breach: Breach, end: int
) -> tuple[Stretches, int] | None:
    """The pair's stretch from the alarm to a point of the grid, if it has enough events to compare."""
    stretches = target.stretches(grid, _pair(target, breach), end)
    is_later = grid.event[stretches.starts] >= breach.raised.event
    later = np.flatnonzero(is_later & (stretches.n.min(0) >= target.min_size))
    return (stretches, int(later[0])) if len(later) else None


def _pair(target: RuleTarget, breach: Breach) -> tuple[int, int]:
    return target.names.index(breach.group), target.names.index(breach.against)
