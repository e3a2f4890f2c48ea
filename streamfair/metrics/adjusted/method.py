"""Which tables of sums the controls need, and which of them gives the adjusted figures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streamfair.metrics.adjusted.fitting import Fit
from streamfair.metrics.adjusted.powers import Powers, PowerSummer
from streamfair.metrics.adjusted.products import ProductSummer, ValueSummer
from streamfair.metrics.adjusted.regression import Regression
from streamfair.metrics.adjusted.steps import CombinationSummer, Partitions, StepLevelSummer, StepSummer
from streamfair.metrics.adjusted.strata import MAX_BANDED, CodeSummer, Strata, StrataSummer
from streamfair.metrics.adjusted.tables import Outcome, Probable, stored_probable, whole
from streamfair.metrics.contrasts import Contrast, RateContrast
from streamfair.metrics.rules import Policy
from streamfair.metrics.sum_buckets import Summer
from streamfair.metrics.sums import NO_GROUP, Sums

Method = Literal["mantel_haenszel", "bands", "regression"]
MAX_CONTROLS = 30
_PARTITIONERS = (StepSummer, StepLevelSummer, CombinationSummer)
_ERRORS_TO_REFUTE = 3  # standard errors between the gap within strata and that of a model
_NEARLY_ALL = 0.99
_ENOUGH_TO_REFUTE = 30  # people who have their exact like
_COMMON_VALUES = 3  # of a quantity, which may be a blank, a word such as `Exempt`, or a placeholder


def control_summers(policy: Policy, probable: Probable | None) -> list[Summer]:
    controls = policy.controls
    is_watched: dict[Outcome, bool] = {"decision": policy.has_decisions, "amount": bool(policy.amount)}
    summers: list[Summer] = []
    for outcome in filter(is_watched.get, is_watched) if controls else ():
        summers += [kind(outcome, controls, probable) for kind in (ValueSummer, ProductSummer, StrataSummer)]
        if len(controls) <= MAX_BANDED:
            summers.append(StrataSummer(outcome, controls, probable, banded=True))
        if len(controls) > 1:
            summers += [kind(outcome, controls, probable) for kind in _PARTITIONERS]
            summers += _power_summers(outcome, controls, probable)
            summers += [CodeSummer(outcome, (name,), probable) for name in controls]
    return summers


def _power_summers(
    outcome: Outcome, controls: tuple[str, ...], probable: Probable | None
) -> list[PowerSummer]:
    return [PowerSummer(outcome, controls, probable, by_category) for by_category in (False, True)]


@dataclass(frozen=True)
class Values:
    """How many people have a number in a control, how many a category, and how many nothing."""

    numbers: float = 0
    categories: float = 0
    missing: float = 0

    @property
    def total(self) -> float:
        return self.numbers + self.categories + self.missing


class Adjuster:
    """Compares any two groups on one outcome. `method` is None where no table can.

    `largest` names the groups by size. The first two serve to check a model against the strata.
    """

    def __init__(
        self, sums: Mapping[str, Sums], outcome: Outcome, controls: tuple[str, ...], largest: Sequence[str]
    ) -> None:
        self._largest = largest
        self.outcome = outcome
        self.controls = controls
        kind = RateContrast if outcome == "decision" else Contrast
        self._probable = stored_probable(sums, outcome, controls)
        counted = sums.get(ValueSummer(outcome, controls, self._probable).name)
        found = dict(zip(counted.keys, counted.values.tolist(), strict=True)) if counted else {}
        self.values = [Values(*found.get((NO_GROUP, name), ())) for name in controls]
        self.regression = self._regression(sums, kind)
        self._codes = [CodeSummer(outcome, (name,), self._probable).read(sums, kind) for name in controls]
        self.method, self._strata = self._choose(sums, kind)
        self._fits: dict[tuple[str, str], Fit | None] = {}

    def _regression(self, sums: Mapping[str, Sums], kind: type[Contrast]) -> Regression | None:
        summer = ProductSummer(self.outcome, self.controls, self._probable)
        if not (products := whole(sums, summer.name)):
            return None
        partitions = Partitions.read(sums, self.outcome, self.controls, self._probable)
        powers = Powers.read(sums, _power_summers(self.outcome, self.controls, self._probable))
        regression = Regression(
            products,
            partitions,
            powers,
            len(self.controls),
            summer.probable_groups,
            summer.blends(sums),
            kind,
        )
        return None if regression.is_too_wide else regression

    def _choose(self, sums: Mapping[str, Sums], kind: type[Contrast]) -> tuple[Method | None, Strata | None]:
        def read(banded: bool) -> Strata | None:
            return StrataSummer(self.outcome, self.controls, self._probable, banded).read(sums, kind)

        exact = read(banded=False)
        if exact and exact.are_thick:
            return "mantel_haenszel", exact
        # One band would hold all the numbers of a control that has a huge offset.
        is_lost = self.regression and self.regression.has_huge_offsets
        bands = read(banded=True) if any(own.numbers for own in self.values) and not is_lost else None
        bands = bands if bands and bands.are_thick else None
        model = bands or self.regression
        if exact and (model is None or self._refutes(exact, model)):
            return "mantel_haenszel", exact
        return ("bands", bands) if bands else ("regression" if model else None, None)

    def _refutes(self, exact: Strata, model: Strata | Regression) -> bool:
        """Whether thin strata show that numbers are no quantities, as when they are codes (Hausman 1978)."""
        if len(self._largest) < 2 or not (self.regression and self.regression.numeric):
            return False
        group, other = self._largest[:2]
        as_codes = exact.fit(group, other)
        modeled = model.fit(group, other)
        if len(self.controls) == 1:
            return _explained_as_codes(exact, as_codes, modeled, group, other) > 0
        return _disagreement(as_codes, modeled) != 0 and any(
            self._missed_as_code(control, group, other) for control in self.regression.numeric
        )

    def missed_as_code(self, control: int, group: str, other: str) -> float:
        """How much of a gap one control explains as codes and not as a quantity, if that is beyond chance."""
        return 0 if self.method == "mantel_haenszel" else self._missed_as_code(control, group, other)

    def _missed_as_code(self, control: int, group: str, other: str) -> float:
        if not (self.regression and control in self.regression.numeric):
            return 0
        exact = self._codes[control]
        if exact is None or exact.people < _NEARLY_ALL * self.values[control].total:
            return 0
        as_codes = exact.fit(group, other)
        as_quantity = self.regression.fit(group, other, control=control)
        if as_codes and as_quantity and as_codes.are_apart and not as_quantity.are_apart and exact.are_thick:
            return math.inf
        return _explained_as_codes(exact, as_codes, as_quantity, group, other)

    def fit(self, group: str, other: str) -> Fit | None:
        """None if either group is in no table."""
        if (other, group) in self._fits:
            fit = self._fits[other, group]
            return fit and fit.swapped()
        if (group, other) not in self._fits:
            self._fits[group, other] = self._fit(group, other)
        return self._fits[group, other]

    def _fit(self, group: str, other: str) -> Fit | None:
        """Straight lines are the custom for amounts. They stand unless curves move the gap by its error."""
        table = self._strata or self.regression
        curved = table.fit(group, other) if table else None
        if self.outcome == "decision" or self.method == "mantel_haenszel" or not self.regression:
            return curved
        straight = self.regression.fit(group, other, curved=False)
        if not (curved and curved.contrast and straight and straight.contrast):
            return curved
        moved = curved.contrast.difference - straight.contrast.difference
        if moved**2 > curved.contrast.gap_variance():
            return curved
        doubt = moved**2 / (straight.contrast.gap_variance() or math.inf)
        return replace(curved, contrast=straight.contrast.dispersed(1 + float(doubt)))

    def proxy_strength(self, control: int, group: str, other: str) -> float | None:
        """How well one control alone tells two groups apart, if the tables can say."""
        if len(self.controls) == 1:
            fit = self.fit(group, other)
        else:
            fit = self.regression.fit(group, other, control=control) if self.regression else None
        return fit.proxy_strength if fit else None


def _explained_as_codes(
    exact: Strata, as_codes: Fit | None, model: Fit | None, group: str, other: str
) -> float:
    """The distance between the gap within one control's values and a model's, if it shows them to be codes.

    Where few people share a number, those with a blank or a placeholder are most of those who have a like,
    and nothing adjusts their gap. So the other values must lie on the same side of the model.
    """
    distance = _disagreement(as_codes, model)
    if distance and not exact.are_thick:
        rest = _disagreement(exact.without_largest(_COMMON_VALUES).fit(group, other), model)
        return abs(distance) if rest * distance > 0 else 0
    return abs(distance)


def _disagreement(exact: Fit | None, model: Fit | None) -> float:
    """The gap within exact strata less that of a model, or 0 if that could be chance."""
    sure = exact and exact.contrast
    modeled = model and model.contrast
    if not (isinstance(sure, Contrast) and isinstance(modeled, Contrast)) or sure.size < _ENOUGH_TO_REFUTE:
        return 0
    variance = max(sure.gap_variance() - modeled.gap_variance(), sure.gap_variance() / 4)
    distance = float(sure.difference - modeled.difference)
    return distance if distance**2 > _ERRORS_TO_REFUTE**2 * variance else 0
