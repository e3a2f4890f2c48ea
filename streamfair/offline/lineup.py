"""Choose the learners that an evaluation runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from msgspec.structs import replace

from streamfair.catalog import parameters
from streamfair.config import LearnerConfig
from streamfair.errors import InputError
from streamfair.results.changes import Limit
from streamfair.results.evaluation import UNMITIGATED
from streamfair.results.limits import MIN_RATIO, limit_of

DEFAULT = "fair-boosting"
SWEEP = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)  # tolerances
_SHARED_WITH_BASELINE = ("objective", "selection_rate", "monotone")


@dataclass(frozen=True)
class Lineup:
    """What a user asked for. `dials` holds the values to try of each parameter that was named."""

    kinds: Sequence[str]
    preprocess: Sequence[str]
    dials: Mapping[str, Sequence[Any]]

    def learners(self, shared: LearnerConfig) -> list[LearnerConfig]:
        """One for each kind, pre-processing and setting of its dials, with `shared`'s group and features."""
        kinds = self._kinds(has_features=bool(shared.features))
        specs: dict[str, LearnerConfig] = {}
        for kind in kinds:
            own = [self._unmitigated(shared)] if kind == UNMITIGATED else self._variants(kind, shared)
            specs |= {spec.model: spec for spec in own}
        used = {name for spec in specs.values() for name in spec.options}
        for name in self.dials if specs else ():
            if name not in used:
                raise InputError(f"None of these learners has --{name.replace('_', '-')}. Leave it out.")
        return list(specs.values())

    def _kinds(self, has_features: bool) -> Sequence[str]:
        if self.kinds or not has_features:
            return self.kinds
        return [DEFAULT] if list(self.dials.get("fairness", ())) == ["none"] else [UNMITIGATED, DEFAULT]

    def _unmitigated(self, shared: LearnerConfig) -> LearnerConfig:
        options = {name: self.dials[name][0] for name in _SHARED_WITH_BASELINE if name in self.dials}
        return replace(shared, type=DEFAULT, name=UNMITIGATED, options={"fairness": None} | options)

    def _variants(self, kind: str, shared: LearnerConfig) -> list[LearnerConfig]:
        specs = []
        for before in [None, *self.preprocess]:
            known = parameters(kind, before)[0]
            dials = {name: values for name, values in self.dials.items() if name in known}
            for values in product(*dials.values()):
                options = dict(zip(dials, values, strict=True))
                spec = replace(shared, type=kind, preprocess=before, options=options)
                varied = [f"{name}={value:g}" for name, value in options.items() if len(dials[name]) > 1]
                specs.append(replace(spec, name=" ".join([spec.model, *varied])))
        return specs

    @property
    def min_ratio(self) -> float:
        return float(self.dials.get("min_ratio", [MIN_RATIO])[0])

    def limit(self, options: Mapping[str, Any]) -> Limit:
        """What a model with these options is judged by. One without a limit of its own gets the first."""
        first = {name: values[0] for name, values in self.dials.items()}
        return limit_of(first | {name: value for name, value in options.items() if value is not None})


def holding_rate(spec: LearnerConfig, rate: float) -> LearnerConfig:
    """The learner with this selection rate, if it can hold one and nothing else was asked of it."""
    can_hold = "selection_rate" in parameters(spec.type)[0] and "objective" not in spec.options
    return replace(spec, options={"selection_rate": rate} | spec.options) if can_hold else spec


def without(spec: LearnerConfig, feature: str) -> LearnerConfig:
    options = dict(spec.options)
    if isinstance(directions := options.get("monotone"), dict):
        options["monotone"] = {name: sign for name, sign in directions.items() if name != feature}
    features = tuple(name for name in spec.features if name != feature)
    return replace(spec, name=f"{spec.model} without {feature}", features=features, options=options)
