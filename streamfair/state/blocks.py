"""Rows of named columns, packed into blocks that each fill a page of the state file.

A block has its rows' numbers as packed records, and then their texts, end to end. A text's place in the
record holds its length. The `Layout` that names the fields is stored once for all blocks that share it.
"""

import sqlite3
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array

Column: TypeAlias = Array | pa.Array  # numbers or keys in NumPy, and text in Arrow

MAX_ROWS = 128  # of one block
BLOCK_BYTES = 4_000  # what one page of SQLite holds, with room for its headers
_OVERFLOW_BYTES = 4_092  # what each further page of a long row holds
_NULL_LENGTH = -1
_BROKEN = "a block of its ids is broken"


class Field(NamedTuple):
    name: str
    dtype: str  # as NumPy spells it
    is_text: bool


Layout = tuple[Field, ...]


class Block(NamedTuple):
    layout: Layout
    records: bytes
    texts: bytes


def pack(columns: Mapping[str, Column]) -> tuple[list[Block], Array]:
    """Returns the blocks, and the row at which each starts."""
    texts = {name: column for name, column in columns.items() if isinstance(column, pa.Array)}
    lengths = _lengths(texts)
    fields = {**columns, **lengths}
    layout = tuple(Field(name, column.dtype.str, name in texts) for name, column in fields.items())
    records = np.empty(len(next(iter(fields.values()))), _dtype(layout))
    for name, column in fields.items():
        records[name] = column
    text_data, text_starts = _joined(list(texts.values()), len(records))
    width = records.itemsize
    cuts = _cuts(text_starts + width * np.arange(len(text_starts)))
    record_data = records.tobytes()
    blocks = [
        Block(layout, record_data[start * width : stop * width], text_data[text_start:text_stop])
        for (start, stop), (text_start, text_stop) in zip(
            pairwise(cuts), pairwise(text_starts[cuts].tolist()), strict=True
        )
    ]
    return blocks, np.array(cuts[:-1], np.int64)


def _dtype(layout: Layout) -> np.dtype[np.void]:
    return np.dtype([(field.name, field.dtype) for field in layout])


def _lengths(texts: Mapping[str, pa.Array]) -> dict[str, Array]:
    """In the narrowest type that holds them all."""
    import pyarrow.compute as pc

    lengths = {name: pc.binary_length(own).fill_null(_NULL_LENGTH).to_numpy() for name, own in texts.items()}
    longest = max((int(own.max(initial=0)) for own in lengths.values()), default=0)
    return {name: own.astype(np.min_scalar_type(_NULL_LENGTH - longest)) for name, own in lengths.items()}


def _joined(texts: Sequence[pa.Array], n_rows: int) -> tuple[bytes, Array]:
    """All texts, row by row, and where each row starts and the last ends."""
    if not texts:
        return b"", np.zeros(n_rows + 1, np.int64)
    import pyarrow.compute as pc

    _, starts, data = pc.binary_join_element_wise(*texts, "", null_handling="replace").buffers()
    return data.to_pybytes(), np.frombuffer(starts, np.int32, n_rows + 1)


def _cuts(starts: Array) -> list[int]:
    """The rows between blocks, given the byte at which each row starts. A long row has a block to itself."""
    places = starts.data
    cuts = [0]
    while (first := cuts[-1]) < len(places) - 1:
        limit = min(first + MAX_ROWS + 1, len(places))
        cuts.append(bisect_right(places, places[first] + BLOCK_BYTES, first + 2, limit) - 1)
    return cuts


