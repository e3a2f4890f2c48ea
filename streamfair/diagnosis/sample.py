"""The rows of a table that a diagnosis rests on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, MAX_GROUPS, OVERFLOW, GroupIndex
from streamfair.base.tables import aligned, columns_of
from streamfair.diagnosis.features import take_rows
from streamfair.errors import InputError
from streamfair.metrics.inputs import outcomes


@dataclass(frozen=True)
class Sample:
    """Rows that have a label and a group, in random order."""

    X: Any  # in the type in which it came
    y: Array
    groups: Array  # places in `names`
    names: list[str]
    n_usable: int  # the rows that these were drawn from
    n_unlabeled: int
    n_unknown: int  # labeled rows with no group

    def is_member(self, name: str) -> Array:
        return np.asarray(self.groups == self.names.index(name))


def draw_sample(
    X: Any, y: Any, group: Any, declared: Iterable[Any], max_rows: int, rng: np.random.Generator
) -> Sample:
    columns = columns_of(X)
    if not columns:
        raise InputError("There are no features to diagnose. Pass at least one column in X.")
    given, _ = aligned(columns, {"y": y, "group": group})
    labels = outcomes(given["y"], "label")
    index = GroupIndex(declared_parts=declared)
    spelled = index.rows_of(given["group"])
    codes = index.compared[spelled]
    if (codes == OVERFLOW).any():
        raise InputError(f"There are over {MAX_GROUPS:,} groups. Bin the attribute, or name another.")
    is_labeled = labels >= 0
    usable = np.flatnonzero(is_labeled & (codes >= FIRST_GROUP))
    rows = rng.permutation(usable)[:max_rows]
    present, groups = np.unique(codes[rows], return_inverse=True)
    return Sample(
        X=take_rows(X, rows),
        y=labels[rows] == 1,
        groups=groups,
        names=[index.names[code] for code in present],
        n_usable=len(usable),
        n_unlabeled=int((~is_labeled).sum()),
        n_unknown=int(is_labeled.sum()) - len(usable),
    )
