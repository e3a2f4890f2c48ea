"""Find a table's columns by name.

A name reaches only columns with the same `column_key`, and never a column by its position. The check that
keeps groups and labels out of a learner's features compares those keys, and relies on this.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfair._columns.arrays import Array
from streamfair._columns.values import column_key
from streamfair.errors import InputError
from streamfair.events import Wanted, values
from streamfair.events.documents import joined
from streamfair.settings import suggest


def matching_columns(path: str, names: Sequence[str]) -> list[int]:
    """The positions of the columns with exactly this name, or else with another spelling of it.

    >>> matching_columns("decided_at", ["id", "Decided At"])
    [1]
    """
    exact = [position for position, name in enumerate(names) if name and name == path]
    key = column_key(path)
    return exact or [position for position, name in enumerate(names) if name and column_key(name) == key]


def _required_columns(path: str, names: Sequence[str]) -> list[int]:
    found = matching_columns(path, names)
    if not found:
        raise InputError(f"There is no column {path!r}. {suggest(path, [name for name in names if name])}")
    return found


def choose_columns(names: Sequence[str], wanted: Wanted) -> dict[str, list[int]]:
    """By wanted path, the positions of its columns. To want everything gives the first of each name."""
    if not wanted.paths:
        return {name: [names.index(name)] for name in names if name}
    return {path: _required_columns(path, names) for path in wanted.paths}


def differing_rows(copies: Sequence[pa.Array | pa.ChunkedArray]) -> Array:
    """The rows in which columns of one name do not agree."""
    first, *others = (pc.utf8_trim_whitespace(copy.cast(pa.string())).fill_null("") for copy in copies)
    differing: Array = np.any([np.asarray(pc.not_equal(first, other)) for other in others], axis=0)
    return differing


def check_identical(path: str, copies: Sequence[pa.Array | pa.ChunkedArray]) -> None:
    """Columns may share a name if it does not matter which of them is read."""
    if len(copies) > 1 and differing_rows(copies).any():
        raise InputError(f"{len(copies)} columns are named {path!r}, and they differ. Rename all but one.")


def flatten(table: pa.Table) -> pa.Table:
    """Give each field of a nested column a column of its own, under a dotted name.

    >>> flatten(pa.table({"applicant": [{"sex": "f", "age": 30}]})).column_names
    ['applicant.sex', 'applicant.age']
    """
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _joined_lists(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """A column of lists of single values as text, such as `A;B`. Any other column stays as it is."""
    kind = column.type
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    if not is_list or pa.types.is_nested(kind.value_type):
        return column
    lists = column.combine_chunks()
    items = values.text(lists.flatten(), lambda item: joined([item])).cast(pa.string())
    owners = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0))
    sizes = np.bincount(owners[np.asarray(items.is_valid())], minlength=len(lists))
    starts = pa.array(np.append(0, np.cumsum(sizes)), pa.int32())
    return pc.binary_join(pa.ListArray.from_arrays(starts, items.drop_null(), mask=pa.array(sizes == 0)), ";")


def select_columns(table: pa.Table, wanted: Wanted) -> pa.Table:
    """A column for each wanted path, as `Records` holds them, from a table of any source.

    >>> table = pa.table({"Applicant": [{"Sex": "f"}], "id": [1]})
    >>> select_columns(table, Wanted(["applicant.sex"])).to_pydict()
    {'applicant.sex': ['f']}
    """
    table = flatten(table)
    columns = {}
    for path, positions in choose_columns(table.column_names, wanted).items():
        copies = [table.column(position) for position in positions]
        if path in wanted.lists:
            copies = list(map(_joined_lists, copies))
        if wanted.paths and any(pa.types.is_nested(copy.type) for copy in copies):
            raise InputError(f"The column {path!r} holds lists. Use a column of single values.")
        check_identical(path, copies)
        columns[path] = copies[0]
    return pa.table(columns)
