"""Diagnose a file: why a classifier trained on it is less accurate for one group."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamfair import diagnosis
from streamfair._columns.arguments import listed
from streamfair._columns.groups import members
from streamfair._columns.values import literal_text
from streamfair.config import Config
from streamfair.engine.mappers import make_mappers
from streamfair.events import Events, Outcome
from streamfair.events.mapping import features_of
from streamfair.events.outcomes import FAVORABLE
from streamfair.events.values import coded
from streamfair.metrics.batch import NO_LABEL
from streamfair.offline import outputs, sanity_checks
from streamfair.offline.features import with_clear_label
from streamfair.offline.scan import Progress, RandomSample, no_progress, scan
from streamfair.report.diagnosis import describe_rows, diagnosis_page
from streamfair.report.events import tally_blocks
from streamfair.report.page import Cell, Section, Table, Text, figure
from streamfair.results.tally import Tally

MAX_ROWS = 300_000
_RATES = {
    "Error": "error",
    "FPR": "false_positive_rate",
    "FNR": "false_negative_rate",
    "Bias and noise": "bias_and_noise",
    "Variance": "variance",
}


@dataclass(frozen=True)
class LabeledRows:
    """The labeled rows of a file, or a random sample of them if they are many."""

    events: Events
    n_labeled: int  # in the whole file
    tally: Counter[str]
    notes: list[str]


@dataclass(frozen=True)
class FileDiagnosis:
    found: diagnosis.Diagnosis
    rows: LabeledRows
    label: Outcome
    features: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `diagnose --json` prints."""
        rows = self.rows
        return self.found.to_dict() | {
            **Tally(rows.tally).to_dict(),
            "label": self.label.path,
            "label_favorable": list(map(literal_text, listed(self.label.favorable))),
            "unlabeled": rows.tally["counted"] - rows.n_labeled,
            "sampled_from": rows.n_labeled if rows.n_labeled > len(rows.events) else None,
            "features": list(self.features),
        }

    def write_page(self, out: Path, title: str) -> None:
        outputs.write_text(out, diagnosis_page(self.to_dict(), title))

    def summary(self) -> list[Section]:
        """What the terminal shows."""
        figures = self.to_dict()
        rows: list[list[Cell]] = [
            [
                name,
                figure(own["n"], ","),
                *(figure(own[key], "z.1%") for key in _RATES.values()),
                figure(own["learning_curve"]["limit"], ".1%"),
            ]
            for name, own in figures["groups"].items()
        ]
        inputs = [Text(describe_rows(figures)), Text(f"Features: {', '.join(self.features)}")]
        return [
            Section("", [*tally_blocks(Tally(self.rows.tally)), *inputs]),
            Section("", [Table("", "", ["Group", "Rows", *_RATES, "Error with unlimited rows"], rows)]),
            Section("Findings", [Text(f"- {sentence}") for sentence in figures["findings"]]),
            Section("What to do", [Text(f"- {step['text']}") for step in figures["advice"]]),
        ]


def diagnose(config: Config, progress: Progress = no_progress) -> FileDiagnosis:
    """Diagnose the source of a `labeled_config`."""
    assert config.learner and config.fields.label
    rows = read_labeled(config, progress=progress)
    index = config.monitor_spec(config.learner.model).group_index(config.learner.group)
    places = index.rows_of(members([rows.events.group(name) for name in config.groups]))
    found = diagnosis.diagnose(
        features_of(rows.events, config.learner.features),
        rows.events.label == FAVORABLE,
        group=coded(places, index.group_names()),
        declared=index.declared_keys,
        min_group_size=config.min_group_size,
        progress=lambda share: progress(share, 1 - share),
    )
    return FileDiagnosis(found, rows, config.fields.label, config.learner.features)


def read_labeled(config: Config, max_rows: int = MAX_ROWS, progress: Progress = no_progress) -> LabeledRows:
    mapper = make_mappers(config)["source"]
    sample = RandomSample(max_rows)
    tally = Counter[str]()
    for batch in scan(config.source, mapper, progress=progress):
        sample.add(batch.counted[np.not_equal(batch.counted.label, NO_LABEL)])
        tally = batch.tally
    if (clear := with_clear_label(config, mapper)) is not config:
        return read_labeled(clear, max_rows, progress)
    sanity_checks.check_counted(tally)
    return LabeledRows(sample.events(), sample.n_offered, tally, sanity_checks.outcome_notes(mapper))
