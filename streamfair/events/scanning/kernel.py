"""Check JSON documents and find where the wanted values lie in them.

The kernel vouches only for *plain* documents: strict JSON objects with a scalar or nothing at each wanted
path, and nothing over which readers could differ, such as a repeated key or a huge number.

The wanted routes are a trie of bytes, in which a quote ends each key. `steps[node, byte]` is the next node,
and `columns[node]` is the column of the value that follows, if the node ends a route.
"""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.jit import inlined, long_kernel

# The kinds of value. `LONG` is a whole number that a float may not hold, and `ESCAPED` is text with escapes.
# An `ODD` value makes its document not plain.
ABSENT, NULL, FALSE, TRUE, WHOLE, LONG, FLOAT, TEXT, ESCAPED, ODD = range(10)
MAX_WHOLE_DIGITS = 15
MAX_DEPTH = 64
NOWHERE = 0  # the node of all keys that lead to no wanted value
ROOT = 1
NO_COLUMN = -1

_LIST = -1  # stands among the nodes of the open objects
_FAILED = 1 << 62  # a place past the end of any document
_MAX_NUMBER_BYTES = 40
_MAX_EXPONENT_DIGITS = 2
_QUOTE, _BACKSLASH, _COMMA, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _NINE = b'"\\,:-+.09'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_SPACE, _TAB, _RETURN, _NEWLINE = b" \t\r\n"
_SMALL_D, _BIG_D, _SMALL_E, _BIG_E, _SMALL_U, _EIGHT = b"dDeEu8"
_TRUE, _FALSE, _NULL = tuple(b"true"), tuple(b"false"), tuple(b"null")


def _among(members: bytes) -> Array:
    """By byte, whether it is one of these."""
    return np.isin(np.arange(256), list(members))


_IS_ORDINARY = _among(bytes(range(_SPACE, 0x80))) & ~_among(b'"\\')
_IS_ESCAPE = _among(b'"\\/bfnrt')
_IS_HEX = _among(b"0123456789abcdefABCDEF")


@inlined
def _byte(document: Array, at: int) -> int:
    """Every read goes through here. Past the end it gives zero, which JSON allows nowhere."""
    return int(document[np.uint64(at)]) if at < len(document) else 0


@inlined
def _skip_space(document: Array, at: int) -> int:
    byte = _byte(document, at)
    while byte <= _SPACE and byte in (_SPACE, _NEWLINE, _TAB, _RETURN):
        at += 1
        byte = _byte(document, at)
    return at


@inlined
def _skip_digits(document: Array, at: int) -> int:
    """Past one digit or more."""
    start = at
    while _ZERO <= _byte(document, at) <= _NINE:
        at += 1
    return at if at > start else _FAILED


@inlined
def _skip_escape(document: Array, at: int) -> int:
    """Halves of surrogate pairs fail."""
    letter = _byte(document, at + 1)
    if letter != _SMALL_U:
        return at + 2 if _IS_ESCAPE[letter] else _FAILED
    for place in range(at + 2, at + 6):
        if not _IS_HEX[_byte(document, place)]:
            return _FAILED
    is_surrogate = _byte(document, at + 2) in (_SMALL_D, _BIG_D) and _byte(document, at + 3) >= _EIGHT
    return _FAILED if is_surrogate else at + 6


@inlined
def _skip_character(document: Array, at: int) -> int:
    """Past a character of several bytes, by the table of well-formed UTF-8 in RFC 3629, section 4."""
    first = _byte(document, at)
    low = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
    high = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
    if not (0xC2 <= first <= 0xF4 and low <= _byte(document, at + 1) <= high):
        return _FAILED
    end = at + (2 if first < 0xE0 else 3 if first < 0xF0 else 4)
    for place in range(at + 2, end):
        if not 0x80 <= _byte(document, place) <= 0xBF:
            return _FAILED
    return end


@inlined
def _text(document: Array, at: int) -> tuple[int, int]:
    """From past an opening quote: the place after the closing one, and the kind."""
    kind = TEXT
    while at != _FAILED:
        while _IS_ORDINARY[np.uint64(_byte(document, at))]:
            at += 1
        byte = _byte(document, at)
        if byte == _QUOTE:
            return at + 1, kind
        if byte == _BACKSLASH:
            kind = ESCAPED
            at = _skip_escape(document, at)
        else:
            at = _skip_character(document, at)
    return _FAILED, ODD


@inlined
def _number(document: Array, start: int) -> tuple[int, int]:
    """The place after a number, and its kind."""
    digits = start + 1 if _byte(document, start) == _MINUS else start
    is_zero = _byte(document, digits) == _ZERO
    at = digits + 1 if is_zero else _skip_digits(document, digits)
    kind = WHOLE if at - digits <= MAX_WHOLE_DIGITS else LONG
    if _byte(document, at) == _POINT:
        kind = FLOAT
        at = _skip_digits(document, at + 1)
    if _byte(document, at) in (_SMALL_E, _BIG_E):
        exponent = at + 2 if _byte(document, at + 1) in (_MINUS, _PLUS) else at + 1
        at = _skip_digits(document, exponent)
        kind = FLOAT if at - exponent <= _MAX_EXPONENT_DIGITS else ODD
    is_minus_zero = kind == WHOLE and is_zero and digits > start
    if is_minus_zero or at - start > _MAX_NUMBER_BYTES:
        kind = ODD
    return at, kind


