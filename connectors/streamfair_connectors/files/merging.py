"""Merge the rows that are alike in all that is read, so that the stages after the reader see few."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize, one_chunk, truths
from streamfair._columns.codes import first_rows
from streamfair.events import Records

_MIN_ROWS = 10_000  # of a batch that is worth merging
_MAX_KINDS = 1 / 4  # of the rows, past which merging gains nothing
_SAMPLE = 2_000  # rows
_VARIED = 0.98  # the share of a sample that is distinct, from which a column is taken to leave too many kinds


class Kinds(NamedTuple):
    firsts: Array  # the first row of each kind, in order
    counts: Array


class _Coded(NamedTuple):
    codes: Array
    n_codes: int


def _kinds_of(columns: Sequence[_Coded]) -> Kinds | None:
    """Rows are of one kind if they have the same codes in all columns. None if the kinds are many."""
    codes = np.zeros(len(columns[0].codes), np.intp)
    n_codes = 1
    for column in columns:
        codes *= column.n_codes
        codes += column.codes
        n_codes *= column.n_codes
        if n_codes > _MAX_KINDS * len(codes):
            codes, distinct = factorize(codes)
            n_codes = len(distinct)
        if n_codes > _MAX_KINDS * len(codes):
            return None
    counts = np.bincount(codes)
    firsts = first_rows(codes, n_codes, int(np.count_nonzero(counts)))
    return Kinds(firsts, counts[codes[firsts]])


def merged(records: Records) -> Records:
    """A table's records, with each kind of row once if that is worthwhile. It has its first row's offset."""
    table = records.values
    if not isinstance(table, pa.Table) or len(table) < _MIN_ROWS or records.multiplicity is not None:
        return records
    try:
        if any(map(_is_varied, table.columns)):
            return records
        columns = [_coded(one_chunk(column)) for column in table.columns]
    except pa.ArrowNotImplementedError:  # for a type that Arrow cannot hash
        return records
    if records.malformed is not None:
        columns.append(_Coded(records.malformed, 2))
    kinds = _kinds_of(columns)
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
    return len(one_chunk(column[:_SAMPLE]).unique()) >= _VARIED * _SAMPLE


def _coded(column: pa.Array) -> _Coded:
    """A null has a code of its own."""
    if pa.types.is_null(column.type):
        return _Coded(np.zeros(len(column), bool), 1)
    if pa.types.is_boolean(column.type) and not column.null_count:
        return _Coded(truths(column), 2)
    if pa.types.is_string_view(column.type):  # pyarrow 27 would encode its nulls as ""
        column = column.cast(pa.large_string())
    encoded = column.dictionary_encode()
    n_values = len(encoded.dictionary)
    indices = encoded.indices.cast(pa.int32())
    if not indices.null_count:
        return _Coded(indices.to_numpy(), n_values)
    return _Coded(indices.fill_null(n_values).to_numpy(), n_values + 1)
