"""Find the JSON documents that are alike at the wanted paths, without making a column of any.

As in `alike.py`, one of each kind stands for all the others. Importing this module starts Numba.
"""

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.spans import as_bytes, edges_of
from streamfair.base.jit import long_kernel
from streamfair.events.scanning import Scanner
from streamfair_connectors.files.alike import KEY_WORDS, MAX_KINDS, empty_table, kind_of
from streamfair_connectors.files.merging import Kinds

_END = ord("\n")  # of a value in a key, since no value can hold one
_ZERO = np.uint64(0)
_ONE = np.uint64(1)


def alike_documents(documents: pa.Array, scanner: Scanner) -> Kinds:
    """A document that the scanner cannot vouch for, or whose values are long, is a kind of its own.

    >>> from streamfair.events.documents import DocumentReader
    >>> documents = pa.array([b'{"a": 1, "b": 1}', b'{"a": "1"}', b'{"b": 2, "a": 1}'], pa.large_binary())
    >>> alike_documents(documents, Scanner(DocumentReader(["a"])))
    Kinds(firsts=array([0, 1]), counts=array([2, 1]))
    """
    is_plain, value_kinds, spans = scanner.scan(documents)
    key = np.zeros(KEY_WORDS, np.uint64)
    counts = np.ones(len(documents), np.int64)
    _merge_counts(
        (as_bytes(documents.buffers()[2]), edges_of(documents).copy()),
        (is_plain, value_kinds, spans),
        (key, key.view(np.uint8)),
        empty_table(),
        np.empty(MAX_KINDS, np.int64),
        counts,
    )
    firsts = np.flatnonzero(counts > 0)
    return Kinds(firsts, counts[firsts])


@long_kernel
def _merge_counts(
    documents: tuple[Array, Array],
    found: tuple[Array, Array, Array],
    key: tuple[Array, Array],
    table: tuple[Array, Array],
    firsts: Array,
    counts: Array,
) -> None:
    """Move each document's count to the first of its kind. `key` is words, and their bytes."""
    data, edges = documents
    is_plain, value_kinds, spans = found
    key_words, key_bytes = key
    n_kinds = 0
    for row in range(len(counts)):
        length = 0
        for column in range(len(spans)):
            length += spans[column, 1, row] - spans[column, 0, row] + 2
        if not is_plain[row] or length > 8 * KEY_WORDS:
            continue
        size = _ZERO
        for column in range(len(spans)):
            key_bytes[size] = value_kinds[column, row]  # "1" and 1 have the same span.
            size += _ONE
            for at in range(edges[row] + spans[column, 0, row], edges[row] + spans[column, 1, row]):
                key_bytes[size] = data[np.uint64(at)]
                size += _ONE
            key_bytes[size] = _END
            size += _ONE
        n_words = (length + 7) // 8
        kind = kind_of(key_words, n_words, table, n_kinds)
        for word in range(n_words):
            key_words[word] = _ZERO
        if kind < n_kinds:
            counts[firsts[kind]] += 1
            counts[row] = 0
        else:
            firsts[kind] = row
            n_kinds += 1
            if n_kinds == MAX_KINDS:
                return
