"""`streamfair evaluate`: test-then-train learners on a file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamfair.cli import console, options, report, tables
from streamfair.cli.options import Texts
from streamfair.errors import InputError
from streamfair.offline import sanity_checks

if TYPE_CHECKING:
    from streamfair.config import Config

_SWEEP = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
_BARS = "▁▂▃▄▅▆▇█"
_COLUMNS = {
    "Accuracy": "accuracy",
    "Balanced accuracy": "balanced_accuracy",
    "Selection gap": "demographic_parity_difference",
    "Impact ratio": "demographic_parity_ratio",
    "TPR gap": "equal_opportunity_difference",
    "FPR gap": "predictive_equality_difference",
}


def evaluate(
    file: options.File,
    label: options.Label = None,
    label_favorable: options.LabelFavorable = None,
    label_unfavorable: options.LabelUnfavorable = None,
    group: options.Groups = None,
    bins: options.Bins = None,
    learner: Annotated[
        Texts,
        Option(
            metavar="NAME",
            help="fair-boosting, fair-tree, boundary-shift, fabboo or fair-od. Repeat to compare. "
            "[default: fair-boosting, beside itself unmitigated]",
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
    objective: Annotated[str | None, Option(metavar="NAME", help="balanced_accuracy or accuracy.")] = None,
    tolerance: Annotated[
        list[float] | None, Option(help="The gap that you accept. Repeat to compare.")
    ] = None,
    fairness_weight: Annotated[
        list[float] | None, Option(help="The fair tree's dial. Repeat to compare.")
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Try a range of tolerances, to draw the frontier.")
    ] = False,
    ignore: options.Ignore = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    out: Annotated[Path | None, Option(help="Write the plots to this HTML file.")] = None,
    json: options.Json = False,
) -> None:
    """Show what fairer models would do: each decides on a row, and only then learns from it.

    Every column but the label, the groups and those ignored is a feature. Several groups are mitigated as
    their intersection.
    """
    console.start_log()
    dials: dict[str, Sequence[Any] | None] = {
        "fairness": fairness and [fairness],
        "objective": objective and [objective],
        "tolerance": tolerance or (_SWEEP if sweep else None),
        "fairness_weight": fairness_weight,
    }
    with (
        labeled_file(
            file,
            options.outcome("label", label, label_favorable, label_unfavorable),
            options.attributes(group, bins),
            ignore,
            encoding,
            decimal,
        ) as config,
        console.progress("Learning") as advance,
    ):
        from streamfair.offline import evaluation

        if out:
            report.check_out(out, config, (".html",))
        notes: list[str] = []

        def progress(mapping: Any, done: int, left: int) -> None:
            notes[:] = sanity_checks.vet_outcomes(mapping, finished=not left)
            advance(done, left)

        learners = _learners(learner, preprocess, {name: values for name, values in dials.items() if values})
        assert config.learner
        shared = {"group": config.learner.group, "features": config.learner.features}
        result = evaluation.evaluate(config, [shared | table for table in learners], progress)
    sanity_checks.vet_events(result)
    for name, figures in next(iter(result["learners"].values()))["attributes"].items():
        sanity_checks.vet_groups(name, figures["overflow"])
    for note in notes:
        console.note(note)
    if out:
        from streamfair.report import evaluation_page

        console.write(out, evaluation_page(result, Path(file).name))
    console.show_json(result) if json else _show(result)


@contextmanager
def labeled_file(
    file: str, label: Any, groups: dict[str, Any], ignore: Texts, encoding: str | None, decimal: str | None
) -> Iterator["Config"]:
    """A config whose learner has all the file's other columns as its features."""
    from streamfair._columns.groups import AND
    from streamfair.config import Config, LearnerConfig
    from streamfair.events import Fields
    from streamfair.offline.sampling import sample
    from streamfair_connectors.files.formats import find_column
    from streamfair_connectors.files.source import as_file

    with as_file(file) as path:
        source = options.file_source(path, encoding, decimal)
        columns = list(sample(source))
        if not columns:
            raise InputError(f"{file} holds no events. Check the input.")
        taken = {
            find_column(name, columns)
            for name in [*([label.path] if label else []), *groups, *(ignore or ())]
        }
        features = [name for i, name in enumerate(columns) if i not in taken]
        if not features:
            raise InputError("No column is left to learn from. Add features to the file, or ignore fewer.")
        yield Config(
            name="evaluate",
            source=source,
            fields=Fields(label=label),
            groups=groups,
            intersections=(tuple(groups),) if len(groups) > 1 else (),
            windows=(),
            learner=LearnerConfig(AND.join(groups), features=tuple(features)),
        )


