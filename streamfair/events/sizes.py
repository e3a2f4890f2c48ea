"""Read how much each row stands for: its count of people, its weight, and its shares in probable groups."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array, map_distinct
from streamfair._columns.shares import probabilities, to_shares
from streamfair._columns.values import literal_key
from streamfair._columns.weights import are_counts, are_weights
from streamfair.events import values
from streamfair.events.fields import Fields, Group, canonical_keys
from streamfair.events.reasons import DropReason
from streamfair.events.schema import GROUP, share_columns

_TOTAL = re.compile(
    r"(.* |sub-?)?totals?:?|sum|overall|\(?all\)?|both sexes"
    r"|(all|total,?|total,? all) (population|applicants|people|persons|groups|races|sexes|genders|ages)"
)


def is_total(value: Any) -> bool:
    """Whether a value marks a row of a table as the sum of other rows.

    >>> [is_total(value) for value in ("Grand Total", "All", "Female total", "Total blindness")]
    [True, True, True, False]
    """
    return bool(_TOTAL.fullmatch(literal_key(value) or ""))


def total_rows(raw: Mapping[str, Any], fields: Fields, groups: Mapping[str, Group]) -> Iterator[Array]:
    """For each column that describes a table's rows, where it says `Total`, unless the config lists that."""
    if fields.count is None:
        return
    meant: dict[str, set[str | None]] = {path: set() for path in (*fields.slices, *fields.controls)}
    for group in groups.values():
        if group.path:
            meant[group.path] = canonical_keys(group.values) | group.alias_names.keys()
    for outcome in filter(None, (fields.decision, fields.label, *fields.named_outcomes.values())):
        listed = canonical_keys(outcome.favorable) | canonical_keys(outcome.unfavorable)
        meant[outcome.path] = meant.get(outcome.path, set()) | listed
    for path, keys in meant.items():
        yield _says_total(raw[path], keys)


def _says_total(column: Any, meant: set[str | None]) -> Array:
    return map_distinct(column, lambda value: is_total(value) and literal_key(value) not in meant, bool)


def read_sizes(raw: Mapping[str, Any], fields: Fields) -> tuple[dict[str, Array], dict[DropReason, Array]]:
    """The columns of counts and weights, and the rows to drop for them. A bad count stands for one row."""
    columns = {}
    dropped: dict[DropReason, Array] = {}
    if fields.count is not None:
        counts = values.numbers(raw[fields.count])
        usable = are_counts(counts)
        columns["multiplicity"] = np.where(usable, counts, 1).astype(np.int64)
        dropped |= {DropReason.bad_count: ~usable, DropReason.zero_count: counts == 0}
    if fields.weight is not None:
        weights = columns["weight"] = values.numbers(raw[fields.weight])
        dropped |= {DropReason.bad_weight: ~are_weights(weights), DropReason.zero_weight: weights == 0}
    return columns, dropped


def read_shares(raw: Mapping[str, Any], attribute: str, group: Group) -> tuple[dict[str, Any], Array]:
    """The columns of an attribute that has probabilities, and the rows where those are faulty."""
    shares = to_shares([_numbers(raw[path]) for path in group.paths])
    columns: dict[str, Any] = dict(
        zip(share_columns(attribute, shares.matrix.shape[1]), shares.matrix.T, strict=True)
    )
    columns[GROUP + attribute] = shares.members()
    return columns, shares.is_bad


def _numbers(column: Any) -> Array:
    numbers = values.numbers(column)
    return probabilities(column) if np.isinf(numbers).any() else numbers
