"""Quantile sketches that forget: for each feature and group, KNOTS values of equal weight, in order.

A block of new values is merged in, and KNOTS are picked again at evenly spaced ranks. Knots are always
values that occurred, so ties stay exact and one wild value disturbs no other knot. Old values fade slowly,
or at once when a block shows that the distribution has shifted.
"""

import math

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY
from streamfair.base.jit import jit, kernel

_BITS = 8
KNOTS = 2**_BITS
BLOCK = 500  # events between updates
MIN_WEIGHT = 50  # values of a group before it is repaired
_FLOOR = 400  # weight that a sketch keeps until new values replace it, so that a rare group has enough
_CRITICAL = 2.3  # chance passes this once in 20,000 blocks

SKETCH = np.dtype([("weight", "f8"), ("knots", "f8", KNOTS)])


@jit
def merge(sketches: Array, block: Array, order: Array, groups: Array, fade: float, offset: float) -> None:
    """Teach `sketches` (features, groups) a block (features, events), whose rows `order` sorts.

    The picks start `offset` of a step into the ranks. Varying it between blocks keeps them from drifting.
    """
    n_groups = sketches.shape[1]
    fresh = np.empty((n_groups, BLOCK))
    sizes = np.zeros(n_groups, np.intp)
    old = np.empty(KNOTS)
    for f in range(len(block)):
        for i in order[f]:
            if groups[i] >= 0 and CATEGORY < block[f, i] < np.inf:
                fresh[groups[i], sizes[groups[i]]] = block[f, i]
                sizes[groups[i]] += 1
        for g in range(n_groups):
            sketch = sketches[f, g]
            n = sizes[g]
            weight = max(sketch["weight"] * fade, min(sketch["weight"], _FLOOR - n))
            if n:
                if weight > MIN_WEIGHT and _shifted(sketch["knots"], weight, fresh[g, :n]):
                    weight = max(MIN_WEIGHT - n, 0.0)
                _pick(sketch["knots"], weight, fresh[g, :n], offset, old)
            sketch["weight"] = weight + n
            sizes[g] = 0


@kernel
def _shifted(knots: Array, weight: float, fresh: Array) -> bool:
    """Whether sorted new values differ from a sketch beyond doubt (Kolmogorov-Smirnov)."""
    n = len(fresh)
    below = 0
    up_to = 0
    limit = _CRITICAL * math.sqrt(1 / n + 1 / weight)
    if limit >= 1:  # No two distributions are that far apart.
        return False
    for k in range(KNOTS):
        while below < n and fresh[below] < knots[k]:
            below += 1
        while up_to < n and fresh[up_to] <= knots[k]:
            up_to += 1
        if max(below / n - (k + 1) / KNOTS, k / KNOTS - up_to / n) > limit:
            return True
    return False


@kernel
def _pick(knots: Array, weight: float, fresh: Array, offset: float, old: Array) -> None:
    """Replace the knots by evenly ranked picks from themselves and from sorted new values."""
    for k in range(KNOTS):
        old[k] = knots[k]
    n = len(fresh)
    next_old = 0 if weight else KNOTS
    next_fresh = 0
    passed = 0.0  # the weight of the values up to `value`
    value = 0.0
    for k in range(KNOTS):
        while passed < (k + offset) * (weight + n) / KNOTS and (next_old < KNOTS or next_fresh < n):
            if next_fresh == n or (next_old < KNOTS and old[next_old] <= fresh[next_fresh]):
                value = old[next_old]
                passed += weight / KNOTS
                next_old += 1
            else:
                value = fresh[next_fresh]
                passed += 1
                next_fresh += 1
        knots[k] = value


@jit
def aim(sketches: Array, voters: Array, targets: Array) -> None:
    """Set each feature's target to the median, knot by knot, of those `voters` that have enough values.

    A target that starts with NaN leaves its feature as it is.
    """
    votes = np.empty(voters.shape[1])
    for f in range(len(targets)):
        binary = True
        for k in range(KNOTS):
            n = 0
            for g in voters[f]:
                if sketches[f, g]["weight"] >= MIN_WEIGHT:
                    vote = sketches[f, g]["knots"][k]
                    at = n
                    n += 1
                    binary &= vote == 0 or vote == 1
                    while at and votes[at - 1] > vote:  # an insertion sort
                        votes[at] = votes[at - 1]
                        at -= 1
                    votes[at] = vote
            targets[f, k] = votes[(n - 1) // 2] / 2 + votes[n // 2] / 2 if n else np.nan
        if binary:  # moving 0 and 1 to values of each group's own would give the group away
            targets[f, 0] = np.nan


@kernel
def _count_below(knots: Array, value: float) -> int:
    """A binary search with no branch to mispredict."""
    count = 0
    for bit in range(_BITS - 1, -1, -1):
        count += (knots[count + (1 << bit) - 1] < value) << bit
    return int(count + (knots[count] < value))


@kernel
def repair(
    sketches: Array, targets: Array, values: Array, groups: Array, level: float, start: int, stop: int
) -> None:
    """Move some columns of `values` (features, events) toward the target's value at the same rank."""
    for f in range(len(values)):
        target = targets[f]
        if math.isnan(target[0]):
            continue
        for i in range(start, stop):
            x = values[f, i]
            known = 0 <= groups[i] < sketches.shape[1] and sketches[f, groups[i]]["weight"] >= MIN_WEIGHT
            if not (known and CATEGORY < x < np.inf):
                continue
            knots = sketches[f, groups[i]]["knots"]
            k = _count_below(knots, x)
            if k < KNOTS and knots[k] == x:  # the middle of the tied ranks
                end = _count_below(knots, np.nextafter(x, math.inf))
                goal = target[(k + end - 1) // 2]
            elif k == 0 or k == KNOTS:  # beyond the knots, distances are kept
                goal = target[max(k - 1, 0)] + (x - knots[max(k - 1, 0)])
            else:
                goal = target[k - 1] + (target[k] - target[k - 1]) * (
                    (x - knots[k - 1]) / (knots[k] - knots[k - 1])
                )
            values[f, i] = (1 - level) * x + level * goal if goal != x else x
