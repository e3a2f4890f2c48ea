"""Checks on parameters, weights and restored indexes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.errors import InputError

MAX_WEIGHT = 1e9


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Choose one of {', '.join(map(repr, choices))}.")


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Refuse all but a number from `low` to `high`. When `low` is an int, the number must be whole."""
    kind = int | np.integer if isinstance(low, int) else int | float | np.number
    if not (isinstance(value, kind) and low <= value <= high):
        noun = "whole number" if isinstance(low, int) else "number"
        raise InputError(f"{name} is {value!r}. Choose a {noun} from {low:g} to {high:g}.")


def check_weight(w: float) -> None:
    if not 0 <= w <= MAX_WEIGHT:
        check_range("w", w, 0.0, MAX_WEIGHT)


def within(indexes: Array, low: int, high: int) -> bool:
    """Whether every index is from `low` to `high`, both included."""
    return bool(((indexes >= low) & (indexes <= high)).all())
