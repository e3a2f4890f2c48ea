"""Read a stream's named outcomes, among them the stages of a funnel."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.events.fields import Fields
from streamfair.events.outcomes import FAVORABLE, IGNORED, MISSING, UNFAVORABLE, UNLISTED, OutcomeCoder
from streamfair.events.schema import OUTCOME


class Outcomes(NamedTuple):
    """The named outcomes of some records."""

    # Favorable, unfavorable, or `MISSING` where it does not count. A blank is null, which a revision skips.
    columns: dict[str, pa.Array]
    whole_funnel: Array | None  # a code for each record, as an `OutcomeCoder` gives them
    is_unlisted: Array
    is_out_of_order: Array  # it passed a stage after failing an earlier one


class OutcomeReader:
    """A stage counts those who have an outcome in it, unless they failed or left at an earlier stage.

    So a "no" that fills the later columns of someone who dropped out is not counted again, and someone who
    skipped a stage is counted in the next.
    """

    def __init__(self, fields: Fields) -> None:
        self.coders = {OUTCOME + name: OutcomeCoder(spec) for name, spec in fields.named_outcomes.items()}
        self._stages = [OUTCOME + name for name in fields.funnel]

    def __call__(self, raw: Mapping[str, Any], kept: Array) -> Outcomes:
        columns = {}
        funnel = []
        is_in = np.ones(len(kept), bool)
        is_unlisted = np.zeros(len(kept), bool)
        is_out_of_order = np.zeros(len(kept), bool)
        for name, coder in self.coders.items():
            is_counted = is_in if name in self._stages else np.ones(len(kept), bool)
            codes = coder(raw[coder.spec.path], kept & is_counted)
            counted = np.where(is_counted, np.maximum(codes, MISSING), MISSING)
            columns[name] = pa.array(counted, pa.int8(), mask=is_counted & (codes == MISSING))
            is_unlisted |= is_counted & (codes == UNLISTED)
            if name in self._stages:
                is_out_of_order |= ~is_in & (codes == FAVORABLE)
                is_in = is_in & (codes != UNFAVORABLE) & (codes != IGNORED)
                funnel.append(codes)
        whole = _whole_funnel(np.array(funnel)) if funnel else None
        return Outcomes(columns, whole, is_unlisted, is_out_of_order)


def _whole_funnel(stages: Array) -> Array:
    """Whether the last stage was passed. For someone with no outcome at any, it is the first stage's code."""
    has_entered = (stages >= UNFAVORABLE).any(0) & (stages[0] != IGNORED)
    codes: Array = np.where(has_entered, stages[-1] == FAVORABLE, stages[0])
    return codes
