"""Write reports and pages to files."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

import msgspec

from streamfair.config import Config
from streamfair.errors import InputError, RunError
from streamfair.results.record import Report

REPORT_SUFFIXES = (".html", ".json", ".csv")
PAGE_SUFFIXES = (".html",)


def check_out(out: Path, config: Config, suffixes: Sequence[str]) -> None:
    """Refuse an unknown kind of file, a missing folder, and any file that the config reads."""
    read = [source.options["path"] for source in config.sources.values() if "path" in source.options]
    inputs = [*map(Path, read), config.state_path]
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise InputError(f"{out} is an input, and writing there would destroy it. Give --out another name.")
    if out.suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell what to write to {out}. End its name with {' or '.join(suffixes)}.")
    if not out.parent.is_dir():
        raise InputError(f"Cannot write {out}: there is no such folder. Choose another place.")


def write_text(out: Path, text: str) -> None:
    try:
        out.write_text(text, "utf-8", newline="")
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another place.") from None
    except OSError as error:
        raise RunError(f"Cannot write all of {out}: {error.strerror}. Choose another place.") from None


def check_period(start: date | None, end: date | None) -> None:
    if start and end and start > end:
        raise InputError(f"The period starts on {start}, after it ends on {end}. Swap --from and --to.")


def write_report(report: Report, out: Path) -> None:
    """Write HTML, JSON or CSV, as the suffix says."""
    from streamfair.report import report_csv, report_page

    match out.suffix.lower():
        case ".html":
            text = report_page(report)
        case ".csv":
            text = report_csv(report)
        case _:
            text = msgspec.json.format(msgspec.json.encode(report.to_dict())).decode() + "\n"
    write_text(out, text)
