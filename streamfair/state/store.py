"""The state file: one SQLite database, which only its owner can read and only one process writes."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path

import msgspec

from streamfair.errors import InputError, RunError
from streamfair.state.archive import private_draft
from streamfair.state.codec import FORMAT, State
from streamfair.state.migrations import STATE_FILE_STEPS
from streamfair.state.pages import CheckpointPages

_APPLICATION_ID = 0x53464149  # "SFAI"
_BUSY_TIMEOUT = 60  # seconds
_SCRUB_TIMEOUT_MS = 100
_SHARED_CACHE_BYTES = 24 << 20
_OWNER_SETTINGS = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA fullfsync = ON; PRAGMA cache_size = -16384
"""


class InUseError(RunError):
    """Another process writes the state."""


class Store:
    """An open state file, in today's format. Get one from `open_store`."""

    def __init__(self, path: Path, db: sqlite3.Connection) -> None:
        self.path = path
        self.db = db
        self.salt: bytes = db.execute("SELECT salt FROM salt").fetchone()[0]
        self._pages = CheckpointPages(db)

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        with self.db:
            yield

    def load(self) -> State:
        """The last checkpoint, which is empty in a new file."""
        return self._pages.load()

    def save(self, state: State) -> None:
        """Write a checkpoint. Call it in a transaction, after `load`."""
        self._pages.save(state)

    def skip_syncs(self) -> None:
        """Never wait for the disk. It is for a state that will be thrown away."""
        self.db.execute("PRAGMA synchronous = OFF")

    def scrub(self) -> bool:
        """Empty the write-ahead log, which holds copies of deleted rows. False if a reader prevents it."""
        self.db.execute(f"PRAGMA busy_timeout = {_SCRUB_TIMEOUT_MS}")
        busy = self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        self.db.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT * 1000}")
        return not busy


@contextmanager
def open_store(path: Path, *, owner: bool) -> Iterator[Store]:
    """Open a state file, and turn its faults into messages for as long as it is open.

    The one `owner` creates the file, upgrades it to today's format and writes it. Anyone else only reads,
    and gets an upgraded temporary copy of a file in an earlier format.
    """
    with _translate_errors(path), ExitStack() as stack:
        path = path.resolve()
        if owner:
            stack.enter_context(closing(_lock(path)))
            if not path.exists():
                _create(path)
        db = stack.enter_context(closing(_connect(path, writable=owner)))
        version = _format_of(db, path)
        if owner:
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("its structure is broken")
            db.executescript(_OWNER_SETTINGS)
        elif version < FORMAT:
            temporary = stack.enter_context(closing(sqlite3.connect("", isolation_level=None)))
            db.backup(temporary)
            db = temporary
            version = _format_of(db, path)  # The owner may have upgraded it meanwhile.
        store = Store(path, db)
        if version < FORMAT:
            _upgrade(store, version)
        yield store


def share_caches() -> None:
    """Bound the caches of all the states in this process together."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(f"PRAGMA soft_heap_limit = {_SHARED_CACHE_BYTES}")


def copy_state(path: Path, out: Path) -> None:
    """Copy a state as it stood at one moment, in the format that it has. Its service may be running."""
    with _translate_errors(path), closing(_connect(path.resolve(), writable=False)) as db:
        _format_of(db, path)
        try:
            # SQLite's backup command starts over at each checkpoint of a busy service, and this does not.
            with private_draft(out) as draft:
                db.execute("VACUUM INTO ?", [str(draft.resolve())])
        except (OSError, sqlite3.OperationalError) as error:
            reason = getattr(error, "strerror", error)
            raise RunError(f"Cannot write {out}: {reason}. Check its folder and its free space.") from None


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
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


def _connect(path: Path, writable: bool) -> sqlite3.Connection:
    """Only the owner ever writes or checkpoints: before 3.51.3, two that do so can corrupt SQLite's log."""
    if not path.exists():
        raise InputError(f"There is no state at {path}. Run the monitor first.")
    uri = f"{path.as_uri()}?mode={'rw' if writable else 'ro'}"
    return sqlite3.connect(uri, _BUSY_TIMEOUT, isolation_level=None, check_same_thread=False, uri=True)


def _format_of(db: sqlite3.Connection, path: Path) -> int:
    application, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if application != _APPLICATION_ID or version < 1:
        raise sqlite3.DatabaseError("it is not a streamfair state")
    if version > FORMAT:
        raise RunError(f"A newer streamfair wrote {path}, in format {version}. Upgrade to open it.")
    return int(version)


def _upgrade(store: Store, version: int) -> None:
    """All steps are one transaction, so a failure leaves the file in the format that it had."""
    with store.transaction():
        state = store.load()
        for earlier in range(version, FORMAT):
            state = STATE_FILE_STEPS[earlier](store.db, state)
        if state:
            store.save(state)
        store.db.execute(f"PRAGMA user_version = {FORMAT}")


def _lock(path: Path) -> sqlite3.Connection:
    """Hold a lock that the system frees when the process dies, on any platform."""
    lock_file = Path(f"{path}-lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock_file.touch(0o600)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. Set [state] path to another place.") from None
    lock = sqlite3.connect(lock_file, timeout=0, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        lock.close()
        raise InUseError(f"Another process is using {path}. Stop it, or set another [state] path.") from None
    return lock


def _create(path: Path) -> None:
    """The file appears whole, so that an empty one can only mean damage."""
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    schema = files("streamfair.state").joinpath("schema.sql").read_text()
    with private_draft(path) as draft, closing(sqlite3.connect(draft)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        db.executescript(f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT}")
        db.executescript(schema)
