"""What the tables of sums for controls share: the events that they take, and how a number is banded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import Covariate
from streamfair._columns.groups import FIRST_GROUP
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.sum_buckets import WholeSummer
from streamfair.metrics.sums import OVERFLOWED, Sums

Outcome = Literal["decision", "amount"]
_LARGEST = 1e30  # Past it, sums of squares could overflow.


class Sample(NamedTuple):
    """The rows of a batch that add an outcome to a group, or take one back."""

    rows: Array  # of the groups
    outcome: Array
    people: Array
    weight: Array  # of those people together, on which estimates rest
    squares: Array  # the same in squared weights, on which variances rest
    controls: list[Covariate]
    batch: EventBatch

    @classmethod
    def of(cls, batch: EventBatch, rows: Array, outcome: Outcome, controls: tuple[str, ...]) -> Self:
        values = batch.decision.astype(float) if outcome == "decision" else batch.amount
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
        columns = [batch.covariate(name).within(_LARGEST) for name in controls]
        return cls(rows, values, batch.decision_counts, batch.decision_amounts, squares, columns, batch)


@dataclass(frozen=True)
class ControlSummer(WholeSummer):
    """Keys hold checksums and no value of a control, which might be an id."""

    outcome: Outcome
    controls: tuple[str, ...]
    windowed = True

    def _name(self, kind: str, *more: object) -> str:
        return f"{kind}:{msgspec.json.encode([self.outcome, self.controls, *more]).decode()}"


def whole(sums: Mapping[str, Sums], name: str) -> Sums | None:
    """A table, unless it is empty or was cut short."""
    table = sums.get(name)
    return None if table is None or not table.keys or OVERFLOWED in table.keys else table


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
