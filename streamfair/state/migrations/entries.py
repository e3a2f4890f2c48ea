"""What is kept about each id, from format 1's row with a MessagePack body to format 2's columns."""

import sqlite3
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.state.blocks import BlockTable, Column, pack

_TABLES = (
    "CREATE TABLE join_layouts (number INTEGER PRIMARY KEY, fields TEXT)",
    "CREATE TABLE join_blocks "
    "(number INTEGER PRIMARY KEY, layout INTEGER, checksum INTEGER, records BLOB, texts BLOB, padding BLOB)",
    "CREATE TABLE join_superseded (number INTEGER PRIMARY KEY, checksum INTEGER, bits BLOB)",
)
_AT_ONCE = 20_000  # entries
_NO_LABEL = -1
_UNMAPPED = -2
_KEY_BYTES = 16


class _Decision(msgspec.Struct, array_like=True, gc=False):
    slice: str | None = None
    decision: int | None = None
    score: float | None = None
    label: int = _NO_LABEL
    details: tuple[Any, ...] | None = None
    served: int = -1
    served_score: float | None = None
    labeled_at: float | None = None


class _Body(msgspec.Struct, array_like=True, gc=False):
    decisions: list[_Decision]
    first_label: int = _NO_LABEL
    label: int = _NO_LABEL


def table_from_format_1(db: sqlite3.Connection, layout: Sequence[str], retention: float) -> None:
    """Replace the table `cases`. `retention` is the seconds between an entry's `seen_at` and its `until`."""
    for statement in _TABLES:
        db.execute(statement)
    table = BlockTable(db)
    n_blocks = 0
    stored = db.execute(
        "SELECT number, key, person, until, pending, waiting, body FROM cases ORDER BY number"
    )
    while chunk := stored.fetchmany(_AT_ONCE):
        numbers, keys, people, ends, pending, waiting, bodies = zip(*chunk, strict=True)
        seen_at = np.array(ends, float) - retention
        columns, owners = columns_from_format_1(keys, seen_at, pending, waiting, bodies, layout)
        columns["number"] = np.array(numbers, np.int64)[owners]
        if any(people):
            columns["person"] = _keys(people)[owners]
        blocks, _ = pack(columns)
        table.write(dict(enumerate(blocks, n_blocks)))
        n_blocks += len(blocks)
    db.execute("DROP TABLE cases")


def columns_from_format_1(
    keys: Sequence[bytes],
    seen_at: Array,
    pending: Sequence[int],
    waiting: Sequence[int],
    bodies: Sequence[bytes],
    layout: Sequence[str],
) -> tuple[dict[str, Column], Array]:
    """Returns a row for each decision or waiting label, and the entry that each is of.

    `layout` names the places of a decision's details.
    """
    entries = list(map(msgspec.msgpack.Decoder(_Body).decode, bodies))
    sizes = np.array([len(entry.decisions) for entry in entries])
    owners = np.repeat(np.arange(len(entries)), np.maximum(sizes, 1))
    ranks = np.arange(len(owners)) - owners.searchsorted(owners)
    rows = [row for entry in entries for row in entry.decisions or [_Decision()]]
    columns = {
        "key": _keys(keys)[owners],
        "seen_at": seen_at[owners],
        "pending": np.array(pending, bool)[owners] & (ranks == 0),
        "waiting": np.array(waiting, bool)[owners] & (ranks == 0),
        "first_label": _labels([entry.first_label for entry in entries])[owners],
        "label": _labels([entry.label for entry in entries])[owners],
        "rank": ranks.astype(np.int32),
        "is_decided": sizes[owners] > 0,
    }
    columns |= _decisions(rows) | _details(rows, layout)
    return {name: column for name, column in columns.items() if not _is_all_nan(column)}, owners


def _decisions(rows: Sequence[_Decision]) -> dict[str, Column]:
    return {
        "slice_key": pa.array([row.slice for row in rows], pa.string()),
        "decision": np.array([_UNMAPPED if row.decision is None else row.decision for row in rows], np.int8),
        "score": np.array([row.score for row in rows], float),
        "own_label": _labels([row.label for row in rows]),
        "served_decision": np.array([row.served for row in rows], np.int8),
        "served_score": np.array([row.served_score for row in rows], float),
        "is_late": np.array([row.labeled_at is not None for row in rows]),
        "labeled_at": np.array([row.labeled_at for row in rows], float),
    }


def _details(rows: Sequence[_Decision], layout: Sequence[str]) -> dict[str, Column]:
    columns: dict[str, Column] = {"has_details": np.array([bool(row.details) for row in rows])}
    for name, values in zip(layout, zip_longest(*(row.details or () for row in rows)), strict=False):
        is_number = name == "time" or name.startswith("number:")
        column = np.array(values, float) if is_number else pa.array(values, pa.string())
        columns[name if name == "time" else f"carried {name}"] = column
    return columns


def _keys(keys: Sequence[bytes | None]) -> Array:
    return np.frombuffer(b"".join(key or bytes(_KEY_BYTES) for key in keys), f"V{_KEY_BYTES}")


def _labels(labels: Sequence[int]) -> Array:
    values = np.array(labels, float)
    return np.where(values == _NO_LABEL, np.nan, values)


def _is_all_nan(column: Column) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == float and bool(np.isnan(column).all())
