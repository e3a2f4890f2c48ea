"""Notice where people lack a stage's or a named outcome's value, since they could be its failures."""

from collections.abc import Iterator, Mapping

import numpy as np

from streamfair.config.tables import Config
from streamfair.events.fields import canonical_keys
from streamfair.metrics import AttributeResult
from streamfair.metrics.obstacles import is_uneven
from streamfair.metrics.registry import DECISIONS, SELECTED, Measure
from streamfair.results.tally import Tally

_BULK = 0.5  # the share of those who reached a stage that may have no outcome in it
_FAULTY = 0.05  # the share of the decisions that may have an outcome which is not counted for a fault
ByAttribute = Mapping[str, AttributeResult]


def outcome_obstacles(
    config: Config, tally: Tally, whole: ByAttribute, outcomes: Mapping[str, ByAttribute]
) -> Iterator[str]:
    """Sentences on why the verdict cannot be `ok`. `whole` has the results of the stream's own decision."""
    n_faulty = sum(tally.set_aside.get(fault, 0) for fault in ("unknown_outcome", "out_of_order"))
    if n_faulty > _FAULTY * tally.counted:
        yield (
            f"{n_faulty:,} decisions have an outcome that is not listed, or passed a stage after failing "
            "one. List each value as favorable, unfavorable or to leave out, and check the stages' order."
        )
    stages = list(config.fields.funnel)
    earlier = dict(zip(stages[1:], stages, strict=False))
    for name, spec in config.fields.named_outcomes.items():
        if None in canonical_keys(spec.ignore):
            continue
        before = (outcomes[earlier[name]], SELECTED) if name in earlier else (whole, DECISIONS)
        for attribute, result in outcomes[name].items():
            reached = _sizes(before[0][attribute], before[1])
            if text := _blanks(result, reached, config.min_group_size, is_stage=name in earlier):
                yield text


def _sizes(result: AttributeResult, measure: Measure) -> dict[str, float]:
    return {name: group[measure] or 0 for name, group in result.groups.items()}


def _blanks(result: AttributeResult, reached: Mapping[str, float], least: int, is_stage: bool) -> str | None:
    counted = _sizes(result, DECISIONS)
    expected = np.array(list(reached.values()), float)
    blank = np.maximum(expected - [counted.get(name, 0) for name in reached], 0)
    has_failures = counted != _sizes(result, SELECTED)
    is_most = is_stage and blank.sum() > _BULK * expected.sum()
    if not (is_most or is_uneven(blank, expected, least) or (blank.any() and not has_failures)):
        return None
    return (
        f"By {result.name}: {blank.sum():,.0f} of the {expected.sum():,.0f} who reached {result.outcome} "
        'have no outcome there, and they could be its failures. List "" as unfavorable, or to leave out.'
    )
