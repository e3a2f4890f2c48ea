"""Turn records that are framed for a schema registry into the JSON that mappings read."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfair.events import Records
from streamfair.events.records import MAX_BYTES
from streamfair_connectors.registry.catalog import Catalog, SchemaPendingError
from streamfair_connectors.registry.client import RegistryAccess, RegistryClient
from streamfair_connectors.registry.formats import needing_protobuf
from streamfair_connectors.registry.framing import split_frame, split_indexes

_KEY_HEADER = "__key_schema_id"
_VALUE_HEADER = "__value_schema_id"
_RETRY_SECONDS = 0.1


class _Converted(NamedTuple):
    items: list[bytes | None]  # as JSON, or as they came where they had no frame or did not fit it
    failed: list[int]  # the rows that did not fit


class Codec(ABC):
    """Turns a topic's records into JSON."""

    @abstractmethod
    def decode(self, records: Records) -> Records:
        """Raises RegistryUnavailableError if the same records should be tried again a little later."""

    def decode_waiting(self, records: Records) -> Records:
        """As `decode`, but it sleeps while a schema is late. It still raises during an outage."""
        while True:
            with suppress(SchemaPendingError):
                return self.decode(records)
            time.sleep(_RETRY_SECONDS)


class RegistryCodec(Codec):
    """Decodes Avro, Protobuf and JSON Schema records by the schema that each of them names.

    A value without a frame passes as it is. One that does not fit its schema, or names none that the
    registry has, is marked `malformed`. A key that cannot be decoded stays as it came: keys are often bytes.
    A codec can be pickled until it is first used.

    Parameters
    ----------
    access
        Where the registry is.
    topic
        The records' topic, after which their subjects are named.
    decode_keys
        Whether anything reads the keys.
    clock
        Gives seconds, for the wait for a late schema.

    Examples
    --------
    >>> codec = RegistryCodec(RegistryAccess("https://registry.example.com"), "decisions")
    >>> records = Records(np.array([0]), np.array([0]), [b'{"approved": true}'])
    >>> codec.decode(records).values.to_pylist()  # no frame, so no request
    [b'{"approved": true}']
    """

    def __init__(
        self,
        access: RegistryAccess,
        topic: str,
        decode_keys: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        client = RegistryClient(access)
        self._values = Catalog(client, f"{topic}-value", clock)
        self._keys = Catalog(client, f"{topic}-key", clock) if decode_keys else None

    def decode(self, records: Records) -> Records:
        keys = records.keys
        if self._keys is not None and keys is not None:
            keys = _convert(keys, _header(records, _KEY_HEADER), self._keys, _as_key).items
        values = _convert(records.values, _header(records, _VALUE_HEADER), self._values, bytes)
        return _with_values(records, values, keys)


class ProtobufFileCodec(Codec):
    """Decodes each value as one type of Protobuf message, past any registry's prefix.

    Parameters
    ----------
    path
        A descriptor set, or a .proto file that imports only the standard types.
    message
        The full name of the type. It may be left out if the file declares only one.
    """

    def __init__(self, path: Path, message: str | None) -> None:
        with needing_protobuf():
            from streamfair_connectors.registry.protobuf import MessageFile
        self._read = MessageFile(path, message)

    def decode(self, records: Records) -> Records:
        values = _Converted(records.values.to_pylist(), [])
        for row, data in enumerate(values.items):
            if data is None or len(data) > MAX_BYTES:
                continue
            try:
                framed = split_frame(data, header=None)  # No message begins as a prefix does.
                message = split_indexes(framed[1])[1] if framed else data
                values.items[row] = msgspec.json.encode(self._read(message))
            except (ValueError, RecursionError):
                values.failed.append(row)
        return _with_values(records, values, records.keys)


def _with_values(records: Records, values: _Converted, keys: pa.Array | None) -> Records:
    malformed = np.zeros(len(records), bool) if records.malformed is None else records.malformed.copy()
    malformed[values.failed] = True
    return replace(
        records,
        values=values.items,
        keys=keys,
        malformed=malformed,
        originals=records.values,
        original_keys=records.keys,
    )


def _header(records: Records, name: str) -> Sequence[bytes | None]:
    """For each record, the last header of that name."""
    if records.headers is None or not len(records.headers.keys):
        return [None] * len(records)
    return [dict(pairs or ()).get(name) for pairs in records.headers.to_pylist()]


def _convert(
    column: pa.Array, headers: Sequence[bytes | None], catalog: Catalog, finish: Callable[[bytes], bytes]
) -> _Converted:
    items: list[bytes | None] = column.to_numpy(zero_copy_only=False).tolist()
    framed = {
        row: parts
        for row, (data, header) in enumerate(zip(items, headers, strict=True))
        if data is not None and len(data) <= MAX_BYTES and (parts := split_frame(data, header))
    }
    converters = catalog.converters(Counter(frame for frame, _ in framed.values()))
    failed = []
    for row, (frame, body) in framed.items():
        try:
            items[row] = finish(converters[frame](body))
        except (KeyError, ValueError, RecursionError):
            failed.append(row)
    return _Converted(items, failed)


def _as_key(document: bytes) -> bytes:
    """A key that is a string loses JSON's quotes, so that it equals the same text in a field."""
    return msgspec.json.decode(document, type=str).encode() if document.startswith(b'"') else document
