"""The sums that stand for groups which are only probable.

People with shares are counted in one row, `PROBABLE`, or in one such row for each group that they are crossed
with. For each column of that row, the sum of the products of every two shares is kept: a Gram matrix.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.codes import rows_by_code
from streamfair._columns.groups import MAX_GROUPS
from streamfair._columns.shares import PROBABLE, named
from streamfair._columns.values import literal_key
from streamfair.metrics import counts as c
from streamfair.metrics.batch import EventBatch
from streamfair.metrics.counts import Counts
from streamfair.metrics.sums import Key, Sums

_PREFIX = "shares:"  # of the table's name, before the groups as a JSON list
_LEAST_PEOPLE = 1e-6  # what rounding may leave of a group whose decisions were all taken back
_SINGULAR = 1e-10  # of the largest eigenvalue of a Gram matrix, under which another is taken for zero
_CHUNK = 16_384  # events that are multiplied at once, to stay in the processor's cache


@dataclass(frozen=True)
class ShareSummer:
    """Its keys are a row's name and a column's, and its values the flattened Gram matrix."""

    attribute: str  # the one that has the shares
    groups: tuple[str, ...]
    windowed = True
    max_cells = (MAX_GROUPS + c.FIRST_GROUP) * c.WIDTH

    @property
    def name(self) -> str:
        return _PREFIX + msgspec.json.encode(self.groups).decode()

    def __call__(self, batch: EventBatch, rows: Array, groups: Sequence[str]) -> Sums:
        grams: dict[int, Array] = {}
        if batch.shares is not None and self.attribute in batch.shares:
            by_group = batch.shares[self.attribute].T
            for shift, amounts in batch.entries:
                cells = rows * c.WIDTH if shift is None else rows * c.WIDTH + shift
                for cell, gram in _grams(by_group, cells, amounts):
                    grams[cell] = grams.get(cell, 0) + gram
        used = [cell for cell, gram in grams.items() if cell // c.WIDTH >= c.FIRST_GROUP and gram.any()]
        keys: list[Key] = [(groups[cell // c.WIDTH], c.COLUMNS[cell % c.WIDTH]) for cell in used]
        return Sums(keys, np.array([grams[cell] for cell in used]).reshape(len(used), len(self.groups) ** 2))


def _grams(by_group: Array, cells: Array, amounts: Mapping[int, Array]) -> Iterator[tuple[int, Array]]:
    """Parts of the Gram matrix of each cell, once it is moved on by each column of `amounts`."""
    factors = {column: None if (own == 1).all() else own for column, own in amounts.items()}
    for start in range(0, len(cells), _CHUNK):
        for cell, in_chunk in rows_by_code(cells[start : start + _CHUNK]):
            events = start + in_chunk
            own = by_group.take(events, axis=1)
            products: dict[int, Array] = {}  # Several columns may have one array of amounts.
            for column, factor in factors.items():
                if id(factor) not in products:
                    products[id(factor)] = (own if factor is None else own * factor.take(events)) @ own.T
                yield cell + column, products[id(factor)]


class Block(NamedTuple):
    """The probable groups that one row of the counts stands for, as far as anyone has a share in them."""

    row: str
    names: list[str]
    grams: Array  # (groups, groups, columns of the counts)


def blocks_of(counts: Counts) -> list[Block]:
    """They are none unless the attribute has probabilities."""
    return [_in_use(block) for block in _whole_blocks(counts.sums)]


def _whole_blocks(tables: Mapping[str, Sums]) -> Iterator[Block]:
    for table, sums in tables.items():
        if table.startswith(_PREFIX):
            groups = msgspec.json.decode(table.removeprefix(_PREFIX))
            for row, grams in _grams_by_row(sums, len(groups)):
                yield Block(row, [named(row, group) for group in groups], grams)


def _grams_by_row(sums: Sums, n_groups: int) -> list[tuple[str, Array]]:
    rows: dict[str | None, tuple[str, Array]] = {}
    for (row, column), values in zip(sums.keys, sums.values, strict=True):
        if literal_key(row) not in rows:
            rows[literal_key(row)] = row, np.zeros((n_groups, n_groups, c.WIDTH))
        _, grams = rows[literal_key(row)]
        grams[..., c.COLUMNS.index(column)] += values.reshape(n_groups, n_groups)
    return list(rows.values())


def _in_use(block: Block) -> Block:
    row, names, grams = block
    people = grams[..., c.DECISIONS + c.LABELS].sum((1, 2))
    used = np.flatnonzero(people > _LEAST_PEOPLE)
    return Block(row, [names[place] for place in used.tolist()], grams[np.ix_(used, used)])


class Blend(NamedTuple):
    """Recalibrates the shares of those who have an amount, as where only the approved have a price.

    Shares are calibrated among all decisions, and so not among these people if one group has an amount more
    often. Their shares times `matrix` are the least squares prediction of their groups.
    """

    matrix: Array
    missing: float  # the share of the decisions that have no amount


def amount_blends(tables: Mapping[str, Sums]) -> dict[str | None, Blend]:
    """By the key of each row in which only some have an amount."""
    blends = {}
    for row, _, grams in _whole_blocks(tables):
        weighted = c.in_weights(grams)
        of_all = weighted[..., c.DECISIONS].sum(-1)
        of_some = weighted[..., c.N_AMOUNTS]
        if 0 < of_some.sum() < (1 - _SINGULAR) * of_all.sum():
            inverse_of_all, inverse_of_some = np.linalg.pinv(np.array([of_all, of_some]), _SINGULAR)
            rates = inverse_of_all @ of_some.sum(1)  # how often each group has an amount
            blends[literal_key(row)] = Blend(
                inverse_of_some @ (of_all * rates), 1 - of_some.sum() / of_all.sum()
            )
    return blends


def spread(counts: Counts) -> Counts:
    """The counts with each row of people who have shares spread over the groups, in proportion to those."""
    if PROBABLE not in "".join(counts.groups):
        return counts
    blocks = blocks_of(counts)
    kept = [row for row, name in enumerate(counts.groups) if named(name, "") == name]
    if len(kept) == len(counts.groups):
        return counts
    groups = (*(counts.groups[row] for row in kept), *(name for block in blocks for name in block.names))
    # A person's shares add up to 1, so a row of a Gram matrix adds up to the sum of one share.
    cells = np.concatenate([counts.cells[kept], *(block.grams.sum(1) for block in blocks)])
    return replace(counts, groups=groups, held=cells)
