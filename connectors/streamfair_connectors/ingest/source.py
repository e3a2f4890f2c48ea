"""A spool as a source with one partition."""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from logging import getLogger
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from werkzeug.exceptions import HTTPException

from streamfair._columns.times import duration
from streamfair.errors import InputError, RunError
from streamfair.events import Records, Wanted
from streamfair.settings import Settings
from streamfair.state import State
from streamfair_connectors.ingest.messages import MAX_BODY, Message, read_messages
from streamfair_connectors.ingest.spool import Batch, Receipt, Spool

log = getLogger(__name__)

_SHORTEST_TOKEN = 16
_GAP_EVERY = 3_600  # seconds between two notes that POSTs were turned away


class HttpOptions(Settings, frozen=True):
    """The keys of an HTTP source."""

    token: str | None = None
    spool_mib: Annotated[float, msgspec.Meta(gt=0)] = 256
    retry_window: str = "24h"
    on_gap: Literal["stop", "skip"] = "stop"
    sample_file: str | None = None  # a body such as a sender posts, for `check`

    def __post_init__(self) -> None:
        duration(self.retry_window)
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", self.token.strip()):
            raise InputError(
                f"A token has at least {_SHORTEST_TOKEN} ASCII characters and no space. "
                "Make one with `openssl rand -hex 24`."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # the token is a secret


class HttpSource:
    """Stores the events that are posted to it, hands them to the engine, and erases them once counted.

    A record's offset is its place in the order of arrival, and its time is that of its arrival. Outside a
    service, as under `check`, the source holds only the events of its `sample_file`.

    Examples
    --------
    >>> source = HttpSource(HttpSource.Options(), Wanted(["sex"]), "loans")
    >>> source.keep_at(getfixture("tmp_path") / "spool")
    >>> source.open({}, {}, follow=True)
    >>> source.receive(read_messages(b'[{"sex": "f"}, {"sex": "m"}]', {}))
    Receipt(accepted=2, repeated=0, rejected=0)
    >>> source.poll(()).values.to_pylist()
    [b'{"sex":"f"}', b'{"sex":"m"}']
    >>> source.close()
    """

    Options = HttpOptions

    def __init__(
        self, options: HttpOptions, wanted: Wanted, group: str | None, clock: Callable[[], float] = time.time
    ) -> None:
        self.options = options
        self.positions = {0: 0}
        self.memo: State = {}
        self.gaps: list[str] = []
        self._wanted = wanted
        self._is_service = group is not None
        self._clock = clock
        self._path: Path | None = None
        self._spool: Spool | None = None
        self._sample: list[Batch] = []
        self._is_receiving = False
        self._end = 0  # as of the last poll, so that a busy sender does not keep the source from its end
        self._turned_away: str | None = None  # why a POST was, since the last note of it
        self._next_gap = -np.inf

    def keep_at(self, path: Path) -> None:
        if not self._is_service:
            raise InputError("An HTTP source keeps no events to audit. Use `streamfair run`, then `report`.")
        self._path = path

    def open(self, positions: Mapping[int, int], memo: State, follow: bool) -> None:
        if self._path is None:
            self._read_sample()
            return
        options = self.options
        spool = Spool(self._path, options.spool_mib * 2**20, duration(options.retry_window), self._clock)
        self._spool = spool
        self.positions = {0: self._resume(spool, positions.get(0, 0), memo.get("spool"))}
        self.memo = {"spool": spool.identity}
        self._end = spool.end
        self._is_receiving = follow

    def _resume(self, spool: Spool, position: int, identity: str | None) -> int:
        if identity is None:
            spool.forget_keys(0)
            if spool.start and self._wanted.keyed:
                self.gaps.append("The people who were posted earlier cannot be read again. Post them anew.")
            return spool.start
        if identity != spool.identity:
            self._gap("is missing, or is not this state's own", "any events that waited in that one are lost")
            spool.forget_keys(0)
            return spool.start
        if position > spool.end:
            self._gap("is older than the state", "any events that waited in the newer one are lost")
            return spool.end
        if position < spool.start:
            lost = f"{spool.start - position:,} events are lost unless they are sent again"
            self._gap("has moved on since this state was saved", lost)
            spool.forget_keys(position)
            return spool.start
        return position

    def _gap(self, problem: str, if_skipped: str) -> None:
        if self.options.on_gap == "stop":
            raise RunError(
                f"The spool {self._path} {problem}. Put back the state and the spool that belong together, "
                f'or set on_gap = "skip" to go on: {if_skipped}.'
            )
        self.gaps.append(f"The spool {self._path} {problem}: {if_skipped}.")

    def _read_sample(self) -> None:
        path = self.options.sample_file
        if path is None:
            log.warning("An HTTP source keeps no events to look at. Save a POST's body as its sample_file.")
            return
        try:
            with Path(path).open("rb") as file:
                messages = _sample_messages(file.read(MAX_BODY + 1))
        except OSError as error:
            raise InputError(f"Cannot read the sample_file {path}: {error.strerror}.") from None
        except HTTPException as error:
            raise InputError(f"A POST of {path} would be refused. {error.description}") from None
        events = [event for message in messages for event in message.events]
        self._end = len(events)
        self._sample = [Batch(self._end, self._clock(), events)]

    def receive(self, messages: Sequence[Message]) -> Receipt:
        """Return once the events are on disk, or raise `RunError`. Any thread may call this."""
        if self._spool is None or not self._is_receiving:
            raise RunError("The monitor is about to stop.")
        try:
            return self._spool.append(messages)
        except RunError as error:
            self._turned_away = str(error)
            raise

    def poll(self, paused: Collection[int]) -> Records | None:
        self._note_turned_away()
        if self._spool and self._is_receiving:
            self._end = self._spool.end
        position = self.positions[0]
        if paused or position == self._end:
            return None
        batches = self._spool.read(position, self._end) if self._spool else self._sample
        self.positions = {0: batches[-1].stop}
        records = self._records(batches)
        return records[position - int(records.offsets[0]) :]

    def _note_turned_away(self) -> None:
        """Some senders, such as KServe, do not try again."""
        if self._turned_away and self._clock() >= self._next_gap:
            self.gaps.append(f"POSTs were turned away, and are lost unless sent again. {self._turned_away}")
            self._turned_away = None
            self._next_gap = self._clock() + _GAP_EVERY

    def _records(self, batches: Sequence[Batch]) -> Records:
        events = [event for batch in batches for event in batch.events]
        stop = batches[-1].stop
        return Records(
            partitions=np.zeros(len(events), np.int32),
            offsets=np.arange(stop - len(events), stop),
            values=[event.value for event in events],
            times=np.repeat([batch.arrived for batch in batches], [len(batch.events) for batch in batches]),
            headers=[event.headers for event in events] if self._wanted.reads_headers else None,
        )

    def unread(self) -> dict[int, int]:
        return {0: self._end - self.positions[0]}

    def commit(self, positions: Mapping[int, int]) -> None:
        if self._spool:
            self._spool.trim(positions.get(0, 0))

    def close(self) -> None:
        self._is_receiving = False
        if self._spool:
            self._spool.close()


def _sample_messages(body: bytes) -> list[Message]:
    """A file has no content type, so CloudEvents are told by their `specversion`."""
    (plain,) = read_messages(body, {})
    if not plain.events or b'"specversion"' not in plain.events[0].value:
        return [plain]
    batch = b"[%s]" % b",".join(event.value for event in plain.events)
    return read_messages(batch, {"content-type": "application/cloudevents-batch+json"})
