"""The bets on looks of estimates, and the running sums from which a breach is described."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.contrasts.footing import Footing
from streamfair.alerts.contrasts.readings import Readings
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.looks import Looks
from streamfair.alerts.target import Line
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.rates import divide

_MAX_LOSS = 0.7  # the share of the wealth that one event can cost
_LEAST_LOSS = 1e-4  # below which the formula for a bet's cost is rounding error


class Pooled(NamedTuple):
    """The columns of the grid: looks added up, each in proportion to its information."""

    n: Array  # of the group's events in looks that compared it
    other_n: Array
    information: Array
    mean: Array
    other_mean: Array
    squares: Array
    other_squares: Array
    products: Array
    noise: Array
    other_noise: Array

    @classmethod
    def of(cls, readings: Readings, center: float, n: Array, other_n: Array) -> "Pooled":
        weight = readings.information
        second = (readings.squares, readings.other_squares, readings.products)
        return cls(
            np.where(weight > 0, n, 0),
            np.where(weight > 0, other_n, 0),
            weight,
            weight * (center + readings.mean),
            weight * (center + readings.other_mean),
            *(weight**2 * own for own in (*second, readings.noise, readings.other_noise)),
        )

    def contrast(self, kind: type[Contrast] = Contrast) -> Contrast:
        squared = self.information**2
        return kind(
            mean=divide(self.mean, self.information),
            other_mean=divide(self.other_mean, self.information),
            variance=divide(self.squares, squared),
            other_variance=divide(self.other_squares, squared),
            covariance=divide(self.products, squared),
            size=divide(squared, self.noise),
            other_size=divide(squared, self.other_noise),
        )


@dataclass(frozen=True)
class ContrastEvidence:
    """Looks of one period, in which each group has one comparator. They are the last points of `grid`."""

    looks: Looks
    totals: Array
    dispersion: Array
    grid: ChangePointGrid
    readings: Readings
    footing: Footing
    comparators: Array
    pace: Array  # for each group, what makes its stakes the same whatever the scale of the weights
    are_probable: bool

    def may_break(self, line: Line) -> bool:
        return self.footing.gain > 0

    def is_large(self, min_size: int) -> Array:
        pooled = Pooled(*self.grid.totals[..., -len(self.looks) :])
        is_large: Array = np.minimum(pooled.n, pooled.other_n) >= min_size
        return is_large

    def choose(self, allowed: Array, line: Line) -> Array:
        return np.broadcast_to(self.comparators[:, None], allowed.shape)

    def meet(self, groups: Array, comparator: Array) -> "ContrastBets":
        readings = self.readings[groups]
        is_met = (readings.information > 0) & (comparator == self.comparators[groups, None])
        stake = readings.information * self.pace[groups, None] * self.footing.gain
        return ContrastBets(readings, self.footing, stake, is_met & (stake > 0), self.are_probable)


@dataclass(frozen=True)
class ContrastBets:
    """Some groups beside their comparators, in arrays of shape (groups, looks)."""

    readings: Readings
    footing: Footing
    stake: Array  # on the gap, for a bet of size 1
    is_met: Array
    share_events: bool  # whether an event can count in both means

    def can_fall_below(self, line: Line) -> Array:
        """A ratio of amounts means nothing unless they are positive."""
        is_sound: Array = line.floor(np.array(self.footing.center)) <= self.footing.center
        return is_sound

    def log_returns(self, line: Line, sizes: Array) -> Array:
        """The logarithm of each bet's return. A positive size bets that the group is below the line.

        Each event adds some z to the stake times the shortfall, and the bet returns the product of all 1 + z,
        whose mean is at most 1 while the limit holds. Where z >= -b, log(1 + z) >= z - cost(b) * z**2 (Fan,
        Grama and Liu 2015). That bound needs only sums, and is small where the outcomes vary little.
        """
        own = self.readings
        center = self.footing.center
        shortfall = line.floor(center + own.other_mean) - (center + own.mean)
        squares = own.squares + line.slope**2 * own.other_squares - 2 * line.slope * own.products
        combine = np.add if self.share_events else np.maximum
        at_risk = combine(own.leverage, line.slope * own.other_leverage) * self.footing.reach
        loss = np.minimum(np.abs(sizes) * (self.stake * at_risk), _MAX_LOSS)
        stake = np.sign(sizes) * loss / np.where(at_risk > 0, at_risk, np.inf)
        bound = np.maximum(loss, _LEAST_LOSS)
        cost = -(np.log1p(-bound) + bound) / bound**2
        returns: Array = stake * shortfall - cost * stake**2 * squares
        return returns
