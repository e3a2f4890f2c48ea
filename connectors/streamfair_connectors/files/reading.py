"""What the reader of a format is given, and what it gives back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair.settings import Settings

_LARGE = 64 << 20  # bytes of a text for which merging its lines repays the start of Numba
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class FileOptions(Settings, frozen=True):
    """The keys of a file source. Those that are left out are told from the file."""

    identity_keys = ("sheet",)  # the sheets of a workbook share its fingerprint

    path: str
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    delimiter: str | None = None
    skip_rows: Annotated[int, msgspec.Meta(ge=0)] | None = None  # above the header, or the first row
    columns: tuple[str, ...] | None = None  # names for a file that has no header
    sheet: str | int | None = None  # a name, or a number from 1
    on_gap: Literal["stop", "skip"] = "stop"

    def __post_init__(self) -> None:
        delimiter = self.delimiter_character
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'):
            raise InputError(
                f"The delimiter is {self.delimiter!r}. Give one ASCII character other than a quote or a line "
                'end, or "tab" or "space".'
            )

    @property
    def delimiter_character(self) -> str | None:
        return self.delimiter and _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)


@dataclass
class Request:
    """What to read of a file, and how."""

    options: FileOptions
    wanted: Wanted
    growing: bool = False  # more may come, so the last row may be half written; a pipe's end turns it off
    resumed: bool = False  # rows of this source were counted before, so the options are known to fit it
    counted_rows: int = 0  # the number of this file's last row that was counted before
    size: int = 0  # of the file in bytes, where that is known

    @property
    def merges_lines(self) -> bool:
        """Whether to find the lines that are alike before any is parsed."""
        return self.wanted.may_merge and self.size >= _LARGE


@dataclass(frozen=True)
class Pause:
    """A growing file has no more whole rows for now."""

    row: int | None = None  # the number of a row that has begun and not ended
    records: Records | None = None  # that row as it stands
    looks_whole: bool = False  # all that it seems to lack is its line end


# Offsets are row numbers, from 1. A reader may end early on a growing file that has no rows yet.
Batches = Iterator[Records | Pause]


class UnfinishedError(InputError):
    """A file is cut short or damaged. If it is still being written, it may be readable later."""


def numbered(rows: Array, values: Any, malformed: Array | None = None) -> Records:
    """Records of the one partition that a file has."""
    return Records(np.zeros(len(rows), np.int32), rows, values, malformed=malformed)


def option(key: str) -> str:
    """How a message names an option, which has one spelling for commands and one for configs."""
    return f"--{key.replace('_', '-')}, or `{key}` in the config"
