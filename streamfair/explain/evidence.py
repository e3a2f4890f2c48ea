"""How surely a group fares worse in a segment than its overall gap explains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.bins import Bins
from streamfair.metrics import intervals
from streamfair.metrics.segments import Condition, Segment

WATCHED_CHANCE = 0.01  # of a false segment in a monitor's context, which is searched again and again
MATERIAL_ODDS = 0.8  # A segment's odds are at most this share of those that the overall gap explains.
_TINY = 1e-12
_Rate = TypeVar("_Rate", float, Array)


class Sides(NamedTuple):
    """The decisions of a group and of those that it is compared with. The first axis holds the two."""

    people: Array
    amount: Array  # people times their weights
    favorable: Array  # the favorable part of `amount`
    squares: Array  # the sum of the squared amounts of the independent units

    @property
    def mean(self) -> Array:
        mean: Array = self.favorable / np.where(self.amount > 0, self.amount, 1)
        return mean

    @property
    def rate(self) -> Array:
        """The mean, which rounding or an extreme amount may have taken past 0 or 1."""
        return np.clip(self.mean, 0, 1)

    @property
    def effective(self) -> Array:
        """The number of independent decisions that would be as informative (Kish)."""
        n: Array = np.square(self.amount) / np.where(self.squares > 0, self.squares, np.inf)
        return np.maximum(n, _TINY)

    @property
    def smoothed_rate(self) -> Array:
        """Half a decision of each kind is added, so it is neither 0 nor 1."""
        rate: Array = (self.rate * self.effective + 0.5) / (self.effective + 1)
        return rate

    def total(self) -> "Sides":
        """Added over the last axis, which is that of the bins."""
        return Sides(*(own.sum(-1) for own in self))

    def at(self, bins: Array | int) -> "Sides":
        return Sides(*(own[..., bins] for own in self))

    def within(self, bins: Bins) -> "Sides":
        """Added over each condition."""
        return Sides(*bins.within(np.array(self)))

    def side(self, side: int) -> "Sides":
        return Sides(*(own[side] for own in self))

    def outcomes(self) -> Array:
        """By bin, about how many people had an unfavorable decision and a favorable one."""
        outcomes = np.array([1 - self.rate, self.rate]) * self.people
        by_bin: Array = outcomes.reshape(2, -1, outcomes.shape[-1]).sum(1).T
        return by_bin

    def without(self, part: "Sides") -> "Sides":
        return Sides(*(whole - own for whole, own in zip(self, part, strict=True)))

    def impact_ratio(self, min_size: int) -> float | None:
        own, other = self.rate.tolist()
        return own / other if other and self.people.min() >= max(min_size, 1) else None


def hefts_of(amounts: Array, squares: Array) -> Array:
    """By outcome and side, the typical weight of a decision, given the sums of weights and of their squares.

    A sample that keeps few of one outcome gives it heavy weights. A segment may then lack that outcome by
    chance, and its own weights would not show it.
    """
    overall = squares.sum(0) / np.maximum(amounts.sum(0), _TINY)
    return np.where(
        amounts > _TINY * amounts.sum(0), squares / np.maximum(amounts, _TINY), np.maximum(overall, _TINY)
    )


class _Sampled(NamedTuple):
    """Two sides as samples of `n` independent decisions. A favorable one weighs `tilt` times another."""

    n: Array
    tilt: Array

    @classmethod
    def of(cls, sides: Sides, hefts: Array | None) -> "_Sampled":
        if hefts is None:
            return cls(sides.effective, np.ones(2))
        light, heavy = hefts.reshape(2, 2, *[1] * (sides.amount.ndim - 1))
        favorable = sides.rate * sides.amount
        unfavorable = sides.amount - favorable
        # How much heavier decisions are here than elsewhere. The other side may show what the group lacks.
        scale = sides.squares / np.maximum(unfavorable * light + favorable * heavy, _TINY)
        scale[0] = scale.max(0)
        n = (unfavorable / light + favorable / heavy) / np.where(scale > 0, scale, np.inf)
        return cls(np.maximum(n, _TINY), heavy / light)


@dataclass(frozen=True)
class EvenGap:
    """A gap that is the same everywhere. As base rates differ, that has three meanings, and all count.

    Where there are weights, it has their `hefts`.
    """

    ratio: float
    difference: float
    odds_ratio: float
    hefts: Array | None = None

    @classmethod
    def of(cls, whole: Sides, strata: Sides, hefts: Array | None) -> "EvenGap":
        """Odds ratios widen among like applicants, so Mantel and Haenszel's over `strata` counts too."""
        own, other = whole.smoothed_rate.tolist()
        unfavorable = strata.amount - strata.favorable
        sizes = np.where(strata.amount.any(0), strata.amount.sum(0), np.inf)
        ahead, behind = (strata.favorable * unfavorable[::-1] / sizes).sum(1).tolist()
        within = ahead / behind if behind else 1.0
        return cls(min(own / other, 1), min(own - other, 0), min(_odds(own) / _odds(other), within, 1), hefts)

    def floor(self, other_rate: Array) -> Array:
        """The lowest rate that this gap explains, beside a rate of the other side."""
        odds = self.odds_ratio * _odds(other_rate)
        lowest = np.minimum(self.ratio * other_rate, other_rate + self.difference)
        return np.maximum(np.minimum(lowest, odds / (1 + odds)), _TINY)

    def evidence(self, sides: Sides) -> Array:
        """Minus the log of the chance of so low a rate, by the likelihood ratio. It is 0 for a high rate."""
        (n, other_n), (tilt, other_tilt) = _Sampled.of(sides, self.hefts)
        # The rates are those in the sample. Half a decision is given back to each, as in Yates's correction.
        rate = np.minimum(_tilted(sides.rate[0], 1 / tilt) + 0.5 / n, 1 - _TINY)
        other_rate = np.clip(_tilted(sides.rate[1], 1 / other_tilt) - 0.5 / other_n, _TINY, 1 - _TINY)
        floor = _tilted(self.floor(np.minimum(_tilted(other_rate, other_tilt), 1 - _TINY)), 1 / tilt)
        floor = np.minimum(floor, 1 - _TINY)
        # The floor is as uncertain as the rate that it was made from.
        spread = floor * (1 - floor) / (other_rate * (1 - other_rate))
        other_n = other_n * np.minimum(spread, 1 / spread)
        pooled = (n * rate + other_n * floor) / (n + other_n)
        log_ratio = n * _divergence(rate, pooled) + other_n * _divergence(floor, pooled)
        # The normal tail at z is at most its density over z.
        evidence = log_ratio + 0.5 * np.log(np.maximum(4 * np.pi * log_ratio, 1))
        return np.where(rate < floor, evidence, 0)

    def is_material(self, sides: Sides) -> Array:
        own, other = sides.smoothed_rate
        is_material: Array = _odds(own) <= MATERIAL_ODDS * _odds(self.floor(other))
        return is_material


