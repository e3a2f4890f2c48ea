"""Records framed for a Confluent-style schema registry, turned into the JSON that mappings read."""

import base64
import io
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from dataclasses import replace
from http.client import HTTPException
from typing import Any
from urllib.parse import quote

import msgspec

from streamfair.errors import InputError, RunError
from streamfair.events import Records
from streamfair_connectors.kafka.clients import UnavailableError

Convert = Callable[[bytes], bytes]
_FRAMES = {b"\0": 5, b"\1": 17}  # a schema id, or a GUID
_MAX_SCHEMAS = 10_000


class Registry:
    def __init__(self, url: str, username: str | None, password: str | None) -> None:
        if not url.startswith(("http://", "https://")) or "@" in url:
            raise InputError(
                "schema_registry is an http:// or https:// address. Its login goes in "
                "schema_registry_username and schema_registry_password."
            )
        self._url = url.rstrip("/")
        self._login = username and base64.b64encode(f"{username}:{password or ''}".encode()).decode()
        self._converters: dict[bytes, Convert | None] = {}

    def to_json(self, records: Records) -> Records:
        """Raises UnavailableError during an outage: that is no fault of the records."""
        assert records.keys is not None and records.headers is not None
        headers = [dict(pairs or ()) for pairs in records.headers.to_pylist()]
        values = [
            self._unframe(v, h.get("__value_schema_id"))
            for v, h in zip(records.values.to_pylist(), headers, strict=True)
        ]
        keys = [
            self._unframe(k, h.get("__key_schema_id"))
            for k, h in zip(records.keys.to_pylist(), headers, strict=True)
        ]
        return replace(records, values=values, keys=keys, originals=records.values)

    def _unframe(self, data: bytes | None, frame: bytes | None) -> bytes | None:
        """What is not framed, or does not fit its schema, passes as it is, for the mapping to judge."""
        if not data:
            return data
        body = data
        if frame is None:
            size = _FRAMES.get(data[:1], 0)
            frame, body = data[:size], data[size:]
        if len(frame) != _FRAMES.get(frame[:1]):
            return data
        if frame not in self._converters:
            if len(self._converters) >= _MAX_SCHEMAS:
                self._converters.clear()
            self._converters[frame] = self._converter(frame)
        convert = self._converters[frame]
        try:
            return convert(body) if convert else data
        except Exception:  # fastavro raises nearly any kind on bad bytes
            return b"\0"

    def _converter(self, frame: bytes) -> Convert | None:
        name = (
            f"ids/{int.from_bytes(frame[1:])}" if len(frame) == 5 else f"guids/{uuid.UUID(bytes=frame[1:])}"
        )
        entry = self._get(f"schemas/{name}")
        kind = entry and entry.get("schemaType", "AVRO")
        if entry is None or kind != "AVRO":
            return bytes if kind == "JSON" else None
        try:
            import fastavro
        except ModuleNotFoundError:
            raise InputError("The topic holds Avro. Install the `avro` extra.") from None
        named: dict[str, Any] = {}

        def parse(entry: dict[str, Any]) -> Any:
            for reference in entry.get("references") or ():
                if reference["name"] not in named:
                    subject = quote(reference["subject"], safe="")
                    parse(
                        self._get(f"subjects/{subject}/versions/{reference['version']}") or {"schema": "null"}
                    )
            return fastavro.parse_schema(msgspec.json.decode(entry["schema"]), named)

        try:
            schema = parse(entry)
        except (ValueError, TypeError, fastavro.schema.SchemaParseException) as error:
            raise RunError(
                f"The registry's schema {name} is not valid Avro ({error}). Mend it there."
            ) from None
        return lambda body: msgspec.json.encode(fastavro.schemaless_reader(io.BytesIO(body), schema, None))

    def _get(self, path: str) -> dict[str, Any] | None:
        """None when the registry says that it has no such schema."""
        request = urllib.request.Request(f"{self._url}/{path}")
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        try:
            with urllib.request.urlopen(request, timeout=3) as response:
                return msgspec.json.decode(response.read(), type=dict[str, Any])
        except urllib.error.HTTPError as error:
            # A 404 without one of the registry's own codes is a wrong address, and no fault of the record.
            if error.code == 404 and b"4040" in error.read():
                return None
            if error.code in (401, 403, 404):
                raise RunError(
                    f"The schema registry answers {error.code}. Check its address and login."
                ) from None
            raise UnavailableError(f"the registry answers {error.code}") from None
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            raise UnavailableError(f"the registry: {error}") from None
