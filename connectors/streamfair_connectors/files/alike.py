"""Find the lines of plain delimited text that are alike in some cells, without making a column of any.

Most audits read a few columns with a few values each. So only one line of each kind need be parsed, and it
stands for all the others. Text is *plain* if each line is a whole row of the right width, and each quote
closes where its cell ends. Any other text is left to the parser. Importing this module starts Numba.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.jit import inlined, jit
from streamfair_connectors.files.dialect import Dialect
from streamfair_connectors.files.merging import Kinds

MAX_KINDS = 2**14
_SLOT_BITS = 16
KEY_WORDS = 32  # of eight bytes, for the cells that are compared and their delimiters
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads bits well
_NONE = -1
_FEED = ord("\n")
_RETURN = ord("\r")
_KIND = np.dtype([("first", "i8"), ("count", "i8"), ("start", "i8"), ("stop", "i8")])
# Places are unsigned, so that Numba need not look at each index for a negative one.
_ZERO = np.uint64(0)
_ONE = np.uint64(1)


class _Syntax(NamedTuple):
    delimiter: int
    quote: int
    ends_cell: Array  # for each byte, whether it ends a cell that has no quotes
    ends_quote: Array


class AlikeLines(NamedTuple):
    lines: bytes  # the first of each kind
    kinds: Kinds


def alike_lines(
    blocks: Iterable[bytes], dialect: Dialect, width: int, positions: Collection[int]
) -> AlikeLines | None:
    """Compare the cells at `positions`. None unless the blocks' lines are whole, plain and of few kinds.

    >>> alike = alike_lines([b'1,"f, x"\\n2,m\\n', b"3,m\\n"], Dialect(","), width=2, positions=[1])
    >>> alike.lines, alike.kinds.counts.tolist()
    (b'1,"f, x"\\n2,m\\n', [1, 2])
    """
    ends_cell = np.isin(np.arange(256), [ord(dialect.delimiter), _FEED, _RETURN])
    ends_quote = np.isin(np.arange(256), [ord(dialect.quote), _FEED, _RETURN])
    syntax = _Syntax(ord(dialect.delimiter), ord(dialect.quote), ends_cell, ends_quote)
    is_compared = np.isin(np.arange(width), list(positions))
    key = np.zeros(KEY_WORDS, np.uint64)
    table = empty_table()
    found = np.zeros(MAX_KINDS, _KIND)
    lines: list[bytes] = []
    for block in blocks:
        # The last line feed is what stops the kernel's loops.
        if dialect.escape or not block.endswith(b"\n"):
            return None
        data = np.frombuffer(block, np.uint8)
        n_kinds = _find_kinds(data, syntax, is_compared, (key, key.view(np.uint8)), table, found, len(lines))
        if n_kinds == _NONE:
            return None
        new = found[len(lines) : n_kinds]
        lines += [block[start:stop] for start, stop in new[["start", "stop"]].tolist()]
    found = found[: len(lines)]
    return AlikeLines(b"".join(lines), Kinds(found["first"].copy(), found["count"].copy()))


def empty_table() -> tuple[Array, Array]:
    """For `kind_of`: the kind in each slot, and the key of each kind."""
    return np.full(2**_SLOT_BITS, _NONE, np.int16), np.empty((MAX_KINDS, KEY_WORDS), np.uint64)


@inlined
def _cell_end(data: Array, at: np.uint64, syntax: _Syntax) -> np.uint64:
    """Where a cell that begins here ends, or the block's length if it leaves a quote open."""
    _, quote, ends_cell, ends_quote = syntax
    if data[at] != quote:
        while not ends_cell[data[at]]:
            at += _ONE
        return at
    while data[at] == quote:  # A doubled quote closes and at once opens again.
        at += _ONE
        while not ends_quote[data[at]]:
            at += _ONE
        if data[at] != quote:
            return np.uint64(len(data))
        at += _ONE
    return at


@inlined
def kind_of(key: Array, n_words: int, table: tuple[Array, Array], n_kinds: int) -> int:
    """The key's kind in a hash table. A new key is given `n_kinds`."""
    slots, keys = table
    hashed = _ZERO
    for word in range(n_words):
        hashed = (hashed ^ (hashed >> np.uint64(32)) ^ key[word]) * _MULTIPLIER
    slot = hashed >> np.uint64(64 - _SLOT_BITS)
    while slots[slot] != _NONE:
        kind: int = slots[slot]
        differing = _ZERO
        for word in range(n_words):  # A key holds its cells' ends, so none is the start of another.
            differing |= keys[kind, word] ^ key[word]
        if not differing:
            return kind
        slot = (slot + _ONE) % np.uint64(2**_SLOT_BITS)
    slots[slot] = n_kinds
    for word in range(n_words):
        keys[n_kinds, word] = key[word]
    return n_kinds


def _sort_lines(
    data: Array,
    syntax: _Syntax,
    is_compared: Array,
    key: tuple[Array, Array],
    table: tuple[Array, Array],
    found: Array,
    n_kinds: int,
) -> int:
    """Add to the kinds in `found`, and return their number or `_NONE`. `key` is words, and their bytes."""
    key_words, key_bytes = key
    end = np.uint64(len(data))
    last = len(is_compared) - 1
    at = _ZERO
    line = 0
    for kind in range(n_kinds):
        line += found[kind]["count"]
    while at < end:
        start = at
        size = _ZERO
        for cell in range(len(is_compared)):
            stop = _cell_end(data, at, syntax)
            if stop == end:
                return _NONE
            if cell == last and data[stop] == _RETURN:
                stop += _ONE
            if data[stop] != (_FEED if cell == last else syntax.delimiter):
                return _NONE
            stop += _ONE
            if is_compared[cell]:
                if size + stop - at > 8 * KEY_WORDS:
                    return _NONE
                while at < stop:
                    key_bytes[size] = data[at]
                    size += _ONE
                    at += _ONE
            at = stop
        n_words = int(size + np.uint64(7)) // 8
        kind = kind_of(key_words, n_words, table, n_kinds)
        for word in range(n_words):
            key_words[word] = _ZERO
        if kind == n_kinds:
            n_kinds += 1
            if n_kinds == MAX_KINDS:
                return _NONE
            found[kind]["first"] = line
            found[kind]["start"] = start
            found[kind]["stop"] = at
        found[kind]["count"] += 1
        line += 1
    return n_kinds


_find_kinds = jit(_sort_lines, _nrt=False, nogil=True)