def may_show(inside: Sides, whole: Sides, min_size: int) -> Array:
    """For each condition, whether both sides are large in it, and subtraction gives no small rest away."""
    rest = whole.people[:, None] - inside.people
    is_large = (inside.people >= max(min_size, 1)) & ((rest >= min_size) | (rest < 1))
    return np.asarray(is_large.all(0))


def standing_out(
    bins: Bins, sides: Sides, min_size: int, least_score: float, hefts: Array | None
) -> Iterator[tuple[int, float]]:
    """The conditions on one column under which the gap is clearly wider, with their scores. None overlap.

    `sides` has the sums by bin. A score is the evidence, less the condition's cost.
    """
    gap = EvenGap.of(sides.total(), sides, hefts)
    inside = sides.within(bins)
    is_eligible = may_show(inside, sides.total(), min_size) & gap.is_material(inside)
    scores = np.where(is_eligible, gap.evidence(inside) - bins.costs, -np.inf)
    first, last = bins.runs.T
    while scores.max(initial=-np.inf) >= least_score:
        run = int(scores.argmax())
        yield run, float(scores[run])
        scores[(first <= last[run]) & (last >= first[run])] = -np.inf


def make_segment(
    where: dict[str, Condition],
    names: tuple[str, str],
    inside: Sides,
    whole: Sides,
    min_size: int,
    hefts: Array | None,
) -> Segment:
    """`names` are those of the two sides."""
    own, other = inside.rate.tolist()
    n, tilt = _Sampled.of(inside, hefts)
    n = n * tilt / (inside.rate + (1 - inside.rate) * tilt) ** 2  # as many as would fix the rate as closely
    hits = inside.rate * n
    compared = (hits[0], n[0], hits[1], n[1], intervals.critical_value())
    estimates = {"impact_ratio": intervals.ratio(*compared), "difference": intervals.difference(*compared)}
    return Segment(
        where=where,
        group=names[0],
        against=names[1],
        n=round(inside.people[0]),
        selection_rate=own,
        against_n=round(inside.people[1]),
        against_selection_rate=other,
        impact_ratio=inside.impact_ratio(min_size),
        difference=own - other,
        intervals={name: (_finite(low), _finite(high)) for name, (_, low, high) in estimates.items()},
        impact_ratio_elsewhere=whole.without(inside).impact_ratio(min_size),
        shortfall=round((other - own) * inside.people[0]),
    )


def _finite(value: Array) -> float | None:
    return value.item() if np.isfinite(value) else None


def _odds(rate: _Rate) -> _Rate:
    odds: _Rate = rate / (1 - rate)
    return odds


def _tilted(rate: Array, factor: Array) -> Array:
    """The rate whose odds are that many times as high."""
    tilted: Array = factor * rate / (1 + (factor - 1) * rate)
    return tilted


def _divergence(rate: Array, expected: Array) -> Array:
    divergence: Array = rate * np.log(rate / expected) + (1 - rate) * np.log((1 - rate) / (1 - expected))
    return divergence
