"""Which counts and weights are usable. Zero is both, and stands for no one."""

from typing import Any

import numpy as np

from streamfair._columns.arrays import Array

_MAX_COUNT = 1e10
# Their squares, and products of their sums, stay well within a float's range.
_MIN_WEIGHT = 1e-30
_MAX_WEIGHT = 1e30
COUNT_RULE = "a count is a whole number from 0 to 10 billion, and fractions are weights"
WEIGHT_RULE = "a weight is 0, or a number from 1e-30 to 1e30"


def are_counts(numbers: Array | float) -> Any:
    """For one number, or for each of an array."""
    return (numbers >= 0) & (numbers <= _MAX_COUNT) & (numbers == np.floor(numbers))


def are_weights(numbers: Array | float) -> Any:
    """For one number, or for each of an array."""
    return (numbers == 0) | ((numbers >= _MIN_WEIGHT) & (numbers <= _MAX_WEIGHT))
