"""`streamfair forget`."""

from typing import Annotated

from typer import Argument

from streamfair.cli import console, options


def forget(
    path: options.ConfigFile,
    person: Annotated[
        str, Argument(metavar="ID", help="The person's id, or a decision's when no person is mapped.")
    ],
) -> None:
    """Erase a person's stored rows for good, also while the service runs."""
    from streamfair.config import load_config
    from streamfair.engine import upkeep

    erased = upkeep.forget(load_config(path), person)
    rows = "row" if erased == 1 else "rows"
    console.say(f"Erased {erased:,} stored {rows}. Events with this id are skipped from now on.")
