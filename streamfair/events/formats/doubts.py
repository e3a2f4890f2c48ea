"""How a feed's shape shows in its records, where a config that ignores it would count them wrongly."""

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, map_distinct
from streamfair.events.decoding import Decoder
from streamfair.events.documents import parse_document
from streamfair.events.formats.debezium import TABLE, is_change, unwrapped
from streamfair.events.records import HEADERS, Records

SERVICE = f"{HEADERS}ce_inferenceservicename"
# By format, the paths that say which model or table a row is from. One log often holds several.
ORIGINS = {"kserve": (SERVICE, f"{HEADERS}ce_namespace"), "debezium": (TABLE,)}
_OPERATIONS = ("op", "__op", "payload.op", "payload.__op")
_NO_UPDATE = ("c", "r", "d")  # create, a snapshot's read, and delete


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
    if isinstance(records.values, pa.Table) or not len(records):
        return False
    _, event = unwrapped(parse_document(records.values[0].as_py()))
    return isinstance(event, dict) and is_change(event)
