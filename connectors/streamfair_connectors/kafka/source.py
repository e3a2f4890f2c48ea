"""A topic as a source. The engine's checkpoint holds the offsets; Kafka's commits only mirror them."""

import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any, Literal

import numpy as np

from streamfair.errors import InputError, RunError
from streamfair.events import Records, Wanted
from streamfair.state import State
from streamfair_connectors.kafka.clients import (
    CONNECT_SECONDS,
    EARLIEST,
    LATEST,
    Connection,
    OutOfRangeError,
    Reader,
    UnavailableError,
)
from streamfair_connectors.kafka.registry import Registry

_REFRESH = 1.0  # seconds between looks at the topic's ends and partitions
log = logging.getLogger("streamfair")


def open_reader(connection: Connection, group: str | None) -> tuple[Reader, list[int]]:
    """Connect, and list the topic's partitions."""
    try:
        reader: Reader = connection.module().Reader(connection, group)
        partitions = reader.partitions(CONNECT_SECONDS)
    except UnavailableError as error:
        raise RunError(connection.unreachable(error)) from None
    if not partitions:
        reader.close()
        raise InputError(
            f"{connection.servers} shows no topic {connection.topic!r}. Create it, or mend the name."
        )
    return reader, partitions


def start_time(start: Any) -> int:
    """`earliest`, `latest` or a time, as the timestamp that Kafka looks offsets up by."""
    if start in ("earliest", "latest"):
        return EARLIEST if start == "earliest" else LATEST
    try:
        moment = datetime.fromisoformat(start.isoformat() if isinstance(start, date) else start)
    except (TypeError, ValueError):
        raise InputError(
            f'start is {start!r}. Use "earliest", "latest" or a time like 2026-03-01T00:00:00Z.'
        ) from None
    return max(0, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))


class KafkaSource:
    class Options(Connection, frozen=True):
        identity_keys = ("topic",)

        start: Any = "earliest"
        on_gap: Literal["stop", "skip"] = "stop"
        group_id: str | None = None
        schema_registry: str | None = None
        schema_registry_username: str | None = None
        schema_registry_password: str | None = None

    def __init__(self, options: Options, wanted: Wanted, group: str | None) -> None:
        self._options, self._keyed = options, wanted.keyed
        self._group = group and (options.group_id or group)
        self._start = start_time(options.start)
        url, *login = (
            options.schema_registry,
            options.schema_registry_username,
            options.schema_registry_password,
        )
        self._registry = Registry(url, *login) if url else None
        self.positions: dict[int, int] = {}
        self.memo: State = {}
        self.gaps: list[str] = []
        self._ends: dict[int, int] = {}
        self._committed: Mapping[int, int] = {}
        self._paused: set[int] = set()
        self._undecoded: tuple[Records, dict[int, int]] | None = None
        self._connected: Reader | None = None
        self._reachable, self._assigned = True, False

    def open(self, positions: Mapping[int, int], memo: State, follow: bool) -> None:
        self._follow = follow
        self._reader, partitions = self._connected, _ = open_reader(self._options, self._group)
        try:
            self._ends = self._reader.offsets(partitions, LATEST, CONNECT_SECONDS)
            first = (
                {}
                if positions
                else self._ends | self._reader.offsets(partitions, self._start, CONNECT_SECONDS)
            )
            self.positions = dict(positions) or first
            self._assign(partitions, CONNECT_SECONDS)
        except UnavailableError as error:
            raise RunError(self._options.unreachable(error)) from None
        self._refreshed = time.monotonic()

    def _assign(self, partitions: list[int], timeout: float) -> None:
        """Go on from the positions, having checked that the log still holds them."""
        starts, ends = (self._reader.offsets(partitions, edge, timeout) for edge in (EARLIEST, LATEST))
        positions = starts | self.positions  # a new partition is read from its start
        for partition, position in positions.items():
            start, end = starts.get(partition), ends.get(partition, -1)
            if start is not None and start <= position <= end:
                continue
            holds = "is gone" if start is None else f"now holds offsets {start:,} to {end:,}"
            lost = f"Reading stopped at offset {position:,}, but {self._options.topic}[{partition}] {holds}."
            # A compacted table loses only rows that later ones replace.
            if not self._keyed:
                if self._options.on_gap == "stop":
                    raise RunError(f'{lost} Records were lost. Set on_gap = "skip" to go on without them.')
                self.gaps.append(lost)
            positions[partition] = start or 0
        self.positions = {partition: positions[partition] for partition in partitions}
        self._reader.assign(self.positions)
        self._paused, self._assigned = set(), True
        if self._follow:
            self._ends = ends

    def poll(self, paused: Collection[int]) -> Records | None:
        try:
            records = self._poll(set(paused))
        except UnavailableError as error:
            if self._reachable:
                log.warning("Waiting for Kafka or the schema registry (%s).", error)
            self._reachable, self._refreshed = False, time.monotonic()
            time.sleep(0.1)
            return None
        self._reachable |= records is not None
        return records

    def _poll(self, paused: set[int]) -> Records | None:
        reader = self._reader
        if self._undecoded is None:
            if not self._assigned:
                self._assign(reader.partitions(1) or list(self.positions), 1)
            if self._follow and time.monotonic() > self._refreshed + _REFRESH:
                if set(partitions := reader.partitions(0.5)) - set(self.positions):
                    self._assign(partitions, 1)
                self._ends = reader.offsets(list(self.positions), LATEST, 0.5)
                self._refreshed = time.monotonic()
            if paused != self._paused:
                reader.pause(paused - self._paused, self._paused - paused)
                self._paused = paused
            waiting = any(n for partition, n in self.unread().items() if partition not in paused)
            try:
                records, moved = reader.read(0.05 if waiting else 0.005)
            except OutOfRangeError:
                self._assigned = False
                return None
            if records is None:
                self._advance(moved)
                return None
            self._undecoded = records, moved
        records, moved = self._undecoded
        records = (
            self._registry.to_json(records) if self._registry else records
        )  # kept if the registry is down
        self._undecoded = None
        last = np.zeros(records.partitions.max() + 1, np.int64)
        np.maximum.at(last, records.partitions, records.offsets + 1)
        self._advance(dict(enumerate(last.tolist())))
        self._advance(moved)
        return records

    def _advance(self, moved: Mapping[int, int]) -> None:
        self.positions = {p: max(position, moved.get(p, 0)) for p, position in self.positions.items()}

    def unread(self) -> dict[int, int]:
        return {p: max(0, self._ends.get(p, 0) - position) for p, position in self.positions.items()}

    def commit(self, positions: Mapping[int, int]) -> None:
        if positions != self._committed and self._reachable:
            self._reader.commit(positions, wait=False)
            self._committed = positions

    def close(self) -> None:
        if self._connected:
            with suppress(UnavailableError):
                if self._committed and self._reachable:
                    self._connected.commit(self._committed, wait=True)
            self._connected.close()
