"""`streamfair backup`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from streamfair.cli import console, options


def backup(
    path: options.ConfigFile,
    out: Annotated[Path, Option(metavar="FILE", help="The new file. Only its owner can read it.")],
) -> None:
    """Copy a monitor's state, also while the service runs."""
    from streamfair.config import load_config
    from streamfair.engine import upkeep

    upkeep.backup(load_config(path), out)
    console.note(f"Wrote {out}.")
