"""`streamfair check`: a dry run of a config."""

from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.errors import InputError
from streamfair.offline import sanity_checks

if TYPE_CHECKING:
    from streamfair.config import Config
    from streamfair.engine.connectors import Source
    from streamfair.events import EventMapper

_SHOWN = 5
_OUTCOMES = {1: "favorable", 0: "unfavorable", -1: None}


def check(
    path: options.ConfigFile,
    records: Annotated[int, Option(min=1, help="How many records to read from each source.")] = 5_000,
    json: options.Json = False,
) -> None:
    """Try a config on the first records of its sources. It changes no state and commits no offset."""
    from msgspec.structs import replace

    from streamfair.config import load_config
    from streamfair.engine.connectors import make_source
    from streamfair.engine.mappers import make_mappers

    console.start_log()
    config = load_config(path)
    _check_the_rest(config)
    reports, mappers = {}, make_mappers(config)
    for name, table in config.sources.items():
        if table.options.get("start") == "latest":  # nothing would be there to look at
            table = replace(table, options=table.options | {"start": "earliest"})
        reports[name] = _look(make_source(table, name, mappers[name].wanted), mappers[name], records)
    if json:
        console.show_json(reports)
    for name, report in {} if json else reports.items():
        _show(name, report)
    for source, mapper in mappers.items():
        for note in sanity_checks.vet_outcomes(mapper, finished=True):
            console.note(note)
        if reports[source]["events"]["read"]:
            sanity_checks.vet_events(reports[source])
        for name, groups in reports[source]["groups"].items():
            if list(groups) == ["(unknown)"]:
                raise InputError(f"No record has a group for {name!r}. Check its path.")
    console.note(
        "The config works." if reports["source"]["events"]["read"] else "The source is empty so far."
    )


def _check_the_rest(config: "Config") -> None:
    """The learner, the sinks and the stored state."""
    from streamfair.config.compatibility import check_compatible
    from streamfair.engine.connectors import make_sink
    from streamfair.state.store import open_store

    if config.learner is not None:
        from streamfair.engine.shadow import ShadowLearner

        ShadowLearner(config, {})
    for name, table in config.sinks.items():
        make_sink(table, name).close()
    if config.state_path.exists():
        with open_store(config.state_path, owner=False) as store:
            check_compatible(store.load().get("meaning", {}), config)


def _look(source: "Source", mapping: "EventMapper", size: int) -> dict[str, Any]:
    from streamfair._columns.arrays import to_list
    from streamfair._columns.groups import GroupIndex
    from streamfair.events import DropReason
    from streamfair.events.schema import GROUP
    from streamfair.offline.sampling import batches
    from streamfair.results.figures import by_outcome, by_reason

    present = set()
    rows: list[dict[str, Any]] = []
    for batch in batches(source):
        raw = mapping.decode(batch).columns
        events = mapping(batch)[: size - len(rows)].table.to_pylist()
        raw = {path: to_list(column[: len(events)]) for path, column in raw.items()}
        present |= {path for path, values in raw.items() if any(value not in (None, "") for value in values)}
        rows += [event | {"raw": {path: raw[path][i] for path in raw}} for i, event in enumerate(events)]
        if len(rows) >= size:
            break
    good = [row for row in rows if not row["drop_reason"]]
    bad = [row for row in rows if row["drop_reason"] >= DropReason.too_large]
    tally = Counter(DropReason(row["drop_reason"]).name if row["drop_reason"] else "counted" for row in rows)
    coders = {name: GroupIndex() for name in mapping.groups}
    return {
        "events": by_outcome(tally),
        "reasons": by_reason(tally),
        "decoded": [_decoded(row) for row in good[:_SHOWN]],
        "groups": {
            name: dict(Counter(coder.names[coder[row[GROUP + name]]] for row in good).most_common())
            for name, coder in coders.items()
        },
        "values": {outcomes.spec.path: outcomes.listing() for outcomes in mapping.outcomes.values()},
        "never_present": [path for path in mapping.wanted.paths if rows and path not in present],
        "rejected": [
            {"reason": DropReason(row["drop_reason"]).name}
            | {key: row[key] for key in ("partition", "offset", "raw")}
            for fault in dict.fromkeys(row["drop_reason"] for row in bad)
            for row in [row for row in bad if row["drop_reason"] == fault][:3]
        ],
    }


def _decoded(row: dict[str, Any]) -> dict[str, Any]:
    shown = {
        "time": f"{datetime.fromtimestamp(row['time'], UTC):%Y-%m-%d %H:%M:%S}" if row["time"] >= 0 else "-"
    }
    shown |= {key: row[key] for key in ("id", "slice", "score") if key in row}
    shown |= {key: _OUTCOMES[row[key]] or "-" for key in ("decision", "label") if key in row}
    return shown | {key.partition(":")[2]: value for key, value in row.items() if key.startswith("group:")}


def _show(name: str, report: dict[str, Any]) -> None:
    console.say(f"[{name}]", "bold")
    tables.show_events(report)
    if decoded := report["decoded"]:
        console.show_table(list(decoded[0]), (list(row.values()) for row in decoded), len(decoded[0]))
    for attribute, groups in report["groups"].items():
        listed = [f"{group} ({n:,})" for group, n in groups.items()]
        console.say(
            f"Groups of {attribute}: {', '.join(listed[:20])}{f', of {len(listed):,}' * (len(listed) > 20)}"
        )
    for path, listing in report["values"].items():
        console.say(f"Values of {path}: {listing}")
    if report["never_present"]:
        console.say(f"Never present: {', '.join(report['never_present'])}", "yellow")
    for row in report["rejected"]:
        found = {path: value for path, value in row["raw"].items() if value is not None}
        place = f"partition {row['partition']}, offset {row['offset']}"
        console.say(f"Rejected as {row['reason']} at {place}: {str(found or '')[:300]}")
    console.say()
