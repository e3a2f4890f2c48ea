"""Read a model server's log, where a decision comes in two halves: a request and its response."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.values import canonical_key
from streamfair.errors import InputError
from streamfair.events import timestamps
from streamfair.events.documents import first_value, parse_document, routes_of
from streamfair.events.fields import canonical_keys
from streamfair.events.formats import inference, inference_protobuf
from streamfair.events.reasons import DropReason
from streamfair.events.records import HEADERS, KEY, MAX_BYTES, Records, Wanted
from streamfair.events.schema import Events

PAIRED_FORMATS = ("kserve", "seldon")
REQUEST = "request."
RESPONSE = "response."
PAIR_ID = "@id"  # the path of the id that a request and its response share

_KSERVE_SIDES = {
    "org.kubeflow.serving.inference.request": True,
    "org.kubeflow.serving.inference.response": False,
}
_COMPONENT = f"{HEADERS}ce_component"


class Half(msgspec.Struct, array_like=True):
    """A request or a response, cut down to the paths that are wanted. It is stored by position."""

    id: str
    scope: str  # within which the id is unique, such as a pipeline
    is_request: bool
    rows: list[dict[str, Any]]  # by path
    is_repeat: bool = False  # It came after a pair of its id had met, so no other half is owed.


class Message(NamedTuple):
    """One record of the log, with its payload decoded."""

    id: str | None
    scope: str
    is_request: bool
    payload: Any
    headers: dict[str, str]


def kserve_message(
    value: bytes | None, headers: dict[str, str], every_component: bool
) -> Message | DropReason:
    """A CloudEvent, with its attributes in the headers or in an envelope around the payload."""
    payload = parse_document(value)
    if isinstance(payload, dict) and "specversion" in payload:
        attributes = {name: own for name, own in payload.items() if name not in ("data", "data_base64")}
        headers = headers | {f"ce_{name}": str(own) for name, own in attributes.items() if own is not None}
        payload = _enveloped(payload)
    if "ce_type" not in headers:
        return payload if isinstance(payload, DropReason) else DropReason.not_an_inference
    # A transformer logs the same inference as its predictor does, so only one of them may count.
    is_other_component = headers.get("ce_component", "predictor") != "predictor" and not every_component
    if headers["ce_type"] not in _KSERVE_SIDES or is_other_component:
        return DropReason.filtered
    if isinstance(payload, DropReason):
        return payload
    scope = "/".join(
        headers.get(f"ce_{name}", "") for name in ("namespace", "inferenceservicename", "component")
    )
    return Message(headers.get("ce_id"), scope, _KSERVE_SIDES[headers["ce_type"]], payload, headers)


def _enveloped(envelope: dict[str, Any]) -> Any:
    if isinstance(encoded := envelope.get("data_base64"), str):
        try:
            return parse_document(base64.b64decode(encoded))
        except ValueError:
            return DropReason.malformed
    data = envelope.get("data")
    return parse_document(data.encode()) if isinstance(data, str) else data


def seldon_message(
    value: bytes | None, headers: dict[str, str], key: str | None, is_request: bool
) -> Message | DropReason:
    """Protobuf or JSON. Only its topic tells a request from a response."""
    if "seldon-pipeline-errors" in headers:
        return DropReason.filtered
    payload = parse_document(value)
    if value and len(value) <= MAX_BYTES and not isinstance(payload, dict) and not value.startswith(b"{"):
        try:
            payload = inference_protobuf.read_payload(value)
        except InputError:
            raise
        except ValueError:
            return DropReason.malformed
    if isinstance(payload, DropReason):
        return payload
    return Message(
        headers.get("x-request-id") or key, headers.get("pipeline", ""), is_request, payload, headers
    )


class HalfReader:
    """Turns records into events that hold only a `half`, for the pairing stage to make decisions of.

    Parameters
    ----------
    wanted
        What the mapper reads of a paired row. A request gives the paths under `request.`, and its response
        gives all others.
    columns
        Names for a request's values that have none.
    are_requests
        Whether this source holds the requests, where they have a source of their own.
    where
        The config's filter. What it says of headers is applied at once, since the log may also hold the
        payloads of other models, which `columns` does not fit.
    """

    def __init__(
        self,
        kind: str,
        wanted: Wanted,
        columns: Sequence[str] = (),
        are_requests: bool = False,
        where: Mapping[str, Any] | None = None,
    ) -> None:
        self.wanted = Wanted([KEY, f"{HEADERS}*"], forwarded=wanted.forwarded)
        self._kind = kind
        self._columns = columns
        self._are_requests = are_requests
        self._allowed_headers = {
            path.removeprefix(HEADERS).lower(): canonical_keys(allowed)
            for path, allowed in (where or {}).items()
            if path.startswith(HEADERS)
        }
        self._every_component = _COMPONENT in wanted.paths
        self._of_requests = _routes_under(REQUEST, wanted.paths)
        self._of_responses = _routes_under(RESPONSE, wanted.paths)
        self._of_records = [path for path in wanted.paths if path == KEY or path.startswith(HEADERS)]

    def __call__(self, records: Records) -> Events:
        halves: list[bytes | None] = []
        reasons = np.zeros(len(records), np.int8)
        messages = self.messages(records)
        for row, (message, key) in enumerate(messages):
            half = message if isinstance(message, DropReason) else self._half(message, key)
            if isinstance(half, DropReason):
                reasons[row] = half
            halves.append(None if isinstance(half, DropReason) else msgspec.msgpack.encode(half))
        times = _event_times([own for own, _ in messages]) if records.times is None else records.times
        times = np.where(times >= 0, times, np.nan)
        origin = {"partition": records.partitions, "offset": records.offsets}
        return Events.of(
            origin | {"record_time": times, "time": times, "drop_reason": reasons, "half": halves}
        )

    def messages(self, records: Records) -> list[tuple[Message | DropReason, str | None]]:
        """Each record's message, with its key."""
        if isinstance(records.values, pa.Table):
            raise InputError(
                f'This source holds a table, and format = "{self._kind}" needs JSON or Protobuf.'
            )
        absent = [None] * len(records)
        keys = absent if records.keys is None else list(map(_text, records.keys.to_pylist()))
        all_headers = absent if records.headers is None else records.headers.to_pylist()
        # Seldon's messages are read as they came, whatever a schema registry has made of them.
        values = records.originals if self._kind == "seldon" and records.originals else records.values
        messages = []
        for value, pairs, key in zip(values.to_pylist(), all_headers, keys, strict=True):
            headers = {name.lower(): text for name, own in pairs or () if (text := _text(own))}
            if self._kind == "kserve":
                messages.append((kserve_message(value, headers, self._every_component), key))
            else:
                messages.append((seldon_message(value, headers, key, self._are_requests), key))
        return messages

    def rows_of(self, message: Message) -> list[inference.Row] | DropReason:
        try:
            if message.is_request:
                return inference.request_rows(message.payload, self._columns)
            return inference.response_rows(message.payload)
        except inference.ColumnsError:
            return DropReason.wrong_columns
        except (ValueError, TypeError):
            return DropReason.not_an_inference

    def _half(self, message: Message, key: str | None) -> Half | DropReason:
        for name, allowed in self._allowed_headers.items():
            if name in message.headers and canonical_key(message.headers[name]) not in allowed:
                return DropReason.filtered
        rows = self.rows_of(message)
        if isinstance(rows, DropReason):
            return rows
        if not message.id:
            return DropReason.missing_id
        routes = self._of_requests if message.is_request else self._of_responses
        shared = {}
        if not message.is_request:
            shared = {
                path: key if path == KEY else message.headers.get(path.removeprefix(HEADERS).lower())
                for path in self._of_records
            }
        values = [
            shared | {path: _storable(first_value(row, own)) for path, own in routes.items()} for row in rows
        ]
        return Half(message.id, message.scope, message.is_request, values)


def _event_times(messages: Sequence[Message | DropReason]) -> Array:
    """A file's records have no timestamps, so the times of their CloudEvents stand in."""
    written = [own.headers.get("ce_time") if isinstance(own, Message) else None for own in messages]
    return timestamps.times(written, "UTC")


def _routes_under(prefix: str, paths: Sequence[str]) -> dict[str, Any]:
    return {path: routes_of(path.removeprefix(prefix)) for path in paths if path.startswith(prefix)}


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")


def _storable(value: Any) -> Any:
    """A list or an object is kept only as the sign of one, and a number too large for MessagePack as text."""
    if isinstance(value, dict | list):
        return []
    return str(value) if isinstance(value, int) and value.bit_length() > 63 else value
