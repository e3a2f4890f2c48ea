"""Debezium's change events, each of which reads as the changed row."""

import base64
import binascii
from datetime import timedelta
from decimal import Decimal
from typing import Any

from streamfair._columns.times import EPOCH
from streamfair.events.formats.envelopes import (
    CHANGED_AT,
    has_envelope,
    origin_of,
    row_before,
    row_key,
    unwrapped,
)
from streamfair.events.formats.key_changes import KEY_HEADERS, KeyChanges
from streamfair.events.formats.rows import Unpack, Withdrawal
from streamfair.events.reasons import DropReason

NULL = "(null)"  # what a decision reads as while its column is NULL, which says that there is none yet
_WITH_A_ROW = ("c", "u", "r")  # create, update, and a snapshot's read
_UNAVAILABLE = "__debezium_unavailable_value"  # stands for a large value that an update did not change
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MAX_DAYS = 100_000  # Below this, a time is a date: the days since 1970.


def changed_row(
    time_path: str | None = None, decision_path: str | None = None, id_path: str | None = None
) -> Unpack:
    """It takes events with or without their schema, and rows that the flattening transform has unwrapped."""
    keys = KeyChanges(id_path) if id_path else None

    def unpack(
        document: Any, new_key: str | None = None, old_key: str | None = None
    ) -> list[Any] | DropReason:
        schema, event = unwrapped(document)
        row = _row_of(event)
        if row is DropReason.deleted and keys and keys.note_delete(event, new_key):
            return [Withdrawal(row_before(event) | origin_of(event))]
        if isinstance(row, DropReason):
            return row
        for name, scale in _decimal_scales(schema).items():
            row[name] = _decimal(row.get(name), scale)
        if decision_path in row and row[decision_path] is None:
            row[decision_path] = NULL
        if time_path and type(days := row.get(time_path)) is int and 0 <= days < _MAX_DAYS:
            row[time_path] = str(EPOCH + timedelta(days))
        return keys.rows(event, row, old_key) if keys else [row]

    return Unpack(unpack, row_key, CHANGED_AT, KEY_HEADERS)


def _row_of(event: Any) -> dict[str, Any] | DropReason:
    if event is None:
        return DropReason.tombstone
    if not isinstance(event, dict):
        return DropReason.wrong_type
    if not has_envelope(event):
        is_deleted = str(event.get("__deleted")).lower() == "true"
        return DropReason.deleted if is_deleted else _available(event, {})
    if event["op"] not in _WITH_A_ROW:
        return DropReason.deleted if event["op"] == "d" else DropReason.no_rows
    if not isinstance(event.get("after"), dict):
        return DropReason.wrong_type
    return origin_of(event) | _available(event["after"], row_before(event))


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
