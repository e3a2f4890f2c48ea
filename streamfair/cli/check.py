"""`streamfair check`."""

from typing import Annotated

from typer import Option

from streamfair.cli import console, options, tables


def check(
    path: options.ConfigFile,
    records: Annotated[int, Option(min=1, help="How many records to read from each source.")] = 5_000,
    json: options.Json = False,
) -> None:
    """Try a config on the first records of its sources. It changes no state and commits no offset."""
    from streamfair.config import load_config
    from streamfair.offline.check import check
    from streamfair.offline.check_summary import check_summary
    from streamfair_connectors.ingest import check_tokens

    console.start_log()
    config = load_config(path)
    check_tokens(config)
    result = check(config, records)
    if json:
        console.show_json(result.to_dict())
    else:
        tables.show(check_summary(result))
    for note in result.notes:
        console.note(note)
    result.raise_on_mistakes()
    console.note(result.verdict)
