"""The schemas that a topic's records name: fetched once, and waited for when they are late."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from streamfair_connectors.registry.client import (
    RegistryClient,
    RegistryUnavailableError,
    SchemaNotFoundError,
    UnusableSchemaError,
)
from streamfair_connectors.registry.formats import ToJson, converter_for
from streamfair_connectors.registry.framing import schema_id

WAIT_SECONDS = 10.0  # for a schema that the registry does not have yet
_REST_SECONDS = 100.0  # after a wait in vain, with no other, so that junk cannot stall a stream
_ASK_AGAIN_SECONDS = 0.5  # about a schema that was not to be had
_MAX_MISSES = 100  # requests in vain for one batch
_MAX_ENTRIES = 10_000
_LIKELY_IDS = range(1, 1 << 24)  # Registries count up from 1, and junk is spread over 32 bits.
_MAX_WARNINGS = 10

log = logging.getLogger(__name__)


class SchemaPendingError(RegistryUnavailableError):
    """A record names a schema that may be about to reach the registry."""


class _Miss(NamedTuple):
    at: float
    reason: str
    may_come: bool


class Catalog:
    """The converters for one subject, which is a topic's keys or its values, by the frames that name them."""

    def __init__(self, client: RegistryClient, subject: str, clock: Callable[[], float]) -> None:
        self._client = client
        self._subject = subject
        self._clock = clock
        self._converters: dict[bytes, ToJson] = {}
        self._misses: dict[bytes, _Miss] = {}
        self._waiting_since: float | None = None
        self._resting_until = float("-inf")
        self._warned: set[bytes] = set()

    def converters(self, frames: Counter[bytes]) -> dict[bytes, ToJson]:
        """The converters for those of a batch's frames that name a usable schema."""
        if len(self._converters) + len(self._misses) > _MAX_ENTRIES:
            self._converters.clear()
            self._misses.clear()
        unknown = [frame for frame, _ in frames.most_common() if frame not in self._converters]
        unknown.sort(key=_is_likely, reverse=True)
        missed: dict[bytes, _Miss] = {}
        for frame in unknown:
            if len(missed) < _MAX_MISSES and (miss := self._look_up(frame)):
                missed[frame] = miss
        self._wait_for([frame for frame, miss in missed.items() if miss.may_come])
        for frame, miss in missed.items():
            self._warn(frame, miss)
        return self._converters

    def _look_up(self, frame: bytes) -> _Miss | None:
        miss = self._misses.get(frame)
        if miss is not None and self._clock() < miss.at + _ASK_AGAIN_SECONDS:
            return miss
        try:
            self._converters[frame] = converter_for(self._client.fetch(schema_id(frame), self._subject))
        except (SchemaNotFoundError, UnusableSchemaError) as error:
            may_come = isinstance(error, SchemaNotFoundError) and _is_likely(frame)
            self._misses[frame] = _Miss(self._clock(), str(error), may_come)
            return self._misses[frame]
        return None

    def _wait_for(self, frames: list[bytes]) -> None:
        """Raises SchemaPendingError for as long as the batch should be held back."""
        now = self._clock()
        if frames and now >= self._resting_until:
            if self._waiting_since is None:
                self._waiting_since = now
            if now < self._waiting_since + WAIT_SECONDS:
                raise SchemaPendingError(f"the registry has no schema {schema_id(frames[0])} yet")
            self._resting_until = now + _REST_SECONDS
        self._waiting_since = None

    def _warn(self, frame: bytes, miss: _Miss) -> None:
        """Only of ids that look like ids. Other frames are the first bytes of some record."""
        named = schema_id(frame)
        is_id = isinstance(named, int) and named in _LIKELY_IDS
        if is_id and frame not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(frame)
            log.warning("Cannot read %s with the schema %s: %s.", self._subject, named, miss.reason)


def _is_likely(frame: bytes) -> bool:
    named = schema_id(frame)
    return not isinstance(named, int) or named in _LIKELY_IDS
