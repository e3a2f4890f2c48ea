"""Diagnose a file: where and why one group fares worse in it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair import diagnosis
from streamfair._columns.arguments import listed
from streamfair._columns.groups import members
from streamfair._columns.values import literal_text
from streamfair.config import Config
from streamfair.engine.mappers import make_mappers
from streamfair.events import Events
from streamfair.events.features import features_of, with_amounts
from streamfair.events.outcomes import FAVORABLE
from streamfair.events.values import coded
from streamfair.metrics.batch import NO_LABEL
from streamfair.offline import outputs, sanity_checks
from streamfair.offline.features import with_clear_label
from streamfair.offline.scan import Progress, RandomSample, no_progress, scan
from streamfair.report.diagnosis import diagnosis_page, diagnosis_summary
from streamfair.report.events import tally_blocks
from streamfair.report.opening import favorable_decision
from streamfair.report.page import Section
from streamfair.results.tally import Tally

MAX_ROWS = 300_000


@dataclass(frozen=True)
class Rows:
    """The rows of a file that have a label or a decision, or a random sample of them if they are many."""

    events: Events
    n_usable: int  # in the whole file
    tally: Counter[str]
    notes: list[str]


@dataclass(frozen=True)
class FileDiagnosis:
    found: diagnosis.Diagnosis
    rows: Rows
    config: Config

    def to_dict(self) -> dict[str, Any]:
        """What `diagnose --json` prints."""
        rows = self.rows
        label = self.config.fields.label
        assert self.config.learner
        return self.found.to_dict() | {
            **Tally(rows.tally).to_dict(),
            "decision": favorable_decision(self.config),
            "label": label and label.path,
            "label_favorable": label and list(map(literal_text, listed(label.favorable))),
            "unlabeled": rows.tally["counted"] - rows.n_usable,
            "sampled_from": rows.n_usable if rows.n_usable > len(rows.events) else None,
            "features": list(self.config.learner.features),
        }

    def write_page(self, out: Path, title: str) -> None:
        outputs.write_text(out, diagnosis_page(self.to_dict(), title))

    def summary(self) -> list[Section]:
        """What the terminal shows."""
        return [Section("", tally_blocks(Tally(self.rows.tally))), *diagnosis_summary(self.to_dict())]


def diagnose(config: Config, progress: Progress = no_progress) -> FileDiagnosis:
    """Diagnose the source of a `labeled_config`."""
    assert config.learner
    rows = read_rows(config, progress=progress)
    index = config.monitor_spec(config.learner.model).group_index(config.learner.group)
    places = index.rows_of(members([rows.events.group(name) for name in config.groups]))
    labels = rows.events.label
    found = diagnosis.diagnose(
        features_of(rows.events, config.learner.features),
        pa.array(labels == FAVORABLE, mask=labels == NO_LABEL) if config.fields.label else None,
        decision=rows.events.decision if config.fields.decides else None,
        group=coded(places, index.group_names()),
        declared=index.declared_keys,
        min_group_size=config.min_group_size,
        progress=lambda share: progress(share, 1 - share),
    )
    return FileDiagnosis(found, rows, config)


def read_rows(config: Config, max_rows: int = MAX_ROWS, progress: Progress = no_progress) -> Rows:
    mapper = make_mappers(config)["source"]
    sample = RandomSample(max_rows)
    tally = Counter[str]()
    for batch in scan(config.source, mapper, progress=progress):
        events = with_amounts(batch.counted, mapper.features)
        sample.add(events if config.fields.decides else events[np.not_equal(events.label, NO_LABEL)])
        tally = batch.tally
    if (clear := with_clear_label(config, mapper)) is not config:
        return read_rows(clear, max_rows, progress)
    sanity_checks.check_counted(tally)
    return Rows(sample.events(), sample.n_offered, tally, sanity_checks.outcome_notes(mapper))
