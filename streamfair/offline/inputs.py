"""Turn what a caller holds, a path or a frame, into a source."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import pyarrow as pa

from streamfair._columns.arrays import as_column, check_aligned, to_arrow
from streamfair._columns.decimals import Marks, plainly_written
from streamfair._columns.values import column_key
from streamfair.config import ConnectorConfig
from streamfair.errors import InputError
from streamfair.settings import suggest

# A path; a pandas, polars or Arrow frame; or a dict of columns.
Data = Any
FilePath = str | os.PathLike[str]


class FileOptions(TypedDict, total=False):
    """How to read a file where its content leaves that open. None leaves it to the reader."""

    encoding: str | None
    decimal: str | None
    delimiter: str | None
    skip_rows: int | None
    columns: Sequence[str] | None
    sheet: str | None


def title_of(data: Data) -> str:
    """What a page calls its input."""
    return Path(data).name if isinstance(data, str | os.PathLike) else "a frame"


def find_column(name: str, columns: Collection[str]) -> str:
    """The column that a user means by `name`, as a file's reader finds it."""
    if name in columns:
        return name
    for column in columns:
        if column_key(column) == column_key(name):
            return column
    raise InputError(f"There is no column {name!r}. {suggest(name, columns)}")


@contextmanager
def as_source(
    data: Data,
    options: FileOptions,
    paths: Collection[str] = (),
    holds_numbers: Callable[[str], bool] = lambda key: False,
) -> Iterator[ConnectorConfig]:
    """A file source that holds `data`.

    A frame is written to a private temporary Parquet file, so that one reader gives frames and files the
    same meaning. With `paths`, only the columns that hold those are written. `holds_numbers` tells by its
    `column_key` whether a column's text is to be read as a text file's numbers are.
    """
    for name in options:
        if name not in FileOptions.__annotations__:
            raise TypeError(f"There is no keyword argument {name!r}.")
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(data, str | os.PathLike):
        yield ConnectorConfig("file", {"path": os.fspath(data), **given})
        return
    for name in sorted(given.keys() - {"decimal"}):
        raise InputError(f"{name!r} says how to read a file. Leave it out for a frame.")
    decimal = options.get("decimal")
    if decimal not in (None, ".", ","):
        raise InputError(f"{decimal!r} is no decimal mark. Give '.' or ','.")
    import pyarrow.parquet

    columns = _columns_of(data)
    chosen = dict.fromkeys(_holder(path, columns) for path in paths) or columns
    arrays = {name: to_arrow(columns[name]) for name in chosen}
    numbers = {name: array for name, array in arrays.items() if holds_numbers(column_key(name))}
    table = pa.table(arrays | _with_plain_numbers(numbers, decimal))
    with tempfile.TemporaryDirectory(prefix="streamfair-") as folder:
        path = Path(folder, "frame")
        pyarrow.parquet.write_table(table, path)
        yield ConnectorConfig("file", {"path": str(path), **given})


def _with_plain_numbers(columns: Mapping[str, Any], decimal: str | None) -> dict[str, Any]:
    """The columns of text, with their numbers as Python writes them. What is ambiguous is never guessed."""
    texts = {name: own.cast(pa.large_string()) for name, own in columns.items() if _is_text(own.type)}
    if decimal:
        return {name: plainly_written(text, decimal) for name, text in texts.items()}
    found = {name: Marks.of(text) for name, text in texts.items()}
    in_any = {mark for marks in found.values() for mark in marks.shown}
    for name, (shown, open_number) in found.items():
        possible = shown.keys() or in_any
        if len(possible) != 1 and (doubtful := shown.get(",") or open_number):
            raise InputError(
                f"In {name!r}, {doubtful!r} could be read two ways. Name the decimal mark with `decimal`."
            )
        texts[name] = plainly_written(texts[name], "," if possible == {","} else ".")
    return texts


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in (pa.string(), pa.large_string())


def _columns_of(frame: Data) -> dict[str, Any]:
    if hasattr(type(frame), "collect"):  # polars' lazy frame
        frame = frame.collect()
    if isinstance(frame, Mapping) or hasattr(frame, "iloc"):  # pandas, whose columns may mix types
        named = [(str(name), as_column(column, repr(name))) for name, column in frame.items()]
    elif hasattr(frame, "__arrow_c_stream__"):
        table = pa.table(frame)
        named = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise InputError(
            f"Cannot read a {type(frame).__name__}. Give a path, a pandas, polars or Arrow frame, or a dict "
            "of columns."
        )
    columns = dict(named)
    if not columns:
        raise InputError("The frame has no columns. Check the input.")
    if len(columns) < len(named):
        raise InputError("Two of the frame's columns have one name. Rename one of them.")
    check_aligned(columns)
    return columns


def _holder(path: str, columns: Collection[str]) -> str:
    """The column at a path, or the nested column that the path leads into."""
    outer = path.partition(".")[0]
    is_flat = column_key(path) in map(column_key, columns)
    return find_column(outer if outer in columns and not is_flat else path, columns)
