"""The counts, weights and probabilities that callers pass from Python: their checks, and their buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns import weights
from streamfair._columns.arrays import Array, as_column, map_distinct
from streamfair._columns.features import parse_number
from streamfair._columns.shares import probabilities, probability, to_shares
from streamfair._columns.values import is_null, literal_key
from streamfair.errors import InputError
from streamfair.metrics import EventBatch

Probable = Mapping[str, Sequence[str]]  # by attribute, its probable groups
_COUNT_OR_PERSON = "A row with a count is many people. Give either a count or a person."


def _count(value: Any) -> float:
    number = parse_number(value)
    if not weights.are_counts(number):
        raise InputError(f"{value!r} is no count: {weights.COUNT_RULE}.")
    return number


def _weight(value: Any) -> float:
    number = parse_number(value)
    if not weights.are_weights(number):
        raise InputError(f"{value!r} is no weight: {weights.WEIGHT_RULE}. Leave out rows that have none.")
    return number


def with_sizes(batch: EventBatch, count: Any, weight: Any) -> EventBatch:
    """The batch with these columns, either of which may be None."""
    if count is not None:
        if batch.person is not None:
            raise InputError(_COUNT_OR_PERSON)
        numbers = _numbers(count)
        if not (usable := weights.are_counts(numbers)).all():
            _count(numbers[~usable][0].item())
        batch = replace(batch, multiplicity=numbers)
    if weight is not None:
        numbers = _numbers(weight)
        if not (usable := weights.are_weights(numbers)).all():
            _weight(numbers[~usable][0].item())
        batch = replace(batch, weight=numbers)
    return batch


def _numbers(column: Any) -> Array:
    try:
        return np.asarray(column, float).copy()  # The alerts hold on to it.
    except (TypeError, ValueError):
        return map_distinct(column, parse_number, float)


def _by_group(attribute: str, given: Any, groups: Sequence[str]) -> list[Any]:
    """What a dict or a frame has for each named group, or None."""
    if isinstance(given, pa.Table):
        given = dict(zip(given.column_names, given.columns, strict=True))
    elif hasattr(given, "columns"):
        given = {name: given[name] for name in given.columns}
    named = groups[:-1]
    if isinstance(given, Mapping):
        if given.keys() <= set(named):
            return [given.get(name) for name in named]
        by_key = {literal_key(name): own for name, own in given.items()}
        if by_key.keys() <= set(map(literal_key, named)):
            return [by_key.get(literal_key(name)) for name in named]
    raise InputError(f"Give {attribute!r} as a dict of probabilities, with these keys: {', '.join(named)}.")


def _probability_rows(groups: Mapping[str, Any], probable: Probable) -> list[float]:
    """One person's probabilities, attribute after attribute. Those that are not given are NaN."""
    chances: list[float] = []
    for name, own in probable.items():
        given = groups.get(name)
        chances += map(probability, _by_group(name, {} if is_null(given) else given, own))
    return chances


def probability_columns(groups: Mapping[str, Any], probable: Probable) -> dict[str, Any]:
    """The columns of probabilities in the same order, by what a message calls them."""
    columns = {}
    for name, own in probable.items():
        given = _by_group(name, groups[name] if name in groups else None, own)  # noqa: SIM401 (polars)
        for group, column in zip(own[:-1], given, strict=True):
            title = f"groups[{name!r}][{group!r}]"
            columns[title] = as_column(column, title)
    return columns


def with_shares(
    batch: EventBatch, probable: Probable, columns: Sequence[Any]
) -> tuple[EventBatch, dict[str, pa.Array]]:
    """The batch with the shares that those columns give, and each such attribute's column of groups."""
    remaining = iter(columns)
    matrices = {}
    members = {}
    for name, own in probable.items():
        shares = to_shares([probabilities(next(remaining)) for _ in own[:-1]])
        matrices[name] = shares.matrix
        members[name] = shares.members()
    return replace(batch, shares=matrices), members


class SizeBuffer:
    """The count, the weight and the probabilities of those events in an `EventBuffer` that have any."""

    def __init__(self, probable: Probable) -> None:
        self.probable = probable
        self.has_counts = False  # whether any event has had one
        self._places: list[int] = []  # among the measured events
        self._numbers: list[float] = []

    def append(self, place: int, count: Any, weight: Any, person: Any, groups: Mapping[str, Any]) -> None:
        """Check one event's values, and keep them if all are usable."""
        if count is None and weight is None and not self.probable:
            return
        if count is not None and person is not None:
            raise InputError(_COUNT_OR_PERSON)
        self._numbers += [
            np.nan if count is None else _count(count),
            np.nan if weight is None else _weight(weight),
            *_probability_rows(groups, self.probable),
        ]
        self._places.append(place)
        self.has_counts |= count is not None

    def move_to(self, batch: EventBatch, is_measured: Array) -> tuple[EventBatch, dict[str, pa.Array]]:
        """As `with_shares`, with all that was appended. An event without a count or a weight has 1."""
        if not self._places:
            return batch, {}
        given = np.array(self._numbers).reshape(len(self._places), -1)
        table = np.full((len(batch), given.shape[1]), np.nan)
        table[np.flatnonzero(is_measured)[self._places]] = given
        self._numbers.clear()
        self._places.clear()
        count, weight = (None if np.isnan(own).all() else np.nan_to_num(own, nan=1) for own in table.T[:2])
        batch = replace(batch, multiplicity=count, weight=weight)
        return with_shares(batch, self.probable, list(table.T[2:])) if self.probable else (batch, {})
