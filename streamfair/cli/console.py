"""Write to the terminal. Results go to standard output; progress and notes go to standard error."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_COLORS = {"ok": "green", "watch": "yellow", "breach": "bold red", "too_few": "dim"}


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _console(stderr: bool = False) -> Any:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return Console(
        file=stream, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else 200
    )


def say(text: str = "", style: str | None = None) -> None:
    _console().print(printable(text), style=style, soft_wrap=True)


def note(text: str) -> None:
    """Write a line to standard error. If no one reads it any more, or its disk is full, the work goes on."""
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def show_file(text: str) -> None:
    """Print what is meant to be saved, as UTF-8 whatever the terminal's encoding."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def show_json(value: Any) -> None:
    import msgspec

    show_file(msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text, and the others figures."""
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    columns = (
        Column(Text(printable(name)), justify="left" if i < left else "right", overflow="fold")
        for i, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), _COLORS.get(str(cell), "")) for cell in row))
    _console().print(table)


@contextmanager
def standard_streams() -> Iterator[None]:
    """Keep closed and broken streams from causing a traceback, or changing the exit status."""
    if sys.stdout is None:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 (it serves until the process ends)
    if sys.stderr is None:
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and end with 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))


def start_log(level: int = logging.INFO) -> None:
    handler = _Log()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    # A command that tells the engine's warnings in its own words must still show those of a reader.
    levels = {"streamfair": level, "streamfair_connectors": min(level, logging.WARNING)}
    for package, own_level in levels.items():
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(own_level)
    logging.getLogger("kafka").addHandler(logging.NullHandler())  # the connector reports what matters


def log_each_once() -> None:
    """For a command that may read a file several times, and would repeat what its reader says."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeat = record.getMessage() in said
        said.add(record.getMessage())
        return not is_repeat

    for handler in logging.getLogger("streamfair").handlers:
        handler.addFilter(is_new)


def name_monitors_in_log() -> None:
    """A monitor's thread bears its name in brackets, with which each of its lines then begins."""

    def named(record: logging.LogRecord) -> bool:
        if record.threadName and record.threadName.startswith("["):
            record.msg = f"{record.threadName} {record.getMessage()}"
            record.args = None
        return True

    for handler in logging.getLogger("streamfair").handlers:
        handler.addFilter(named)


@contextmanager
def progress(what: str) -> Iterator[Callable[[float, float], None]]:
    """A bar on a terminal. Report how much is done and how much is left; with nothing left it goes away."""
    if not sys.stderr.isatty():
        yield lambda done, left: None
        return
    from rich.progress import Progress

    with Progress(console=_console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, left: bar.update(task, completed=done, total=done + left, visible=left > 0)
