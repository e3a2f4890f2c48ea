"""`streamfair report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from streamfair.cli import console, options, tables


def report(
    path: options.ConfigFile,
    start: options.From = None,
    end: options.To = None,
    out: Annotated[Path | None, Option(help="Write the full report: .html, .json or .csv.")] = None,
    local_law: options.LocalLaw = False,
    exclude_small: options.ExcludeSmall = False,
    json: options.Json = False,
) -> None:
    """Report on a period of a monitor's history. It is safe while the monitor runs."""
    from streamfair.config import load_config
    from streamfair.offline import outputs
    from streamfair.offline.arguments import as_date
    from streamfair.results.history import read_history
    from streamfair.results.record import make_report

    config = load_config(path)
    days = (as_date(start), as_date(end))
    outputs.check_period(*days)
    if out:
        outputs.check_out(out, config, outputs.REPORT_SUFFIXES)
    result = make_report(
        read_history(config, *days), config.name, exclude_small=exclude_small, local_law=local_law
    )
    if out:
        outputs.write_report(result, out)
        console.note(f"Wrote {out}.")
    if json:
        console.show_json(result.to_dict())
    else:
        tables.show_report(result)
