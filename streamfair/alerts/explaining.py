"""The explanation of one alert, from what its attribute remembers of the context."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.context import ContextMemory
from streamfair.alerts.records import Breach, Drift
from streamfair.explain.causes import Model, Move, mix_share, standard_errors
from streamfair.explain.codes import LEVELS
from streamfair.explain.evidence import Sides
from streamfair.explain.explanation import LEADING, Explanation
from streamfair.explain.gauge import Gauge
from streamfair.explain.screening import follows_decision
from streamfair.explain.shifts import Periods
from streamfair.explain.slots import Slots
from streamfair.metrics import Policy
from streamfair.metrics.rates import RATES
from streamfair.metrics.rules import STANDARDIZED_AMOUNT

_MIN_PEOPLE = 50  # of each side in each period
_RECENT = 50_000  # events before an alert, which are tried before all that are remembered
# Standard errors. The start of an alert is chosen to make the gap after it look wide, so a change needs more.
_CLEAR_CHANGE = 3
_CLEAR_GAP = 2
_LUMPED = 0.1  # the share of the decisions whose codes have no slot of their own, from which that matters
_RANKED = (0.2, 0.4)  # the share of the decisions that must have a standing, at a move's start and at its end
_UNRANKED_PART = 0.25  # of a move, from which the decisions with no standing leave its cause in doubt
_BESIDE_BLANKS = 0.5  # of their due part of the treatment, that the decisions with a code must show
_MOSTLY_MIX = 0.8  # from which there is no doubt, since what is not matched on can only show as treatment
_DIGITS = 4


class Explainer:
    """`pair` has the numbers of the alert's group and of the one that it is compared with."""

    def __init__(
        self, alert: Breach | Drift, pair: Sequence[int], memory: ContextMemory, slots: Slots, policy: Policy
    ) -> None:
        self._alert = alert
        self._pair = pair
        self._memory = memory
        self._layout = slots.layout()
        self._columns = [own for _, own in self._layout]
        self._tiers = {
            name: first + np.arange(2 * len(LEVELS)).reshape(2, -1)
            for name, first in slots.first_tiers().items()
        }
        self._policy = policy
        # No kept moment need be the start itself, and the events around it are best left out.
        self._end = memory.last_moment_by(alert.start.event)
        self._start = memory.first_moment_from(alert.start.event)
        if not self._is_large(memory.between(pair, self._start)):
            self._start = self._end

    def explain(self, not_before: float) -> Explanation | None:
        """Compare the time since the alert began with that before, back to the event `not_before` at most.

        It is None while too few decisions with context show the gap.
        """
        if not self._is_large(self._memory.between(self._pair, self._start)):
            return None
        after = self._between(self._start)
        sign = 1 if self._behind == 0 else -1
        for since in (max(not_before, self._alert.start.event - _RECENT), not_before):
            first = min(self._memory.first_moment_from(since), self._end)
            before = self._between(first, self._end)
            if self._is_large(before):
                moves = [
                    self._move(before.side(0), after.side(0), -sign),
                    self._move(before.side(1), after.side(1), sign),
                ]
                if standard_errors(moves) > _CLEAR_CHANGE:
                    return self._explanation(
                        before, after, moves, [[0], [1]], [first, self._end, self._start]
                    )
        moves = [self._move(after.side(1), after.side(0), -1)]
        if isinstance(self._alert, Drift) or standard_errors(moves) <= _CLEAR_GAP:
            return None
        return self._explanation(None, after, moves, [[0, 1]], [self._start])

    @cached_property
    def _gauge(self) -> Gauge:
        measure = self._alert.measure
        is_ratio = self._alert.scale == "ratio"
        if measure in RATES:
            return Gauge.of_rate(is_ratio, RATES[measure].low_is_worse)
        assert self._policy.amount
        return Gauge.of_amount(
            is_ratio,
            low_is_worse=self._policy.amount.high_is_favorable,
            means=self._total(self._memory.between(self._pair, self._start)).mean,
            deviation=self._memory.deviation(self._pair, self._start, self._columns[0]),
            is_standardized=measure == STANDARDIZED_AMOUNT,
        )

    @property
    def _behind(self) -> int:
        """The side against which the gap has moved. A drift may be in its group's favor."""
        if isinstance(self._alert, Breach):
            return 0
        before, since = (math.inf if own is None else own for own in (self._alert.before, self._alert.value))
        return int((since > before) == (self._gauge.slope > 0))

    def _between(self, start: int, end: int | None = None) -> Sides:
        return self._gauge.as_rates(self._memory.between(self._pair, start, end))

    def _total(self, sums: Sides) -> Sides:
        return sums.at(self._columns[0]).total()

    def _is_large(self, sums: Sides) -> bool:
        return bool(self._total(sums).people.min() >= max(self._policy.min_group_size, _MIN_PEOPLE))

    def _move(self, start: Sides, end: Sides, sign: int) -> Move:
        rates = [float(self._total(own).smoothed_rate) for own in (start, end)]
        return Move(start, end, sign * self._gauge.widening(rates), self._columns)

    def _model(self, sides: Sequence[int], cuts: Sequence[int], tiers: Sequence[Array]) -> Model:
        """One model for some sides, with an intercept for each of them in each stretch between the cuts."""
        since = self._memory.pairs_since
        moments = sorted({since, *(cut for cut in cuts if cut > since)})
        stretches = [*(self._between(*ends) for ends in pairwise(moments)), self._between(moments[-1])]
        parts = [stretch.side(side) for stretch in stretches for side in sides]
        pairs = np.sum([self._memory.pairs(self._pair[side]) for side in sides], 0)
        whole = Sides(*np.sum(parts, 0))
        # A column that follows the decision would explain any gap away.
        usable = [
            slots for bins, slots in self._layout if not follows_decision(bins, whole.at(slots).outcomes())
        ]
        return Model.fit(pairs, parts, usable, tiers, self._gauge.dispersion or 1)

    def _explanation(
        self,
        before: Sides | None,
        after: Sides,
        moves: Sequence[Move],
        sides: Sequence[Sequence[int]],
        cuts: Sequence[int],
    ) -> Explanation:
        """Each move has a model of its own, which is fitted on its `sides`."""
        tiers = {name: slots for name, slots in self._tiers.items() if _are_ranked(moves, slots[0])}
        moves = [
            replace(move, columns=[*move.columns, *(half for own in tiers.values() for half in own)])
            for move in moves
        ]
        models = [self._model(own, cuts, list(tiers.values())) for own in sides]
        mix = round(mix_share(moves, models), _DIGITS)
        untold = Explanation(
            basis="standing" if before is None else "change",
            mix=None,
            treatment=None,
            before=None if before is None else self._gauge.gap(self._total(before)),
            after=self._gauge.gap(self._total(after)),
            columns={},
            segments=(),
            too_varied=self._too_varied(after, moves, tiers, mix) if mix < _MOSTLY_MIX else (),
        )
        if untold.too_varied:
            return untold.summarized()
        columns, leading = self._parts_of_columns(mix, moves, models, tiers)
        periods = self._periods(before, after)
        of_mix = periods.of_mix(leading, moves, models)
        of_treatment = periods.of_treatment() if 1 - mix >= LEADING else []
        segments = (*of_mix, *of_treatment) if mix >= 0.5 else (*of_treatment, *of_mix)
        treatment = round(1 - mix, _DIGITS)
        return msgspec.structs.replace(
            untold, mix=mix, treatment=treatment, columns=columns, segments=segments
        ).summarized()

    def _parts_of_columns(
        self, mix: float, moves: Sequence[Move], models: Sequence[Model], tiers: Mapping[str, Array]
    ) -> tuple[dict[str, float], list[str]]:
        """Each column's part of the mix, the largest first, and the columns that have a leading segment."""
        by_slot = np.sum([move.mix(model) for move, model in zip(moves, models, strict=True)], 0)
        by_slot *= mix / by_slot.sum() if mix else 0
        in_bins = {bins.column: by_slot[slots].sum() for bins, slots in self._layout}
        shares = {
            name: own + (by_slot[tiers[name]].sum() if name in tiers else 0) for name, own in in_bins.items()
        }
        parts = {
            name: round(float(shares[name]), _DIGITS) + 0.0
            for name in sorted(shares, key=lambda name: -shares[name])
        }
        # A shift that is spread over many codes has no leading segment.
        return parts, [name for name, part in parts.items() if part >= LEADING and 2 * in_bins[name] >= part]

    def _periods(self, before: Sides | None, after: Sides) -> Periods:
        names = self._alert.group, self._alert.against
        hefts = self._memory.hefts(self._pair, self._start, self._columns[0])
        return Periods(
            self._layout, names, self._policy.min_group_size, before, after, self._gauge, self._behind, hefts
        )

    def _too_varied(
        self, after: Sides, moves: Sequence[Move], tiers: Mapping[str, Array], mix: float
    ) -> tuple[str, ...]:
        """The columns of codes in which a shift could be hidden."""
        names = []
        for bins, slots in self._layout:
            book = self._memory.books.get(bins.column)
            has_codes = book and book.has_codes
            if has_codes is None:  # Until there is a verdict, text is taken for codes and numbers are not.
                has_codes = not bins.n_ranges
            lumped = after.amount[:, [*slots[: bins.n_ranges], slots[-1]]].sum(1)
            is_lumped = has_codes and (lumped > _LUMPED * self._total(after).amount).any()
            if not is_lumped:
                continue
            blank = slots[[bins.n_ranges + place for place, name in enumerate(bins.names) if name is None]]
            own = tiers.get(bins.column)
            if own is None or _lies_outside(moves, own[0]) or _lies_in_blanks(moves, blank, 1 - mix):
                names.append(bins.column)
        return tuple(names)


