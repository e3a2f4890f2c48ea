"""Find the features that give a group away, and refuse one that restates it."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.groups import FIRST_GROUP, GroupIndex
from streamfair.errors import InputError
from streamfair.events import EventMapper, Events
from streamfair.events.schema import CATEGORY, NUMBER
from streamfair.results.evaluation import Proxy

STRONG = 0.1
RESTATES = 0.9
SAMPLE = 10_000  # rows that are enough to find a proxy in
_BINS = 64  # of a number
_MIN_MEMBERS = 10  # of a group, in the sample
_MAX_GROUPS = 20  # the largest of each attribute


def find_proxies(sample: Events, mapper: EventMapper) -> list[Proxy]:
    """The strong proxies among the mapper's features, each with the group that it tells most about."""
    memberships = [own for attribute in mapper.groups for own in _memberships(sample, mapper, attribute)]
    proxies = []
    for feature in mapper.features if memberships else ():
        cells = _cells(sample, feature)
        found = [
            Proxy(feature, attribute, group, _explained(cells[known], is_member))
            for attribute, group, known, is_member in memberships
        ]
        proxies.append(max(found, key=lambda proxy: proxy.strength))
    return sorted((proxy for proxy in proxies if proxy.strength >= STRONG), key=lambda own: -own.strength)


def refuse_restatements(proxies: Sequence[Proxy], remedy: str) -> None:
    restating = [proxy for proxy in proxies if proxy.strength >= RESTATES]
    if restating:
        told = "; ".join(
            f"{own.feature!r} restates {own.attribute!r}, and explains {own.strength:.0%} of who is "
            f"{own.group!r}"
            for own in restating
        )
        raise InputError(f"The feature {told}. A learner that read it would decide by the group. {remedy}")


def _memberships(sample: Events, mapper: EventMapper, attribute: str) -> list[tuple[str, str, Array, Array]]:
    """For each large group: its attribute and name, the rows that have a group, and which are its own."""
    index = GroupIndex(mapper.groups[attribute].declared)
    rows = index.rows_of(sample.group(attribute))
    rows = index.compared[rows]
    known = rows >= FIRST_GROUP
    sizes = np.bincount(rows[known])
    return [
        (attribute, index.names[row], known, rows[known] == row)
        for row in np.argsort(-sizes, kind="stable")[:_MAX_GROUPS].tolist()
        if _MIN_MEMBERS <= sizes[row] <= sizes.sum() - _MIN_MEMBERS
    ]


def _cells(sample: Events, feature: str) -> Array:
    """A code for each row: its category, or the bin of its number. Missing values share one."""
    numbers = sample.column(NUMBER + feature).to_numpy()
    is_number = ~np.isnan(numbers)
    edges = np.unique(numbers[is_number])
    if len(edges) > _BINS:
        edges = np.quantile(numbers[is_number], np.linspace(0, 1, _BINS))
    categories, _ = factorize(sample.column(CATEGORY + feature))
    return np.where(is_number, np.searchsorted(edges, numbers), _BINS + categories)


def _explained(cells: Array, is_member: Array) -> float:
    """The share of membership's variance that is explained by the other rows of each row's cell.

    Leaving the row itself out keeps a feature with many rare values from seeming to explain anything.
    """
    others = np.bincount(cells)[cells] - 1
    other_members = np.bincount(cells, is_member)[cells] - is_member
    guess = np.where(others > 0, other_members / np.maximum(others, 1), is_member.mean())
    return float(1 - np.mean((is_member - guess) ** 2) / is_member.var())
