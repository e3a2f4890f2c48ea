"""The columns that `Monitor.update_many` is given, checked and made into a batch."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamfair._columns.arrays import as_column, by_name, check_aligned, map_distinct
from streamfair._columns.covariates import Covariate
from streamfair.errors import InputError
from streamfair.metrics import EventBatch, inputs
from streamfair.metrics.batch import NO_LABEL
from streamfair.monitor import amounts, sizes
from streamfair.monitor.persons import person_hash
from streamfair.monitor.spec import MonitorSpec


def read_batch(
    spec: MonitorSpec,
    given: Mapping[str, Any],
    groups: Mapping[str, Any],
    covariates: Mapping[str, Any],
    late: bool,
) -> tuple[EventBatch, dict[str, Any]]:
    """The batch, and each attribute's column of groups. `given` has the other arguments, by name."""
    columns = {name: as_column(values, name) for name, values in given.items() if values is not None}
    groups = by_name(groups)
    named = [name for name in spec.columns if name not in spec.probable]
    members = {name: as_column(groups[name], name) for name in named if name in groups}
    chances = sizes.probability_columns(groups, spec.probable)
    group_columns = {f"groups[{name!r}]": column for name, column in members.items()}
    check_aligned({**columns, **covariates, **chances, **group_columns})
    batch = _checked(columns, late, spec.has_spans)
    if covariates:
        batch = replace(batch, covariates={name: Covariate.read(own) for name, own in covariates.items()})
    if spec.probable:
        batch, placeholders = sizes.with_shares(batch, spec.probable, list(chances.values()))
        members |= placeholders
    if len(members) < len(spec.columns):
        spec.check_attributes(groups)
        members = {name: members.get(name, [None] * len(batch)) for name in spec.columns}
    return sizes.with_sizes(batch, columns.get("count"), columns.get("weight")), members


def _checked(columns: Mapping[str, Any], late: bool, needs_times: bool) -> EventBatch:
    if "decision" in columns:
        decisions = inputs.outcomes(columns["decision"], "decision")
    elif "amount" in columns:
        decisions = np.ones(len(columns["amount"]), np.int8)
    else:
        raise InputError("Give a column of decisions, of amounts, or both.")
    n = len(decisions)
    times = None
    if "time" in columns:
        times = inputs.times(columns["time"])
    elif needs_times:
        times = np.full(n, time.time())
    labeled = "label" in columns
    batch = EventBatch(
        decision=decisions,
        label=inputs.outcomes(columns["label"], "label") if labeled else np.full(n, NO_LABEL, np.int8),
        score=inputs.scores(columns["score"]) if "score" in columns else None,
        time=times,
        late=np.ones(n, bool) if late else None,
        person=map_distinct(columns["person"], person_hash, np.int64) if "person" in columns else None,
    )
    if "amount" not in columns:
        return batch
    labels = amounts.checked_amounts(columns["amount_label"]) if "amount_label" in columns else None
    return amounts.with_amounts(batch, amounts.checked_amounts(columns["amount"]), labels)
