"""Follow a row of a change feed whose key changes, so that it stays one decision."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair.events.documents import first_value, parse_document, routes_of
from streamfair.events.findings import Findings
from streamfair.events.formats.envelopes import has_envelope, row_before, row_key, unwrapped
from streamfair.events.formats.rows import FORMER_ID, Withdrawal
from streamfair.events.reasons import DropReason
from streamfair.events.records import HEADERS, KEY
from streamfair.events.schema import NO_DECISION

# A changed key comes as a delete, whose header has the new key, and a create, whose header has the old one.
KEY_HEADERS = (f"{HEADERS}__debezium.newkey", f"{HEADERS}__debezium.oldkey")
_POSITION = ("lsn", "change_lsn", "file", "pos", "row")  # of a change in the database's log


class KeyChanges:
    """Tells the changes that give a row another id. The old id is withdrawn, and the row names it."""

    def __init__(self, id_path: str) -> None:
        self._is_whole_key = id_path == KEY
        self._routes = routes_of(id_path.removeprefix(f"{KEY}."))
        self._deleted: tuple[list[Any], Any] = ([], None)  # the last delete's position, and its row's id

    def note_delete(self, event: dict[str, Any], new_key: str | None) -> bool:
        """Whether the row goes on under another id."""
        own = self._id_in_row(row_before(event))
        self._deleted = _position(event), own
        return self._id_in_key(new_key) not in (None, own)

    def rows(self, event: dict[str, Any], row: dict[str, Any], old_key: str | None) -> list[Any]:
        former = self._id_in_key(old_key)
        # The delete withdraws, since it is in order with the old id's changes. Flattening may drop it.
        is_withdrawn = former is not None and has_envelope(event)
        if former is None and has_envelope(event):
            # A file has no headers, but the delete and the create have one position.
            position, deleted = self._deleted
            is_pair = event["op"] == "c" and any(position) and position == _position(event)
            former = deleted if is_pair else self._id_in_row(row_before(event))
        if former in (None, self._id_in_row(row)):
            return [row]
        row[FORMER_ID] = former
        return [row] if is_withdrawn else [Withdrawal(row), row]

    def _id_in_row(self, row: dict[str, Any]) -> Any:
        return None if self._is_whole_key else first_value(row, self._routes)

    def _id_in_key(self, key: str | None) -> Any:
        if key is None or self._is_whole_key:
            return key and row_key(key)
        return first_value(unwrapped(parse_document(key.encode()))[1], self._routes)


def _position(event: dict[str, Any]) -> list[Any]:
    source = event.get("source")
    return list(map(source.get, _POSITION)) if isinstance(source, dict) else []


def key_change_columns(
    former_ids: pa.Array, columns: Mapping[str, Any], findings: Findings
) -> dict[str, Any]:
    """A row that is dropped as `key_changed` withdraws the decision under its former id, or else its own."""
    import pyarrow.compute as pc

    withdraws = findings.reasons == DropReason.key_changed
    ids = pc.if_else(withdraws, pc.coalesce(former_ids, columns["id"]), columns["id"])
    changed = {"id": ids, "former_id": pc.if_else(withdraws, None, former_ids)}
    if "decision" in columns:
        changed["decision"] = np.where(withdraws, np.int8(NO_DECISION), columns["decision"])
    return changed
