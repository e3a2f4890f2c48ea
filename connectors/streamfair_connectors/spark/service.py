"""The driver: run Spark's jobs, count what they report, and save it once."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from streamfair.config import Config
from streamfair.engine import Runner
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.mappers import make_mappers
from streamfair.engine.service import Show
from streamfair.engine.warnings import ConfigWarnings
from streamfair.errors import InputError, RunError
from streamfair.events import EventMapper, Records
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.state import State
from streamfair.state.store import Store, open_store
from streamfair_connectors.spark.audit import SparkAudit
from streamfair_connectors.spark.counting import BucketCounter
from streamfair_connectors.spark.folders import QUERY, folder_of
from streamfair_connectors.spark.internals import OffsetLog
from streamfair_connectors.spark.jobs import Jobs
from streamfair_connectors.spark.limits import for_spark
from streamfair_connectors.spark.map_task import MapTask, Read
from streamfair_connectors.spark.ordering import Partition, Progress
from streamfair_connectors.spark.session import session
from streamfair_connectors.spark.streaming import MicroBatches
from streamfair_connectors.spark.topics import Topics


class SparkService:
    """A `Runner` whose reading, joining and merging run on Spark. Get one from `SparkService.open`.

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
        audit: bool = False,
        keep_history: bool = True,
    ) -> Iterator[Runner]:
        """Take the state and start Spark, with the options of `Service.open`. An `audit` reads Parquet."""
        config = for_spark(config, audit)
        with ExitStack() as stack:
            store = stack.enter_context(open_store(config.state_path, owner=True))
            checkpointer = Checkpointer(
                config, store, runner="spark", keep_history=keep_history, thin_scores=not audit
            )
            if audit:
                yield SparkAudit(config, master, store, checkpointer, stack)
            else:
                yield cls(config, master, store, checkpointer, stack, follow)

    def __init__(
        self,
        config: Config,
        master: str,
        store: Store,
        checkpointer: Checkpointer,
        stack: ExitStack,
        follow: bool,
    ) -> None:
        self.config = config
        self.mappers: Mapping[str, EventMapper] = make_mappers(config)
        self._follow = follow
        self._salt = store.salt
        self._checkpointer = checkpointer
        self._warnings = ConfigWarnings(self.mappers)
        saved = checkpointer.saved.get("spark", {})
        self._batch: int = saved.get("batch", -1)  # the last one that has been taken
        self._progress = {
            Partition(*partition): Progress(own["watermark"], own["event_time"], own["unconfirmed"])
            for partition, own in saved.get("partitions", {}).items()
        }
        self._counter = BucketCounter(config, checkpointer, self.mappers, saved.get("counter", {}))

        sources = checkpointer.saved.get("sources", {})
        if sources and sources.keys() != self.mappers.keys():
            raise InputError(
                "Spark cannot add [labels] to a running monitor, or take it away. Undo that, or set another "
                "[state] path to count afresh."
            )
        self._topics = Topics(config, self.mappers)
        self._topics.open(sources, follow, stack)
        self._spark = stack.enter_context(session(master, config.name, True, self._topics.secrets))
        self._folder = folder_of(self._spark, config.name, store)
        self._log = OffsetLog(self._folder, QUERY)
        if self._log.last_planned() not in (self._batch, self._batch + 1):
            raise RunError(
                f"{store.path} and Spark's checkpoint at {self._folder.address('.')} do not belong together. "
                "Restore both from one moment, or set another [state] path to count afresh."
            )
        self._jobs = Jobs(self._spark, config, self._folder, saved.get("jobs", {}), audit=False)
        self._checkpoint()

    def run(self, stop: threading.Event | None = None, show: Show | None = None) -> ServiceSnapshot:
        """Work until `stop` is set, or to the end if not following. `show` gets each checkpoint."""

        def on_batch(records: DataFrame, batch: int) -> None:
            if batch > self._batch:
                self._topics.move_past(batch, self._log)
                self._map(records, self._topics.read)
                self._batch = batch
                on_idle()

        def on_idle() -> None:
            self._step()
            self._publish(show, is_last=False)

        batches = MicroBatches(on_batch, on_idle, stop or threading.Event())
        batches.run(self._topics.stream(self._spark), self._folder.address(QUERY), self._follow)
        self._step(is_last=True)
        self._publish(show, is_last=True)
        return self.snapshot

    def _unfinished(self) -> list[Partition]:
        return [partition for partition, n in self._topics.unread().items() if n]

    def _map(self, records: DataFrame, read: Read, resumed: Sequence[Partition] = ()) -> None:
        task = MapTask(self.config, read, self._salt, self._progress, self._unfinished(), resumed)
        reports = self._jobs.map(records, task)
        for report in reports:
            self._progress |= report.progress
        self._counter.add(reports)

    def _step(self, is_last: bool = False) -> None:
        """Join and count whatever no partition with unread records could still come before."""
        unfinished = self._unfinished()
        # A partition's last offsets may hold no records, so no batch need show that it has ended.
        if ended := [key for key, own in self._progress.items() if own.unconfirmed and key not in unfinished]:
            self._map(self._spark.range(0, 1, 1, 1), _no_records, ended)
        behind = [self._progress.get(partition, Progress()) for partition in unfinished]
        self._counter.add(self._jobs.join(min((own.watermark for own in behind), default=np.inf)))

        was_catching_up = self._checkpointer.catching_up
        if not behind:
            self._checkpointer.catching_up = False
        # A backlog need not be in order of time, so what it still holds may need any entry.
        if not self._checkpointer.catching_up:
            self._counter.add(self._jobs.expire(at_once=is_last))
        self._counter.add(self._jobs.compact())

        if behind:
            self._counter.release(min(own.event_time for own in behind))
        elif was_catching_up or is_last or not self._follow:
            # A backlog is counted whole at its end, so that its alerts are not taken for news.
            self._counter.release(np.inf)
        else:
            self._counter.release(None)

    def _publish(self, show: Show | None, is_last: bool) -> None:
        self._topics.refresh()  # before Spark plans its next batch, which will reach these ends if it can
        self._checkpoint()
        self._warnings.check(self.snapshot, is_last)
        if show:
            show(self.snapshot)

    def _checkpoint(self) -> None:
        for name, topic in self._topics.by_source.items():
            self._checkpointer.note_lost(name, topic.gaps)
        lag = {(partition.source, partition.number): n for partition, n in self._topics.unread().items()}
        self.snapshot = self._checkpointer.checkpoint(self._state, lag)
        self._jobs.folders.clean()
        self._topics.commit()

    def _state(self) -> State:
        partitions = {
            tuple(key): {
                "watermark": own.watermark,
                "event_time": own.event_time,
                "unconfirmed": own.unconfirmed,
            }
            for key, own in self._progress.items()
        }
        own = {
            "batch": self._batch,
            "partitions": partitions,
            "counter": self._counter.state(),
            "jobs": self._jobs.state(),
        }
        return {"spark": own, "sources": self._topics.state()}


def _no_records(batches: Iterator[pa.RecordBatch]) -> list[tuple[str, Records]]:
    return []
