"""A join's entries in the state file.

Rows are written once, in blocks, and a row's *address* is its block and its place there. A changed entry is
written anew, and its old rows are marked as *superseded*. A block is deleted, and the rows that still stand
are moved, when most of it is superseded or when anything in it must be erased.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.errors import RunError
from streamfair.joins.entries import Entries, Retention
from streamfair.joins.hashing import are_among
from streamfair.joins.index import MAX_ADDRESS, KeyIndex, ranges
from streamfair.state import State
from streamfair.state.blocks import BLOCK_BYTES, MAX_ROWS, Block, BlockTable, pack, row_counts, unpack

_AT_ONCE = 1_000  # blocks that are read into memory
_MANY = 50_000  # blocks, from which memory matters more than speed
_THIN = BLOCK_BYTES / 3  # the bytes of standing rows under which a block is worth moving
_FEW_THIN = 8  # blocks, which are left alone
_SUMMARY = np.dtype(
    [
        ("n_rows", "i2"),  # 0 where there is no block
        ("n_standing", "i2"),
        ("bytes_a_row", "f4"),
        # The earliest `seen_at` of its rows, and of its open rows. Those that are superseded count too.
        ("oldest", "f8"),
        ("oldest_open", "f8"),
        ("superseded", "u1", MAX_ROWS // 8),  # a bit for each row
    ]
)


class SqliteJoinStore:
    """A `JoinStore` that is written only inside a checkpoint, so the file is locked only then."""

    def __init__(self, db: sqlite3.Connection, tally: Counter[str], saved: State) -> None:
        self._tally = tally
        # The number of the first entry that was stored while a person was mapped.
        self.people_from: int | None = saved.get("people_from")
        self.deleted_before: float = saved.get("deleted_before", -np.inf)  # ids of earlier times may be gone
        self._table = BlockTable(db)
        self._unsaved: dict[int, Block] = {}
        self._marked: set[int] = set()  # the blocks with rows that were superseded since the last save
        self._index = KeyIndex()
        numbers = self._table.numbers()
        self._summaries = np.zeros(numbers.max(initial=-1) + 1, _SUMMARY)  # by block
        for number, bits in self._table.read_superseded():
            self._summaries["superseded"][number] = np.frombuffer(bits, np.uint8)
        for own, blocks in self._blocks(numbers):
            counts = row_counts(blocks)
            self._note(own, blocks, counts, Entries(unpack(blocks, np.arange(counts.sum()))))

    def take(self, keys: Array) -> Entries:
        addresses = self._index.find(keys, remove=True)
        numbers, places = np.divmod(addresses, MAX_ROWS)
        touched, n_taken = np.unique(numbers, return_counts=True)
        is_taken = np.zeros((len(touched), MAX_ROWS), bool)
        is_taken[np.repeat(np.arange(len(touched)), n_taken), places] = True
        self._summaries["superseded"][touched] |= np.packbits(is_taken, axis=1)
        self._summaries["n_standing"][touched] -= n_taken
        self._marked.update(touched.tolist())
        parts = []
        for own, blocks in self._blocks(touched):
            counts = self._summaries["n_rows"][own]
            block, place = np.nonzero(is_taken[touched.searchsorted(own)])
            parts.append(Entries(unpack(blocks, (np.cumsum(counts) - counts)[block] + place)))
        return Entries.concat(parts)

    def put(self, entries: Entries) -> None:
        if not len(entries):
            return
        seen_at = entries.values("seen_at")
        if (seen_at[1:] < seen_at[:-1]).any():  # Rows that end together share blocks.
            entries = entries[np.argsort(seen_at, kind="stable")]
        entries = entries.trimmed()
        blocks, starts = pack(entries.columns)
        numbers = self._free_numbers(len(blocks))
        self._unsaved.update(zip(numbers.tolist(), blocks, strict=True))
        self._note(numbers, blocks, np.diff(starts, append=len(entries)), entries)
        if len(self._summaries) > _MANY:  # Arrow's allocator holds on to tens of megabytes for a second.
            pa.default_memory_pool().release_unused()

    def _free_numbers(self, n: int) -> Array:
        free = np.flatnonzero(self._summaries["n_rows"] == 0)[:n]
        if len(free) < n:
            more = np.zeros(n + len(self._summaries) // 4, _SUMMARY)
            self._summaries = np.concatenate([self._summaries, more])
            return self._free_numbers(n)
        if (free[-1] + 1) * MAX_ROWS > MAX_ADDRESS:
            raise RunError("The state cannot hold more ids. Shorten id_retention or the labels' retention.")
        return free

    def _note(self, numbers: Array, blocks: list[Block], counts: Array, entries: Entries) -> None:
        """Summarize and index blocks, which hold these entries."""
        starts = np.cumsum(counts) - counts
        seen_at = entries.values("seen_at")
        summaries = self._summaries
        summaries["n_rows"][numbers] = counts
        summaries["bytes_a_row"][numbers] = [len(own.records) + len(own.texts) for own in blocks] / counts
        summaries["oldest"][numbers] = np.minimum.reduceat(seen_at, starts)
        open_since = np.where(entries.is_open, seen_at, np.inf)
        summaries["oldest_open"][numbers] = np.minimum.reduceat(open_since, starts)
        addresses, stands = self._rows_of(numbers)
        summaries["n_standing"][numbers] = np.add.reduceat(stands, starts)
        self._index.add(entries.values("key")[stands], addresses[stands])

    def _rows_of(self, numbers: Array) -> tuple[Array, Array]:
        """The address of each row of these blocks, and whether it stands."""
        counts = self._summaries["n_rows"][numbers]
        superseded = np.unpackbits(self._summaries["superseded"][numbers], axis=1).view(bool)
        return ranges(numbers * MAX_ROWS, counts), ~superseded[np.arange(MAX_ROWS) < counts[:, None]]

    def _blocks(self, numbers: Array) -> Iterator[tuple[Array, list[Block]]]:
        """Blocks with their numbers, some of one layout at a time."""
        for start in range(0, len(numbers), _AT_ONCE):
            wanted = numbers[start : start + _AT_ONCE].tolist()
            found = {number: self._unsaved[number] for number in wanted if number in self._unsaved}
            found.update(self._table.read([number for number in wanted if number not in found]))
            if len(found) < len(wanted):
                raise sqlite3.DatabaseError("a block of its ids is missing")
            by_layout = defaultdict[int, list[int]](list)
            for number, block in found.items():
                by_layout[id(block.layout)].append(number)
            for own in by_layout.values():
                yield np.array(own), [found[number] for number in own]

    def _read(self, numbers: Array) -> Iterator[tuple[Entries, Array, Array]]:
        """All rows of blocks, with their addresses and whether they stand."""
        for own, blocks in self._blocks(numbers):
            addresses, stands = self._rows_of(own)
            yield Entries(unpack(blocks, np.arange(len(addresses)))), addresses, stands

    def scan(self, with_superseded: bool = False) -> Iterator[Entries]:
        """All rows, some at a time."""
        for entries, _, stands in self._read(np.flatnonzero(self._summaries["n_rows"])):
            yield entries if with_superseded else entries[stands]

    def find(self, keys: Array) -> Entries:
        """The entries of a few keys, which stay in the store."""
        numbers = np.unique(self._index.find(keys) // MAX_ROWS)
        found = Entries.concat([entries[stands] for entries, _, stands in self._read(numbers)])
        return found[are_among(found.values("key"), keys)]

    def save(self) -> None:
        """Call it, and each method below, in a transaction."""
        summaries = self._summaries
        is_block = summaries["n_rows"] > 0
        self._delete(np.flatnonzero(is_block & (summaries["n_standing"] == 0)))
        standing_bytes = summaries["n_standing"] * summaries["bytes_a_row"]
        thin = np.flatnonzero((standing_bytes > 0) & (standing_bytes < _THIN))
        if len(thin) > _FEW_THIN:
            self._rewrite(thin, lambda entries: entries)
        self._write()
        marked = sorted(self._marked)
        bits = map(np.ndarray.tobytes, self._summaries["superseded"][marked])
        self._table.write_superseded(zip(marked, bits, strict=True))
        self._marked.clear()

    def expire(self, now: float, retention: Retention) -> None:
        """Delete the entries whose retention has ended, and close those that have waited long enough."""
        delete_before = now - retention.ids
        close_before = now - retention.labels

        def expired(entries: Entries) -> Entries:
            kept = entries.expired(delete_before, close_before, self._tally)
            if len(kept) < len(entries):
                self.deleted_before = delete_before
            return kept

        summaries = self._summaries
        is_due = (summaries["oldest"] < delete_before) | (summaries["oldest_open"] < close_before)
        self._rewrite(np.flatnonzero(is_due & (summaries["n_rows"] > 0)), expired)

    def erase(self, keys: Array) -> None:
        """Leave no row of these keys, superseded or not."""
        holding = [np.zeros(0, np.int64)]
        for entries, addresses, _ in self._read(np.flatnonzero(self._summaries["n_rows"])):
            holding.append(addresses[are_among(entries.values("key"), keys)] // MAX_ROWS)
        self._rewrite(
            np.unique(np.concatenate(holding)),
            lambda entries: entries.without(are_among(entries.values("key"), keys), self._tally),
        )

    def _rewrite(self, numbers: Array, change: Callable[[Entries], Entries]) -> None:
        """Delete blocks, and store what `change` leaves of their standing rows."""
        for start in range(0, len(numbers), _AT_ONCE):
            own = numbers[start : start + _AT_ONCE]
            parts = []
            for entries, addresses, stands in self._read(own):
                parts.append(entries[stands])
                self._index.remove(parts[-1].values("key"), addresses[stands])
            self._delete(own)
            self.put(change(Entries.concat(parts)))
            self._write()

    def _delete(self, numbers: Array) -> None:
        deleted = numbers.tolist()
        self._table.delete(deleted)
        self._marked.difference_update(deleted)
        for number in deleted:
            self._unsaved.pop(number, None)
        self._summaries[numbers] = 0

    def _write(self) -> None:
        self._table.write(self._unsaved)
        self._unsaved.clear()

    def state(self) -> State:
        return {"deleted_before": self.deleted_before, "people_from": self.people_from}
