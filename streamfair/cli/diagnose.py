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
    """Say why a classifier trained on a file is less accurate for one group, and what to do.

    Every column but the label, the groups and those ignored is a feature. Several groups are compared as
    their intersection.
    """
    from streamfair.events import Fields
    from streamfair.offline import arguments, outputs
    from streamfair.offline.features import labeled_config
    from streamfair.offline.inputs import as_source

    fields = Fields(label=arguments.make_label(label, label_favorable, label_unfavorable))
    if fields.label is None:
        raise InputError("Name the true outcome, as in --label repaid --label-favorable yes.")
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
