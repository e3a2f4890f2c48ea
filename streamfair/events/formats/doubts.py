"""Notice the records that a config would count wrongly without rejecting any."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from streamfair._columns.arrays import Array, to_list
from streamfair.events.documents import parse_document
from streamfair.events.formats.debezium import TABLE, is_change, unwrapped
from streamfair.events.records import HEADERS, Records

SERVICE = f"{HEADERS}ce_inferenceservicename"
# By format, the paths that say which model or table a row is from. One log often holds several.
ORIGINS = {"kserve": (SERVICE, f"{HEADERS}ce_namespace"), "debezium": (TABLE,)}
UNDECLARED_CHANGES = (
    "The records look like Debezium's change events, so the figures may be wrong: a changed row does not "
    'replace the earlier one. Set format = "debezium" under [source], and begin the paths at the row.'
)
_MAX_ORIGINS = 10


class Origins:
    """The models or tables whose rows have been taken, at some paths that the config does not tell apart.

    Examples
    --------
    >>> import numpy as np
    >>> origins = Origins(["__table"])
    >>> origins.note({"__table": ["loans", "payments", "logins"]}, np.array([True, True, False]))
    >>> origins.mixed["__table"].partition(". ")[0]
    "The rows come from 'loans', 'payments', and are counted as one"
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.seen: dict[str, set[str]] = {path: set() for path in paths}

    def note(self, columns: Mapping[str, Any], taken: Array) -> None:
        for path, names in self.seen.items():
            if len(names) < _MAX_ORIGINS:
                rows = zip(to_list(columns[path]), taken.tolist(), strict=True)
                names.update(str(name) for name, is_taken in rows if is_taken and name)

    @property
    def mixed(self) -> dict[str, str]:
        """By path, a sentence on each that has had several values."""
        return {
            path: f"The rows come from {', '.join(map(repr, sorted(names)[:_MAX_ORIGINS]))}, and are counted "
            f'as one. List those to count under [fields], as in where = {{ "{path}" = ["NAME"] }}.'
            for path, names in self.seen.items()
            if len(names) > 1
        }


def begins_with_a_change(records: Records) -> bool:
    """One record of each batch is enough to tell a change feed, and costs other sources next to nothing."""
    if isinstance(records.values, pa.Table) or not len(records):
        return False
    _, event = unwrapped(parse_document(records.values[0].as_py()))
    return isinstance(event, dict) and is_change(event)
