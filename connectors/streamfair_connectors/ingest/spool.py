"""The file that holds events from when they are acknowledged until they are counted.

It is an SQLite database that only its owner can read. Each call into SQLite gives up Python's global lock,
and is slow to get it back from a busy engine. So a transaction takes a fixed number of calls, however many
events it has.
"""

import json
import secrets
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamfair.errors import RunError
from streamfair_connectors.ingest.messages import UNREADABLE, Event, Message

_FORMAT = 1
_SETTINGS = """
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY
"""
_SCHEMA = """
    BEGIN;
    CREATE TABLE spool (identity TEXT NOT NULL, salt BLOB NOT NULL, start INTEGER NOT NULL);
    CREATE TABLE batches (stop INTEGER PRIMARY KEY, arrived REAL NOT NULL, events BLOB NOT NULL);
    CREATE TABLE seen (key TEXT PRIMARY KEY, digest TEXT, stop INTEGER, arrived REAL) WITHOUT ROWID;
    CREATE INDEX seen_by_arrival ON seen (arrived);
"""
_HASH_BYTES = 12
_READ_BYTES = 4 * 2**20  # after which a read ends
_EXPIRED_AT_ONCE = 20_000  # keys, so that senders never wait long


class FullError(RunError):
    """The spool takes no more until some of it has been counted."""


@dataclass
class Receipt:
    """What became of the events of one POST."""

    accepted: int = 0
    repeated: int = 0  # stored before
    rejected: int = 0  # beyond a limit, no CloudEvent, or with the identity of a different message


class Batch(NamedTuple):
    """The events of one transaction."""

    stop: int  # the offset after its last event
    arrived: float
    events: list[Event]


class _Hashed(NamedTuple):
    events: Sequence[Event]
    key: str | None = None  # of the message's identity
    digest: str = ""  # of its content


class _Post(NamedTuple):
    messages: list[_Hashed]
    receipt: Future[Receipt]


