"""Groups that are only probable. A person's *shares* are their chances of being in each group."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.features import parse_number
from streamfair._columns.groups import AND, RESERVED
from streamfair._columns.values import display_text, literal_key, literal_text
from streamfair.errors import InputError

PROBABLE = "(probable)"  # stands in the column of groups for anyone who has shares
UNUSABLE = "(unknown: bad probabilities)"  # a non-answer, which stands there for anyone whose are faulty
OTHER = "(other)"  # the group of what the given probabilities lack of 1
MAX_PROBABLE = 20  # groups of one attribute
MAX_UNUSABLE = 0.05  # of the decisions. Past that, the others' probabilities are likely to be misread too.
PROBABILITY_RULE = (
    "They must be numbers that are not negative and add up to at most 1. Percents must add up to 100, so "
    "name every group's column or divide them by 100. Write 0 in place of a blank, a dash or `<1%`."
)
_ROUNDING = 0.03  # by which rounded probabilities may miss a sum of 1
_PERCENT = 100


def probable_groups(given: Iterable[Any]) -> tuple[str, ...]:
    """The groups in the order of their shares, which does not depend on the order in which they are given.

    >>> probable_groups(["white", "Black"])
    ('Black', 'white', '(other)')
    """
    names = [literal_text(name) or "" for name in given]
    keys = set(map(literal_key, names)) - {None, PROBABLE, OTHER, *RESERVED}
    if len(keys) < len(names) or not 1 <= len(names) <= MAX_PROBABLE:
        raise InputError(
            f"Give the probabilities of 1 to {MAX_PROBABLE} groups, each with a name of its own."
        )
    return (*sorted(names, key=str.casefold), OTHER)


def named(row: str, group: str) -> str:
    """The name of a probable group within a row of the counts.

    >>> named("(probable) & female", "black")
    'black & female'
    """
    return AND.join(group if part == PROBABLE else part for part in row.split(AND))


class Shares(NamedTuple):
    matrix: Array  # (people, groups). A row adds up to 1, or is zero where the probabilities are of no use.
    is_known: Array
    is_bad: Array  # where something was given, and it is no set of probabilities

    def members(self) -> pa.Array:
        """The column of groups that goes with them, which is null where nothing was given."""
        is_missing = ~(self.is_known | self.is_bad)
        codes = pa.array(self.is_bad.astype(np.int32), mask=is_missing if is_missing.any() else None)
        return pa.DictionaryArray.from_arrays(codes, [PROBABLE, UNUSABLE])


def to_shares(columns: Sequence[Array]) -> Shares:
    """Shares from each named group's probabilities, which are NaN where missing. `OTHER` comes last.

    Each row is judged alone. It is in percent if it adds up to 100. What it lacks of 1 beyond rounding goes
    to `OTHER`: to scale it up would claim that everyone is in a named group.

    >>> shares = to_shares([np.array([0.2, 60, 0.5, 0.9]), np.array([0.8, 40, 0.25, 0.9])])
    >>> shares.matrix.tolist(), shares.is_bad.tolist()
    ([[0.2, 0.8, 0.0], [0.6, 0.4, 0.0], [0.5, 0.25, 0.25], [0.0, 0.0, 0.0]], [False, False, False, True])
    """
    total = _fold(np.add, columns)
    has_gap = np.isnan(total)
    if has_gap.any():
        columns = [np.where(np.isnan(column), 0, column) for column in columns]
        total = _fold(np.add, columns)
    is_partial = ~has_gap & (total <= 1)
    is_whole = np.zeros(len(total), bool)
    if len(columns) > 1:
        is_whole = np.abs(total - 1) <= _ROUNDING
        if not is_whole.all():
            is_whole |= np.abs(total / _PERCENT - 1) <= _ROUNDING
        is_partial &= ~is_whole & (total > 0)  # Tools write zeros for a name that they do not know.
    is_negative = _fold(np.logical_or, [column < 0 for column in columns])
    is_known = (is_whole | is_partial) & ~is_negative

    by_group = np.empty((len(columns) + 1, len(total)))
    divisor = total if is_whole.all() else np.where(is_whole, total, 1)
    for own, column in zip(by_group[:-1], columns, strict=True):
        np.divide(column, divisor, out=own)
    by_group[-1] = np.where(is_partial, 1 - total, 0) if is_partial.any() else 0
    by_group[:, np.flatnonzero(~is_known)] = 0
    return Shares(by_group.T, is_known, ~is_known & (is_negative | (total != 0)))


def _fold(combine: np.ufunc, columns: Sequence[Array]) -> Array:
    """Combine the columns row by row, without first copying them into one array."""
    result = np.array(columns[0])
    for column in columns[1:]:
        combine(result, column, out=result)
    return result


def probability(value: Any) -> float:
    """A value as a number, which is NaN where it is missing and infinite where it is no number.

    >>> [probability(value) for value in ("0.25", "25%", "12,5 %", None, "high")]
    [0.25, 0.25, 0.125, nan, inf]
    """
    if type(value) is float:
        return value
    text = display_text(value)
    if text is None or text.upper() == "NA":
        return np.nan
    text = text.replace(",", ".")  # No probability has thousands.
    number = parse_number(text[:-1]) / _PERCENT if text.endswith("%") else parse_number(text)
    return np.inf if np.isnan(number) else number


def probabilities(column: Any) -> Array:
    """The same for a column."""
    try:
        return np.asarray(column, float)
    except (TypeError, ValueError):
        return map_distinct(column, probability, float)
