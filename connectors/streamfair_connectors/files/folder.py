"""Follow a folder of Parquet files, or a Delta table, as files are added to it."""

import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from streamfair.errors import InputError
from streamfair.state import State
from streamfair_connectors.files.content import Fingerprint, Span, Stamp, stamp_of
from streamfair_connectors.files.formats import translate_errors
from streamfair_connectors.files.parquet import Footer, Part
from streamfair_connectors.files.parts import column_names, list_parts
from streamfair_connectors.files.progress import ABANDONED, SETTLED, Idle, Progress, Steps
from streamfair_connectors.files.reading import UnfinishedError

_REST_PER_LISTING = 20  # times as long as the listing took, so that a large folder does not take the CPU
_MAX_REST = 2  # seconds


@dataclass(frozen=True)
class _Counted:
    """A file whose rows were handed over, or are being."""

    name: str  # below the folder
    base: int  # what is added to its row numbers to make offsets
    rows: int
    stamp: Stamp
    fingerprint: Fingerprint

    @property
    def end(self) -> int:
        """The offset after its last row."""
        return self.base + self.rows + 1

    @cached_property
    def stored(self) -> State:
        return {
            "name": self.name,
            "base": self.base,
            "rows": self.rows,
            "stamp": list(self.stamp),
            "head": list(self.fingerprint.head),
            "body": list(self.fingerprint.body),
        }

    @classmethod
    def restore(cls, stored: State) -> Self:
        stamp = Stamp(*stored["stamp"])
        fingerprint = Fingerprint(stamp.size, Span(*stored["head"]), Span(*stored["body"]))
        return cls(stored["name"], stored["base"], stored["rows"], stamp, fingerprint)


@dataclass(frozen=True)
class _Found:
    """A readable file that is not known by its name and stamp."""

    part: Part
    footer: Footer
    stamp: Stamp
    fingerprint: Fingerprint


