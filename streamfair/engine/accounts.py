"""Account for every record: what became of it, and when the last decision was counted."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.codes import rows_by_code
from streamfair.engine.history import HistoryWriter
from streamfair.engine.recent_tallies import RecentTallies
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
        self._recent_tallies = RecentTallies(saved.get("recent_tallies", {}), self.tally["counted"])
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
        self._recent_tallies.settle(self.tally["counted"])
        if by_name := [*_undecided_rows(events, rejected), *_trait_rows(events)]:
            valid = np.where(reasons == DropReason.none, events.multiplicity, 0)
            self._note_by_name(by_name, events, valid)

    def _note_by_name(self, by_name: Iterable[tuple[str, Array]], events: Events, valid: Array) -> None:
        """Tally rows under names that come from the data. `valid` has the decisions that each row brings."""
        n_before = valid.cumsum() - valid
        n_valid = int(valid.sum())
        for name, rows in by_name:
            if name not in self.tally and len(self.tally) >= _MAX_TALLIES:
                continue
            self._note(name, events, rows)
            sizes = events.multiplicity[rows]
            if events.has("offset"):
                self._recent_tallies.note(name, n_before[rows], sizes)
            else:  # Merged records have no order, so they are spread evenly.
                places = np.linspace(0, n_valid, _RECENT, endpoint=False)
                self._recent_tallies.note(name, places, np.full(_RECENT, sizes.sum() / _RECENT))
        self._recent_tallies.pass_over(n_valid)

    def note_label_records(self, events: Events) -> None:
        """Take all records of the labels' source. The join accounts for the valid ones."""
        rejected = is_rejected(events.drop_reason)
        skipped = (events.drop_reason != DropReason.none) & ~rejected
        n = events.multiplicity
        self.joins.update(rejected=int(n[rejected].sum()), skipped=int(n[skipped].sum()))
        self._note_by_name(_trait_rows(events), events, np.zeros(len(events), int))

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

    def tally_within(self, n_decisions: float) -> Tally:
        """The traits, and the rejections by group, that came with so many of the latest decisions."""
        self._recent_tallies.settle(self.tally["counted"])
        return Tally({"counted": round(n_decisions), **self._recent_tallies.within(n_decisions)})

    @property
    def recently_counted(self) -> Tally:
        """The latest decisions, and their fields that were set aside."""
        faults = self._recent_faults
        set_aside = {
            f"{SET_ASIDE}{own.name}": int(np.count_nonzero(faults & np.uint16(own))) for own in FieldFault
        }
        return Tally({"counted": len(faults), **set_aside})

    def state(self) -> State:
        self._recent_tallies.settle(self.tally["counted"])
        return {
            "tally": dict(self.tally),
            "joins": dict(self.joins),
            "recent": self._recently_rejected,
            "recent_faults": self._recent_faults,
            "recent_tallies": self._recent_tallies.state(),
            "last_event_time": self.last_event_time,
            "last_read_at": self.last_read_at,
        }


def _undecided_rows(events: Events, rejected: Array) -> Iterator[tuple[str, Array]]:
    """The name of each group's tally of the records that could be its denials, with their rows."""
    rows = np.flatnonzero(rejected)
    rows = rows[np.isin(events.drop_reason[rows], COULD_BE_DENIALS)]
    for column in events.names(GROUP) if len(rows) else ():
        for group, own in _rows_by_value(events.column(column).take(rows)):
            yield undecided_of(column.removeprefix(GROUP)) + (group or ""), rows[own]


def _trait_rows(events: Events) -> Iterator[tuple[str, Array]]:
    for column in events.names(TRAIT):
        for value, rows in _rows_by_value(events.column(column)):
            if value:
                yield f"{column}\n{value}", rows


def _rows_by_value(column: pa.ChunkedArray) -> list[tuple[str | None, Array]]:
    codes, values = factorize(column)
    return [(values[code], rows) for code, rows in rows_by_code(codes)]


def _recent(earlier: Array, values: Array, events: Events, chosen: Array) -> Array:
    """The values of the latest records, after the chosen events have joined them."""
    new = values[chosen]
    if events.has("multiplicity"):  # Merged records have no order, so their proportions stand for them.
        n = events.multiplicity[chosen]
        new = np.repeat(new, np.diff(n.cumsum() * _RECENT // max(n.sum(), _RECENT), prepend=0))
    return np.concatenate([earlier, new[-_RECENT:]])[-_RECENT:]
