"""What a pass over a labeled file learns about its rows, whatever the learners decide."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import GroupIndex, members
from streamfair.config import Config
from streamfair.engine import proxies
from streamfair.events import EventMapper, Events
from streamfair.events.schema import CATEGORY
from streamfair.metrics import Counts, EventBatch
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.counts import WIDTH
from streamfair.offline.scan import RandomSample

SORTED = 0.5  # the `clumping` from which rows are taken to be sorted
CLUMPED = 0.15  # and from which it is worth a note
_SURE = 4  # standard errors
_CHUNK = 50_000  # rows that are counted at once


class Choices(NamedTuple):
    """One model's decision on each row, and its score if it has one."""

    decision: Array
    score: Array | None


@dataclass(frozen=True)
class Survey:
    """The counted rows of a file, in the order in which the learners met them, less their features."""

    mapper: EventMapper
    tally: Counter[str]
    label: Array
    stream: Choices  # the file's own decisions and scores; without decisions, each is NO_DECISION
    indexes: Mapping[str, GroupIndex]  # by attribute
    groups: Mapping[str, Array]  # by attribute, each row's place in its index
    categorical: Sequence[str]
    sample: Events  # with the features

    def __len__(self) -> int:
        return len(self.label)

    def count(self, attribute: str, choices: Choices, rows: range, labeled: bool = True) -> Counts:
        """The table of counts of some consecutive rows."""
        index = self.indexes[attribute]
        cells = np.zeros((len(index.names), WIDTH))
        for start in rows[::_CHUNK]:
            part = slice(start, min(start + _CHUNK, rows.stop))
            label = self.label[part] if labeled else np.full_like(self.label[part], NO_LABEL)
            score = None if choices.score is None else choices.score[part]
            EventBatch(choices.decision[part], label, score).add_to(cells, self.groups[attribute][part])
        return Counts.from_rows(index.names, cells, index.declared_keys)

    def clumpings(self) -> dict[str, float]:
        """By column, how strongly equal values stand together."""
        columns = {self.mapper.groups[name].path: self.groups[name] for name in self.mapper.groups}
        fields = self.mapper.fields
        if decided_by := fields.decision or (fields.decides and fields.scored):
            columns[decided_by.path] = self.stream.decision
        if fields.label:
            columns[fields.label.path] = self.label[self.label != NO_LABEL]
        return {path: clumping(codes) for path, codes in columns.items()}


class Surveyor:
    """Gathers a `Survey`, a batch at a time."""

    def __init__(self, config: Config, mapper: EventMapper) -> None:
        spec = config.monitor_spec(config.models[0])
        self._config = config
        self._mapper = mapper
        self._indexes = {name: spec.group_index(name) for name in config.attributes}
        self._groups: dict[str, list[Array]] = {name: [] for name in config.attributes}
        self._outcomes: list[Events] = []
        self._n_categories = Counter[str]()  # by feature
        self._sample = RandomSample(proxies.SAMPLE)

    def add(self, events: Events) -> None:
        for name, parts in self._config.attributes.items():
            rows = self._indexes[name].rows_of(members([events.group(part) for part in parts]))
            self._groups[name].append(rows.astype(np.int16))
        kept = ["drop_reason", *filter(events.has, ("label", "decision", "score"))]
        self._outcomes.append(Events(events.table.select(kept)))
        for path in self._mapper.features:
            self._n_categories[path] += len(events) - events.column(CATEGORY + path).null_count
        self._sample.add(events)

    def finish(self, tally: Counter[str]) -> Survey:
        outcomes = Events.concat(self._outcomes)
        return Survey(
            mapper=self._mapper,
            tally=tally,
            label=outcomes.label,
            stream=Choices(outcomes.decision, outcomes.score if outcomes.has("score") else None),
            indexes=self._indexes,
            groups={name: np.concatenate(parts) for name, parts in self._groups.items()},
            categorical=[path for path, n in self._n_categories.items() if 2 * n > len(outcomes)],
            sample=self._sample.events(),
        )


def clumping(codes: Array) -> float:
    """How much more often than by chance a row repeats the one before: 0 if shuffled, and near 1 if sorted.

    It is Cohen's kappa between neighbours, or 0 where chance could explain it.

    >>> round(clumping(np.repeat([0, 1], 500)), 2), clumping(np.tile([0, 1], 500))
    (1.0, 0.0)
    """
    shares = np.bincount(codes) / max(len(codes), 1)
    by_chance = float(shares @ shares)
    if len(codes) < 2 or by_chance == 1:
        return 0.0
    kappa = (float(np.mean(codes[1:] == codes[:-1])) - by_chance) / (1 - by_chance)
    return kappa if kappa * np.sqrt(len(codes)) > _SURE else 0.0