def _learners(kinds: Texts, preprocess: Texts, dials: dict[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """A table for each learner, pre-processing and setting of the dials that the learner has."""
    from streamfair.catalog import parameters

    tables, unused = {}, set(dials)
    if not kinds and dials.get("fairness") != ["none"]:
        plain = {"objective": dials["objective"][0]} if "objective" in dials else {}
        tables["unmitigated"] = {"type": "fair-boosting", "fairness": None} | plain
    for kind, before in product(kinds or ["fair-boosting"], [None, *(preprocess or ())]):
        own = {name: values for name, values in dials.items() if name in parameters(kind, before)[0]}
        unused -= set(own)
        for values in product(*own.values()):
            chosen = dict(zip(own, values, strict=True))
            varied = [f"{name}={value:g}" for name, value in chosen.items() if len(own[name]) > 1]
            name = " ".join(["+".join(filter(None, (before, kind))), *varied])
            tables[name] = {"type": kind} | ({"preprocess": before} if before else {}) | chosen
    if unused:
        raise InputError(f"None of these learners has --{unused.pop().replace('_', '-')}. Leave it out.")
    return [table | {"name": name} for name, table in tables.items()]


def _show(result: dict[str, Any]) -> None:
    learners = result["learners"]
    tables.show_events(result)
    features = [f"{name}*" if name in result["categorical"] else name for name in result["features"]]
    console.say(f"Features (* is a category): {', '.join(features)}")
    console.say(f"Gaps are between the groups of {result['group']}.")
    console.say()
    rows = ([name, *(tables.figure(own[key]) for key in _COLUMNS.values())] for name, own in learners.items())
    console.show_table(["Learner", *_COLUMNS], rows)
    for title in ("Balanced accuracy", "Selection gap", "TPR gap"):
        trends = {name: [point[_COLUMNS[title]] for point in own["trend"]] for name, own in learners.items()}
        if known := [value for trend in trends.values() for value in trend if value is not None]:
            low, high = 0 if title.endswith("gap") else min(known), max(known)
            scale = (len(_BARS) - 1) / ((high - low) or 1)
            console.say()
            console.show_table(
                [title, f"over the stream, from {low:.2f} to {high:.2f}"],
                (
                    [name, "".join(" " if v is None else _BARS[round((v - low) * scale)] for v in trend)]
                    for name, trend in trends.items()
                ),
                left=2,
            )
    for name, own in learners.items():
        if outliers := own.get("outliers"):
            ratio, fidelity = (tables.figure(outliers[key]) for key in ("flag_rate_ratio", "group_fidelity"))
            console.say()
            console.say(f"{name}: flag-rate ratio {ratio}, group fidelity {fidelity}")
            keys = ("flag_rate", "fidelity", "average_precision")
            rows = (
                [group, *(tables.figure(row[key]) for key in keys)]
                for group, row in outliers["groups"].items()
            )
            console.show_table(["Group", "Flag rate", "Fidelity", "Average precision"], rows)
    if named := [name for name, own in learners.items() if own["uses_group_to_decide"]]:
        console.say()
        console.say(f"These use the group to decide, which some laws forbid: {', '.join(named)}.", "yellow")
