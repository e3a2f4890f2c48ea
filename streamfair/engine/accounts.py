"""Account for every record: what became of it, and when the last decision was counted."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair.engine.history import HistoryWriter
from streamfair.events import DropReason, Events, FieldFault
from streamfair.events.reasons import COULD_BE_DENIALS, SET_ASIDE, is_rejected, undecided_of
from streamfair.events.schema import GROUP, TRAIT
from streamfair.results.tally import Tally
from streamfair.state import State

_RECENT = (
    1_000  # records by which a service judges whether it is rejecting most, or setting many fields aside
)
_MIN_RECENT = 10
_MAX_TALLIES = 2_000  # so that junk in a column of groups cannot fill the state


class Accounts:
    """The tallies of records. The methods take single events and merged ones alike."""

    def __init__(
        self, saved: State, history: HistoryWriter | None, wall_clock: Callable[[], float] = time.time
    ) -> None:
        # Of the decisions: counted, duplicate, each drop reason, and each field fault after SET_ASIDE.
        self.tally = Counter[str](saved.get("tally", {}))
        self.joins = Counter[str](saved.get("joins", {}))  # of labels and people: see ServiceSnapshot
        self.last_event_time: float | None = saved.get("last_event_time")
        self.last_read_at: float = saved.get("last_read_at", wall_clock())
        self._recently_rejected: Array = saved.get("recent", np.zeros(0, bool))
        self._recent_faults: Array = saved.get("recent_faults", np.zeros(0, np.uint16))
        self._trait_ages: dict[str, int] = dict(saved.get("trait_ages", {}))  # records since each last came
        self._history = history
        self._wall_clock = wall_clock

    def note_source_records(self, events: Events) -> None:
        """Take all records of the decisions' source, valid or not."""
        reasons = events.drop_reason
        rejected = is_rejected(reasons)
        judged = rejected | (reasons == DropReason.none)  # Skipping a record says nothing of the config.
        self._recently_rejected = _recent(self._recently_rejected, rejected, events, judged)
        for reason in np.unique(reasons[reasons != DropReason.none]).tolist():
            self._note(DropReason(reason).name, events, reasons == reason)
        if rejected.any():
            self._note_undecided(events[np.isin(reasons, COULD_BE_DENIALS)])
        self._note_traits(events)

    def _note_undecided(self, events: Events) -> None:
        for column in events.names(GROUP):
            for group, rows in _rows_by_value(events, column):
                self._note_if_room(undecided_of(column.removeprefix(GROUP)) + (group or ""), events, rows)

    def _note_traits(self, events: Events) -> None:
        columns = events.names(TRAIT)
        if not (columns or self._trait_ages):
            return
        sizes = events.multiplicity
        self._trait_ages = {name: age + int(sizes.sum()) for name, age in self._trait_ages.items()}
        for column in columns:
            for value, rows in _rows_by_value(events, column):
                if value and self._note_if_room(name := f"{column}\n{value}", events, rows):
                    # Events that were merged have no offsets, and no order.
                    n_after = int(rows[::-1].argmax()) if events.has("offset") else 0
                    self._trait_ages[name] = int(sizes[len(sizes) - n_after :].sum())

    def _note_if_room(self, name: str, events: Events, chosen: Array) -> bool:
        if has_room := name in self.tally or len(self.tally) < _MAX_TALLIES:
            self._note(name, events, chosen)
        return has_room

    def note_label_records(self, events: Events) -> None:
        """Take all records of the labels' source. The join accounts for the valid ones."""
        rejected = is_rejected(events.drop_reason)
        skipped = (events.drop_reason != DropReason.none) & ~rejected
        n = events.multiplicity
        self.joins.update(rejected=int(n[rejected].sum()), skipped=int(n[skipped].sum()))

    def note_repeats(self, times: Array, multiplicity: Array | None = None) -> None:
        self._add("duplicate", times, multiplicity)

    def note_counted(self, events: Events, is_new_decision: Array) -> None:
        if not is_new_decision.any():
            return
        self._note("counted", events, is_new_decision)
        faults = events.field_faults
        self._recent_faults = _recent(self._recent_faults, faults, events, is_new_decision)
        for fault in FieldFault(int(np.bitwise_or.reduce(faults))):
            self._note(f"{SET_ASIDE}{fault.name}", events, is_new_decision & (faults & np.uint16(fault) > 0))
        self.last_read_at = self._wall_clock()
        dated = np.flatnonzero(is_new_decision & ~np.isnan(events.time))
        if len(dated):
            self.last_event_time = float(events.time[dated[-1]])

    def _note(self, name: str, events: Events, chosen: Array) -> None:
        self._add(
            name, events.time[chosen], events.multiplicity[chosen] if events.has("multiplicity") else None
        )

    def _add(self, name: str, times: Array, multiplicity: Array | None) -> None:
        if not len(times):
            return
        self.tally[name] += len(times) if multiplicity is None else int(multiplicity.sum())
        if self._history:
            self._history.tally(name, times, multiplicity)

    @property
    def is_rejecting(self) -> bool:
        """Whether most of the recent records were rejected."""
        return len(self._recently_rejected) >= _MIN_RECENT and bool(self._recently_rejected.mean() > 0.5)

    def latest_traits(self, n_decisions: float) -> Tally:
        """The tallies of the traits that have come with so many of the latest decisions."""
        events = Tally(self.tally).events
        n_records = n_decisions * events["read"] / max(events["counted"], 1)
        latest = {name: self.tally[name] for name, age in self._trait_ages.items() if age < n_records}
        return Tally({"counted": round(n_decisions), **latest})

    @property
    def recently_counted(self) -> Tally:
        """The latest decisions, and their fields that were set aside."""
        faults = self._recent_faults
        set_aside = {
            f"{SET_ASIDE}{own.name}": int(np.count_nonzero(faults & np.uint16(own))) for own in FieldFault
        }
        return Tally({"counted": len(faults), **set_aside})

    def state(self) -> State:
        return {
            "tally": dict(self.tally),
            "joins": dict(self.joins),
            "recent": self._recently_rejected,
            "recent_faults": self._recent_faults,
            "trait_ages": self._trait_ages,
            "last_event_time": self.last_event_time,
            "last_read_at": self.last_read_at,
        }


def _rows_by_value(events: Events, column: str) -> Iterator[tuple[str | None, Array]]:
    codes, values = factorize(events.column(column))
    for code, value in enumerate(values):
        if (rows := codes == code).any():
            yield value, rows


def _recent(earlier: Array, values: Array, events: Events, chosen: Array) -> Array:
    """The values of the latest records, after the chosen events have joined them."""
    new = values[chosen]
    if events.has("multiplicity"):  # Merged records have no order, so their proportions stand for them.
        n = events.multiplicity[chosen]
        new = np.repeat(new, np.diff(n.cumsum() * _RECENT // max(n.sum(), _RECENT), prepend=0))
    return np.concatenate([earlier, new[-_RECENT:]])[-_RECENT:]
