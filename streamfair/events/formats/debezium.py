"""Debezium's change events, each of which reads as the changed row."""

import base64
import binascii
from datetime import timedelta
from decimal import Decimal
from typing import Any

import msgspec

from streamfair._columns.times import EPOCH
from streamfair.events.documents import first_value, parse_document, routes_of
from streamfair.events.formats.rows import FORMER_ID, Unpack, Withdrawal
from streamfair.events.reasons import DropReason
from streamfair.events.records import HEADERS, KEY

# The paths of a row's table and of its change's time, named as the flattening transform would name them.
TABLE = "__table"
CHANGED_AT = "__source_ts_ms"
NULL = "(null)"  # what a decision reads as while its column is NULL, which says that there is none yet
_WITH_A_ROW = ("c", "u", "r")  # create, update, and a snapshot's read
_UNAVAILABLE = "__debezium_unavailable_value"  # stands for a large value that an update did not change
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MAX_DAYS = 100_000  # Below this, a time is a date: the days since 1970.
# A changed key comes as a delete, whose header has the new key, and a create, whose header has the old one.
_KEY_HEADERS = (f"{HEADERS}__debezium.newkey", f"{HEADERS}__debezium.oldkey")
_POSITION = ("lsn", "change_lsn", "file", "pos", "row")  # of a change in the database's log


def changed_row(
    time_path: str | None = None, decision_path: str | None = None, id_path: str | None = None
) -> Unpack:
    """It takes events with or without their schema, and rows that the flattening transform has unwrapped."""
    keys = _KeyChanges(id_path) if id_path else None

    def unpack(
        document: Any, new_key: str | None = None, old_key: str | None = None
    ) -> list[Any] | DropReason:
        schema, event = unwrapped(document)
        row = _row_of(event)
        if row is DropReason.deleted and keys and keys.note_delete(event, new_key):
            return [Withdrawal(_before(event) | _place(event))]
        if isinstance(row, DropReason):
            return row
        for name, scale in _decimal_scales(schema).items():
            row[name] = _decimal(row.get(name), scale)
        if decision_path in row and row[decision_path] is None:
            row[decision_path] = NULL
        if time_path and type(days := row.get(time_path)) is int and 0 <= days < _MAX_DAYS:
            row[time_path] = str(EPOCH + timedelta(days))
        return keys.rows(event, row, old_key) if keys else [row]

    return Unpack(unpack, _row_key, CHANGED_AT, _KEY_HEADERS)


class _KeyChanges:
    """Tells the changes that give a row another id. The old id is withdrawn, and the row names it."""

    def __init__(self, id_path: str) -> None:
        self._is_whole_key = id_path == KEY
        self._routes = routes_of(id_path.removeprefix(f"{KEY}."))
        self._deleted: tuple[list[Any], Any] = ([], None)  # the last delete's position, and its row's id

    def note_delete(self, event: dict[str, Any], new_key: str | None) -> bool:
        """Whether the row goes on under another id."""
        own = self._id_in_row(_before(event))
        self._deleted = _position(event), own
        return self._id_in_key(new_key) not in (None, own)

    def rows(self, event: dict[str, Any], row: dict[str, Any], old_key: str | None) -> list[Any]:
        former = self._id_in_key(old_key)
        # The delete withdraws, since it is in order with the old id's changes. Flattening may drop it.
        is_withdrawn = former is not None and _has_envelope(event)
        if former is None and _has_envelope(event):
            # A file has no headers, but the delete and the create have one position.
            position, deleted = self._deleted
            is_pair = event["op"] == "c" and any(position) and position == _position(event)
            former = deleted if is_pair else self._id_in_row(_before(event))
        if former in (None, self._id_in_row(row)):
            return [row]
        row[FORMER_ID] = former
        return [row] if is_withdrawn else [Withdrawal(row), row]

    def _id_in_row(self, row: dict[str, Any]) -> Any:
        return None if self._is_whole_key else first_value(row, self._routes)

    def _id_in_key(self, key: str | None) -> Any:
        if key is None or self._is_whole_key:
            return key and _row_key(key)
        return first_value(unwrapped(parse_document(key.encode()))[1], self._routes)


def _before(event: dict[str, Any]) -> dict[str, Any]:
    """What an event has of the row as it was. A flattened delete is that row."""
    before = event.get("before") if _has_envelope(event) else event
    return before if isinstance(before, dict) else {}


def _place(event: dict[str, Any]) -> dict[str, Any]:
    source = event.get("source")
    return {TABLE: source.get("table"), CHANGED_AT: source.get("ts_ms")} if isinstance(source, dict) else {}


def _position(event: dict[str, Any]) -> list[Any]:
    source = event.get("source")
    return list(map(source.get, _POSITION)) if isinstance(source, dict) else []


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
    return _place(event) | _available(event["after"], _before(event))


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
