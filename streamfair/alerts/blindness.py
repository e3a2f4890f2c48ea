"""Notice when the monitor loses sight of something: groups turn unknown, or a group or a feed stops coming.

These checks compare a stream with its own past, in blocks of events. Their thresholds lie so far out that a
steady stream does not reach them, and they take no part of the false-alarm budget.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, repeat
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.breach import PATIENCE
from streamfair.alerts.events import Stamps
from streamfair.alerts.records import Blindness, BlindReason, Moment, Transition
from streamfair.state import State

BLOCK = 500  # events

_MIN_RISE = 0.1  # of a share, in one block
_MIN_LASTING_RISE = 0.03  # in every block of `_LASTING` events, so that a small group's loss is seen too
_LASTING = 3_000
_RISE_IN_DEVIATIONS = 6  # of a block's share
_BLOCKS_TO_LEARN = 4  # before a rise is judged by how much the blocks vary
_NEARLY_ALL = 0.98  # a share that is never usual

_MIN_ABSENCE = 1_000  # events
_MISSED = 30  # appearances that an absence must have cost, at the usual share
_LONGER = 2  # times as long as any earlier absence


class Topic(NamedTuple):
    """What a check watches."""

    reason: BlindReason
    attribute: str = ""
    subject: str = ""


@dataclass
class _Check:
    """What both kinds of check have: the unfinished block, and the alert while there is one."""

    open_flagged: float = 0
    open_n: float = 0
    alert: Blindness | None = None

    def blocks(self, flags: Array, multiplicity: Array | None) -> Iterator[tuple[float, float, int]]:
        """For each block that is completed: how many are flagged, how many in all, and its last row."""
        if multiplicity is not None:  # Merged counts have no order, and are never cut.
            self.open_flagged += float(multiplicity[flags].sum())
            self.open_n += float(multiplicity.sum())
            if self.open_n >= BLOCK:
                yield self.open_flagged, self.open_n, -1
                self.open_flagged = self.open_n = 0
            return
        first_end = max(BLOCK - int(self.open_n), 1)
        start = 0
        if first_end <= len(flags):
            flagged = self.open_flagged + int(np.count_nonzero(flags[:first_end]))
            yield flagged, self.open_n + first_end, first_end - 1
            self.open_flagged = self.open_n = 0
            start = len(flags) - (len(flags) - first_end) % BLOCK
            whole = flags[first_end:start].reshape(-1, BLOCK)
            if self.alert or not self.passes_over(len(whole), int(np.count_nonzero(whole))):
                n_flagged = whole.sum(1, np.uint16).tolist()
                yield from zip(n_flagged, repeat(BLOCK), count(first_end + BLOCK - 1, BLOCK))
        self.open_flagged += int(np.count_nonzero(flags[start:]))
        self.open_n += len(flags) - start

    def is_blind(self, flagged: float, n: float) -> bool:
        """Take one block."""
        raise NotImplementedError

    def passes_over(self, n_blocks: int, flagged: int) -> bool:
        """Take many blocks at once if they only repeat the last, as is usual. Says whether it did."""
        raise NotImplementedError

    def finding(self) -> str:
        raise NotImplementedError

    def state(self) -> State:
        alert = self.alert.to_dict() if self.alert else None
        return {"open_flagged": self.open_flagged, "open_n": self.open_n, "alert": alert}

    def restore(self, state: State) -> None:
        self.open_flagged = state["open_flagged"]
        self.open_n = state["open_n"]
        self.alert = msgspec.convert(state["alert"], Blindness) if state["alert"] else None


@dataclass
class _Rise(_Check):
    """Whether a share stands far above its usual level. A level that lasts for `PATIENCE` becomes usual."""

    share: float = 0  # in the last block
    n_blocks: int = 0  # those that count as usual
    usual: float = 0
    sum_of_squares: float = 0  # of the differences between successive usual blocks
    last_usual: float = 0
    raised_for: float = 0  # events
    peak: float = 0  # of a rise that has raised no alert

    def is_blind(self, flagged: float, n: float) -> bool:
        self.share = flagged / n
        if self.share >= _NEARLY_ALL:
            return True
        if self._has_risen(n, _MIN_LASTING_RISE):
            self.raised_for += n
            if self.raised_for < PATIENCE:
                is_blind = bool(self.alert) or self.raised_for >= _LASTING or self._has_risen(n, _MIN_RISE)
                self.peak = 0 if is_blind else max(self.peak, self.share)
                return is_blind
            self.n_blocks = 0
            self.sum_of_squares = 0
        if self.peak:  # A rise that soon passed is part of how the share varies.
            self._learn(self.peak)
        self._learn(self.share)
        self.raised_for = self.peak = 0
        return False

    def passes_over(self, n_blocks: int, flagged: int) -> bool:
        is_steady = not (flagged or self.share or self.usual)
        if is_steady:
            self.n_blocks += n_blocks
        return is_steady

    def _learn(self, share: float) -> None:
        if self.n_blocks:
            self.sum_of_squares += (share - self.last_usual) ** 2
        self.n_blocks += 1
        self.usual += (share - self.usual) / self.n_blocks
        self.last_usual = share

    def _has_risen(self, n: float, least: float) -> bool:
        """Whether the last block is too high. An alert ends at half of that rise, so it does not flap."""
        if not self.n_blocks or self.share <= self.usual:
            return False
        rise = (1 - self.usual) / 2
        if self.n_blocks >= _BLOCKS_TO_LEARN:
            measured = self.sum_of_squares / (2 * (self.n_blocks - 1))
            deviation = math.sqrt(max(measured, self.usual * (1 - self.usual) / n))
            rise = min(max(least, _RISE_IN_DEVIATIONS * deviation), rise)
        return self.share - self.usual > (rise / 2 if self.alert else rise)

    def finding(self) -> str:
        before = f", against {self.usual:.0%} before" if self.n_blocks else ""
        return f"in {self.share:.0%} of recent decisions{before}"

    def state(self) -> State:
        return super().state() | {
            "type": "rise",
            "n_blocks": self.n_blocks,
            "usual": self.usual,
            "sum_of_squares": self.sum_of_squares,
            "last_usual": self.last_usual,
            "raised_for": self.raised_for,
            "peak": self.peak,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self.n_blocks = state["n_blocks"]
        self.usual = state["usual"]
        self.sum_of_squares = state["sum_of_squares"]
        self.last_usual = state["last_usual"]
        self.raised_for = state["raised_for"]
        self.peak = state["peak"]


@dataclass
class _Absence(_Check):
    """Whether something has stayed away for far longer than its share, and its earlier pauses, explain."""

    is_required: bool = False  # whether it is missed even before it has appeared
    n_flagged: float = 0
    n_present: float = 0  # events from its first appearance to its last
    absent_for: float = 0
    longest: float = 0

    def is_blind(self, flagged: float, n: float) -> bool:
        if flagged:
            if self.n_flagged:
                self.longest = max(self.longest, self.absent_for)
                self.n_present += self.absent_for
            self.n_flagged += flagged
            self.n_present += n
            self.absent_for = 0
            return False
        self.absent_for += n
        if not self.n_flagged:
            return self.is_required
        usual_pause = self.n_present / self.n_flagged
        return self.absent_for >= max(_MIN_ABSENCE, _MISSED * usual_pause, _LONGER * self.longest)

    def passes_over(self, n_blocks: int, flagged: int) -> bool:
        n = n_blocks * BLOCK
        is_steady = (flagged == n and not self.absent_for) or not (flagged or self.n_flagged)
        return is_steady and not self.is_blind(flagged, n)

    def finding(self) -> str:
        return f"in {self.absent_for:,.0f} decisions"

    def state(self) -> State:
        return super().state() | {
            "type": "absence",
            "n_flagged": self.n_flagged,
            "n_present": self.n_present,
            "absent_for": self.absent_for,
            "longest": self.longest,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self.n_flagged = state["n_flagged"]
        self.n_present = state["n_present"]
        self.absent_for = state["absent_for"]
        self.longest = state["longest"]


class BlindSpots:
    """The checks of one monitor. `what` begins the sentence of an alert, and the check's finding ends it."""

    def __init__(self) -> None:
        self._checks: dict[Topic, _Rise | _Absence] = {}

    def watch_share(self, topic: Topic, what: str, is_missing: Array, stamps: Stamps) -> list[Transition]:
        return _update(self._checks.setdefault(topic, _Rise()), topic, what, is_missing, stamps)

    def watch_presence(
        self, topic: Topic, what: str, is_present: Array, stamps: Stamps, is_required: bool = False
    ) -> list[Transition]:
        check = self._checks.setdefault(topic, _Absence())
        assert isinstance(check, _Absence)
        check.is_required = is_required
        return _update(check, topic, what, is_present, stamps)

    @property
    def topics(self) -> list[Topic]:
        return list(self._checks)

    @property
    def firing(self) -> dict[Topic, Blindness]:
        return {topic: check.alert for topic, check in sorted(self._checks.items()) if check.alert}

    def absent_for(self, topic: Topic) -> float:
        """For how many events something whose presence is watched has stayed away."""
        check = self._checks.get(topic)
        return check.absent_for if isinstance(check, _Absence) else 0

    def drop(self, topic: Topic, at: Moment) -> list[Transition]:
        """Stop watching something. Its alert lapses."""
        alert = self._checks.pop(topic).alert
        return [Transition("lapsed", at, alert)] if alert else []

    def state(self) -> State:
        return {"checks": [[*topic, check.state()] for topic, check in self._checks.items()]}

    def restore(self, state: State) -> None:
        self._checks = {}
        for *topic, saved in state["checks"]:
            check = self._checks[Topic(*topic)] = _Rise() if saved["type"] == "rise" else _Absence()
            check.restore(saved)


def _update(check: _Check, topic: Topic, what: str, flags: Array, stamps: Stamps) -> list[Transition]:
    transitions = []
    for flagged, n, row in check.blocks(flags, stamps.multiplicity):
        is_blind = check.is_blind(flagged, n)
        if is_blind and not check.alert:
            check.alert = Blindness(*topic, summary=f"{what} {check.finding()}", raised=stamps.moment(row))
            transitions.append(Transition("firing", check.alert.raised, check.alert))
        elif check.alert and not is_blind:
            transitions.append(Transition("resolved", stamps.moment(row), check.alert))
            check.alert = None
    return transitions
