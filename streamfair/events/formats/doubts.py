"""How a feed's shape shows in its records, where a config that ignores it would count them wrongly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize, map_distinct
from streamfair._columns.values import canonical_key, literal_text
from streamfair.events.decoding import Decoder
from streamfair.events.documents import parse_document
from streamfair.events.fields import Outcome, canonical_keys
from streamfair.events.formats.envelopes import TABLE, is_change, unwrapped
from streamfair.events.records import HEADERS, Records
from streamfair.events.schema import TRAIT
from streamfair.events.traits import PART_OF_LIST, trait_column

SERVICE = f"{HEADERS}ce_inferenceservicename"
# By format, the paths that say which model or table a row is from. One log often holds several.
ORIGINS = {"kserve": (SERVICE, f"{HEADERS}ce_namespace"), "debezium": (TABLE,)}
_OPERATIONS = ("op", "__op", "payload.op", "payload.__op")
_NO_UPDATE = ("c", "r", "d")  # create, a snapshot's read, and delete


class FeedTraits:
    """Finds the traits that show in a row's values.

    Parameters
    ----------
    origins
        Paths that should have one value in all rows, such as the name of their model.
    decision
        If its path takes one item of a list, a decision in the item beside that one goes unread.
    """

    def __init__(self, origins: Sequence[str], decision: Outcome | None) -> None:
        self._origins = origins
        self.neighbors = _neighbors(decision.path) if decision else {}
        self._decisions: set[str | None] = set()
        if decision:
            self._decisions = (canonical_keys(decision.favorable) | canonical_keys(decision.unfavorable)) - {
                None
            }

    def __call__(self, raw: Mapping[str, Any], kept: Array) -> dict[str, pa.Array]:
        """The columns of the traits, which only the rows that are `kept` get."""
        columns = {}
        for path in self._origins:
            codes, distinct = factorize(raw[path])
            names = [literal_text(value) or "" for value in distinct]
            is_named = np.array(list(map(bool, names)), bool)[codes]
            columns[TRAIT + path] = trait_column(is_named & kept, names, codes)
        if neighbors := [path for path in self.neighbors if path in raw]:
            is_unread = np.array([map_distinct(raw[path], self._is_decision, bool) for path in neighbors])
            lists = [self.neighbors[path] for path in neighbors]
            columns[TRAIT + PART_OF_LIST] = trait_column(is_unread.any(0) & kept, lists, is_unread.argmax(0))
        return columns

    def _is_decision(self, value: Any) -> bool:
        return canonical_key(value) in self._decisions


def _neighbors(path: str) -> dict[str, str]:
    """For each list that a path takes an item of: the same path through another item, and the list's path.

    >>> _neighbors("outputs.1.data.0")
    {'outputs.0.data.0': 'outputs', 'outputs.1.data.1': 'outputs.1.data'}
    """
    steps = path.split(".")
    return {
        ".".join([*steps[:place], "1" if step == "0" else "0", *steps[place + 1 :]]): ".".join(steps[:place])
        for place, step in enumerate(steps)
        if place and step.isdecimal()
    }


class UpdateFinder:
    """Finds the updates in a change feed that is read as plain records."""

    def __init__(self) -> None:
        self._decode: Decoder | None = None  # until a change has been seen

    def __call__(self, records: Records) -> Array | None:
        """Which records may be updates, as one that does not name its operation may. None for other feeds."""
        if self._decode is None and _begins_with_a_change(records):
            self._decode = Decoder(_OPERATIONS)
        if self._decode is None:
            return None
        operations = self._decode(records).columns.values()
        is_other = np.any([map_distinct(own, _NO_UPDATE.__contains__, bool) for own in operations], axis=0)
        may_update: Array = np.asarray(records.values.is_valid()) & ~is_other
        return may_update


def _begins_with_a_change(records: Records) -> bool:
    """One record of each batch is enough to tell a change feed, and costs other sources next to nothing."""
    return (
        not isinstance(records.values, pa.Table)
        and len(records) > 0
        and holds_a_change(records.values[0].as_py())
    )


def holds_a_change(data: bytes | None) -> bool:
    _, event = unwrapped(parse_document(data))
    return isinstance(event, dict) and is_change(event)
