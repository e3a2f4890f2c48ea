"""Whom each group is compared with in the coming period.

Any choice that sees no outcome of that period is valid, and a good one makes alarms come sooner.
"""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.comparators import NO_COMPARATOR
from streamfair.alerts.target import RuleTarget
from streamfair.metrics.contrasts import Contrast

_ANCHOR_SHARE = 0.25  # of the largest group's size, under which an anchor is replaced
_DOUBT = 2  # standard errors by which a group's lead is lowered


def choose_anchor(anchor: int, sizes: Array, allowed: Array) -> int:
    """The group that the others are compared with by default: the reference, or a large group."""
    if not allowed.any():
        return NO_COMPARATOR
    sizes = np.where(allowed, sizes, -1)
    if anchor != NO_COMPARATOR and sizes[anchor] >= _ANCHOR_SHARE * sizes.max():
        return anchor
    return int(sizes.argmax())


def choose_comparators(
    targets: Sequence[RuleTarget],
    allowed: Array,
    anchor: int,
    sizes: Array,
    present: Array,
    lately: Contrast,
    center: float,
) -> Array:
    """Each group's comparator: the anchor, unless evidence would come faster from the group that leads.

    `lately` holds how each group has fared against its `present` comparator.
    """
    chosen = np.full(len(sizes), anchor)
    if anchor == NO_COMPARATOR:
        return chosen
    rivals = allowed & (np.arange(len(sizes)) != anchor)
    if not rivals.any():
        chosen[anchor] = NO_COMPARATOR
        return chosen
    gap = np.nan_to_num(lately.mean - lately.other_mean)
    gap[anchor] = 0
    level = center + gap + np.where(present == NO_COMPARATOR, 0, gap[present])
    level[anchor] = center
    is_known = rivals & (lately.size >= targets[0].min_size)
    doubted = np.where(is_known, level - _DOUBT * np.sqrt(lately.gap_variance()), -np.inf)
    leader = int(doubted.argmax())
    second = int(np.where(rivals, sizes, -1).argmax())
    chosen[anchor] = second
    if doubted[leader] <= center:
        return chosen

    def speed(other: Array | int, other_level: Array) -> Array:
        lines = [target.line(target.limit) for target in targets]
        shortfall = np.max([line.floor(other_level) for line in lines], axis=0) - level
        promised: Array = np.maximum(shortfall, 0) ** 2 / (1 / (sizes + 1) + 1 / (sizes[other] + 1))
        return promised

    is_faster = speed(leader, doubted[leader]) > speed(chosen, level[chosen])
    return np.where(is_faster & (sizes > 0), leader, chosen)
