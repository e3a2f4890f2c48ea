"""Whom each group is compared with in a look, chosen from earlier looks only.

Any such choice is valid while the rule holds for every pair, and one opponent a group keeps the work linear.
A good choice only makes alarms come sooner.
"""

import numpy as np

from streamfair._columns.arrays import Array

EMPTY = -1e300  # the logarithm of nothing, finite so that sums with it stay defined
_MEMORY = 1_000  # a group's own events, for its recent rate
_PRESENCE = 32  # looks, for its recent size
FADED = 4


def recent(
    carried: Array, hits: Array, n: Array, totals: Array, numbers: Array
) -> tuple[Array, Array, Array]:
    """Each group's recent rate, the events behind it, and its recent size, before each look.

    `totals` and `numbers` count each group's events, and the looks, before each look and after the last.
    `carried`, of shape (groups, FADED), holds the logarithms of the fading sums and is updated.
    """
    expected = n * (hits.sum(1, keepdims=True) / n.sum(1, keepdims=True))
    amounts = np.stack([hits, expected, n, n], -1)
    clocks = np.repeat(totals[..., None] / _MEMORY, FADED, -1)
    clocks[..., -1] = numbers[:, None] / _PRESENCE
    fresh = np.log(amounts, out=np.full(amounts.shape, EMPTY), where=amounts > 0) + clocks[1:]
    logs = np.logaddexp.accumulate(np.concatenate([carried[None], fresh]))
    carried[:] = logs[-1]
    hits, expected, n, size = np.exp(logs[:-1] - clocks[:-1]).transpose(2, 0, 1) + 1e-9
    # A small group's events are old, so its rate is carried to today's base rate, which a large group knows.
    base = np.take_along_axis(expected / n, size.argmax(1, keepdims=True), 1)
    return np.clip(base * (hits + 0.5) / (expected + 0.5), 1e-3, 1 - 1e-3), n, size


def choose(rate: Array, n: Array, size: Array, allowed: Array, slope: float, offset: float) -> Array:
    """The opponent of each group in each look, or -1.

    It is the largest other group, unless evidence would come faster from the one with the highest rate, or
    from the largest of those above the average.
    """
    looks, rows = np.arange(len(rate))[:, None], np.arange(rate.shape[1])

    def best_other(merit: Array) -> tuple[Array, Array]:
        merit = np.where(allowed, merit, -np.inf)
        best = merit.argmax(1, keepdims=True)
        other = np.where(rows == best, np.where(rows == best, -np.inf, merit).argmax(1, keepdims=True), best)
        excess = np.maximum(slope * rate[looks, other] - offset - rate, 0)
        return other, excess**2 / (1 / size + slope**2 / size[looks, other])

    largest, steady = best_other(size)
    highest, keen = best_other(rate - np.sqrt(rate * (1 - rate)) * (1.5 / np.sqrt(n) + 0.3 / np.sqrt(size)))
    opponent = np.where(keen > steady, highest, largest)
    if len(rows) > 2:  # The largest groups may all have fallen, while the highest is too small to tell.
        above = rate * size.sum(1, keepdims=True) >= (rate * size).sum(1, keepdims=True)
        usual, fair = best_other(size * above)
        opponent = np.where(fair > np.maximum(keen, steady), usual, opponent)
    return np.where(allowed[looks, opponent] & (opponent != rows), opponent, -1)
