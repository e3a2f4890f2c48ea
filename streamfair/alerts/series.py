"""The looks of one rate on one attribute, which all the rules on that rate share."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts import comparators
from streamfair.alerts.betting import Bets, CountBets, Pairs
from streamfair.alerts.comparators import NO_COMPARATOR, Recent, RecentRates
from streamfair.alerts.dispersion import LookDispersion, NeighborDispersion
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.looks import LookBatcher, Looks, Outcomes
from streamfair.alerts.runs import WaitingRuns
from streamfair.alerts.target import Line
from streamfair.state import State

HITS, N = range(2)  # the columns of the grid


class Evidence(Protocol):
    """Looks, with all that a test needs to weigh them. They are the last points of `grid`."""

    @property
    def looks(self) -> Looks: ...

    @property
    def totals(self) -> Array:
        """Each group's events so far, after each look."""

    @property
    def dispersion(self) -> Array:
        """How many events seem to weigh as one, after each look."""

    @property
    def grid(self) -> ChangePointGrid: ...

    def may_break(self, line: Line) -> bool:
        """Whether anyone could bet against the line."""

    def is_large(self, min_size: int) -> Array:
        """After each look, which groups have had enough events to be compared."""

    def choose(self, allowed: Array, line: Line) -> Array:
        """The comparator of each group in each look, or `NO_COMPARATOR`."""

    def meet(self, groups: Array, comparator: Array) -> Bets: ...


class CountEvidence(NamedTuple):
    """The `Evidence` in plain counts."""

    looks: Looks
    recent: Recent
    totals: Array
    dispersion: Array
    grid: ChangePointGrid

    def may_break(self, line: Line) -> bool:
        return bool(line.floor(self.recent.rate.max()) > 0)  # No rate can fall below zero.

    def is_large(self, min_size: int) -> Array:
        return self.totals >= min_size

    def choose(self, allowed: Array, line: Line) -> Array:
        return comparators.choose(self.recent, allowed, line)

    def meet(self, groups: Array, comparator: Array) -> CountBets:
        looks = self.looks
        other = comparator, np.arange(len(looks))
        pairs = Pairs(
            looks.hits[groups], looks.n[groups], looks.hits[other], looks.n[other], self.recent.rate[other]
        )
        return CountBets(pairs, (comparator != NO_COMPARATOR) & (pairs.n > 0) & (pairs.other_n > 0))


class LookSeries:
    """Turns outcomes into looks in which groups meet."""

    def __init__(self) -> None:
        self._batcher = LookBatcher()
        self._runs = WaitingRuns()
        self._recent = RecentRates()
        self._look_dispersion = LookDispersion()
        self._neighbor_dispersion = NeighborDispersion()
        self.grid = ChangePointGrid(2)

    def update(self, outcomes: Outcomes, n_groups: int) -> Iterator[CountEvidence]:
        if not len(outcomes.group):
            return
        make_looks = self._batcher.cut if outcomes.stamps.multiplicity is None else self._batcher.merge
        for looks, order in make_looks(outcomes, n_groups):
            from_neighbors = self._neighbor_dispersion.update(looks, order, self.grid.numbers[-1])
            self._runs.mix(looks, order.is_unmixed)
            dispersion = np.maximum(from_neighbors, self._look_dispersion.update(looks))
            if not self.grid.numbers[-1]:  # A rule may be added to a running monitor, long after event 0.
                self.grid.event[0] = looks.event[0] - looks.arrived[0]
                self.grid.time[0] = looks.time[0]
            self.grid.add(np.array([looks.hits, looks.n]), looks.event, looks.time)
            points = slice(-len(looks) - 1, None)
            totals = self.grid.totals[N, :, points]
            recent = self._recent.update(looks, totals, self.grid.numbers[points])
            yield CountEvidence(looks, recent, totals[:, 1:], dispersion, self.grid)

    def unweighed_counts(self) -> Array | None:
        """Each group's hits and n in the latest batch, if it is long and sorted and is in no evidence."""
        return self._batcher.unweighed_counts()

    def drop_waiting(self) -> None:
        """Forget the events that no test has weighed yet."""
        self._batcher.clear()
        self._runs.clear()

    def state(self) -> State:
        return {
            "batcher": self._batcher.state(),
            "runs": self._runs.state(),
            "recent": self._recent.state(),
            "look_dispersion": self._look_dispersion.state(),
            "neighbor_dispersion": self._neighbor_dispersion.state(),
            "grid": self.grid.state(),
        }

    def restore(self, state: State) -> None:
        self._batcher.restore(state["batcher"])
        self._runs.restore(state["runs"])
        self._recent.restore(state["recent"])
        self._look_dispersion.restore(state["look_dispersion"])
        self._neighbor_dispersion.restore(state["neighbor_dispersion"])
        self.grid.restore(state["grid"])
