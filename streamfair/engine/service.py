"""The loop: read, join, decide, count, save."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pyarrow as pa

from streamfair.engine.cases import Cases
from streamfair.engine.config import PRODUCTION, Config
from streamfair.engine.connectors import Sink, connect
from streamfair.engine.feeds import Feed, release
from streamfair.engine.joining import Join
from streamfair.engine.ledger import Ledger, log, rows_of
from streamfair.engine.people import People
from streamfair.engine.privacy import Keys, scrub
from streamfair.engine.store import Store, explained
from streamfair.engine.view import View
from streamfair.events import Fault, Mapping
from streamfair.events.records import REMEDIES
from streamfair.state import State

if TYPE_CHECKING:
    from streamfair.engine.shadow import Shadow

INTERVAL = 0.4  # seconds between checkpoints
_REST = 0.05  # seconds between polls once caught up, so that events come in batches


class Service:
    """One monitor over its sources. Get one from `Service.open`.

    A checkpoint first confirms what was sent to sinks, then saves counts, joins, the learner and the offsets
    in one transaction, and only then commits offsets and shows the new state. After a crash at any point,
    the next run resumes from the last transaction: each event is counted once, and sent at least once.
    """

    @classmethod
    @contextmanager
    def open(
        cls, config: Config, *, follow: bool = True, keep_history: bool = True, commit: bool = True
    ) -> Iterator["Service"]:
        """Take the state and connect. Without `follow`, `run` ends at the sources' present end."""
        with explained(config.state_path), ExitStack() as stack:
            yield cls(config, follow, keep_history, commit, stack)

    def __init__(
        self, config: Config, follow: bool, keep_history: bool, commit: bool, stack: ExitStack
    ) -> None:
        self.config, self._follow = config, follow
        group = f"streamfair-{config.name}" if commit else None
        self.feeds = [Feed(config, name, mapping, group) for name, mapping in config.mappings().items()]
        self._store = store = stack.enter_context(closing(Store(config.state_path, owner=True)))
        self._ledger = ledger = Ledger(config, store, keep_history)
        saved, ledger.saved = ledger.saved, {}
        self._keys = Keys(store)
        self._people = None if config.people is None else People(config, store, self._keys, ledger.joins)
        self._join: Join | None = None
        if config.fields.id:
            joined = saved.get("join", {})
            cases = Cases(store, ledger.joins, config.labels is not None, joined.get("count", 0))
            self._join = Join(config, cases, self._keys, ledger.joins, joined)
            self._join.unordered = not follow and config.source["type"] == "file"
        self._shadow: Shadow | None = None
        if config.learner is not None:
            from streamfair.engine import shadow  # it brings in Numba

            self._shadow = shadow.Shadow(config, saved.pop("learner", {}))
        self._dormant_learner = saved.get("learner", {})
        self._sinks: dict[str, Sink] = {
            name: stack.enter_context(closing(connect("sinks", table, name)))
            for name in ("dead_letters", "output")
            if (table := getattr(config, name)) is not None
        }
        self._resumed = saved.get("sources", {})
        if self._people and saved.get("people") != self._people.names:
            self._resumed.pop("people", None)  # a new attribute is needed for everyone
        for feed in self.feeds:
            resumed = self._resumed.get(feed.name, {})
            stack.callback(feed.source.close)
            feed.source.open(resumed.get("positions", {}), resumed.get("memo", {}), follow)
            feed.dead_letters = None if feed.name == "people" else self._sinks.get("dead_letters")
        self._warned: set[str] = set()
        self.view = self._checkpoint()

    def run(
        self, stop: threading.Event | None = None, show: Callable[[View], object] = lambda _: None
    ) -> View:
        """Work until `stop` is set, or to the end if not following. `show` gets each checkpoint's view."""
        stop = stop or threading.Event()
        due, done = time.monotonic() + INTERVAL, False
        while not done:
            for feed in self.feeds:
                feed.read()
            self._process(release(self.feeds))
            at_end = not any(n for feed in self.feeds for n in feed.source.unread().values())
            self._ledger.catching_up &= not at_end
            done = stop.is_set() or (at_end and not self._follow)
            if at_end and self._join:
                self._join.unordered = False
            if done or time.monotonic() >= due:
                start = time.monotonic()
                self.view = self._checkpoint()
                warn(self.view, [feed.mapping for feed in self.feeds], done, self._warned)
                show(self.view)
                # However large the state is, most of the time goes to counting.
                due = time.monotonic() + max(INTERVAL - _REST, time.monotonic() - start)
            elif at_end:
                stop.wait(_REST)
        return self.view

    def _process(self, released: dict[str, pa.Table]) -> None:
        ledger, valid = self._ledger, {}
        for name, events in released.items():
            faults = events["fault"].to_numpy()
            faults = np.where(
                self._keys.forgotten(events, name == "people"), np.int8(Fault.forgotten), faults
            )
            if name == "people" and self._people:
                self._people.update(events.drop_columns("fault").append_column("fault", pa.array(faults)))
                continue
            usable = faults == Fault.none
            if name == "source":
                ledger.note_faults(faults, events["time"].to_numpy())
            else:
                usable &= events["label"].to_numpy() >= 0
                rejected = int((faults >= Fault.too_large).sum())
                ledger.joins.update(rejected=rejected, skipped=int((~usable).sum()) - rejected)
            if usable.any():
                valid[name] = events if usable.all() else events.filter(usable)
        events = valid.get("source")
        if events is not None and self._people:
            events = self._people.join(events)
        if valid and self._join:
            events, repeated = self._join(events, valid.get("labels"))
            ledger.note("duplicate", repeated)
        if events is None or not len(events):
            return
        if self.config.fields.decides:
            ledger.count(PRODUCTION, rows_of(events), events)
        if self._shadow:
            self._decide(self._shadow, events)

    def _decide(self, shadow: "Shadow", events: pa.Table) -> None:
        rows, events = shadow.step(events)
        assert rows.score is not None
        acted = events["decision"].to_numpy() if self.config.fields.decides else None
        self._ledger.count(shadow.model, replace(rows, acted=acted), events)
        decisions, scores = rows.decision[rows.decided], rows.score[rows.decided]
        if self._join:
            self._join.serve(decisions, scores)
        if (output := self._sinks.get("output")) and len(decisions):
            ids = events["id"].filter(rows.decided).to_pylist()
            for key, decision, score in zip(ids, decisions.tolist(), scores.tolist(), strict=True):
                body = {"id": key, "model": shadow.model, "favorable": bool(decision), "score": score}
                output.send(key.encode(), msgspec.json.encode(body), ())

    def _checkpoint(self) -> View:
        erased = False

        def others() -> State:
            nonlocal erased
            if self._people:
                self._people.save()
            state = {
                "join": self._join.save() if self._join else {},
                "people": self._people.names if self._people else None,
                "learner": self._shadow.state() if self._shadow else self._dormant_learner,
                "sources": self._resumed | {feed.name: feed.state() for feed in self.feeds},
            }
            erased = self._keys.erase(self._ledger.joins)
            return state

        for sink in self._sinks.values():
            sink.flush()
        for feed in self.feeds:
            while feed.source.gaps:
                self._ledger.note_gap(f"{feed.name}: {feed.source.gaps.pop(0)}")
        lag = {(feed.name, partition): n for feed in self.feeds for partition, n in feed.lag().items()}
        view = self._ledger.checkpoint(others, lag)
        if erased:
            scrub(self._store)
        for feed in self.feeds:
            feed.source.commit(feed.positions())
        return replace(view, boundaries=self._shadow.boundaries) if self._shadow else view


def warn(view: View, mappings: Iterable[Mapping], done: bool, warned: set[str]) -> None:
    """Say once what is probably a mistake in the config."""
    warnings = {
        reason: f"Rejecting events as {reason}: {REMEDIES[reason]}. `streamfair check` shows examples."
        for reason in view.reasons
        if reason in REMEDIES
    }
    for mapping in mappings:
        for role, outcomes in mapping.outcomes.items():
            seen = outcomes.seen.total()  # since this process started
            telling = seen >= 1_000 or (done and seen >= view.events["counted"])
            if telling and (absence := outcomes.absence(at_least=3)):
                warnings[role] = absence
    if view.stale:
        warnings[f"stale {view.last_read_at}"] = f"No event for over {view.config.alerts.stale_after}."
    for topic in warnings.keys() - warned:
        log.warning("%s", warnings[topic])
    warned.update(warnings)
