"""The parts of a Debezium change event and of its key."""

from typing import Any

import msgspec

from streamfair.events.documents import parse_document

# The paths of a row's table and of its change's time, named as the flattening transform would name them.
TABLE = "__table"
CHANGED_AT = "__source_ts_ms"


def unwrapped(document: Any) -> tuple[Any, Any]:
    """The schema that Kafka Connect's JSON converter may have put around a document, and the document."""
    if isinstance(document, dict) and document.keys() == {"schema", "payload"}:
        return document["schema"], document["payload"]
    return None, document


def row_key(text: str) -> object:
    """A key is a struct of the primary key's columns. One column stands for itself, as labels would name it.

    >>> row_key('{"schema": {}, "payload": {"id": 17}}'), row_key('{"bank": 2, "id": 17}')
    (17, '{"bank":2,"id":17}')
    """
    _, columns = unwrapped(parse_document(text.encode()))
    if not isinstance(columns, dict):
        return text
    first, *others = columns.values() or [None]
    return msgspec.json.encode(columns).decode() if others or isinstance(first, dict | list) else first


def is_change(document: dict[str, Any]) -> bool:
    """Whether a document shows that it is a change event, whole or flattened."""
    return has_envelope(document) or "__deleted" in document


def has_envelope(document: dict[str, Any]) -> bool:
    """A flattened row may have columns named `op` and `source`, but the second is then no object."""
    return "op" in document and ("after" in document or isinstance(document.get("source"), dict))


def row_before(event: dict[str, Any]) -> dict[str, Any]:
    """What an event has of the row as it was. A flattened delete is that row."""
    before = event.get("before") if has_envelope(event) else event
    return before if isinstance(before, dict) else {}


def origin_of(event: dict[str, Any]) -> dict[str, Any]:
    """Its table and the time of its change, as values of its row."""
    source = event.get("source")
    return {TABLE: source.get("table"), CHANGED_AT: source.get("ts_ms")} if isinstance(source, dict) else {}
