"""Who counts as alike within a look, and how long a look must be for like to meet like.

It is planned from earlier events. Only the first look of a stream, which has none, serves as its own past.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import A_NUMBER
from streamfair.alerts.contrasts.codes import are_codes
from streamfair.alerts.contrasts.odds import Odds
from streamfair.alerts.contrasts.trials import Trials
from streamfair.alerts.looks import PER_GROUP
from streamfair.metrics.adjusted.sampling import weights_follow_outcome

LOOK_SIZES = (200, 400, 800, 1_600, 3_200)  # events
_ENOUGH_MEET = 0.4  # the share of the smaller groups' events that must find their like in a look
_FEW_VALUES = 20  # numbers of one control, each of which is then always a level
_KNOTS = (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)  # quantiles, between which a number's curve is straight
_FARTHEST = 1e6  # outer pieces of a curve, past which a number has no more effect
_MAX_DUMMIES = 50  # of one control
_EVENTS_PER_TERM = 8


@dataclass(frozen=True)
class Matching:
    """Events are alike if they share a stratum, apart from the effect of some terms that add up.

    Controls are known by their place. `knots` has those whose numbers enter as a curve, while any other
    number is a level. `dummies` has the levels that are terms, and all other levels make the strata.
    `by_people` is set where weights depend on the outcome, for the reason in `metrics.adjusted.sampling`.
    """

    size: int  # of a look
    knots: Mapping[int, Array] = field(default_factory=dict)
    dummies: Mapping[int, Array] = field(default_factory=dict)
    by_people: bool = False
    odds: Odds = field(default_factory=Odds)

    def _levels(self, trials: Trials, control: int) -> Array:
        levels = trials.levels[..., control]
        if control in self.knots:
            return levels
        as_bits = (trials.numbers[..., control] + 0.5).view(np.int64)  # Adding keeps 0 apart from a checksum.
        return np.where(levels == A_NUMBER, as_bits, levels)

    def strata(self, trials: Trials, looks: Array) -> Array:
        """A code for each event of flat or shaped `trials`, which only its likes in the same look share."""
        codes = looks.ravel()
        for control in range(trials.levels.shape[-1]):
            levels = self._levels(trials, control).ravel()
            if control in self.dummies:
                has_term = np.isin(levels, self.dummies[control])
                if has_term.all():
                    continue
                levels = np.where(has_term, self.dummies[control][0], levels)
            distinct, own = np.unique(levels, return_inverse=True)
            codes = np.unique(codes * len(distinct) + own, return_inverse=True)[1]
        return codes

    def terms(self, trials: Trials) -> Array:
        """The terms of each event, along a last axis."""
        columns = [np.empty((*trials.outcome.shape, 0))]
        for control, knots in self.knots.items():
            is_number = trials.levels[..., [control]] == A_NUMBER
            columns.append(np.where(is_number, _ramps(trials.numbers[..., control], knots), 0))
        for control, levels in self.dummies.items():
            columns.append(self._levels(trials, control)[..., None] == levels)
        return np.concatenate(columns, axis=-1)

    @property
    def n_terms(self) -> int:
        return sum(len(knots) - 1 for knots in self.knots.values()) + sum(map(len, self.dummies.values()))

    def with_dummies(self, recent: Trials) -> "Matching":
        """The control with the most levels makes the strata. The common levels of the rest are terms."""
        found = [
            np.unique(self._levels(recent, control), return_counts=True)
            for control in range(recent.levels.shape[-1])
        ]
        widest = max(range(len(found)), key=lambda control: len(found[control][0]))
        dummies = {
            control: levels[np.argsort(-counts, kind="stable")[:_MAX_DUMMIES]]
            for control, (levels, counts) in enumerate(found)
            if control != widest
        }
        return replace(self, dummies=dummies)


def _ramps(numbers: Array, knots: Array) -> Array:
    """A term for each piece between two knots, which rises from 0 to 1. The outer pieces go on rising."""
    lowest = np.zeros(len(knots) - 1)
    highest = np.ones(len(knots) - 1)
    lowest[0] = -_FARTHEST
    highest[-1] = _FARTHEST
    with np.errstate(over="ignore"):
        pieces = [(numbers - start) / (end - start) for start, end in pairwise(knots)]
    ramps: Array = np.clip(np.stack(pieces, axis=-1), lowest, highest)
    return ramps


def plan_matching(recent: Trials) -> Matching:
    n_controls = recent.levels.shape[-1]
    matching = replace(_strictest(recent), by_people=n_controls > 0 and _weights_follow_outcome(recent))
    if n_controls < 2 or not matching.n_terms:
        return matching
    people = recent.membership(int(recent.groups.max()) + 1) * recent.count[:, None]
    return replace(matching, odds=Odds.fit(matching.terms(recent), people))


def _weights_follow_outcome(recent: Trials) -> bool:
    variables = np.array([np.ones(len(recent)), recent.outcome - recent.outcome[0]])
    weighted = variables * recent.count * recent.weight
    return weights_follow_outcome(weighted @ variables.T, weighted * recent.weight @ variables.T)


def _strictest(recent: Trials) -> Matching:
    """The strictest matching under which enough events find their like, in the shortest look that does it.

    If there is none, looks are no longer than the past, so that a hasty plan is soon made again.
    """
    n_groups = int(np.count_nonzero(np.bincount(recent.groups.ravel())))
    for matching in _candidates(recent):
        least = max(PER_GROUP * n_groups, _EVENTS_PER_TERM * matching.n_terms)
        sizes = [size for size in LOOK_SIZES if size >= least]
        for size in sizes:
            if _share_that_meets(matching, recent, size) >= _ENOUGH_MEET:
                return replace(matching, size=size)
    n_past = recent.count.sum()
    return replace(matching, size=next((size for size in sizes if size >= n_past), LOOK_SIZES[-1]))


def _candidates(recent: Trials) -> Iterator[Matching]:
    """Whole numbers are levels for as long as that leaves enough events alike, and codes always are."""
    longest = LOOK_SIZES[-1]
    is_number = recent.levels.T == A_NUMBER
    numbers = [own[has_one] for own, has_one in zip(recent.numbers.T, is_number, strict=True)]
    many = [control for control, own in enumerate(numbers) if len(np.unique(own)) > _FEW_VALUES]
    fractional = [control for control in many if (numbers[control] % 1).any()]
    yield Matching(longest, _knots(numbers, fractional))
    quantities = [
        control
        for control in many
        if control in fractional or not are_codes(recent[is_number[control]], numbers[control], longest)
    ]
    curved = Matching(longest, _knots(numbers, quantities))
    if quantities != fractional:
        yield curved
    if len(numbers) > 1:
        yield curved.with_dummies(recent)


def _knots(numbers: Sequence[Array], controls: Sequence[int]) -> dict[int, Array]:
    return {own: np.unique(np.quantile(numbers[own], _KNOTS, method="nearest")) for own in controls}


def _share_that_meets(matching: Matching, recent: Trials, size: int) -> float:
    """In a look that is longer than the events so far, the share is taken to grow with the length."""
    growth = max(size / len(recent), 1)
    strata = matching.strata(recent, np.arange(len(recent)) // size)
    if recent.are_probable:  # Any two people differ in their shares.
        return growth * float((np.bincount(strata)[strata] > 1).mean())
    groups = recent.groups[:, 0]
    in_largest = groups == np.bincount(groups).argmax()
    has_like = np.bincount(strata, in_largest)[strata[~in_largest]] > 0
    return growth * float(has_like.mean()) if len(has_like) else 1
