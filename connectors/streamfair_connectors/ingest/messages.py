"""Split the body of a POST into events: JSON, JSON Lines, or CloudEvents in any of their three modes."""

import base64
import codecs
import gzip
import io
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_to_bytes

import numpy as np
from werkzeug.exceptions import BadRequest, HTTPException, RequestEntityTooLarge, UnsupportedMediaType
from werkzeug.http import unquote_header_value

from streamfair.events.records import MAX_BYTES

MAX_BODY = 8 * 2**20  # bytes, both as sent and unzipped
MAX_EVENTS = 100_000  # in one body
MAX_DEPTH = 64  # of the lists and objects in one event

_JSON_LINES = ("ndjson", "jsonl", "jsonlines", "json-lines")  # how its content types end
_LINES_TO_TELL = 10  # JSON Lines from one broken document, if no content type does
_IDENTITY = ("ce_source", "ce_type", "ce_id")  # KServe gives a request and its response the same id
_SCOPE = ("ce_namespace", "ce_inferenceservicename", "ce_component")  # and may give several pods one source
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))

T = TypeVar("T")


class Event(NamedTuple):
    value: bytes
    headers: tuple[tuple[str, bytes], ...] = ()


class Message(NamedTuple):
    """Events that are stored together, and not again if the same `identity` comes back."""

    events: Sequence[Event]
    identity: tuple[bytes, ...] = ()


# Stands in for what was refused, so that the monitor counts it as malformed.
UNREADABLE = Event(b"")


def read_messages(body: bytes, headers: Mapping[str, str]) -> list[Message]:
    """The messages of a POST, whose header names are in lower case. A refusal is an `HTTPException`.

    Examples
    --------
    >>> (message,) = read_messages(b'{"id": 1}\\n{"id": 2}\\n', {"idempotency-key": "a7"})
    >>> [event.value for event in message.events], message.identity
    ([b'{"id": 1}', b'{"id": 2}'], (b'a7',))
    """
    body = _unzipped(body, headers.get("content-encoding", "")).removeprefix(codecs.BOM_UTF8)
    content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if content_type.startswith("application/cloudevents-batch"):
        envelopes = _parsed(body)
        if not isinstance(envelopes, list):
            raise BadRequest("A batch of CloudEvents is a JSON list.")
        return _each(envelopes, _structured, Message([UNREADABLE]))
    if content_type.startswith("application/cloudevents"):
        return [_structured(_parsed(body))]
    if "ce-specversion" in headers or "ce-id" in headers:
        return [_binary(body, headers)]
    key = headers.get("idempotency-key")
    events = _each(_documents(body, content_type), _event, UNREADABLE)
    return [Message(events, (key.encode(),) if key else ())]


def _unzipped(body: bytes, encoding: str) -> bytes:
    if encoding.lower() not in ("", "identity", "gzip"):
        raise UnsupportedMediaType("The only content encoding that is read is gzip.")
    if encoding.lower() == "gzip" and len(body) <= MAX_BODY:
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY + 1)
        except (OSError, EOFError, zlib.error):
            raise BadRequest("The body is not whole gzip, which Content-Encoding says it is.") from None
    if len(body) > MAX_BODY:
        raise RequestEntityTooLarge(f"The body has over {MAX_BODY // 2**20} MiB. Send it in several POSTs.")
    return body


def _each(items: Sequence[Any], read: Callable[[Any], T], if_refused: T) -> list[T]:
    """Among several events, a bad one costs only itself."""
    if len(items) > MAX_EVENTS:
        raise RequestEntityTooLarge(f"The body has over {MAX_EVENTS:,} events. Send it in several POSTs.")
    results = []
    for item in items:
        try:
            results.append(read(item))
        except HTTPException:
            if len(items) == 1:
                raise
            results.append(if_refused)
    return results


def _documents(body: bytes, content_type: str) -> list[bytes]:
    body = body.strip()
    if not content_type.endswith(_JSON_LINES):
        if body.startswith(b"["):
            return [_as_json(item) for item in _parsed(body)]
        if _is_object(body):
            return [body]
        if not _are_lines(body):
            _parsed(body)  # It says where the body is broken, if it is.
            raise BadRequest("Send a JSON object, a list of them, or one on each line.")
    return [line for line in map(bytes.strip, body.splitlines()) if line]


def _are_lines(body: bytes) -> bool:
    """Whether a body has an object on each line. A broken first line must not cost the others."""
    lines = body.split(b"\n", _LINES_TO_TELL)[:_LINES_TO_TELL]
    are_objects = [_is_object(line) for line in lines]
    return are_objects[0] or 2 * are_objects.count(True) >= len(lines)


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(_parsed(line), dict)
    except BadRequest:
        return False


def _parsed(text: bytes) -> Any:
    """The standard parser reads NaN, which Python's producers write."""
    try:
        return json.loads(text.decode())
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError as error:
        raise BadRequest(
            f"The body is not valid JSON, at line {error.lineno}, column {error.colno}."
        ) from None
    except ValueError:
        raise BadRequest("The body is not JSON in UTF-8.") from None


def _as_json(value: Any) -> bytes:
    try:
        return _as_bytes(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    except RecursionError:
        raise _too_deep() from None


def _as_bytes(value: Any) -> bytes:
    return value.encode(errors="surrogatepass") if isinstance(value, str) else _as_json(value)


def _binary(body: bytes, headers: Mapping[str, str]) -> Message:
    attributes = {
        name.removeprefix("ce-"): unquote_to_bytes(unquote_header_value(value).encode("latin-1"))
        for name, value in headers.items()
        if name.startswith("ce-")
    }
    return _cloud_event(body, attributes)


def _structured(envelope: Any) -> Message:
    if not isinstance(envelope, dict):
        raise BadRequest("A CloudEvent is a JSON object.")
    given = {name.lower(): _as_bytes(value) for name, value in envelope.items() if value is not None}
    data = given.pop("data", b"")
    if encoded := given.pop("data_base64", None):
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            raise BadRequest("The CloudEvent's data_base64 is not Base64.") from None
    return _cloud_event(data, given)


def _cloud_event(data: bytes, attributes: Mapping[str, bytes]) -> Message:
    headers = {f"ce_{name}": value for name, value in attributes.items() if name.isascii()}
    if not all(map(headers.get, _IDENTITY)):
        raise BadRequest("A CloudEvent needs an id, a source and a type.")
    event = Event(_event(data).value, tuple(headers.items()))
    return Message([event], tuple(headers.get(name, b"") for name in (*_IDENTITY, *_SCOPE)))


def _event(value: bytes) -> Event:
    if len(value) > MAX_BYTES:
        raise RequestEntityTooLarge("The event has over 1 MiB. Leave out what the monitor does not read.")
    could_be_deep = value.count(b"{") + value.count(b"[") > MAX_DEPTH
    if could_be_deep and value.lstrip().startswith((b"{", b"[")) and _depth(value) > MAX_DEPTH:
        raise _too_deep()
    return Event(value)


def _depth(document: bytes) -> int:
    """How deep JSON is nested, found without building it.

    >>> _depth(b'{"a": [[1], "[[["]}')
    3
    """
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_text = b"".join(unescaped.translate(None, _NOT_STRUCTURE).split(b'"')[::2])
    opens = np.isin(np.frombuffer(outside_text, np.uint8), list(b"[{"))
    return int(np.where(opens, 1, -1).cumsum().max(initial=0))


def _too_deep() -> BadRequest:
    return BadRequest(f"An event may nest lists and objects {MAX_DEPTH} deep, and this one goes deeper.")
