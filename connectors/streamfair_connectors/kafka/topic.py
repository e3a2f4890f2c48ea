"""A reader's place in a topic: where to start, what is lost, what is left, and commits."""

import logging
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from streamfair.errors import RunError
from streamfair.state import State
from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.bookmarks import Bookmark, LogProbe
from streamfair_connectors.kafka.clients import (
    Identity,
    PositionLostError,
    Status,
    UnavailableError,
    first_contact,
)
from streamfair_connectors.kafka.options import EARLIEST, SourceOptions
from streamfair_connectors.kafka.reader import Reader

_ANSWER_SECONDS = 2  # for one question to the broker, once running
log = logging.getLogger(__name__)


class _Gap(NamedTuple):
    """Records that cannot be read any more, and where reading can go on."""

    text: str
    positions: dict[int, int]
    rewinds: bool  # whether offsets that were passed now hold other records


class Topic:
    """Keeps a place in a topic, and checks that it is still the same topic with the same records.

    It reads no events. `KafkaSource` reads them through `reader`, and Spark with a client of its own.

    Parameters
    ----------
    options
        The topic, where to start in it, and what to do about lost records.
    group
        The consumer group to commit under, unless the options name one. With None nothing is committed.
    keyed
        Whether the topic is a table of rows by key. Reading it again does no harm, so no loss stops it.

    Attributes
    ----------
    positions
        By partition, the next offset to read.
    gaps
        A sentence for each loss that was skipped. The caller empties it.
    rewound
        Whether a skipped loss has ever put other records at offsets that were already passed.

    Examples
    --------
    >>> topic = Topic(SourceOptions(bootstrap_servers="localhost:9092", topic="decisions"), group=None)
    >>> topic.positions, topic.unread()  # until it is opened
    ({}, {})
    """

    reader: Reader

    def __init__(self, options: SourceOptions, group: str | None, keyed: bool = False) -> None:
        self.options = options
        self.group = group and (options.group_id or group)
        self.positions: dict[int, int] = {}
        self.gaps: list[str] = []
        self.rewound = False
        self._keyed = keyed
        self._start = options.start_timestamp()
        self._follow = False
        self._identity = Identity(None, None)
        self._epochs: dict[int, int] = {}
        self._bookmarks: dict[int, Bookmark] = {}
        self._ends: dict[int, int] = {}
        self._is_open = False
        self._in_doubt = False

    def open(self, positions: Mapping[int, int], memo: State, follow: bool) -> None:
        """Resume, or raise RunError if records were lost. Without `follow` the ends stay where they are now.

        With an empty memo, the topic that is there now is taken for the one that the positions are of.
        """
        self._follow = follow
        self._identity = Identity(memo.get("cluster_id"), memo.get("topic_id"))
        self._bookmarks = {
            partition: Bookmark(saved["offset"], saved["epoch"], saved["checksum"])
            for partition, saved in memo.get("bookmarks", {}).items()
        }
        with first_contact(self.options):
            self.reader = Reader(self.options, self.group)
            self._is_open = True
            self.positions = dict(positions)
            clients.insisting(self._begin)

    @property
    def memo(self) -> State:
        """What to save with the positions, and to give to `open`."""
        return {
            "cluster_id": self._identity.cluster_id,
            "topic_id": self._identity.topic_id,
            "bookmarks": {
                partition: {"offset": mark.offset, "epoch": mark.epoch, "checksum": mark.checksum}
                for partition, mark in self._bookmarks.items()
            },
        }

    def refresh(self) -> bool:
        """Look at the topic again. Returns whether it was checked in full, which calls for a new `assign`.

        Raises UnavailableError while the broker is away, and RunError if records were lost.
        """
        was_in_doubt = self._in_doubt
        self._in_doubt = True  # Anything can happen to a broker while it does not answer.
        status = self.reader.status(_ANSWER_SECONDS)
        changed = was_in_doubt or self._has_changed(status)
        if changed:
            self._reconcile()
        else:
            self._adopt(status, move_ends=self._follow)
        self._in_doubt = False
        return changed

    def doubt(self) -> None:
        """Have the next `refresh` check the log in full."""
        self._in_doubt = True

    def advance(self, positions: Mapping[int, int], bookmarks: Mapping[int, Bookmark] | None = None) -> None:
        """Note that all before `positions` was read. `bookmarks` are those of the last records, if known."""
        moved = {p: max(offset, self.positions.get(p, 0)) for p, offset in positions.items()}
        self.positions = self.positions | moved
        self._bookmarks.update(bookmarks or {})

    def unread(self) -> dict[int, int]:
        """By partition, how many offsets lie between the position and the end."""
        return {p: max(0, self._ends.get(p, 0) - position) for p, position in self.positions.items()}

    def is_past_ends(self, bookmarks: Mapping[int, Bookmark]) -> bool:
        """Whether any of these records is newer than the known end of its partition."""
        return any(mark.offset >= self._ends.get(partition, 0) for partition, mark in bookmarks.items())

    def commit(self, positions: Mapping[int, int]) -> None:
        """Show saved positions to lag dashboards."""
        if self.reader.committer and not self._in_doubt:
            self.reader.committer.commit(positions)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            with closing(self.reader):
                if self.reader.committer and not self._in_doubt:
                    self.reader.committer.finish()

    def _begin(self) -> None:
        if not self.positions:
            ends = self.reader.status(clients.CONNECT_SECONDS).ends
            self.positions = ends | self.reader.offsets(ends, self._start, clients.CONNECT_SECONDS)
        self._reconcile()

    def _has_changed(self, status: Status) -> bool:
        # A broker that was stopped could have been restored from a backup, with the same ids and epochs.
        if status.was_interrupted or status.identity != self._identity or status.epochs != self._epochs:
            return True
        return any(position > status.ends.get(p, -1) for p, position in self.positions.items())

    def _reconcile(self) -> None:
        """Check the positions against the topic as it is now. Nothing changes unless all the checks ran."""
        status = self.reader.status(clients.CONNECT_SECONDS)
        starts = self.reader.offsets(list(status.ends), EARLIEST, clients.CONNECT_SECONDS)
        gaps = self._replacement(status.identity, starts) or self._losses(status, starts)
        if gaps and self.options.on_gap == "stop" and not self._keyed:
            raise RunError(f'{gaps[0].text} Set on_gap = "skip" to go on from there.')
        positions = starts | self.positions  # A new partition is read from its start.
        for gap in gaps:
            log.warning("%s", gap.text)
            positions |= gap.positions
            self.rewound |= gap.rewinds
            self._bookmarks = {p: mark for p, mark in self._bookmarks.items() if p not in gap.positions}
            if not self._keyed:
                self.gaps.append(gap.text)
        self.positions = {partition: positions[partition] for partition in starts}
        self._bookmarks = {p: mark for p, mark in self._bookmarks.items() if p in starts}
        self._adopt(status, move_ends=self._follow or bool(gaps) or not self._ends)

    def _replacement(self, identity: Identity, starts: dict[int, int]) -> list[_Gap]:
        topic = self.options.topic
        if _differ(self._identity.cluster_id, identity.cluster_id):
            cause = f"{self.options.servers} is not the cluster from which {topic!r} was read"
        elif _differ(self._identity.topic_id, identity.topic_id):
            cause = f"The topic {topic!r} was deleted and created again"
        else:
            return []
        text = f"{cause}. What the old topic still held is lost, and the new one is unread from its start."
        return [_Gap(text, starts, rewinds=True)]

    def _losses(self, status: Status, starts: dict[int, int]) -> list[_Gap]:
        try:
            rewrites = LogProbe(self.reader.fetcher, status, starts).rewrites(self._bookmarks, self.positions)
        except PositionLostError:
            raise UnavailableError("the log changed while it was checked") from None
        gaps = []
        for partition, position in self.positions.items():
            stopped = f"Reading stopped at offset {position:,}, but {self.options.topic}[{partition}]"
            if partition not in starts:
                gaps.append(_Gap(f"{stopped} is gone. Records were lost.", {}, rewinds=True))
                continue
            start = starts[partition]
            end = status.ends[partition]
            if partition in rewrites:
                resume = max(start, min(position, rewrites[partition]))
                text = (
                    f"{stopped} was cut short. Records were lost, and it may hold new ones from {resume:,}."
                )
                gaps.append(_Gap(text, {partition: resume}, rewinds=True))
            elif not start <= position <= end:
                text = f"{stopped} now holds offsets {start:,} to {end:,}. Records were lost."
                gaps.append(_Gap(text, {partition: start}, rewinds=position > end))
        return gaps

    def _adopt(self, status: Status, move_ends: bool) -> None:
        """Take a status that the positions agree with."""
        self._identity = status.identity
        self._epochs = status.epochs
        if move_ends:
            self._ends = status.ends
        for partition, position in self.positions.items():
            mark = self._bookmarks.get(partition)
            if mark is None or mark.checksum is None:
                self._bookmarks[partition] = Bookmark(position - 1, status.epochs[partition])


def _differ(before: str | None, now: str | None) -> bool:
    return before is not None and now is not None and before != now
