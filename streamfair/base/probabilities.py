"""The `group` of people whose groups are only probable."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamfair._columns.arrays import Array, as_column, check_aligned
from streamfair._columns.shares import OTHER, probabilities, to_shares
from streamfair.errors import InputError


@dataclass(frozen=True, eq=False)
class Probabilities:
    """`shares` has a row for each event and a column for each of `names`. A row of zeros has no group."""

    names: Sequence[Any]
    shares: Array

    @classmethod
    def read(cls, by_group: Mapping[Any, Any]) -> Self:
        """From each group's probability, or from a column of them for each group."""
        columns = {
            f"The probability of {name!r}": [own] if np.ndim(own) == 0 else as_column(own, repr(name))
            for name, own in by_group.items()
        }
        if not columns:
            return cls([OTHER], np.zeros((1, 1)))
        check_aligned(columns)
        shares = to_shares([probabilities(column) for column in columns.values()])
        if shares.is_bad.any():
            raise InputError(
                f"The probabilities of {list(by_group)} in row {shares.is_bad.argmax()} are not numbers from "
                "0 to 1 that add up to at most 1. Pass None where they are not known."
            )
        return cls([*by_group, OTHER], shares.matrix)

    def __len__(self) -> int:
        return len(self.shares)

    def __iter__(self) -> Iterator["Probabilities"]:
        return (Probabilities(self.names, row[None]) for row in self.shares)
