"""Follow one file as it grows, is written anew, or is rotated."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, replace
from logging import getLogger
from pathlib import Path
from typing import Self

from streamfair.events import Records
from streamfair.state import State
from streamfair_connectors.files.content import CheckedFile, Fingerprint, ReplacedError, Span, Stamp, stamp_of
from streamfair_connectors.files.editions import may_repeat_rows
from streamfair_connectors.files.formats import read_file, translate_errors
from streamfair_connectors.files.progress import ABANDONED, SETTLED, Idle, Progress, Steps
from streamfair_connectors.files.reading import Pause, UnfinishedError
from streamfair_connectors.files.rotation import holds, rotated_files, rotated_since, rotation_names

log = getLogger(__name__)


@dataclass
class CountedFile:
    """A file of which rows were handed over."""

    base: int  # what is added to its row numbers to make offsets
    stamp: Stamp
    fingerprint: Fingerprint
    unended_at: int | None = None  # its size when its last row was counted without a line end

    def stored(self) -> State:
        head, body = self.fingerprint.head, self.fingerprint.body
        return {
            "base": self.base,
            "stamp": list(self.stamp),
            "size": self.fingerprint.size,
            "head": [head.length, head.checksum],
            "body": [body.start, body.length, body.checksum],
            "unended_at": self.unended_at,
        }

    @classmethod
    def restore(cls, stored: State) -> Self:
        """Format 1 has only `stamp` and `head`."""
        stamp = Stamp(*stored["stamp"])
        head = Span(0, *stored["head"])
        fingerprint = Fingerprint(stored.get("size", stamp.size), head, Span(*stored.get("body", head)))
        return cls(stored.get("base", 0), stamp, fingerprint, stored.get("unended_at"))


# Steps that end by returning the file as counted, or None if it has had no row yet.
_Reading = Generator[Records | Idle, None, CountedFile | None]


class OneFile:
    """Reads whatever file is at a path.

    A file that begins with all that was read is the same file. Any other is a new one, but only once it has a
    row: until then it may be the old one, half written anew.
    """

    def __init__(self, path: Path, progress: Progress, memo: State) -> None:
        self._path = path
        self._progress = progress
        self._keyed = progress.request.wanted.keyed
        stored = [*memo.get("earlier", ()), memo] if "head" in memo else []
        # The engine may have saved its position before it had used all that was handed over.
        self._counted = [file for file in map(CountedFile.restore, stored) if file.base < progress.position]
        # A file with no row cannot be known by its content. Any rotated file but these older ones is it.
        self._older = {other.name: stamp for other, stamp in rotation_names(path).items()}
        if "older" in memo:
            self._older = {name: Stamp(*stamp) for name, stamp in memo["older"].items()}
        if memo.get("parts") and not self._keyed:
            progress.take_over("is no longer the folder that was counted")
        self._file: CheckedFile | None = None
        self._row = 0  # the last that was met in it, whether handed over or not
        self._rotated: Path | None = None  # the file that was read last, if it is no longer at the path

    def memo(self) -> State:
        if not self._counted:
            return {"older": {name: list(stamp) for name, stamp in self._older.items()}}
        *earlier, latest = (file.stored() for file in self._counted)
        return latest | {"earlier": earlier}

    def commit(self, position: int) -> None:
        while len(self._counted) > 1 and self._counted[1].base < position:
            del self._counted[0]

    def unread(self) -> int:
        if self._file is None:
            return 0
        if self._file.rows is not None:
            return self._file.rows - self._row
        done = max(self._file.fingerprint.size, 1)
        return self._row * (self._file.stamp.size - done) // done

    def steps(self) -> Steps:
        while True:
            stamp = stamp_of(self._path)
            problem = None
            try:
                with translate_errors():
                    yield from self._read_what_is_new()
            except ReplacedError:
                yield Idle.waiting
                continue
            except UnfinishedError as error:
                if not self._progress.follow:
                    raise
                problem = error
            while stamp_of(self._path) == stamp:
                self._tell_of_waiting(stamp, problem)
                yield Idle.at_end
            if not self._progress.follow:
                yield Idle.at_end

    def _tell_of_waiting(self, stamp: Stamp | None, problem: UnfinishedError | None) -> None:
        if stamp is None:
            self._progress.warn_once("It is gone. Waiting for it to come back.")
        elif problem and stamp.is_older(ABANDONED, self._progress.clock()):
            raise problem
        elif problem and stamp.is_older(SETTLED, self._progress.clock()):
            self._progress.warn_once(f"{problem} Waiting for its writer to finish.")

    def _read_what_is_new(self) -> Steps:
        if self._keyed and self._counted and self._counted[-1].stamp != stamp_of(self._path):
            self._counted.clear()  # a table by key is read again whole
            self._progress.position = 0
        self._rotated = None
        known = self._counted[-1] if self._counted else None
        while known and self._is_being_rewritten(known):
            yield Idle.waiting
        if known is None:
            rotated = [] if self._keyed else rotated_since(self._path, self._older)
        elif holds(self._path, known.fingerprint):
            yield from self._read(self._path, known)
            return
        elif rotated := rotated_files(self._path, known.fingerprint):
            log.info("%s was rotated to %s.", self._path, rotated[0].name)
            yield from self._read(rotated.pop(0), known)
        for path in [*rotated, self._path]:
            yield from self._read(path, None)

    def _is_being_rewritten(self, known: CountedFile) -> bool:
        stamp = stamp_of(self._path)
        if stamp is None or stamp.is_older(SETTLED, self._progress.clock()):
            return False
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            return known.fingerprint.could_begin(file)
        return False

    def _check_sequel(self, path: Path) -> None:
        """A new file follows the last one only if that was rotated, and its rows do not come again."""
        progress = self._progress
        last = self._counted[-1]
        if self._rotated is None:
            progress.take_over(
                f"is no longer the file that was counted up to row {progress.position - 1 - last.base:,}",
                lost="any later rows of that one are lost, and ",
            )
            return
        with path.open("rb") as file:
            begins_alike = last.fingerprint.shares_head(file)
        if begins_alike or may_repeat_rows(self._rotated, path, replace(progress.request, resumed=True)):
            progress.take_over(
                f"repeats rows that were counted and are now in {self._rotated.name}, or has no id or time "
                "that tells its rows from those"
            )

    def _read(self, path: Path, counted: CountedFile | None) -> Steps:
        """Read a file, which is new unless `counted`, for as long as it stays at `path` and only grows."""
        progress = self._progress
        if not path.exists():
            return
        counted_rows = progress.position - 1 - counted.base if counted else 0
        request = replace(progress.request, resumed=progress.position > 0, counted_rows=counted_rows)
        with path.open("rb", buffering=0) as handle:
            self._file = file = CheckedFile(path, handle, progress.follow)
            for batch in read_file(file, replace(request, size=file.stamp.size)):
                if counted:
                    self._check_line_end(file, counted)
                if isinstance(batch, Records):
                    counted = yield from self._hand_over(batch, file, counted)
                    continue
                if path != self._path:  # it was rotated, and will not be waited for
                    yield from self._settle(batch, file, counted)
                    return
                now_there = stamp_of(path)
                if now_there is None or now_there.inode != file.stamp.inode:
                    return
                counted = yield from self._rest(batch, file, counted)
                if counted is None or self._keyed:
                    return

    def _hand_over(self, records: Records, file: CheckedFile, counted: CountedFile | None) -> _Reading:
        progress = self._progress
        if not len(records):
            return counted
        if counted is None:
            if self._counted:
                self._check_sequel(file.path)
            counted = CountedFile(progress.position, file.stamp, file.fingerprint)
            self._counted.append(counted)
        self._rotated = None if file.path == self._path else file.path
        counted.stamp = file.stamp
        self._row = int(records.offsets[-1])
        if file.fingerprint.size >= counted.fingerprint.size or counted.base + self._row >= progress.position:
            counted.fingerprint = file.fingerprint
        yield from progress.advance(records, counted.base)
        return counted

    def _rest(self, pause: Pause, file: CheckedFile, counted: CountedFile | None) -> _Reading:
        """Wait for the file to change."""
        is_settled = pause.row is None
        while True:
            if not is_settled and self._has_settled(file, pause):
                is_settled = True
                counted = yield from self._settle(pause, file, counted)
            # Decisions must not pass a person whose row is about to be read.
            yield Idle.waiting if self._keyed and not is_settled else Idle.at_end
            if stamp_of(file.path) != file.stamp:
                return counted

    def _settle(self, pause: Pause, file: CheckedFile, counted: CountedFile | None) -> _Reading:
        """Count a last row that lacks only its line end, or else say that it waits."""
        if pause.records and (pause.looks_whole or self._keyed):
            counted = yield from self._hand_over(pause.records, file, counted)
            if counted and not self._keyed:
                counted.unended_at = file.fingerprint.size
        elif pause.row and (counted is None or counted.base + pause.row >= self._progress.position):
            self._progress.warn_once(
                f"Row {pause.row:,} of {file.path.name} has no line end, or leaves a quote open. "
                "It is not counted until it ends. If the file is finished, add the line end."
            )
        return counted

    def _has_settled(self, file: CheckedFile, pause: Pause) -> bool:
        if not self._progress.follow or (self._keyed and pause.looks_whole):
            return True
        return file.stamp.is_older(SETTLED, self._progress.clock())

    def _check_line_end(self, file: CheckedFile, counted: CountedFile) -> None:
        """Say so if a row that looked whole was not."""
        if counted.unended_at is not None and (following := file.peek(counted.unended_at, 2)):
            counted.unended_at = None
            if not following.strip(b"\0")[:1].isspace():  # in UTF-16, a line end has a zero byte
                self._progress.gaps.append(
                    f"The last row of {self._path} was counted without a line end, and has grown since. What "
                    "was added to that line is not counted."
                )