class Spool:
    """A log of events that any thread may append to. It holds the offsets from `start` up to `end`.

    Parameters
    ----------
    capacity
        The bytes of events at which it is full.
    retry_window
        The seconds for which it knows a message again. It keeps only salted hashes for that.

    Examples
    --------
    >>> spool = Spool(getfixture("tmp_path") / "spool", capacity=1_000, retry_window=60, clock=lambda: 0.0)
    >>> message = Message([Event(b"{}")], identity=(b"a7",))
    >>> spool.append([message, message])
    Receipt(accepted=1, repeated=1, rejected=0)
    >>> spool.close()
    """

    def __init__(self, path: Path, capacity: float, retry_window: float, clock: Callable[[], float]) -> None:
        self.path = path
        self._capacity = capacity
        self._retry_window = retry_window
        self._clock = clock
        self._lock = threading.Lock()
        self._waiting: deque[_Post] = deque()
        with self._locked():
            path.touch(0o600)
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            try:
                self._load()
            except BaseException:
                self._db.close()
                raise

    def _load(self) -> None:
        db = self._db
        db.executescript(_SETTINGS)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > _FORMAT:
            raise RunError(f"A newer streamfair wrote {self.path}. Upgrade to open it.")
        if not version:
            db.executescript(f"{_SCHEMA} PRAGMA user_version = {_FORMAT}")
            with db:
                db.execute(
                    "INSERT INTO spool VALUES (?, ?, 0)", [secrets.token_hex(16), secrets.token_bytes(16)]
                )
        self.identity: str
        self.start: int
        self.identity, self._salt, self.start = db.execute(
            "SELECT identity, salt, start FROM spool"
        ).fetchone()
        stop, self._size = db.execute("SELECT max(stop), total(length(events)) FROM batches").fetchone()
        self.end: int = stop or self.start
        self._scrub()  # A crash may have come between a trim and its scrub.

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.OperationalError, OSError) as error:
            raise RunError(
                f"Cannot use the spool {self.path}: {error}. Check its disk's free space and its permissions."
            ) from None
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise RunError(
                f"The spool {self.path} is damaged ({error}). Move it away, which loses the events that wait "
                'in it, and set on_gap = "skip".'
            ) from None

    def append(self, messages: Sequence[Message]) -> Receipt:
        """Return once the events are on disk, or raise `RunError`.

        Whichever thread gets the lock writes for all that wait, so they share one transaction and its sync.
        """
        post = _Post(list(map(self._hashed, messages)), Future())
        self._waiting.append(post)
        with self._locked():
            if not post.receipt.done():
                self._answer([self._waiting.popleft() for _ in range(len(self._waiting))])
            return post.receipt.result()

    def _hashed(self, message: Message) -> _Hashed:
        if not message.identity:
            return _Hashed(message.events)
        content = [event.value for event in message.events]
        return _Hashed(message.events, self._hash(message.identity), self._hash(content))

    def _hash(self, parts: Sequence[bytes]) -> str:
        return blake2b(msgspec.msgpack.encode(parts), digest_size=_HASH_BYTES, salt=self._salt).hexdigest()

    def _answer(self, posts: Sequence[_Post]) -> None:
        try:
            receipts = self._write(posts)
        except Exception as error:  # Each thread raises it for its own POST.
            for post in posts:
                post.receipt.set_exception(error)
        else:
            for post, receipt in zip(posts, receipts, strict=True):
                post.receipt.set_result(receipt)

    def _write(self, posts: Sequence[_Post]) -> list[Receipt]:
        if self._size >= self._capacity:
            raise FullError("The monitor is behind, and its spool is full.")
        keys = json.dumps([message.key for post in posts for message in post.messages if message.key])
        query = (
            "SELECT json_group_object(key, digest) FROM seen WHERE key IN (SELECT value FROM json_each(?))"
        )
        fresh = _Fresh(json.loads(self._db.execute(query, [keys]).fetchone()[0]))
        receipts = [fresh.add(post.messages) for post in posts]
        if not fresh.events:
            return receipts
        stop = self.end + len(fresh.events)
        packed = msgspec.msgpack.encode(fresh.events)
        now = self._clock()
        self._db.execute("BEGIN")
        with self._db:
            self._db.execute("INSERT INTO batches VALUES (?, ?, ?)", [stop, now, packed])
            self._db.execute(
                "INSERT INTO seen SELECT key, value, ?, ? FROM json_each(?)",
                [stop, now, json.dumps(fresh.digests)],
            )
        self.end = stop
        self._size += len(packed)
        return receipts

    def read(self, position: int, end: int) -> list[Batch]:
        """Some batches, from the one that holds `position`, and none beyond `end`."""
        batches = []
        size = 0
        query = "SELECT stop, arrived, events FROM batches WHERE stop > ? AND stop <= ? ORDER BY stop"
        with self._locked(), closing(self._db.execute(query, [position, end])) as rows:
            for stop, arrived, packed in rows:
                batches.append(Batch(stop, arrived, msgspec.msgpack.decode(packed, type=list[Event])))
                size += len(packed)
                if size > _READ_BYTES:
                    break
        return batches

    def trim(self, position: int) -> None:
        """Erase the batches that end at or before `position`, and the keys that have had their time."""
        with self._locked():
            changes = self._db.total_changes
            self._db.execute("BEGIN")
            with self._db:
                stop, size = self._db.execute(
                    "SELECT max(stop), total(length(events)) FROM batches WHERE stop <= ?", [position]
                ).fetchone()
                if stop:
                    self._db.execute("DELETE FROM batches WHERE stop <= ?", [stop])
                    self._db.execute("UPDATE spool SET start = ?", [stop])
                self._db.execute(
                    "DELETE FROM seen WHERE key IN (SELECT key FROM seen WHERE arrived < ? LIMIT ?)",
                    [self._clock() - self._retry_window, _EXPIRED_AT_ONCE],
                )
            self.start = stop or self.start
            self._size -= size
            if self._db.total_changes > changes:
                self._scrub()

    def _scrub(self) -> None:
        """The write-ahead log holds copies of what was erased."""
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def forget_keys(self, position: int) -> None:
        """Let the erased events from `position` on be sent again, for a state that has not counted them."""
        with self._locked():
            self._db.execute("DELETE FROM seen WHERE stop > ? AND stop <= ?", [position, self.start])

    def close(self) -> None:
        with self._locked():
            self._db.close()


class _Fresh:
    """The events of a transaction that are no repeats. `known` holds the stored digests of its keys."""

    def __init__(self, known: dict[str, str]) -> None:
        self.events: list[Event] = []
        self.digests: dict[str, str] = {}  # by key
        self._known = known

    def add(self, messages: Sequence[_Hashed]) -> Receipt:
        receipt = Receipt()
        for events, key, digest in messages:
            earlier = self._known.get(key) if key else None
            if earlier == digest:
                receipt.repeated += len(events)
            elif earlier:
                self.events += [UNREADABLE] * len(events)
                receipt.rejected += len(events)
            else:
                self.events += events
                unreadable = events.count(UNREADABLE)
                receipt.rejected += unreadable
                receipt.accepted += len(events) - unreadable
                if key and events:
                    self._known[key] = self.digests[key] = digest
        return receipt
