"""`streamfair serve`: a frozen learner behind the Open Inference Protocol."""

import logging
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamfair.cli import console
from streamfair.cli.signals import stop_on_signals

log = logging.getLogger(__name__)


def serve(
    file: Annotated[Path, Argument(help="A model from `streamfair export`, or from a learner's `save`.")],
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to answer.")] = "127.0.0.1:8080",
    name: Annotated[
        str | None, Option(help="The model's name. [default: the file's, without suffix]")
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="A,B,C", help="The inputs, in order, of a tensor that holds whole rows.")
    ] = None,
) -> None:
    """Answer requests for a model's decisions and reasons, until stopped."""
    stop = stop_on_signals()
    console.start_log()
    from streamfair.catalog.exported import ServedModel
    from streamfair_connectors import http
    from streamfair_connectors.inference import inference_app

    model = ServedModel.load(file)
    name = name or re.sub(r"[^\w.+-]+", "_", file.stem)
    app = inference_app(model, name, [own.strip() for own in columns.split(",")] if columns else [])
    model.warm_up()
    with http.serve(app, listen) as address:
        log.info("Serving version %s at http://%s/v2/models/%s", model.version, address, name)
        stop.wait()
