"""The audit of a Parquet file or folder on Spark."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from streamfair.config import Config
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.mappers import make_mappers
from streamfair.engine.service import Show
from streamfair.engine.warnings import ConfigWarnings
from streamfair.events import EventMapper
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.state.store import Store
from streamfair_connectors.spark.counting import BucketCounter
from streamfair_connectors.spark.folders import folder_of
from streamfair_connectors.spark.jobs import Jobs
from streamfair_connectors.spark.map_task import MapTask
from streamfair_connectors.spark.pieces import ReadPieces, split_folder
from streamfair_connectors.spark.session import session

_PIECES_PER_CORE = 4  # in one job, after which progress is shown


class SparkAudit:
    """A `Runner` that never resumes. It maps all rows before it joins any, so their order has no say."""

    def __init__(
        self, config: Config, master: str, store: Store, checkpointer: Checkpointer, stack: ExitStack
    ) -> None:
        self.config = config
        self.mappers: Mapping[str, EventMapper] = make_mappers(config)
        self._salt = store.salt
        self._checkpointer = checkpointer
        self._warnings = ConfigWarnings(self.mappers)
        self._counter = BucketCounter(config, checkpointer, self.mappers, {})
        self._spark = stack.enter_context(session(master, config.name, kafka=False))
        folder = folder_of(self._spark, config.name, store)
        stack.callback(folder.delete, ".")
        self._jobs = Jobs(self._spark, config, folder, {}, audit=True)
        self.snapshot = checkpointer.checkpoint(dict, {})

    def run(self, stop: threading.Event | None = None, show: Show | None = None) -> ServiceSnapshot:
        """Count the folder, unless `stop` is set between two jobs. `show` gets the progress."""
        context = self._spark.sparkContext
        wanted = self.mappers["source"].wanted
        pieces = split_folder(Path(self.config.source.options["path"]), wanted, context.defaultParallelism)
        done = 0
        while done < len(pieces):
            if stop and stop.is_set():
                return self.snapshot
            # Executors come and go, so the number of cores is asked for each time.
            numbers = range(done, min(done + _PIECES_PER_CORE * context.defaultParallelism, len(pieces)))
            read = ReadPieces({number: pieces[number] for number in numbers}, wanted)
            rows = self._spark.range(numbers.start, numbers.stop, 1, len(numbers))
            self._counter.add(self._jobs.map(rows, MapTask(self.config, read, self._salt)))
            self._counter.release(np.inf)
            done = numbers.stop
            self._publish(show, sum(piece.n_rows for piece in pieces[done:]))
        self._counter.add(self._jobs.join(np.inf))
        self._counter.release(np.inf)
        self._checkpointer.catching_up = False
        self._publish(show, 0)
        return self.snapshot

    def _publish(self, show: Show | None, n_unread: int) -> None:
        self.snapshot = self._checkpointer.checkpoint(dict, {("source", 0): n_unread})
        self._warnings.check(self.snapshot, finished=not self._checkpointer.catching_up)
        if show:
            show(self.snapshot)
