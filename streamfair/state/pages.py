"""The checkpoint as checksummed pages in the state file, of which only the changed ones are written."""

import hashlib
import sqlite3
import zlib
from itertools import chain, groupby, repeat

from streamfair.state.codec import State, decode_state, outline_state

_PAGE = 16_384  # bytes


class CheckpointPages:
    """Part 0 is the state's outline, and the other parts are its arrays."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # By part, a digest of each page in the file. A copy of the pages would double a large state's memory.
        self._digests: dict[int, list[bytes]] = {}

    def load(self) -> State:
        """The last checkpoint, which is empty in a new file."""
        rows = self._db.execute("SELECT part, data FROM checkpoint ORDER BY part, page")
        self._digests = {}
        parts = []
        for number, own in groupby(rows, lambda row: row[0]):
            pages = [zlib.decompress(data) for _, data in own]
            self._digests[number] = list(map(_digest, pages))
            parts.append(b"".join(pages))
        return decode_state(parts[0], parts[1:]) if parts else {}

    def save(self, state: State) -> None:
        """Call it in a transaction, after `load`."""
        outline, arrays = outline_state(state)
        self._db.execute("DELETE FROM checkpoint WHERE part > ?", [len(arrays)])
        # One part is copied at a time, so that a large state is never held twice.
        parts = chain([outline], (array.tobytes() for array in arrays))
        self._digests = {number: self._write_part(number, part) for number, part in enumerate(parts)}

    def _write_part(self, number: int, part: bytes) -> list[bytes]:
        """Write the pages that have changed. Returns the digests of all."""
        starts = range(0, len(part) + 1, _PAGE)  # An empty part has one empty page.
        pages = [memoryview(part)[start : start + _PAGE] for start in starts]
        digests = list(map(_digest, pages))
        stored = self._digests.get(number, [])
        if len(stored) > len(pages):
            self._db.execute("DELETE FROM checkpoint WHERE part = ? AND page > ?", [number, starts[-1]])
        for start, page, digest, earlier in zip(
            starts, pages, digests, chain(stored, repeat(None)), strict=False
        ):
            if digest != earlier:
                framed = zlib.compress(page, 0)  # not compressed, but with a checksum
                self._db.execute("REPLACE INTO checkpoint VALUES (?, ?, ?)", [number, start, framed])
        return digests


def _digest(page: bytes | memoryview) -> bytes:
    return hashlib.sha256(page).digest()
