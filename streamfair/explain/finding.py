"""Search plain columns for the segments where a group fares worst."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, as_column, check_aligned
from streamfair._columns.groups import FIRST_GROUP, GroupIndex
from streamfair.explain import screening
from streamfair.explain.columns import Column, Values, cut
from streamfair.explain.evidence import Sides
from streamfair.explain.search import Found, GroupSearch, Rows
from streamfair.metrics.segments import Segments

FALSE_FINDING_CHANCE = 0.03
MAX_FOUND = 10  # of one attribute
MAX_GROUPS = 30  # of one attribute: the largest are searched
_ALIKE = 0.9  # the ratio of rates within which groups are put together on the other side
_MAX_NAMED = 3  # groups on the other side
_PRIOR_PEOPLE = 20  # that pull a bin's effect toward none


class SegmentSearch:
    """Finds the segments, of up to three columns, where a group fares worse than its overall gap explains.

    It allows for having searched: if the gap is the same everywhere, or there is none, the chance of any
    finding is at most 3%. It passes over ids, free text, and columns that restate the decision or the group.

    Parameters
    ----------
    columns
        By name, the columns to search. Numbers and dates are searched as ranges.
    favorable
        Whether each row's decision was favorable.
    counts, weights
        How many people each row stands for, and their sampling weight.
    person
        Who was decided on. By default, a column whose repeated values keep their group, and tend to one
        decision, is taken for that.

    Examples
    --------
    >>> channel = ["branch"] * 1_600 + ["broker"] * 400
    >>> sex = ["female", "male"] * 1_000
    >>> approved = [True, True, False, False] * 400 + [False, True, False, False] * 100
    >>> [segment] = SegmentSearch({"channel": channel}, approved).run(sex).segments
    >>> print(segment)
    Where channel is broker, female is selected at 0.0% of 200, and male at 50.0% of 200.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        favorable: Any,
        *,
        counts: Any = None,
        weights: Any = None,
        person: Any = None,
    ) -> None:
        extras = {"favorable": favorable, "counts": counts, "weights": weights, "person": person}
        given = {name: as_column(own, name) for name, own in extras.items() if own is not None}
        columns = {name: as_column(column, repr(name)) for name, column in columns.items()}
        check_aligned(given | {repr(name): column for name, column in columns.items()})
        people = None if counts is None else np.asarray(given["counts"], float)
        weight = None if weights is None else np.asarray(given["weights"], float)
        self._rows = Rows(
            np.asarray(given["favorable"], bool),
            people,
            None if weight is None else weight / np.average(weight, weights=people),
            None if person is None else Values.read(given["person"]).identities(),
        )
        self._columns: list[Column] = []
        self._skipped: dict[str, str] = {}
        self._possible_persons: dict[str, Array] = {}
        for name, column in columns.items():
            self._admit(name, Values.read(column))

    def _admit(self, name: str, values: Values) -> None:
        rows = self._rows
        ways = cut(name, values, rows.people)
        if screening.is_serial(values):
            self._skipped[name] = screening.TOO_VARIED
        elif fault := screening.fault_of(ways[0].bins, ways[0].table(rows.favorable, 2, rows.people)):
            self._skipped[name] = fault
        else:
            self._columns += [Column(own.bins, own.codes.astype(np.uint16)) for own in ways]
        if rows.person is None and not (values.are_dates or screening.names_rows(values)):
            self._possible_persons[name] = values.identities().astype(np.int32)

    def run(
        self,
        groups: Any,
        *,
        reference: Any = None,
        min_size: int = 30,
        declared: Sequence[Any] = (),
        without: Sequence[str] = (),
        chance: float = FALSE_FINDING_CHANCE,
    ) -> Segments:
        """Search for the groups of one attribute, given each row's group.

        Each is compared with the `reference`, or else with the largest other group and those that fare like
        it. A segment holds at least `min_size` people of each side. `declared` names real groups that look
        like non-answers, `without` columns to leave out, and `chance` is that of any false finding.
        """
        groups = as_column(groups, "groups")
        check_aligned({"favorable": self._rows.favorable, "groups": groups})
        index = GroupIndex(declared)
        codes = index.rows_of(groups)
        codes = index.compared[codes]
        known = np.flatnonzero(codes >= FIRST_GROUP)
        rows = self._rows
        person = screening.likely_person(
            self._possible_persons, codes - FIRST_GROUP, rows.favorable, rows.people
        )
        if person is not None:
            rows = dataclasses.replace(rows, person=self._possible_persons[person])
        rows = rows[known]
        columns = [Column(own.bins, own.codes[known]) for own in self._columns]
        skipped = self._skipped | {
            own.bins.column: screening.RESTATES_GROUP
            for own in columns
            if screening.restates(own.table(codes[known], len(index.names), rows.people))
        }
        columns = [own for own in columns if own.bins.column not in (*skipped, *without)]
        pairs = list(comparisons(_totals(rows, codes[known]), index.names, index.find(reference), min_size))
        found = (
            _search_pairs(columns, rows, codes[known], pairs, min_size, chance) if columns and pairs else []
        )
        searched = list(dict.fromkeys(own.bins.column for own in columns))
        skipped = {name: why for name, why in skipped.items() if name not in without}
        return Segments([own.segment for own in strongest(found)], searched, skipped, person)