def row_counts(blocks: Sequence[Block]) -> Array:
    """How many rows each of these blocks of one layout has."""
    width = _dtype(blocks[0].layout).itemsize
    return np.array([len(block.records) // width for block in blocks])


def unpack(blocks: Sequence[Block], rows: Array) -> dict[str, Column]:
    """Some rows of blocks of one layout. Rows are numbered through the blocks."""
    layout = blocks[0].layout
    try:
        records = np.frombuffer(b"".join([block.records for block in blocks]), _dtype(layout))
        chosen = records.take(rows)
        columns: dict[str, Column] = {field.name: chosen[field.name] for field in layout}
        if names := [field.name for field in layout if field.is_text]:
            lengths = np.stack([records[name] for name in names], axis=1)
            texts = _split(b"".join([block.texts for block in blocks]), lengths.ravel())
            for place, name in enumerate(names):
                is_null = chosen[name] == _NULL_LENGTH
                columns[name] = texts.take(pa.array(rows * len(names) + place, mask=is_null))
    except (ValueError, IndexError):
        raise sqlite3.DatabaseError(_BROKEN) from None
    return columns


def _split(data: bytes, lengths: Array) -> pa.Array:
    starts = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(np.maximum(lengths, 0), dtype=np.int32, out=starts[1:])
    if starts[-1] != len(data):
        raise ValueError("The lengths are not those of the texts.")
    texts = pa.StringArray.from_buffers(len(lengths), pa.py_buffer(starts), pa.py_buffer(data))
    texts.validate(full=True)  # Its error is a ValueError too.
    return texts


def _checksum(seed: int, *parts: bytes) -> int:
    try:
        for part in parts:
            seed = zlib.crc32(part, seed)
    except TypeError:  # Damage can change the type of a value.
        raise sqlite3.DatabaseError(_BROKEN) from None
    return seed


class BlockTable:
    """The tables `join_blocks`, `join_layouts` and `join_superseded`. Write only in a transaction.

    SQLite does not check what a row holds, so each has a checksum. That of a block also covers its number and
    its layout.
    """

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        stored = db.execute("SELECT fields FROM join_layouts ORDER BY number")
        self._layouts = [msgspec.json.decode(fields, type=Layout) for (fields,) in stored]
        self._seeds = [zlib.crc32(msgspec.json.encode(layout)) for layout in self._layouts]

    def numbers(self) -> Array:
        return np.array([row[0] for row in self._db.execute("SELECT number FROM join_blocks")], np.int64)

    def read(self, numbers: Sequence[int]) -> Iterator[tuple[int, Block]]:
        rows = self._db.execute(
            "SELECT number, layout, checksum, records, texts "
            "FROM json_each(?) JOIN join_blocks ON number = value",
            [msgspec.json.encode(numbers).decode()],
        )
        known = range(len(self._layouts))
        for number, layout, checksum, records, texts in rows:
            if layout not in known or checksum != _checksum(self._seeds[layout] ^ number, records, texts):
                raise sqlite3.DatabaseError(_BROKEN)
            yield number, Block(self._layouts[layout], records, texts)

    def write(self, blocks: Mapping[int, Block]) -> None:
        """Each is padded to whole pages. SQLite leaves old bytes behind only in a page that is part empty."""
        rows = []
        layout: Layout = ()
        layout_number = 0
        for number, block in blocks.items():
            if block.layout is not layout:
                layout = block.layout
                layout_number = self._number_of(layout)
            padding = (BLOCK_BYTES - len(block.records) - len(block.texts)) % _OVERFLOW_BYTES
            checksum = _checksum(self._seeds[layout_number] ^ number, block.records, block.texts)
            # sqlite3 binds a bytearray directly, but first looks for an adapter for bytes.
            records, texts = bytearray(block.records), bytearray(block.texts)
            rows.append((number, layout_number, checksum, records, texts, padding))
        self._db.executemany("INSERT INTO join_blocks VALUES (?, ?, ?, ?, ?, zeroblob(?))", rows)

    def _number_of(self, layout: Layout) -> int:
        if layout not in self._layouts:
            fields = msgspec.json.encode(layout).decode()
            self._db.execute("INSERT INTO join_layouts VALUES (?, ?)", [len(self._layouts), fields])
            self._layouts.append(layout)
            self._seeds.append(zlib.crc32(fields.encode()))
        return self._layouts.index(layout)

    def read_superseded(self) -> Iterator[tuple[int, bytes]]:
        """The number of each block that has superseded rows, with a bit for each of its rows."""
        for number, checksum, bits in self._db.execute("SELECT number, checksum, bits FROM join_superseded"):
            if checksum != _checksum(number, bits):
                raise sqlite3.DatabaseError(_BROKEN)
            yield number, bits

    def check(self) -> None:
        """Read every row, and so raise if one is damaged."""
        for _ in chain(self.read(self.numbers().tolist()), self.read_superseded()):
            pass

    def write_superseded(self, marks: Iterable[tuple[int, bytes]]) -> None:
        rows = ((number, zlib.crc32(bits, number), bytearray(bits)) for number, bits in marks)
        self._db.executemany("REPLACE INTO join_superseded VALUES (?, ?, ?)", rows)

    def delete(self, numbers: Sequence[int]) -> None:
        for table in ("join_blocks", "join_superseded"):
            self._db.execute(
                f"DELETE FROM {table} WHERE number IN (SELECT value FROM json_each(?))",
                [msgspec.json.encode(numbers).decode()],
            )
