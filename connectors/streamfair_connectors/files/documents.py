"""Read JSON: one document a line, a list of documents, or indented documents one after another."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfair._columns.spans import as_bytes, edges_of
from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair.events.documents import DocumentReader
from streamfair.events.formats.doubts import holds_a_change
from streamfair.events.records import MAX_BYTES
from streamfair_connectors.files.batching import ahead, gathered
from streamfair_connectors.files.merging import Kinds
from streamfair_connectors.files.reading import Batches, Pause, Request, UnfinishedError, numbered
from streamfair_connectors.files.text import Text

_LIST = re.compile(rb"\s*\[\s*(\{|\]\s*$|$)")
_INDENTED = re.compile(rb'\s*\{[ \t\r]*\n\s*"')
_INNER_LIST = re.compile(rb'("[^"]{1,200}")\s*:\s*\[\s*(?=\{)')
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\[\]]*")


def is_json_sequence(start: bytes) -> bool:
    """Whether JSON that begins so has documents which line ends do not separate."""
    return bool(_LIST.match(start) or _INDENTED.match(start))


def check_not_wrapped(start: bytes, wanted: Wanted) -> None:
    """Refuse JSON that is below a stray line, or whose events are a list inside its only object."""
    first, _, below = start.strip().partition(b"\n")
    if below and is_json_sequence(below) and not first.startswith((b"{", b"[")):
        raise InputError("It is JSON below a first line that is not. Remove that line.")
    inner = _INNER_LIST.search(start)
    if not inner or not wanted.paths or not first.startswith(b"{") or b"\n{" in b"\n" + below:
        return
    items = start[inner.end() :].decode(errors="replace")
    span = next(_documents(items), None)
    keys = {path.partition(".")[0] for path in wanted.paths}
    if span and keys <= json.loads(items[slice(*span)], strict=False).keys():
        name = inner[1].decode(errors="replace")
        raise InputError(f"Its events are in the list {name}. Save that list alone, as `jq '.{name}'` does.")


def read_json_lines(text: Text, request: Request) -> Batches:
    """Records are numbered by their line, and blank lines are passed over."""
    number = 1

    def whole_lines() -> Iterator[Records]:
        nonlocal number
        for lines in _split_blocks(iter(text.take_lines, b""), request):
            yield _filled_lines(lines, number)
            number += lines.total

    while True:
        yield from whole_lines() if request.growing else gathered(whole_lines())
        last = numbered(np.array([number]), [text.rest]) if text.rest.strip() else None
        if not request.growing:
            if last:
                yield last
            return
        yield Pause(number, last, _is_document(text.rest)) if last else Pause()


class _Lines(NamedTuple):
    """The lines of a block, with their ends."""

    ended: pa.Array
    total: int
    kinds: Kinds | None = None  # if `ended` has only the first line of each


def _split_blocks(blocks: Iterator[bytes], request: Request) -> Iterator[_Lines]:
    if request.growing or not request.merges_lines:
        return map(_split, blocks)
    reader = DocumentReader(request.wanted.paths)
    head = list(islice(blocks, 1))
    blocks = chain(head, blocks)
    # The updates in a change feed must be seen, though they differ from its other lines at no wanted path.
    if not reader.has_simple_routes or any(holds_a_change(own.partition(b"\n")[0]) for own in head):
        return map(_split, blocks)
    from streamfair.events.scanning import Scanner  # These bring in Numba.
    from streamfair_connectors.files.alike_documents import alike_documents

    scanner = Scanner(reader)

    def merge(block: bytes) -> _Lines:
        ended, total, _ = _split(block)
        kinds = alike_documents(ended, scanner)
        return _Lines(ended.take(kinds.firsts), total, kinds)

    return (lines for _, lines in ahead(merge, blocks))


def _split(block: bytes) -> _Lines:
    end = b"\n" if block.endswith(b"\n") else b"\r"
    stops = np.flatnonzero(np.frombuffer(block, np.uint8) == ord(end))
    starts = np.concatenate([[0], stops + 1])
    ended = pa.Array.from_buffers(pa.large_binary(), len(stops), [None, *map(pa.py_buffer, (starts, block))])
    return _Lines(ended, len(ended))


def _filled_lines(lines: _Lines, first: int) -> Records:
    ended, total, kinds = lines
    documents = pc.binary_slice(ended, 0, -1)
    records = numbered(first + (np.arange(total) if kinds is None else kinds.firsts), documents)
    if kinds is not None:
        records = replace(records, multiplicity=kinds.counts)
    is_filled = as_bytes(ended.buffers()[2]).take(edges_of(ended)[:-1]) == ord("{")
    for line in np.flatnonzero(~is_filled).tolist():
        is_filled[line] = bool(documents[line].as_py().strip())
    return records if is_filled.all() else records[is_filled]


def _is_document(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def read_json_sequence(text: Text) -> Batches:
    """Records are numbered by their place. Nothing marks where a damaged one ends, so that is an error."""
    is_list = text.rest.lstrip().startswith(b"[")
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    number = 1
    rest = ""
    ending = b""
    while block := text.take():
        ending = block.rstrip()[-1:] or ending
        rest += decoder.decode(block)
        spans = list(_documents(rest))
        documents = [rest[start:end].encode(errors="surrogateescape") for start, end in spans]
        yield numbered(np.arange(number, number + len(spans)), documents)
        number += len(spans)
        rest = rest[spans[-1][1] :] if spans else rest
        if len(rest) > MAX_BYTES:
            raise InputError(
                f"Its record {number:,} is not valid JSON, or has over 1 MiB. Mend or remove it."
            )
    if not _BETWEEN_DOCUMENTS.fullmatch(rest) or (is_list and ending != b"]"):
        raise UnfinishedError(f"Its JSON breaks off at record {number:,}. Check that it is whole and valid.")


def _documents(text: str) -> Iterator[tuple[int, int]]:
    """Where each document starts and ends, up to the first that is cut short or damaged."""
    decoder = json.JSONDecoder(strict=False)
    end = 0
    while between := _BETWEEN_DOCUMENTS.match(text, end):
        try:
            _, end = decoder.raw_decode(text, between.end())
        except (ValueError, RecursionError):
            return
        yield between.end(), end
