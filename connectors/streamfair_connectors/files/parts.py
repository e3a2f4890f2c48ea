"""List the Parquet files that make up a folder or a Delta table."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from streamfair.errors import InputError
from streamfair.events import Wanted
from streamfair_connectors.files.columns import choose_columns
from streamfair_connectors.files.parquet import Footer, Part

DELTA_LOG = "_delta_log"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def list_parts(path: Path) -> list[Part]:
    """The parts of a folder, in the order of their names. A file is its own only part."""
    if not path.is_dir():
        return [Part(path)]
    if (path / DELTA_LOG).is_dir():
        return sorted(_delta_parts(path), key=lambda part: str(part.path))
    for parent in path.resolve().parents:
        if (parent / DELTA_LOG).is_dir():
            raise InputError(f"It is inside the Delta table {parent}, and may hold old rows. Give the table.")
    return [
        Part(file, _partition_values(file.relative_to(path))) for file in sorted(_data_files(path), key=str)
    ]


def column_names(footers: Iterable[Footer], wanted: Wanted) -> list[str]:
    """The columns that any part has. It is an error if no part has one that is wanted."""
    names = list(dict.fromkeys(name for footer in footers for name in footer.names))
    choose_columns(names, wanted)
    return names


def _delta_parts(path: Path) -> list[Part]:
    try:
        from streamfair_connectors.files.delta import delta_parts
    except ImportError:
        raise InputError(
            f"It is a Delta table, since it has a {DELTA_LOG}. To read it, pip install 'streamfair[delta]'."
        ) from None
    return delta_parts(path)


def _data_files(root: Path) -> Iterator[Path]:
    """Writers hide their markers and unfinished files behind a leading dot or underscore."""
    for folder, folders, files in os.walk(root, onerror=_raise_unless_gone, followlinks=True):
        if DELTA_LOG in folders:
            raise InputError(f"It holds the Delta table {folder}, whose files may be old. Give that table.")
        if ".hoodie" in folders or any(name.endswith(".metadata.json") for name in files):
            raise InputError("It is an Iceberg or Hudi table, whose files may be old. Export it as Parquet.")
        folders[:] = [name for name in folders if "=" in name or not name.startswith((".", "_"))]
        yield from (Path(folder, name) for name in files if not name.startswith((".", "_")))


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _partition_values(file: Path) -> dict[str, pa.Scalar]:
    """The columns that folders such as `year=2024/sex=f` stand for."""
    values = {}
    for folder in file.parent.parts:
        name, equals, text = map(unquote, folder.partition("="))
        if equals:
            is_number = re.fullmatch(r"-?[0-9]{1,9}", text)
            values[name] = pa.scalar(None if text == _HIVE_NULL else int(text) if is_number else text)
    return values
