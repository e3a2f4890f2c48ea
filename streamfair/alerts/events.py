"""Events as the alerts hold them: all that the tests need to know, and no more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.measures import Measures
from streamfair.alerts.records import Moment
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import FIRST_VISIT
from streamfair.metrics.counts import UNKNOWN
from streamfair.state import State


def known_times(batch: EventBatch) -> Array:
    """The events' times, with 0 for unknown."""
    return np.zeros(len(batch)) if batch.time is None else np.where(np.isnan(batch.time), 0, batch.time)


class Stamps(NamedTuple):
    """Where some events stand in the stream."""

    event: Array
    time: Array  # 0 is unknown
    multiplicity: Array | None  # for merged counts, which all stand at the end of their bucket

    @classmethod
    def after(cls, n_before: int, time: Array, multiplicity: Array | None) -> "Stamps":
        """The stamps of events that follow `n_before` others."""
        if multiplicity is None:
            return cls(np.arange(n_before + 1, n_before + 1 + len(time)), time, None)
        end = np.full(len(time), n_before + multiplicity.sum())
        return cls(end, np.full(len(time), time.max(initial=0)), multiplicity)

    def select(self, which: Array | slice) -> "Stamps":
        multiplicity = None if self.multiplicity is None else self.multiplicity[which]
        return Stamps(self.event[which], self.time[which], multiplicity)

    def moment(self, row: int) -> Moment:
        return Moment.at(self.event[row], self.time[row])


@dataclass(frozen=True)
class AlertEvents:
    """Decisions and first labels. Corrections are no evidence, and are left out."""

    groups: Mapping[str, Array]  # by attribute, each event's row
    kind: Array  # a row of `KINDS`
    production_kind: Array  # the same for the decision in force, on which a label depends
    time: Array  # 0 is unknown
    decision_visit: Array  # as in `EventBatch`
    label_visit: Array
    measures: Measures | None = field(default=None, kw_only=True)  # if any rule is on an estimate

    @classmethod
    def of(cls, batch: EventBatch, groups: Mapping[str, Array], measures: Measures | None) -> "AlertEvents":
        kind = production_kind = batch.kinds()
        if batch.production_decision is not None:
            production_kind = replace(batch, decision=batch.production_decision).kinds()
        first_visits = np.full(len(batch), FIRST_VISIT, np.int8)
        events = cls(
            kind=kind,
            production_kind=production_kind,
            time=known_times(batch),
            decision_visit=first_visits if batch.decision_visit is None else batch.decision_visit,
            label_visit=first_visits if batch.label_visit is None else batch.label_visit,
            groups={name: rows.astype(np.int16) for name, rows in groups.items()},
            measures=measures,
        )
        may_amend = batch.previous_label is not None or batch.revision is not None
        return events[batch.is_original] if may_amend else events

    @classmethod
    def concat(cls, parts: Sequence["AlertEvents"]) -> "AlertEvents":
        if len(parts) == 1:
            return parts[0]
        columns = map(np.concatenate, zip(*(part._columns() for part in parts), strict=True))
        groups = {name: np.concatenate([part.groups[name] for part in parts]) for name in parts[0].groups}
        measured = [part.measures for part in parts if part.measures]
        return replace(cls(groups, *columns), measures=Measures.concat(measured) if measured else None)

    def _columns(self) -> list[Array]:
        return [self.kind, self.production_kind, self.time, self.decision_visit, self.label_visit]

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, which: Array | slice) -> "AlertEvents":
        groups = {name: rows[which] for name, rows in self.groups.items()}
        events = AlertEvents(groups, *(column[which] for column in self._columns()))
        return replace(events, measures=self.measures[which]) if self.measures else events

    def state(self) -> State:
        return {
            "kind": self.kind,
            "production_kind": self.production_kind,
            "time": self.time,
            "decision_visit": self.decision_visit,
            "label_visit": self.label_visit,
            "groups": dict(self.groups),
        }

    @classmethod
    def from_state(cls, state: State, attributes: Sequence[str]) -> "AlertEvents":
        """In an attribute that the state lacks, every group is unknown."""
        unknown = np.full(len(state["kind"]), UNKNOWN, np.int16)
        return cls(
            kind=state["kind"],
            production_kind=state["production_kind"],
            time=state["time"],
            decision_visit=state["decision_visit"],
            label_visit=state["label_visit"],
            groups={name: state["groups"].get(name, unknown) for name in attributes},
        )
