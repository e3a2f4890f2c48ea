"""Amendments change what has been counted of a decision: they label it, correct its label or revise it."""

from collections.abc import Sequence
from itertools import chain, repeat, zip_longest
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import map_distinct, to_list
from streamfair._columns.values import canonical_key, is_null, literal_key
from streamfair.config import Config
from streamfair.events import Events
from streamfair.events.schema import CATEGORY, GROUP, NO_DECISION, NUMBER
from streamfair.joins.entries import JoinEntry, StoredDecision
from streamfair.joins.hashing import KEY_BYTES, person_hashes
from streamfair.metrics.batch import NO_LABEL


class Amendment(NamedTuple):
    """One row to count. It copies what it needs of its decision, which may change later in the batch."""

    place: int  # in the merged order of the batch
    entry: JoinEntry
    decision: StoredDecision
    outcome: int | None
    score: float | None
    details: tuple[Any, ...]
    arrival: float | None  # of the label, if that came late
    label: int
    previous_label: int = NO_LABEL
    revision: int = 0
    overturned: bool = False


def amend(place: int, entry: JoinEntry, of: StoredDecision, label: int, previous_label: int) -> Amendment:
    details = of.details or ()
    return Amendment(place, entry, of, of.decision, of.score, details, of.labeled_at, label, previous_label)


class Details:
    """The columns of a decision that its amendments are counted and learned by.

    They are stored by position. The `layout` that names the positions only ever grows, so that decisions
    which were stored under an earlier config stay readable.
    """

    def __init__(self, config: Config, stored_layout: Sequence[str]) -> None:
        features = config.learner.features if config.learner else ()
        described = list(dict.fromkeys([*features, *config.fields.covariates]))
        groups = [GROUP + name for name in config.groups]
        self._needed = [
            *groups,
            "slice",
            *(NUMBER + path for path in described),
            *(CATEGORY + path for path in described),
        ]
        self.layout = list(dict.fromkeys(["time", *stored_layout, *self._needed]))
        self._group_places = [self.layout.index(name) for name in groups]
        self._covariate_places = [
            (self.layout.index(NUMBER + path), self.layout.index(CATEGORY + path))
            for path in described
            if path not in features
        ]
        self.are_kept = config.labels is not None or config.fields.repeats == "latest"

    def to_stored(self, decisions: Events) -> list[StoredDecision]:
        def column(name: str) -> Any:
            return to_list(decisions.column(name)) if decisions.has(name) else repeat(None, len(decisions))

        slices: Any = repeat(None)
        if decisions.has("slice"):
            slices = map_distinct(decisions.slice, canonical_key, object).tolist()
        details = zip(*map(column, self.layout), strict=True) if self.are_kept else repeat(None)
        labels = decisions.label.tolist()
        return list(map(StoredDecision, slices, column("decision"), column("score"), labels, details))

    def revised(self, old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[Any, ...]:
        """A revision gives the time, the groups and the covariates that it has. The features stay."""
        details = [*old, *repeat(None, len(new) - len(old))]
        if not np.isnan(new[0]):
            details[0] = new[0]
        for place in self._group_places:
            if new[place] is not None:
                details[place] = new[place]
        for number, category in self._covariate_places:
            if new[category] is not None or not is_null(new[number]):
                details[number] = new[number]
                details[category] = new[category]
        return tuple(details)

    def counted_keys(self, details: tuple[Any, ...]) -> list[str | None]:
        """The groups and the covariates, whose change moves a decision to other counts."""
        places = chain(self._group_places, *self._covariate_places)
        return [literal_key(details[place]) if place < len(details) else None for place in places]

    def to_events(self, amendments: Sequence[Amendment], served_from: int) -> Events:
        """The learner's decisions count only for entries from the number `served_from` on."""
        own = dict(zip(Amendment._fields, zip(*amendments, strict=True), strict=True))
        stored = dict(zip(self.layout, zip_longest(*own["details"]), strict=False))
        decided_at = np.array(stored["time"], float)
        # A correction goes where its first label went: with the decision, if that label did not come late.
        late = np.array([arrival is not None for arrival in own["arrival"]])
        numbers = np.array([entry.number for entry in own["entry"]])
        served = np.array([decision.served_decision for decision in own["decision"]], np.int8)
        columns: dict[str, Any] = {name: stored[name] for name in self._needed if name in stored}
        columns |= {
            "decision": np.nan_to_num(np.array(own["outcome"], float), nan=NO_DECISION).astype(np.int8),
            "score": np.array(own["score"], float),
            "label": own["label"],
            "previous_label": own["previous_label"],
            "key": numbers,
            "late": late,
            "time": np.where(late, np.array(own["arrival"], float), decided_at),
            "decided_at": decided_at,
            "served_decision": np.where(numbers >= served_from, served, NO_DECISION),
            "served_score": np.array([decision.served_score for decision in own["decision"]], float),
        }
        if any(people := [entry.person and entry.person[:KEY_BYTES] for entry in own["entry"]]):
            columns["person_hash"] = person_hashes(people)
        if any(own["revision"]):
            columns |= {"revision": own["revision"], "overturned": own["overturned"]}
        return Events.of(columns)