def _are_ranked(moves: Sequence[Move], tiers: Array) -> bool:
    """Whether enough decisions have a standing, for theirs to stand for all."""
    return all(
        own.amount[tiers].sum() >= least * own.amount[move.columns[0]].sum()
        for move in moves
        for own, least in zip((move.start, move.end), _RANKED, strict=True)
    )


def _lies_outside(moves: Sequence[Move], tiers: Array) -> bool:
    """Whether much of the widening is clearly not seen among the decisions that have a standing."""
    size = sum(move.size for move in moves)
    outside = size - sum(move.size_among(tiers) for move in moves)
    variance = sum(abs(move.variance_among(tiers) - move.variance) for move in moves)
    return outside > max(_UNRANKED_PART * size, _CLEAR_CHANGE * math.sqrt(variance))


def _lies_in_blanks(moves: Sequence[Move], blank: Array, treatment: float) -> bool:
    """Whether what seems to be treatment is mostly among the decisions that lack a code."""
    if any(own.people[blank].sum() < _MIN_PEOPLE for move in moves for own in (move.start, move.end)):
        return False
    shares = [float(move.shares()[1, blank].sum()) for move in moves]
    in_blanks = sum(share * move.size_among(blank) for share, move in zip(shares, moves, strict=True))
    treated = treatment * sum(move.size for move in moves)
    return treated - in_blanks < _BESIDE_BLANKS * (1 - max(shares)) * treated
