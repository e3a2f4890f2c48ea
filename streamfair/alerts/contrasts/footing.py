"""What earlier events say about the size of outcomes and weights. A bet may rest on this, and on no more."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.contrasts.trials import Trials

_TAIL = 0.005  # the share of the amounts, at each end, that is moved in to the fence
_FENCES = np.array([_TAIL, 1 - _TAIL])
_WIDEST = 2  # times the spread inside the fences: the most that a few wild amounts can make the deviation
_UNSEEN_TAIL = 6  # standard errors that are added to a variance
_RATE_MARGIN = 1e-3  # keeps a center away from 0 and 1
_WELL_SEEN = 30  # events, from which a group's own heaviest weight is believed


@dataclass(frozen=True)
class Footing:
    """Outcomes are held between the fences `low` and `high`, and then divided by `unit`."""

    low: float
    high: float
    unit: float
    center: float  # after that division, as is `gain`
    gain: float  # by which a bet's size becomes the stake on an outcome

    @classmethod
    def for_rate(cls, recent: Trials) -> Self:
        rate = np.average(recent.outcome, weights=recent.weight * recent.count)
        return cls(0, 1, 1, float(np.clip(rate, _RATE_MARGIN, 1 - _RATE_MARGIN)), 1)

    @classmethod
    def for_amount(cls, recent: Trials, room: float, is_standardized: bool) -> Self:
        """The fences stand `room` further out, so that even a rare group can pass a limit of that size."""
        low, high = np.sort(recent.outcome)[np.rint((len(recent) - 1) * _FENCES).astype(np.intp)]
        if low == high:
            low = recent.outcome.min()
            high = recent.outcome.max()
        mass = recent.weight * recent.count
        held = np.clip(recent.outcome, low, high)
        center = np.average(held, weights=mass)
        spread = np.sqrt(np.average((held - center) ** 2, weights=mass))
        if low == high:
            return cls(low, high, 1, center, 0)
        unit = min(_deviation_within_groups(recent) or spread, _WIDEST * spread) if is_standardized else 1
        return cls(low - room, high + room, unit, center / unit, unit / spread)

    def deviations(self, outcomes: Array) -> Array:
        deviations: Array = np.clip(outcomes, self.low, self.high) / self.unit - self.center
        return deviations

    @property
    def reach(self) -> float:
        """The largest that a deviation can be."""
        return max(self.high / self.unit - self.center, self.center - self.low / self.unit)


def _deviation_within_groups(recent: Trials) -> float:
    """An upper bound on the pooled standard deviation. For probable groups it is everyone's together.

    Most samples miss the far end of a heavy tail, and so would make a gap at the limit seem past it.
    """
    groups = recent.groups[:, 0]
    mass = recent.weight * recent.count
    outcomes = recent.outcome - recent.outcome[0]
    means = np.bincount(groups, mass * outcomes)[groups] / np.bincount(groups, mass)[groups]
    parts = mass * (outcomes - means) ** 2 / mass.sum()
    variance = parts.sum()
    error = np.sqrt(np.sum((parts - variance * mass / mass.sum()) ** 2 / recent.count))
    return float(np.sqrt(variance + _UNSEEN_TAIL * error))


def heaviest_weights(recent: Trials, trials: Trials) -> Array:
    """For each of `trials`, the largest weight that it might have had.

    A weight may depend on the outcome, as when denials are oversampled. So a stake must not be cut back by
    the weights that happen to be in its look.
    """
    groups = recent.groups[:, 0]
    n_groups = max(groups.max(), trials.groups[..., 0].max()) + 1
    heaviest = np.zeros(n_groups)
    np.maximum.at(heaviest, groups, recent.weight)
    heaviest[np.bincount(groups, minlength=n_groups) < _WELL_SEEN] = heaviest.max()
    largest: Array = np.maximum(heaviest.take(trials.groups[..., 0]), trials.weight)
    return largest
