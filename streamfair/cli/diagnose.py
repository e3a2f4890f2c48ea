"""`streamfair diagnose`: why a classifier is less accurate for one group."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.cli.evaluate import labeled_file
from streamfair.cli.report import check_out
from streamfair.errors import InputError
from streamfair.offline import sanity_checks

if TYPE_CHECKING:
    from streamfair.config import Config
    from streamfair.events import Events

_MAX_ROWS = 300_000
_RATES = {
    "Error": "error",
    "FPR": "false_positive_rate",
    "FNR": "false_negative_rate",
    "Bias and noise": "bias_and_noise",
    "Variance": "variance",
}


def diagnose(
    file: options.File,
    label: options.Label = None,
    label_favorable: options.LabelFavorable = None,
    label_unfavorable: options.LabelUnfavorable = None,
    group: options.Groups = None,
    bins: options.Bins = None,
    ignore: options.Ignore = None,
    min_group_size: Annotated[int, Option(min=1, help="Smaller groups are not compared.")] = 30,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    out: Annotated[Path | None, Option(help="Write the diagnosis to this HTML file.")] = None,
    json: options.Json = False,
) -> None:
    """Say why a classifier trained on a file is less accurate for one group, and what to do.

    Every column but the label, the groups and those ignored is a feature. Several groups are compared as
    their intersection.
    """
    outcome = options.outcome("label", label, label_favorable, label_unfavorable)
    if outcome is None:
        raise InputError("Name the true outcome, as in --label repaid --label-favorable yes.")
    with labeled_file(file, outcome, options.attributes(group, bins), ignore, encoding, decimal) as config:
        if out:
            check_out(out, config, (".html",))
        events, account = _read(config)
    with console.progress("Diagnosing") as advance:
        from streamfair import diagnosis
        from streamfair._columns.arrays import to_list
        from streamfair.events.mapping import features_of

        assert config.learner
        parts = [events.group(name) for name in config.groups]
        found = diagnosis.diagnose(
            features_of(events, config.learner.features),
            events.label == 1,
            group=parts[0] if len(parts) == 1 else list(zip(*map(to_list, parts), strict=True)),
            min_group_size=min_group_size,
            progress=lambda share: advance(share, 1 - share),
        )
    result = found.to_dict() | account | {"features": list(config.learner.features)}
    if out:
        from streamfair.report import diagnosis_page

        console.write(out, diagnosis_page(result, "standard input" if file == "-" else Path(file).name))
    console.show_json(result) if json else _show(result)


def _read(config: "Config") -> tuple["Events", dict[str, Any]]:
    """The labeled rows, or a random sample of them if they are many; and the account of all."""
    from collections import Counter

    import numpy as np
    import pyarrow as pa

    from streamfair.engine.connectors import make_source
    from streamfair.engine.mappers import make_mappers
    from streamfair.events import DropReason, Events
    from streamfair.offline.sampling import batches
    from streamfair.results.figures import by_outcome, by_reason

    mapping, rng = make_mappers(config)["source"], np.random.default_rng(0)
    source = make_source(config.source, "source", mapping.wanted)
    tally, kept, labeled = Counter[str](), list[pa.Table](), 0

    def thin() -> pa.Table:
        rows = pa.concat_tables(kept)
        return rows.take(np.sort(np.argsort(rows["lot"].to_numpy())[:_MAX_ROWS]))

    with console.progress("Reading") as advance:
        for records in batches(source):
            events = mapping(records)
            faults = events.drop_reason
            tally.update(
                {DropReason(f).name if f else "counted": int(n) for f, n in enumerate(np.bincount(faults))}
            )
            sanity_checks.vet_outcomes(mapping, finished=False)
            events = events[(faults == DropReason.none) & (events.label >= 0)]
            kept.append(events.table.append_column("lot", pa.array(rng.random(len(events)))))
            labeled += len(events)
            if sum(map(len, kept)) > 2 * _MAX_ROWS:
                kept = [thin()]
            advance(tally.total(), sum(source.unread().values()))
    for note in sanity_checks.vet_outcomes(mapping, finished=True):
        console.note(note)
    account = {
        "events": by_outcome(tally),
        "reasons": by_reason(tally),
        "unlabeled": tally["counted"] - labeled,
        "sampled_from": labeled if labeled > _MAX_ROWS else None,
    }
    sanity_checks.vet_events(account)
    return Events(thin()), account


def _show(result: dict[str, Any]) -> None:
    from streamfair.report.diagnosis import describe_rows

    tables.show_events(result)
    console.say(describe_rows(result))
    console.say(f"Features: {', '.join(result['features'])}")
    console.say()
    console.show_table(
        ["Group", "Rows", *_RATES, "Error with unlimited rows"],
        (
            [
                name,
                f"{own['n']:,}",
                *(tables.figure(own[key], "z.1%") for key in _RATES.values()),
                tables.figure(own["learning_curve"]["limit"], ".1%"),
            ]
            for name, own in result["groups"].items()
        ),
    )
    advice = [step["text"] for step in result["advice"]]
    for title, sentences in (("Findings", result["findings"]), ("What to do", advice)):
        console.say()
        console.say(title, "bold")
        for sentence in sentences:
            console.say(f"- {sentence}")
