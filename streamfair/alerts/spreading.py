"""What is common to undoing the sorting of a batch and of one group's run."""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array

BLOCK = 100  # events whose order is judged together, and which divides the size of every look
MAX_HELD = 100_000  # events, after which a run or a batch is taken to end
HABIT = 10  # runs or batches in a row that are sorted, which repeated decisions are once in 500 times
_GOLDEN = (5**0.5 - 1) / 2  # The fractions of its multiples fill a range evenly.


class Settled(NamedTuple):
    """The first events, whose order later ones cannot change."""

    order: Array | None  # that all the events are to be put in, unless they stay as they are
    # One person's repeats look sorted too, so these outcomes keep the order that shows them. They are spread
    # only once sorting has proved to be a habit.
    as_came: Array
    settled_at: Array  # for each whole block, the place of the event that settled it


def spread(places: slice) -> Array:
    """The places in an order in which every stretch draws evenly on all of them."""
    ranks: Array = (np.arange(places.stop - places.start) * _GOLDEN % 1).argsort().argsort()
    return ranks + int(places.start)
