"""The codes of categories.

A category is coded by its hash, as a number at or below `CATEGORY`. So every feature is one float, no
schema is needed, and no text is stored in a model. Saved models hold these codes: they must never change.
"""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.features import NUMBER_CHARACTERS, RESERVED_WORDS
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
_SPACE = ord(" ")
_IS_NUMBER_CHARACTER = np.isin(np.arange(256), list(NUMBER_CHARACTERS.encode()))
_SLOTS = 2**12  # of the table that marks the reserved words by their hashes


@functools.partial(jit, forceinline=True)
def _hash(text: Any, start: int, stop: int, lower: bool) -> tuple[int, bool]:
    """The 32-bit hash of some bytes, and whether they are ASCII. With `lower`, they are in lower case."""
    mixed = np.uint64(stop - start)
    bits_seen = np.uint64(0)
    at = start
    while at < stop:
        word = np.uint64(0)
        first = np.uint64(max(min(at, stop - _WORD), start))  # The last word overlaps the one before.
        if stop - start >= _WORD:
            for k in range(_WORD):  # compiles to one load
                word |= np.uint64(text[first + np.uint64(k)]) << np.uint64(8 * k)
        else:
            for k in range(stop - start):
                word = word << np.uint64(8) | np.uint64(text[first + np.uint64(k)])
        at += _WORD
        bits_seen |= word
        if lower:
            capitals = (word + _FROM_A) & ~(word + _AFTER_Z) & _TOP_BITS
            word |= capitals >> np.uint64(2)  # A byte's top bit, moved to its lower-case bit.
        mixed = (mixed ^ word) * GOLDEN
        mixed ^= mixed >> np.uint64(32)
    return int(np.uint32(mixed)), bool(bits_seen & _TOP_BITS == 0)


@functools.partial(jit, forceinline=True)
def _code(hashed: int) -> float:
    return CATEGORY * (1 + hashed / 2**32)


@jit
def _code_one(text: bytes) -> float:
    return _code(_hash(text, 0, len(text), False)[0])


@jit
def _code_all(text: Array, offsets: Array) -> Array:
    codes = np.empty(len(offsets) - 1)
    for i in range(len(codes)):
        codes[i] = _code(_hash(text, offsets[i], offsets[i + 1], False)[0])
    return codes


@jit
def _code_plain(text: Array, offsets: Array, may_be_reserved: Array) -> tuple[Array, Array]:
    codes = np.empty(len(offsets) - 1)
    others = np.empty(len(codes), np.intp)
    n_others = 0
    for i in range(len(codes)):
        start = offsets[i]
        stop = offsets[i + 1]
        hashed, is_ascii = _hash(text, start, stop, True)
        codes[i] = _code(hashed)
        at = start
        while at < stop and _IS_NUMBER_CHARACTER[text[np.uint64(at)]]:
            at += 1
        is_word = at < stop and text[np.uint64(start)] > _SPACE and text[np.uint64(stop - 1)] > _SPACE
        if not (is_word and is_ascii and stop - start <= MAX_NAME) or may_be_reserved[hashed & (_SLOTS - 1)]:
            others[n_others] = i
            n_others += 1
    return codes, others[:n_others]


@functools.cache
def _reserved_slots() -> Array:
    """Another word that shares a slot with a reserved one is only read more slowly."""
    slots = np.zeros(_SLOTS, bool)
    for word in RESERVED_WORDS:
        slots[hash_of(category_code(word)) % _SLOTS] = True
    return slots


def hash_of(code: float) -> int:
    """The 32 bits that a category's code holds."""
    return int((code / CATEGORY - 1) * 2**32)


def category_code(text: str) -> float:
    """The code of a text, exactly as it is spelled."""
    return _code_one(text.encode(errors="surrogatepass"))


def category_codes(column: pa.LargeStringArray) -> Array:
    """`category_code` for a column, whose nulls get any code. It is quicker than finding distinct values."""
    return _code_all(*_buffers(column))


def is_plain(text: str) -> bool:
    """Whether `read_feature` would only put a text in lower case. Most are plain, and this is quicker."""
    is_word = text.lstrip(NUMBER_CHARACTERS) != "" and text[0] > " " and text[-1] > " "
    return is_word and text.isascii() and len(text) <= MAX_NAME and text.lower() not in RESERVED_WORDS


def plain_category_codes(column: pa.LargeStringArray) -> tuple[Array, Array]:
    """The codes of a column's texts in lower case, and the rows that may not be plain and must be read."""
    return _code_plain(*_buffers(column), _reserved_slots())


def _buffers(column: pa.LargeStringArray) -> tuple[Array, Array]:
    """A column's bytes, and where among them each text starts."""
    _, offsets, text = column.buffers()
    starts = np.frombuffer(offsets, np.int64, column.offset + len(column) + 1)[column.offset :]
    return np.frombuffer(text, np.uint8), starts
