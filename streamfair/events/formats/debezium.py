"""Debezium's change events, each of which reads as the changed row."""

import base64
import binascii
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec

from streamfair._columns.times import EPOCH
from streamfair.events.documents import parse_document
from streamfair.events.formats.rows import Unpack
from streamfair.events.reasons import DropReason

# The paths of a row's table and of its change's time, named as the flattening transform would name them.
TABLE = "__table"
CHANGED_AT = "__source_ts_ms"
NULL = "(null)"  # what a decision reads as while its column is NULL, which says that there is none yet
_WITH_A_ROW = ("c", "u", "r")  # create, update, and a snapshot's read
_UNAVAILABLE = "__debezium_unavailable_value"  # stands for a large value that an update did not change
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MAX_DAYS = 100_000  # Below this, a time is a date: the days since 1970.


def changed_row(time_path: str | None = None, decision_path: str | None = None) -> Unpack:
    """It takes events with or without their schema, and rows that the flattening transform has unwrapped."""

    def unpack(document: Any) -> list[Any] | DropReason:
        schema, event = unwrapped(document)
        row = _row_of(event)
        if isinstance(row, DropReason):
            return row
        for name, scale in _decimal_scales(schema).items():
            row[name] = _decimal(row.get(name), scale)
        if decision_path in row and row[decision_path] is None:
            row[decision_path] = NULL
        if time_path and type(days := row.get(time_path)) is int and 0 <= days < _MAX_DAYS:
            row[time_path] = str(EPOCH + timedelta(days))
        return [row]

    return Unpack(unpack, _row_key, CHANGED_AT)


def unwrapped(document: Any) -> tuple[Any, Any]:
    """The schema that Kafka Connect's JSON converter may have put around a document, and the document."""
    if isinstance(document, dict) and document.keys() == {"schema", "payload"}:
        return document["schema"], document["payload"]
    return None, document


def _row_key(text: str) -> object:
    """A key is a struct of the primary key's columns. One column stands for itself, as labels would name it.

    >>> _row_key('{"schema": {}, "payload": {"id": 17}}'), _row_key('{"bank": 2, "id": 17}')
    (17, '{"bank":2,"id":17}')
    """
    _, columns = unwrapped(parse_document(text.encode()))
    if not isinstance(columns, dict):
        return text
    first, *others = columns.values() or [None]
    return msgspec.json.encode(columns).decode() if others or isinstance(first, dict | list) else first


def _row_of(event: Any) -> dict[str, Any] | DropReason:
    if event is None:
        return DropReason.tombstone
    if not isinstance(event, dict):
        return DropReason.wrong_type
    if not _has_envelope(event):
        is_deleted = str(event.get("__deleted")).lower() == "true"
        return DropReason.deleted if is_deleted else _available(event, {})
    if event["op"] not in _WITH_A_ROW:
        return DropReason.deleted if event["op"] == "d" else DropReason.no_rows
    if not isinstance(event.get("after"), dict):
        return DropReason.wrong_type
    row = _available(event["after"], event["before"] if isinstance(event.get("before"), dict) else {})
    if isinstance(source := event.get("source"), dict):
        row.setdefault(TABLE, source.get("table"))
        row.setdefault(CHANGED_AT, source.get("ts_ms"))
    return row


def is_change(document: dict[str, Any]) -> bool:
    """Whether a document shows that it is a change event, whole or flattened."""
    return _has_envelope(document) or "__deleted" in document


def _has_envelope(document: dict[str, Any]) -> bool:
    """A flattened row may have columns named `op` and `source`, but the second is then no object."""
    return "op" in document and ("after" in document or isinstance(document.get("source"), dict))


def _available(row: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    for name, value in row.items():
        if value == _UNAVAILABLE:
            row[name] = None if before.get(name) == _UNAVAILABLE else before.get(name)
    return row


def _decimal_scales(schema: Any) -> dict[str, int]:
    """By column, the scale of each decimal that the schema of an event or of a flattened row declares."""
    try:
        fields = {field["field"]: field for field in schema["fields"]}
        columns = fields["after"]["fields"] if "after" in fields and "op" in fields else schema["fields"]
        decimals = [own for own in columns if own.get("name") == _DECIMAL]
        return {str(own["field"]): int(own["parameters"]["scale"]) for own in decimals}
    except (AttributeError, TypeError, KeyError, ValueError):  # There is no schema, or none of Kafka Connect.
        return {}


def _decimal(value: Any, scale: int) -> Any:
    """A decimal is its unscaled digits, as a big-endian number in base64."""
    try:
        unscaled = int.from_bytes(base64.b64decode(value, validate=True), signed=True)
        return str(Decimal(unscaled).scaleb(-scale))
    except (TypeError, ValueError, binascii.Error, ArithmeticError):
        return value