class Folder:
    """Counts each file once, wherever its name sorts. One that is renamed or copied back is known again.

    When a counted file is changed or removed, its rows may come again in another, so that is a gap. A whole
    sub-folder may go, as when old days are deleted, while all that stands beside it is other days.
    """

    def __init__(self, root: Path, progress: Progress, memo: State) -> None:
        self._root = root
        self._progress = progress
        stored = map(_Counted.restore, memo.get("parts", ()))
        # The engine may have saved its position before it had used all that was handed over.
        self._counted = {file.name: file for file in stored if file.base + 1 < progress.position}
        self._format_1 = memo if "head" in memo and progress.position else None
        self._names: list[str] = []
        self._unread = 0
        self._lost_since: float | None = None
        self._unreadable: set[tuple[str, Stamp]] = set()

    def memo(self) -> State:
        return self._format_1 or {"parts": [file.stored for file in self._counted.values()]}

    def commit(self, position: int) -> None:
        pass

    def unread(self) -> int:
        return self._unread

    def steps(self) -> Steps:
        while True:
            started = time.monotonic()
            with translate_errors():
                parts = {self._name(part): part for part in list_parts(self._root)}
            if not parts and not self._progress.request.growing:
                raise InputError("It holds no files. Give a folder of Parquet files.")
            found = self._find_new(parts)
            due = time.monotonic() + min(_REST_PER_LISTING * (time.monotonic() - started), _MAX_REST)
            if self._format_1:
                self._adopt_format_1(self._format_1["head"], found)
            if not self._account_for_missing(parts, found):
                yield Idle.waiting
                continue
            yield from self._read_all(parts, found)
            yield Idle.at_end
            while time.monotonic() < due:
                yield Idle.at_end

    def _name(self, part: Part) -> str:
        path = part.path
        return (path.relative_to(self._root) if path.is_relative_to(self._root) else path).as_posix()

    def _find_new(self, parts: Mapping[str, Part]) -> dict[str, _Found]:
        found = {}
        for name, part in parts.items():
            stamp, counted = stamp_of(part.path), self._counted.get(name)
            if stamp and ((counted and counted.stamp == stamp) or (name, stamp) in self._unreadable):
                continue
            try:
                with translate_errors(), part.path.open("rb") as file:
                    fingerprint = Fingerprint.of_parquet(file)
                    found[name] = _Found(part, part.footer(), stamp or Stamp(0, 0, 0), fingerprint)
            except UnfinishedError as error:
                self._pass_over(name, stamp, error)
        return found

    def _pass_over(self, name: str, stamp: Stamp | None, error: UnfinishedError) -> None:
        """While following, a file that cannot be read is tried again, and holds up no other."""
        progress = self._progress
        if not progress.follow:
            raise InputError(f"A folder is read as Parquet, and its file {name} is not. {error}") from None
        if stamp is None or stamp.is_older(SETTLED, progress.clock()):
            progress.warn_once(f"Its file {name} is not whole Parquet. It is counted once it is.")
        if stamp and stamp.is_older(ABANDONED, progress.clock()):
            self._unreadable.add((name, stamp))
            progress.gaps.append(f"The file {name} in {self._root} is not whole Parquet, and is not counted.")

    def _adopt_format_1(self, listing: list[int], found: dict[str, _Found]) -> None:
        """Format 1 kept a checksum of the sorted names, and counted the files in that order."""
        length, checksum = listing
        names = b"".join(sorted(bytes(path.relative_to(self._root)) for path in self._root.rglob("*")))
        if zlib.crc32(names[:length]) == checksum and not self._progress.request.wanted.keyed:
            base = 0
            for name, file in list(found.items()):
                if base + 1 < self._progress.position:
                    self._counted[name] = _Counted(name, base, file.footer.rows, file.stamp, file.fingerprint)
                    base += found.pop(name).footer.rows
        elif not self._progress.request.wanted.keyed:
            self._progress.gap("no longer has the files that were counted", "all its files are counted anew")
        self._format_1 = None

    def _account_for_missing(self, parts: Mapping[str, Part], found: dict[str, _Found]) -> bool:
        """Take the counted files out of `found`. False says to look again, since a writer is at work."""
        progress = self._progress
        missing = [
            file
            for name, file in self._counted.items()
            if name not in parts or stamp_of(parts[name].path) != file.stamp
        ]
        gone = [file for file in missing if not self._know_again(file, found)]
        layout = _layout(parts if gone else ())
        lost = [file for file in gone if file.end > progress.position or not _has_expired(file.name, layout)]
        if not lost:
            self._lost_since = None
            return True
        self._lost_since = self._lost_since or progress.clock()
        is_recent = progress.clock() - self._lost_since < SETTLED  # a busy folder never stands still
        if progress.follow and is_recent and any(map(self._has_just_changed, lost)):
            return False
        self._note_lost(lost)
        return True

    def _note_lost(self, lost: list[_Counted]) -> None:
        progress = self._progress
        if not progress.request.wanted.keyed:
            progress.gap(
                f"no longer has {len(lost):,} of the files that were counted, such as {lost[0].name}",
                "rows of theirs that are in other files now are counted twice",
            )
        for file in lost:
            del self._counted[file.name]
        self._lost_since = None

    def _know_again(self, file: _Counted, found: dict[str, _Found]) -> bool:
        """Look for the same content under the same folders that stand for columns."""
        columns = _column_folders(file.name)
        for name in [file.name, *found]:
            same = found.get(name)
            is_free = name == file.name or name not in self._counted
            if same and is_free and same.fingerprint == file.fingerprint and _column_folders(name) == columns:
                del self._counted[file.name], found[name]
                self._counted[name] = replace(file, name=name, stamp=same.stamp)
                return True
        return False

    def _has_just_changed(self, file: _Counted) -> bool:
        path = self._root / file.name
        stamp = stamp_of(path) or stamp_of(path.parent)
        return stamp is not None and not stamp.is_older(SETTLED, self._progress.clock())

    def _read_all(self, parts: Mapping[str, Part], found: Mapping[str, _Found]) -> Steps:
        progress = self._progress
        begun = [file for file in self._counted.values() if file.end > progress.position and file.rows]
        if found and not self._names:
            with translate_errors():
                known = [parts[name].footer() for name in self._counted if name in parts]
            self._names = column_names(
                [*known, *(file.footer for file in found.values())], progress.request.wanted
            )
        self._unread = sum(file.footer.rows for file in found.values()) + sum(file.rows for file in begun)
        for counted in begun:
            yield from self._read(parts[counted.name], counted)
        for name, file in found.items():
            base = max(progress.position - 1, 0)
            self._counted[name] = _Counted(name, base, file.footer.rows, file.stamp, file.fingerprint)
            yield from self._read(file.part, self._counted[name])

    def _read(self, part: Part, counted: _Counted) -> Steps:
        progress = self._progress
        try:
            with translate_errors():
                for records in part.read(progress.request.wanted, self._names):
                    self._unread -= len(records)
                    yield from progress.advance(records, counted.base)
        except InputError as error:
            if not progress.follow or progress.position == 0:
                raise InputError(f"Its file {counted.name}: {error}") from None
            progress.gaps.append(
                f"The rest of the file {counted.name} in {self._root} is not counted. {error}"
            )
        progress.position = counted.end  # its last rows may be deleted ones


def _column_folders(name: str) -> list[str]:
    return [folder for folder in name.split("/")[:-1] if "=" in folder]


def _kind(folder: str) -> str:
    """What the folders of one series share, such as `day=1` and `day=2`, or `2024-01` and `2024-02`."""
    column, equals, value = folder.rpartition("=")
    if re.search("[A-Za-z]", value):
        return f"{column}=" if equals else folder
    return column + equals + re.sub(r"\d+", "0", value)


def _layout(names: Iterable[str]) -> dict[tuple[str, ...], set[str | None]]:
    """By folder, the kinds of its sub-folders, and None if it has files."""
    layout: dict[tuple[str, ...], set[str | None]] = defaultdict(set)
    for folders in {tuple(name.split("/")[:-1]) for name in names}:
        layout[folders].add(None)
        for depth, folder in enumerate(folders):
            layout[folders[:depth]].add(_kind(folder))
    return layout


def _has_expired(name: str, layout: Mapping[tuple[str, ...], set[str | None]]) -> bool:
    """Whether a file went with its whole sub-folder, and no file is left where its rows could have gone."""
    folders = tuple(name.split("/")[:-1])
    if not folders or folders in layout:
        return False
    return all(layout.get(folders[:depth], set()) <= {_kind(own)} for depth, own in enumerate(folders))
