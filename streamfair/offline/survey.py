"""What a pass over a labeled file learns about its rows, whatever the learners decide."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
from streamfair.metrics.shares import ShareSummer, spread
from streamfair.metrics.sums import merge_tables
from streamfair.offline.scan import RandomSample

SORTED = 0.5  # the `clumping` from which rows are taken to be sorted
CLUMPED = 0.15  # and from which it is worth a note
_SURE = 4  # standard errors
_CHUNK = 50_000  # rows that are counted at once


class Choices(NamedTuple):
    """One model's decision on each row, and its score if it has one."""

    decision: Array
    score: Array | None


class Probable(NamedTuple):
    """The groups of an attribute that has probabilities, and each row's shares in them."""

    attribute: str
    groups: tuple[str, ...]
    shares: Array  # (rows, groups)


@dataclass(frozen=True)
class Survey:
    """The counted rows of a file, in the order in which the learners met them, less their features."""

    mapper: EventMapper
    tally: Counter[str]
    label: Array
    stream: Choices  # the file's own decisions and scores; without decisions, each is NO_DECISION
    indexes: Mapping[str, GroupIndex]  # by attribute
    groups: Mapping[str, Array]  # by attribute, each row's place in its index
    probable: Mapping[str, Probable]  # by each attribute that has probabilities, or crosses one that has
    categorical: Sequence[str]
    sample: Events  # with the features

    def __len__(self) -> int:
        return len(self.label)

    def count(self, attribute: str, choices: Choices, rows: range, labeled: bool = True) -> Counts:
        """The table of counts of some consecutive rows."""
        index = self.indexes[attribute]
        probable = self.probable.get(attribute)
        cells = np.zeros((len(index.names), WIDTH))
        sums = []
        for start in rows[::_CHUNK]:
            part = slice(start, min(start + _CHUNK, rows.stop))
            label = self.label[part] if labeled else np.full_like(self.label[part], NO_LABEL)
            score = None if choices.score is None else choices.score[part]
            shares = None if probable is None else {probable.attribute: probable.shares[part]}
            batch = EventBatch(choices.decision[part], label, score, shares=shares)
            places = self.groups[attribute][part]
            batch.add_to(cells, places)
            if probable:
                summer = ShareSummer(probable.attribute, probable.groups)
                sums.append({summer.name: summer(batch, index.compared[places].astype(np.intp), index.names)})
        counts = Counts.from_rows(index.names, cells, index.declared_keys)
        return spread(replace(counts, sums=merge_tables(sums))) if probable else counts

    def clumpings(self) -> dict[str, float]:
        """By column, how strongly equal values stand together."""
        columns = {}
        for name, group in self.mapper.groups.items():
            if name in self.probable:
                columns[name] = self.probable[name].shares.argmax(1)
            else:
                columns[group.path] = self.groups[name]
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
        self._spec = spec
        self._config = config
        self._mapper = mapper
        self._indexes = {name: spec.group_index(name) for name in config.attributes}
        self._groups: dict[str, list[Array]] = {name: [] for name in config.attributes}
        self._shares: dict[str, list[Array]] = {name: [] for name in spec.probable}
        self._outcomes: list[Events] = []
        self._n_categories = Counter[str]()  # by feature
        self._sample = RandomSample(proxies.SAMPLE)

    def add(self, events: Events) -> None:
        for name, parts in self._config.attributes.items():
            rows = self._indexes[name].rows_of(members([events.group(part) for part in parts]))
            self._groups[name].append(rows.astype(np.int16))
        for name, shares in self._shares.items():
            shares.append(events.shares(name))
        kept = ["drop_reason", *filter(events.has, ("label", "decision", "score"))]
        self._outcomes.append(Events(events.table.select(kept)))
        for path in self._mapper.features:
            self._n_categories[path] += len(events) - events.column(CATEGORY + path).null_count
        self._sample.add(events)

    def finish(self, tally: Counter[str]) -> Survey:
        outcomes = Events.concat(self._outcomes)
        probable = {
            name: Probable(name, groups, np.concatenate(self._shares[name]))
            for name, groups in self._spec.probable.items()
        }
        return Survey(
            mapper=self._mapper,
            tally=tally,
            label=outcomes.label,
            stream=Choices(outcomes.decision, outcomes.score if outcomes.has("score") else None),
            indexes=self._indexes,
            groups={name: np.concatenate(parts) for name, parts in self._groups.items()},
            probable={
                name: probable[part] for name in self._groups if (part := self._spec.probable_part(name))
            },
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
