"""Test-then-train several learners side by side, through the same mapping and counts as the service."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from streamfair import anomaly
from streamfair._columns.arrays import Array
from streamfair.config import Config, LearnerConfig
from streamfair.engine.connectors import make_source
from streamfair.engine.mappers import make_mappers
from streamfair.engine.shadow import ShadowLearner
from streamfair.events import DropReason, EventMapper, Events
from streamfair.events.schema import CATEGORY
from streamfair.metrics import Counts, Policy, assess
from streamfair.metrics.measures import overall
from streamfair.metrics.windows import Buckets
from streamfair.monitor.tracker import Tracker
from streamfair.offline.sampling import batches
from streamfair.results.figures import by_outcome, by_reason

Table = dict[str, Any]
_POINTS = 60  # along the stream, at most
_GAPS = (
    "demographic_parity_difference",
    "demographic_parity_ratio",
    "equal_opportunity_difference",
    "predictive_equality_difference",
    "equalized_odds_difference",
    "disparate_mistreatment",
)


def _spec(table: Table) -> LearnerConfig:
    own = {key: table[key] for key in LearnerConfig.__struct_fields__ if key in table}
    return LearnerConfig(**own, options={key: value for key, value in table.items() if key not in own})


class _Trial:
    """One learner, with its counts in all and by stretch of the stream."""

    def __init__(self, config: Config, learner: Table) -> None:
        self._table = learner
        config = msgspec.structs.replace(config, learner=_spec(learner))
        self.shadow = ShadowLearner(config, {})
        self._monitor, self._group = Tracker(config.monitor_spec(self.shadow.model, 0)), learner["group"]
        self._stretches, self._stretch, self._seen = Buckets(), 250, 0
        self._base = None
        self._kept: list[list[Array]] = []
        if (
            learner["type"] == "fair-od"
        ):  # its measures need the ranks of all scores, beside the plain detector's
            self._base = ShadowLearner(
                msgspec.structs.replace(config, learner=_spec(learner | {"fairness": None})), {}
            )

    def add(self, events: Events) -> None:
        rows, _ = self.shadow.step(events)
        groups = {name: events.group(name) for name in self._monitor.spec.columns}
        labels = rows.label
        if self._base:  # a flag does not predict the label, so it has no accuracy
            rows = replace(rows, label=np.full_like(labels, -1))
        codes = self._monitor.add(rows, groups)[self._group]
        places, self._seen = self._seen + np.arange(len(rows)), self._seen + len(rows)
        held = self._stretches
        while self._seen > _POINTS * self._stretch:
            self._stretch *= 2
            if len(held.numbers):
                held.cells = np.add.reduceat(held.cells, np.arange(0, len(held.numbers), 2))
                held.numbers = np.arange(len(held.cells))
        held.add(rows, codes, len(self._names), places // self._stretch)
        if self._base and rows.score is not None and (base := self._base.step(events)[0].score) is not None:
            self._kept.append([rows.decision, rows.score, base, labels, codes])

    @property
    def _names(self) -> list[str]:
        return self._monitor.attributes[self._group].groups.names

    def result(self) -> dict[str, Any]:
        snapshot = self._monitor.snapshot()
        policy, names = snapshot.policy, tuple(self._names)
        ends = np.minimum((self._stretches.numbers + 1) * self._stretch, self._seen).tolist()
        result = {
            "settings": {key: value for key, value in self._table.items() if key not in ("name", "features")},
            "uses_group_to_decide": self.shadow.learner.uses_group_to_decide,
            **_headline(self._group, snapshot.counts["all"][self._group], policy),
            "attributes": snapshot.attributes(),
            "trend": [
                {"event": end} | _headline(self._group, Counts.from_rows(names, cells), policy)
                for end, cells in zip(ends, self._stretches.cells, strict=True)
            ],
        }
        if self._kept:
            decisions, scores, base, labels, codes = map(np.concatenate, zip(*self._kept, strict=True))
            group = np.array(self._monitor.attributes[self._group].groups.group_names())[codes]
            outliers = np.array([True, False, None])[labels]
            result["outliers"] = anomaly.assess(
                decisions == 0, scores, group=group, base_scores=base, outliers=outliers
            )
        return result


def _headline(attribute: str, counts: Counts, policy: Policy) -> dict[str, Any]:
    everyone, gaps = overall(counts), assess(attribute, counts, policy)
    shown = {name: everyone[name] for name in ("accuracy", "balanced_accuracy", "selection_rate")}
    return shown | {name: gaps[name] for name in _GAPS}


def evaluate(
    config: Config, learners: Sequence[Table], progress: Callable[[EventMapper, int, int], None]
) -> dict[str, Any]:
    """The figures of each learner, by name. `progress` hears the rows read and the rows still to come.

    Each learner has its headline figures, `attributes` as in an audit, and a `trend`: the headline figures
    of each stretch of the stream, under the number of its last `event`.
    """
    trials = [_Trial(config, learner) for learner in learners]
    mapping = make_mappers(msgspec.structs.replace(config, learner=_spec(learners[0])))["source"]
    source = make_source(config.source, "source", mapping.wanted)
    tally, categorical = Counter[str](), set()
    for records in batches(source):
        events = mapping(records)
        faults = events.drop_reason
        tally.update(
            {DropReason(f).name if f else "counted": int(n) for f, n in enumerate(np.bincount(faults))}
        )
        progress(mapping, tally.total(), sum(source.unread().values()))
        events = events[faults == DropReason.none]
        categorical |= {
            path for path in mapping.features if 2 * events.column(CATEGORY + path).null_count < len(events)
        }
        for trial in trials if len(events) else ():
            trial.add(events)
    progress(mapping, tally.total(), 0)
    return {
        "events": by_outcome(tally),
        "reasons": by_reason(tally),
        "group": learners[0]["group"],
        "features": list(mapping.features),
        "categorical": [path for path in mapping.features if path in categorical],
        "learners": {trial.shadow.model: trial.result() for trial in trials},
    }