@inlined
def _word(document: Array, at: int, word: tuple[int, ...], kind: int) -> tuple[int, int]:
    for place in range(len(word)):
        if _byte(document, at + place) != word[place]:
            return _FAILED, ODD
    return at + len(word), kind


@inlined
def _scalar(document: Array, at: int) -> tuple[int, int]:
    """The place after a value that is no object and no list, and its kind."""
    byte = _byte(document, at)
    if byte == _QUOTE:
        return _text(document, at + 1)
    if byte == _TRUE[0]:
        return _word(document, at, _TRUE, TRUE)
    if byte == _FALSE[0]:
        return _word(document, at, _FALSE, FALSE)
    if byte == _NULL[0]:
        return _word(document, at, _NULL, NULL)
    return _number(document, at)


@inlined
def _note_scalar(document: Array, at: int, column: int, row: int, kinds: Array, spans: Array) -> int:
    """The place after a scalar, which goes into its column if it has one."""
    end, kind = _scalar(document, at)
    if kind == ODD:
        return _FAILED
    if column != NO_COLUMN:
        if kinds[column, row] != ABSENT:  # Another of its routes came first.
            return _FAILED
        kinds[column, row] = kind
        quote = 1 if kind in (TEXT, ESCAPED) else 0
        spans[column, 0, row] = at + quote
        spans[column, 1, row] = end - quote
    return end


@inlined
def _key(document: Array, at: int, parent: int, steps: Array) -> tuple[int, int]:
    """From the start of an object's member: the place of its value, and that value's node."""
    if _byte(document, at) != _QUOTE:
        return _FAILED, NOWHERE
    end, kind = _text(document, at + 1)
    if kind == ODD or (kind == ESCAPED and parent != NOWHERE):  # Escapes could spell a wanted key.
        return _FAILED, NOWHERE
    node = parent
    for place in range(at + 1, end):
        if node == NOWHERE:
            break
        node = steps[np.uint64(node), np.uint64(_byte(document, place))]
    at = _skip_space(document, end)
    if _byte(document, at) != _COLON:
        return _FAILED, NOWHERE
    return _skip_space(document, at + 1), node


@inlined
def _is_plain(
    document: Array,
    row: int,
    steps: Array,
    columns: Array,
    kinds: Array,
    spans: Array,
    seen_in: Array,
    open_nodes: Array,
) -> bool:
    """Walk one document, and note its wanted values.

    `open_nodes` is the stack of the objects and lists that are open. `seen_in` has, by node, the last row in
    which its key occurred, which shows a repeated key.
    """
    at = _skip_space(document, 0)
    if _byte(document, at) != _OPEN_OBJECT:
        return False
    node = ROOT
    depth = 0
    while True:  # Each turn takes a value, or the start of one, and goes on to the next.
        byte = _byte(document, at)
        column = columns[node]
        has_just_opened = byte in (_OPEN_OBJECT, _OPEN_LIST)
        if has_just_opened:
            if depth == MAX_DEPTH or column != NO_COLUMN:
                return False
            open_nodes[depth] = node if byte == _OPEN_OBJECT else _LIST
            depth += 1
            end = at + 1
        else:
            end = _note_scalar(document, at, column, row, kinds, spans)
        at = _skip_space(document, end)
        while _byte(document, at) == (_CLOSE_LIST if open_nodes[depth - 1] == _LIST else _CLOSE_OBJECT):
            at = _skip_space(document, at + 1)
            depth -= 1
            has_just_opened = False
            if depth == 0:
                return at == len(document)
        if not has_just_opened:
            if _byte(document, at) != _COMMA:
                return False
            at = _skip_space(document, at + 1)
        node = NOWHERE
        if open_nodes[depth - 1] != _LIST:
            at, node = _key(document, at, open_nodes[depth - 1], steps)
            if node != NOWHERE and seen_in[node] == row:
                return False
            seen_in[node] = row


@long_kernel
def scan(
    data: Array,
    edges: Array,
    steps: Array,
    columns: Array,
    is_plain: Array,
    kinds: Array,
    spans: Array,
    seen_in: Array,
    open_nodes: Array,
) -> None:
    """Scan the documents `data[edges[row] : edges[row + 1]]` for which `is_plain` is true, and correct it.

    It fills `kinds` (columns, rows), which starts as `ABSENT`, and `spans` (columns, 2, rows) with the start
    and the end of each value within its document. They mean nothing for a row that is not plain. The last two
    arguments are scratch space: -1 for each node, and `MAX_DEPTH` integers.
    """
    for row in range(len(is_plain)):
        if is_plain[row]:
            document = data[edges[row] : edges[row + 1]]
            is_plain[row] = _is_plain(document, row, steps, columns, kinds, spans, seen_in, open_nodes)
