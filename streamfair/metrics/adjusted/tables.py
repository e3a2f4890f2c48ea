"""What the tables of sums for controls share: the events that they take, and how a number is banded."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import Covariate
from streamfair._columns.groups import FIRST_GROUP
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.counts import Counts
from streamfair.metrics.shares import Blend, amount_blends
from streamfair.metrics.sum_buckets import WholeSummer
from streamfair.metrics.sums import OVERFLOWED, Sums

Outcome = Literal["decision", "amount"]
Probable = tuple[str, tuple[str, ...]]  # the attribute that has shares, and its groups
Blends = Mapping[str | None, Blend]  # by the key of a row
_PREFIX = "control "  # of every table's name
VALUES = "values"  # the table that every list of controls has
# By weighting, whether its sums add to the moments in weights (0), or in squared weights (1).
MOMENTS_OF = {"weighted": [0], "squared": [1], "plain": [0, 1]}
_CHUNK = 32_768  # events that are summed at once, which bounds the memory
_LARGEST = 1e30  # Past it, sums of squares could overflow.


class Sample(NamedTuple):
    """The rows of a batch that add an outcome to a group, or take one back."""

    rows: Array  # of the groups
    outcome: Array
    people: Array
    weight: Array  # of those people together, on which estimates rest
    squares: Array  # the same in squared weights, on which variances rest
    controls: list[Covariate]
    shares: list[Array]  # in each probable group

    @classmethod
    def of(cls, batch: EventBatch, rows: Array, summer: "ControlSummer") -> Self:
        values = batch.decision.astype(float) if summer.outcome == "decision" else batch.amount
        if values is None:
            values = np.full(len(batch), np.nan)
        is_kept = (rows >= FIRST_GROUP) & (batch.decision_counts != 0) & ~np.isnan(values)
        if not is_kept.all():
            kept = np.flatnonzero(is_kept)
            batch = batch[kept]
            rows = rows[kept]
            values = values[kept]
        squares = batch.decision_squares
        if batch.earlier_decisions is not None:  # A person's m events then add up to m**2, and weigh as one.
            squares = squares * (1 + 2 * batch.earlier_decisions)
        columns = [batch.covariate(name).within(_LARGEST) for name in summer.controls]
        shares = np.zeros((len(rows), len(summer.probable_groups)))
        if summer.probable and batch.shares:
            shares = batch.shares[summer.probable[0]]
        return cls(rows, values, batch.decision_counts, batch.decision_amounts, squares, columns, [*shares.T])

    @property
    def is_plain(self) -> bool:
        """Whether the weights and their squares only count the people."""
        return np.array_equal(self.weight, self.people) and np.array_equal(self.squares, self.people)

    @property
    def weightings(self) -> dict[str, Array]:
        """The weights that a wide table needs sums in, by the names that `MOMENTS_OF` explains."""
        return {"plain": self.people} if self.is_plain else {"weighted": self.weight, "squared": self.squares}

    def chosen(self, is_chosen: Array) -> "Sample":
        return Sample(
            rows=self.rows[is_chosen],
            outcome=self.outcome[is_chosen],
            people=self.people[is_chosen],
            weight=self.weight[is_chosen],
            squares=self.squares[is_chosen],
            controls=[own[is_chosen] for own in self.controls],
            shares=[own[is_chosen] for own in self.shares],
        )


@dataclass(frozen=True)
class ControlSummer(WholeSummer, ABC):
    """Keys hold checksums and no value of a control, which might be an id."""

    outcome: Outcome
    controls: tuple[str, ...]
    probable: Probable | None
    windowed = True

    @property
    def probable_groups(self) -> tuple[str, ...]:
        return self.probable[1] if self.probable else ()

    def blends(self, sums: Mapping[str, Sums]) -> Blends:
        return amount_blends(sums) if self.probable and self.outcome == "amount" else {}

    def __call__(self, batch: EventBatch, rows: Array, groups: Sequence[str]) -> Sums:
        parts: list[Sums] = []
        for start in range(0, max(len(batch), 1), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            whole_or_part = batch if len(batch) <= _CHUNK else batch[chunk]
            parts.append(self._sum(Sample.of(whole_or_part, rows[chunk], self), groups))
            if parts[-1].keys == [OVERFLOWED]:
                return parts[-1]
        return parts[0] if len(parts) == 1 else Sums.merge(parts)

    @abstractmethod
    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums: ...

    def _name(self, kind: str) -> str:
        return f"{_PREFIX}{kind}:{msgspec.json.encode([self.outcome, self.controls, self.probable]).decode()}"


def stored_probable(sums: Mapping[str, Sums], outcome: Outcome, controls: tuple[str, ...]) -> Probable | None:
    """The probable groups of these controls' tables, which their names tell."""
    for name in sums:
        kind, _, meaning = name.partition(":")
        if kind == _PREFIX + VALUES:
            *own, probable = msgspec.json.decode(meaning, type=tuple[str, tuple[str, ...], Probable | None])
            if own == [outcome, controls]:
                return probable
    return None


def without_controls(counts: Counts) -> Counts:
    """The counts without the tables of sums that only adjusted figures need, which can be large."""
    return replace(
        counts, sums={name: own for name, own in counts.sums.items() if not name.startswith(_PREFIX)}
    )


def whole(sums: Mapping[str, Sums], name: str) -> Sums | None:
    """A table, unless it is empty or was cut short."""
    table = sums.get(name)
    return None if table is None or not table.keys or OVERFLOWED in table.keys else table


def has_overflowed(sums: Mapping[str, Sums], name: str) -> bool:
    return name in sums and OVERFLOWED in sums[name].keys


def overflowed(width: int) -> Sums:
    return Sums([OVERFLOWED], np.ones((1, width)))


def band_centers(numbers: Array, digits: int) -> Array:
    """Numbers rounded to some significant digits, and to hundredths at the finest.

    >>> band_centers(np.array([683.0, 51_234.5, 0.4321, -0.002]), 2).tolist()
    [680.0, 51000.0, 0.43, 0.0]
    """
    exponents = np.floor(np.log10(np.fmax(np.abs(numbers), 0.001))) + 1 - digits
    steps = 10.0 ** np.maximum(exponents + 2, 0)  # in hundredths, so that they are whole
    centers: Array = np.rint(numbers * 100 / steps) * steps / 100 + 0.0  # Adding turns -0 into 0.
    return centers
