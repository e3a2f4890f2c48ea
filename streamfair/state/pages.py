"""The checkpoint as checksummed pages in the state file, of which only the changed ones are written."""

import sqlite3
import zlib
from itertools import chain, groupby

from streamfair.state.codec import State, decode_state, outline_state

_PAGE = 16_384  # bytes


class CheckpointPages:
    """Part 0 is the state's outline, and the other parts are its arrays."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._parts: list[bytes] = []  # as they are in the file

    def load(self) -> State:
        """The last checkpoint, which is empty in a new file."""
        pages = self._db.execute("SELECT part, data FROM checkpoint ORDER BY part, page")
        self._parts = [
            b"".join(zlib.decompress(data) for _, data in rows)
            for _, rows in groupby(pages, lambda row: row[0])
        ]
        return decode_state(self._parts[0], self._parts[1:]) if self._parts else {}

    def save(self, state: State) -> None:
        """Call it in a transaction, after `load`."""
        outline, arrays = outline_state(state)
        self._db.execute("DELETE FROM checkpoint WHERE part > ?", [len(arrays)])
        del self._parts[1 + len(arrays) :]
        # One part is copied at a time, so that a large state is never held three times.
        for number, new in enumerate(chain([outline], (array.tobytes() for array in arrays))):
            if number == len(self._parts):
                self._write_part(number, new, b"")
                self._parts.append(new)
            elif new != self._parts[number]:
                self._write_part(number, new, self._parts[number])
                self._parts[number] = new

    def _write_part(self, number: int, new: bytes, old: bytes) -> None:
        starts = range(0, len(new) + 1, _PAGE)  # An empty part has one empty page.
        self._db.execute("DELETE FROM checkpoint WHERE part = ? AND page > ?", [number, starts[-1]])
        for start in starts:
            page = new[start : start + _PAGE]
            if not page or page != old[start : start + _PAGE]:
                framed = zlib.compress(page, 0)  # not compressed, but with a checksum
                self._db.execute("REPLACE INTO checkpoint VALUES (?, ?, ?)", [number, start, framed])
