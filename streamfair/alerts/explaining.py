"""The explanation of one breach, from what its attribute remembers of the context."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.context import ContextMemory
from streamfair.alerts.records import Breach
from streamfair.explain.bins import Bins
from streamfair.explain.causes import Model, Move, mix_share, standard_errors, widening
from streamfair.explain.evidence import Sides
from streamfair.explain.explanation import LEADING, Explanation
from streamfair.explain.screening import follows_decision
from streamfair.explain.shifts import Periods
from streamfair.metrics.rates import RATES

_MIN_PEOPLE = 50  # of each side in each period
_RECENT = 50_000  # events before a breach, which are tried before all that are remembered
# Standard errors. The start of a breach is chosen to make the gap after it look wide, so a change needs more.
_CLEAR_CHANGE = 3
_CLEAR_GAP = 2
_LUMPED = 0.2  # the share of the decisions in a column's shared slot, from which the explanation says so
_DIGITS = 4


@dataclass(frozen=True)
class BreachExplainer:
    """`pair` has the numbers of the breach's group and of the one that it is compared with."""

    breach: Breach
    pair: Sequence[int]
    memory: ContextMemory
    layout: Sequence[tuple[Bins, Array]]
    min_size: int

    def explain(self, not_before: float) -> Explanation | None:
        """Compare the time since the breach began with that before, back to the event `not_before` at most.

        It is None while too few decisions with context show the gap.
        """
        began = self.breach.start.event
        # No kept moment need be the start itself, and the events around it are best left out.
        end = self.memory.last_moment_by(began)
        start = self.memory.first_moment_from(began)
        if not self._is_large(self.memory.between(self.pair, start)):
            start = end
        after = self.memory.between(self.pair, start)
        for since in (max(not_before, began - _RECENT), not_before):
            first = min(self.memory.first_moment_from(since), end)
            before = self.memory.between(self.pair, first, end)
            if self._is_large(before) and self._is_large(after):
                moves = [
                    self._move(before.side(0), after.side(0), -1),
                    self._move(before.side(1), after.side(1), 1),
                ]
                if standard_errors(moves) > _CLEAR_CHANGE:
                    models = [self._model([side], [first, end, start]) for side in (0, 1)]
                    return self._explanation(before, after, moves, models)
        return self._standing(after, [start])

    def _standing(self, sums: Sides, cuts: Sequence[int]) -> Explanation | None:
        if not self._is_large(sums):
            return None
        moves = [self._move(sums.side(1), sums.side(0), -1)]
        if standard_errors(moves) <= _CLEAR_GAP:
            return None
        return self._explanation(None, sums, moves, [self._model([0, 1], cuts)])

    def _is_large(self, sums: Sides) -> bool:
        return bool(sums.total().people.min() >= len(self.layout) * max(self.min_size, _MIN_PEOPLE))

    def _move(self, start: Sides, end: Sides, sign: int) -> Move:
        rates = [float(own.at(self.layout[0][1]).total().smoothed_rate) for own in (start, end)]
        size = widening(rates, self.breach.scale == "ratio", RATES[self.breach.measure].low_is_worse)
        return Move(start, end, sign * size, len(self.layout))

    def _model(self, sides: Sequence[int], cuts: Sequence[int]) -> Model:
        """One model for some sides, with an intercept for each of them in each stretch between the cuts."""
        since = self.memory.pairs_since
        moments = sorted({since, *(cut for cut in cuts if cut > since)})
        stretches = [self.memory.between(self.pair, *ends) for ends in pairwise(moments)]
        stretches.append(self.memory.between(self.pair, moments[-1]))
        parts = [stretch.side(side) for stretch in stretches for side in sides]
        pairs = np.sum([self.memory.pairs(self.pair[side]) for side in sides], 0)
        whole = Sides(*np.sum(parts, 0))
        # A column that follows the decision would explain any gap away.
        usable = [
            slots for bins, slots in self.layout if not follows_decision(bins, whole.at(slots).outcomes())
        ]
        return Model.fit(pairs, parts, usable)

    def _explanation(
        self, before: Sides | None, after: Sides, moves: Sequence[Move], models: Sequence[Model]
    ) -> Explanation:
        mix = round(mix_share(moves, models), _DIGITS)
        by_slot = np.sum([move.mix(model) for move, model in zip(moves, models, strict=True)], 0)
        scale = mix / by_slot.sum() if mix else 0
        shares = {
            bins.column: round(float(scale * by_slot[slots].sum()), _DIGITS) + 0.0
            for bins, slots in self.layout
        }
        columns = dict(sorted(shares.items(), key=lambda own: -own[1]))
        periods = Periods(self.layout, (self.breach.group, self.breach.against), self.min_size, before, after)
        of_mix = periods.of_mix([name for name, share in columns.items() if share >= LEADING], moves, models)
        of_treatment = periods.of_treatment() if 1 - mix >= LEADING else []
        return Explanation(
            basis="standing" if before is None else "change",
            mix=mix,
            treatment=round(1 - mix, _DIGITS),
            before=None if before is None else self._gap(before),
            after=self._gap(after),
            columns=columns,
            segments=(*of_mix, *of_treatment) if mix >= 0.5 else (*of_treatment, *of_mix),
            too_varied=tuple(
                bins.column
                for bins, slots in self.layout
                if after.amount[:, slots[-1]].sum() > _LUMPED * after.amount[:, slots].sum()
            ),
        ).summarized()

    def _gap(self, sums: Sides) -> float | None:
        """In the terms of the breach's rule."""
        rates = sums.at(self.layout[0][1]).total().rate
        own, other = (rates if RATES[self.breach.measure].low_is_worse else 1 - rates).tolist()
        if self.breach.scale == "difference":
            return float(own - other)
        return float(own / other) if other else None
