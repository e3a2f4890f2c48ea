"""Save everything that must agree in one transaction, and show only what has been saved."""

import logging
import time
from collections.abc import Callable, Mapping

import msgspec

from streamfair.alerts import Blindness, Breach, Transition
from streamfair.config import Config
from streamfair.engine.accounts import Accounts
from streamfair.engine.history import HistoryWriter
from streamfair.engine.monitor_set import MonitorSet, TrackerKey
from streamfair.engine.periods import Periods
from streamfair.errors import InputError
from streamfair.events import Events
from streamfair.metrics import EventBatch
from streamfair.monitor import Snapshot
from streamfair.results.live_unseen import LiveUnseen
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.state import State
from streamfair.state.store import Store

log = logging.getLogger(__name__)


class Checkpointer:
    """Owns what every runner counts: the accounts, the monitors, the history and its periods.

    Parameters
    ----------
    runner
        The name of the runner, if it is not `Service`. Runners keep their offsets and ids in their own ways,
        so a state stays with the one that began it.
    keep_history, thin_scores
        Whether to count by day as well, and whether old days keep only a few quantiles of their scores.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        *,
        runner: str | None = None,
        keep_history: bool = True,
        thin_scores: bool = True,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        saved = store.load()
        if saved and saved["runner"] != runner:
            how = f"with --{saved['runner']}" if saved["runner"] else f"without --{runner}"
            raise InputError(
                f"{config.state_path} was counted {how}, and the two ways keep their offsets and ids apart. "
                "Run it as before, or set another [state] path."
            )
        self._config = config
        self._store = store
        self._runner = runner
        self._thin_scores = thin_scores
        self._wall_clock = wall_clock
        self.periods = Periods(config, saved)
        self._history = None
        if keep_history:
            self._history = HistoryWriter(store, config.timezone, self.periods.earlier_timezones)
        self.accounts = Accounts(saved.pop("accounts", {}), self._history, wall_clock)
        self.monitors = MonitorSet(
            config, saved.pop("monitors", {}), self._history, wall_clock, self.periods.reached
        )
        self.periods.restart_evidence(self.monitors)
        self.note_lost("config", self.periods.carried.losses)
        self.saved = saved  # what is left is the runner's own
        self.catching_up = True  # until the runner has reached the end that its sources had at the start
        self._announcing = False
        self._unexplained: set[tuple[TrackerKey, str]] = set()  # breaches, by their summary

    def count(self, model: str, batch: EventBatch, events: Events) -> None:
        """Count a model's batch. Records are accounted for with the first model's."""
        if model == self._config.models[0]:
            self.accounts.note_counted(events, batch.is_new_decision)
            self.periods.note_counted(events.time[batch.is_new_decision])
        self.monitors.count(model, batch, events)

    def note_lost(self, source: str, losses: list[str]) -> None:
        """Log and journal the sentences that a source has gathered on lost records, and empty its list."""
        while losses:
            text = f"{source}: {losses.pop(0)}"
            log.warning("%s", text)
            if self._history:
                body = {"text": text, "after": self.accounts.last_event_time}
                self._history.note("gap", self._wall_clock(), body)

    def checkpoint(
        self, save_runner: Callable[[], State], lag: Mapping[tuple[str, int], int]
    ) -> ServiceSnapshot:
        """Save in one transaction, inside which `save_runner` writes its tables and returns its state."""
        transitions = self.monitors.drain_transitions()
        with self._store.transaction():
            state = save_runner()
            if self._history:
                self._save_history(self._history, transitions)
            self._store.save(state | self._state())
        snapshot = self._snapshot(lag)
        self.periods.announce()
        self._announce(transitions, snapshot)
        return snapshot

    def _save_history(self, history: HistoryWriter, transitions: list[tuple[TrackerKey, Transition]]) -> None:
        for (model, slice_name), change in transitions:
            body = {"model": model, "slice": slice_name} | msgspec.to_builtins(change)
            history.note("alert", change.at.time or self._wall_clock(), body)
        history.save()
        if self._thin_scores:
            history.thin_old_scores(self.monitors.clock.settled)

    def _state(self) -> State:
        return {
            "runner": self._runner,
            "meaning": self.periods.carried.changes.meaning,
            "changes": self.periods.state(),
            "accounts": self.accounts.state(),
            "monitors": self.monitors.state(),
        }

    def _snapshot(self, lag: Mapping[tuple[str, int], int]) -> ServiceSnapshot:
        unseen = LiveUnseen(
            self._config,
            self.monitors.snapshots(),
            self.monitors.reaches(),
            self.accounts.recently_counted,
            self.accounts.tally_within,
            self.periods.periods,
        )
        return ServiceSnapshot(
            config=self._config,
            snapshots=unseen.added(),
            tally=dict(self.accounts.tally),
            joins=dict(self.accounts.joins),
            lag=lag,
            catching_up=self.catching_up,
            rejecting=self.accounts.is_rejecting,
            last_event_time=self.accounts.last_event_time,
            last_read_at=self.accounts.last_read_at,
            saved_at=self._wall_clock(),
            periods=tuple(self.periods.periods),
            doubts=unseen.doubts,
        )

    def _announce(self, transitions: list[tuple[TrackerKey, Transition]], snapshot: ServiceSnapshot) -> None:
        """A backlog's alerts are not news: at its end, only lasting breaches and blind spots are logged."""
        if self._announcing:
            news = [(key, str(change)) for key, change in transitions]
            news += [(key, f"Breach explained. {own}") for key, own in self._newly_explained(snapshot)]
        elif self.catching_up:
            news = []
        else:
            self._announcing = True
            news = [
                (key, str(Transition("firing", alert.raised, alert)))
                for key, own in snapshot.snapshots.items()
                for alert in _lasting_alerts(own)
            ]
        for key, text in news:
            log.warning("%s: %s", " ".join(key).strip(), text)
        self._unexplained = {(key, own.summary) for key, own in _breaches(snapshot) if not own.explanation}

    def _newly_explained(self, snapshot: ServiceSnapshot) -> list[tuple[TrackerKey, Breach]]:
        """An early alarm can come before there are enough decisions to explain it."""
        explained = ((key, own) for key, own in _breaches(snapshot) if own.explanation)
        return [(key, own) for key, own in explained if (key, own.summary) in self._unexplained]


def _breaches(snapshot: ServiceSnapshot) -> list[tuple[TrackerKey, Breach]]:
    return [(key, breach) for key, own in snapshot.snapshots.items() for breach in own.breaches]


def _lasting_alerts(snapshot: Snapshot) -> list[Breach | Blindness]:
    return [*snapshot.breaches, *snapshot.blind_spots]
