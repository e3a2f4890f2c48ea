"""Bin a block of events feature by feature, which is much quicker than event by event, and gives the same.

A feature's edges seldom change. So each feature *runs ahead*, placing and counting its values, until one of
them may change its edges. There it *stops*, until the learner has got to that event. This suits a learner
that reads the edges and never the counts. It does not keep `repeats`.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels import binning

BLOCK = 128  # events
START = -1  # where every feature stands before a block


class Block(NamedTuple):
    """Working space, which is not state."""

    rows: Array  # the events of the block that are learned. A stop is an index of this.
    places: Array  # PLACE (rows, features)
    stops: Array  # (features,)
    column: Array  # one feature's clean values
    positions: Array  # and their positions


def new_block(n_features: int, n_events: int) -> Block:
    size = min(n_events, BLOCK)
    return Block(
        rows=np.zeros(size, np.uint32),
        places=np.zeros((size, n_features), binning.PLACE),
        stops=np.zeros(n_features, np.int64),
        column=np.zeros(size),
        positions=np.zeros(size, np.int64),
    )


@inlined
def _find_positions(feature: Record, column: Array, positions: Array) -> None:
    """Count the edges at or below each value. Unlike a binary search, this compiles to vector code."""
    for k in range(len(column)):
        positions[k] = -1
    edges = feature["edges"]
    for at in range(0, feature["size"], 4):  # The edges past the last are infinite.
        a, b, c, d = edges[at], edges[at + 1], edges[at + 2], edges[at + 3]
        for k in range(len(column)):
            value = column[k]
            positions[k] += int(a <= value) + int(b <= value) + int(c <= value) + int(d <= value)


@inlined
def _run_feature(feature: Record, values: Array, rows: Array, places: Array, block: Block) -> int:
    """Place and count one feature's `values` in some `rows`. Return how many come before its stop."""
    column = block.column[: len(rows)]
    for k in range(len(rows)):
        column[k] = binning.clean(values[rows[k]])
    _find_positions(feature, column, block.positions)
    for k in range(len(rows)):
        at = block.positions[k] & (binning.BINS - 1)  # which tells the compiler that it is not negative
        binning.set_place(feature, column[k], at, places[k])
        if binning.count_or_defer(feature, column[k], at):
            return k
    return len(rows)


@kernel
def run_ahead(features: Array, histograms: Array, values: Array, block: Block, n: int, stop: int) -> int:
    """The learner has got to `stop` among `n` rows. Let the features there go on. Return the next stop."""
    soonest = n
    start = stop + 1
    for f in range(len(features)):
        if stop != START and block.stops[f] == stop:
            value = binning.clean(values[f, block.rows[stop]])
            binning.reshape(features[f], value, block.places[stop, f], histograms, f)
        if stop in (START, block.stops[f]):
            places = block.places[start:, f]
            block.stops[f] = start + _run_feature(features[f], values[f], block.rows[start:n], places, block)
        soonest = min(soonest, block.stops[f])
    return soonest
