"""The loop: read, process, save."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from streamfair.config import Config
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.connectors import Receiver, Source, make_sink, make_source
from streamfair.engine.mappers import make_mappers, make_readers
from streamfair.engine.ordering import OrderedSource, release
from streamfair.engine.pipeline import Pipeline
from streamfair.engine.sorting import SortedSource, counts_only_kinds, needs_sorting
from streamfair.engine.warnings import ConfigWarnings
from streamfair.events import EventMapper, Events
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.state import State
from streamfair.state.store import open_store

INTERVAL = 0.35  # seconds between checkpoints
REST = 0.05  # seconds between polls once caught up, so that events come in batches
SUMS_STEP = 50_000  # events of a backlog that are counted at once, where each batch costs much

Show = Callable[[ServiceSnapshot], object]


class Runner(Protocol):
    """Something that counts a config's sources into its state: `Service`, or one that runs on a cluster."""

    config: Config
    mappers: Mapping[str, EventMapper]
    snapshot: ServiceSnapshot  # of the last checkpoint

    def run(self, stop: threading.Event | None = None, show: Show | None = None) -> ServiceSnapshot:
        """Work until `stop` is set, or to the end if not following. `show` gets each checkpoint."""


class Service:
    """One monitor over its sources, in one process. Get one from `Service.open`.

    A checkpoint first confirms what was sent to sinks, then saves counts, joins, the learner and the offsets
    in one transaction, and only then commits offsets and shows the new state. After a crash at any point,
    the next run resumes from the last transaction: each event is counted once, and sent at least once.
    """

    @classmethod
    @contextmanager
    def open(
        cls, config: Config, *, follow: bool = True, audit: bool = False, keep_history: bool = True
    ) -> Iterator["Service"]:
        """Take the state and connect.

        Without `follow`, the work ends at the sources' present end. An `audit` counts finished sources into a
        state that is thrown away: it commits no offset, and its result does not depend on the order of rows.
        """
        with ExitStack() as stack:
            yield cls(config, stack, follow=follow and not audit, audit=audit, keep_history=keep_history)

    def __init__(
        self, config: Config, stack: ExitStack, follow: bool, audit: bool, keep_history: bool
    ) -> None:
        self.config = config
        self.mappers: Mapping[str, EventMapper] = make_mappers(config)
        self.finished = False  # whether it has reached the end of sources that it does not follow
        self._follow = follow
        self._checkpoint_due = 0.0
        # The people of a step are joined before its decisions, so with people a step stays one poll.
        self._least_step = SUMS_STEP if _has_costly_sums(config) and config.people is None else 0
        self._is_audit = audit
        group = None if audit else f"streamfair-{config.name}"
        readers = make_readers(config, self.mappers)
        may_merge = audit and counts_only_kinds(config)
        self.sources: Mapping[str, Source] = {
            name: make_source(table, name, replace(readers[name].wanted, may_merge=may_merge), group)
            for name, table in config.sources.items()
        }
        store = stack.enter_context(open_store(config.state_path, owner=True))
        if audit:
            store.skip_syncs()
        self._checkpointer = Checkpointer(config, store, keep_history=keep_history, thin_scores=not audit)
        self._sinks = {
            name: stack.enter_context(closing(make_sink(table, name))) for name, table in config.sinks.items()
        }
        self._pipeline = Pipeline(
            config, store, self._checkpointer, self.mappers["source"], self._sinks.get("output")
        )
        self._saved_sources = self._sources_to_resume(self._checkpointer.saved)
        self._sources: list[OrderedSource] = []
        for name, source in self.sources.items():
            saved = self._saved_sources.get(name, {})
            stack.callback(source.close)
            if isinstance(source, Receiver):
                source.keep_at(Path(f"{store.path}-{name}-spool"))
            source.open(saved.get("positions", {}), saved.get("memo", {}), follow)
            reader = readers[name]
            dead_letters = self._sinks.get("dead_letters") if reader.wanted.forwarded else None
            if audit and needs_sorting(config) and name != "people":
                self._sources.append(SortedSource(name, source, self.mappers[name], dead_letters))
            else:
                self._sources.append(OrderedSource(name, source, reader, dead_letters))
        self._warnings = ConfigWarnings(self.mappers)
        self.checkpoint()

    def _sources_to_resume(self, saved: State) -> State:
        sources = dict(saved.get("sources", {}))
        people = self._pipeline.people
        if people and saved.get("people") != people.attributes:
            sources.pop("people", None)  # A new attribute is needed for everyone, so all are read again.
        return sources

    def run(
        self,
        stop: threading.Event | None = None,
        show: Show | None = None,
        rest: Callable[[ServiceSnapshot], bool] | None = None,
    ) -> ServiceSnapshot:
        """Work until `stop` is set, or to the end if not following. `show` gets each checkpoint.

        Then `rest` may sleep, and says whether it did. What came meanwhile is saved once it is read.
        """
        stop = stop or threading.Event()
        has_rested = rest is not None
        while True:
            has_more = self.step()
            is_last = self.finished or stop.is_set()
            if is_last or time.monotonic() >= self._checkpoint_due or (has_rested and not has_more):
                self._save_and_show(show, is_last)
                has_rested = rest is not None and rest(self.snapshot)
                if has_rested:
                    self._checkpoint_due = time.monotonic() + INTERVAL
                elif rest is not None and has_more and stop.is_set():
                    break  # It was waiting for its turn with all saved, and many others may have to stop too.
            elif not has_more:
                stop.wait(REST)
            if is_last:
                break
        return self.snapshot

    def _save_and_show(self, show: Show | None, is_last: bool) -> None:
        self.checkpoint()
        if not self._is_audit:  # An audit's result says the same.
            self._warnings.check(self.snapshot, is_last)
        if show:
            show(self.snapshot)

    def step(self) -> bool:
        """Poll the sources, and process the events that are due. Returns whether more wait."""
        polls = [self._poll()]
        while polls[-1] and _size(polls) < self._least_step and not all(own.at_end for own in self._sources):
            polls.append(self._poll())
        names = dict.fromkeys(name for poll in polls for name in poll)
        parts = {name: [poll[name] for poll in polls if name in poll] for name in names}
        self._pipeline.process({name: Events.concat(own) for name, own in parts.items()})
        at_end = all(source.at_end for source in self._sources)
        if at_end:
            self._checkpointer.catching_up = False
            self.finished = not self._follow
            if self._is_audit:
                self._pipeline.give_up_on_halves()
        return not at_end

    def _poll(self) -> dict[str, Events]:
        # People are polled last, so that whoever was sent before a decision is known in the same step.
        for source in reversed(self._sources):
            source.read()
        return release(self._sources)

    def checkpoint(self) -> None:
        """Save all that has been processed, and make it the `snapshot`."""
        started = time.monotonic()
        for source in self._sources:
            source.settle()
        for sink in self._sinks.values():
            sink.flush()
        for source in self._sources:
            self._checkpointer.note_lost(source.name, source.source.gaps)
        lag = {(source.name, number): n for source in self._sources for number, n in source.lag().items()}
        snapshot = self._checkpointer.checkpoint(self._save, lag)
        self._pipeline.erasures.finish()
        for source in self._sources:
            source.source.commit(source.positions())
        if shadow := self._pipeline.shadow:
            snapshot = replace(snapshot, boundaries=shadow.boundaries, learner=shadow.standing)
        self.snapshot = snapshot
        # However large the state is, at least half of the time goes to counting.
        self._checkpoint_due = time.monotonic() + max(INTERVAL, time.monotonic() - started)

    def _save(self) -> State:
        sources = {
            source.name: source.state() | {"unread": sum(source.lag().values())} for source in self._sources
        }
        return self._pipeline.save() | {"sources": self._saved_sources | sources}


def _has_costly_sums(config: Config) -> bool:
    """Context, amounts and probabilities each update tables of sums in every window, for every batch."""
    fields = config.fields
    return bool(fields.context or fields.amounts or any(own.probabilities for own in config.groups.values()))


def _size(polls: Iterable[Mapping[str, Events]]) -> int:
    return sum(len(events) for poll in polls for events in poll.values())
