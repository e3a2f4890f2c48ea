"""Test-then-train several learners side by side, through the same mapping and counts as the service."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfair import anomaly
from streamfair.columns import Array
from streamfair.engine.config import Config, Table
from streamfair.engine.connectors import Source, connect
from streamfair.engine.results import by_outcome, by_reason
from streamfair.engine.sampling import batches
from streamfair.engine.shadow import Shadow
from streamfair.events import Fault, Mapping
from streamfair.events.mapping import CATEGORY, GROUP
from streamfair.metrics import Counts, Policy, assess
from streamfair.metrics.counts import FIRST_GROUP
from streamfair.metrics.measures import overall
from streamfair.metrics.windows import Buckets

_POINTS = 60  # along the stream, at most
_GAPS = (
    "demographic_parity_difference",
    "demographic_parity_ratio",
    "equal_opportunity_difference",
    "predictive_equality_difference",
    "equalized_odds_difference",
    "disparate_mistreatment",
)


class _Trial:
    """One learner, with its counts in all and by stretch of the stream."""

    def __init__(self, config: Config, learner: Table) -> None:
        self._table = learner
        config = msgspec.structs.replace(config, learner=learner)
        self.shadow = Shadow(config, {})
        self._monitor, self._group = config.monitor(self.shadow.model, 0), learner["group"]
        self._stretches, self._stretch, self._seen = Buckets(), 250, 0
        self._base = None
        self._kept: list[list[Array]] = []
        if (
            learner["type"] == "fair-od"
        ):  # its measures need the ranks of all scores, beside the plain detector's
            self._base = Shadow(msgspec.structs.replace(config, learner=learner | {"fairness": None}), {})

    def add(self, events: pa.Table) -> None:
        rows, _ = self.shadow.step(events)
        groups = {
            name: events[GROUP + name]
            for name in self._monitor.attributes
            if GROUP + name in events.column_names
        }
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
                {"event": end} | _headline(self._group, Counts(names, cells), policy)
                for end, cells in zip(ends, self._stretches.cells, strict=True)
            ],
        }
        if self._kept:
            decisions, scores, base, labels, codes = map(np.concatenate, zip(*self._kept, strict=True))
            group = np.array([None] * FIRST_GROUP + list(names[FIRST_GROUP:]))[codes]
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
    config: Config, learners: Sequence[Table], progress: Callable[[Mapping, int, int], None]
) -> dict[str, Any]:
    """The figures of each learner, by name. `progress` hears the rows read and the rows still to come.

    Each learner has its headline figures, `attributes` as in an audit, and a `trend`: the headline figures
    of each stretch of the stream, under the number of its last `event`.
    """
    trials = [_Trial(config, learner) for learner in learners]
    mapping = msgspec.structs.replace(config, learner=learners[0]).mappings()["source"]
    source: Source = connect("sources", config.source, "source", mapping.wanted, None)
    tally, categorical = Counter[str](), set()
    for records in batches(source):
        events = mapping(records)
        faults = events["fault"].to_numpy()
        tally.update({Fault(f).name if f else "counted": int(n) for f, n in enumerate(np.bincount(faults))})
        progress(mapping, tally.total(), sum(source.unread().values()))
        events = events.filter(faults == Fault.none) if faults.any() else events
        categorical |= {
            path for path in mapping.features if 2 * events[CATEGORY + path].null_count < len(events)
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
