"""The groups of one attribute side by side: what every measure is computed from."""

from functools import cached_property

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics import intervals
from streamfair.metrics.counts import Counts
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import RATES, divide
from streamfair.metrics.rules import Policy, comparisons

_UNDEFINED = Estimate(*np.full(3, np.nan))
_ROUNDING = 1e-10  # the share of a sum of squares that can be left over when all scores are equal


class Comparison:
    """Every array has a value for each group in `names`, and NaN where that is undefined.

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
        self._trials: dict[str, tuple[Array, Array]] = {}
        self._compared: dict[str, Array] = {}

    def row_of(self, group: str) -> int | None:
        row = self.counts.find(group)
        return None if row is None else row - c.FIRST_GROUP

    def total(self, columns: tuple[int, ...]) -> Array:
        summed: Array = self.cells[:, columns].sum(1)
        return summed

    def is_measurable(self, rate: str) -> bool:
        return not (self.selective and RATES[rate].needs_labeled_denials)

    def trials(self, rate: str) -> tuple[Array, Array]:
        if rate not in self._trials:
            cells = self.cells if self.is_measurable(rate) else np.zeros_like(self.cells)
            self._trials[rate] = RATES[rate].trials(cells)
        return self._trials[rate]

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
        estimates = zip(*intervals.rate(hits, n, intervals.critical_value()), strict=True)
        return dict(zip(RATES, map(Estimate._make, estimates), strict=True))

    @cached_property
    def reference(self) -> int | None:
        """The row of the named reference, or else of the compared group that is selected most often."""
        hits, n = RATES["selection_rate"].counts(self.cells)
        if np.count_nonzero(n) < 2:
            return None
        if self.attribute in self.policy.references:
            return self.row_of(self.policy.references[self.attribute])
        rows = np.flatnonzero(self.is_compared("selection_rate")).tolist()
        # Ties go by size and name, never by the order of the rows.
        return max(
            rows, key=lambda row: (hits[row] / n[row], n[row], self.names[row].casefold()), default=None
        )

    def _reference_trials(self) -> tuple[Array, Array]:
        if self.reference is None:
            return np.zeros(1), np.zeros(1)
        hits, n = self.trials("selection_rate")
        return hits[self.reference], n[self.reference]

    def impact_ratio(self) -> Estimate:
        n_compared = int(self.is_compared("selection_rate").sum())
        z = intervals.critical_value(comparisons(n_compared, self.attribute in self.policy.references))
        return intervals.ratio(*self.trials("selection_rate"), *self._reference_trials(), z)

    def p_value(self) -> Array:
        return intervals.p_values(*self.trials("selection_rate"), *self._reference_trials())

    def widest_difference(self, rate: str, n_rates: int = 1) -> Estimate:
        """The widest gap, with bounds that hold at once for all pairs, and for `n_rates` such gaps."""
        hits, n = self._compared_trials(rate)
        if len(n) < 2:
            return _UNDEFINED
        z = intervals.critical_value(n_rates * comparisons(len(n)))
        pairs = intervals.difference(hits[:, None], n[:, None], hits, n, z)
        distinct = ~np.eye(len(n), dtype=bool)
        return Estimate(*(np.fmax.reduce(part[distinct], initial=0) for part in pairs))

    def lowest_ratio(self, rate: str) -> Estimate:
        """The lowest rate over the highest, with bounds that hold at once for all pairs."""
        hits, n = self._compared_trials(rate)
        if len(n) < 2 or not hits.any():
            return _UNDEFINED
        z = intervals.critical_value(comparisons(len(n)))
        pairs = intervals.ratio(hits[:, None], n[:, None], hits, n, z)
        distinct = ~np.eye(len(n), dtype=bool)
        return Estimate(*(np.fmin.reduce(part[distinct], initial=1) for part in pairs))

    def _compared_trials(self, rate: str) -> tuple[Array, Array]:
        hits, n = self.trials(rate)
        compared = self.is_compared(rate)
        return hits[compared], n[compared]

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
