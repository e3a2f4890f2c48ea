"""Where in a funnel each group drops out."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from streamfair._columns.values import literal_key
from streamfair.metrics.registry import SELECTED, SELECTION_RATE
from streamfair.metrics.results import AttributeResult, GroupResult


@dataclass(frozen=True)
class Passage:
    """One group at one stage. `ratio` is its rate over that of the funnel's reference."""

    n: int
    passed: int
    no_outcome: int  # of those who passed the stage before
    rate: float | None
    ratio: float | None
    is_behind: bool  # whether its rate is clearly under the reference's


@dataclass(frozen=True)
class Funnel:
    """One attribute's groups through the stages. Every ratio divides by the rate of the same group.

    Attributes
    ----------
    reference
        The named reference, or else the group that passes the whole funnel most often.
    groups
        Each group's `Passage`, by stage.

    Examples
    --------
    >>> from streamfair import audit
    >>> reached = ["applied"] * 100 + ["screened"] * 80 + ["hired"] * 20  # the women
    >>> reached += ["applied"] * 100 + ["screened"] * 50 + ["hired"] * 50
    >>> columns = {"sex": ["female"] * 200 + ["male"] * 200, "reached": reached}
    >>> result = audit(columns, groups="sex", furthest_stage={"reached": ["applied", "screened", "hired"]})
    >>> funnel = result.funnels["sex"]
    >>> funnel.drops_out_at("female"), funnel.groups["female"]["hired"].ratio
    ('hired', 0.4)
    """

    stages: tuple[str, ...]
    reference: str | None
    groups: Mapping[str, Mapping[str, Passage]]

    @classmethod
    def of(cls, stages: Mapping[str, AttributeResult], reference: str | None) -> Self:
        """From one attribute's results by stage, in order. The reference is by default the best off."""
        reference = _spelled(stages, reference) if reference else _best_off(stages)
        names = sorted({name for result in stages.values() for name in result.groups}, key=str.casefold)
        groups: dict[str, dict[str, Passage]] = {name: {} for name in names}
        for earlier, (stage, result) in zip([None, *stages.values()], stages.items(), strict=False):
            for name in names:
                n_before = _passed(earlier.groups.get(name)) if earlier else 0
                groups[name][stage] = _passage(
                    result.groups.get(name), result.groups.get(reference or ""), n_before
                )
        return cls(tuple(stages), reference, groups)

    def drops_out_at(self, group: str) -> str | None:
        """The stage with the group's lowest ratio, among those at which it is clearly behind."""
        behind = {stage: own.ratio or 0 for stage, own in self.groups[group].items() if own.is_behind}
        return min(behind, key=behind.__getitem__, default=None)

    def to_dict(self) -> dict[str, Any]:
        groups = {
            name: {
                "drops_out_at": self.drops_out_at(name),
                "stages": {stage: asdict(own) for stage, own in passages.items()},
            }
            for name, passages in self.groups.items()
        }
        return {"stages": list(self.stages), "reference": self.reference, "groups": groups}


def _spelled(stages: Mapping[str, AttributeResult], group: str) -> str:
    names = (name for result in stages.values() for name in result.groups)
    return next((name for name in names if literal_key(name) == literal_key(group)), group)


def _best_off(stages: Mapping[str, AttributeResult]) -> str | None:
    """Among the groups that are compared at the first stage, the one most likely to pass them all."""
    first = next(iter(stages.values()))

    def chance(name: str) -> float:
        groups = (result.groups.get(name) for result in stages.values())
        return math.prod(group.selection_rate or 0 if group else 0 for group in groups)

    small = first.left_out.get(SELECTION_RATE.name, ())
    return max((name for name in first.groups if name not in small), key=chance, default=None)


def _passed(group: GroupResult | None) -> int:
    return int(group[SELECTED] or 0) if group else 0


def _passage(group: GroupResult | None, reference: GroupResult | None, n_before: int) -> Passage:
    if group is None:
        return Passage(0, 0, n_before, None, None, False)
    rate = group.selection_rate
    ratio = None
    is_behind = False
    if rate is not None and reference and reference.selection_rate:
        ratio = rate / reference.selection_rate
        _, highest = group.interval(SELECTION_RATE) or (None, None)
        lowest, _ = reference.interval(SELECTION_RATE) or (None, None)
        are_apart = highest is not None and lowest is not None and highest < lowest
        is_behind = are_apart or (ratio < 1 and group.status == "breach")
    return Passage(group.n, _passed(group), max(n_before - group.n, 0), rate, ratio, is_behind)
