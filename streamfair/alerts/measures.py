"""What the tests on estimates need of each event, besides its kind and its groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array, concat_by_column
from streamfair.metrics import EventBatch
from streamfair.state import State


@dataclass(frozen=True)
class Measures:
    """Arrays with a row for each event."""

    amount: Array
    weight: Array
    count: Array
    numbers: Array  # (events, controls), and 0 where the level is not `A_NUMBER`
    levels: Array  # (events, controls)
    shares: Mapping[str, Array]  # by attribute

    @classmethod
    def of(cls, batch: EventBatch, controls: Sequence[str], n_shares: Mapping[str, int]) -> Self:
        n = len(batch)
        numbers = np.empty((n, len(controls)))
        levels = np.empty((n, len(controls)), np.int64)
        for place, name in enumerate(controls):
            numbers[:, place] = np.nan_to_num(batch.covariate(name).numbers)
            levels[:, place] = batch.covariate(name).levels
        given = batch.shares or {}
        return cls(
            amount=np.full(n, np.nan) if batch.amount is None else batch.amount,
            weight=np.ones(n) if batch.weight is None else batch.weight,
            count=np.ones(n) if batch.multiplicity is None else batch.multiplicity.astype(float),
            numbers=numbers,
            levels=levels,
            shares={name: given[name] if name in given else np.zeros((n, k)) for name, k in n_shares.items()},
        )

    def _columns(self) -> list[Array]:
        return [self.amount, self.weight, self.count, self.numbers, self.levels]

    @classmethod
    def concat(cls, parts: Sequence["Measures"]) -> "Measures":
        amount, weight, count, numbers, levels = map(
            np.concatenate, zip(*(part._columns() for part in parts), strict=True)
        )
        shares = {name: concat_by_column([part.shares[name] for part in parts]) for name in parts[0].shares}
        return cls(amount, weight, count, numbers, levels, shares)

    def __getitem__(self, which: Array | slice) -> "Measures":
        amount, weight, count, numbers, levels = (column[which] for column in self._columns())
        shares = {name: own[which] for name, own in self.shares.items()}
        return Measures(amount, weight, count, numbers, levels, shares)

    def state(self) -> State:
        return {
            "amount": self.amount,
            "weight": self.weight,
            "count": self.count,
            "numbers": self.numbers,
            "levels": self.levels,
            "shares": dict(self.shares),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        names = ("amount", "weight", "count", "numbers", "levels", "shares")
        return cls(*(state[name] for name in names))
