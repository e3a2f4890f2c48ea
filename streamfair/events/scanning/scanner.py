"""Turn what the kernel finds into columns, and leave the documents that are not plain to `DocumentReader`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfair._columns.arrays import Array
from streamfair._columns.spans import NO_SPAN, as_bytes, cut, edges_of
from streamfair.events.documents import Decoded, DocumentReader, Route
from streamfair.events.records import MAX_BYTES
from streamfair.events.scanning import kernel
from streamfair.events.scanning.kernel import ABSENT, ESCAPED, FALSE, FLOAT, LONG, NULL, TEXT, TRUE, WHOLE


class Scanner:
    """Reads documents as its `DocumentReader` does, into Arrow columns whose values mean the same.

    >>> documents = pa.array([b'{"loan": {"rate": 3}}', b"{oops", b'{"loan.rate": 2.5}'], pa.large_binary())
    >>> Scanner(DocumentReader(["loan.rate"])).read(documents).columns["loan.rate"].to_pylist()
    [3.0, None, 2.5]
    """

    def __init__(self, reader: DocumentReader) -> None:
        self._reader = reader
        self._steps, self._columns = _trie(list(reader.routes.values()))

    def read(self, documents: pa.Array) -> Decoded:
        data = documents.buffers()[2]
        edges = edges_of(documents)
        is_plain, kinds, spans = self.scan(documents)
        odd_rows = np.flatnonzero(~is_plain)
        if 2 * len(odd_rows) > len(documents):
            return self._reader.read(documents)
        odd = self._reader.read(documents.take(odd_rows))
        kinds[:, odd_rows] = ABSENT
        columns = {}
        for path, own_kinds, own_spans in zip(self._reader.routes, kinds, spans, strict=True):
            starts, ends = np.where(own_kinds > NULL, own_spans + edges[:-1], NO_SPAN)
            texts = _unescaped(cut(data, starts, ends).view(pa.large_string()), own_kinds)
            texts = _filled_in(texts, own_kinds, odd_rows, odd.columns[path])
            columns[path] = _typed(texts, own_kinds)
        reasons = np.zeros(len(documents), np.int8)
        reasons[odd_rows] = odd.reasons
        wrong_types = {path: odd_rows[rows].tolist() for path, rows in odd.wrong_types.items()}
        return Decoded(columns, reasons, wrong_types)

    def scan(self, documents: pa.Array) -> tuple[Array, Array, Array]:
        """Which documents are plain, and the kernel's `kinds` and `spans`. Any thread may call it."""
        data = documents.buffers()[2]
        edges = edges_of(documents).copy()  # always writable, so that the kernel has one form
        is_plain = np.diff(edges) <= MAX_BYTES
        if documents.null_count:
            is_plain &= np.asarray(documents.is_valid())
        n_paths = len(self._reader.routes)
        kinds = np.full((n_paths, len(is_plain)), ABSENT, np.uint8)
        spans = np.zeros((n_paths, 2, len(is_plain)), np.int32)
        seen_in = np.full(len(self._columns), -1)
        open_nodes = np.zeros(kernel.MAX_DEPTH, np.int64)
        kernel.scan(
            as_bytes(data), edges, self._steps, self._columns, is_plain, kinds, spans, seen_in, open_nodes
        )
        return is_plain, kinds, spans


def _trie(routes_by_column: Sequence[Sequence[Route]]) -> tuple[Array, Array]:
    """The kernel's `steps` and `columns`."""
    children: dict[tuple[int, int], int] = {}
    ends = {}
    for column, routes in enumerate(routes_by_column):
        for route in routes:
            node = kernel.ROOT
            for byte in "".join(f'{key}"' for key in route).encode():
                node = children.setdefault((node, byte), kernel.ROOT + 1 + len(children))
            ends[node] = column
    steps = np.full((kernel.ROOT + 1 + len(children), 256), kernel.NOWHERE, np.int32)
    for step, child in children.items():
        steps[step] = child
    columns = np.full(len(steps), kernel.NO_COLUMN)
    columns[list(ends)] = list(ends.values())
    return steps, columns


def _unescaped(texts: pa.Array, kinds: Array) -> pa.Array:
    """The texts with their JSON escapes resolved. In `kinds`, it changes `ESCAPED` to `TEXT`."""
    is_escaped = kinds == ESCAPED
    if not is_escaped.any():
        return texts
    kinds[is_escaped] = TEXT
    escaped = texts.filter(is_escaped).dictionary_encode()
    distinct = msgspec.json.decode('["' + '","'.join(escaped.dictionary.to_pylist()) + '"]')
    return pc.replace_with_mask(texts, is_escaped, pa.array(distinct, texts.type).take(escaped.indices))


def _filled_in(texts: pa.Array, kinds: Array, rows: Array, values: list[Any]) -> pa.Array:
    """The texts, with the plain reader's `values` spelled out at `rows`. It notes their kinds in `kinds`."""
    spelled = {
        row: _spelled(value) for row, value in zip(rows.tolist(), values, strict=True) if value is not None
    }
    if not spelled:
        return texts
    kinds[list(spelled)] = [kind for kind, _ in spelled.values()]
    is_filled = np.zeros(len(texts), bool)
    is_filled[list(spelled)] = True
    return pc.replace_with_mask(
        texts, is_filled, pa.array([text for _, text in spelled.values()], texts.type)
    )


def _spelled(value: str | float) -> tuple[int, str]:
    """A value's kind and text, as if the kernel had found it."""
    if isinstance(value, str):
        return TEXT, value
    if isinstance(value, bool):
        return (TRUE, "true") if value else (FALSE, "false")
    if isinstance(value, float):
        return FLOAT, repr(value)
    return WHOLE if abs(value) < 10**kernel.MAX_WHOLE_DIGITS else LONG, str(value)


def _typed(texts: pa.Array, kinds: Array) -> pa.Array | list[Any]:
    """A column of one type, if there is one in which each value means what it does in JSON."""
    found = set(np.flatnonzero(np.bincount(kinds)).tolist()) - {ABSENT, NULL}
    if found <= {FALSE, TRUE}:
        return pa.array(kinds == TRUE, mask=kinds <= NULL)
    if found <= {WHOLE, LONG}:
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.int64())
    if found <= {WHOLE, FLOAT}:
        return texts.cast(pa.float64())
    if FLOAT not in found:  # Whole numbers and truth values mean the same as their spellings.
        return texts.cast(pa.string())
    values = texts.to_numpy(zero_copy_only=False)
    values[kinds == FLOAT] = texts.filter(kinds == FLOAT).cast(pa.float64()).to_numpy()
    mixed: list[Any] = values.tolist()
    return mixed
