"""Find what became of a log file that was rotated."""

import gzip
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from streamfair_connectors.files.content import Fingerprint, Stamp, stamp_of

_NUMBER_OR_DATE = r"[._-]\d[\d._:T-]*"


def rotation_names(path: Path) -> dict[Path, Stamp]:
    """The files beside `path` with names that rotation gives, the oldest first.

    Those are such as `log.csv.1`, `log-2024-01-31.csv` or `log.csv.2.gz`. An editor's backup holds the old
    content too, but there the new file repeats its rows.
    """
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    pattern = re.compile(rf"({name}{_NUMBER_OR_DATE}|{stem}{_NUMBER_OR_DATE}{suffix})(\.gz)?")
    named = [other for other in path.parent.glob("*") if pattern.fullmatch(other.name)]
    stamps = {other: stamp for other in named if (stamp := stamp_of(other))}
    return dict(sorted(stamps.items(), key=lambda item: item[1].modified_ns))


def rotated_since(path: Path, older: Mapping[str, Stamp]) -> list[Path]:
    """The rotated files that are none of the `older` ones, which may have been renamed or zipped since."""
    dates = {stamp.modified_ns for stamp in older.values()}
    places = {(name, stamp.inode) for name, stamp in older.items()}
    return [
        other
        for other, stamp in rotation_names(path).items()
        if stamp.modified_ns not in dates and (other.name, stamp.inode) not in places
    ]


def rotated_files(path: Path, fingerprint: Fingerprint) -> list[Path]:
    """The file that now holds what was read at `path`, and those rotated after it. Empty if there is none."""
    files = list(rotation_names(path))
    for start in reversed(range(len(files))):
        is_zipped_since = files[start].suffix == ".gz" and path.suffix != ".gz"
        if holds(files[start], fingerprint) or (is_zipped_since and _holds_zipped(files[start], fingerprint)):
            return files[start:]
    return []


def holds(path: Path, fingerprint: Fingerprint) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return fingerprint.begins(file)
    return False


def _holds_zipped(path: Path, fingerprint: Fingerprint) -> bool:
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as file:
        return fingerprint.begins(cast(BinaryIO, file))
    return False
