"""Merge the rows that are alike in all that is read, so that the stages after the reader see few."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.events import Records

_MIN_ROWS = 10_000  # of a batch that is worth merging
_MAX_KINDS = 1 / 4  # of the rows, past which merging gains nothing
_SAMPLE = 2_000  # rows
_VARIED = 0.98  # the share of a sample that is distinct, from which a column is taken to leave too many kinds
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads bits well
_HALF = np.uint64(32)


class Kinds(NamedTuple):
    firsts: Array  # the first row of each kind, in order
    counts: Array


def kinds_of(columns: Sequence[Array]) -> Kinds | None:
    """Rows are of one kind if they are equal in all these columns of uint64. None if the kinds are many.

    >>> kinds_of([np.array([7, 7, 5, 7] * 2, np.uint64)])
    Kinds(firsts=array([0, 2]), counts=array([6, 2]))
    """
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes ^= column
        hashes *= MULTIPLIER
        hashes ^= hashes >> _HALF
    encoded = pa.array(hashes).dictionary_encode()
    if len(encoded.dictionary) > _MAX_KINDS * len(hashes):
        return None
    codes = encoded.indices.to_numpy().astype(np.intp)
    # Codes are given in order of first appearance.
    firsts = np.maximum.accumulate(codes).searchsorted(np.arange(len(encoded.dictionary)))
    if any((column[firsts].take(codes) != column).any() for column in columns):  # Two kinds share a hash.
        return None
    return Kinds(firsts, np.bincount(codes))


def merged(records: Records) -> Records:
    """A table's records, with each kind of row once if that is worthwhile. It has its first row's offset."""
    table = records.values
    if not isinstance(table, pa.Table) or len(table) < _MIN_ROWS or records.multiplicity is not None:
        return records
    try:
        if any(map(_is_varied, table.columns)):
            return records
        columns = [_codes(column.combine_chunks()) for column in table.columns]
    except pa.ArrowNotImplementedError:  # for a type that Arrow cannot hash
        return records
    if records.malformed is not None:
        columns.append(records.malformed.astype(np.uint64))
    kinds = kinds_of(columns)
    if kinds is None:
        return records
    return replace(
        records,
        partitions=records.partitions[kinds.firsts],
        offsets=records.offsets[kinds.firsts],
        values=table.take(kinds.firsts),
        malformed=None if records.malformed is None else records.malformed[kinds.firsts],
        multiplicity=kinds.counts,
    )


def _is_varied(column: pa.ChunkedArray) -> bool:
    """Hashing all of such a column, as of prices, would take longer than counting it."""
    return len(np.unique(_codes(column[:_SAMPLE].combine_chunks()))) >= _VARIED * _SAMPLE


def _codes(column: pa.Array) -> Array:
    """A null has a code of its own."""
    if pa.types.is_null(column.type):
        return np.zeros(len(column), np.uint64)
    if pa.types.is_string_view(column.type):  # pyarrow 27 would encode its nulls as ""
        column = column.cast(pa.large_string())
    small = column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column.dictionary_encode().indices
    codes: Array = small.cast(pa.int64()).fill_null(-1).to_numpy().view(np.uint64)
    return codes
