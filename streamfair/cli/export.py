"""`streamfair export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from streamfair.cli import console, options


def export(
    path: options.ConfigFile,
    out: Annotated[Path, Option(metavar="FILE", help="The model file. Only its owner can read it.")],
) -> None:
    """Write a monitor's learner to a file, also while the service runs."""
    from streamfair.catalog.exported import score_sign
    from streamfair.config import load_config
    from streamfair.engine.export import export as export_learner

    config = load_config(path)
    console.note(f"Wrote {out}, version {export_learner(config, out)}.")
    console.note(
        "A frozen model does not correct its selection rate or its ratio, so they will differ from the "
        "shadow's. Audit its decisions on recent events before you deploy it."
    )
    if score_sign(config) < 0:
        console.note(
            "In Python it takes the score negated, so that high is favorable. `serve` does that itself."
        )
