"""Find what became of a log file that was rotated."""

import gzip
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from streamfair_connectors.files.content import Fingerprint, stamp_of

_NUMBER_OR_DATE = r"[._-]\d[\d._:T-]*"


def rotated_files(path: Path, fingerprint: Fingerprint) -> list[Path]:
    """The file that now holds what was read at `path`, and those rotated after it. Empty if there is none.

    Only names that rotation gives are tried, such as `log.csv.1`, `log-2024-01-31.csv` or `log.csv.2.gz`.
    An editor's backup holds the old content too, but there the new file repeats its rows.
    """
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    pattern = re.compile(rf"({name}{_NUMBER_OR_DATE}|{stem}{_NUMBER_OR_DATE}{suffix})(\.gz)?")
    stamps = {other: stamp_of(other) for other in path.parent.glob("*") if pattern.fullmatch(other.name)}
    dates = {other: stamp.modified_ns for other, stamp in stamps.items() if stamp}
    files = sorted(dates, key=dates.__getitem__)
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
