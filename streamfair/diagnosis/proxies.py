"""Which features give the group away, each alone and all together."""

from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata

from streamfair import learners
from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY
from streamfair.base.encoding import numbers
from streamfair.base.tables import columns_of
from streamfair.diagnosis.features import Feature
from streamfair.diagnosis.figures import Carrier, JointProxy, Proxy
from streamfair.diagnosis.sample import Sample
from streamfair.metrics.proxies import Cells, strength

_MAX_ROWS = 60_000
_MAX_GROUPS = 6  # the largest, each of which is told from all the others
_MIN_MEMBERS = 30
_MIN_STRENGTH = 0.01
_MIN_SHARE = 0.02  # of what all features carry
_TELLING = 0.25  # of a feature's strength, which a condition needs to stand for it
_CHANCE = 20  # Over n rows, a useless feature's strength seldom passes this many over n.
_FOLDS = 4  # The first is held out.
_PASSES = 2
_SUREST = 1e-3  # how near a chance comes to 0 or 1, so that its log-odds are finite


class Proxies:
    """Predicts the larger groups from the first rows of a sample, which are in random order."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        groups = sample.groups[:_MAX_ROWS]
        self._values = {
            feature.name: numbers(column).astype(float)[:_MAX_ROWS]
            for feature, column in zip(sample.features, columns_of(sample.X).values(), strict=True)
        }
        self._cells = {
            name: Cells.of(np.where(values > CATEGORY, values, np.nan), values)
            for name, values in self._values.items()
        }
        sizes = np.bincount(groups)
        # Of two groups, either tells all about the other.
        largest = np.argsort(-sizes, kind="stable")[1 if len(sizes) == 2 else 0 : _MAX_GROUPS]
        self._members = {
            sample.names[code]: groups == code
            for code in largest
            if _MIN_MEMBERS <= sizes[code] <= len(groups) - _MIN_MEMBERS
        }
        self._strengths = {
            (name, group): strength(is_member, cells.predict(is_member))
            for name, cells in self._cells.items()
            for group, is_member in self._members.items()
        }
        self._least = max(_MIN_STRENGTH, _CHANCE / len(groups))

    def alone(self) -> list[Proxy]:
        """The features that tell most about some group, strongest first."""
        found = []
        for feature in self._sample.features:
            strengths = {group: self._strengths[feature.name, group] for group in self._members}
            if max(strengths.values(), default=0) >= self._least:
                found.append(self._described(feature, max(strengths, key=strengths.__getitem__)))
        return sorted(found, key=lambda proxy: -proxy.strength)

    def _described(self, feature: Feature, group: str) -> Proxy:
        """No range or single value stands for a code such as a ZIP, whose telling values lie scattered."""
        its_strength = self._strengths[feature.name, group]
        proxy, of_condition = _with_condition(feature, its_strength, self._sample)
        values = self._values[feature.name]
        if of_condition >= _TELLING * its_strength or len(np.unique(values)) <= feature.n_bins:
            return proxy
        # Half of the rows choose the values, and the other half give the share.
        is_member = self._members[group]
        chooses = np.arange(len(values)) % 2 == 0
        chances = self._cells[feature.name].predict(is_member, chooses)
        inside = ~chooses & (chances > is_member[chooses].mean())
        n_values = len(np.unique(values[inside]))
        if n_values < 2:
            return proxy
        condition = f"{feature.name} is one of {n_values:,} values"
        return Proxy(feature.name, its_strength, condition, group, is_member[inside].mean(), is_member.mean())

    def together(self) -> JointProxy | None:
        """How well all the features predict the group that they predict best."""
        found = [self._jointly(name, is_member) for name, is_member in self._members.items()]
        return max(found, key=lambda joint: joint.strength, default=None)

    def _jointly(self, group: str, is_member: Array) -> JointProxy:
        """Boosting reads each feature twice: as it is, and as its own prediction of the group."""
        folds = np.empty(len(is_member), int)
        folds[np.argsort(is_member, kind="stable")] = np.arange(len(is_member)) % _FOLDS
        is_held_out = folds == 0
        inputs = {
            name: np.stack([values, _log_odds_across_folds(self._cells[name], is_member, folds)])
            for name, values in self._values.items()
        }
        model = learners.FairBoosting(fairness=None, objective="accuracy", monotone=False)
        training = _columns({name: pair[:, ~is_held_out] for name, pair in inputs.items()})
        for _ in range(_PASSES):
            model.learn_many(training, is_member[~is_held_out])

        tested = {name: pair[:, is_held_out] for name, pair in inputs.items()}
        truth = is_member[is_held_out]
        predicted = model.proba_many(_columns(tested))
        # A stream learner's chances may be too timid, so they are also read as ranks.
        by_rank = Cells.of(predicted, predicted).predict(truth)
        strongest = max(self._cells, key=lambda name: self._strengths[name, group])
        alone = self._cells[strongest].predict(is_member, ~is_held_out)[is_held_out]
        joint_strength = max(
            strength(truth, predicted), strength(truth, by_rank), self._strengths[strongest, group], 0
        )
        auc = max(_auc(truth, chances) for chances in (predicted, by_rank, alone))
        carriers = _carriers(model, tested, truth) if joint_strength >= self._least else []
        return JointProxy(group, joint_strength, auc, len(truth), carriers)


def _carriers(model: learners.FairBoosting, inputs: Mapping[str, Array], truth: Array) -> list[Carrier]:
    """A feature carries what the prediction loses when its values are dealt out to other rows."""
    whole = strength(truth, model.proba_many(_columns(inputs)))
    losses = {}
    for name, pair in inputs.items():
        dealt = model.proba_many(_columns({**inputs, name: np.roll(pair, 1, axis=1)}))
        losses[name] = max(whole - strength(truth, dealt), 0)
    total = sum(losses.values())
    carriers = [Carrier(name, loss / total) for name, loss in losses.items() if loss > _MIN_SHARE * total]
    return sorted(carriers, key=lambda carrier: -carrier.share)


def _log_odds_across_folds(cells: Cells, is_member: Array, folds: Array) -> Array:
    """Each row's log-odds by the other folds. Those of the held-out fold inform nothing."""
    chances = np.empty(len(is_member))
    for fold in range(_FOLDS):
        chances[folds == fold] = cells.predict(is_member, (folds != fold) & (folds != 0))[folds == fold]
    chances = chances.clip(_SUREST, 1 - _SUREST)
    log_odds: Array = np.log(chances / (1 - chances))
    return log_odds


