"""Write to the terminal. Results go to standard output; progress and notes go to standard error."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamfair.errors import InputError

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
    _console(stderr=True).print(printable(text), soft_wrap=True)


def show_json(value: Any) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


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


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, "utf-8", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    note(f"Wrote {path}.")


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(self.format(record)), file=sys.stderr, flush=True)


def start_log(level: int = logging.INFO) -> None:
    handler = _Log()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    logger = logging.getLogger("streamfair")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(level)
    logging.getLogger("kafka").addHandler(logging.NullHandler())  # the connector reports what matters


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
