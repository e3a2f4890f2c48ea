"""Notice where people lack a stage's or a named outcome's value, since they could be its failures."""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.values import literal_key
from streamfair.metrics import counts as c
from streamfair.metrics.counts import Counts
from streamfair.metrics.obstacles import Obstacle, is_uneven

_BULK = 0.5  # the share of those who reached a stage that may have no outcome in it
_ROUNDING = 0.5  # of a person, which the shares of probable groups can leave over


def blank_obstacles(
    counted: Counts, before: Counts, is_later_stage: bool, least: int, remedy: str
) -> list[Obstacle]:
    """`before` counts the previous stage, whose passes reach this one, or else everyone."""
    reached = before.held[:, c.FAVORABLE] if is_later_stage else before.sizes
    expected = reached[c.FIRST_GROUP :]
    blank = np.maximum(expected - _by_name(before.groups[c.FIRST_GROUP :], counted, counted.sizes), 0)
    return _obstacles(blank, expected, counted, is_later_stage, least, remedy)


def reach_obstacles(
    counted: Counts, reach: Counts, is_later_stage: bool, least: int, remedy: str
) -> list[Obstacle]:
    """`reach` counts those who reached it, where to have an outcome is favorable and a blank is not."""
    blank = reach.held[c.FIRST_GROUP :, c.UNFAVORABLE]
    return _obstacles(blank, reach.sizes[c.FIRST_GROUP :], counted, is_later_stage, least, remedy)


def awaited_obstacles(
    counted: Counts, before: Counts, reach: Counts, least: int, remedy: str
) -> list[Obstacle]:
    """Where a blank in `reach` may have been filled in since, as the totals `counted` and `before` show."""
    groups = reach.groups[c.FIRST_GROUP :]
    passes = _by_name(groups, before, before.held[:, c.FAVORABLE])
    still_blank = np.maximum(passes - _by_name(groups, counted, counted.sizes), 0)
    blank = np.minimum(reach.held[c.FIRST_GROUP :, c.UNFAVORABLE], still_blank)
    return _obstacles(blank, reach.sizes[c.FIRST_GROUP :], counted, False, least, remedy)


def _obstacles(
    blank: Array, expected: Array, counted: Counts, is_later_stage: bool, least: int, remedy: str
) -> list[Obstacle]:
    if blank.sum() < _ROUNDING:
        return []
    if is_later_stage and blank.sum() > _BULK * expected.sum():
        cause = "Most of those who reached it have no outcome there"
    elif is_uneven(blank, expected, least):
        cause = "One group has no outcome there far more often than the others"
    elif not counted.held[:, c.UNFAVORABLE].any():
        cause = "No one failed it, but some have no outcome there"
    else:
        return []
    return [Obstacle("missing_outcomes", f"{cause}, and they could be its failures. {remedy}")]


def _by_name(groups: tuple[str, ...], counts: Counts, column: Array) -> Array:
    """Each table spells a group as it first came there."""
    by_key = dict(zip(map(literal_key, counts.groups), column, strict=True))
    return np.array([by_key.get(literal_key(name), 0) for name in groups], float)
