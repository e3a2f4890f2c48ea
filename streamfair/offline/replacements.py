"""Compare a model with the baseline: on the same rows, and at the same overall selection rate."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP
from streamfair.events.outcomes import FAVORABLE, UNFAVORABLE
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.intervals import CONFIDENCE
from streamfair.metrics.rates import divide
from streamfair.offline import probable
from streamfair.offline.incumbent import top
from streamfair.offline.survey import Choices, Survey
from streamfair.offline.trials import Model
from streamfair.results.changes import Approvals, Change, Limit, Replacement
from streamfair.results.limits import verdict_of

_RECUT_FROM = 0.002  # the difference in overall selection rates from which the baseline is cut anew
_DRAWS = 500  # of the bootstrap
_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)
_N_LABELS = 3  # unfavorable, favorable, and NO_LABEL, which as an index is the last
# A table of paired decisions has the group and these axes, counted from the end so that draws can lead.
_LABEL = -3
_BEFORE = -2
_AFTER = -1


class _Rates(NamedTuple):
    """One model's figures. Each has a value for the rows as they are, and then one for each draw."""

    overall: Array
    groups: Array
    accuracy: Array

    @property
    def impact_ratio(self) -> Array:
        if self.groups.shape[1] < 2:
            return np.full(len(self.groups), np.nan)
        return divide(self.groups.min(1), self.groups.max(1))


@dataclass(frozen=True)
class Judge:
    """Compares models over the second half of a survey, by which a learner has had time to learn."""

    survey: Survey
    attribute: str
    baseline: Model | None
    selective: bool  # only the incumbent's approvals have labels

    @cached_property
    def _rows(self) -> slice:
        return slice(len(self.survey) // 2, len(self.survey))

    def compare(self, model: Model, limit: Limit) -> Replacement:
        after = model.choices.decision[self._rows]
        before, is_recut = self._baseline_beside(model)
        labels = self.survey.label[self._rows]
        index = self.survey.indexes[self.attribute]
        groups = index.compared[self.survey.groups[self.attribute][self._rows]]
        pairs = np.zeros((len(index.names), _N_LABELS, 2, 2))
        np.add.at(pairs, (groups, labels, before, after), 1)
        sizes = pairs.sum((_LABEL, _BEFORE, _AFTER))
        compared = [
            row for row in range(FIRST_GROUP, len(sizes)) if sizes[row] >= model.policy.min_group_size
        ]
        draws = _with_draws(pairs)
        old = _rates(draws.sum(_AFTER), compared)
        new = _rates(draws.sum(_BEFORE), compared)
        names = [index.names[row] for row in compared]
        if self.attribute in self.survey.probable:
            names, old_groups, new_groups = self._probable_rates(model, before)
            old, new = old._replace(groups=old_groups), new._replace(groups=new_groups)
        by_group = {
            name: self._change(old.groups[:, place], new.groups[:, place]) for place, name in enumerate(names)
        }
        return Replacement(
            model=model.name,
            baseline=self.baseline.name if self.baseline else None,
            rows=len(after),
            baseline_recut=is_recut,
            uses_group_to_decide=model.uses_group_to_decide,
            selection_rate=self._change(old.overall, new.overall),
            groups={name: by_group[name] for name in sorted(by_group, key=str.casefold)},
            impact_ratio=self._change(old.impact_ratio, new.impact_ratio),
            accuracy=Change(None, None) if self.selective else self._change(old.accuracy, new.accuracy),
            verdict=verdict_of(self._groups(model, model.choices), limit),
            approvals=_approvals(after, labels),
            baseline_approvals=_approvals(before, labels) if self.baseline else None,
            cut_off=model.cut_off,
            random_accuracy=None if self.selective else _random_accuracy(after, labels),
        )

    def _baseline_beside(self, model: Model) -> tuple[Array, bool]:
        """The baseline's decisions, and whether they were cut anew to select as many as the model."""
        after = model.choices.decision[self._rows]
        if self.baseline is None:
            return after, False
        before = self.baseline.choices.decision[self._rows]
        ranking = self.baseline.ranking
        # Another cut-off on the baseline's own score differs from it in nothing but the rate.
        if ranking is None or model.cut_off or abs(before.mean() - after.mean()) < _RECUT_FROM:
            return before, False
        # Its own decisions stand as far as they can, since they may rest on more than the score.
        return top(int(after.sum()), before, ranking[self._rows]), True

    def _change(self, before: Array, after: Array) -> Change:
        value = None if np.isnan(after[0]) else float(after[0])
        if self.baseline is None or np.isnan(before[0]):
            return Change(None, value)
        differences = (after - before)[1:]
        if np.isnan(differences).any():
            return Change(float(before[0]), value)
        low, high = np.quantile(differences, _TAILS).tolist()
        return Change(float(before[0]), value, (low, high))

    def _groups(self, model: Model, choices: Choices) -> Comparison:
        counts = self.survey.count(self.attribute, choices, range(self._rows.start, self._rows.stop))
        return Comparison(self.attribute, counts, model.policy, self.selective)

    def _probable_rates(self, model: Model, before: Array) -> tuple[list[str], Array, Array]:
        """The compared groups, and their rates before and after. The two are drawn as if independent."""
        decisions = model.choices.decision.copy()
        decisions[self._rows] = before
        old = self._groups(model, Choices(decisions, None))
        new = self._groups(model, model.choices)
        names = sorted(probable.compared_names(old) & probable.compared_names(new))
        rng = np.random.default_rng(0)
        return (
            names,
            probable.drawn_rates(old, names, _DRAWS, rng),
            probable.drawn_rates(new, names, _DRAWS, rng),
        )


def _with_draws(pairs: Array) -> Array:
    """The table itself, and then those of rows drawn from it with replacement."""
    n = pairs.sum()
    draws = np.random.default_rng(0).multinomial(int(n), pairs.ravel() / n, _DRAWS)
    return np.concatenate([pairs[None], draws.reshape(_DRAWS, *pairs.shape)])


def _rates(tables: Array, compared: list[int]) -> _Rates:
    """From tables of one model's decisions, by draw, group, label and decision."""
    by_group = tables.sum(2)
    by_label = tables.sum(1)
    groups = divide(by_group[:, compared, FAVORABLE], by_group[:, compared].sum(-1))
    right = by_label[:, FAVORABLE, FAVORABLE] + by_label[:, UNFAVORABLE, UNFAVORABLE]
    return _Rates(
        overall=by_label[..., FAVORABLE].sum(1) / by_label.sum((1, 2)),
        groups=groups,
        accuracy=divide(right, by_label[:, [UNFAVORABLE, FAVORABLE]].sum((1, 2))),
    )


def _random_accuracy(decisions: Array, labels: Array) -> float | None:
    known = labels[labels != NO_LABEL]
    if not len(known):
        return None
    selected = np.mean(decisions == FAVORABLE)
    good = np.mean(known == FAVORABLE)
    return float(selected * good + (1 - selected) * (1 - good))


def _approvals(decisions: Array, labels: Array) -> Approvals | None:
    own = labels[decisions == FAVORABLE]
    if not len(own):
        return None
    good = float(np.mean(own == FAVORABLE))
    unverifiable = float(np.mean(own == NO_LABEL))
    return Approvals(unverifiable, (good, good + unverifiable))
