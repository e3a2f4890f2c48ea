"""`streamfair report`: a period of a monitor's stored history."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.errors import InputError

if TYPE_CHECKING:
    from streamfair.config import Config
    from streamfair.results.history import HistoryRange

_ALERTS = 10  # in the terminal


def report(
    path: options.ConfigFile,
    start: options.From = None,
    end: options.To = None,
    out: Annotated[Path | None, Option(help="Write the full report: .html, .json or .csv.")] = None,
    json: options.Json = False,
) -> None:
    """Report on a period of a monitor's history. It is safe while the monitor runs."""
    from streamfair.config import load_config
    from streamfair.report import report_record
    from streamfair.results.history import read_history

    config = load_config(path)
    record = report_record(read_history(config, start and start.date(), end and end.date()), config.name)
    if out:
        _write(record, config, out)
    console.show_json(record) if json else _show(record)


def write_report(period: "HistoryRange", out: Path, title: str) -> None:
    """Write HTML, JSON or CSV, as the suffix says."""
    from streamfair.report import report_record

    _write(report_record(period, title), period.config, out)


def check_out(out: Path, config: "Config", suffixes: tuple[str, ...] = (".html", ".json", ".csv")) -> None:
    """Refuse an unknown kind of file, and any file that the config reads."""
    tables = (*(source.options for source in config.sources.values()), {"path": config.state_path})
    inputs = (Path(table["path"]) for table in tables if "path" in table)
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise InputError(f"{out} is an input, and writing there would destroy it. Give --out another name.")
    if out.suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell what to write to {out}. End its name with {' or '.join(suffixes)}.")


def _write(record: dict[str, Any], config: "Config", out: Path) -> None:
    import msgspec

    from streamfair.report import report_csv, report_page

    check_out(out, config)
    match out.suffix.lower():
        case ".html":
            text = report_page(record, config)
        case ".csv":
            text = report_csv(record)
        case _:
            text = msgspec.json.format(msgspec.json.encode(record)).decode() + "\n"
    console.write(out, text)


def _show(record: dict[str, Any]) -> None:
    from streamfair.report.events import alert_rows
    from streamfair.report.period import describe_period

    console.say(f"{record['title']}. {describe_period(record)}.", "bold")
    if not record["events"]["counted"]:
        tables.show_events(record)
        console.say("No decision was counted in this period. Check --from and --to.", "yellow")
        return
    tables.show_results(record)
    if alerts := record["alerts"]:
        console.say()
        console.say(
            f"Alert history: the latest {min(len(alerts), _ALERTS)} of {len(alerts):,} changes", "bold"
        )
        for when, kind, state, model, found in alert_rows(alerts[-_ALERTS:], record["period"]["timezone"]):
            console.say(f"{when}  {kind} {state} in {model}. {found}")
    for lost in record["lost"]:
        console.say(f"Records were lost. {lost['text']}", "yellow")
    console.say()
    console.say(
        f"Config hash {record['config_hash']}. --out writes the trend and the Local Law 144 tables too."
    )
