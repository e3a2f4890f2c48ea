"""What a source hands over, and the reasons for which a record is not counted."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import pyarrow as pa

from streamfair.columns import Array

MAX_BYTES = 1 << 20


class Fault(IntEnum):
    """Why a record is left out. Those from `too_large` on are rejections; the others are skipped."""

    none = 0
    tombstone = 1
    filtered = 2
    ignored_value = 3
    forgotten = 4
    too_large = 5
    too_deep = 6
    malformed = 7
    wrong_type = 8
    missing_id = 9
    bad_time = 10
    future_time = 11
    missing_decision = 12
    unknown_decision = 13
    unknown_label = 14
    bad_score = 15

    @property
    def outcome(self) -> str:
        return "rejected" if self >= Fault.too_large else "skipped"


REMEDIES = {
    "too_large": "a record may have up to 1 MiB",
    "too_deep": "a record may nest a few hundred levels deep",
    "malformed": "not valid JSON, or a row with the wrong number of fields",
    "wrong_type": "a mapped path holds an object or a list, or passes through something else",
    "missing_id": "nothing at the id's path",
    "bad_time": "the time is missing, or is not ISO 8601 or a number since 1970; see `time_format`",
    "future_time": "the time lies more than 15 hours ahead",
    "missing_decision": "nothing at the decision's path",
    "unknown_decision": "a decision that is not listed as favorable, unfavorable or to ignore",
    "unknown_label": "a label that is not listed as favorable, unfavorable or to ignore",
    "bad_score": "the score is not a finite number",
}


@dataclass(frozen=True)
class Wanted:
    """What a mapping reads, so that a source can leave out the rest. No paths means everything."""

    paths: Sequence[str] = ()
    numbers: Sequence[str] = ()  # those of the paths that may hold numbers
    time: str | None = None  # the one that holds a time in no declared format
    keyed: bool = False  # the records are a table's rows by key, and do no harm when read again


@dataclass(frozen=True)
class Records:
    """A batch from a source, in offset order within each partition."""

    partitions: Array
    offsets: Array
    values: list[bytes | None] | pa.Table  # JSON documents, or a column for each wanted path
    times: Array | None = None  # seconds since 1970
    keys: Sequence[bytes | None] | None = None
    headers: Sequence[Any] | None = None  # for each record, a list of (name, bytes) or None
    malformed: Array | None = None  # the rows of a table that could not be read
    originals: list[bytes | None] | None = None  # the values as received, where they were not JSON

    def __len__(self) -> int:
        return len(self.offsets)
