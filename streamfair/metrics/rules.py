"""Parity rules, and the one-look test of a rule on counts."""

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.errors import InputError
from streamfair.metrics import intervals
from streamfair.metrics.rates import RATES

STATUSES = ("too_few", "ok", "watch", "breach")
TOO_FEW, OK, WATCH, BREACH = range(4)


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A limit on how far a rate may differ between groups.

    Parameters
    ----------
    name
        What alerts and reports call the rule.
    measure
        The rate to compare, such as `selection_rate`, `unfavorable_rate` or `true_positive_rate`.
    ratio
        The lower rate must be at least this share of the higher one.
    difference
        The rates may be at most this far apart. Give either this or `ratio`.
    attribute
        The one attribute that the rule covers. By default it covers all.
    reference
        Compare each group with this one. By default: the attribute's reference, or else every pair.
    """

    name: str
    measure: str = "selection_rate"
    ratio: float | None = None
    difference: float | None = None
    attribute: str | None = None
    reference: str | None = None

    def __post_init__(self) -> None:
        if self.measure not in RATES:
            raise InputError(f"Rule {self.name!r}: {self.measure!r} is not one of {', '.join(RATES)}.")
        if (self.ratio is None) == (self.difference is None):
            raise InputError(f"Rule {self.name!r}: give either a ratio or a difference as its limit.")
        if not (0 < (1 if self.ratio is None else self.ratio) <= 1 and 0 <= (self.difference or 0) < 1):
            raise InputError(f"Rule {self.name!r}: the limit must lie between 0 and 1, as in ratio = 0.8.")
        if self.reference is not None and self.attribute is None:
            raise InputError(f"Rule {self.name!r}: name the attribute that its reference belongs to.")

    def covers(self, attribute: str) -> bool:
        return self.attribute in (None, attribute)

    def test(self, hits: Array, n: Array, reference: int | None) -> Array:
        """The status of each group given, from one simultaneous look at all of their comparisons."""
        if len(n) < 2:
            return np.full(len(n), TOO_FEW)
        others = slice(None) if reference is None else slice(reference, reference + 1)
        z = intervals.critical_value(comparisons(len(n), reference is not None))
        own, other = (hits[:, None], n[:, None]), (hits[others], n[others])
        lower, higher = (own, other) if RATES[self.measure].low_is_worse else (other, own)
        if self.ratio is not None:
            estimate = intervals.ratio(*lower, *higher, z)
            outside, surely = estimate.value < self.ratio, estimate.high < self.ratio
        else:
            estimate = intervals.difference(*higher, *lower, z)
            outside, surely = estimate.value > self.difference, estimate.low > self.difference
        return np.select([surely.any(1), outside.any(1)], [BREACH, WATCH], OK)


FOUR_FIFTHS = Rule("four_fifths", ratio=0.8)


def comparisons(n_groups: int, with_reference: bool = False) -> int:
    return n_groups - 1 if with_reference else n_groups * (n_groups - 1) // 2
