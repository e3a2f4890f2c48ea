"""A report as one long table, with a figure in each row."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

from streamfair.report.events import alert_sentence, local

_COLUMNS = ("table", "model", "slice", "attribute", "group", "time", "measure", "value", "low", "high")
# What a spreadsheet would run. Some split cells at a semicolon or a tab whatever the quotes say.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")
Rows = Iterator[dict[str, Any]]


def report_csv(record: Mapping[str, Any]) -> str:
    """An undefined figure is an empty cell. Text that looks like a formula gets an apostrophe before it."""
    text = io.StringIO()
    text.write("\N{BYTE ORDER MARK}")  # without it, Excel does not read UTF-8
    inert, writer = cache(partial(_FORMULA.sub, r"\1'")), csv.writer(text)
    writer.writerow(_COLUMNS)
    for row in _rows(record):
        writer.writerow([inert(cell) if isinstance(cell, str) else cell for cell in map(row.get, _COLUMNS)])
    return text.getvalue()


def _rows(record: Mapping[str, Any]) -> Rows:
    about = {name: record[name] for name in ("title", "written_at", "config_hash")} | record["period"]
    yield from _figures(about, table="report")
    for table in ("events", "reasons", "labels"):
        yield from _figures(record.get(table, {}), table=table)
    for source, offsets in record["offsets"].items():
        yield from _figures({f"{source} partition {p}": n for p, n in offsets.items()}, table="offsets")
    for lost in record["lost"]:
        yield {"table": "lost", "value": lost["text"]}
    for model, figures in record["overall"].items():
        yield from _figures(figures, table="overall", model=model)
    for part, own in [("", record), *record.get("slices", {}).items()]:
        tables = [
            ("attributes", record["model"], own["attributes"]),
            *(("attributes", model, other["attributes"]) for model, other in own.get("models", {}).items()),
            ("local_law_144", record["model"], own["local_law_144"]),
        ]
        for table, model, attributes in tables:
            for name, figures in attributes.items():
                yield from _figures(figures, table=table, model=model, slice=part, attribute=name)
    for model, attributes in record["trend"]["models"].items() if record["trend"] else ():
        for name, points in attributes.items():
            for day, figures in points.items():
                yield from _figures(figures, table="trend", model=model, attribute=name, time=day)
    timezone = record["period"]["timezone"]
    for change in record["alerts"] or ():
        alert, time = change["alert"], change["at"]["time"]
        yield {
            "table": "alerts",
            **{name: (change | alert)[name] for name in ("model", "slice", "attribute", "group")},
            "time": time and local(time, timezone),
            "measure": f"{alert['kind']} {change['state']}",
            "value": alert_sentence(alert, timezone),
        }


def _figures(figures: Mapping[str, Any], **where: str) -> Rows:
    for name, value in figures.items():
        if not isinstance(value, dict):
            low, high = figures.get("intervals", {}).get(name) or (None, None)
            yield where | {"measure": name, "value": value, "low": low, "high": high}
    for group, own in figures.get("groups", {}).items():
        yield from _figures(own, **where, group=group)
