"""The command line: arguments only.

Each command imports the work that it calls when it runs, so that `--help` is instant.
"""

import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from streamfair.cli import (
    audit,
    backup,
    check,
    console,
    demo,
    diagnose,
    evaluate,
    export,
    forget,
    init,
    report,
    run,
    serve,
    startup,
)
from streamfair.errors import InputError, StreamfairError

_COMMANDS = (
    demo.demo,
    run.run,
    init.init,
    check.check,
    audit.audit,
    evaluate.evaluate,
    report.report,
    diagnose.diagnose,
    export.export,
    serve.serve,
    forget.forget,
    backup.backup,
)


class _Command(TyperCommand):
    """Refuses a second value for an option that takes one. Typer would drop the first in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            if given.count(option) > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise InputError(f"{option.opts[0]} is given twice, and takes one value. Give it once.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Assess and mitigate unfairness on event streams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, and so events and secrets
    rich_markup_mode=None,
)
for command in _COMMANDS:
    app.command(cls=_Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from streamfair import __version__

        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _counts_without_pandas(words: list[str]) -> bool:
    is_counting = words[:1] in (["audit"], ["run"])
    return is_counting and not any(word.startswith(("--help", "--spark")) for word in words)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and nothing here needs them
    if sys.argv[1:2] == ["run"]:
        startup.keep_arrow_lean()
    if _counts_without_pandas(sys.argv[1:]):
        startup.collect_seldom()
        startup.keep_arrow_from_pandas()
    with console.standard_streams():
        try:
            app()
        except StreamfairError as error:
            console.note(f"Error: {error}")
            sys.exit(2 if isinstance(error, InputError) else 1)
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            console.note(
                f"Error: {error.strerror or error}{place}. Check that the output and the temporary folder "
                "can be written, and have room."
            )
            sys.exit(1)
