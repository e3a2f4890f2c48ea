"""The codes of categories.

A category is coded by its hash, as a number at or below `CATEGORY`. So every feature is one float, no
schema is needed, and no text is stored in a model. Saved models hold these codes: they must never change.
"""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.values import MAX_NAME
from streamfair.base.jit import jit

CATEGORY = -(2.0**1000)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads bits well

_WORD = 8  # bytes that are hashed at a time
_EVERY_BYTE = 0x0101010101010101
_TOP_BITS = np.uint64(0x80 * _EVERY_BYTE)  # ASCII sets none of them
# Added to a word of ASCII, these set the top bit of each byte from "A" on, and of each byte after "Z".
_FROM_A = np.uint64((0x80 - ord("A")) * _EVERY_BYTE)
_AFTER_Z = np.uint64((0x7F - ord("Z")) * _EVERY_BYTE)
_LOWER_CASE_BIT = 0x20
_A, _Z, _SPACE = b"az "


@functools.partial(jit, forceinline=True)
def _hash(text: Any, start: int, stop: int, lower: bool) -> tuple[float, bool]:
    """The code of some bytes, and whether they are ASCII. With `lower`, ASCII is read in lower case."""
    mixed = np.uint64(stop - start)
    bits_seen = np.uint64(0)
    for at in range(start, stop, _WORD):
        word = np.uint64(0)
        first = np.uint64(max(min(at, stop - _WORD), start))  # The last word overlaps the one before.
        if stop - start >= _WORD:
            for k in range(_WORD):  # compiles to one load
                word |= np.uint64(text[first + np.uint64(k)]) << np.uint64(8 * k)
        else:
            for k in range(stop - start):
                word = word << np.uint64(8) | np.uint64(text[first + np.uint64(k)])
        bits_seen |= word
        if lower:
            capitals = (word + _FROM_A) & ~(word + _AFTER_Z) & _TOP_BITS
            word |= capitals >> np.uint64(2)  # A byte's top bit, moved to its lower-case bit.
        mixed = (mixed ^ word) * GOLDEN
        mixed ^= mixed >> np.uint64(32)
    return CATEGORY * (1 + int(np.uint32(mixed)) / 2**32), bool(bits_seen & _TOP_BITS == 0)


@jit
def _hash_one(text: bytes) -> float:
    return _hash(text, 0, len(text), False)[0]


@jit
def _hash_all(text: Array, offsets: Array) -> Array:
    codes = np.empty(len(offsets) - 1)
    for i in range(len(codes)):
        codes[i] = _hash(text, offsets[i], offsets[i + 1], False)[0]
    return codes


@jit
def _hash_plain(text: Array, offsets: Array, reserved: Array) -> Array:
    codes = np.full(len(offsets) - 1, np.nan)
    for i in range(len(codes)):
        start = offsets[i]
        stop = offsets[i + 1]
        if (
            0 < stop - start <= MAX_NAME
            and _A <= text[start] | _LOWER_CASE_BIT <= _Z
            and text[stop - 1] > _SPACE
        ):
            code, is_plain = _hash(text, start, stop, True)
            for k in range(len(reserved)):
                is_plain &= code != reserved[k]
            if is_plain:
                codes[i] = code
    return codes


def category_code(text: str) -> float:
    """The code of a text, exactly as it is spelled."""
    return _hash_one(text.encode(errors="surrogatepass"))


def category_codes(column: pa.LargeStringArray) -> Array:
    """`category_code` for a column, whose nulls get any code. It is quicker than finding distinct values."""
    return _hash_all(*_buffers(column))


def plain_category_codes(column: pa.LargeStringArray, reserved: Array) -> Array:
    """The codes of the plain texts of a column, in lower case, and NaN for the others.

    A text is plain if it is short ASCII that begins with a letter, does not end in a space, and has none of
    the `reserved` codes.
    """
    return _hash_plain(*_buffers(column), reserved)


def _buffers(column: pa.LargeStringArray) -> tuple[Array, Array]:
    """A column's bytes, and where among them each text starts."""
    _, offsets, text = column.buffers()
    starts = np.frombuffer(offsets, np.int64, column.offset + len(column) + 1)[column.offset :]
    return np.frombuffer(text, np.uint8), starts
