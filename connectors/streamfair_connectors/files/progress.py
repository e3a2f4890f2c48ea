"""What following a file and following a folder have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from logging import getLogger
from typing import Protocol

import numpy as np

from streamfair.errors import RunError
from streamfair.events import Records
from streamfair.state import State
from streamfair_connectors.files.reading import Request

log = getLogger(__name__)

SETTLED = 2  # seconds without a change, after which a file is taken as it stands
ABANDONED = 60  # seconds without a change, after which no writer is expected to finish it


class Idle(Enum):
    at_end = auto()  # all that there is has been read
    waiting = auto()  # a writer is at work, and more will soon be readable


Steps = Iterator[Records | Idle]


@dataclass
class Progress:
    """How far a source has come. Offsets go on rising from one file to the next."""

    request: Request
    follow: bool
    clock: Callable[[], float]
    position: int  # the offset after the last record that was handed over
    gaps: list[str]
    _warned: set[str] = field(default_factory=set)
    _takes_over: bool = False  # whether the next record is the first of input that replaces the counted one

    def advance(self, records: Records, base: int) -> Steps:
        """Hand over the records that are new. Their offsets are `base` plus their row numbers."""
        offsets = records.offsets + base
        seen = int(np.searchsorted(offsets, self.position))
        new = replace(records, offsets=offsets)[seen:]
        if len(new):
            self.position = int(offsets[-1]) + 1
            if self._takes_over:
                new = replace(new, takes_over=np.arange(len(new)) == 0)
            self._takes_over = False
        yield new

    def take_over(self, problem: str, lost: str = "") -> None:
        """A gap after which other input is read from its start, and may repeat what was counted."""
        self.gap(
            problem, f"{lost}this one is counted from its start, but for the repeats that ids or times show"
        )
        self._takes_over = True

    def gap(self, problem: str, if_skipped: str) -> None:
        """Stop, or with `on_gap = "skip"` leave a note for the reports."""
        options = self.request.options
        name = "Standard input" if options.path == "-" else options.path
        if options.on_gap == "stop":
            raise RunError(
                f'{name} {problem}. Put back what was there, or set on_gap = "skip" to go on: {if_skipped}.'
            )
        self.gaps.append(f"{name} {problem}: {if_skipped}.")

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s: %s", self.request.options.path, text)


class Follower(Protocol):
    """Reads a path without end, and knows what it has read before."""

    def steps(self) -> Steps: ...

    def unread(self) -> int:
        """About how many rows are left, while it is not at the end."""

    def memo(self) -> State: ...

    def commit(self, position: int) -> None: ...
