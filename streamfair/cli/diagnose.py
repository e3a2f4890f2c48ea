"""`streamfair diagnose`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.errors import InputError


def diagnose(
    file: options.File,
    label: options.Label = None,
    label_favorable: options.LabelFavorable = None,
    label_unfavorable: options.LabelUnfavorable = None,
    decision: options.Decision = None,
    favorable: options.Favorable = None,
    unfavorable: options.Unfavorable = None,
    leave_out: options.LeaveOut = None,
    score: Annotated[
        str | None, Option(metavar="COL", help="Your model's score. With a cut-off, it gives your decisions.")
    ] = None,
    favorable_below: options.FavorableBelow = None,
    favorable_above: options.FavorableAbove = None,
    group: options.Groups = None,
    bins: options.Bins = None,
    declare: options.Declare = None,
    non_answer: options.NonAnswer = None,
    min_group_size: options.MinGroupSize = None,
    ignore: options.Ignore = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    delimiter: options.Delimiter = None,
    skip_rows: options.SkipRows = None,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    out: Annotated[Path | None, Option(help="Write the diagnosis to this HTML file.")] = None,
    json: options.Json = False,
) -> None:
    """Say where and why one group fares worse, which features give it away, and what to do.

    It looks at your decisions, at the labels, and at a classifier that it trains on them. Every column that
    has no other role, and is not ignored, is a feature. Several groups are compared as their intersection.
    """
    from streamfair.events import Fields
    from streamfair.offline import arguments, outputs
    from streamfair.offline.features import labeled_config
    from streamfair.offline.inputs import as_source

    fields = Fields(
        decision=arguments.make_decision(decision, favorable, unfavorable, leave_out),
        score=arguments.make_score(score, favorable_above, favorable_below),
        label=arguments.make_label(label, label_favorable, label_unfavorable),
    )
    if fields.label is None and not fields.decides:
        raise InputError(
            "Name the true outcome, as in --label repaid --label-favorable yes, or your decisions, as in "
            "--decision status --favorable approved, or both."
        )
    groups = arguments.make_groups(
        group,
        options.edges(bins),
        options.lists("--declare", declare),
        options.lists("--non-answer", non_answer),
    )
    reading = options.file_options(encoding, decimal, delimiter, skip_rows, columns, sheet)
    with (
        options.readable(file) as (path, title),
        as_source(path, reading) as source,
        console.progress("Diagnosing") as advance,
    ):
        config = labeled_config(source, fields, groups, ignore or (), min_group_size)
        if out:
            outputs.check_out(out, config, outputs.PAGE_SUFFIXES)
        from streamfair.offline.diagnosis import diagnose  # It brings in Numba, so mistakes are told first.

        result = diagnose(config, advance)
    for note in result.rows.notes:
        console.note(note)
    if out:
        result.write_page(out, title)
        console.note(f"Wrote {out}.")
    if json:
        console.show_json(result.to_dict())
    else:
        tables.show(result.summary())
