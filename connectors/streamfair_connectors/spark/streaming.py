"""Run a streaming query, whose batches and the pauses between them never overlap."""

import logging
import threading
import time
from collections.abc import Callable

from pyspark.sql import DataFrame

log = logging.getLogger(__name__)
_TICK = 0.5  # seconds between calls while no batch runs
_SLOW = 60  # seconds in one batch that deserve a word


class MicroBatches:
    """Calls `on_batch` from Spark's thread, and `on_idle` from the caller's while no batch runs."""

    def __init__(
        self, on_batch: Callable[[DataFrame, int], None], on_idle: Callable[[], None], stop: threading.Event
    ) -> None:
        self._on_batch = on_batch
        self._on_idle = on_idle
        self._stop = stop
        self._busy = threading.Lock()
        self._failure: BaseException | None = None
        self._worked_at = time.monotonic()  # when a batch last ended, or none was running

    def run(self, records: DataFrame, checkpoint: str, follow: bool) -> None:
        """Work until stopped or, without `follow`, to the present end. A batch that has begun is finished."""
        writer = records.writeStream.foreachBatch(self._take)
        writer = writer.trigger(processingTime="1 second") if follow else writer.trigger(availableNow=True)
        query = writer.start(checkpointLocation=checkpoint)
        try:
            self._wait(lambda: query.isActive)
            with self._busy:
                stopped = self._stop.is_set()
        except BaseException as error:
            self._failure = error
            raise
        finally:
            query.stop()
        if self._failure:
            raise self._failure
        if not stopped:
            query.awaitTermination()  # It raises what ended the query.

    def _take(self, records: DataFrame, batch: int) -> None:
        with self._busy:
            if self._stop.is_set() or self._failure:
                raise InterruptedError  # To return would tell Spark that the batch is done.
            try:
                self._on_batch(records, batch)
            except BaseException as error:
                self._failure = error
                raise
            self._worked_at = time.monotonic()

    def _wait(self, is_active: Callable[[], bool]) -> None:
        has_warned = False
        while not self._stop.wait(_TICK) and is_active():
            if self._idle():
                self._worked_at = time.monotonic()
            elif time.monotonic() > self._worked_at + _SLOW and not has_warned:
                has_warned = True
                log.warning("A batch is taking over a minute. Check that the cluster has free executors.")

    def _idle(self) -> bool:
        """Call `on_idle` unless a batch is running."""
        if not self._busy.acquire(blocking=False):
            return False
        try:
            if not self._failure:
                self._on_idle()
        except BaseException as error:
            self._failure = error  # before the lock is free, so that no batch begins
            raise
        finally:
            self._busy.release()
        return True
