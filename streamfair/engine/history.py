"""Gather what is counted between two checkpoints by calendar day, and add it to the history."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.codes import rows_by_code
from streamfair._columns.times import UNDATED, day_numbers
from streamfair.metrics import EventBatch
from streamfair.metrics.buckets import Buckets
from streamfair.metrics.counts import COLUMNS, round_scores
from streamfair.metrics.sum_buckets import SumBuckets
from streamfair.metrics.sums import Sums
from streamfair.monitor.attribute import Grouped
from streamfair.state.histograms import make_histogram
from streamfair.state.history import CountsKey, HistoryTables, JournalKind, ScoresKey
from streamfair.state.store import Store
from streamfair.state.sums import SumsKey, SumsTable

EXACT_SCORE_DAYS = 400  # a year's audit and the month that it takes; older days keep only a few quantiles


class _Table(NamedTuple):
    model: str
    slice: str
    attribute: str


class _Scores(NamedTuple):
    """New decisions' scores, as arrays of one length."""

    day: Array
    row: Array  # of the group
    score: Array
    n: Array


def _scores_of(batch: EventBatch) -> Array | None:
    """What the scoring rate of Local Law 144 is about: the score, or else the amount."""
    if batch.score is None and batch.amount is not None:
        return round_scores(batch.amount)
    return batch.score


class HistoryWriter:
    """Labels, too, are filed under the day of their decision."""

    def __init__(
        self, store: Store, timezone: str, earlier_timezones: Sequence[tuple[float, str]] = ()
    ) -> None:
        self._tables = HistoryTables(store.db, COLUMNS)
        self._sums_table = SumsTable(store.db)
        with store.transaction():
            self._tables.add_missing_columns()
            self._sums_table.create()
        self._timezone = timezone
        self._earlier_timezones = earlier_timezones
        self._group_names: dict[_Table, Sequence[str]] = {}
        self._counts: dict[_Table, Buckets] = defaultdict(Buckets)
        self._sums: dict[_Table, SumBuckets] = {}
        self._scores: dict[_Table, list[_Scores]] = defaultdict(list)
        self._tallies: Counter[tuple[int, str]] = Counter()
        self._journal: list[tuple[int, JournalKind, Mapping[str, Any]]] = []

    def add(
        self,
        key: tuple[str, str],
        batch: EventBatch,
        grouped: Mapping[str, Grouped],
        keep_scores: bool,
    ) -> None:
        """File a batch of one model and slice, as each attribute of its tracker counted it."""
        times = batch.time if batch.decided_at is None else batch.decided_at
        assert times is not None
        days = self._days(times)
        scores = _scores_of(batch) if keep_scores else None
        for name, (rows, summands) in grouped.items():
            table = _Table(*key, name)
            self._group_names[table] = summands.groups
            self._counts[table].add(summands.batch, rows, len(summands.groups), days)
            if names := list(summands.index.summers):
                sums = self._sums.setdefault(table, SumBuckets(summands.index, names))
                sums.add(summands.by_bucket(days))
            if scores is not None:
                n = summands.batch.decision_counts
                scored = (n != 0) & ~np.isnan(scores)
                piece = _Scores(days, rows, scores, n)
                self._scores[table].append(
                    piece if scored.all() else _Scores(*(own[scored] for own in piece))
                )

    def tally(self, name: str, times: Array, multiplicity: Array | None = None) -> None:
        """Add records with these times to a tally."""
        days = self._days(times)
        first = days.min()
        counts = np.bincount(days - first, multiplicity)
        for offset in np.flatnonzero(counts).tolist():
            self._tallies[int(first + offset), name] += int(counts[offset])

    def note(self, kind: JournalKind, time: float, body: Mapping[str, Any]) -> None:
        self._journal.append((self._day(time), kind, body))

    def _day(self, time: float) -> int:
        return int(self._days(np.array([time]))[0])

    def _days(self, times: Array) -> Array:
        """A time keeps the day that it had in the zone of its period, so a late label finds its decision."""
        days = day_numbers(times, self._timezone)
        for until, timezone in reversed(self._earlier_timezones):
            if (earlier := times <= until).any():
                days[earlier] = day_numbers(times[earlier], timezone)
        return days

    def save(self) -> None:
        """Call it in a transaction."""
        for table, buckets in self._counts.items():
            self._save_counts(table, buckets)
        for table, sums in self._sums.items():
            self._save_sums(table, sums)
        for table, pieces in self._scores.items():
            self._save_scores(table, _Scores(*map(np.concatenate, zip(*pieces, strict=True))))
        self._tables.add_tallies(self._tallies)
        for entry in self._journal:
            self._tables.add_journal_entry(*entry)
        for gathered in (self._counts, self._sums, self._scores, self._tallies, self._journal):
            gathered.clear()

    def _save_counts(self, table: _Table, buckets: Buckets) -> None:
        places = np.flatnonzero(buckets.cells.any(-1))
        rows = buckets.rows[places]
        names = self._group_names[table]
        days = buckets.numbers[places].tolist()
        keys = [CountsKey(day, *table, names[row]) for day, row in zip(days, rows.tolist(), strict=True)]
        cells = buckets.cells[places]
        self._tables.add_counts(zip(keys, cells.tolist(), strict=True), width=cells.shape[-1])

    def _save_sums(self, table: _Table, buckets: SumBuckets) -> None:
        for day in buckets.buckets():
            for name, new in buckets.sums(day - 1, day).items():
                key = SumsKey(day, *table, name)
                stored = self._sums_table.read_one(key)
                sums = new if stored is None else Sums.merge([Sums(*stored), new])
                self._sums_table.write(key, sums.keys, sums.values)

    def _save_scores(self, table: _Table, scores: _Scores) -> None:
        names = self._group_names[table]
        owners, _ = factorize(scores.day * len(names) + scores.row)  # one number for each day and group
        for _, own in rows_by_code(owners):
            key = ScoresKey(int(scores.day[own[0]]), table.slice, table.attribute, names[scores.row[own[0]]])
            self._tables.add_scores(key, make_histogram(scores.score[own], scores.n[own]))

    def thin_old_scores(self, now: float) -> None:
        """Bound what is kept of single scores. `now` is the stream's time. Call it in a transaction."""
        if np.isfinite(now):
            self._tables.thin_scores((UNDATED + 1, self._day(now) - EXACT_SCORE_DAYS))
