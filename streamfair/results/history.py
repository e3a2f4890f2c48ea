"""Read a period back from the history. It is safe while the service runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any, TypeVar

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.times import UNDATED, day_range, to_date
from streamfair.config.changes import Changes
from streamfair.config.compatibility import fingerprint
from streamfair.config.tables import Config
from streamfair.metrics import Counts
from streamfair.metrics.counts import COLUMNS, RESERVED, UNKNOWN, WIDTH
from streamfair.metrics.shares import spread
from streamfair.metrics.sums import Sums, merge_tables
from streamfair.results.alerts import AlertChange, Firing, still_firing
from streamfair.results.assessment import POOLED, Assessment, Tables
from streamfair.results.periods import Period, latest_restarts, stored_periods
from streamfair.results.shadow import Standing
from streamfair.results.tally import Tally
from streamfair.state import State
from streamfair.state.histograms import merge_histograms
from streamfair.state.history import Days, HistoryTables
from streamfair.state.store import Store, open_store
from streamfair.state.sums import SumsTable

_Part = TypeVar("_Part")  # a slice or a day
_SumsByPart = dict[tuple[str, str, _Part], list[dict[str, Sums]]]  # by model, attribute and part


@dataclass(frozen=True)
class HistoryRange:
    """What was counted from one day to another, both included. Labels stand under their decision's day."""

    config: Config = field(repr=False)
    start: date | None
    end: date | None
    tables: Tables
    days: dict[tuple[str, str], dict[date, Counts]]  # by model and attribute, over all slices
    scores: dict[tuple[str, str], dict[str, Array]]  # the first model's histograms: slice, attribute; group
    scores_are_exact: bool  # False if some of the days keep only a few quantiles of their scores
    tally: dict[str, int]  # of the source's records in the period: counted, duplicate, and each fault
    undated: dict[str, int]  # the same for records with no usable time, which only an open period includes
    lifetime: dict[str, int]  # the same for all records, whatever the period
    joins: dict[str, int]  # as in `ServiceSnapshot`, since the start
    changes: list[AlertChange]  # of alerts, in the period
    earlier_changes: list[AlertChange]
    gaps: list[dict[str, Any]]  # records that were lost and skipped, whenever that was
    offsets: dict[str, dict[int, int]]  # by source and partition, where reading has got to
    fingerprint: str  # of the config
    learner: Standing | None = None
    periods: Sequence[Period] = ()  # the changes to the config on these days
    later_periods: Sequence[Period] = ()
    untried_changes: Sequence[str] = ()  # of `config`, which the monitor has not run with
    # By each change that was the last to give an attribute another meaning, the whole days after it.
    since: Mapping[Period, "HistoryRange"] = field(default_factory=dict)

    @property
    def active_days(self) -> list[date]:
        """The days with events. Without a time field, a single day may only be the day they were read."""
        days = sorted({day for counts in self.days.values() for day in counts})
        return days if self.config.fields.time or len(days) > 1 else []

    @property
    def alerts(self) -> list[dict[str, Any]]:
        """`changes` as JSON-ready data."""
        return [change.to_dict() for change in self.changes]

    @property
    def firing_at_start(self) -> list[Firing]:
        return still_firing(self.earlier_changes)

    def assessment(self) -> Assessment:
        """The period's figures, with the alerts that were firing at its end."""
        undated = _meant_to_count(self.undated)
        tally = replace(Tally.of(self.config, self.tally, self.joins), undated=undated)
        if self.start or self.end:
            tally = replace(tally, undated_share=undated / max(_meant_to_count(self.lifetime), 1))
        firing = still_firing([*self.earlier_changes, *self.changes])
        assessment = Assessment.of(self.config, self.tables, tally, firing, self.learner)
        restarts = latest_restarts(self.periods, self.config)
        since = {
            period: replace(own.assessment(), firing=()).only(restarts[period])
            for period, own in self.since.items()
        }
        return replace(assessment, periods=(*self.periods, *self.later_periods), since=since)

    def to_dict(self) -> dict[str, Any]:
        return self.assessment().to_dict()


def read_history(config: Config, start: date | None = None, end: date | None = None) -> HistoryRange:
    with open_store(config.state_path, owner=False) as store, store.transaction(write=False):
        state = store.load()
        whole = _read_range(config, store, state, start, end)
        later = {
            period: replace(_read_range(config, store, state, period.first_whole_day, end), periods=())
            for period in latest_restarts(whole.periods, config)
            if period.first_whole_day > (start or date.min)
        }
        return replace(whole, since=later)


