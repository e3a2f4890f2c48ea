"""The events that a test on estimates weighs."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array, concat_by_column
from streamfair.state import State

Places = Array | slice | tuple[Array, Array]  # of events, or of looks and the events in each


@dataclass(frozen=True)
class Trials:
    """Arrays whose leading axes run over events, or over looks and the events in each."""

    outcome: Array  # turned so that a high one is good for the person
    groups: Array  # (..., places): the person's group, or each group that they may be in
    shares: Array  # (..., places): the chance of each
    weight: Array
    count: Array  # of the people that the row stands for
    numbers: Array  # (..., controls), as in `Measures`
    levels: Array
    event: Array
    time: Array

    def _map(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(*(change(getattr(self, name)) for name in _FIELDS))

    @classmethod
    def concat(cls, first: Self | None, second: Self) -> Self:
        if not first:
            return second
        pairs = ((getattr(first, name), getattr(second, name)) for name in _FIELDS)
        return cls(*map(concat_by_column, pairs))

    def __len__(self) -> int:
        return len(self.outcome)

    def __getitem__(self, which: Places) -> Self:
        return self._map(lambda column: column[which])

    def copy(self) -> Self:
        """Trials that keep no larger array in memory."""
        return self._map(np.copy)

    def in_looks(self, n_looks: int) -> Self:
        size = len(self) // n_looks
        return self._map(lambda column: column.reshape(n_looks, size, *column.shape[1:]))

    @property
    def are_probable(self) -> bool:
        return bool(self.groups.shape[-1] > 1)

    @property
    def likeliest(self) -> Array:
        """Each person's group. For probable groups it serves to notice repeats, and never to estimate."""
        if not self.are_probable:
            return self.groups[..., 0]
        # This is `argmax`, which is several times slower along a short axis.
        is_highest = self.shares == self.shares.max(-1, keepdims=True)
        groups: Array = (is_highest * self.groups).max(-1)
        return groups

    def membership(self, n_groups: int) -> Array:
        """Each person's share in each group, along a last axis."""
        if self.groups.shape[-1] == n_groups and (self.groups[..., 0] == 0).all():
            return self.shares
        matrix = np.zeros((*self.outcome.shape, n_groups))
        np.put_along_axis(matrix, self.groups, self.shares, -1)
        return matrix

    def state(self) -> State:
        return {name: getattr(self, name) for name in _FIELDS}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**{name: state[name].copy() for name in _FIELDS})


_FIELDS = tuple(field.name for field in fields(Trials))
