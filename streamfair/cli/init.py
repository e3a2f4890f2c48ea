"""`streamfair init`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from streamfair.cli import console, options
from streamfair.errors import InputError


def init(
    file: Annotated[str | None, Argument(help="A sample file.")] = None,
    bootstrap_servers: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Sample a topic instead.")
    ] = None,
    topic: Annotated[str | None, Option(help="The topic of decisions.")] = None,
    settings: Annotated[
        options.Texts,
        Option(
            "--set", metavar="KEY=VALUE", help="Another key of [source], as in 'sasl_password=${PASSWORD}'."
        ),
    ] = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    delimiter: options.Delimiter = None,
    skip_rows: options.SkipRows = None,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    out: Annotated[Path | None, Option(help="Write the draft here instead of printing it.")] = None,
) -> None:
    """Draft a commented config from a file or a topic."""
    from streamfair.offline.draft import draft_config
    from streamfair.offline.outputs import write_text

    if out and out.exists():
        raise InputError(f"{out} exists. Move it away, or choose another name.")
    console.start_log()
    reading = options.file_options(encoding, decimal, delimiter, skip_rows, columns, sheet)
    source = _source(file, bootstrap_servers, topic)
    source |= {key: value for key, value in reading.items() if value is not None}
    source |= options.pairs("--set", settings)
    if file:
        text = draft_config(Path(file).name.partition(".")[0], source, _path_from(out, file))
    else:
        text = draft_config(source["topic"], source)
    if out:
        write_text(out, text)
        console.note(f"Wrote {out}.")
    else:
        console.show_file(text)
    console.note("Fill in the favorable values, then try it with `streamfair check`.")


def _source(file: str | None, bootstrap_servers: str | None, topic: str | None) -> dict[str, Any]:
    if file and not bootstrap_servers and not topic:
        return {"type": "file", "path": file}
    if bootstrap_servers and topic and not file:
        return {"type": "kafka", "bootstrap_servers": bootstrap_servers, "topic": topic}
    raise InputError("Give either a FILE, or --bootstrap-servers and --topic.")


def _path_from(config: Path | None, file: str) -> str:
    """A config's paths start from its own folder, which for a printed draft could be any."""
    if file == "-":
        return file
    return os.path.relpath(file, config.parent) if config else str(Path(file).resolve())
