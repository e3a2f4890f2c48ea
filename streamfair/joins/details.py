"""Turn decisions into what is stored of them, and late labels back into events to count."""

from collections.abc import Sequence
from itertools import repeat, zip_longest
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import map_distinct, to_list
from streamfair._columns.values import canonical_key
from streamfair.config import Config
from streamfair.events import Events
from streamfair.events.schema import CATEGORY, GROUP, NO_DECISION, NUMBER
from streamfair.joins.entries import StoredDecision
from streamfair.joins.hashing import person_hashes


class LateLabel(NamedTuple):
    """A label for a decision that has been counted already, or a correction of one."""

    place: int  # in the merged order of the batch
    entry_number: int
    person: bytes | None  # the key
    decision: StoredDecision
    details: tuple[Any, ...]  # the decision's, which loses them if its wait ends later in the batch
    label: int
    previous_label: int


class Details:
    """The columns of a decision that a late label is counted and learned by.

    They are stored by position. The `layout` that names the positions only ever grows, so that decisions
    which were stored under an earlier config stay readable.
    """

    def __init__(self, config: Config, stored_layout: Sequence[str]) -> None:
        features = config.learner.features if config.learner else ()
        self._needed = [
            *(GROUP + name for name in config.groups),
            "slice",
            *(NUMBER + path for path in features),
            *(CATEGORY + path for path in features),
        ]
        self.layout = list(dict.fromkeys(["time", *stored_layout, *self._needed]))
        self._kept = config.labels is not None

    def to_stored(self, decisions: Events) -> list[StoredDecision]:
        def column(name: str) -> Any:
            return to_list(decisions.column(name)) if decisions.has(name) else repeat(None, len(decisions))

        slices: Any = repeat(None)
        if decisions.has("slice"):
            slices = map_distinct(decisions.slice, canonical_key, object).tolist()
        details = zip(*map(column, self.layout), strict=True) if self._kept else repeat(None)
        labels = decisions.label.tolist()
        return list(map(StoredDecision, slices, column("decision"), column("score"), labels, details))

    def to_events(self, labels: Sequence[LateLabel], served_from: int) -> Events:
        """The learner's decisions count only for entries from the number `served_from` on."""
        decisions = [label.decision for label in labels]
        by_position = zip_longest(*(label.details for label in labels))
        stored = dict(zip(self.layout, by_position, strict=False))
        decided_at = np.array(stored["time"], float)
        # A correction goes where its first label went: with the decision, if that label did not come late.
        late = np.array([decision.labeled_at is not None for decision in decisions])
        arrivals = np.array([decision.labeled_at for decision in decisions], float)
        numbers = np.array([label.entry_number for label in labels])
        served = np.array([decision.served_decision for decision in decisions], np.int8)
        columns: dict[str, Any] = {name: stored[name] for name in self._needed if name in stored}
        columns |= {
            "decision": [NO_DECISION if own.decision is None else own.decision for own in decisions],
            "score": np.array([decision.score for decision in decisions], float),
            "label": [label.label for label in labels],
            "previous_label": [label.previous_label for label in labels],
            "key": numbers,
            "late": late,
            "time": np.where(late, arrivals, decided_at),
            "decided_at": decided_at,
            "served_decision": np.where(numbers >= served_from, served, NO_DECISION),
            "served_score": np.array([decision.served_score for decision in decisions], float),
        }
        if any(label.person for label in labels):
            columns["person_hash"] = person_hashes([label.person for label in labels])
        return Events.of(columns)
