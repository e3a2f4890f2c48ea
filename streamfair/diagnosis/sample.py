"""The rows of a table that a diagnosis rests on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, MAX_GROUPS, OVERFLOW, GroupIndex
from streamfair.base.events import MISSING, encode_binaries
from streamfair.base.tables import aligned, columns_of
from streamfair.diagnosis.features import Feature, take_rows
from streamfair.errors import InputError
from streamfair.metrics.inputs import outcomes


@dataclass(frozen=True)
class Sample:
    """Rows that have a group, and a label or a decision, in random order."""

    X: Any  # in the type in which it came
    labels: Array  # 1 is favorable, and MISSING is none
    decisions: Array  # likewise
    groups: Array  # places in `names`
    names: list[str]
    n_usable: int  # the rows that these were drawn from
    n_unlabeled: int  # rows with neither a label nor a decision
    n_unknown: int  # the other rows that have no group

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def y(self) -> Array:
        return np.asarray(self.labels == 1)

    @cached_property
    def features(self) -> list[Feature]:
        return [Feature.of(name, column) for name, column in columns_of(self.X).items()]

    def only(self, kept: Array) -> "Sample":
        if kept.all():
            return self
        rows = np.flatnonzero(kept)
        return replace(
            self,
            X=take_rows(self.X, rows),
            labels=self.labels[rows],
            decisions=self.decisions[rows],
            groups=self.groups[rows],
        )

    def is_member(self, name: str) -> Array:
        return np.asarray(self.groups == self.names.index(name))

    def rows_by_group(self, least: int) -> dict[str, Array]:
        """The rows of each group that has at least so many."""
        sizes = np.bincount(self.groups)
        return {
            self.names[code]: np.flatnonzero(self.groups == code) for code in np.flatnonzero(sizes >= least)
        }


def draw_sample(
    X: Any,
    y: Any,
    decision: Any,
    group: Any,
    declared: Iterable[Any],
    max_rows: int,
    rng: np.random.Generator,
) -> Sample:
    columns = columns_of(X)
    if not columns:
        raise InputError("There are no features to diagnose. Pass at least one column in X.")
    if y is None and decision is None:
        raise InputError("There is nothing to diagnose. Pass the labels as y, your decisions, or both.")
    given, n_rows = aligned(columns, {"y": y, "decision": decision, "group": group})
    labels = decisions = np.full(n_rows, MISSING, np.int8)
    if y is not None:
        labels = outcomes(given["y"], "label")
    if decision is not None:
        decisions = encode_binaries(given["decision"], "decision", coded=False)
    index = GroupIndex(declared_parts=declared)
    spelled = index.rows_of(given["group"])
    codes = index.compared[spelled]
    if (codes == OVERFLOW).any():
        raise InputError(f"There are over {MAX_GROUPS:,} groups. Bin the attribute, or name another.")
    has_outcome = (labels != MISSING) | (decisions != MISSING)
    usable = np.flatnonzero(has_outcome & (codes >= FIRST_GROUP))
    rows = rng.permutation(usable)[:max_rows]
    present, groups = np.unique(codes[rows], return_inverse=True)
    return Sample(
        X=take_rows(X, rows),
        labels=labels[rows],
        decisions=decisions[rows],
        groups=groups,
        names=[index.names[code] for code in present],
        n_usable=len(usable),
        n_unlabeled=int((~has_outcome).sum()),
        n_unknown=int(has_outcome.sum()) - len(usable),
    )
