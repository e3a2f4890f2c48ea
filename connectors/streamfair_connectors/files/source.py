"""A file or a folder as a source with one partition."""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import cast

from streamfair.errors import InputError, RunError
from streamfair.events import Records, Wanted
from streamfair.state import State
from streamfair_connectors.files.merging import merged
from streamfair_connectors.files.one_file import OneFile
from streamfair_connectors.files.pipe import Pipe
from streamfair_connectors.files.progress import Follower, Idle, Progress
from streamfair_connectors.files.reading import FileOptions, Request

_REST = 0.05  # seconds between looks at a file that is being written


def _is_pipe(path: str) -> bool:
    if path != "-" and not Path(path).exists():
        raise InputError(f"There is no file {path}. Check its path.")
    return path == "-" or not (Path(path).is_file() or Path(path).is_dir())


@contextmanager
def as_file(path: str) -> Iterator[Path]:
    """A path that can be read more than once: standard input and pipes go to a private temporary file."""
    if not _is_pipe(path):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input")
        try:
            with sys.stdin.buffer if path == "-" else Path(path).open("rb") as pipe, copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
        except OSError as error:
            raise RunError(
                f"Cannot copy the input to a temporary file: {error}. Make room, or set TMPDIR."
            ) from None
        yield copy


class FileSource:
    """Reads a file or a folder to its end and then, when following, what is added to it.

    A record's offset is its row number. After a rotation, and in a folder, the offsets go on rising.

    Parameters
    ----------
    options
        The keys of the source's table in the config.
    wanted
        The columns to read.
    group
        The name of a monitor that will come back for more. With None, and unless it is followed, the file is
        taken as finished, so that its last row needs no line end.
    clock
        Gives the seconds since 1970, by which a file is seen to have stopped changing.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "loans.txt"
    >>> _ = path.write_text("f approved\\nm denied\\n")
    >>> options = FileSource.Options(path=str(path), columns=("sex", "status"))
    >>> source = FileSource(options, Wanted(["sex"]), None)
    >>> source.open({}, {}, follow=False)
    >>> source.poll(()).values.to_pydict()
    {'sex': ['f', 'm']}
    >>> source.close()
    """

    Options = FileOptions

    def __init__(
        self, options: FileOptions, wanted: Wanted, group: str | None, clock: Callable[[], float] = time.time
    ) -> None:
        self.gaps: list[str] = []
        self._options = options
        self._wanted = wanted
        self._will_resume = group is not None
        self._clock = clock
        self._stack = ExitStack()
        self._at_end = False

    def open(self, positions: Mapping[int, int], memo: State, follow: bool) -> None:
        path = Path(self._options.path)
        is_pipe = _is_pipe(self._options.path)
        # Decisions wait for the end of a table of people, so such a pipe is read whole.
        as_it_comes = is_pipe and follow and not self._wanted.keyed
        if is_pipe and not as_it_comes:
            path = self._stack.enter_context(as_file(self._options.path))
        may_grow = as_it_comes or not is_pipe
        request = Request(self._options, self._wanted, growing=may_grow and (follow or self._will_resume))
        self._progress = Progress(request, follow and may_grow, self._clock, positions.get(0, 0), self.gaps)
        with self._naming_errors():
            self._follower = Pipe(self._progress, memo) if as_it_comes else self._make_follower(path, memo)
        steps = cast(Generator[Records | Idle, None, None], self._follower.steps())
        self._steps = self._stack.enter_context(closing(steps))

    def _make_follower(self, path: Path, memo: State) -> Follower:
        if not path.is_dir():
            return OneFile(path, self._progress, memo)
        from streamfair_connectors.files.folder import Folder  # Arrow's Parquet module is slow to import

        return Folder(path, self._progress, memo)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            name = "standard input" if self._options.path == "-" else self._options.path
            raise InputError(f"{name}: {error}") from None

    @property
    def positions(self) -> dict[int, int]:
        return {0: self._progress.position}

    @property
    def memo(self) -> State:
        return self._follower.memo()

    def poll(self, paused: Collection[int]) -> Records | None:
        if paused or (self._at_end and not self._progress.follow):
            return None
        with self._naming_errors():
            step = next(self._steps)
        self._at_end = step is Idle.at_end
        if step is Idle.waiting:
            time.sleep(_REST)
        if not isinstance(step, Records) or not len(step):
            return None
        return merged(step) if self._wanted.may_merge else step

    def unread(self) -> dict[int, int]:
        return {0: 0 if self._at_end else max(1, self._follower.unread())}

    def commit(self, positions: Mapping[int, int]) -> None:
        self._follower.commit(positions.get(0, 0))

    def close(self) -> None:
        self._stack.close()
