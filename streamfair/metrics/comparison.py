"""The groups of one attribute side by side: what every measure is computed from."""

from functools import cached_property

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics import intervals
from streamfair.metrics.amounts.comparison import AmountComparison
from streamfair.metrics.counts import Counts
from streamfair.metrics.estimates import estimate
from streamfair.metrics.intervals import Estimate
from streamfair.metrics.rates import RATES, divide, rate_difference, rate_ratio
from streamfair.metrics.rules import Policy, comparisons

_UNDEFINED = Estimate(*np.full(3, np.nan))
LEAST_OF_WEIGHTED = 1 / 3  # of the minimum size: the trials that a weighted group needs, besides its people
ROUNDING = 1e-10  # the share of a sum of squares that can be left over when all scores are equal


class Comparison:
    """Every array has a value for each group in `names`, and NaN where that is undefined.

    `sizes` counts people, and decides what is compared and shown. Values come from `cells`, which are the
    same but for weights and probabilities. Bounds come from the trials: the plain events that say as much.

    Parameters
    ----------
    selective
        Whether only favorable decisions get labels. Rates that need labeled denials then have no events.
    """

    def __init__(
        self,
        attribute: str,
        counts: Counts,
        policy: Policy,
        selective: bool,
    ) -> None:
        self.attribute = attribute
        self.counts = counts
        self.policy = policy
        self.selective = selective
        self.names = counts.groups[c.FIRST_GROUP :]
        self.estimates = estimate(counts)
        self.sizes = counts.cells[c.FIRST_GROUP :]
        self.cells = self.sizes if self.estimates is None else self.estimates.cells
        self._has_repeats = bool(self.total((c.DECISION_PAIRS, c.LABEL_PAIRS)).any())
        self._counted: dict[str, tuple[Array, Array]] = {}
        self._compared: dict[str, Array] = {}

    @cached_property
    def amounts(self) -> AmountComparison:
        """Their amounts, if the policy watches one."""
        return AmountComparison(self)

    def row_of(self, group: str) -> int | None:
        row = self.counts.find(group)
        return None if row is None else row - c.FIRST_GROUP

    def total(self, columns: tuple[int, ...]) -> Array:
        summed: Array = self.sizes[:, columns].sum(1)
        return summed

    def is_measurable(self, rate: str) -> bool:
        """Under selective labels, a model in shadow lacks the labels of the approvals that are its alone."""
        own = RATES[rate]
        if not self.policy.has_decisions:
            return rate == "base_rate"
        return not (
            self.selective and (own.needs_labels if self.policy.in_shadow else own.needs_labeled_denials)
        )

    def counted(self, rate: str) -> tuple[Array, Array]:
        if rate not in self._counted:
            self._counted[rate] = RATES[rate].counts(self._cells_for(rate))
        return self._counted[rate]

    def trials(self, rate: str) -> tuple[Array, Array]:
        """The trials for comparing groups, whose estimates may rest on the same people."""
        hits, n = self.own_trials(rate)
        return (hits, n) if self.estimates is None else (hits / self.overlap, n / self.overlap)

    def own_trials(self, rate: str) -> tuple[Array, Array]:
        if self.estimates is None:
            return RATES[rate].trials(self._cells_for(rate)) if self._has_repeats else self.counted(rate)
        value = divide(*self.counted(rate))
        n = self.estimates.trials(RATES[rate]) / c.design_effect(self.sizes, RATES[rate].among)
        return np.nan_to_num(value * n), np.where(np.isnan(value), 0, n)

    @property
    def overlap(self) -> Array:
        """What each group's variance is multiplied by to cover its covariance with another's."""
        return np.ones(len(self.names)) if self.estimates is None else self.estimates.overlap

    def is_precise(self, trials: Array) -> Array:
        """Where weights or probabilities leave enough trials to compare a group."""
        if self.estimates is None:
            return np.ones(len(trials), bool)
        share = 1 if self.is_probable else LEAST_OF_WEIGHTED
        return trials + ROUNDING >= max(share * self.policy.min_group_size, 1)

    @property
    def is_estimated(self) -> bool:
        return self.estimates is not None

    @property
    def is_probable(self) -> bool:
        return self.estimates is not None and self.estimates.is_probable

    def effective_size(self, columns: tuple[int, ...] | int) -> Array:
        """How many plain decisions, each of another person, would say as much as those in some columns."""
        columns = columns if isinstance(columns, tuple) else (columns,)
        size = self.total(columns) if self.estimates is None else self.estimates.size(columns)
        effective: Array = size / c.design_effect(self.sizes, c.DECISIONS)
        return effective

    def selection_trials(self) -> Array:
        """Each group's trials for its selection rate, where weights or probabilities are given."""
        if self.estimates is None:
            return np.full(len(self.names), np.nan)
        return self.estimates.trials(RATES["selection_rate"]) / c.design_effect(self.sizes, c.DECISIONS)

    def weighted_rate(self) -> Array:
        """The selection rate with everyone counted in each group in proportion to their share in it."""
        if not (self.is_probable and self.is_measurable("selection_rate")):
            return np.full(len(self.names), np.nan)
        return divide(*RATES["selection_rate"].counts(c.in_weights(self.sizes)))

    def weighted_ratio(self) -> Array:
        rates = self.weighted_rate()
        return divide(rates, np.zeros(1) if self.reference is None else rates[self.reference])

    def _cells_for(self, rate: str) -> Array:
        return self.cells if self.is_measurable(rate) else np.zeros_like(self.cells)

    def is_compared(self, rate: str) -> Array:
        """Which groups have enough events behind a rate to be compared on it."""
        if rate not in self._compared:
            _, n = RATES[rate].counts(self.sizes)
            is_large = n >= max(self.policy.min_group_size, 1)
            if self.estimates is not None:
                is_large &= self.is_precise(self.estimates.size(RATES[rate].among))
            self._compared[rate] = is_large & self.is_measurable(rate)
        return self._compared[rate]

    def rate(self, rate: str) -> Estimate:
        return self._rates[rate]

    @cached_property
    def _rates(self) -> dict[str, Estimate]:
        """All rates in one pass, because NumPy's cost is in its calls."""
        hits, n = np.stack([self.own_trials(rate) for rate in RATES], axis=1)
        _, low, high = intervals.rate(hits, n, intervals.critical_value())
        values = divide(*np.stack([self.counted(rate) for rate in RATES], axis=1))
        estimates = zip(values, low, high, strict=True)
        return dict(zip(RATES, map(Estimate._make, estimates), strict=True))

    @cached_property
    def reference(self) -> int | None:
        """The row of the named reference, or else of the compared group that is selected most often."""
        if self.policy.amount and not self.policy.has_decisions:
            return self.amounts.reference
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
        _, *bounds = intervals.difference(*self._telling_pairs(rate, rows, z), z)
        low, high = (np.fmax.reduce(bound, initial=0) for bound in bounds)
        lowest, highest = self._extremes(rate, rows)
        return Estimate(rate_difference(*highest, *lowest), low, high)

    def lowest_ratio(self, rate: str) -> Estimate:
        """The lowest rate over the highest, with bounds that hold at once for all pairs."""
        rows = np.flatnonzero(self.is_compared(rate))
        if len(rows) < 2 or not self.rate(rate).value[rows].any():
            return _UNDEFINED
        z = intervals.critical_value(comparisons(len(rows)))
        _, *bounds = intervals.ratio(*self._telling_pairs(rate, rows, z), z)
        low, high = (np.fmin.reduce(bound, initial=1) for bound in bounds)
        lowest, highest = self._extremes(rate, rows)
        return Estimate(rate_ratio(*lowest, *highest), low, high)

    def contenders(self, rate: str, rows: Array, z: float) -> Array:
        """Those of some rows that the widest or the surest gap can be taken against."""
        hits, n = self.trials(rate)
        chosen: Array = rows[intervals.contenders(hits[rows], n[rows], z)]
        return chosen

    def _telling_pairs(self, rate: str, rows: Array, z: float) -> tuple[Array, Array, Array, Array]:
        """The trials of both sides of each pair of two contenders."""
        hits, n = self.trials(rate)
        rows = self.contenders(rate, rows, z)
        one, other = rows[np.argwhere(~np.eye(len(rows), dtype=bool)).T]
        return hits[one], n[one], hits[other], n[other]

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

    @cached_property
    def _score_moments(self) -> tuple[Array, Array, Array]:
        """The number of scores, their mean, and the sum of their squared distances from it."""
        n = self.cells[:, c.N_SCORED]
        mean = self.mean_score()
        spread = self.cells[:, c.SUM_SCORE_SQ] - n * mean**2
        spread[spread < ROUNDING * self.cells[:, c.SUM_SCORE_SQ]] = 0
        return n, mean, spread

    def _cohens_d(self, rows: Array, others: Array) -> Array:
        """The difference in mean scores of each of `rows` from each of `others`, in pooled deviations."""
        n, mean, spread = self._score_moments
        freedom = np.maximum(n[rows, None] + n[others] - 2, 0)
        deviation = np.sqrt(divide(spread[rows, None] + spread[others], freedom))
        return divide(mean[rows, None] - mean[others], deviation)

    def score_distance(self) -> Array:
        if self.reference is None:
            return np.full(len(self.names), np.nan)
        return self._cohens_d(np.arange(len(self.names)), np.array([self.reference]))[:, 0]

    def widest_score_distance(self) -> Array:
        rows = np.flatnonzero(self.sizes[:, c.N_SCORED] >= max(self.policy.min_group_size, 2))
        if len(rows) < 2:
            return np.array(np.nan)
        n, mean, spread = (own[rows] for own in self._score_moments)
        ends = rows[[np.argmin(mean), np.argmax(mean)]]
        reached = np.fmax.reduce(np.abs(self._cohens_d(rows, ends)), axis=None)
        # A pair's pooled deviation is at least its smaller one. So a wider pair has one of these rows.
        reach = np.maximum(mean - mean.min(), mean.max() - mean)
        may_pass = ~(reach <= reached * np.sqrt(divide(spread, np.maximum(n - 1, 0))))
        return np.asarray(
            np.fmax.reduce(np.abs(self._cohens_d(rows[may_pass], rows)), axis=None, initial=reached)
        )

    def calibration(self) -> Array:
        """The mean score of labeled events less the share of the outcome that it predicts."""
        are_probabilities = np.isclose(
            self.sizes[:, c.N_PROBA], self.sizes[:, c.LABELS].sum(1), rtol=ROUNDING
        )
        mean = divide(self.cells[:, c.SUM_PROBA], self.cells[:, c.N_PROBA])
        base_rate = self.rate("base_rate").value
        predicted = base_rate if self.policy.high_scores_favor else 1 - base_rate
        return np.where(are_probabilities, mean - predicted, np.nan)
