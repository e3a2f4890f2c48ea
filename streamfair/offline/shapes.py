"""Recognise from a sample what shape a source's records have, and read the sample's rows in that shape."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streamfair.config import ConnectorConfig
from streamfair.config.formats import SELDON_TOPIC, FormatConfig, format_keys
from streamfair.errors import InputError
from streamfair.events import DropReason, Records, Wanted
from streamfair.events.formats.debezium import changed_row
from streamfair.events.formats.doubts import ORIGINS
from streamfair.events.formats.envelopes import is_change, unwrapped
from streamfair.events.formats.halves import PAIRED_FORMATS, REQUEST, RESPONSE, HalfReader, Message
from streamfair.events.formats.inference import Row
from streamfair.events.formats.rows import items_at
from streamfair.events.records import HEADERS, KEY, RECORD
from streamfair.offline.draft_columns import is_named_like
from streamfair.offline.sampling import (
    Columns,
    columns_of,
    documents_of,
    first_records,
    leaves,
    plain_columns,
)
from streamfair.settings import convert

WITH_HEADERS = Wanted([KEY, f"{HEADERS}*"])
_FRAME_BYTES = (b"\0", b"\1")  # with which a schema registry's prefix begins
_JSON_SUFFIXES = (".json", ".ndjson")
_MAX_PLACES = 200  # values in one row of a tensor that a draft looks at
_MAX_CLASSES = 10  # scores in one row of a response that a draft lists
_OF_EVENTS = (f"{HEADERS}ce_time", *ORIGINS["kserve"])  # the attributes that a draft can use
_NAMES = {"kserve": "KServe's log", "seldon": "Seldon's log", "debezium": "Debezium's change events"}
_FRAMED = (
    "The records name their schemas, as Avro and Protobuf do. Set schema_registry under [source], which for "
    "`init` is --set schema_registry=URL."
)
_BINARY = (
    "The records are not JSON. For Protobuf on a topic, set protobuf_file and protobuf_message under "
    "[source], which for `init` is --set protobuf_file=FILE."
)


class Shape(NamedTuple):
    """What a sample looks like. The default is one plain event in each record."""

    format: str = "json"
    rows: str | None = None  # the path of a list of decisions
    unreadable: str | None = None  # what the records need before they can be read at all
    has_keys: bool = False

    @property
    def advice(self) -> str | None:
        if self.format != "json":
            start = f"with {REQUEST} or {RESPONSE}" if self.format in PAIRED_FORMATS else "at the row"
            return (
                f'The records look like {_NAMES[self.format]}. Set format = "{self.format}" under [source], '
                f"and begin the paths {start}, as `streamfair init` does."
            )
        if self.rows is not None:
            return f'Each record holds a list of decisions. Set rows = "{self.rows}" under [fields].'
        return self.unreadable


def recognise(table: ConnectorConfig, first: Sequence[Records]) -> Shape:
    """The shape of a source's first records, which must have their headers if the source has any."""
    if not first or isinstance(first[0].values, pa.Table):
        return Shape()
    if _messages("kserve", first):
        return Shape("kserve")
    if SELDON_TOPIC.fullmatch(str(table.options.get("topic"))):
        return Shape("seldon")
    documents = documents_of(first)
    if _mostly([document is DropReason.malformed for document in documents]):
        return Shape(unreadable=_unreadable(table, first))
    return _change_feed(documents, _has_keys(first)) or Shape(rows=_rows_path(documents))


def _unreadable(table: ConnectorConfig, first: Sequence[Records]) -> str | None:
    if "schema_registry" in table.options or "protobuf_file" in table.options:
        return None
    values = [value for records in first for value in records.values.to_pylist() if value]
    if _mostly([value.startswith(_FRAME_BYTES) for value in values]):
        return _FRAMED
    return None if _mostly([value.lstrip().startswith(b"{") for value in values]) else _BINARY


def _mostly(answers: Sequence[bool]) -> bool:
    return 2 * answers.count(True) > len(answers)


def _has_keys(first: Sequence[Records]) -> bool:
    return any(own.keys is not None and own.keys.null_count < len(own) for own in first)


def _change_feed(documents: Sequence[Any], has_keys: bool) -> Shape | None:
    events = [event for _, event in map(unwrapped, documents) if isinstance(event, dict)]
    if not _mostly([is_change(event) for event in events]):
        return None
    return Shape("debezium", has_keys=has_keys)


def _rows_path(documents: Sequence[Any]) -> str | None:
    """The path of the list whose items are the decisions, if most records have one."""
    if _mostly([isinstance(document, list) for document in documents]):
        return "."
    lists = Counter(path for own in documents for path, leaf in leaves(own) if isinstance(leaf, list))
    record = columns_of(documents)
    for path, n in lists.most_common():
        items = columns_of(_items(documents, path)) if 2 * n > len(documents) else {}
        if _holds_decisions(items, record):
            return path
    return None


