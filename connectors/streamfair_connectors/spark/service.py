"""The driver: run Spark's batches, count what they report, and save it once."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from pyspark.sql import DataFrame

from streamfair.config import Config
from streamfair.config.tables import Labels
from streamfair.engine.monitor_set import MonitorSet, log
from streamfair.engine.service import warn
from streamfair.errors import InputError, RunError
from streamfair.events import EventMapper
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.settings import check_known, known_part
from streamfair.state import State
from streamfair.state.store import Store, translate_errors
from streamfair_connectors.spark.counting import Buckets
from streamfair_connectors.spark.plan import Plan
from streamfair_connectors.spark.session import Folder, session
from streamfair_connectors.spark.sources import ReadTopics, Topic, split_folder, together
from streamfair_connectors.spark.tasks import Lane, MapTask, Read, Report

Show = Callable[[ServiceSnapshot], object]
_TICK = 0.5  # seconds between checkpoints while no batch runs
_SLOW = 60  # seconds without a checkpoint that deserve a word


class Feed(NamedTuple):
    name: str
    mapping: EventMapper


def for_spark(config: Config, kind: str) -> Config:
    """The config less its default last-N window. Refuses what merged counts from a source of `kind` lack."""
    counted = [size for size in config.windows if isinstance(size, int)]
    default = next(field.default for field in msgspec.structs.fields(Config) if field.name == "windows")
    remedies = {
        "a [learner], which has one writer: run it in a process of its own": config.learner is not None,
        f"the window of the last {max(counted, default=0):,} events, since merged counts have no order: "
        'list spans such as "24h"': counted and config.windows is not default,
        "[people]: put the groups in the events": config.people is not None,
        "[dead_letters]: take it out; rejected events are still counted": config.dead_letters is not None,
        f"a [source] whose type is not {kind!r}: for a folder, use `audit --spark`": config.source.get("type")
        != kind,
        "[labels] from anything but a topic beside a topic: put the labels in the events": config.labels
        is not None
        and (kind, config.labels.get("type")) != ("kafka", "kafka"),
    }
    if refused := [remedy for remedy, asked in remedies.items() if asked]:
        raise InputError(f"--spark cannot honour {'. Nor '.join(refused)}.")
    return msgspec.structs.replace(config, windows=tuple(w for w in config.windows if w not in counted))


class SparkService:
    """A `Service` whose reading, joining and merging run on Spark. Get one from `SparkService.open`.

    Spark logs a micro-batch's offsets before it runs. The batch's counts are then saved in one transaction
    with its number, and only after that does Spark mark it done. So after a crash Spark repeats at most
    the last batch, whose number tells whether it is still to be counted.
    """

    @classmethod
    @contextmanager
    def open(
        cls,
        config: Config,
        master: str,
        *,
        follow: bool = True,
        keep_history: bool = True,
        kind: str = "kafka",
    ) -> Iterator["SparkService"]:
        """Take the state and start Spark. `kind` is "file" for the audit of a folder, which never resumes."""
        config = for_spark(config, kind)
        with translate_errors(config.state_path), ExitStack() as stack:
            yield cls(config, master, follow, keep_history, stack)

    def __init__(self, config: Config, master: str, follow: bool, history: bool, stack: ExitStack) -> None:
        self.config, self._follow = config, follow
        self._mappings = mappings = make_mappers(config)
        self.feeds = [Feed(*pair) for pair in mappings.items()]
        self._store = store = stack.enter_context(closing(Store(config.state_path, owner=True)))
        self._ledger = MonitorSet(config, store, history, spark=True)
        sources, saved = self._ledger.saved.get("sources", {}), self._ledger.saved.get("spark", {})
        if sources and sources.keys() != mappings.keys():
            raise InputError(
                "Spark cannot add [labels] to a running monitor, or take it away. Undo that, or set another "
                "[state] path to count afresh."
            )
        self._batch: int = saved.get("batch", -1)
        self._reached: dict[Lane, tuple[float, float]] = saved.get("reached", {})
        self._buckets = Buckets(self._ledger, mappings, saved.get("held"))
        self._topics: dict[str, Topic] = {}
        self._options = {}
        for name in mappings if config.source["type"] == "kafka" else ():
            table, own = getattr(config, name), Labels.__struct_fields__ if name == "labels" else ()
            check_known(table, ["type", *Topic.Options.__struct_fields__, *own], name)
            # The other client would fetch records ahead, and Spark's own is the one that reads.
            options = known_part(table | {"client": "kafka-python"}, Topic.Options, name)
            self._options[name] = options
            self._topics[name] = topic = Topic(options, mappings[name].wanted, f"streamfair-{config.name}")
            stack.callback(topic.close)
            topic.open(sources.get(name, {}).get("positions", {}), {}, follow)
        secrets = [s for o in self._options.values() for s in (o.sasl_password, o.ssl_password) if s]
        self._spark = spark = stack.enter_context(session(master, config.name, bool(self._topics), secrets))
        # Each state has a folder of its own, so that a new one never resumes from an old one's offsets.
        root = spark.conf.get("spark.sql.streaming.checkpointLocation", None) or f"file:{store.path}-spark"
        self._folder = Folder(spark, f"{root}/{config.name}-{hashlib.sha256(store.salt).hexdigest()[:12]}")
        if not self._topics:
            stack.callback(self._folder.delete, ".")
        planned = [int(name) for name in self._folder.names("stream/offsets") if name.isdecimal()]
        if max(planned, default=-1) - self._batch not in (0, 1):
            raise RunError(
                f"{store.path} and Spark's checkpoint at {self._folder / '.'} do not belong together. "
                "Restore both from one moment, or set another [state] path to count afresh."
            )
        self._plan = Plan(spark, config, self._folder, saved.get("plan", {}))
        self._warned: set[str] = set()
        self._rows_left = 0  # of a folder, roughly
        self.view = self._checkpoint()

    def run(self, stop: threading.Event | None = None, show: Show = lambda _: None) -> ServiceSnapshot:
        """Work until `stop` is set, or to the end if not following. `show` gets each checkpoint's view."""
        stop = stop or threading.Event()
        self._stream(stop, show) if self._topics else self._audit(show)
        if self._topics and not self._behind():
            self._buckets.add(self._plan.tidy(final=True))
            self._buckets.release(np.inf)
        self._save(show, done=True)
        return self.view

    def _audit(self, show: Show) -> None:
        context, wanted = self._spark.sparkContext, self._mappings["source"].wanted
        read = split_folder(Path(self.config.source["path"]), wanted, context.defaultParallelism)
        done, total = 0, len(read.pieces)
        while done < total:
            start, done = done, min(done + 4 * context.defaultParallelism, total)  # executors come and go
            own = replace(read, pieces={number: read.pieces[number] for number in range(start, done)})
            self._apply(self._batch + 1, self._spark.range(start, done, 1, done - start), own)
            self._rows_left = self._ledger.tally.total() * (total - done) // done
            self._save(show)

    def _stream(self, stop: threading.Event, show: Show) -> None:
        busy, failures = threading.Lock(), list[BaseException]()

        def take(records: DataFrame, batch: int) -> None:
            with busy:
                if stop.is_set() or failures:
                    raise InterruptedError  # returning would tell Spark that the batch is done
                try:
                    if batch > self._batch:
                        self._move_to(batch)
                        self._apply(batch, records, ReadTopics(self._options))
                        self._save(show)
                except BaseException as error:
                    failures.append(error)
                    raise

        streams = [
            t.stream(self._spark, name, self._mappings[name].wanted) for name, t in self._topics.items()
        ]
        writer = together(streams).writeStream.foreachBatch(take)
        writer = (
            writer.trigger(processingTime="1 second") if self._follow else writer.trigger(availableNow=True)
        )
        query = writer.start(checkpointLocation=self._folder / "stream")
        try:
            while not stop.wait(_TICK) and query.isActive:
                if busy.acquire(blocking=False):
                    try:
                        if not failures:
                            self._release()
                            self._save(show)
                    finally:
                        busy.release()
                elif time.time() > self.view.saved_at + _SLOW and "slow" not in self._warned:
                    self._warned.add("slow")
                    log.warning("A batch is taking over a minute. Check that the cluster has free executors.")
            with busy:  # a batch that has begun is finished
                stopped = stop.is_set()
        except BaseException as error:
            failures.append(error)
            raise
        finally:
            query.stop()
        if failures:
            raise failures[0]
        if not stopped:
            query.awaitTermination()  # it raises what ended the query

    def _move_to(self, batch: int) -> None:
        """Take a batch's end offsets from Spark's log, which has two lines and then one for each source."""
        lines = self._folder.read(f"stream/offsets/{batch}").splitlines()[2:]
        for topic, line in zip(self._topics.values(), lines, strict=True):
            (topic.positions,) = msgspec.json.decode(line, type=dict[str, dict[int, int]]).values()

    def _behind(self) -> list[tuple[float, float]]:
        """How far the partitions with unread records have got, in record time and in event time."""
        lanes = [(name, p) for name, topic in self._topics.items() for p, n in topic.unread().items() if n]
        return [self._reached.get(lane, (-np.inf, -np.inf)) for lane in lanes]

    def _apply(self, batch: int, records: DataFrame, read: Read) -> None:
        turns = {lane: turn for lane, (turn, _) in self._reached.items()}
        reports: list[Report] = self._plan.map(
            batch, records, MapTask(self.config, read, self._store.salt, turns)
        )
        for report in reports:
            self._reached |= report.reached
        # As in the single process, nothing passes a place that a partition with unread records could take.
        reports += self._plan.join(batch, min((turn for turn, _ in self._behind()), default=np.inf))
        self._buckets.add(reports + self._plan.tidy())
        self._batch = batch
        self._release()

    def _release(self) -> None:
        # A backlog is counted whole when its end is reached, so that its alerts are not taken for news.
        live = self._follow and not self._ledger.catching_up
        self._buckets.release(min((when for _, when in self._behind()), default=None if live else np.inf))

    def _save(self, show: Show, done: bool = False) -> None:
        self._ledger.catching_up &= bool(self._behind())
        for topic in self._topics.values():
            topic.refresh()  # before Spark plans its next batch, which will reach these ends if it can
        self.view = self._checkpoint()
        warn(self.view, self._mappings.values(), done, self._warned)
        show(self.view)

    def _checkpoint(self) -> ServiceSnapshot:
        def others() -> State:
            own = {"batch": self._batch, "reached": self._reached, "held": self._buckets.state()}
            sources = {name: {"positions": topic.positions} for name, topic in self._topics.items()}
            return {"spark": own | {"plan": self._plan.state()}, "sources": sources}

        for name, topic in self._topics.items():
            while topic.gaps:
                self._ledger.note_gap(f"{name}: {topic.gaps.pop(0)}")
        lag = {(name, p): n for name, topic in self._topics.items() for p, n in topic.unread().items()}
        view = self._ledger.checkpoint(others, lag or {("source", 0): self._rows_left})
        self._plan.clean()
        for topic in self._topics.values():
            topic.commit(topic.positions)
        return view
