"""The state file: one SQLite database, which only its owner can read and only one process writes."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby, zip_longest
from pathlib import Path

import msgspec

from streamfair.errors import InputError, RunError
from streamfair.state import State, join, split

FORMAT = 1
_APPLICATION = 0x53464149  # "SFAI"
_PAGE = 16_384
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE salt (salt BLOB);
INSERT INTO salt VALUES (randomblob(16));
CREATE TABLE checkpoint (part INTEGER, page INTEGER, data BLOB, PRIMARY KEY (part, page));
CREATE TABLE cases (
    number INTEGER PRIMARY KEY, key BLOB, person BLOB, until REAL, pending INTEGER, waiting INTEGER, body BLOB
);
CREATE INDEX cases_by_end ON cases (until);
CREATE TABLE people (key BLOB PRIMARY KEY, body BLOB) WITHOUT ROWID;
CREATE TABLE forgotten (key BLOB PRIMARY KEY, erased INTEGER) WITHOUT ROWID;
CREATE INDEX to_erase ON forgotten (erased) WHERE erased IS NULL;
CREATE TABLE counts (
    day INTEGER, model TEXT, slice TEXT, attribute TEXT, name TEXT,
    unfavorable REAL, favorable REAL, tn REAL, fp REAL, fn REAL, tp REAL,
    scored REAL, score REAL, square REAL, probable REAL, probability REAL,
    PRIMARY KEY (day, model, slice, attribute, name)
) WITHOUT ROWID;
CREATE TABLE scores (day INTEGER, slice TEXT, attribute TEXT, name TEXT, size INTEGER, data BLOB);
CREATE INDEX scores_by_group ON scores (day, slice, attribute, name);
CREATE TABLE tallies (day INTEGER, name TEXT, n INTEGER, PRIMARY KEY (day, name)) WITHOUT ROWID;
CREATE TABLE journal (day INTEGER, kind TEXT, body TEXT);
PRAGMA journal_mode = WAL;
"""


class InUseError(RunError):
    """Another process writes the state."""


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the faults of a state file into messages."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise RunError(
            f"Cannot use the state {path}: {error}. Check its disk's free space and its permissions, and "
            "start again. The last checkpoint stands."
        ) from None
    except (sqlite3.DatabaseError, zlib.error, msgspec.DecodeError) as error:
        raise RunError(
            f"The state {path} is damaged ({error}), and was left as it is. Restore it from a backup, or "
            "move it away to count again from the start of the source."
        ) from None


class Store:
    """An open state file. Only the one `owner` saves checkpoints; others read, or ask to forget."""

    def __init__(self, path: Path, *, owner: bool) -> None:
        self.path = path = path.resolve()
        self._parts: list[bytes] = []
        self._lock = _lock(path) if owner else None
        try:
            if not path.exists():
                if not owner:
                    raise InputError(f"There is no state at {path}. Run the monitor first.")
                _create(path)
            self.db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            self._verify(owner)
        except BaseException:
            self.close()
            raise
        self.salt: bytes = self.db.execute("SELECT salt FROM salt").fetchone()[0]

    def _verify(self, thoroughly: bool) -> None:
        application, version = self.db.execute(
            "SELECT * FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION:
            raise sqlite3.DatabaseError("it is not a streamfair state")
        if version > FORMAT:
            raise RunError(f"A newer streamfair wrote {self.path}, in format {version}. Upgrade to open it.")
        if thoroughly and self.db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("its structure is broken")
        self.db.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -65536"
        )

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        with self.db:
            yield

    def load(self) -> State:
        """The last checkpoint, which is empty in a new file."""
        pages = self.db.execute("SELECT part, data FROM checkpoint ORDER BY part, page")
        self._parts = [
            b"".join(zlib.decompress(data) for _, data in rows)
            for _, rows in groupby(pages, lambda row: row[0])
        ]
        return join(self._parts[0], self._parts[1:]) if self._parts else {}

    def save(self, state: State) -> None:
        """Write the pages of the checkpoint that changed. Call it in a transaction, after `load`."""
        outline, buffers = split(state)
        parts = [outline, *buffers]
        self.db.execute("DELETE FROM checkpoint WHERE part >= ?", [len(parts)])
        for part, (new, old) in enumerate(zip_longest(parts, self._parts[: len(parts)])):
            if new == old:
                continue
            starts = range(0, len(new) + 1, _PAGE)
            self.db.execute("DELETE FROM checkpoint WHERE part = ? AND page > ?", [part, starts[-1]])
            changed = (
                (part, start, zlib.compress(page, 0))  # not compressed, but framed with a checksum
                for start in starts
                if (page := new[start : start + _PAGE]) != (old or b"")[start : start + _PAGE] or not page
            )
            self.db.executemany("REPLACE INTO checkpoint VALUES (?, ?, ?)", changed)
        self._parts = parts

    def close(self) -> None:
        for connection in (getattr(self, "db", None), self._lock):
            if connection:
                connection.close()


def _private(path: Path) -> Path:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. Set [state] path to another place.") from None
    return path


def _lock(path: Path) -> sqlite3.Connection:
    """Hold a lock that the system frees when the process dies, on any platform."""
    lock = sqlite3.connect(_private(Path(f"{path}-lock")), timeout=0, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        lock.close()
        raise InUseError(f"Another process is using {path}. Stop it, or set another [state] path.") from None
    return lock


def _create(path: Path) -> None:
    """The file appears whole, so that an empty one can only mean damage."""
    draft = Path(f"{path}-new")
    for leftover in (draft, Path(f"{path}-wal"), Path(f"{path}-shm")):
        leftover.unlink(missing_ok=True)
    with closing(sqlite3.connect(_private(draft))) as db:
        db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {_SCHEMA}")
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(path)
