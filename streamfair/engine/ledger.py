"""Everything that is counted: the monitors of all models and slices, the tallies and the history."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfair.columns import Array, translate
from streamfair.engine.config import Config
from streamfair.engine.history import History
from streamfair.engine.meaning import reconcile
from streamfair.engine.store import Store
from streamfair.engine.view import View
from streamfair.errors import InputError
from streamfair.events import Fault
from streamfair.events.mapping import GROUP
from streamfair.metrics import Rows
from streamfair.metrics.counts import FIRST_GROUP
from streamfair.metrics.groups import Groups
from streamfair.monitor import Monitor
from streamfair.state import State

MAX_SLICES = 100
_RECENT = 1_000  # records by which a service judges whether it is rejecting most
log = logging.getLogger("streamfair")


def rows_of(events: pa.Table, **given: Array) -> Rows:
    """The rows that mapped events stand for, with `given` in place of their own columns."""
    names = [name for name in Rows.__dataclass_fields__ if name in events.column_names and name not in given]
    return Rows(**{name: events[name].to_numpy() for name in names}, **given)


class Ledger:
    """Counts events, and saves the counts together with whatever else must agree with them."""

    def __init__(self, config: Config, store: Store, keep_history: bool = True, spark: bool = False) -> None:
        self.config, self._store = config, store
        self.saved = saved = store.load()
        if saved and spark != ("spark" in saved):
            raise InputError(
                f"{config.state_path} was counted {'without' if spark else 'with'} --spark, and the two ways "
                "keep their offsets and ids apart. Run it as before, or set another [state] path."
            )
        self._meaning = reconcile(saved.get("meaning", {}), config)
        self.tally = Counter[str](saved.get("tally", {}))
        self.joins = Counter[str](saved.get("joins", {}))
        self.catching_up = True
        self._history = History(store, config.timezone) if keep_history else None
        self._recent: Array = saved.get("recent", np.zeros(0, bool))
        self._last_event_time: float | None = saved.get("last_event_time")
        self._last_read_at: float = saved.get("last_read_at", time.time())
        self._slices = Groups(saved.get("slices", ()), MAX_SLICES)
        self._monitors: dict[tuple[str, str], Monitor] = {}
        self._models = config.models
        self._dormant = dict(saved.get("monitors", {}))  # those of a removed learner wait for its return
        for key in [key for key in self._dormant if key[0] in self._models]:
            self._monitor(*key).restore(self._dormant.pop(key))
        for model in () if config.fields.slices else self._models:
            self._monitor(model, "")
        self._delivering = False

    def _monitor(self, model: str, part: str) -> Monitor:
        if (model, part) not in self._monitors:
            # The n-th slice to appear gets 1 / (n (n + 1)) of the false-alarm budget, and those add up to 1.
            n = 1 + sum(name == model for name, _ in self._monitors)
            share = 1 / (n * (n + 1)) if part else 1
            self._monitors[model, part] = self.config.monitor(model, share / len(self._models))
        return self._monitors[model, part]

    def note_faults(self, faults: Array, times: Array, weights: Array | None = None) -> None:
        """Take the fault, or none, of each record of the source."""
        telling = (faults == Fault.none) | (faults >= Fault.too_large)
        judged = faults[telling]
        if weights is not None:  # merged records have no order, so their proportions stand for them
            shares = weights[telling] * _RECENT // max(weights[telling].sum(), _RECENT)
            judged = np.repeat(judged, shares)
        self._recent = np.concatenate([self._recent, judged[-_RECENT:] > 0])[-_RECENT:]
        for fault in filter(None, np.flatnonzero(np.bincount(faults)).tolist()):
            self.note(
                Fault(fault).name,
                times[faults == fault],
                None if weights is None else weights[faults == fault],
            )

    def note(self, name: str, times: Array, weights: Array | None = None) -> None:
        """Add records with these times to a tally."""
        if len(times):
            self.tally[name] += len(times) if weights is None else int(weights.sum())
            if self._history:
                self._history.tally(name, times, weights)

    def note_gap(self, text: str) -> None:
        log.warning(text)
        if self._history:
            self._history.note("gap", time.time(), {"text": text, "after": self._last_event_time})

    def count(self, model: str, rows: Rows, events: pa.Table) -> None:
        """Count a model's rows, whose groups and slices are in `events`."""
        first = model == self._models[0]
        if first and rows.time is not None and rows.decided.any():
            times = rows.time[rows.decided]
            self.note("counted", times, None if rows.weight is None else rows.weight[rows.decided])
            self._last_event_time, self._last_read_at = float(times[-1]), time.time()
        parts = [("", rows, events)]
        if self.config.fields.slices:
            codes = translate(events["slice"], self._slices.__getitem__, np.intp)
            groups = events.select([GROUP + name for name in self.config.groups])
            members = [(code, np.flatnonzero(codes == code)) for code in dict.fromkeys(codes.tolist())]
            parts = [(self._slices.names[code], rows[own], groups.take(own)) for code, own in members]
        for part, own, table in parts:
            monitor = self._monitor(model, part)
            places = monitor.add(own, {name: table[GROUP + name] for name in self.config.groups})
            if self._history:
                self._history.add(model, part, monitor, own, places, histogram=first)

    def checkpoint(self, others: Callable[[], State], lag: Mapping[tuple[str, int], int]) -> View:
        """Save in one transaction, inside which `others` writes its tables and returns its state."""
        changes = [
            (key, change) for key, monitor in self._monitors.items() for change in monitor.drain_transitions()
        ]
        with self._store.transaction():
            state = others()
            if self._history:
                for (model, part), change in changes:
                    body: dict[str, Any] = {"model": model, "slice": part} | msgspec.to_builtins(change)
                    self._history.note("alert", change.at.time or time.time(), body)
                self._history.save()
            self._store.save(state | self._state())
        view = self._view(lag)
        news = [(key, str(change)) for key, change in changes] if self._delivering else []
        if not (self._delivering or self.catching_up):
            self._delivering = True
            news = [
                (key, f"Breach firing. {b}") for key, shot in view.snapshots.items() for b in shot.breaches
            ]
        for key, text in news:
            log.warning("%s: %s", " ".join(key).strip(), text)
        return view

    def _state(self) -> State:
        return {
            "meaning": self._meaning,
            "tally": dict(self.tally),
            "joins": dict(self.joins),
            "recent": self._recent,
            "last_event_time": self._last_event_time,
            "last_read_at": self._last_read_at,
            "slices": self._slices.names[FIRST_GROUP:],
            "monitors": self._dormant | {key: monitor.state() for key, monitor in self._monitors.items()},
        }

    def _view(self, lag: Mapping[tuple[str, int], int]) -> View:
        snapshots = {key: monitor.snapshot() for key, monitor in self._monitors.items()}
        for (model, part), snapshot in snapshots.items():
            snapshots[model, part] = replace(
                snapshot, selective=snapshots.get((self._models[0], part), snapshot).selective
            )
        return View(
            self.config,
            snapshots,
            dict(self.tally),
            dict(self.joins),
            lag,
            self.catching_up,
            rejecting=len(self._recent) >= 10 and bool(self._recent.mean() > 0.5),
            last_event_time=self._last_event_time,
            last_read_at=self._last_read_at,
            saved_at=time.time(),
            boundaries={},
        )
