"""The one table of counts: a row for each group, and the columns named here."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from streamfair.columns import Array, identity

# Decisions, then the confusion cells (positive means favorable), then sums over scores. PROBABLE counts
# labeled scores between 0 and 1, and PROBABILITY adds them up. Floats hold counts exactly up to 2**53.
UNFAVORABLE, FAVORABLE, TN, FP, FN, TP, SCORED, SCORE, SQUARE, PROBABLE, PROBABILITY = range(11)
WIDTH = 11
DECISIONS = (UNFAVORABLE, FAVORABLE)
LABELS = (TN, FP, FN, TP)

# Two rows come before the groups, and are never compared.
UNKNOWN, OVERFLOW, FIRST_GROUP = range(3)
RESERVED = ("(unknown)", "(overflow)")

MAX_SCORE = 1e30


def four_digits(scores: Array) -> Array:
    """Round to four significant digits."""
    exponent = np.floor(np.log10(np.maximum(np.abs(np.nan_to_num(scores)), 1 / MAX_SCORE))).astype(np.intp)
    powers = 10.0 ** np.arange(40)
    up, down = powers[np.maximum(3 - exponent, 0)], powers[np.maximum(exponent - 3, 0)]
    rounded: Array = np.rint(scores * up / down) / up * down
    return rounded


@dataclass(frozen=True)
class Rows:
    """Events ready for counting, as arrays of one length.

    A row is a decision, with its label if that is known. It is only a label, for a decision counted
    earlier, where `late` is set. Where `previous` is 0 or 1 it is a correction of that label, and its
    `late`, `time` and `key` are those of the row that brought the label.
    """

    decision: Array  # int8: 1 is favorable
    label: Array  # int8: 1 is favorable, -1 is none
    score: Array | None = None  # at four digits; NaN is none
    time: Array | None = None  # of the decision, or of a late label's arrival
    weight: Array | None = None  # how many events the row stands for
    late: Array | None = None
    previous: Array | None = None
    decided_at: Array | None = None  # where it differs from `time`
    key: Array | None = None  # int64, by which a correction finds its row in a last-N window
    acted: Array | None = None  # for a model in shadow, the decision in force, on which a label depends

    def __len__(self) -> int:
        return len(self.decision)

    def __getitem__(self, which: Array | slice) -> Self:
        columns = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(None if column is None else column[which] for column in columns))  # type: ignore[arg-type]

    @cached_property
    def first(self) -> Array:
        """Which rows are not corrections."""
        return np.ones(len(self), bool) if self.previous is None else self.previous < 0

    @cached_property
    def decided(self) -> Array:
        """Which rows are new decisions."""
        return self.first if self.late is None else self.first & ~self.late

    @cached_property
    def _entries(self) -> list[tuple[Array | int, Array]]:
        """The columns that each row adds to, and the amounts."""
        weight = 1.0 if self.weight is None else self.weight.astype(float)
        labeled = self.label >= 0
        entries: list[tuple[Array | int, Array]] = [(UNFAVORABLE + self.decision, self.decided * weight)]
        for label, sign in ((self.label, 1), (self.previous, -1)):
            if label is not None and (label >= 0).any():
                entries.append((TN + 2 * (label == 1) + self.decision, (label >= 0) * (sign * weight)))
        if self.score is not None:
            score = np.nan_to_num(self.score)
            scored = (self.decided & ~np.isnan(self.score)) * weight
            entries += [(SCORED, scored), (SCORE, scored * score), (SQUARE, scored * score**2)]
            if labeled.any():
                probable = (self.first & labeled & (self.score >= 0) & (self.score <= 1)) * weight
                entries += [(PROBABLE, probable), (PROBABILITY, probable * score)]
        return entries

    def add_to(self, cells: Array, places: Array) -> None:
        """Count each row at its place along the flattened leading axes of contiguous `cells`.

        The sums run in row order, so even their rounding does not depend on where batches are cut.
        """
        flat, starts = cells.reshape(-1), places.astype(np.intp, copy=False) * WIDTH
        for column, amount in self._entries:
            np.add.at(flat, starts + column, amount)


def widen(cells: Array, n_groups: int) -> Array:
    """Give `cells`, of shape (..., groups, WIDTH), room for `n_groups`."""
    missing = n_groups - cells.shape[-2]
    if missing <= 0:
        return cells
    return np.concatenate([cells, np.zeros((*cells.shape[:-2], missing, WIDTH))], axis=-2)


@dataclass(frozen=True)
class Counts:
    """The counts of one attribute. `groups` names the rows of `cells`, the two reserved ones first."""

    groups: tuple[str, ...]
    cells: Array

    @classmethod
    def merge(cls, parts: Iterable["Counts"]) -> Self:
        """Add counts whose groups may differ, or stand in another order."""
        names, sums = {name: name for name in RESERVED}, {name: np.zeros(WIDTH) for name in RESERVED}
        for part in parts:
            for name, row in zip(part.groups, part.cells, strict=True):
                key = str(identity(name))
                names.setdefault(key, name)
                sums[key] = sums.get(key, 0) + row
        return cls(tuple(names.values()), np.array(list(sums.values())))

    def find(self, group: object) -> int | None:
        """The row of a group, however it is spelled."""
        keys = [identity(name) for name in self.groups]
        return keys.index(identity(group)) if identity(group) in keys[FIRST_GROUP:] else None
