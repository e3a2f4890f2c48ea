"""The groups of one attribute side by side: what every measure is computed from."""

from functools import cached_property

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics import intervals
from streamfair.metrics.counts import Counts
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import RATES, divide, rate_difference, rate_ratio
from streamfair.metrics.rules import Policy, comparisons

_UNDEFINED = Estimate(*np.full(3, np.nan))
_ROUNDING = 1e-10  # the share of a sum of squares that can be left over when all scores are equal


class Comparison:
    """Every array has a value for each group in `names`, and NaN where that is undefined.

    A value comes from the counts, and its bounds from the trials, in which a person's events weigh as one.

    Parameters
    ----------
    selective
        Whether only favorable decisions get labels. Rates that need labeled denials then have no events.
    unweighted
        Where `counts` are sums of weights, the plain counts of the same rows. Minimum sizes are about these.
    """

    def __init__(
        self,
        attribute: str,
        counts: Counts,
        policy: Policy,
        selective: bool,
        unweighted: Counts | None = None,
    ) -> None:
        self.attribute = attribute
        self.counts = counts
        self.policy = policy
        self.selective = selective
        self.names = counts.groups[c.FIRST_GROUP :]
        self.cells = counts.cells[c.FIRST_GROUP :]
        self._sizes = (unweighted or counts).cells[c.FIRST_GROUP :]
        self._has_repeats = bool(self.total((c.DECISION_PAIRS, c.LABEL_PAIRS)).any())
        self._counted: dict[str, tuple[Array, Array]] = {}
        self._compared: dict[str, Array] = {}

    def row_of(self, group: str) -> int | None:
        row = self.counts.find(group)
        return None if row is None else row - c.FIRST_GROUP

    def total(self, columns: tuple[int, ...]) -> Array:
        summed: Array = self.cells[:, columns].sum(1)
        return summed

    def is_measurable(self, rate: str) -> bool:
        """Under selective labels, a model in shadow lacks the labels of the approvals that are its alone."""
        own = RATES[rate]
        return not (
            self.selective and (own.needs_labels if self.policy.in_shadow else own.needs_labeled_denials)
        )

    def counted(self, rate: str) -> tuple[Array, Array]:
        if rate not in self._counted:
            self._counted[rate] = RATES[rate].counts(self._cells_for(rate))
        return self._counted[rate]

    def trials(self, rate: str) -> tuple[Array, Array]:
        return RATES[rate].trials(self._cells_for(rate)) if self._has_repeats else self.counted(rate)

    def _cells_for(self, rate: str) -> Array:
        return self.cells if self.is_measurable(rate) else np.zeros_like(self.cells)

    def is_compared(self, rate: str) -> Array:
        """Which groups have enough events behind a rate to be compared on it."""
        if rate not in self._compared:
            _, n = RATES[rate].counts(self._sizes)
            self._compared[rate] = (n >= max(self.policy.min_group_size, 1)) & self.is_measurable(rate)
        return self._compared[rate]

    def rate(self, rate: str) -> Estimate:
        return self._rates[rate]

    @cached_property
    def _rates(self) -> dict[str, Estimate]:
        """All rates in one pass, because NumPy's cost is in its calls."""
        hits, n = np.stack([self.trials(rate) for rate in RATES], axis=1)
        _, low, high = intervals.rate(hits, n, intervals.critical_value())
        values = divide(*np.stack([self.counted(rate) for rate in RATES], axis=1))
        estimates = zip(values, low, high, strict=True)
        return dict(zip(RATES, map(Estimate._make, estimates), strict=True))

    @cached_property
    def reference(self) -> int | None:
        """The row of the named reference, or else of the compared group that is selected most often."""
        hits, n = self.counted("selection_rate")
        if np.count_nonzero(n) < 2:
            return None
        if self.attribute in self.policy.references:
            return self.row_of(self.policy.references[self.attribute])
        rows = np.flatnonzero(self.is_compared("selection_rate")).tolist()
        # Ties go by size and name, never by the order of the rows.
        return max(
            rows, key=lambda row: (hits[row] / n[row], n[row], self.names[row].casefold()), default=None
        )

    def _with_reference(self, hits: Array, n: Array) -> tuple[Array, Array, Array, Array]:
        if self.reference is None:
            return hits, n, np.zeros(1), np.zeros(1)
        return hits, n, hits[self.reference], n[self.reference]

    def impact_ratio(self) -> Estimate:
        n_compared = int(self.is_compared("selection_rate").sum())
        z = intervals.critical_value(comparisons(n_compared, self.attribute in self.policy.references))
        _, low, high = intervals.ratio(*self._with_reference(*self.trials("selection_rate")), z)
        return Estimate(rate_ratio(*self._with_reference(*self.counted("selection_rate"))), low, high)

    def p_value(self) -> Array:
        return intervals.p_values(*self._with_reference(*self.trials("selection_rate")))

    def widest_difference(self, rate: str, n_rates: int = 1) -> Estimate:
        """The widest gap, with bounds that hold at once for all pairs, and for `n_rates` such gaps."""
        rows = np.flatnonzero(self.is_compared(rate))
        if len(rows) < 2:
            return _UNDEFINED
        z = intervals.critical_value(n_rates * comparisons(len(rows)))
        _, *bounds = intervals.difference(*_all_pairs(*self.trials(rate), rows), z)
        low, high = (np.fmax.reduce(bound[_distinct(rows)], initial=0) for bound in bounds)
        lowest, highest = self._extremes(rate, rows)
        return Estimate(rate_difference(*highest, *lowest), low, high)

    def lowest_ratio(self, rate: str) -> Estimate:
        """The lowest rate over the highest, with bounds that hold at once for all pairs."""
        rows = np.flatnonzero(self.is_compared(rate))
        if len(rows) < 2 or not self.rate(rate).value[rows].any():
            return _UNDEFINED
        z = intervals.critical_value(comparisons(len(rows)))
        _, *bounds = intervals.ratio(*_all_pairs(*self.trials(rate), rows), z)
        low, high = (np.fmin.reduce(bound[_distinct(rows)], initial=1) for bound in bounds)
        lowest, highest = self._extremes(rate, rows)
        return Estimate(rate_ratio(*lowest, *highest), low, high)

    def _extremes(self, rate: str, rows: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The hits and the events of the row with the lowest rate, and of that with the highest."""
        hits, n = self.counted(rate)
        values = hits[rows] / n[rows]
        lowest = rows[values.argmin()]
        highest = rows[values.argmax()]
        return (hits[lowest], n[lowest]), (hits[highest], n[highest])

    @cached_property
    def error_gaps(self) -> tuple[Estimate, Estimate]:
        """The widest gaps in true and in false positive rates, with bounds that hold together."""
        return (
            self.widest_difference("true_positive_rate", n_rates=2),
            self.widest_difference("false_positive_rate", n_rates=2),
        )

    def mean_score(self) -> Array:
        return divide(self.cells[:, c.SUM_SCORE], self.cells[:, c.N_SCORED])

    def _cohens_d(self, rows: Array, others: Array) -> Array:
        """The difference in mean scores of each of `rows` from each of `others`, in pooled deviations."""
        n = self.cells[:, c.N_SCORED]
        mean = self.mean_score()
        spread = self.cells[:, c.SUM_SCORE_SQ] - n * mean**2
        spread[spread < _ROUNDING * self.cells[:, c.SUM_SCORE_SQ]] = 0
        freedom = np.maximum(n[rows, None] + n[others] - 2, 0)
        deviation = np.sqrt(divide(spread[rows, None] + spread[others], freedom))
        return divide(mean[rows, None] - mean[others], deviation)

    def score_distance(self) -> Array:
        if self.reference is None:
            return np.full(len(self.names), np.nan)
        return self._cohens_d(np.arange(len(self.names)), np.array([self.reference]))[:, 0]

    def widest_score_distance(self) -> Array:
        rows = np.flatnonzero(self._sizes[:, c.N_SCORED] >= max(self.policy.min_group_size, 2))
        if len(rows) < 2:
            return np.array(np.nan)
        return np.asarray(np.fmax.reduce(self._cohens_d(rows, rows), axis=None))

    def calibration(self) -> Array:
        """The mean score of labeled events less the share of the outcome that it predicts."""
        are_probabilities = self._sizes[:, c.N_PROBA] == self._sizes[:, c.LABELS].sum(1)
        mean = divide(self.cells[:, c.SUM_PROBA], self.cells[:, c.N_PROBA])
        base_rate = self.rate("base_rate").value
        predicted = base_rate if self.policy.high_scores_favor else 1 - base_rate
        return np.where(are_probabilities, mean - predicted, np.nan)


def _all_pairs(hits: Array, n: Array, rows: Array) -> tuple[Array, Array, Array, Array]:
    return hits[rows, None], n[rows, None], hits[rows], n[rows]


def _distinct(rows: Array) -> Array:
    """Which of all pairs of the rows are of two different ones."""
    return ~np.eye(len(rows), dtype=bool)
