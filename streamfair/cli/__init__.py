"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import os
import sys
from typing import Annotated

import typer

from streamfair.cli import audit, check, demo, diagnose, evaluate, forget, init, report, run
from streamfair.errors import InputError, RunError

app = typer.Typer(
    help="Assess and mitigate unfairness on event streams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, and so events and secrets
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    run.run,
    init.init,
    check.check,
    audit.audit,
    evaluate.evaluate,
    report.report,
    diagnose.diagnose,
    forget.forget,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("streamfair"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and nothing here needs them
    try:
        app()
    except (InputError, RunError) as error:
        from streamfair.cli.console import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
