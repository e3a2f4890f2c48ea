"""Bets against a limit, and the wealth that they build: an e-detector (Shin, Ramdas and Rinaldo 2024).

While a limit holds, a bet against it returns at most 1 on average. Each look pays a little of the false-alarm
budget into a group's wealth, and the whole wealth is bet again. So the chance that it ever reaches 1 is at
most what was paid in (Ville's inequality).
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.fading import LOG_ZERO
from streamfair.alerts.target import Line
from streamfair.state import State

# Each size suits a shift of about that much in log odds, so they serve low and high rates alike. Stored
# wealth has one entry for each.
BET_SIZES = np.array([0.04, 0.1, 0.2, 0.4, 0.85])
# This share of the budget is paid at the start, so that a stream that is unfair from the first alarms soon.
EARLY_SHARE = 0.25
EARLY_SCALE = 200  # events, by which half of the early budget has been paid


@dataclass(frozen=True)
class Budget:
    """At most `chance` of a false alarm in `horizon` events. `early_share` of it is paid at the start."""

    chance: float
    horizon: int
    early_share: float = 0.0

    def part(self, share: float) -> "Budget":
        return Budget(self.chance * share, self.horizon, self.early_share)

    def steady(self, n_events: Array | float) -> Array:
        """What is paid for that many events, at any age."""
        payment: Array = self.chance * (1 - self.early_share) * np.minimum(n_events / self.horizon, 1)
        return payment

    def payments(self, n_before: float, n_events: Array) -> Array:
        """What is paid for consecutive looks with `n_events`, after `n_before` events."""
        age = n_before + np.concatenate([[0], n_events.cumsum()])
        early = -np.diff(EARLY_SCALE / (age + EARLY_SCALE))
        total: Array = self.steady(n_events) + self.chance * self.early_share * early
        return total


class Bets(Protocol):
    """What some groups can bet on against their comparators, in arrays of shape (groups, looks)."""

    @property
    def is_met(self) -> Array:
        """The looks in which both can be compared."""

    def can_fall_below(self, line: Line) -> Array: ...

    def log_returns(self, line: Line, sizes: Array) -> Array: ...


class Pairs(NamedTuple):
    """Some groups' counts beside their comparators', in arrays of shape (groups, looks)."""

    hits: Array
    n: Array
    other_hits: Array
    other_n: Array
    other_rate: Array  # as expected before the look


def log_returns(line: Line, bet_sizes: Array, pairs: Pairs) -> Array:
    """The logarithm of each bet's return. A positive size bets that the group is below the line.

    An event x returns 1 + up * (x - center) for the comparator and 1 - down * (x - center) for the group.
    The centers lie on the line and up * other_n = slope * down * n, so the mean of the product is at
    most exp(down * n * (slope * other_rate - offset - rate)), which is at most 1 where the limit holds.
    """
    hits, n, other_hits, other_n, other_rate = pairs
    other_center = np.maximum(other_rate, line.offset / line.slope)
    center = line.floor(other_center)
    up = line.slope * n / np.maximum(line.slope * n + other_n, line.slope)
    down = 1 - up
    returns: Array = (
        other_hits * np.log(1 + bet_sizes * (up * (1 - other_center)))
        + (other_n - other_hits) * np.log(1 - bet_sizes * (up * other_center))
        + hits * np.log(1 - bet_sizes * (down * (1 - center)))
        + (n - hits) * np.log(1 + bet_sizes * (down * center))
    )
    return returns


class CountBets(NamedTuple):
    pairs: Pairs
    is_met: Array

    def can_fall_below(self, line: Line) -> Array:
        return line.floor(self.pairs.other_rate) > 0

    def log_returns(self, line: Line, sizes: Array) -> Array:
        return log_returns(line, sizes, self.pairs)


class Wealth:
    """Each group's wealth, with one account for each bet size.

    The recursion wealth = (wealth + payment) * return is kept as two running sums, so that it runs over many
    looks at once and gives the same result however they are batched.
    """

    def __init__(self) -> None:
        self._growth = np.zeros((len(BET_SIZES), 0))  # the logarithm of the product of all returns
        self._paid = np.zeros((len(BET_SIZES), 0))  # the logarithm of the wealth, less `_growth`

    def add_groups(self, n_new: int) -> None:
        self._growth = np.hstack([self._growth, np.zeros((len(BET_SIZES), n_new))])
        self._paid = np.hstack([self._paid, np.full((len(BET_SIZES), n_new), LOG_ZERO)])

    def reset(self, groups: int | slice) -> None:
        self._growth[:, groups] = 0
        self._paid[:, groups] = LOG_ZERO

    def bet(self, groups: Array, returns: Array, log_payments: Array, log_goal: Array) -> Array:
        """Run the recursion, and tell after which looks the wealth of each of `groups` is at its goal.

        `returns` are logarithms, of shape (bet sizes, groups, looks). Payments are split over the bet sizes.
        """
        growth = np.concatenate([self._growth[:, groups, None], returns], axis=-1).cumsum(-1)
        paid = (log_payments - np.log(len(BET_SIZES))) - growth[..., :-1]
        paid = np.logaddexp.accumulate(np.concatenate([self._paid[:, groups, None], paid], axis=-1), axis=-1)
        self._growth[:, groups] = growth[..., -1]
        self._paid[:, groups] = paid[..., -1]
        accounts = (growth + paid)[..., 1:] - log_goal
        # The sum of the accounts can only reach the goal where the largest comes close.
        reached: Array = accounts.max(0) >= -np.log(len(BET_SIZES))
        reached[reached] = np.logaddexp.reduce(accounts[:, reached]) >= 0
        return reached

    def log_total(self) -> Array:
        total: Array = np.logaddexp.reduce(self._growth + self._paid)
        return total

    def state(self) -> State:
        return {"growth": self._growth, "paid": self._paid}

    def restore(self, state: State) -> None:
        self._growth = state["growth"].copy()
        self._paid = state["paid"].copy()