def _columns(pairs: Mapping[str, Array]) -> dict[tuple[str, int], Array]:
    return {(name, side): column for name, pair in pairs.items() for side, column in enumerate(pair)}


def _auc(is_member: Array, predicted: Array) -> float:
    """The chance that a member ranks above someone else."""
    n_members = is_member.sum()
    return float((rankdata(predicted)[is_member].mean() - (n_members + 1) / 2) / (len(is_member) - n_members))


def _with_condition(feature: Feature, its_strength: float, sample: Sample) -> tuple[Proxy, float]:
    """A proxy, with the condition under which a group is most surely over-represented, and its strength."""
    n = len(sample.groups)
    shares = np.bincount(sample.groups) / n
    inside = feature.within(feature.tally(sample.groups, len(sample.names)))
    size = inside.sum(1, keepdims=True)
    spreads = np.sqrt(np.maximum(size * (n - size), 1) * shares * (1 - shares))
    correlations = (inside - size * shares) / spreads
    condition, group = np.unravel_index(correlations.argmax(), correlations.shape)
    proxy = Proxy(
        feature=feature.name,
        strength=its_strength,
        condition=feature.describe(*feature.conditions()[condition]),
        group=sample.names[group],
        share=inside[condition, group] / size[condition, 0],
        share_overall=float(shares[group]),
    )
    return proxy, float(correlations.max() ** 2)
