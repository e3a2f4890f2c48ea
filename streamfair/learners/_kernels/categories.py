"""A weight of its own for each category of the features that have more categories than bins.

All features share one table. A category's key picks a row, and the category takes any column of it. In a
full row the category with the least evidence makes room, so ids that never return displace only each other.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY, GOLDEN
from streamfair.base.jit import Record, inlined, kernel
from streamfair.learners._kernels import linear
from streamfair.learners._kernels.binning import BINS

ROW_BITS = 12
ROWS = 2**ROW_BITS
COLUMNS = 8
FREE = 0  # the key of a place that no category has taken
ABSENT = -1


class Categories(NamedTuple):
    keys: Array  # uint32 (ROWS, COLUMNS)
    weights: Array  # (ROWS, COLUMNS, linear.DEPTH)


def new_categories() -> Categories:
    return Categories(np.zeros((ROWS, COLUMNS), np.uint32), np.zeros((ROWS, COLUMNS, linear.DEPTH)))


def stored(table: Categories) -> dict[str, Array]:
    """The places that are taken, with their keys and weights."""
    keys = table.keys.reshape(-1)
    places = np.flatnonzero(keys)
    return {
        "places": places,
        "keys": keys[places],
        "weights": table.weights.reshape(-1, linear.DEPTH)[places],
    }


def restore(table: Categories, saved: dict[str, Array]) -> None:
    table.keys.reshape(-1)[saved["places"]] = saved["keys"]
    table.weights.reshape(-1, linear.DEPTH)[saved["places"]] = saved["weights"]


@inlined
def _address(feature: Record, value: float) -> tuple[int, np.uint32]:
    """The row and the key of a category."""
    mixed = (np.float64(value).view(np.uint64) ^ np.uint64(feature["salt"])) * GOLDEN
    mixed = (mixed ^ (mixed >> np.uint64(32))) * GOLDEN
    return int(np.int64(mixed >> np.uint64(64 - ROW_BITS))), max(np.uint32(mixed), np.uint32(FREE + 1))


@inlined
def _find(keys: Array, row: int, key: np.uint32) -> int:
    found = ABSENT
    for column in range(COLUMNS):
        found = column if keys[row, column] == key else found
    return found


@kernel
def _admit(table: Categories, row: int, key: np.uint32) -> int:
    evidence = table.weights[row, :, linear.EAGER + linear.KNOWN]
    weakest = 0
    for column in range(COLUMNS):
        if evidence[column] < evidence[weakest]:
            weakest = column
    table.keys[row, weakest] = key
    for k in range(linear.DEPTH):
        table.weights[row, weakest, k] = 0
    return weakest


@inlined
def expand(
    table: Categories, features: Array, values: Array, i: int, prior: float, admit: bool, terms: Array
) -> int:
    """Write the terms of event `i`'s categories, and return their number. Only `admit` changes the table."""
    n = 0
    for f in range(len(features)):
        if features[f]["size"] == BINS and -np.inf < values[f, i] <= CATEGORY:
            row, key = _address(features[f], values[f, i])
            column = _find(table.keys, row, key)
            if column == ABSENT and admit:
                column = _admit(table, row, key)
            if column != ABSENT:
                n = linear.put(terms, n, row, column, 1.0, prior)
    return n
