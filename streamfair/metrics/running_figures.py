"""One group's figures that are no rate, in plain Python. The tests hold each to the registry's."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from streamfair.metrics import counts as c
from streamfair.metrics.comparison import LEAST_OF_WEIGHTED, ROUNDING
from streamfair.metrics.estimates import SHRINKAGE
from streamfair.metrics.running import COLUMNS_OF, ONE, Event, RunningCounts, exact

_SELECTION = "selection_rate"
_RATES = (_SELECTION, "base_rate", "true_positive_rate", "true_negative_rate")


class RunningFigures(RunningCounts):
    """`names` has the name of each group, and may grow."""

    def __init__(self, names: Sequence[str], min_group_size: int) -> None:
        super().__init__(_RATES, min_group_size)
        self._names = names
        self._people: dict[int, list[int]] = defaultdict(lambda: [0] * c.WIDTH)
        self._squares: dict[int, list[int]] = defaultdict(lambda: [0, 0])  # of the weights, by decision
        self._probabilities: dict[int, int] = defaultdict(int)  # the weighted sum of those with a label
        self._n_weighted = 0  # events whose weight is not 1

    def add(self, event: Event, sign: int) -> None:
        super().add(event, sign)
        if not event.weight:
            return
        self._n_weighted += sign * (event.weight != 1)
        if event.group is None:
            return
        people = self._people[event.group]
        for column in COLUMNS_OF[event.label, event.decision]:
            people[column] += sign
        weight = exact(event.weight)
        self._squares[event.group][event.decision] += sign * weight**2
        if event.score is not None and event.label >= 0 and 0 <= event.score <= 1:
            top, bottom = event.score.as_integer_ratio()
            people[c.N_PROBA] += sign
            self._probabilities[event.group] += sign * (weight * top // bottom)

    def people(self, group: int, columns: Sequence[int]) -> float:
        return float(sum(map(self._people[group].__getitem__, columns)))

    def label_coverage(self, group: int) -> float:
        return _divide(self.people(group, c.LABELS), self.people(group, c.DECISIONS))

    def balanced_accuracy(self, group: int) -> float:
        return (self.rate("true_positive_rate", group) + self.rate("true_negative_rate", group)) / 2

    def mean_score(self, group: int) -> float:
        return self._moments[group].mean if group in self._moments else math.nan

    def calibration(self, group: int) -> float:
        labels = self._rates["base_rate"].get(group)
        if not labels or labels.events != self._people[group][c.N_PROBA]:
            return math.nan
        return _divide(self._probabilities[group], labels.weight) - self.rate("base_rate", group)

    def effective_n(self, group: int) -> float:
        if not self._n_weighted:
            return math.nan
        return self._trials(group) if self.people(group, c.DECISIONS) else 0.0

    def impact_ratio(self, group: int) -> float:
        if (reference := self._reference(group)) is None:
            return math.nan
        own, other = self._rates[_SELECTION][group], self._rates[_SELECTION][reference]
        return _divide(own.total * other.weight, other.total * own.weight)

    def p_value(self, group: int) -> float:
        if (reference := self._reference(group)) is None:
            return math.nan
        rate, other_rate = self.rate(_SELECTION, group), self.rate(_SELECTION, reference)
        n, other_n = self._trials(group), self._trials(reference)
        pooled = (rate * n + other_rate * other_n) / (n + other_n)
        error = math.sqrt(max(pooled * (1 - pooled), 0) * (n + other_n) / (n * other_n))
        return math.erfc(abs(_divide(rate - other_rate, error)) / math.sqrt(2))

    def score_distance(self, group: int) -> float:
        reference = self._reference(group)
        if reference is None or group not in self._moments or reference not in self._moments:
            return math.nan
        own, other = self._moments[group], self._moments[reference]
        scale, other_scale = self._scale(group), self._scale(reference)
        freedom = max(own.weight * scale + other.weight * other_scale - 2, 0)
        variance = _divide(own.spread * scale + other.spread * other_scale, freedom)
        return _divide(own.mean - other.mean, math.sqrt(variance))

    def _reference(self, group: int) -> int | None:
        """The compared group that is selected most often. None unless `group` and another have decisions."""
        groups = self._rates[_SELECTION]
        if group not in groups or len(groups) < 2:
            return None
        rates = {row: own.total / own.weight for row, own in groups.items() if own.events >= self._least}
        while rates:
            highest = max(rates.values())
            tied = [row for row, rate in rates.items() if rate == highest]
            row = tied[0] if len(tied) == 1 else max(tied, key=self._size_and_name)
            if self._is_precise(row):
                return row
            del rates[row]
        return None

    def _size_and_name(self, group: int) -> tuple[float, str]:
        weight = self._rates[_SELECTION][group].weight / ONE
        return weight * self._scale(group), self._names[group].casefold()

    def _is_precise(self, group: int) -> bool:
        return not self._n_weighted or self._size(group) + ROUNDING >= max(LEAST_OF_WEIGHTED * self._least, 1)

    def _scale(self, group: int) -> float:
        """What makes the group's weights add up to its people."""
        sums = [self._rates[rate][group] for rate in (_SELECTION, "base_rate") if group in self._rates[rate]]
        return sum(own.events for own in sums) * ONE / sum(own.weight for own in sums)

    def _size(self, group: int) -> float:
        """By Kish's formula."""
        return self._rates[_SELECTION][group].weight ** 2 / sum(self._squares[group])

    def _trials(self, group: int) -> float:
        """As `Estimates.trials` has them for the selection rate."""
        if not self._n_weighted:
            return self._rates[_SELECTION][group].events
        size = self._size(group)
        rate = self.rate(_SELECTION, group)
        center = (rate * size + SHRINKAGE) / (size + 2 * SHRINKAGE)
        of_misses, of_hits = self._squares[group]
        share = of_hits / (of_misses + of_hits)
        hit, miss = (1 - center) ** 2, center**2
        return size / max((share * hit + (1 - share) * miss) / (rate * hit + (1 - rate) * miss), 1)


def _divide(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan


def _count(*columns: int) -> Callable[[RunningFigures, int], float]:
    return lambda running, group: running.people(group, columns)


def _needs_probabilities(running: RunningFigures, group: int) -> float:
    return math.nan


FIGURES: dict[str, Callable[[RunningFigures, int], float]] = {
    "n": _count(*c.DECISIONS),
    "selected": _count(c.FAVORABLE),
    "labeled": _count(*c.LABELS),
    "true_positives": _count(c.TP),
    "false_positives": _count(c.FP),
    "true_negatives": _count(c.TN),
    "false_negatives": _count(c.FN),
    "overturned_to_unfavorable": _count(c.OVERTURNED[0]),
    "overturned_to_favorable": _count(c.OVERTURNED[1]),
    "impact_ratio": RunningFigures.impact_ratio,
    "balanced_accuracy": RunningFigures.balanced_accuracy,
    "label_coverage": RunningFigures.label_coverage,
    "p_value": RunningFigures.p_value,
    "mean_score": RunningFigures.mean_score,
    "calibration": RunningFigures.calibration,
    "standardized_mean_difference": RunningFigures.score_distance,
    "effective_n": RunningFigures.effective_n,
    "weighted_selection_rate": _needs_probabilities,
    "weighted_impact_ratio": _needs_probabilities,
}
