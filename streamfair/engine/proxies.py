"""Find the features that give a group away, and refuse one that restates it."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP, GroupIndex
from streamfair.errors import InputError
from streamfair.events import EventMapper, Events
from streamfair.metrics.proxies import STRONG, Cells, strength
from streamfair.results.evaluation import Proxy

RESTATES = 0.9
SAMPLE = 10_000  # rows that are enough to find a proxy in
_MIN_MEMBERS = 10  # of a group, in the sample
_MAX_GROUPS = 20  # the largest of each attribute


def find_proxies(sample: Events, mapper: EventMapper) -> list[Proxy]:
    """The strong proxies among the mapper's features, each with the group that it tells most about."""
    memberships = [own for attribute in mapper.groups for own in _memberships(sample, mapper, attribute)]
    proxies = []
    for feature in mapper.features if memberships else ():
        column = sample.covariate(feature)
        cells = Cells.of(column.numbers, column.codes)
        found = [
            Proxy(
                feature, attribute, group, strength(is_member[known], cells.predict(is_member, known)[known])
            )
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
    if mapper.groups[attribute].probabilities:
        return _probable_memberships(sample, mapper, attribute)
    index = GroupIndex(mapper.groups[attribute].declared)
    rows = index.rows_of(sample.group(attribute))
    rows = index.compared[rows]
    known = rows >= FIRST_GROUP
    sizes = np.bincount(rows[known])
    return [
        (attribute, index.names[row], known, rows == row)
        for row in np.argsort(-sizes, kind="stable")[:_MAX_GROUPS].tolist()
        if _MIN_MEMBERS <= sizes[row] <= sizes.sum() - _MIN_MEMBERS
    ]


def _probable_memberships(
    sample: Events, mapper: EventMapper, attribute: str
) -> list[tuple[str, str, Array, Array]]:
    """The same, with each row's probability in place of whether it is the group's own."""
    shares = sample.shares(attribute)
    known = shares.sum(1) > 0
    return [
        (attribute, group, known, own)
        for group, own in zip(mapper.groups[attribute].probable_groups, shares.T, strict=True)
        if _MIN_MEMBERS <= own.sum() <= known.sum() - _MIN_MEMBERS and np.ptp(own[known]) > 0
    ]
