"""`streamfair audit`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from streamfair.cli import console, options, tables
from streamfair.cli.options import Texts

if TYPE_CHECKING:
    from streamfair.offline.audit import OpenRunner


class Level(StrEnum):
    watch = "watch"
    breach = "breach"


def audit(
    file: options.File,
    group: options.Groups = None,
    decision: options.Decision = None,
    favorable: options.Favorable = None,
    unfavorable: options.Unfavorable = None,
    leave_out: options.LeaveOut = None,
    score: Annotated[
        str | None, Option(metavar="COL", help="A score. Alone, it is compared as an amount.")
    ] = None,
    favorable_below: options.FavorableBelow = None,
    favorable_above: options.FavorableAbove = None,
    stage: Annotated[
        Texts,
        Option(metavar="COL=V", help="A stage of a funnel, and the value that passes. Repeat in order."),
    ] = None,
    furthest_stage: Annotated[
        Texts, Option(metavar="COL=V,V,V", help="A funnel as one column, with its stages in order.")
    ] = None,
    outcome: Annotated[
        Texts, Option(metavar="NAME:COL=V,V", help="One more outcome, with its favorable values.")
    ] = None,
    amount: Annotated[
        str | None, Option(metavar="COL", help="A price, a limit or pay. It needs no decision.")
    ] = None,
    lower_is_favorable: Annotated[
        bool, Option("--lower-is-favorable", help="Less of the amount is better for the person.")
    ] = False,
    amount_limit: Annotated[
        float | None, Option(metavar="X", help="By how much two groups' mean amounts may differ.")
    ] = None,
    no_amount: Annotated[Texts, Option(metavar="V", help="A placeholder that is no amount, as 9999.")] = None,
    label: options.Label = None,
    label_favorable: options.LabelFavorable = None,
    label_unfavorable: options.LabelUnfavorable = None,
    bins: options.Bins = None,
    declare: options.Declare = None,
    non_answer: options.NonAnswer = None,
    min_group_size: options.MinGroupSize = None,
    intersect: Annotated[
        bool, Option("--intersect", help="Also assess the attributes' intersection.")
    ] = False,
    reference: Annotated[
        Texts, Option(metavar="COL=V", help="Compare with this group, not every pair.")
    ] = None,
    control: Annotated[
        Texts, Option(metavar="COL", help="Also compare like with like, by this column. Repeat it for more.")
    ] = None,
    probabilities: options.Probabilities = None,
    count: Annotated[str | None, Option(metavar="COL", help="How many people a row stands for.")] = None,
    weight: Annotated[str | None, Option(metavar="COL", help="Sampling weights.")] = None,
    explain: Annotated[
        bool, Option("--explain", help="Search the other columns for where a group fares worst.")
    ] = False,
    category: Annotated[
        Texts, Option(metavar="COL", help="A control whose numbers are codes, and no quantities.")
    ] = None,
    person: Annotated[
        str | None, Option(metavar="COL", help="Who was decided on, if people come more than once.")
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
    delimiter: options.Delimiter = None,
    skip_rows: options.SkipRows = None,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    fail_on: Annotated[
        Level | None, Option(help="Exit with 1 at this status or worse, or if too little was seen to tell.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write a report: .html, .json or .csv.")] = None,
    local_law: options.LocalLaw = False,
    exclude_small: options.ExcludeSmall = False,
    spark: Annotated[
        str | None, Option(metavar="MASTER_URL", help="Count a Parquet folder on Apache Spark.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Assess the fairness of the decisions in a file."""
    from streamfair.offline.audit import Hooks, audit

    console.start_log(logging.ERROR)
    console.log_each_once()
    with options.readable(file) as (path, title), console.progress("Counting") as advance:
        result = audit(
            path,
            groups=group,
            decision=decision,
            favorable=favorable,
            unfavorable=unfavorable,
            leave_out=leave_out,
            score=score,
            favorable_above=favorable_above,
            favorable_below=favorable_below,
            stages=options.lists("--stage", stage),
            furthest_stage=options.comma_lists("--furthest-stage", furthest_stage),
            outcomes=options.outcomes(outcome),
            amount=amount,
            lower_is_favorable=lower_is_favorable,
            amount_limit=amount_limit,
            no_amount=no_amount,
            label=label,
            label_favorable=label_favorable,
            label_unfavorable=label_unfavorable,
            bins=options.edges(bins),
            declare=options.lists("--declare", declare),
            non_answers=options.lists("--non-answer", non_answer),
            min_group_size=min_group_size,
            reference=options.pairs("--reference", reference),
            intersect=intersect,
            controls=control,
            categories=category,
            probabilities=options.comma_lists("--probabilities", probabilities),
            count=count,
            weight=weight,
            explain=explain,
            person=person,
            time=time,
            time_format=time_format,
            config=config,
            start=start,
            end=end,
            out=out,
            title=title,
            local_law_144=local_law,
            exclude_under_2_percent=exclude_small,
            hooks=Hooks(advance, console.note, _runner(spark)),
            **options.file_options(encoding, decimal, delimiter, skip_rows, columns, sheet),
        )
    if out:
        console.note(f"Wrote {out}.")
    if json:
        console.show_json(result.to_dict())
    else:
        tables.show_assessment(result)
    if fail_on and result.fails(fail_on.value):
        if not result.conclusive:
            console.note(f"--fail-on cannot pass, since too little was seen. {result.obstacles[0]}")
        raise typer.Exit(1)


def _runner(spark: str | None) -> "OpenRunner":
    from streamfair.offline.audit import open_service

    if not spark:
        return open_service
    from streamfair_connectors.spark import SparkService

    return lambda config, keep_history: SparkService.open(
        config, spark, audit=True, keep_history=keep_history
    )
