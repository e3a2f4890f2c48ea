"""`streamfair audit`: the service, run over one file with a state that is then thrown away."""

import dataclasses
import logging
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from streamfair.cli import console, options, report, tables
from streamfair.cli.options import Texts
from streamfair.errors import InputError
from streamfair.offline import sanity_checks

if TYPE_CHECKING:
    from streamfair.config import Config, ConnectorConfig
    from streamfair.results.service_snapshot import ServiceSnapshot

_UNDATED = ("too_large", "too_deep", "malformed", "wrong_type", "bad_time", "future_time")


class Level(StrEnum):
    watch = "watch"
    breach = "breach"


def audit(
    file: options.File,
    group: options.Groups = None,
    decision: Annotated[str | None, Option(metavar="COL", help="The decision.")] = None,
    favorable: Annotated[Texts, Option(metavar="V", help="A decision that is good for the person.")] = None,
    unfavorable: Annotated[
        Texts, Option(metavar="V", help="Needed when the decision has over two values.")
    ] = None,
    score: Annotated[str | None, Option(metavar="COL", help="A score, with a cut-off or a decision.")] = None,
    favorable_below: Annotated[
        float | None, Option(metavar="X", help="Scores strictly below X are favorable.")
    ] = None,
    favorable_above: Annotated[
        float | None, Option(metavar="X", help="Scores strictly above X are favorable.")
    ] = None,
    label: options.Label = None,
    label_favorable: options.LabelFavorable = None,
    label_unfavorable: options.LabelUnfavorable = None,
    bins: options.Bins = None,
    intersect: Annotated[
        bool, Option("--intersect", help="Also assess the attributes' intersection.")
    ] = False,
    reference: Annotated[
        Texts, Option(metavar="COL=V", help="Compare with this group, not every pair.")
    ] = None,
    min_group_size: Annotated[
        int | None, Option(min=1, help="Smaller groups are not compared. [default: 30]")
    ] = None,
    time: Annotated[str | None, Option(metavar="COL", help="The time, for a period or a trend.")] = None,
    time_format: Annotated[
        str | None, Option(metavar="%d/%m/%Y", help="Where the file leaves it open.")
    ] = None,
    config: Annotated[Path | None, Option(help="Take the mapping, bins and rules from this config.")] = None,
    start: options.From = None,
    end: options.To = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    fail_on: Annotated[Level | None, Option(help="Exit with 1 at this status or worse.")] = None,
    out: Annotated[Path | None, Option(help="Write a report: .html, .json or .csv.")] = None,
    spark: Annotated[
        str | None, Option(metavar="MASTER_URL", help="Count a Parquet folder on Apache Spark.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Assess the fairness of the decisions in a file."""
    from msgspec.structs import replace

    from streamfair.config import Config
    from streamfair.config.tables import AlertsConfig, StateConfig
    from streamfair.events import Fields, Score
    from streamfair_connectors.files.source import as_file

    console.start_log(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch, as_file(file) as path:
        source = options.file_source(path, encoding, decimal)
        if config:
            if any([group, decision, favorable, score, label, bins, intersect, reference, time, time_format]):
                raise InputError(
                    "With --config, the config names the columns and groups. Leave those options out."
                )
            settings = _for_file(config, source)
        else:
            if bool(decision) == bool(score and (favorable_below, favorable_above) != (None, None)):
                raise InputError(
                    "Give either --decision COL --favorable V, or --score COL with --favorable-below X or "
                    "--favorable-above X."
                )
            fields = Fields(
                decision=options.outcome("decision", decision, favorable, unfavorable),
                score=score
                and Score(path=score, favorable_below=favorable_below, favorable_above=favorable_above),
                label=options.outcome("label", label, label_favorable, label_unfavorable),
                time=time,
                time_format=time_format,
            )
            groups = options.attributes(group, bins, reference)
            if intersect and len(groups) < 2:
                raise InputError("--intersect needs two attributes. Repeat --group.")
            crossed = (tuple(groups),) if intersect else ()
            settings = Config(
                name="audit", source=source, fields=fields, groups=groups, intersections=crossed
            )
        if (start or end) and not settings.fields.time:
            raise InputError("--from and --to need the events' time. Give --time COL, or set fields.time.")
        if out:
            report.check_out(out, settings)
        # A file may be sorted by group or outcome, which would mislead the sequential alerts.
        settings = replace(
            settings,
            windows=(),
            alerts=AlertsConfig(false_alarm_chance=0),
            min_group_size=min_group_size or settings.min_group_size,
            state=StateConfig(path=str(Path(scratch, "audit.state"))),
        )
        result = _count(settings, keep_history=bool(out or start or end), spark=spark)
        if out or start or end:
            from streamfair.results.history import read_history

            period = read_history(settings, start and start.date(), end and end.date())
            # A row whose time could not be read may belong to the period, so it must show.
            undated = {reason: n for reason, n in result["reasons"].items() if reason in _UNDATED}
            period = dataclasses.replace(period, tally=period.tally | undated)
            result = result | period.to_dict() if start or end else result
            sanity_checks.vet_events(result)
            if out:
                report.write_report(period, out, "standard input" if file == "-" else Path(file).name)
    console.show_json(result) if json else tables.show_results(result)
    parts = [result, *result.get("slices", {}).values()]
    statuses = {figures["status"] for part in parts for figures in part["attributes"].values()}
    if fail_on and statuses & {fail_on.value, "breach"}:
        raise typer.Exit(1)


def _for_file(path: Path, source: "ConnectorConfig") -> "Config":
    """A monitor's config, turned to a file. It sends nothing, and leaves out a shadow learner."""
    from msgspec.structs import replace

    from streamfair._columns.values import column_key
    from streamfair.config import load_config
    from streamfair.offline.sampling import sample

    config = load_config(path)
    if config.source.type == "file":
        source = replace(source, options=config.source.options | source.options)
    learner = None if config.fields.decides else config.learner
    config = replace(config, source=source, learner=learner, dead_letters=None, output=None)
    if config.labels is None or config.labels.type == "file" or config.fields.label is None:
        return config
    if column_key(config.fields.label.path) in map(column_key, sample(source)):
        return replace(config, labels=None)
    console.note("The file has no labels and the label topic is not read, so there are no error rates.")
    return replace(config, labels=None, fields=replace(config.fields, label=None))


def _count(config: "Config", keep_history: bool, spark: str | None = None) -> dict[str, Any]:
    from streamfair.engine import Service
    from streamfair.metrics.counts import OVERFLOW
    from streamfair.settings import suggest

    def vet(view: "ServiceSnapshot", finished: bool = False) -> list[str]:
        advance(view.events["read"], sum(view.lag.values()))
        for snapshot in view.snapshots.values():
            for name, counts in snapshot.counts["all"].items():
                sanity_checks.vet_groups(name, counts.cells[OVERFLOW].any())
        return [
            note for own in service.mappers.values() for note in sanity_checks.vet_outcomes(own, finished)
        ]

    if spark:
        from streamfair_connectors.spark import SparkService
    with (
        console.progress("Counting") as advance,
        SparkService.open(config, spark, follow=False, keep_history=keep_history, kind="file")
        if spark
        else Service.open(config, audit=True, keep_history=keep_history) as service,
    ):
        view = service.run(show=vet)
        notes = vet(view, finished=True)
    result = view.to_dict()
    sanity_checks.vet_events(result)
    for name, group in config.groups.items():
        figures = result["attributes"][name]
        if not any(own["n"] for own in figures["groups"].values()):
            raise InputError(
                f"No event has a group at {group.path!r}. Check the path, and that bins get numbers."
            )
        if group.reference is not None and not figures["reference"] and len(figures["groups"]) > 1:
            wanted = str(group.reference)
            raise InputError(
                f"The reference {wanted!r} never occurs in {name!r}. {suggest(wanted, figures['groups'])}"
            )
    for note in notes:
        console.note(note)
    return result
