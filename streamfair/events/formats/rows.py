"""Records that each hold any number of rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, to_list
from streamfair.errors import InputError
from streamfair.events import values
from streamfair.events.decoding import Decoder
from streamfair.events.documents import Decoded, DocumentReader, first_value, parse_document, routes_of
from streamfair.events.reasons import DropReason
from streamfair.events.records import KEY, RECORD, Records

FORMER_ID = "__former_id"  # the path at which a changed row has the id that it had before
_REASONS = (DropReason.none, DropReason.key_changed)  # of a row, and of a withdrawal


class Withdrawal(dict[str, Any]):
    """In place of a row: its key has changed, so nothing stays counted under the one that it had."""


class Unpack(NamedTuple):
    """How the records of one format hold their rows."""

    # The rows of a document and the values of its `headers`, or the reason why it has none.
    rows: Callable[..., list[Any] | DropReason]
    # For the changes of a table: what its key's text stands for. Such a row is of no use without an id.
    row_key: Callable[[str], object] | None = None
    changed_at: str | None = None  # and the path of the time at which the database made the change
    headers: tuple[str, ...] = ()  # as paths

    @property
    def paths(self) -> list[str]:
        """Those that the format reads by itself."""
        return [*filter(None, [self.changed_at, self.row_key and FORMER_ID]), *self.headers]


def items_at(path: str) -> Unpack:
    """The rows are the items of the list at a path. The path `.` is the document itself."""
    routes = [()] if path == "." else routes_of(path)

    def unpack(document: Any) -> list[Any] | DropReason:
        items = first_value(document, routes)
        if isinstance(items, dict):  # Some producers leave out the list around a single item.
            return [items]
        return items if isinstance(items, list) else DropReason.missing_rows

    return Unpack(unpack)


def numbered_ids(ids: Sequence[str | None], parents: Array) -> list[str | None]:
    """Tell apart the rows that share their record's id, as `ID/0`, `ID/1` and so on. A lone row keeps it."""
    places = np.arange(len(parents)) - np.searchsorted(parents, parents)
    sizes = np.bincount(parents)[parents]
    return [
        own if own is None or size == 1 else f"{own}/{place}"
        for own, place, size in zip(ids, places.tolist(), sizes.tolist(), strict=True)
    ]


class RowDecoder:
    """Reads paths from each row of a record. A record with no rows gives one row, which has the reason.

    Paths that begin with `@` are read from the record, and all of its rows share their values.
    """

    def __init__(
        self, paths: Sequence[str], unpack: Unpack, id_path: str | None, lists: Sequence[str] = ()
    ) -> None:
        self._unpack = unpack
        self._id_path = id_path
        self._rows = DocumentReader([path for path in paths if not path.startswith("@")], lists)
        self._shared = {path: path.removeprefix(RECORD) for path in paths if path.startswith("@")}
        self._records = Decoder(
            list(dict.fromkeys(self._shared.values())),
            [self._shared[path] for path in lists if path in self._shared],
        )

    @property
    def longest_lists(self) -> dict[str, int]:
        """As `Decoder` has them, for the lists within a row and those of its record."""
        of_records = {RECORD + path: n for path, n in self._records.longest_lists.items()}
        return self._rows.longest_lists | of_records

    def __call__(self, records: Records) -> Decoded:
        if isinstance(records.values, pa.Table):
            raise InputError(
                "This source is a table, with no lists in its rows. Take out `rows` or `format`."
            )
        shared = self._records(records).columns if self._shared else {}
        headers = [to_list(shared[path]) for path in self._unpack.headers]
        documents, parents, reasons = self._split(records, headers)
        decoded = self._rows.read(pa.array(documents, pa.large_binary()))
        for path, own in self._shared.items():
            column = to_list(shared[own])
            decoded.columns[path] = [column[parent] for parent in parents.tolist()]
        reasons = np.where(reasons == DropReason.none, decoded.reasons, reasons)
        if self._unpack.row_key and self._id_path:
            ids = decoded.columns[self._id_path]
            if self._id_path == KEY:
                ids = decoded.columns[KEY] = [key and self._unpack.row_key(key) for key in ids]
            is_unnamed = np.asarray(values.ids(ids).is_null())
            reasons[is_unnamed & (reasons == DropReason.none)] = DropReason.missing_id
        elif self._id_path in self._shared:
            ids = values.ids(decoded.columns[self._id_path]).to_pylist()
            decoded.columns[self._id_path] = numbered_ids(ids, parents)
        return Decoded(decoded.columns, reasons, decoded.wrong_types, parents)

    def _split(self, records: Records, headers: Sequence[list[Any]]) -> tuple[list[bytes], Array, Array]:
        """Each row as a document, with its record's place in the batch and any reason to drop it."""
        rows: list[tuple[bytes, DropReason]] = []
        sizes = []
        for place, record in enumerate(zip(records.values.to_pylist(), *headers, strict=True)):
            is_malformed = records.malformed is not None and records.malformed[place]
            own = DropReason.malformed if is_malformed else self._rows_of(*record)
            if isinstance(own, DropReason):
                own = [(b"{}", own)]
            rows += own
            sizes.append(len(own))
        reasons = np.array([reason for _, reason in rows], np.int8)
        return [document for document, _ in rows], np.repeat(np.arange(len(records)), sizes), reasons

    def _rows_of(self, data: bytes | None, *headers: Any) -> list[tuple[bytes, DropReason]] | DropReason:
        document = parse_document(data)
        rows = document if isinstance(document, DropReason) else self._unpack.rows(document, *headers)
        if isinstance(rows, DropReason):
            return rows
        try:
            return [
                (msgspec.json.encode(row), _REASONS[type(row) is Withdrawal]) for row in rows
            ] or DropReason.no_rows
        except RecursionError:
            return DropReason.too_deep