def _read_range(
    config: Config, store: Store, state: State, start: date | None, end: date | None
) -> HistoryRange:
    within = day_range(start, end)
    changes = Changes(state.get("meaning", {}), config)
    periods, later_periods = _periods(stored_periods(state), start or date.min, end or date.max)
    history = HistoryTables(store.db, COLUMNS)
    spec = config.monitor_spec(config.models[0])
    declared = {name: spec.group_index(name).declared_keys for name in spec.attributes}
    sums_by_slice, sums_by_day = _read_sums(SumsTable(store.db), within)
    tables: dict[tuple[str, str], dict[str, Counts]] = defaultdict(dict)
    for (model, attribute, slice_name), cells in history.read_counts("slice", within).items():
        sums = merge_tables(sums_by_slice[model, attribute, slice_name])
        tables[model, slice_name][attribute] = _counts(cells, declared.get(attribute, frozenset()), sums)
    days: dict[tuple[str, str], dict[date, Counts]] = defaultdict(dict)
    for (model, attribute, day), cells in history.read_counts("day", within).items():
        if day != UNDATED:
            sums = merge_tables(sums_by_day[model, attribute, day])
            counts = _counts(cells, declared.get(attribute, frozenset()), sums)
            days[model, attribute][to_date(day)] = spread(counts)
    scores = history.read_scores(within)
    _file_unsliced(config, tables, scores)
    return HistoryRange(
        config=config,
        start=start,
        end=end,
        # The unknown slice by itself may hold only revisions, which stand for no one and could not be spread.
        tables={key: {name: spread(counts) for name, counts in own.items()} for key, own in tables.items()},
        days=dict(days),
        scores=scores,
        scores_are_exact=not history.has_thinned_scores(within),
        tally=history.read_tallies(within),
        undated=history.read_undated_tallies(),
        lifetime=history.read_tallies(day_range(None, None)),
        joins=state.get("accounts", {}).get("joins", {}),
        changes=_changes(history, state, start, end),
        earlier_changes=_changes(history, state, None, start - timedelta(1))
        if start and start > date.min
        else [],
        gaps=history.read_journal("gap", day_range(None, None)),
        offsets={name: source["positions"] for name, source in state.get("sources", {}).items()},
        fingerprint=fingerprint(config),
        periods=periods,
        later_periods=later_periods,
        untried_changes=changes.texts,
        learner=Standing.from_state(config, state.get("learner", {})) if config.learner else None,
    )


def _periods(periods: Sequence[Period], start: date, end: date) -> tuple[list[Period], list[Period]]:
    """Those that begin on these days, and those that begin later."""
    return [own for own in periods if start <= own.day <= end], [own for own in periods if own.day > end]


def _file_unsliced(
    config: Config,
    tables: dict[tuple[str, str], dict[str, Counts]],
    scores: dict[tuple[str, str], dict[str, Array]],
) -> None:
    """What was counted without slices is the unknown slice beside others, or else the whole."""
    unknown = RESERVED[UNKNOWN]
    names = {slice_name for _, slice_name in tables}
    is_whole = names <= {POOLED, unknown} and (POOLED in names or not config.fields.slices)
    old, new = (unknown, POOLED) if is_whole else (POOLED, unknown)
    for model in [model for model, slice_name in tables if slice_name == old]:
        own = tables.setdefault((model, new), {})
        for name, counts in tables.pop((model, old)).items():
            own[name] = Counts.merge([own[name], counts]) if name in own else counts
    for name in [name for slice_name, name in scores if slice_name == old]:
        groups = scores.setdefault((new, name), {})
        for group, histogram in scores.pop((old, name)).items():
            groups[group] = merge_histograms([groups[group], histogram]) if group in groups else histogram


def _changes(history: HistoryTables, state: State, start: date | None, end: date | None) -> list[AlertChange]:
    trackers = state.get("monitors", {}).get("trackers", {})
    entries = history.read_journal("alert", day_range(start, end))
    return [AlertChange.from_journal(entry).explained(trackers) for entry in entries]


def _meant_to_count(records: dict[str, int]) -> int:
    events = Tally(records).events
    return events["counted"] + events["rejected"]


def _read_sums(table: SumsTable, days: Days) -> tuple[_SumsByPart[str], _SumsByPart[int]]:
    by_slice: _SumsByPart[str] = defaultdict(list)
    by_day: _SumsByPart[int] = defaultdict(list)
    for key, cells in table.read(days):
        sums = {key.name: Sums(*cells)}
        by_slice[key.model, key.attribute, key.slice].append(sums)
        by_day[key.model, key.attribute, key.day].append(sums)
    return by_slice, by_day


def _counts(groups: dict[str, Array], declared: frozenset[str], sums: dict[str, Sums]) -> Counts:
    cells = {name: np.zeros(WIDTH) for name in RESERVED} | groups
    counts = Counts.from_rows(list(cells), np.array(list(cells.values())), declared)
    return replace(counts, sums=sums)
