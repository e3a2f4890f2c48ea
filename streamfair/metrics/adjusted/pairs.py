"""The groups of one attribute, pair by pair, on one adjusted outcome."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from streamfair.metrics import counts as c
from streamfair.metrics import intervals
from streamfair.metrics.adjusted.fitting import Fit
from streamfair.metrics.adjusted.method import Adjuster
from streamfair.metrics.adjusted.tables import Outcome
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.rules import comparisons

MAX_COMPARATORS = 12  # the largest groups, with which every other is compared
_MOST_PAIRS = 240  # With more groups there are fewer comparators, since each pair takes a fit.
NEGLIGIBLE = 0.02  # standard deviations of the outcome, which is up to one point of a rate
_MISREAD_PART = 0.25  # of a gap, that codes may explain which were read as a quantity
_BULK = 0.5  # the share of the smaller group that may have no like


class Pairs:
    """A group is known by its row in `groups`. `rows` has those that are compared, the largest first."""

    def __init__(self, groups: Comparison, outcome: Outcome) -> None:
        self.groups = groups
        if outcome == "decision":
            self.sizes = groups.total(c.DECISIONS)
            self.reference = groups.reference
            self.raw_means = groups.rate("selection_rate").value
            self.raw_variances = self.raw_means * (1 - self.raw_means)
            is_compared = groups.is_compared("selection_rate")
        else:
            self.sizes = groups.amounts.n
            self.reference = groups.amounts.reference
            self.raw_means = groups.amounts.mean
            self.raw_variances = groups.amounts.variance
            is_compared = groups.amounts.is_compared
        adjusted = filter(groups.policy.adjusts, groups.policy.rules_for(groups.attribute))
        self.rules = [rule for rule in adjusted if rule.is_on_amount == (outcome == "amount")]
        rows = np.flatnonzero(is_compared).tolist()
        self.rows: list[int] = sorted(rows, key=lambda row: (-self.sizes[row], groups.names[row].casefold()))
        largest = [groups.names[row] for row in self.rows]
        self.adjuster = Adjuster(groups.counts.sums, outcome, groups.policy.controls, largest)

    def fit(self, row: int, other: int) -> Fit | None:
        return self.adjuster.fit(self.groups.names[row], self.groups.names[other])

    def overlaps(self, row: int, other: int) -> bool:
        """Whether most of the smaller of two groups have a like in the larger."""
        fit = self.fit(row, other)
        if fit is None or fit.contrast is None:
            return False
        n, unmatched = min(zip(fit.n, fit.unmatched, strict=True))
        return unmatched <= _BULK * n

    def is_rough(self, row: int, other: int) -> bool:
        """Whether a material part of the gap may be due to curves that could not be followed."""
        fit = self.fit(row, other)
        deviation = self.raw_variances[[row, other]].max() ** 0.5
        return fit is not None and bool(fit.unfollowed > NEGLIGIBLE * deviation)

    def _missed_as_code(self, control: int, row: int, other: int) -> float:
        return self.adjuster.missed_as_code(control, self.groups.names[row], self.groups.names[other])

    @cached_property
    def misread_codes(self) -> list[int]:
        """The places of the controls whose numbers act as codes, and were read as a quantity."""
        largest = list(self.with_anchor())[:MAX_COMPARATORS]
        return [
            control
            for control in range(len(self.adjuster.controls))
            if any(
                self._missed_as_code(control, row, other) > NEGLIGIBLE * self.raw_variances[other] ** 0.5
                for row, other in largest
            )
        ]

    def contrast(self, row: int, other: int) -> Contrast | None:
        """The two means, if a verdict can stand on them."""
        fit = self.fit(row, other)
        is_enough = (
            fit and self.overlaps(row, other) and fit.least_matched >= self.groups.policy.min_group_size
        )
        if not (fit and fit.contrast and is_enough) or self.is_rough(row, other):
            return None
        missed = sum(self._missed_as_code(control, row, other) for control in self.misread_codes)
        return None if missed > _MISREAD_PART * abs(fit.contrast.difference) else fit.contrast

    def comparators(self, reference: str | None) -> list[int]:
        """The rows that others are compared with: the named reference, or else the large and the leading."""
        if reference is not None:
            named = self.groups.row_of(reference)
            return [row for row in self.rows if row == named]
        n_largest = min(max(_MOST_PAIRS // max(len(self.rows), 1), 1), MAX_COMPARATORS)
        return [row for place, row in enumerate(self.rows) if place < n_largest or row == self.reference]

    @cached_property
    def default_comparators(self) -> list[int]:
        return self.comparators(self.groups.policy.references.get(self.groups.attribute))

    def with_anchor(self) -> Iterator[tuple[int, int]]:
        """Each row beside the named reference, or else beside the largest group."""
        for anchor in self.default_comparators[:1]:
            yield from ((row, anchor) for row in self.rows if row != anchor)

    def critical_value(self, is_named: bool) -> float:
        return intervals.critical_value(comparisons(len(self.rows), is_named))

    def people(self, row: int) -> tuple[float, float] | None:
        """A group's people, and those of them who have no like in the group that matches it best."""
        partners = self.rows if self.default_comparators == [row] else self.default_comparators
        fits = [fit for other in partners if other != row and (fit := self.fit(row, other))]
        return (fits[0].n[0], min(fit.unmatched[0] for fit in fits)) if fits else None
