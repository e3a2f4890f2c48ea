"""`streamfair evaluate`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.cli.options import Texts
from streamfair.errors import InputError

if TYPE_CHECKING:
    from streamfair.offline.evaluation import Monotone

Numbers = list[float] | None
_DIRECTIONS = {"1": 1, "+1": 1, "up": 1, "-1": -1, "down": -1}


def evaluate(
    file: options.File,
    label: options.Label = None,
    label_favorable: options.LabelFavorable = None,
    label_unfavorable: options.LabelUnfavorable = None,
    group: options.Groups = None,
    bins: options.Bins = None,
    declare: options.Declare = None,
    non_answer: options.NonAnswer = None,
    probabilities: options.Probabilities = None,
    min_group_size: options.MinGroupSize = None,
    ignore: options.Ignore = None,
    score: Annotated[
        str | None, Option(metavar="COL", help="Your model's score. Alternatives to that model are sought.")
    ] = None,
    favorable_below: options.FavorableBelow = None,
    favorable_above: options.FavorableAbove = None,
    decision: options.Decision = None,
    favorable: options.Favorable = None,
    unfavorable: options.Unfavorable = None,
    leave_out: options.LeaveOut = None,
    learner: Annotated[
        Texts,
        Option(
            metavar="NAME",
            help="fair-boosting, fair-tree, boundary-shift, fabboo, fair-od or unmitigated. Repeat to "
            "compare. [default: unmitigated and fair-boosting]",
        ),
    ] = None,
    preprocess: Annotated[
        Texts,
        Option(
            metavar="NAME",
            help="Also try each learner behind reweighing, massaging, fair-sampling or "
            "disparate-impact-remover.",
        ),
    ] = None,
    fairness: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="demographic_parity, equal_opportunity, predictive_equality, equalized_odds or none.",
        ),
    ] = None,
    selection_rate: Annotated[
        float | None,
        Option(help="The share to select. [default: your model's, or else the share of favorable labels]"),
    ] = None,
    min_ratio: Annotated[
        Numbers, Option(help="The lowest ratio that you accept. Repeat to compare. [default: 0.9]")
    ] = None,
    monotone: Annotated[
        Texts,
        Option(
            metavar="COL=1|-1",
            help="A number that may only help (1) or only hurt (-1); or auto, or none. [default: auto]",
        ),
    ] = None,
    objective: Annotated[
        str | None, Option(metavar="NAME", help="balanced_accuracy or accuracy. It frees the selection rate.")
    ] = None,
    tolerance: Annotated[
        Numbers, Option(help="The gap that you accept, in place of a ratio. Repeat to compare.")
    ] = None,
    fairness_weight: Annotated[Numbers, Option(help="The fair tree's dial. Repeat to compare.")] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Try a range of tolerances, to draw the frontier.")
    ] = False,
    keep_order: Annotated[
        bool, Option("--keep-order", help="Do not shuffle rows that are sorted by outcome or group.")
    ] = False,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    delimiter: options.Delimiter = None,
    skip_rows: options.SkipRows = None,
    columns: options.Columns = None,
    sheet: options.Sheet = None,
    out: Annotated[Path | None, Option(help="Write the plots to this HTML file.")] = None,
    json: options.Json = False,
) -> None:
    """Show what fairer models would do: each decides on a row, and only then learns from it.

    Every column that has no other role, and is not ignored, is a feature. Several groups are mitigated as
    their intersection.
    """
    from streamfair.offline.evaluation import evaluate
    from streamfair.report.evaluation import evaluation_summary

    console.start_log(logging.ERROR)
    with options.readable(file) as (path, title), console.progress("Learning") as advance:
        result = evaluate(
            path,
            groups=group,
            decision=decision,
            favorable=favorable,
            unfavorable=unfavorable,
            leave_out=leave_out,
            score=score,
            favorable_above=favorable_above,
            favorable_below=favorable_below,
            label=label,
            label_favorable=label_favorable,
            label_unfavorable=label_unfavorable,
            bins=options.edges(bins),
            declare=options.lists("--declare", declare),
            non_answers=options.lists("--non-answer", non_answer),
            probabilities=options.comma_lists("--probabilities", probabilities),
            min_group_size=min_group_size,
            ignore=ignore,
            learners=learner,
            preprocess=preprocess,
            fairness=fairness,
            selection_rate=selection_rate,
            min_ratio=min_ratio,
            monotone=_monotone(monotone),
            objective=objective,
            tolerance=tolerance,
            fairness_weight=fairness_weight,
            sweep=sweep,
            keep_order=keep_order,
            out=out,
            title=title,
            progress=advance,
            **options.file_options(encoding, decimal, delimiter, skip_rows, columns, sheet),
        )
    if out:
        console.note(f"Wrote {out}.")
    if json:
        for note in result.notes:
            console.note(note)
        console.show_json(result.to_dict())
    else:
        tables.show(evaluation_summary(result))


def _monotone(given: Texts) -> "Monotone | None":
    match given:
        case None | []:
            return None
        case ["auto"]:
            return "auto"
        case ["none" | "false"]:
            return False
    directions = options.pairs("--monotone", given)
    if not set(directions.values()) <= set(_DIRECTIONS):
        raise InputError("Write --monotone as COL=1 for a number that may only help, or COL=-1.")
    return {name: _DIRECTIONS[word] for name, word in directions.items()}
