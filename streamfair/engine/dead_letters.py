"""Send rejected records on, as they came."""

import msgspec
import pyarrow as pa

from streamfair.engine.connectors import Sink
from streamfair.events import DropReason, Events, Records
from streamfair.events.reasons import is_rejected


def send_rejected(sink: Sink, source: str, records: Records, events: Events) -> None:
    """A record with several rejected rows is sent once, with the reason of the first."""
    rejected = events[is_rejected(events.drop_reason)]
    if not rejected:
        return
    places = zip(rejected.partition.tolist(), rejected.offset.tolist(), strict=True)
    reasons = dict(reversed(list(zip(places, rejected.drop_reason.tolist(), strict=True))))
    keys = records.keys if records.original_keys is None else records.original_keys
    for row, place in enumerate(zip(records.partitions.tolist(), records.offsets.tolist(), strict=True)):
        if place not in reasons:
            continue
        notes = {
            "reason": DropReason(reasons[place]).name,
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
