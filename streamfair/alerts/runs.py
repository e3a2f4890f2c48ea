"""Evidence that waits for its counterpart, for streams whose groups arrive in runs.

A look that holds one group compares nothing. Its counts wait, and join a later look once another group's have
come. Each event is still weighed once, and nothing sees its outcome before that, so the tests stay valid for
as long as the rates of the two runs are comparable.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.looks import Looks
from streamfair.state import State

_ENOUGH = 25  # events with which a group is worth comparing
_MAX_PIECES = 1_000  # that wait for one group; the oldest go first
_FREE_PIECES = 5  # of a group's waiting pieces, one run may take these and half of the rest
# Where one group makes up this share of mixed looks, a look that holds it alone is chance and not a run,
# unless more than this many follow one another.
_DOMINANT = 0.9
_ALONE_BY_CHANCE = 8


class _Piece(NamedTuple):
    hits: float
    n: float


class WaitingRuns:
    """For each group, the counts that wait. The newest are used first, being the nearest in time."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._pieces: dict[int, deque[_Piece]] = {}
        self._reserved: dict[int, int] = {}  # pieces that are kept for groups which are still to come
        self._by_chance: dict[int, int] = {}  # how many more looks may hold a group alone and be no run
        self._running: int | None = None  # the group whose run this is

    def mix(self, looks: Looks, unmixed: Array) -> None:
        """Replace the counts of each unmixed look, in place, by those that can be compared by then."""
        dominated = looks.n.max(0) >= _DOMINANT * looks.arrived
        lopsided = np.flatnonzero(unmixed | dominated)
        for look, group in zip(lopsided.tolist(), looks.n[:, lopsided].argmax(0).tolist(), strict=True):
            if not unmixed[look]:
                self._pieces.pop(group, None)
                self._reserved.pop(group, None)
                self._by_chance[group] = _ALONE_BY_CHANCE
            elif self._by_chance.get(group):
                self._by_chance[group] -= 1
            else:
                self._begin_run(group)
                self._exchange(looks.hits[:, look], looks.n[:, look], looks.arrived[look])

    def _begin_run(self, group: int) -> None:
        if group != self._running:
            self._running = group
            self._reserved = {
                other: max(len(pieces) - _FREE_PIECES, 0) // 2
                for other, pieces in self._pieces.items()
                if other != group
            }

    def _exchange(self, hits: Array, n: Array, arrived: float) -> None:
        for group in n.nonzero()[0].tolist():
            self._put(group, _Piece(hits[group], n[group]))
        hits[:] = n[:] = 0
        if len(self._pieces) < 2 or sum(map(self._has_enough, self._pieces)) < 2:
            return
        for group, pieces in list(self._pieces.items()):
            while self._n_free(group) and n[group] < arrived / 2:
                piece = pieces.pop()
                hits[group] += piece.hits
                n[group] += piece.n
            if not pieces:
                del self._pieces[group]

    def _put(self, group: int, piece: _Piece) -> None:
        pieces = self._pieces.setdefault(group, deque(maxlen=_MAX_PIECES))
        if pieces and pieces[-1].n < _ENOUGH:
            small = pieces.pop()
            piece = _Piece(piece.hits + small.hits, piece.n + small.n)
        pieces.append(piece)

    def _n_free(self, group: int) -> int:
        return max(len(self._pieces[group]) - self._reserved.get(group, 0), 0)

    def _has_enough(self, group: int) -> bool:
        """Only the newest piece can be too small, since `_put` adds to such a piece."""
        n_free = self._n_free(group)
        return n_free > 1 or (n_free == 1 and self._pieces[group][-1].n >= _ENOUGH)

    def state(self) -> State:
        rows = [(group, *piece) for group, pieces in self._pieces.items() for piece in pieces]
        return {
            "pieces": np.array(rows, float).reshape(-1, 3),
            "reserved": dict(self._reserved),
            "by_chance": dict(self._by_chance),
            "running": self._running,
        }

    def restore(self, state: State) -> None:
        self.clear()
        for group, hits, n in state["pieces"].tolist():
            self._put(int(group), _Piece(hits, n))
        self._reserved = dict(state["reserved"])
        self._by_chance = dict(state["by_chance"])
        self._running = state["running"]