def _holds_decisions(items: Columns, record: Columns) -> bool:
    """A list of reasons may have scores and a list of applicants groups, and yet neither is of decisions."""
    if _has(record, "decision"):  # It may be the status of the whole batch.
        return _has(items, "decision") and _has(items, "group")
    return _has(items, "decision") or (_has(items, "score") and _has(items, "group"))


def _has(columns: Columns, role: str) -> bool:
    """A name such as `marital_status` is a group's."""
    paths = [path for path in columns if role == "group" or not is_named_like(path, "group")]
    return any(is_named_like(path, role) for path in paths)


def _items(documents: Sequence[Any], path: str) -> list[Any]:
    lists = map(items_at(path).rows, documents)
    return [item for own in lists if isinstance(own, list) for item in own]


def _messages(kind: str, first: Sequence[Records], are_requests: bool = False) -> list[Message]:
    reader = HalfReader(kind, Wanted(), are_requests=are_requests)
    return [own for records in first for own, _ in reader.messages(records) if isinstance(own, Message)]


def sample_rows(source: Mapping[str, Any]) -> tuple[Shape, Columns]:
    """The shape of a `[source]`, and its first rows' values by the paths that a config would give them."""
    options = dict(source)
    kind = options.pop("type")
    holds_json = kind != "file" or any(own in options["path"].lower() for own in _JSON_SUFFIXES)
    own_keys = {*format_keys(options), *(["columns"] if holds_json else [])} & options.keys()
    declared = {key: options.pop(key) for key in own_keys}
    table = ConnectorConfig(kind, options)
    first = first_records(table, Wanted() if kind == "file" else WITH_HEADERS)
    shape = recognise(table, first)
    if "format" in declared:
        shape = shape._replace(format=declared["format"], has_keys=_has_keys(first))
    settings = convert(declared | {"format": shape.format}, FormatConfig, "source")
    columns = _halves(table, first, settings) if settings.is_paired else _rows(first, shape)
    if not any(columns.values()):
        raise InputError(shape.unreadable or "The sample holds no events.")
    return shape, columns


def _rows(first: Sequence[Records], shape: Shape) -> Columns:
    if shape.format == "debezium":
        changes = map(changed_row().rows, documents_of(first))
        return columns_of(row for rows in changes if isinstance(rows, list) for row in rows)
    if shape.rows is None:
        return plain_columns(first)
    documents = documents_of(first)
    return columns_of(_items(documents, shape.rows)) | columns_of(documents, RECORD)


def _halves(table: ConnectorConfig, first: Sequence[Records], settings: FormatConfig) -> Columns:
    messages = _messages(settings.format, first)
    if options := settings.request_options(table.options):
        requests = first_records(ConnectorConfig(table.type, options), WITH_HEADERS)
        messages += _messages(settings.format, requests, are_requests=True)
    reader = HalfReader(settings.format, Wanted(), settings.columns)
    asked: list[Row] = []
    answered: list[Row] = []
    for message in messages:
        rows = reader.rows_of(message)
        if rows is DropReason.wrong_columns:
            raise InputError(
                "Give `columns` one name for each value of a request's row: its list, or its one wide tensor."
            )
        if isinstance(rows, DropReason):
            continue
        if message.is_request:
            asked += map(_with_numbered_tensors, rows)
        else:
            answered += map(_with_numbered_scores, rows)
    responses = [own for own in messages if not own.is_request]
    attributes = {
        path: [own.headers.get(path.removeprefix(HEADERS)) for own in responses] for path in _OF_EVENTS
    }
    return columns_of(asked, REQUEST) | columns_of(answered, RESPONSE) | attributes


def _with_numbered_tensors(row: dict[str, Any]) -> dict[str, Any]:
    """A lone wide tensor's values are in the row already, under their places or their `columns`."""
    wide = {name: _by_place(value) for name, value in row.items() if isinstance(value, list)}
    return row | wide if len(wide) > 1 else row


def _by_place(values: list[Any]) -> dict[str, Any]:
    return {str(place): own for place, own in enumerate(values[:_MAX_PLACES])}


def _with_numbered_scores(row: dict[str, Any]) -> dict[str, Any]:
    """A short list, such as of each class's probability, becomes an object whose keys are its places."""
    return {
        name: _by_place(value) if isinstance(value, list) and len(value) <= _MAX_CLASSES else value
        for name, value in row.items()
        if name != "predictions" or not isinstance(value, dict)  # Its keys are the row's own too.
    }
