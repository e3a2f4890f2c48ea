"""Send rejected records on, as they came."""

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.engine.connectors import Sink
from streamfair.events import DropReason, Records
from streamfair.events.reasons import is_rejected


def send_rejected(sink: Sink, source: str, records: Records, reasons: Array) -> None:
    keys = records.keys if records.original_keys is None else records.original_keys
    for row in np.flatnonzero(is_rejected(reasons)).tolist():
        notes = {
            "reason": DropReason(reasons[row]).name,
            "source": source,
            "partition": records.partitions[row],
            "offset": records.offsets[row],
        }
        headers = [(f"streamfair.{name}", str(note).encode()) for name, note in notes.items()]
        key = None if keys is None else keys[row].as_py()
        sink.send(key, _as_received(records, row), headers)


def _as_received(records: Records, row: int) -> bytes:
    values = records.values if records.originals is None else records.originals
    if isinstance(values, pa.Table):
        return msgspec.json.encode(values[row : row + 1].to_pylist()[0], enc_hook=str)
    return values[row].as_py() or b""
