"""The segments that lead each cause of an alert."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.bins import Bins
from streamfair.explain.causes import Model, Move
from streamfair.explain.evidence import WATCHED_CHANCE, Sides, may_show, standing_out
from streamfair.explain.explanation import Shift
from streamfair.explain.gauge import Gauge

_MAX_SHIFTS = 3  # of one cause
_CLEAR = 2  # standard errors, by which a segment's gap has widened
_SHRINKING = 0.5  # A split is named by the side that the group has moved into, unless that is much the worse.


@dataclass(frozen=True)
class Periods:
    """The sums of two sides by slot, since an alert began and, if its gap has changed, before that.

    The side at `behind` is the one against which the gap has moved.
    """

    layout: Sequence[tuple[Bins, Array]]
    names: tuple[str, str]
    min_size: int
    before: Sides | None
    after: Sides
    gauge: Gauge
    behind: int
    hefts: Array | None

    def of_treatment(self) -> list[Shift]:
        """Where the gap is wider than it is overall, and wider than it was."""
        found = []
        order = [self.behind, 1 - self.behind]
        after = Sides(*(own[order] for own in self.after))
        hefts = None if self.hefts is None else self.hefts[:, order]
        for bins, slots in self.layout:
            least = math.log(len(self.layout) / WATCHED_CHANCE)
            found += [
                (score, self._shift("treatment", bins, slots, run))
                for run, score in standing_out(bins, after.at(slots), self.min_size, least, hefts)
                if self._has_widened(bins, slots, run)
            ]
        return [shift for _, shift in sorted(found, key=lambda own: -own[0])[:_MAX_SHIFTS]]

    def _has_widened(self, bins: Bins, slots: Array, run: int) -> bool:
        if self.before is None:
            return True
        periods = [own.at(slots).within(bins).at(run) for own in (self.before, self.after)]
        if periods[0].people.min() < self.min_size:
            return True  # The segment is new.
        rates = np.array([own.smoothed_rate for own in periods])
        variance = (rates * (1 - rates) / [own.effective for own in periods]).sum()
        before, after = rates[:, 1 - self.behind] - rates[:, self.behind]
        return bool(after - before > _CLEAR * np.sqrt(variance))

    def of_mix(self, columns: Sequence[str], moves: Sequence[Move], models: Sequence[Model]) -> list[Shift]:
        """For each of some columns, the split in two that accounts for most of its part.

        The first move is that of the group.
        """
        shifts = []
        layout = {bins.column: (bins, slots) for bins, slots in self.layout}
        for bins, slots in map(layout.__getitem__, columns[:_MAX_SHIFTS]):
            parts = sum(_split(bins, slots, move, model) for move, model in zip(moves, models, strict=True))
            start, end = bins.within(moves[0].shares()[:, slots])
            after = self.after.at(slots)
            parts = (
                np.where(end > start, 1, _SHRINKING)
                * parts
                * may_show(after.within(bins), after.total(), self.min_size)
            )
            if parts.max(initial=0) > 0:
                shifts.append(self._shift("mix", bins, slots, int(parts.argmax())))
        return shifts

    def _shift(self, cause: Literal["mix", "treatment"], bins: Bins, slots: Array, run: int) -> Shift:
        whole = self.after.at(slots).total()
        inside = self.after.at(slots).within(bins).at(run)
        mean, against_mean = self.gauge.measures(inside)
        share, against_share = (inside.amount / whole.amount).tolist()
        shift = Shift(
            cause=cause,
            where={bins.column: bins.condition(run)},
            group=self.names[0],
            against=self.names[1],
            n=round(inside.people[0]),
            mean=mean,
            against_n=round(inside.people[1]),
            against_mean=against_mean,
            share=share,
            against_share=against_share,
            gap=self.gauge.gap(inside),
        )
        if self.before is None:
            return shift
        whole = self.before.at(slots).total()
        inside = self.before.at(slots).within(bins).at(run)
        sizes = np.array([inside.people, whole.people - inside.people])
        is_shown = ((sizes == 0) | (sizes >= self.min_size)).all(0)
        share, against_share = (inside.amount / whole.amount).tolist()
        return msgspec.structs.replace(
            shift,
            share_before=share if is_shown[0] else None,
            against_share_before=against_share if is_shown[1] else None,
            gap_before=self.gauge.gap(inside) if is_shown.all() and inside.people.all() else None,
        )


def _split(bins: Bins, slots: Array, move: Move, model: Model) -> Array:
    """For each condition, the mix of a move if the column told only whether the condition holds."""
    shares = move.shares()[:, slots]
    usual = shares.mean(0)
    effects = model.effects[slots] - usual @ model.effects[slots]
    start, end = bins.within(shares)
    inside = (start + end) / 2
    spread = inside * (1 - inside)
    contrast = bins.within(usual * effects) / np.where(spread > 0, spread, np.inf)
    mix: Array = move.widening * (end - start) * contrast
    return mix