def strongest(found: Sequence[Found]) -> list[Found]:
    return sorted(found, key=lambda own: -own.score)[:MAX_FOUND]


class Pair(NamedTuple):
    """A group and those that it is compared with, as rows of the groups, and the names of the two sides."""

    group: int
    others: list[int]
    names: tuple[str, str]


def comparisons(totals: Sides, names: Sequence[str], reference: int | None, min_size: int) -> Iterator[Pair]:
    """Each group with its other side. Were unlike groups put together, their mix would pass for a segment."""
    by_size = np.argsort(-totals.people, kind="stable")
    large = by_size[(totals.people[by_size] >= max(min_size, 1)) & (by_size >= FIRST_GROUP)].tolist()
    for group in large[:MAX_GROUPS]:
        others = [other for other in large if other != group and reference in (None, other)]
        if not others:
            continue
        low, high = np.sort(np.broadcast_arrays(totals.rate[others], totals.rate[others[0]]), axis=0)
        others = np.compress((low >= _ALIKE * high) & (1 - high >= _ALIKE * (1 - low)), others).tolist()
        against = ", ".join(names[other] for other in others[:_MAX_NAMED])
        if len(others) > _MAX_NAMED:
            against += f" and {len(others) - _MAX_NAMED} more"
        yield Pair(group, others, (names[group], against))


def _totals(rows: Rows, groups: Array) -> Sides:
    """By group. The squares are not needed to pair the groups up."""
    amounts = np.ones(len(groups)) if rows.amounts is None else rows.amounts
    amount = np.bincount(groups, amounts)
    return Sides(
        np.bincount(groups, rows.people), amount, np.bincount(groups, amounts * rows.favorable), amount
    )


def _search_pairs(
    columns: Sequence[Column], rows: Rows, groups: Array, pairs: Sequence[Pair], min_size: int, chance: float
) -> list[Found]:
    chances = _chances(columns, rows)
    found: list[Found] = []
    for pair in pairs:
        own = np.flatnonzero(np.isin(groups, [pair.group, *pair.others]))
        search = GroupSearch(
            [Column(column.bins, column.codes[own]) for column in columns],
            rows[own],
            groups[own] != pair.group,
            chances[own],
            min_size,
            math.log(len(pairs)),
        )
        found += search.run(pair.names, -math.log(chance))
    return found


def _chances(columns: Sequence[Column], rows: Rows) -> Array:
    """Each row's chance of a favorable decision, by one pass of an additive model."""
    amounts = np.ones(len(rows.favorable)) if rows.amounts is None else rows.amounts
    residuals = rows.favorable - np.average(rows.favorable, weights=amounts)
    for column in columns:
        codes = column.codes.astype(np.intp)
        effects = np.bincount(codes, amounts * residuals) / (np.bincount(codes, amounts) + _PRIOR_PEOPLE)
        residuals -= effects[codes]
    chances: Array = rows.favorable - residuals
    return chances
